"""A Model or an Autoencoder as a Zarr group."""

from typing import Any

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath, Location, overlapped
from streampca.core.marks import KIND_ATTRIBUTE
from streampca.core.regions import without_item
from streampca.dataset.layout import Layout
from streampca.models.autoencoder import Autoencoder
from streampca.models.base import BaseModel
from streampca.models.pca import Model
from streampca.stores.arrays import read_array, write_array
from streampca.stores.groups import read_group, write_group
from streampca.stores.labels import (
    arrays_of,
    linking,
    read_annotations,
    read_feature_names,
    write_annotations,
    write_feature_names,
)
from streampca.stores.publishing import publish
from streampca.stores.states import newest_path

OPTIONAL_ARRAYS = ("scale", "fill")
DERIVED_ARRAYS = ("explained_variance_ratio", "singular_values")  # for other readers
PER_COMPONENT = ("explained_variance", "residuals", *DERIVED_ARRAYS)


def save(model: BaseModel, path: Location, overwrite: bool = False) -> None:
    with publish(path, overwrite) as draft:
        write_model(model, draft.store)


def write_model(model: BaseModel, path: AnyPath) -> None:
    write_group(
        path, "model" if isinstance(model, Model) else "autoencoder", **write_model_arrays(model, path)
    )


def write_model_arrays(model: BaseModel, path: AnyPath) -> dict[str, Any]:
    """Gives the attributes that make the group a model."""
    features = without_item(model.layout.dimension_names(), model.layout.sample_axis)
    arrays = model.arrays() | {
        name: getattr(model, name) for name in DERIVED_ARRAYS if isinstance(model, Model)
    }
    taken = [*arrays, "summary"]
    record = write_annotations(path, model.layout, model.annotations, taken)
    links, own = linking(record.get("coordinates", ()), features), model.annotations.attributes

    def write(name: str) -> None:
        if name in PER_COMPONENT:
            write_array(path / name, arrays[name], ("component",))
        elif isinstance(model, Autoencoder) and (dimensions := model.layer_dimensions(name)):
            write_array(path / name, arrays[name], dimensions)
        else:
            attributes = (
                own
                if name in ("mean", "fill")
                else model.describe_derived(name.capitalize(), name == "scale")
            )
            write_array(
                path / name,
                arrays[name],
                ("component",) * (name == "components") + features,
                attributes | links,
            )

    list(overlapped(write, arrays))
    names = write_feature_names(path, model.layout, model.feature_names, [*taken, *arrays_of(record)])
    contents = {"arrays": sorted(model.arrays()), "feature_names": names}
    return {"id": model.id, "settings": model.settings(), **contents} | (
        {"annotations": record} if record else {}
    )


def load(path: Location) -> Any:
    """Read the Model or Autoencoder in a store of its own or of codes, or the newest in a state."""
    group, attributes = read_group(path, "model", "autoencoder", "codes", "state")
    with reading(str(group)):
        if (kind := attributes[KIND_ATTRIBUTE]) in ("codes", "state"):
            return load(group / "model" if kind == "codes" else newest_path(group))
        names, settings = attributes["arrays"], attributes["settings"]
        values = overlapped(lambda name: read_array(group, name), names)
        arrays: dict[str, Any] = dict.fromkeys(OPTIONAL_ARRAYS) | dict(zip(names, values, strict=True))
        layout = Layout.from_json(settings["layout"])
        labels = {
            "layout": layout,
            "feature_names": read_feature_names(group, layout, attributes.get("feature_names")),
            "annotations": read_annotations(group, attributes.get("annotations", {})),
        }
        model = (Model if kind == "model" else Autoencoder.from_arrays)(**arrays | settings | labels)
        if model.id != attributes["id"]:
            raise InputError(f"{group} was changed after it was written. Restore it or fit again.")
    return model
