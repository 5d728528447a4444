"""What a fit must know about missing values before it starts. Each class is its own accumulator."""

from dataclasses import dataclass, field

import numpy as np

from streampca.blocks import Array, Tile, is_sparse
from streampca.missing import Gaps, find_gaps


@dataclass
class PresentMean:
    """Each feature's mean over the rows where it isn't NaN. It is its own accumulator."""

    counts: Array
    mean: Array

    @classmethod
    def empty(cls, n_features: int) -> "PresentMean":
        return cls(np.zeros(n_features, np.int64), np.zeros(n_features))

    def add(self, first_row: int, tile: Tile) -> None:
        merged = self.merge(
            (_sparse_means if is_sparse(tile) else _dense_means)(tile, find_gaps(first_row, tile))
        )
        self.counts, self.mean = merged.counts, merged.mean

    def finish(self) -> "PresentMean":
        return self

    def merge(self, other: "PresentMean") -> "PresentMean":
        counts = self.counts + other.counts
        return PresentMean(
            counts, self.mean + (other.mean - self.mean) * (other.counts / np.maximum(counts, 1))
        )


@dataclass
class CompleteRows:
    runs: list[Array] = field(default_factory=list)

    def add(self, first_row: int, tile: Tile) -> None:
        self.runs.append(
            np.arange(first_row, first_row + tile.shape[0])[Gaps("drop-rows").mend(first_row, tile)[1]]
        )

    def finish(self) -> "CompleteRows":
        return self

    def merge(self, other: "CompleteRows") -> "CompleteRows":
        return CompleteRows(self.runs + other.runs)

    def positions(self) -> Array:
        return np.concatenate(self.runs)


def _dense_means(tile: Array, gaps: Array) -> PresentMean:
    present = ~gaps
    counts = present.sum(axis=0)
    # Measured from a value of its own, a constant feature's mean is exact.
    origin = np.nan_to_num(tile[present.argmax(axis=0), np.arange(tile.shape[1])].astype(np.float64))
    return PresentMean(counts, origin + np.sum(tile - origin, axis=0, where=present) / np.maximum(counts, 1))


def _sparse_means(tile: Tile, gaps: Array) -> PresentMean:
    (n_rows, n_features), features, values = tile.shape, tile.indices[~gaps], tile.data[~gaps]
    counts = n_rows - np.bincount(tile.indices[gaps], minlength=n_features)
    origin = np.zeros(n_features)
    origin[features] = values
    origin[(stored := np.bincount(features, minlength=n_features)) < counts] = 0
    sums = np.bincount(features, values - origin[features], n_features) + (stored - counts) * origin
    return PresentMean(counts, origin + sums / np.maximum(counts, 1))
