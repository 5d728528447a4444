"""Finding an array's axis of samples. A file of one sample may have a scalar coordinate in its place."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

from streampca.core.errors import InputError
from streampca.core.regions import Region
from streampca.core.tiles import Array
from streampca.dataset.axes import is_in_space, is_in_time
from streampca.dataset.coordinates import CellBounds, Coordinate
from streampca.dataset.stored_array import Read, StoredArray
from streampca.dataset.times import is_time
from streampca.readers.options import ReadOptions


@dataclass(frozen=True, kw_only=True, eq=False)
class Snapshot(StoredArray):
    """An array that holds one sample, with a first axis of length 1 put before its own."""

    inner: StoredArray

    @contextmanager
    def open(self) -> Iterator[Read]:
        def read(region: Region) -> tuple[Array, int]:
            values, absent = read_inner(region[1:])
            return values[None], absent

        with self.inner.open() as read_inner:
            yield read


def sample_axis_of(array: StoredArray, read_options: ReadOptions) -> int | str:
    """Return the axis that the user gave, or the model's, or one that is plainly time, or else the first."""
    dimensions = array.dimensions or ()
    if read_options.sample_axis is not None:
        return read_options.sample_axis
    if read_options.usual_dimension in dimensions:
        return read_options.usual_dimension
    if read_options.usual_axis or not dimensions or dimensions[0] in ("sample", "component"):
        return read_options.usual_axis

    indexes = map(array.index, range(len(dimensions)))
    attributes = [index.attributes if index else {} for index in indexes]
    times = [name for name, own in zip(dimensions, attributes, strict=True) if is_in_time(name, own)]
    if not times or times[0] == dimensions[0]:
        return 0
    if len(times) == 1 and is_in_space(dimensions[0], attributes[0]):
        return times[0]
    raise InputError(
        f"{array.label} has the dimensions ({', '.join(dimensions)}), so its samples could be {times[0]} or "
        f"{dimensions[0]}. Pass --sample-axis {times[0]} or --sample-axis {dimensions[0]}."
    )


def with_sample_axis(array: StoredArray, read_options: ReadOptions) -> StoredArray:
    """Settle an array's axis of samples. If that is a scalar coordinate, it becomes a new first axis."""
    name = read_options.usual_dimension if read_options.sample_axis is None else read_options.sample_axis
    is_scalar = any(each.name == name and not each.axes for each in array.coordinates)
    if is_scalar and not array.is_lazy:
        return _as_snapshot(array, name)

    dimensions = array.dimensions or ()
    axis = sample_axis_of(array, read_options)
    return replace(array, sample_axis=dimensions.index(axis)) if axis in dimensions else array


def _as_snapshot(array: StoredArray, name: int | str | None) -> Snapshot:
    """Return the array as one sample, along a new first axis made from its scalar coordinate `name`."""

    def moved(coordinate: Coordinate) -> Coordinate:
        if coordinate.name == name:
            return replace(coordinate, name=None, axes=(0,), shape=(1,))
        return replace(coordinate, axes=tuple(axis + 1 for axis in coordinate.axes))

    def moved_bounds(bounds: CellBounds) -> CellBounds:
        values = moved(bounds.values)
        if bounds.owner.name == name:
            values = Coordinate.of(values.name, (0,), values.read()[None], values.attributes)
        return replace(bounds, owner=moved(bounds.owner), values=values)

    description: dict[str, Any] = {each.name: getattr(array, each.name) for each in fields(StoredArray)}
    description.update(
        shape=(1, *array.shape),
        chunks=(1, *array.chunks) if array.chunks else array.chunks,
        dimensions=(name, *(array.dimensions or ())),
        sample_axis=0,
        coordinates=tuple(map(moved, array.coordinates)),
        cell_bounds=tuple(map(moved_bounds, array.cell_bounds)),
    )
    return Snapshot(**description, inner=replace(array, coordinates=()))


def check_not_snapshots(arrays: list[StoredArray]) -> None:
    """Refuse files that each hold one time, since by default their latitudes would pass for samples."""
    first, second = arrays[:2]
    indexes = [first.index(0), second.index(0)]
    if first.sample_axis or not all(indexes):
        return
    if any(index and is_time(index.attributes) for index in indexes):
        return

    for coordinate in first.coordinates:
        if not coordinate.axes and is_time(coordinate.attributes):
            name = coordinate.name
            raise InputError(
                f"{first.label} holds one {name}, so its first dimension may not be the samples. Pass "
                f"--sample-axis {name} to take each file as one sample, or --sample-axis 0."
            )
