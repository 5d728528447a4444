"""Describing a store."""

from typing import Any

import numpy as np

from streampca.core.errors import reading
from streampca.core.files import Location, locate, survey
from streampca.core.marks import FORMAT_ATTRIBUTE, KIND_ATTRIBUTE
from streampca.models.autoencoder import Autoencoder
from streampca.models.loading import load, load_summary
from streampca.models.pca import Model
from streampca.models.summary import Summary
from streampca.readers.opening import open_path
from streampca.stores.codes import read_codes
from streampca.stores.groups import KINDS, read_group
from streampca.stores.states import newest_versions


def info(store: Location) -> dict[str, Any]:
    """Return the facts of any store that streampca wrote.

    Parameters
    ----------
    store : path or URL
        A model, codes, decoded data, a summary, a state or an archive.

    Returns
    -------
    dict
        Plain JSON values. "kind", "format_version" and "bytes" are always there. The others depend on the
        kind, such as a model's "n_components", a state's "versions" and an archive's "ratio".

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> _ = streampca.fit(data, 2, "model.zarr")
    >>> facts = streampca.info("model.zarr")
    >>> facts["kind"], facts["n_components"]
    ('model', 2)
    """
    path, attributes = read_group(store, *KINDS)
    kind = attributes[KIND_ATTRIBUTE]
    facts = {"kind": kind, "format_version": attributes[FORMAT_ATTRIBUTE]}
    with reading(str(path)):
        facts["bytes"] = store_bytes(path)
        if kind == "summary":
            return facts | describe_summary(load_summary(path))
        if kind == "archive":
            return facts | describe_archive(path)
        if kind == "state":
            return facts | describe_model(load(path)) | {"versions": sorted(newest_versions(path))}
        if kind in ("model", "autoencoder"):
            return facts | describe_model(load(path))

        array = open_path(path, attributes.get("array", "scores"))
        facts |= {"array": array.name, "shape": list(array.shape), "dtype": array.dtype.name}
        facts["model_id"] = attributes.get("model_id")
        if kind == "codes":
            facts |= {
                "n_samples": array.shape[0],
                "inputs": read_codes(path).inputs,
                "model": describe_model(load(path)),
            }
    return facts


def store_bytes(store: Location) -> int:
    """Return the size of all the files in a store."""
    return sum(size for _, size, _ in survey(locate(store)))


def describe_archive(store: Location) -> dict[str, Any]:
    """Return an archive's shape, bound, errors and size, as JSON values."""
    path, attributes = read_group(store, "archive")
    array = open_path(path)
    size = store_bytes(path)

    settings = attributes["settings"]
    names = ("dtype", "n_samples", "n_components", "bound", "bound_kind", "max_error", "rmse")
    facts = {name: settings[name] for name in names}
    source_bytes = settings.get("source_bytes", array.nbytes)  # older archives lack it
    return {"shape": list(array.shape), **facts, "bytes": size, "ratio": source_bytes / size}


def describe_summary(summary: Summary) -> dict[str, Any]:
    """Return a summary's id, size and shards, as JSON values."""
    shards: list[str] = []
    for shard_set in summary.shard_sets:
        shards.extend(f"{index}/{shard_set.count}" for index in shard_set.indices)
    return {
        "summary_id": summary.id,
        "n_samples": summary.n_samples,
        "n_features": summary.layout.n_features,
        "missing": summary.missing,
        "shards": shards,
    }


def describe_model(model: Model | Autoencoder) -> dict[str, Any]:
    """Return a model's id, size, options and variances, as JSON values."""
    settings = model.settings()
    del settings["layout"]
    facts = {
        "model_id": model.id,
        "n_components": model.n_components,
        "n_features": model.n_features,
        "feature_shape": list(model.layout.feature_shape),
        "sample_axis": model.layout.sample_axis,
        "standardize": model.scale is not None,
        "masked_features": int(np.isnan(model.mean).sum()),
        "variable": model.layout.name,
        "feature_names": model.feature_names,
        **settings,
    }
    if isinstance(model, Autoencoder):
        return facts | {"widths": model.widths}
    return facts | {
        "weighted": model.weights is not None,
        "residuals": None if model.residuals is None else model.residuals.tolist(),
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
    }
