"""A Model as a Zarr group."""

from typing import Any

from streampca.errors import InputError, reading
from streampca.files import Location, Place, overlapped
from streampca.layout import Layout
from streampca.model import Model
from streampca.readers import KIND_ATTRIBUTE
from streampca.regions import without_item
from streampca.stores.arrays import read_array, write_array
from streampca.stores.commit import publish
from streampca.stores.groups import read_group, write_group
from streampca.stores.labels import (
    linking,
    read_annotations,
    read_feature_names,
    write_annotations,
    write_feature_names,
)
from streampca.stores.states import newest_path

OPTIONAL_ARRAYS = ("scale", "fill")
DERIVED_ARRAYS = ("explained_variance_ratio", "singular_values")  # for other readers
PER_COMPONENT = ("explained_variance", "residuals", *DERIVED_ARRAYS)


def save(model: Model, path: Location, overwrite: bool = False) -> None:
    with publish(path, overwrite) as draft:
        write_model(model, draft.store)


def write_model(model: Model, path: Place) -> None:
    write_group(path, "model", **write_model_arrays(model, path))


def write_model_arrays(model: Model, path: Place) -> dict[str, Any]:
    """Gives the attributes that make the group a model."""
    features = without_item(model.layout.dimension_names(), model.layout.sample_axis)

    taken = [*model.arrays(), *DERIVED_ARRAYS, "summary"]
    record = write_annotations(path, model.layout, model.annotations, taken)
    links, own = linking(record.get("coordinates", ()), features), model.annotations.attributes

    def write(name: str) -> None:
        if name in PER_COMPONENT:
            return write_array(path / name, getattr(model, name), ("component",))
        per_feature = ("component", *features) if name == "components" else features
        attributes = (
            own if name in ("mean", "fill") else model.describe_derived(name.capitalize(), name == "scale")
        )
        write_array(path / name, getattr(model, name), per_feature, attributes | links)

    list(overlapped(write, [*model.arrays(), *DERIVED_ARRAYS]))
    write_feature_names(path, model.layout, model.feature_names)
    contents = {"arrays": sorted(model.arrays()), "feature_names": model.feature_names is not None}
    return {"id": model.id, "settings": model.settings(), **contents} | (
        {"annotations": record} if record else {}
    )


def load(path: Location) -> Model:
    """Read the model in a model store or in a store of codes, or the newest in a state."""
    group, attributes = read_group(path, "model", "codes", "state")
    with reading(str(group)):
        if (kind := attributes[KIND_ATTRIBUTE]) != "model":
            return load(group / "model" if kind == "codes" else newest_path(group))
        names, settings = attributes["arrays"], attributes["settings"]
        values = overlapped(lambda name: read_array(group, name), names)
        arrays = dict.fromkeys(OPTIONAL_ARRAYS) | dict(zip(names, values, strict=True))
        layout = Layout.from_json(settings["layout"])
        features = read_feature_names(group, layout) if attributes.get("feature_names") else None
        annotations = read_annotations(group, attributes.get("annotations", {}))
        model = Model(
            **arrays | settings | {"layout": layout, "feature_names": features}, annotations=annotations
        )
        if model.id != attributes["id"]:
            raise InputError(f"{group} was changed after it was written. Restore it or fit again.")
    return model
