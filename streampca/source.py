"""A data set: stored arrays stacked along their sample axis."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.layout import Layout, describe_features, match_names
from streampca.regions import Region, Shape, narrowed, whole, with_item, without_item
from streampca.stored import StoredArray


@dataclass(frozen=True, eq=False)
class Source:
    """Arrays whose samples, in order, are the rows of one data set."""

    arrays: tuple[StoredArray, ...]
    layout: Layout
    feature_names: tuple[str, ...] | None = None
    starts: list[int] = field(init=False)  # each array's first row, then the total

    def __post_init__(self) -> None:
        counts = (array.shape[self.layout.sample_axis] for array in self.arrays)
        object.__setattr__(self, "starts", [0, *accumulate(counts)])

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
    def paths(self) -> list[Path]:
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
        if self.feature_names:
            return f"feature {self.feature_names[feature]!r}"
        return self.layout.name_feature(feature)

    def locate(self, row: int) -> tuple[StoredArray, int]:
        """The array that holds `row`, and the row's position in it."""
        index = bisect_right(self.starts, row) - 1
        return self.arrays[index], row - self.starts[index]

    def split(self, parts: int) -> list[int]:
        """The edges of up to `parts` runs of rows, of about equal length, that share no chunk."""
        edges = {0, self.n_samples}
        for part in range(1, parts):
            row = part * self.n_samples // parts
            array, inner = self.locate(row)
            edges.add(row - inner + array.chunk_start(self.layout.sample_axis, inner))
        return sorted(edges)

    def spans(self, start: int, stop: int) -> Iterator[Any]:
        """See `StoredArray.span`."""
        axis = self.layout.sample_axis
        for array, first, last in self._runs(start, stop):
            yield array.span(narrowed(whole(array.shape), axis, first, last), axis)

    def column_spans(self, features: Region) -> Iterator[Any]:
        """All samples of a box of features."""
        axis = self.layout.sample_axis
        for array in self.arrays:
            yield array.span(with_item(features, axis, slice(0, array.shape[axis])), self.feature_axis)

    def _runs(self, start: int, stop: int) -> Iterator[tuple[StoredArray, int, int]]:
        while start < stop:
            array, inner = self.locate(start)
            count = min(stop - start, array.shape[self.layout.sample_axis] - inner)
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
            if wanted is None:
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
    """Features that are merely numbered, as AnnData does by default, have no names."""
    if not array.names or not (read := array.names[axis := 1 - _find_axis(array, sample_axis)]):
        return None
    names = tuple(read(0, array.shape[axis]))
    return None if all(name == str(position) for position, name in enumerate(names)) else names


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
