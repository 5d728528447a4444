"""What a fit must know about missing values before it starts. Each class is its own accumulator."""

from dataclasses import dataclass, field

import numpy as np

from streampca.core.tiles import Array, Tile, is_sparse
from streampca.steps.gaps import Gaps, find_gaps, gaps_in_rows

NO_ROW = np.iinfo(np.int64).max


@dataclass
class Census:
    """A count of each feature's gaps, in the rows that aren't empty."""

    rows: int
    gaps: Array  # for each feature, how many
    first_gaps: Array  # and the row of the first

    @classmethod
    def empty(cls, n_features: int) -> "Census":
        return cls(0, np.zeros(n_features, np.int64), np.full(n_features, NO_ROW))

    def add(self, first_row: int, tile: Tile) -> None:
        gaps = find_gaps(first_row, tile)
        is_kept = gaps_in_rows(tile, gaps) < tile.shape[1]
        self.rows += int(is_kept.sum())
        if is_sparse(tile):
            cells = tile.tocoo()
            gaps = gaps & is_kept[cells.row]
            rows = cells.row[gaps]
            features = cells.col[gaps]
            self.gaps += np.bincount(features, minlength=len(self.gaps))
            np.minimum.at(self.first_gaps, features, first_row + rows.astype(np.int64))
            return

        gaps = gaps & is_kept[:, None]
        if gaps.any():
            counts = gaps.sum(axis=0)
            self.gaps += counts
            fresh = np.flatnonzero((counts > 0) & (self.first_gaps == NO_ROW))
            self.first_gaps[fresh] = first_row + gaps[:, fresh].argmax(axis=0)

    def finish(self) -> "Census":
        return self

    def merge(self, other: "Census") -> "Census":
        return Census(
            rows=self.rows + other.rows,
            gaps=self.gaps + other.gaps,
            first_gaps=np.minimum(self.first_gaps, other.first_gaps),
        )


@dataclass
class PresentMean:
    """Each feature's weighted mean over the rows where it isn't NaN."""

    weights: Array
    mean: Array
    rows: int = 0

    @classmethod
    def empty(cls, n_features: int) -> "PresentMean":
        return cls(np.zeros(n_features), np.zeros(n_features))

    def add(self, first_row: int, tile: Tile, weights: Array | None = None) -> None:
        weights = np.ones(tile.shape[0]) if weights is None else weights
        find_means = _sparse_means if is_sparse(tile) else _dense_means
        totals, means = find_means(tile, find_gaps(first_row, tile), weights)
        merged = self.merge(PresentMean(totals, means, rows=tile.shape[0]))
        self.weights = merged.weights
        self.mean = merged.mean
        self.rows = merged.rows

    def finish(self) -> "PresentMean":
        return self

    def merge(self, other: "PresentMean") -> "PresentMean":
        weights = self.weights + other.weights
        mean = self.mean + (other.mean - self.mean) * _shares(other.weights, weights)
        return PresentMean(weights, mean, self.rows + other.rows)


@dataclass
class CompleteRows:
    """The rows that `gaps` keeps."""

    gaps: Gaps
    runs: list[Array] = field(default_factory=list)

    def add(self, first_row: int, tile: Tile) -> None:
        rows = np.arange(first_row, first_row + tile.shape[0])
        _, kept = self.gaps.mend(first_row, tile)
        self.runs.append(rows[kept])

    def finish(self) -> "CompleteRows":
        return CompleteRows(Gaps(), self.runs)

    def merge(self, other: "CompleteRows") -> "CompleteRows":
        return CompleteRows(self.gaps, self.runs + other.runs)

    def positions(self) -> Array:
        return np.concatenate(self.runs)


def _shares(part: Array, whole: Array) -> Array:
    """Return `part / whole`, with 0 where the whole is 0."""
    return np.divide(part, whole, out=np.zeros(len(whole)), where=whole > 0)


def _dense_means(tile: Array, gaps: Array, weights: Array) -> tuple[Array, Array]:
    """Return the total weight and the mean of each feature's present values, in a dense tile."""
    present = ~gaps
    totals = weights @ present

    # Measured from a value of its own, a constant feature's mean is exact.
    first_present = present.argmax(axis=0)
    origin = np.nan_to_num(tile[first_present, np.arange(tile.shape[1])].astype(np.float64))
    sums = weights @ np.where(present, tile - origin, 0)
    return totals, origin + _shares(sums, totals)


def _sparse_means(tile: Tile, gaps: Array, weights: Array) -> tuple[Array, Array]:
    """Return the total weight and the mean of each feature's present values, in a CSR tile."""
    n_rows, n_features = tile.shape
    entry_weights = weights[tile.tocoo().row]
    features = tile.indices[~gaps]
    values = tile.data[~gaps]

    # The zeros that aren't stored are present too.
    has_zeros = np.bincount(tile.indices, minlength=n_features) < n_rows
    stored_weights = np.bincount(features, entry_weights[~gaps], minlength=n_features)
    gap_weights = np.bincount(tile.indices[gaps], entry_weights[gaps], minlength=n_features)
    totals = np.where(has_zeros, weights.sum() - gap_weights, stored_weights)

    # Measured from a value of its own, a constant feature's mean is exact.
    origin = np.zeros(n_features)
    origin[features] = values
    origin[has_zeros] = 0
    sums = np.bincount(features, entry_weights[~gaps] * (values - origin[features]), minlength=n_features)
    return totals, origin + _shares(sums, totals)
