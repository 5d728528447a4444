"""A data set: stored arrays stacked along their sample axis."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from streampca.core.files import AnyPath
from streampca.core.regions import Region, Shape, narrowed, whole, with_item, without_item
from streampca.core.tiles import Array
from streampca.dataset.coordinates import TEXT, Annotations, Coordinate, Pieces, labels_as
from streampca.dataset.layout import Layout, is_numbered
from streampca.dataset.stored_array import StoredArray
from streampca.dataset.times import in_units_of, is_time, spelled_out


@dataclass(frozen=True, eq=False)
class Source:
    """Arrays whose samples, in order, are the rows of one data set."""

    arrays: tuple[StoredArray, ...]
    layout: Layout
    feature_names: tuple[str, ...] | None = None
    rows: tuple[range, ...] = ()  # of each array that take part; by default all
    other_paths: tuple[AnyPath, ...] = ()  # that the job reads too
    row_scalars: frozenset[str] = frozenset()  # the scalar coordinates that label each array's rows

    def __post_init__(self) -> None:
        if not self.rows:
            axis = self.layout.sample_axis
            all_rows = tuple(range(array.shape[axis]) for array in self.arrays)
            object.__setattr__(self, "rows", all_rows)

    @cached_property
    def starts(self) -> list[int]:
        """Return each array's first row, followed by the total number of rows."""
        return [0, *accumulate(map(len, self.rows))]

    def select(self, runs: Iterable[tuple[StoredArray, range]]) -> "Source":
        """Return a source of the same features with only these rows, which may be none."""
        kept = [(array, rows) for array, rows in runs if rows]
        return replace(self, arrays=tuple(array for array, _ in kept), rows=tuple(rows for _, rows in kept))

    def shard(self, index: int, count: int) -> "Source":
        """Return the rows of task `index` in a job array of `count` tasks."""
        runs = self._runs(self._edge(index, count), self._edge(index + 1, count))
        return self.select((array, range(first, last)) for array, first, last in runs)

    @property
    def n_samples(self) -> int:
        return self.starts[-1]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{array.value_dtype for array in self.arrays})

    @property
    def is_sparse(self) -> bool:
        return all(array.n_stored is not None for array in self.arrays)

    @property
    def label(self) -> str:
        first = self.arrays[0].label
        others = len(self.arrays) - 1
        return f"{first} and {others} more" if others else first

    @property
    def paths(self) -> list[AnyPath]:
        """Return all the paths that the job reads."""
        array_paths = chain.from_iterable(array.paths for array in self.arrays)
        return [*array_paths, *self.other_paths]

    @property
    def feature_axis(self) -> int:
        """Return the first axis that runs along features."""
        return 1 if self.layout.sample_axis == 0 else 0

    @property
    def column_unit(self) -> Shape:
        """Return the smallest box of features that cuts through no chunk."""
        shape = self.layout.feature_shape
        axis = self.layout.sample_axis
        grids = {without_item(array.chunks, axis) for array in self.arrays if array.chunks}
        return tuple(min(size, math.lcm(*steps)) for size, *steps in zip(shape, *grids, strict=True))

    @cached_property
    def annotations(self) -> Annotations:
        """Return the annotations of the first array, which stand for all."""
        first = self.arrays[0]
        coordinates = first.feature_coordinates(self.layout.sample_axis)
        shared = tuple(each.loaded() for each in coordinates if each.name not in self.row_scalars)
        ids = (each.name for each in first.coordinates if first.is_table and each.axes == (0,))
        # xarray would cast a mean, or any other result, to the type that this attribute names.
        attributes = {name: value for name, value in first.attributes.items() if name != "dtype"}
        return Annotations(attributes, first.file_attributes, coordinates=shared, id_column=next(ids, None))

    @cached_property
    def sample_coordinates(self) -> list[Coordinate]:
        """Return the labels of the samples, across all arrays.

        Labels that some arrays lack, or that have no common units, become text.
        """
        by_array = [self._row_labels(array) for array in self.arrays]
        joined = []
        for name in dict.fromkeys(chain.from_iterable(by_array)):
            joined.append(self._joined([labels.get(name) for labels in by_array]))
        return joined

    def _row_labels(self, array: StoredArray) -> dict[str | None, Coordinate]:
        """Return the coordinates that label one array's rows, by name."""
        axis = self.layout.sample_axis
        labels = {each.name: each for each in array.coordinates if each.axes == (axis,)}
        for each in array.coordinates:
            if not each.axes and each.name in self.row_scalars:
                labels[each.name] = each.repeated(axis, array.shape[axis])
        if axis == 0:
            for name, value in array.partition_keys.items():
                labels.setdefault(name, Coordinate.constant(name, value, array.shape[0]))
        return labels

    def _joined(self, own: list[Coordinate | None]) -> Coordinate:
        """Join one coordinate of each array."""
        first = next(filter(None, own))
        attributes = first.attributes
        converted = [in_units_of(each, attributes) if each else None for each in own]
        dtypes = {each.dtype for each in converted if each}
        dtype = np.result_type(*dtypes)
        has_long_integers = any(each.kind != "f" and each.itemsize == 8 for each in dtypes)
        if dtype.kind == "f" and has_long_integers and not is_time(attributes):
            dtype = TEXT  # which keeps all their digits
        elif dtype == TEXT or not all(converted):
            dtype = TEXT
            converted = [spelled_out(each) if each else None for each in own]
            attributes = next(filter(None, converted)).attributes

        pieces = self._chain([labels_as(dtype, each) for each in converted])
        return Coordinate(first.name, first.axes, (self.n_samples,), dtype, pieces, attributes)

    @property
    def coordinates(self) -> list[Coordinate]:
        return [
            *self.sample_coordinates,
            *self.layout.names_index(self.feature_names),
            *self.annotations.coordinates,
        ]

    @property
    def sample_weights(self) -> Pieces | None:
        weights = [array.sample_weights for array in self.arrays if array.sample_weights]
        return self._chain(weights) if weights else None

    def _chain(self, pieces: list[Pieces]) -> Pieces:
        """Join one `Pieces` for each array into one over the source's rows."""
        return partial(chained, tuple(zip(pieces, self.rows, strict=True)))

    def name_feature(self, feature: int) -> str:
        """Return how messages name the feature at this flat position."""
        if self.feature_names and not is_numbered(self.feature_names):
            return f"feature {self.feature_names[feature]!r}"
        return self.layout.name_feature(feature)

    def locate(self, row: int) -> tuple[StoredArray, int]:
        """Return the array that holds `row`, and the row's position in it."""
        index = bisect_right(self.starts, row) - 1
        return self.arrays[index], self.rows[index][row - self.starts[index]]

    def split(self, parts: int) -> list[int]:
        """Return the edges of up to `parts` runs of rows, of about equal length, that share no chunk."""
        return sorted({self._edge(part, parts) for part in range(parts + 1)})

    def _edge(self, part: int, parts: int) -> int:
        """Return the first row of one of `parts` equal runs, moved back to where a task can start."""
        row = part * self.n_samples // parts
        if row == self.n_samples:
            return row
        array, inner = self.locate(row)
        array_start = self.starts[bisect_right(self.starts, row) - 1]
        part_start = array.part_start(self.layout.sample_axis, inner)
        return max(array_start, row - inner + part_start)

    def spans(self, start: int, stop: int) -> Iterator[Any]:
        """Yield each array's share of these rows, as `StoredArray.span` gives it."""
        axis = self.layout.sample_axis
        for array, first, last in self._runs(start, stop):
            yield array.span(narrowed(whole(array.shape), axis, first, last), axis)

    def column_spans(self, features: Region) -> Iterator[Any]:
        """Yield each array's share of all the samples of a box of features."""
        axis = self.layout.sample_axis
        for array, rows in zip(self.arrays, self.rows, strict=True):
            yield array.span(with_item(features, axis, slice(rows.start, rows.stop)), self.feature_axis)

    def _runs(self, start: int, stop: int) -> Iterator[tuple[StoredArray, int, int]]:
        """Yield each array that holds some of these rows, with their start and stop in that array."""
        while start < stop:
            array, inner = self.locate(start)
            array_stop = self.starts[bisect_right(self.starts, start)]
            count = min(stop, array_stop) - start
            yield array, inner, inner + count
            start += count


def chained(runs: tuple[tuple[Pieces, range], ...], start: int, stop: int) -> Iterator[Array]:
    """Yield the values from `start` to `stop` of several runs of rows, laid end to end."""
    for pieces, rows in runs:
        if wanted := rows[max(0, start) : max(0, stop)]:
            yield from pieces(wanted.start, wanted.stop)
        start -= len(rows)
        stop -= len(rows)
