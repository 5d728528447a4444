"""The count and mean of a run of rows."""

import math
from dataclasses import dataclass

import numpy as np

from streampca.blocks import Array
from streampca.missing import find_gaps

SAMPLE_ROWS = 32


@dataclass(frozen=True)
class Mean:
    """The mean is `origin + offset`, never rounded to one number while merging.

    With a large offset and a small spread, that rounding would swamp the distance between two means.
    """

    count: int
    origin: Array
    offset: Array

    @property
    def value(self) -> Array:
        return self.origin + self.offset

    def merge(self, other: "Mean") -> tuple["Mean", Array]:
        """The joint mean, and the row whose outer product is the scatter between the two."""
        count = self.count + other.count
        distance = (other.origin - self.origin) + (other.offset - self.offset)
        mean = Mean(count, self.origin, self.offset + distance * (other.count / count))
        return mean, distance * math.sqrt(self.count * other.count / count)


def sample_rows(tile: Array) -> tuple[Array, Array]:
    """A rough centre of `tile`, exact for constant features, and a few rows' deviations from it."""
    rows = tile[:: -(-len(tile) // SAMPLE_ROWS)].astype(np.float64)
    first = rows[0].copy()
    rows -= first
    offset = rows.mean(axis=0)
    rows -= offset
    return first + offset, rows


@dataclass
class PresentMean:
    """Each feature's mean over the rows where it isn't NaN. It is its own accumulator."""

    counts: Array
    mean: Array

    @classmethod
    def empty(cls, n_features: int) -> "PresentMean":
        return cls(np.zeros(n_features, np.int64), np.zeros(n_features))

    def add(self, first_row: int, tile: Array) -> None:
        present = ~find_gaps(first_row, tile)
        counts = present.sum(axis=0)
        # Measured from a value of its own, a constant feature's mean is exact.
        origin = np.nan_to_num(tile[present.argmax(axis=0), np.arange(tile.shape[1])].astype(np.float64))
        offset = np.sum(tile - origin, axis=0, where=present) / np.maximum(counts, 1)
        merged = self.merge(PresentMean(counts, origin + offset))
        self.counts, self.mean = merged.counts, merged.mean

    def finish(self) -> "PresentMean":
        return self

    def merge(self, other: "PresentMean") -> "PresentMean":
        counts = self.counts + other.counts
        return PresentMean(
            counts, self.mean + (other.mean - self.mean) * (other.counts / np.maximum(counts, 1))
        )
