"""Encoding and decoding one tile."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core.blas import blas_threads
from streampca.core.tiles import Array, Scratch, Tile, is_sparse, subtract_row, worst_cell
from streampca.steps.gaps import Gaps

TILES_PER_THREAD = 16  # the least that pays for starting one
SPARSE_TILE_ROWS = 4096
# A dense tile has about TILE_VALUES, or else LEAST_TILE_ROWS for as long as those fit in MOST_TILE_VALUES.
TILE_VALUES = 2**18
LEAST_TILE_ROWS = 256
MOST_TILE_VALUES = 2**24

Layers = tuple[tuple[Array, Array], ...]  # an autoencoder's further weights and biases


@dataclass(frozen=True)
class Encoder:
    """The mapping from rows to scores: (x − shift) @ weights − correction, followed by any `layers`.

    It computes in the precision of `weights`. `shift` is the mean rounded to that precision, and
    `correction` makes up for the rounding.
    """

    shift: Array
    weights: Array
    correction: Array
    gaps: Gaps
    dtype: np.dtype[Any]  # of the scores
    layers: Layers = ()

    @property
    def width(self) -> int:
        """The number of scores for each row."""
        if not self.layers:
            return len(self.correction)
        _, last_biases = self.layers[-1]
        return len(last_biases)

    @cached_property
    def _shift_scores(self) -> Array:
        return self.shift @ self.weights

    def apply(self, first_row: int, tile: Tile, scratch: Scratch) -> Array:
        """Return the scores of a tile, with NaN for the rows that are left out."""
        rows, positions = self.gaps.mend(first_row, tile)
        if is_sparse(rows):
            products = rows @ self.weights - self._shift_scores
        else:
            products = subtract_row(rows, self.shift, scratch.like(rows, self.weights.dtype)) @ self.weights

        # A NaN or an infinity reaches every product of its row, and those are the fewer to check.
        # Layers may hide it from the scores, so then the products are checked too.
        has_finite_products = not self.layers or np.isfinite(products).all()
        scores = self.finish(products).astype(self.dtype, copy=False)
        if not (np.isfinite(scores).all() and has_finite_products):
            raise self.gaps.locate(worst_cell(first_row, rows), first_row, positions)

        if len(scores) == tile.shape[0]:
            return scores
        aligned = np.full((tile.shape[0], scores.shape[1]), np.nan, self.dtype)
        aligned[positions] = scores
        return aligned

    def finish(self, products: Array) -> Array:
        """Return the scores for the `products` (x − shift) @ weights, which are overwritten."""
        values = subtract_row(products, self.correction, products)
        for weights, biases in self.layers:
            values = activate(values) @ weights + biases
        return values


@dataclass(frozen=True)
class Decoder:
    """The mapping from scores to rows: any `layers`, followed by scores @ weights + mean.

    It computes in the precision of `weights`.
    """

    weights: Array
    mean: Array
    dtype: np.dtype[Any]  # of the result
    layers: Layers = ()

    @property
    def width(self) -> int:
        """The number of features in each row."""
        return len(self.mean)

    def apply(self, first_row: int, scores: Array, scratch: Scratch) -> Array:
        """Return the rows that `scores` stand for. They may lie in `scratch`."""
        out = scratch.take((len(scores), len(self.mean)), self.weights.dtype)
        np.matmul(self.begin(scores), self.weights, out=out)
        return subtract_row(out, -self.mean, out).astype(self.dtype, copy=False)

    def begin(self, scores: Array) -> Array:
        """Pass `scores` through any layers, and return what is to be multiplied by `weights`."""
        values = scores.astype(self.weights.dtype, copy=False)
        for weights, biases in self.layers:
            values = activate(values @ weights + biases)
        return values


def activate(values: Array) -> Array:
    """Apply the ReLU in place."""
    return np.maximum(values, 0, out=values)


def apply_in_tiles(step: Encoder | Decoder, rows: Tile, first_row: int = 0, threads: int = 1) -> Array:
    """Encode or decode rows in memory, with temporaries the size of a tile."""
    out = np.empty((rows.shape[0], step.width), step.dtype)
    tile_rows = SPARSE_TILE_ROWS if is_sparse(rows) else _dense_tile_rows(max(step.weights.shape))
    starts = range(0, len(out), tile_rows)

    def apply(starts: range) -> None:
        scratch = Scratch()
        with np.errstate(all="ignore"):
            for start in starts:
                tile = rows[start : start + tile_rows]
                tile = tile.reshape(tile.shape[0], -1)
                out[start : start + tile_rows] = step.apply(first_row + start, tile, scratch)

    per_thread = max(TILES_PER_THREAD, math.ceil(len(starts) / threads))
    if per_thread >= len(starts):
        apply(starts)
    else:
        shares = [starts[first : first + per_thread] for first in range(0, len(starts), per_thread)]
        with blas_threads(1), ThreadPoolExecutor(threads) as pool:
            list(pool.map(apply, shares))
    return out


def _dense_tile_rows(width: int) -> int:
    """Return the number of rows in a dense tile that has `width` columns."""
    least = min(LEAST_TILE_ROWS, MOST_TILE_VALUES // width + 1)
    return max(least, TILE_VALUES // width)
