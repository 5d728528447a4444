"""One tile's sums and cross products: the inner loop of a fit. docs/accuracy.md explains the method."""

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
LEAST_INTEGER_FEATURES, LEAST_INTEGER_ROWS = 32, 256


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
        """With float64's accuracy."""
        if weights is None and (exact := self._in_integers(tile)):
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
        """A point near the tile's mean, and the tile seen from there, in float64."""
        if weights is None:
            shift, _ = sample_rows(tile)
        else:  # rows are drawn by weight
            edges = np.cumsum(weights)
            drawn = np.searchsorted(edges, (np.arange(SAMPLE_ROWS) + 0.5) * (edges[-1] / SAMPLE_ROWS))
            shift, _ = sample_rows(tile[drawn])
        return shift, subtract_row(tile, shift, self.rows.take(tile.shape, np.float64))

    def in_single(self, first_row: int, tile: Array) -> Products:
        """Twice as fast, with the error measured. A tile where that measure would mislead goes to float64."""
        count, n_features = tile.shape
        if count < 4 * GROUP_ROWS:
            return self.in_double(first_row, tile)
        shift = self._dithered_shift(first_row, tile)
        shifted = self.rows.take((count + -count % GROUP_ROWS, n_features), np.float32)
        subtract_row(tile, shift, shifted[:count])
        shifted[count:] = 0

        groups = shifted.reshape(GROUP_ROWS, -1)
        group_squares = np.einsum("ij,ij->j", groups, groups).reshape(-1, n_features)
        squares = group_squares.sum(axis=0, dtype=np.float64)
        self._last_variance = squares / count
        faint = squares < SINGLE_RANGE[0]
        spiky = group_squares.max(axis=0) > SPIKE_RATIO * group_squares.min(axis=0)
        if (
            not squares.max() < SINGLE_RANGE[1]
            or np.count_nonzero(spiky) > SPIKY_FEATURES
            or (faint.any() and (tile[:, faint] != shift[faint]).any())
        ):
            return self.in_double(first_row, tile)

        group_sums = (np.ones(GROUP_ROWS, np.float32) @ groups).reshape(-1, n_features)
        cross = self._cross(shifted)
        rounding = (cross.diagonal() - squares) ** 2 + (SINGLE_ROUNDING * squares) ** 2
        sums = group_sums.sum(axis=0, dtype=np.float64)
        return Products(count, count, shift.astype(np.float64), sums, squares, cross, rounding)

    def _in_integers(self, tile: Array) -> Products | None:
        """Products of small integers are exact in float32, as long as no sum of squares reaches 2²⁴."""
        count, n_features = tile.shape
        if tile.dtype.kind == "f" or tile.dtype.itemsize > 2 or n_features < LEAST_INTEGER_FEATURES:
            return None
        centre, deviations = sample_rows(tile)
        step = int(SINGLE_EXACT / 1.2 / max(1, np.mean(deviations**2, axis=0).max()))
        if step < min(count, LEAST_INTEGER_ROWS):
            return None
        shift = np.rint(centre)
        shifted = subtract_row(
            tile, shift.astype(np.float32), self.rows.take((count, n_features), np.float32)
        )
        sums, cross = np.zeros(n_features), self.cross.take((n_features, n_features), np.float64)
        for at, rows in enumerate(np.array_split(shifted, -(-count // step))):
            found = np.matmul(rows.T, rows, out=self._single_cross.take((n_features, n_features), np.float32))
            if found.diagonal().max() >= SINGLE_EXACT:
                rows = rows.astype(np.float64)
                found = rows.T @ rows
            np.add(cross, found, out=cross) if at else np.copyto(cross, found)
            sums += np.ones(len(rows), rows.dtype) @ rows
        return Products(count, count, shift, sums, cross.diagonal().copy(), cross)

    def _dithered_shift(self, first_row: int, tile: Array) -> Array:
        """Repeated values and twin features round alike, so errors add up. A random shift parts them."""
        centre, deviations = sample_rows(tile)
        variance = np.maximum(np.mean(deviations**2, axis=0), self._last_variance)
        dither = np.random.default_rng(first_row).uniform(-0.125, 0.125, len(centre))
        dither += np.copysign(0.125, dither)
        return (centre + dither * np.sqrt(np.nan_to_num(variance, posinf=0))).astype(float_type(tile.dtype))

    def _cross(self, shifted: Array) -> Array:
        out = self.cross.take((shifted.shape[1], shifted.shape[1]), shifted.dtype)
        return np.matmul(shifted.T, shifted, out=out)  # NumPy calls syrk, without the GIL
