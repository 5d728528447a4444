"""Each feature's mean and sum of squares, for solvers that form no features × features matrix."""

from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array, Scratch, Tile, is_sparse, subtract_row, with_entries, worst_cell
from streampca.stats.mean import Mean, total_weight

STRIP_CELLS = 2**16  # stays in cache between the steps
# A feature is *heavy* where its squared mean is above this many variances: late centring would cost digits.
HEAVY_RATIO = 4


@dataclass(frozen=True)
class Moments:
    mean: Mean
    squares: Array  # Σ (x − mean)²

    def merge(self, other: "Moments") -> "Moments":
        mean, between = self.mean.merge(other.mean)
        return Moments(mean, self.squares + other.squares + between**2)

    @property
    def heavy(self) -> Array:
        return self.mean.weight * self.mean.value**2 > HEAVY_RATIO * self.squares

    def as_rows(self) -> Array:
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
        out = np.empty((len(self.pieces[0][1]), sum(len(features) for features, _ in self.pieces)))
        for features, values in self.pieces:
            is_run = features[-1] - features[0] == len(features) - 1
            out[:, slice(features[0], features[-1] + 1) if is_run else features] = values
        return out


def measure(
    first_row: int, tile: Tile, weights: Array | None = None, centred: Array | None = None
) -> Moments:
    """In float64. `centred` receives the centred, transposed values of a dense tile."""
    moments = _of_sparse(tile, weights) if is_sparse(tile) else _of_dense(tile, weights, centred)
    if not np.isfinite(moments.squares.sum()):
        raise worst_cell(first_row, tile)
    return moments


def _of_dense(tile: Array, weights: Array | None, centred: Array | None = None) -> Moments:
    (count, n_features), total = tile.shape, total_weight(tile, weights)
    # Measured from a value of its own, a constant feature's mean is exact.
    origin, offset, squares = (
        tile[0 if weights is None else weights.argmax()].astype(np.float64),
        np.empty(n_features),
        np.empty(n_features),
    )
    width, shares = (
        min(n_features, max(64, STRIP_CELLS // count)),
        np.full(count, 1 / count) if weights is None else weights / total,
    )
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
    if not tile.has_canonical_format:  # repeated entries add up before they are squared
        tile = tile.copy()
        tile.sum_duplicates()
    count, values = tile.shape[0], tile.data.astype(np.float64)
    total, each = total_weight(tile, weights), np.ones(count) if weights is None else weights
    mean = with_entries(tile, values).T @ each / total
    values *= values
    squares = with_entries(tile, values).T @ each - total * mean**2
    moments = Moments(Mean(count, total, np.zeros_like(mean), mean), squares)
    # A heavy feature is mostly stored, so a dense copy of it takes little more.
    if len(heavy := np.flatnonzero(moments.heavy)):
        moments.mean.origin[heavy], mean[heavy], squares[heavy] = _of_dense(
            tile[:, heavy].toarray(), weights
        ).as_rows()
    return moments
