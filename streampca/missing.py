"""What becomes of NaN in a tile."""

from dataclasses import dataclass

import numpy as np

from streampca.blocks import Array, float_type, worst_cell

MISSING_CHOICES = ("error", "mean", "drop-rows")


def find_gaps(first_row: int, tile: Array) -> Array:
    """Where `tile` is NaN. An infinity is never a gap."""
    if np.isinf(tile).any():
        raise worst_cell(first_row, tile, skip_missing=True)
    return np.isnan(tile)


@dataclass(frozen=True)
class Gaps:
    """A --missing choice, with the features' means where it is "mean"."""

    choice: str = "error"
    fill: Array | None = None

    def mend(self, first_row: int, tile: Array) -> tuple[Array, Array | slice]:
        """The rows to compute with, and their positions in `tile`.

        With "error" nothing is scanned: the arithmetic that follows notices NaN for free.
        """
        everything = slice(None)
        if self.choice == "error" or tile.dtype.kind != "f":
            return tile, everything
        gaps = find_gaps(first_row, tile)
        if not gaps.any():
            return tile, everything
        if self.fill is not None:
            return np.where(gaps, self.fill.reshape(-1), tile), everything
        complete = np.flatnonzero(~gaps.any(axis=1))
        return tile[complete], complete


def mark_gaps(tile: Array, markers: tuple[float, ...]) -> Array:
    """`tile` with NaN in place of the values that its file declares as missing."""
    if not markers or not (marked := np.isin(tile, markers)).any():
        return tile
    tile = tile.astype(float_type(tile.dtype))
    tile[marked] = np.nan
    return tile
