"""Files that each hold one sample, with a scalar coordinate in place of its dimension."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

from streampca.blocks import Array
from streampca.errors import InputError
from streampca.readers.wanted import Wanted
from streampca.regions import Region
from streampca.stored import Read, StoredArray
from streampca.times import is_time


@dataclass(frozen=True, kw_only=True, eq=False)
class Snapshot(StoredArray):
    inner: StoredArray

    @contextmanager
    def open(self) -> Iterator[Read]:
        def read(region: Region) -> tuple[Array, int]:
            values, absent = inner(region[1:])
            return values[None], absent

        with self.inner.open() as inner:
            yield read


def as_wanted(array: StoredArray, wanted: Wanted) -> StoredArray:
    """With a first axis of one sample, if the sample dimension is one of its scalar coordinates."""
    name = wanted.usual_dimension if wanted.sample_axis is None else wanted.sample_axis
    if array.is_lazy or not any(each.name == name and not each.axes for each in array.coordinates):
        return array
    coordinates = tuple(
        replace(each, name=None, axes=(0,), shape=(1,))
        if each.name == name
        else replace(each, axes=tuple(axis + 1 for axis in each.axes))
        for each in array.coordinates
    )
    changes: dict[str, Any] = {
        "shape": (1, *array.shape),
        "chunks": array.chunks and (1, *array.chunks),
        "dimensions": (name, *(array.dimensions or ())),
        "coordinates": coordinates,
    }
    own = {each.name: getattr(array, each.name) for each in fields(StoredArray)}
    return Snapshot(**own | changes, inner=replace(array, coordinates=()))


def check_not_snapshots(arrays: list[StoredArray]) -> None:
    """By default their latitudes would pass for samples."""
    first, other = arrays[:2]
    indexes = [each.index(0) for each in (first, other)]
    if not all(indexes) or any(each and is_time(each.attributes) for each in indexes):
        return
    if time := next((each for each in first.coordinates if not each.axes and is_time(each.attributes)), None):
        raise InputError(
            f"{first.label} holds one {time.name}, so its first dimension may not be the samples. Pass "
            f"--sample-axis {time.name} to take each file as one sample, or --sample-axis 0."
        )
