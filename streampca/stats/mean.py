"""The count and mean of a run of rows."""

import math
from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array, Tile

SAMPLE_ROWS = 32  # enough to find a rough centre of a tile


@dataclass(frozen=True)
class Mean:
    """The mean is `origin + offset`, never rounded to one number while merging.

    With a large offset and a small spread, that rounding would swamp the distance between two means.
    """

    count: int
    weight: float  # of all the rows; their count, unless they have weights
    origin: Array
    offset: Array

    @property
    def value(self) -> Array:
        return self.origin + self.offset

    def merge(self, other: "Mean") -> tuple["Mean", Array]:
        """Return the joint mean, and the row whose outer product is the scatter between the two means."""
        count = self.count + other.count
        weight = self.weight + other.weight
        distance = (other.origin - self.origin) + (other.offset - self.offset)
        mean = Mean(count, weight, self.origin, self.offset + distance * (other.weight / weight))
        return mean, distance * math.sqrt(self.weight * other.weight / weight)


def total_weight(tile: Tile, weights: Array | None) -> float:
    """Return the sum of the rows' weights, which are 1 by default."""
    return tile.shape[0] if weights is None else float(weights.sum())


def sample_rows(tile: Array) -> tuple[Array, Array]:
    """Return a rough centre of `tile`, exact for constant features, and a few rows' deviations from it."""
    step = math.ceil(len(tile) / SAMPLE_ROWS)
    rows = tile[::step].astype(np.float64)
    first = rows[0].copy()
    rows -= first
    offset = rows.mean(axis=0)
    rows -= offset
    return first + offset, rows
