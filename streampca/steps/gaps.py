"""What becomes of NaN in a tile."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core.errors import BadCellError
from streampca.core.tiles import Array, Tile, as_dense, is_sparse, with_entries, worst_cell

MISSING_CHOICES = ("error", "mean", "drop-rows")
EVERY_ROW = slice(None)

Positions = Array | slice  # of some of a tile's rows


def find_gaps(first_row: int, tile: Tile) -> Array:
    """Return a mask of the NaN among the values that `tile` stores. An infinity is an error."""
    values = tile.data if is_sparse(tile) else tile
    if np.isinf(values).any():
        raise worst_cell(first_row, tile, skip_missing=True)
    return np.isnan(values)


def gaps_in_rows(tile: Tile, gaps: Array) -> Array:
    """Return the number of gaps in each row, given the mask from `find_gaps`."""
    return (with_entries(tile, gaps) if is_sparse(tile) else gaps).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Gaps:
    """A --missing choice, and what it needs. *Masked* features and *empty* rows are always left out."""

    choice: str = "error"
    present: Array | None = None  # whether each feature is not masked; None where none is
    fill: Array | None = None  # with "mean", for the present features
    is_guess: bool = False  # then a value under the mask is an error
    complete_rows: Array | None = None  # for passes that never see a whole row

    @cached_property
    def features(self) -> Array:
        """Return the positions of the present features."""
        assert self.present is not None
        return np.flatnonzero(self.present)

    @cached_property
    def _compact_positions(self) -> Array:
        """Return each feature's position among the present ones."""
        assert self.present is not None
        return np.cumsum(self.present) - 1

    def compact(self, values: Array) -> Array:
        """Return `values` with only the present features along the last axis."""
        return values if self.present is None else values.take(self.features, axis=-1)

    def expand(self, values: Array) -> Array:
        """Return `values` with NaN put in for the masked features along the last axis."""
        if self.present is None:
            return values
        expanded = np.full((*values.shape[:-1], len(self.present)), np.nan, values.dtype)
        expanded[..., self.features] = values
        return expanded

    def shaped(self, values: Any, shape: tuple[int, ...]) -> Any:
        """Return `values` expanded, with the last axis in the features' `shape`. None stays None."""
        return None if values is None else self.expand(values).reshape(values.shape[:-1] + shape)

    def mend(self, first_row: int, tile: Tile) -> tuple[Tile, Positions]:
        """Return the rows to compute with, without masked features, and their positions in `tile`.

        With "error" one feature is scanned, for empty rows: the arithmetic notices other NaN for free.
        """
        if self.present is not None:
            tile = self._unmasked(tile, self.present, self.features)
        if not tile.shape[1]:
            return tile[:0], np.arange(0)
        if tile.dtype.kind != "f" or (self.choice == "error" and not _may_have_empty_rows(tile)):
            return tile, EVERY_ROW

        try:
            gaps = find_gaps(first_row, tile)
        except BadCellError as cell:
            raise self.locate(cell, first_row, EVERY_ROW) from None
        if not gaps.any():
            return tile, EVERY_ROW

        most_gaps = 0 if self.choice == "drop-rows" else tile.shape[1] - 1
        kept = np.flatnonzero(gaps_in_rows(tile, gaps) <= most_gaps)
        if self.fill is not None:
            tile = _filled(tile, gaps, self.fill)
        if len(kept) == tile.shape[0]:
            return tile, EVERY_ROW
        return tile[kept], kept

    def mend_columns(self, features: Array, tile: Tile) -> tuple[Array, Tile]:
        """Return the positions of whole columns among the present features, and those columns mended."""
        if self.present is not None:
            present = self.present[features]
            kept = np.flatnonzero(present)
            features = self._compact_positions[features[kept]]
            tile = self._unmasked(tile, present, kept)
        if self.complete_rows is not None and len(self.complete_rows) < tile.shape[0]:
            tile = tile[self.complete_rows]
        if self.fill is not None and tile.dtype.kind == "f":
            gaps = find_gaps(0, tile)
            if gaps.any():
                tile = _filled(tile, gaps, self.fill[features])
        return features, tile

    def locate(self, cell: BadCellError, first_row: int, positions: Positions) -> BadCellError:
        """Return the error for a cell of mended rows, with the cell's place in the data."""
        row = cell.row if isinstance(positions, slice) else first_row + int(positions[cell.row - first_row])
        feature = cell.feature if self.present is None else int(self.features[cell.feature])
        return BadCellError(row, feature, cell.value)

    def _unmasked(self, tile: Tile, present: Array, kept: Array) -> Tile:
        """Return the `kept` columns of a tile, in its memory order. A guessed mask is checked too."""
        if len(kept) == len(present):
            return tile
        if self.is_guess and not _is_missing(tile, ~present):
            raise WrongGuessError
        if is_sparse(tile):
            return tile[:, kept]
        is_by_rows = tile.strides[0] >= tile.strides[1]
        return tile.take(kept, axis=1, mode="clip") if is_by_rows else tile.T[kept].T


class WrongGuessError(Exception):
    """A feature that the first rows lack has values further on."""


def _is_missing(tile: Tile, features: Array) -> bool:
    """Tell whether every value of these features is NaN."""
    if is_sparse(tile):
        return bool(np.isnan(as_dense(tile[:, features])).all())
    return bool(np.isnan(tile).all(axis=0)[features].all())


def _may_have_empty_rows(tile: Tile) -> bool:
    return bool(np.isnan(tile.data if is_sparse(tile) else tile[:, 0]).any())


def _filled(tile: Tile, gaps: Array, fill: Array) -> Tile:
    """Return a copy of the tile with each gap replaced by its feature's `fill`."""
    if is_sparse(tile):
        return with_entries(tile, np.where(gaps, fill[tile.tocoo().col], tile.data))
    return np.where(gaps, fill, tile)
