"""A data set: stored arrays stacked along their sample axis."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.files import Place
from streampca.layout import Layout, describe_features, is_numbered, match_names
from streampca.regions import Region, Shape, narrowed, whole, with_item, without_item
from streampca.stored import StoredArray


@dataclass(frozen=True, eq=False)
class Source:
    """Arrays whose samples, in order, are the rows of one data set."""

    arrays: tuple[StoredArray, ...]
    layout: Layout
    feature_names: tuple[str, ...] | None = None
    rows: tuple[range, ...] = ()  # of each array that take part; by default all

    def __post_init__(self) -> None:
        if not self.rows:
            object.__setattr__(
                self, "rows", tuple(range(each.shape[self.layout.sample_axis]) for each in self.arrays)
            )

    @cached_property
    def starts(self) -> list[int]:
        """Each array's first row, then the total."""
        return [0, *accumulate(map(len, self.rows))]

    def select(self, runs: Iterable[tuple[StoredArray, range]]) -> "Source":
        """Another source of the same features. It may have no rows."""
        kept = [run for run in runs if run[1]]
        return replace(self, arrays=tuple(array for array, _ in kept), rows=tuple(rows for _, rows in kept))

    def shard(self, index: int, count: int) -> "Source":
        runs = self._runs(self._edge(index, count), self._edge(index + 1, count))
        return self.select((array, range(first, last)) for array, first, last in runs)

    @property
    def n_samples(self) -> int:
        return self.starts[-1]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{array.dtype for array in self.arrays})

    @property
    def is_sparse(self) -> bool:
        return all(array.n_stored is not None for array in self.arrays)

    @property
    def label(self) -> str:
        others = len(self.arrays) - 1
        return self.arrays[0].label + (f" and {others} more" if others else "")

    @property
    def paths(self) -> list[Place]:
        return [path for array in self.arrays for path in array.paths]

    @property
    def feature_axis(self) -> int:
        """The first one."""
        return int(self.layout.sample_axis == 0)

    @property
    def column_unit(self) -> Shape:
        """The smallest box of features that cuts through no chunk."""
        shape, axis = self.layout.feature_shape, self.layout.sample_axis
        grids = {without_item(array.chunks, axis) for array in self.arrays if array.chunks}
        return tuple(min(size, math.lcm(*steps)) for size, *steps in zip(shape, *grids, strict=True))

    @property
    def has_sample_names(self) -> bool:
        return any(array.names and array.names[self.layout.sample_axis] for array in self.arrays)

    def sample_names(self, start: int, stop: int) -> list[str]:
        """The rows of an array without names get empty ones."""
        names = []
        for array, first, last in self._runs(start, stop):
            read = array.names[self.layout.sample_axis] if array.names else None
            names += read(first, last) if read else [""] * (last - first)
        return names

    def name_feature(self, feature: int) -> str:
        if self.feature_names and not is_numbered(self.feature_names):
            return f"feature {self.feature_names[feature]!r}"
        return self.layout.name_feature(feature)

    def locate(self, row: int) -> tuple[StoredArray, int]:
        """The array that holds `row`, and the row's position in it."""
        index = bisect_right(self.starts, row) - 1
        return self.arrays[index], self.rows[index][row - self.starts[index]]

    def split(self, parts: int) -> list[int]:
        """The edges of up to `parts` runs of rows, of about equal length, that share no chunk."""
        return sorted({self._edge(part, parts) for part in range(parts + 1)})

    def _edge(self, part: int, parts: int) -> int:
        if (row := part * self.n_samples // parts) == self.n_samples:
            return row
        array, inner = self.locate(row)
        array_start = self.starts[bisect_right(self.starts, row) - 1]
        return max(array_start, row - inner + array.chunk_start(self.layout.sample_axis, inner))

    def spans(self, start: int, stop: int) -> Iterator[Any]:
        """See `StoredArray.span`."""
        axis = self.layout.sample_axis
        for array, first, last in self._runs(start, stop):
            yield array.span(narrowed(whole(array.shape), axis, first, last), axis)

    def column_spans(self, features: Region) -> Iterator[Any]:
        """All samples of a box of features."""
        axis = self.layout.sample_axis
        for array, rows in zip(self.arrays, self.rows, strict=True):
            yield array.span(with_item(features, axis, slice(rows.start, rows.stop)), self.feature_axis)

    def _runs(self, start: int, stop: int) -> Iterator[tuple[StoredArray, int, int]]:
        while start < stop:
            array, inner = self.locate(start)
            count = min(stop, self.starts[bisect_right(self.starts, start)]) - start
            yield array, inner, inner + count
            start += count


def stack(
    arrays: list[StoredArray], sample_axis: int | str, model_names: tuple[str, ...] | None = None
) -> Source:
    """Check that `arrays` form one data set. Named features are put in the model's order, or the first's."""
    for array in arrays:
        check_numbers(array.label, array.dtype)
    # An empty file often has no meaningful width.
    arrays = [array for array in arrays if 0 not in array.shape] or arrays[:1]
    first = arrays[0]
    _find_axis(first, sample_axis)
    if 0 in first.shape:
        raise InputError(f"{first.label} has shape {first.shape}: it holds 0 values.")
    wanted, owner = model_names, "the model"
    for position, array in enumerate(arrays):
        if names := feature_names(array, sample_axis):
            # Real names take over from mere numbers.
            if wanted is None or (not model_names and is_numbered(wanted) and not "".join(names).isdecimal()):
                wanted, owner = names, array.label
            if model_names is None:  # a fit drops no feature
                match_names(owner, wanted, names, array.label)
            arrays[position] = select_features(array, names, wanted, owner)
    layout = find_layout(arrays[0], sample_axis)
    for array in arrays[1:]:
        other = find_layout(array, sample_axis)
        if other.feature_shape != layout.feature_shape:
            raise InputError(
                f"{array.label} has {describe_features(other.feature_shape)}, but {first.label} has "
                f"{describe_features(layout.feature_shape)}. All inputs must have the same features."
            )
        other.check_order(array.label, layout, first.label)
    return Source(tuple(arrays), layout, wanted)


def feature_names(array: StoredArray, sample_axis: int | str) -> tuple[str, ...] | None:
    if not array.names or not (read := array.names[axis := 1 - _find_axis(array, sample_axis)]):
        return None
    return tuple(read(0, array.shape[axis]))


def select_features(
    array: StoredArray, names: Sequence[str], wanted: Sequence[str], owner: str
) -> StoredArray:
    selection = match_names(array.label, names, wanted, owner)
    return array if selection is None else replace(array, selection=selection)


def find_layout(array: StoredArray, sample_axis: int | str) -> Layout:
    axis = _find_axis(array, sample_axis)
    shape = without_item(array.shape, axis) if array.selection is None else array.selection.shape
    return Layout(shape, axis, array.name, array.dimensions, without_item(array.orders, axis))


def _find_axis(array: StoredArray, wanted: int | str) -> int:
    label, shape, names = array.label, array.shape, array.dimensions
    rank = len(shape)
    if rank < 2:
        raise InputError(
            f"{label} has shape {shape}, but samples and features need two axes or more. "
            "One feature is (samples, 1), and one sample is (1, features)."
        )
    axis = names.index(wanted) if names and isinstance(wanted, str) and wanted in names else wanted
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        choices = f"0 to {rank - 1}" + (f", or one of {', '.join(names)}" if names else "")
        raise InputError(f"{label} has no axis {wanted!r}. Set --sample-axis to {choices}.")
    return int(axis) % rank


def check_numbers(label: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "buif":
        raise InputError(f"{label} has dtype {dtype}, but PCA needs real numbers (bool, integer or float).")
