"""A Model as a Zarr group."""

import os
from pathlib import Path

import numpy as np

from streampca.blocks import Array
from streampca.errors import InputError, reading
from streampca.layout import Layout
from streampca.model import Model
from streampca.readers import KIND_ATTRIBUTE, open_path
from streampca.regions import whole, without_item
from streampca.stores.arrays import write_array
from streampca.stores.commit import publish
from streampca.stores.groups import read_group, write_group
from streampca.stores.names import feature_dimension, open_names, write_feature_names

OPTIONAL_ARRAYS = ("scale", "fill")


def save(model: Model, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    with publish(path, overwrite) as draft:
        write_model(model, draft.store)


def write_model(model: Model, path: Path) -> None:
    features = without_item(model.layout.dimension_names(), model.layout.sample_axis)
    per_component = ("explained_variance", "explained_variance_ratio", "singular_values", "residuals")
    for name in per_component:
        if (values := getattr(model, name)) is not None:
            write_array(path / name, values, ("component",))
    for name, values in model.arrays().items():
        if name not in per_component:
            write_array(path / name, values, ("component", *features) if name == "components" else features)
    write_feature_names(path, model.layout, model.feature_names)
    contents = {"arrays": sorted(model.arrays()), "feature_names": model.feature_names is not None}
    write_group(path, "model", id=model.id, settings=model.settings(), **contents)


def load(path: str | os.PathLike[str]) -> Model:
    """Read the model in a model store or in a store of codes."""
    group, attributes = read_group(path, "model", "codes")
    if attributes[KIND_ATTRIBUTE] == "codes":
        return load(group / "model")
    with reading(str(group)):
        arrays = dict.fromkeys(OPTIONAL_ARRAYS) | {name: _read(group, name) for name in attributes["arrays"]}
        settings = attributes["settings"]
        layout, names = Layout.from_json(settings["layout"]), None
        if attributes.get("feature_names"):
            names = tuple(open_names(group / feature_dimension(layout))(0, layout.n_features))
        model = Model(**arrays | settings | {"layout": layout, "feature_names": names})
        if model.id != attributes["id"]:
            raise InputError(f"{group} was changed after it was written. Restore it or fit again.")
    return model


def _read(group: Path, name: str) -> Array:
    array = open_path(group, name)
    with array.open() as read:
        return np.asarray(read(whole(array.shape))[0], np.float64)
