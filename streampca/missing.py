"""What becomes of NaN in a tile."""

from dataclasses import dataclass

import numpy as np

from streampca.blocks import Array, Tile, float_type, is_sparse, with_entries, worst_cell

MISSING_CHOICES = ("error", "mean", "drop-rows")


def find_gaps(first_row: int, tile: Tile) -> Array:
    """Which of the values that `tile` stores are NaN. An infinity is never a gap."""
    values = tile.data if is_sparse(tile) else tile
    if np.isinf(values).any():
        raise worst_cell(first_row, tile, skip_missing=True)
    return np.isnan(values)


@dataclass(frozen=True)
class Gaps:
    """A --missing choice, with the features' means where it is "mean"."""

    choice: str = "error"
    fill: Array | None = None
    complete_rows: Array | None = None  # with "drop-rows", for passes that never see a whole row

    def mend(self, first_row: int, tile: Tile) -> tuple[Tile, Array | slice]:
        """The rows to compute with, and their positions in `tile`.

        With "error" nothing is scanned: the arithmetic that follows notices NaN for free.
        """
        everything = slice(None)
        if self.choice == "error" or tile.dtype.kind != "f":
            return tile, everything
        gaps = find_gaps(first_row, tile)
        if not gaps.any():
            return tile, everything
        if self.fill is None:
            counts = (with_entries(tile, gaps) if is_sparse(tile) else gaps).sum(axis=1)
            complete = np.flatnonzero(counts == 0)
            return tile[complete], complete
        fill = self.fill.reshape(-1)
        if is_sparse(tile):
            return with_entries(tile, np.where(gaps, fill[tile.tocoo().col], tile.data)), everything
        return np.where(gaps, fill, tile), everything

    def mend_columns(self, features: Array, tile: Tile) -> Tile:
        if self.complete_rows is not None:
            return tile if len(self.complete_rows) == tile.shape[0] else tile[self.complete_rows]
        return tile if self.fill is None else Gaps(self.choice, self.fill[features]).mend(0, tile)[0]


def mark_gaps(tile: Tile, markers: tuple[float, ...]) -> Tile:
    """`tile` with NaN in place of the values that its file declares as missing."""
    if not markers or not (marked := np.isin(tile, markers)).any():
        return tile
    tile = tile.astype(float_type(tile.dtype))
    tile[marked] = np.nan
    return tile
