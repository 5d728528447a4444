"""Describing a store."""

import os
from typing import Any

from streampca.errors import reading
from streampca.model import Model
from streampca.readers import KIND_ATTRIBUTE, open_path
from streampca.stores.groups import FORMAT_ATTRIBUTE, KINDS, read_group
from streampca.stores.models import load


def info(store: str | os.PathLike[str]) -> dict[str, Any]:
    """The facts of a model, of codes or of decoded data, as JSON values."""
    path, attributes = read_group(store, *KINDS)
    kind = attributes[KIND_ATTRIBUTE]
    facts = {"kind": kind, "format_version": attributes[FORMAT_ATTRIBUTE]}
    with reading(str(path)):
        facts["bytes"] = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
        if kind == "model":
            return facts | describe_model(load(path))
        array = open_path(path, attributes.get("array", "scores"))
        facts |= {"array": array.name, "shape": list(array.shape), "dtype": array.dtype.name}
        facts["model_id"] = attributes.get("model_id")
        if kind == "codes":
            facts |= {"inputs": attributes["inputs"], "model": describe_model(load(path))}
    return facts


def describe_model(model: Model) -> dict[str, Any]:
    settings = model.settings()
    del settings["layout"]
    return {
        "model_id": model.id,
        "n_components": model.n_components,
        "n_features": model.n_features,
        "feature_shape": list(model.layout.feature_shape),
        "sample_axis": model.layout.sample_axis,
        "standardize": model.scale is not None,
        **settings,
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
    }
