"""One tile's sums and cross products: the inner loop of a fit. docs/accuracy.md explains the method."""

import math
from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import (
    SINGLE_EXACT,
    SINGLE_ROUNDING,
    Array,
    Scratch,
    float_type,
    subtract_row,
    worst_cell,
)
from streampca.stats.mean import SAMPLE_ROWS, sample_rows, total_weight

# Sums over this many rows at a time stay within a rounding or two, even in float32.
GROUP_ROWS = 16
# A value this much above its neighbours, squared, makes a float32 sum drop the terms after it.
SPIKE_RATIO = 4096
# Dropped terms err in one direction, which the measured error covers for up to this many features.
SPIKY_FEATURES = 8
# Sums of squares in this range neither overflow float32 nor lose digits to underflow.
SINGLE_RANGE = (1e-22, 1e36)
# With fewer, summing exact pieces costs more than float32 saves.
LEAST_INTEGER_FEATURES = 32
LEAST_INTEGER_ROWS = 256
# A variance from a few rows may be too low, so exact pieces are shorter than it allows by this factor.
VARIANCE_MARGIN = 1.2
# A shift is moved off the centre by between one and two times this many standard deviations.
DITHER = 0.125


@dataclass(frozen=True)
class Products:
    """Sums over the rows of `tile - shift`."""

    count: int
    weight: float
    shift: Array
    sums: Array
    squares: Array
    cross: Array  # features × features, valid until the next tile
    rounding: Array | float = 0.0  # the error of `cross`, squared, as seen on its diagonal


class Multiplier:
    """Computes Products in buffers that it reuses."""

    def __init__(self) -> None:
        self.rows = Scratch()
        self.cross = Scratch()
        self._single_cross = Scratch()
        self._last_variance: Array | float = 0.0

    def in_double(self, first_row: int, tile: Array, weights: Array | None = None) -> Products:
        """Return the Products of `tile` with float64's accuracy."""
        if weights is None:
            exact = self._in_integers(tile)
            if exact is not None:
                return exact

        shift, shifted = self.shift(tile, weights)
        sums = (np.ones(len(tile)) if weights is None else weights) @ shifted
        if weights is not None:
            shifted *= np.sqrt(weights[:, None])

        cross = self._cross(shifted)
        squares = cross.diagonal().copy()
        if not np.isfinite(squares.sum()):
            raise worst_cell(first_row, tile)
        return Products(len(tile), total_weight(tile, weights), shift, sums, squares, cross)

    def shift(self, tile: Array, weights: Array | None) -> tuple[Array, Array]:
        """Return a point near the tile's mean, and the tile minus that point, in float64."""
        if weights is None:
            shift, _ = sample_rows(tile)
        else:  # rows are drawn by weight
            edges = np.cumsum(weights)
            quantiles = (np.arange(SAMPLE_ROWS) + 0.5) * (edges[-1] / SAMPLE_ROWS)
            drawn = np.searchsorted(edges, quantiles)
            shift, _ = sample_rows(tile[drawn])
        return shift, subtract_row(tile, shift, self.rows.take(tile.shape, np.float64))

    def in_single(self, first_row: int, tile: Array) -> Products:
        """Return the Products of `tile` from float32, which is twice as fast, with their error measured.

        A tile where that measure would mislead goes to float64.
        """
        count, n_features = tile.shape
        if count < 4 * GROUP_ROWS:
            return self.in_double(first_row, tile)

        shift = self._dithered_shift(first_row, tile)
        padding = -count % GROUP_ROWS  # rows of zeros, to fill the groups
        shifted = self.rows.take((count + padding, n_features), np.float32)
        subtract_row(tile, shift, shifted[:count])
        shifted[count:] = 0

        # These sums of squares are accurate, so the product's diagonal can be measured against them.
        groups = shifted.reshape(GROUP_ROWS, -1)
        group_squares = np.einsum("ij,ij->j", groups, groups).reshape(-1, n_features)
        squares = group_squares.sum(axis=0, dtype=np.float64)
        self._last_variance = squares / count
        if not _suits_single(tile, shift, squares, group_squares):
            return self.in_double(first_row, tile)

        group_sums = (np.ones(GROUP_ROWS, np.float32) @ groups).reshape(-1, n_features)
        cross = self._cross(shifted)
        rounding = (cross.diagonal() - squares) ** 2 + (SINGLE_ROUNDING * squares) ** 2
        sums = group_sums.sum(axis=0, dtype=np.float64)
        return Products(count, count, shift.astype(np.float64), sums, squares, cross, rounding)

    def _in_integers(self, tile: Array) -> Products | None:
        """Return the exact Products of a tile of small integers, or None if float64 suits it better.

        Products of integers are exact in float32, as long as no sum of squares reaches 2²⁴.
        """
        count, n_features = tile.shape
        if tile.dtype.kind == "f" or tile.dtype.itemsize > 2 or n_features < LEAST_INTEGER_FEATURES:
            return None
        centre, deviations = sample_rows(tile)
        largest_variance = max(1, np.mean(deviations**2, axis=0).max())
        piece_rows = int(SINGLE_EXACT / VARIANCE_MARGIN / largest_variance)
        if piece_rows < min(count, LEAST_INTEGER_ROWS):
            return None

        shift = np.rint(centre)
        shifted = self.rows.take((count, n_features), np.float32)
        subtract_row(tile, shift.astype(np.float32), shifted)

        square = (n_features, n_features)
        sums = np.zeros(n_features)
        cross = self.cross.take(square, np.float64)
        pieces = np.array_split(shifted, math.ceil(count / piece_rows))
        for index, piece in enumerate(pieces):
            piece_cross = np.matmul(piece.T, piece, out=self._single_cross.take(square, np.float32))
            if piece_cross.diagonal().max() >= SINGLE_EXACT:
                piece = piece.astype(np.float64)
                piece_cross = piece.T @ piece
            if index == 0:
                np.copyto(cross, piece_cross)
            else:
                np.add(cross, piece_cross, out=cross)
            sums += np.ones(len(piece), piece.dtype) @ piece
        return Products(count, count, shift, sums, cross.diagonal().copy(), cross)

    def _dithered_shift(self, first_row: int, tile: Array) -> Array:
        """Return a random point near the tile's mean.

        Repeated values and twin features round alike, so their errors add up. A random shift parts them.
        """
        centre, deviations = sample_rows(tile)
        variance = np.maximum(np.mean(deviations**2, axis=0), self._last_variance)
        spread = np.sqrt(np.nan_to_num(variance, posinf=0))
        dither = np.random.default_rng(first_row).uniform(-DITHER, DITHER, len(centre))
        dither += np.copysign(DITHER, dither)
        return (centre + dither * spread).astype(float_type(tile.dtype))

    def _cross(self, shifted: Array) -> Array:
        out = self.cross.take((shifted.shape[1], shifted.shape[1]), shifted.dtype)
        return np.matmul(shifted.T, shifted, out=out)  # NumPy calls syrk, without the GIL


def _suits_single(tile: Array, shift: Array, squares: Array, group_squares: Array) -> bool:
    """Tell whether the measured error of a float32 product of `tile - shift` can be trusted."""
    least, most = SINGLE_RANGE
    faint = squares < least
    spiky = group_squares.max(axis=0) > SPIKE_RATIO * group_squares.min(axis=0)
    if not squares.max() < most:  # NaN fails too
        return False
    if np.count_nonzero(spiky) > SPIKY_FEATURES:
        return False
    # A faint feature has lost digits to underflow, unless it is constant.
    return not (faint.any() and (tile[:, faint] != shift[faint]).any())
