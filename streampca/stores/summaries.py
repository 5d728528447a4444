"""A Summary as a Zarr group."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import reading
from streampca.core.files import AnyPath, Location
from streampca.core.tiles import Array
from streampca.dataset.coordinates import Annotations
from streampca.dataset.layout import Layout
from streampca.stats.mean import Mean
from streampca.stores.arrays import read_array, write_array
from streampca.stores.groups import read_group, write_group
from streampca.stores.labels import (
    arrays_of,
    read_annotations,
    read_feature_names,
    write_annotations,
    write_feature_names,
)

if TYPE_CHECKING:
    from streampca.stats.factor import Factor

MEMBERS = ("r", "origin", "offset", "present")  # whose names no label may take


@dataclass(frozen=True)
class SummaryRecord:
    """What a store holds of a summary."""

    id: str
    settings: dict[str, Any]  # JSON values
    layout: Layout
    feature_names: tuple[str, ...] | None
    annotations: Annotations
    factor: "Factor | None"  # None without rows
    present: Array | None  # true for each unmasked feature; None unless some are masked


def write_summary(record: SummaryRecord, path: AnyPath) -> None:
    """Write a summary as the group at `path`."""
    factor = record.factor
    if factor:
        write_array(path / "r", factor.upper, ("r_row", "flat_feature"))
        write_array(path / "origin", factor.mean.origin, ("flat_feature",))
        write_array(path / "offset", factor.mean.offset, ("flat_feature",))
    if record.present is not None:
        write_array(path / "present", record.present, ("any_feature",))
    annotations = write_annotations(path, record.layout, record.annotations, MEMBERS)
    taken = [*MEMBERS, *arrays_of(annotations)]
    write_group(
        path,
        "summary",
        id=record.id,
        settings=record.settings,
        n_samples=factor.mean.count if factor else 0,
        feature_names=write_feature_names(path, record.layout, record.feature_names, taken),
        annotations=annotations,
        is_masked=record.present is not None,
        total_weight=factor.mean.weight if factor else 0,
    )


def read_summary(location: Location, with_factor: bool = True) -> SummaryRecord:
    """Read a summary's store. Its factor, which is the bulk, is read only `with_factor`."""
    path, attributes = read_group(location, "summary")
    with reading(str(path)):
        layout = Layout.from_json(attributes["settings"]["layout"])
        return SummaryRecord(
            id=attributes["id"],
            settings=attributes["settings"],
            layout=layout,
            feature_names=read_feature_names(path, layout, attributes["feature_names"]),
            annotations=read_annotations(path, attributes.get("annotations", {})),
            factor=_read_factor(path, attributes) if with_factor else None,
            present=read_array(path, "present") > 0 if attributes.get("is_masked") else None,
        )


def _read_factor(path: AnyPath, attributes: dict[str, Any]) -> "Factor | None":
    """Return a stored summary's factor, or None if it has no rows."""
    from streampca.stats.factor import Factor  # loads SciPy

    count = attributes["n_samples"]
    if not count:
        return None
    weight = attributes.get("total_weight", count)
    mean = Mean(count, weight, read_array(path, "origin"), read_array(path, "offset"))
    return Factor(mean, np.asfortranarray(read_array(path, "r")))
