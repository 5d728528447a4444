"""Each feature's mean and sum of squares, for solvers that form no features × features matrix."""

from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array, Scratch, Tile, is_sparse, subtract_row, with_entries, worst_cell
from streampca.stats.mean import Mean, total_weight

STRIP_CELLS = 2**16  # stays in cache between the steps
LEAST_STRIP_FEATURES = 64
# A feature is *heavy* where its squared mean is above this many variances: late centring would cost digits.
HEAVY_RATIO = 4


@dataclass(frozen=True)
class Moments:
    """The mean of each feature, and its sum of squares about that mean."""

    mean: Mean
    squares: Array  # Σ (x − mean)²

    def merge(self, other: "Moments") -> "Moments":
        mean, between = self.mean.merge(other.mean)
        return Moments(mean, self.squares + other.squares + between**2)

    @property
    def heavy(self) -> Array:
        """Return a mask of the heavy features, which must be centred before they are multiplied."""
        return self.mean.weight * self.mean.value**2 > HEAVY_RATIO * self.squares

    def as_rows(self) -> Array:
        """Return the moments as one array with a column for each feature. `from_rows` reverses it."""
        return np.stack([self.mean.origin, self.mean.offset, self.squares])

    @classmethod
    def from_rows(cls, count: int, weight: float, rows: Array) -> "Moments":
        return cls(Mean(count, weight, rows[0], rows[1]), rows[2])


@dataclass(frozen=True)
class Columns:
    """Rows of values for each feature, gathered from column tiles."""

    pieces: tuple[tuple[Array, Array], ...]  # features' positions, and their values

    def merge(self, other: "Columns") -> "Columns":
        return Columns(self.pieces + other.pieces)

    def assemble(self) -> Array:
        """Return the pieces as one array, with each feature's column in its place."""
        n_rows = len(self.pieces[0][1])
        n_features = sum(len(features) for features, _ in self.pieces)
        out = np.empty((n_rows, n_features))
        for features, values in self.pieces:
            # A slice is much faster to assign to than a list of positions.
            is_run = features[-1] - features[0] == len(features) - 1
            columns = slice(features[0], features[-1] + 1) if is_run else features
            out[:, columns] = values
        return out


def measure(
    first_row: int, tile: Tile, weights: Array | None = None, centred: Array | None = None
) -> Moments:
    """Return the moments of a tile, computed in float64.

    If `centred` is given, it receives the centred, transposed values of a dense tile.
    """
    moments = _of_sparse(tile, weights) if is_sparse(tile) else _of_dense(tile, weights, centred)
    if not np.isfinite(moments.squares.sum()):
        raise worst_cell(first_row, tile)
    return moments


def _of_dense(tile: Array, weights: Array | None, centred: Array | None = None) -> Moments:
    """Return the moments of a dense tile, working through it in strips of columns."""
    count, n_features = tile.shape
    total = total_weight(tile, weights)
    shares = np.full(count, 1 / count) if weights is None else weights / total

    # Measured from a value of its own, a constant feature's mean is exact.
    origin_row = 0 if weights is None else weights.argmax()
    origin = tile[origin_row].astype(np.float64)
    offset = np.empty(n_features)
    squares = np.empty(n_features)

    width = min(n_features, max(LEAST_STRIP_FEATURES, STRIP_CELLS // count))
    scratch = Scratch()
    for start in range(0, n_features, width):
        strip = slice(start, start + width)
        shifted = scratch.like(tile[:, strip], np.float64)
        subtract_row(tile[:, strip], origin[strip], shifted)
        offset[strip] = shares @ shifted
        weighted = shifted if weights is None else shifted * weights[:, None]
        squares[strip] = np.einsum("ij,ij->j", weighted, shifted) - total * offset[strip] ** 2
        if centred is not None:
            shifted -= offset[strip]
            centred[strip] = shifted.T
    return Moments(Mean(count, total, origin, offset), squares)


def _of_sparse(tile: Tile, weights: Array | None) -> Moments:
    """Return the moments of a sparse tile, from sums over its entries."""
    if not tile.has_canonical_format:  # repeated entries add up before they are squared
        tile = tile.copy()
        tile.sum_duplicates()
    count = tile.shape[0]
    total = total_weight(tile, weights)
    row_weights = np.ones(count) if weights is None else weights

    values = tile.data.astype(np.float64)
    mean = with_entries(tile, values).T @ row_weights / total
    values *= values
    squares = with_entries(tile, values).T @ row_weights - total * mean**2
    moments = Moments(Mean(count, total, np.zeros_like(mean), mean), squares)

    # A heavy feature is mostly stored, so a dense copy of it takes little more.
    heavy = np.flatnonzero(moments.heavy)
    if len(heavy):
        exact = _of_dense(tile[:, heavy].toarray(), weights)
        moments.mean.origin[heavy] = exact.mean.origin
        moments.mean.offset[heavy] = exact.mean.offset
        moments.squares[heavy] = exact.squares
    return moments
