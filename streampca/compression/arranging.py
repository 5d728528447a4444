"""Rearranging a matrix of integers so that an entropy coder does better, and back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from streampca.compression.sections import pack_integers, unpack_integers
from streampca.core.regions import Shape
from streampca.core.tiles import Array

# A group of fewer values would spend more on its table of frequencies than it saves.
LEAST_GROUP = 3000
MOST_GROUPS = 12


@dataclass(frozen=True, eq=False)
class Arrangement:
    """For rows of one shape."""

    shape: Shape
    differences: tuple[int, ...] = ()  # the axes to take them along; 0 is that of the rows
    groups: Array | None = None  # for each column, the section that it goes to
    by_columns: bool = False  # a section holds its columns one after another
    coder: str = "pcodec"

    def symbols(self, rows: Array) -> Array:
        values = rows.reshape(-1, *self.shape)
        for axis in self.differences:
            later, earlier = ((slice(None),) * axis + (each,) for each in (slice(1, None), slice(-1)))
            values, original = values.copy(), values
            np.subtract(original[later], original[earlier], out=values[later])
        return values.reshape(rows.shape)

    def pack(self, rows: Array) -> list[bytes]:
        values = self.symbols(rows)
        values = values if self.groups is None else values.take(self._order, axis=1, mode="clip")
        pieces = (values[:, start:stop] for start, stop in self._runs)
        return [pack_integers(piece.T if self.by_columns else piece, self.coder) for piece in pieces]

    def unpack(self, sections: Iterator[bytes], count: int) -> Array:
        pieces = [unpack_integers(next(sections), count * (stop - start)) for start, stop in self._runs]
        if self.by_columns:
            values = np.concatenate(pieces).reshape(-1, count)
            values = (values if self.groups is None else values[self._places]).T
        elif self.groups is None:
            values = pieces[0].reshape(count, -1)
        else:
            values = np.concatenate([piece.reshape(count, -1) for piece in pieces], axis=1)
            values = values.take(self._places, axis=1, mode="clip")
        if not self.differences:
            return values
        values = values.astype(np.int32, order="C").reshape(count, *self.shape)
        for axis in self.differences:
            _accumulate(np.moveaxis(values, axis, 0))
        return values.reshape(count, -1)

    @cached_property
    def _order(self) -> Array:
        assert self.groups is not None
        return np.argsort(self.groups, kind="stable")

    @cached_property
    def _places(self) -> Array:
        return np.argsort(self._order)

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        sizes = [int(np.prod(self.shape))] if self.groups is None else np.bincount(self.groups).tolist()
        return list(pairwise([0, *np.cumsum(sizes).tolist()]))


def group_by_size(symbols: Array, rows: int, steps_per_octave: float = 2) -> Array | None:
    """Groups of columns whose values are of about one size, for matrices of so many `rows`."""
    sizes = np.log2(np.abs(symbols, dtype=np.float64).mean(axis=0) + 2.0**-6)
    steps_per_octave = min(steps_per_octave, MOST_GROUPS / (np.ptp(sizes) + 1e-9))
    _, levels, counts = np.unique(np.floor(sizes * steps_per_octave), return_inverse=True, return_counts=True)
    numbers, group, filled = [], 0, 0
    for at, count in enumerate(counts):
        if min(filled, counts[at:].sum()) * rows >= LEAST_GROUP:
            group, filled = group + 1, 0
        numbers.append(group)
        filled += count
    return np.array(numbers, np.int32)[levels] if group else None


def _accumulate(values: Array) -> None:
    """In place, along the first axis. NumPy's own loop goes one value at a time."""
    if values.strides[0] == values.itemsize or values[0].size < 256:
        np.cumsum(values, axis=0, dtype=values.dtype, out=values)
    else:
        for earlier, later in pairwise(values):
            later += earlier
