"""A Model or an Autoencoder as a Zarr group."""

import re
from dataclasses import dataclass, field
from typing import Any

from streampca.core.errors import reading
from streampca.core.files import AnyPath, Location, overlapped
from streampca.core.marks import KIND_ATTRIBUTE
from streampca.core.regions import without_item
from streampca.core.tiles import Array
from streampca.dataset.coordinates import Annotations
from streampca.dataset.layout import Layout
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
from streampca.stores.states import newest_path

PER_COMPONENT = ("explained_variance", "residuals", "explained_variance_ratio", "singular_values")


@dataclass(frozen=True)
class ModelRecord:
    """What a store holds of a model."""

    kind: str  # "model" or "autoencoder"
    id: str
    settings: dict[str, Any]  # JSON values
    layout: Layout
    feature_names: tuple[str, ...] | None
    annotations: Annotations
    arrays: dict[str, Array]
    derived_arrays: dict[str, Array] = field(default_factory=dict)  # written only for other programs


def write_model(record: ModelRecord, path: AnyPath) -> None:
    """Write a model as the group at `path`."""
    write_group(path, record.kind, **write_model_arrays(record, path))


def write_model_arrays(record: ModelRecord, path: AnyPath) -> dict[str, Any]:
    """Write all but the group's metadata, and return the attributes that make the group a model."""
    layout = record.layout
    features = without_item(layout.dimension_names(), layout.sample_axis)
    arrays = record.arrays | record.derived_arrays
    taken = [*arrays, "summary"]
    annotations = write_annotations(path, layout, record.annotations, taken)
    links = linking(annotations.get("coordinates", ()), features)

    def write(name: str) -> None:
        if name in PER_COMPONENT:
            write_array(path / name, arrays[name], ("component",))
        elif dimensions := _layer_dimensions(name):
            write_array(path / name, arrays[name], dimensions)
        else:
            dimensions = ("component", *features) if name == "components" else features
            write_array(path / name, arrays[name], dimensions, _attributes_of(name, record) | links)

    list(overlapped(write, arrays))
    names = write_feature_names(path, layout, record.feature_names, [*taken, *arrays_of(annotations)])
    attributes = {
        "id": record.id,
        "settings": record.settings,
        "arrays": sorted(record.arrays),
        "feature_names": names,
    }
    return attributes | ({"annotations": annotations} if annotations else {})


def find_model(location: Location) -> AnyPath:
    """Return the group of the model in a store of its own or of codes, or of the newest in a state."""
    group, attributes = read_group(location, "model", "autoencoder", "codes", "state")
    if attributes[KIND_ATTRIBUTE] == "codes":
        return group / "model"
    if attributes[KIND_ATTRIBUTE] == "state":
        with reading(str(group)):
            return newest_path(group)
    return group


def read_model(group: AnyPath) -> ModelRecord:
    """Read the model in a group that `find_model` returned."""
    _, attributes = read_group(group, "model", "autoencoder")
    names = attributes["arrays"]
    arrays = overlapped(lambda name: read_array(group, name), names)
    layout = Layout.from_json(attributes["settings"]["layout"])
    return ModelRecord(
        kind=attributes[KIND_ATTRIBUTE],
        id=attributes["id"],
        settings=attributes["settings"],
        layout=layout,
        feature_names=read_feature_names(group, layout, attributes.get("feature_names")),
        annotations=read_annotations(group, attributes.get("annotations", {})),
        arrays=dict(zip(names, arrays, strict=True)),
    )


def _layer_dimensions(name: str) -> tuple[str, ...] | None:
    """Return the dimensions of an autoencoder's weights or biases, and None for any other array."""
    match = re.fullmatch(r"(weights|biases)_(\d+)", name)
    if not match:
        return None
    inputs = f"units_{match[2]}"
    outputs = f"units_{int(match[2]) + 1}"
    return (inputs, outputs) if match[1] == "weights" else (outputs,)


def _attributes_of(name: str, record: ModelRecord) -> dict[str, Any]:
    """Return the attributes, such as units, of a model's array that has a value for each feature."""
    if name in ("mean", "fill"):
        return record.annotations.attributes
    return record.annotations.describe_derived(name.capitalize(), has_units=name == "scale")
