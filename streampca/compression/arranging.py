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
# From this many values in a slice, adding whole slices is faster than `np.cumsum`.
LEAST_ADDED_SLICE = 256


@dataclass(frozen=True, eq=False)
class Arrangement:
    """How a matrix of integers, whose rows have this `shape`, is laid out in sections."""

    shape: Shape
    differences: tuple[int, ...] = ()  # the axes to take differences along; 0 is that of the rows
    groups: Array | None = None  # for each column, the section that it goes to
    by_columns: bool = False  # whether a section holds its columns one after another
    coder: str = "pcodec"

    def symbols(self, rows: Array) -> Array:
        """Return the integers that are coded for `rows`: their differences along the chosen axes."""
        values = rows.reshape(-1, *self.shape)
        for axis in self.differences:
            leading_axes = (slice(None),) * axis
            later = (*leading_axes, slice(1, None))
            earlier = (*leading_axes, slice(-1))
            original = values
            values = original.copy()
            np.subtract(original[later], original[earlier], out=values[later])
        return values.reshape(rows.shape)

    def pack(self, rows: Array) -> list[bytes]:
        """Return one section for each group of columns."""
        values = self.symbols(rows)
        if self.groups is not None:
            values = values.take(self._grouped_order, axis=1, mode="clip")
        pieces = (values[:, start:stop] for start, stop in self._group_ranges)
        return [pack_integers(piece.T if self.by_columns else piece, self.coder) for piece in pieces]

    def unpack(self, sections: Iterator[bytes], n_rows: int) -> Array:
        """Take one section for each group from `sections`, and return the rows that they hold."""
        pieces = [
            unpack_integers(next(sections), n_rows * (stop - start)) for start, stop in self._group_ranges
        ]
        values = self._join_groups(pieces, n_rows)
        if not self.differences:
            return values

        values = values.astype(np.int32, order="C").reshape(n_rows, *self.shape)
        for axis in self.differences:
            _accumulate(np.moveaxis(values, axis, 0))
        return values.reshape(n_rows, -1)

    def _join_groups(self, pieces: list[Array], n_rows: int) -> Array:
        """Return the matrix of symbols, with its columns in their first order, from each group's values."""
        if self.by_columns:
            columns = np.concatenate(pieces).reshape(-1, n_rows)
            if self.groups is not None:
                columns = columns[self._original_order]
            return columns.T
        if self.groups is None:
            return pieces[0].reshape(n_rows, -1)
        values = np.concatenate([piece.reshape(n_rows, -1) for piece in pieces], axis=1)
        return values.take(self._original_order, axis=1, mode="clip")

    @cached_property
    def _grouped_order(self) -> Array:
        """The permutation that sorts the columns by group."""
        assert self.groups is not None
        return np.argsort(self.groups, kind="stable")

    @cached_property
    def _original_order(self) -> Array:
        """The permutation that undoes `_grouped_order`."""
        return np.argsort(self._grouped_order)

    @cached_property
    def _group_ranges(self) -> list[tuple[int, int]]:
        """The start and stop of each group among the sorted columns."""
        sizes = [int(np.prod(self.shape))] if self.groups is None else np.bincount(self.groups).tolist()
        return list(pairwise([0, *np.cumsum(sizes).tolist()]))


def group_by_size(symbols: Array, n_rows: int) -> Array | None:
    """Return a group for each column, such that the values of a group are of about one size.

    The groups are large enough to pay in matrices of `n_rows` rows. Return None if there would be only one.
    """
    # The small terms keep a column of zeros, and columns of a single size, finite.
    log_sizes = np.log2(np.abs(symbols, dtype=np.float64).mean(axis=0) + 2.0**-6)
    levels_per_octave = min(2, MOST_GROUPS / (np.ptp(log_sizes) + 1e-9))
    _, column_levels, level_widths = np.unique(
        np.floor(log_sizes * levels_per_octave), return_inverse=True, return_counts=True
    )

    # A new group starts once both the current one and all that remains are large enough.
    level_groups = []
    group = 0
    group_width = 0
    for level, width in enumerate(level_widths):
        remaining_width = level_widths[level:].sum()
        if min(group_width, remaining_width) * n_rows >= LEAST_GROUP:
            group += 1
            group_width = 0
        level_groups.append(group)
        group_width += width
    return np.array(level_groups, np.int32)[column_levels] if group else None


def _accumulate(values: Array) -> None:
    """Replace `values` with their cumulative sums along the first axis."""
    if values.strides[0] == values.itemsize or values[0].size < LEAST_ADDED_SLICE:
        np.cumsum(values, axis=0, dtype=values.dtype, out=values)
    else:
        # NumPy's own loop would go one value at a time.
        for earlier, later in pairwise(values):
            later += earlier
