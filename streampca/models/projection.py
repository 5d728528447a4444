"""Encoding and decoding one tile."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.core.blas import blas_threads
from streampca.core.tiles import Array, Scratch, Tile, is_sparse, subtract_row, worst_cell
from streampca.steps.gaps import Gaps

TILES_PER_THREAD = 16  # the least that pays for starting one

Layers = tuple[tuple[Array, Array], ...]  # an autoencoder's further weights and biases


@dataclass(frozen=True)
class Encoder:
    """scores = (x − shift) @ weights − correction, in the precision of `weights`, and then any `layers`.

    `shift` is the mean rounded to that precision, and `correction` makes up for the rounding.
    """

    shift: Array
    weights: Array
    correction: Array
    gaps: Gaps
    dtype: np.dtype[Any]  # of the scores
    layers: Layers = ()

    @property
    def width(self) -> int:
        return len(self.layers[-1][1] if self.layers else self.correction)

    @cached_property
    def _shift_scores(self) -> Array:
        return self.shift @ self.weights

    def apply(self, first_row: int, tile: Tile, scratch: Scratch) -> Array:
        rows, positions = self.gaps.mend(first_row, tile)
        if is_sparse(rows):
            products = rows @ self.weights - self._shift_scores
        else:
            products = subtract_row(rows, self.shift, scratch.like(rows, self.weights.dtype)) @ self.weights
        # A NaN or an infinity reaches every product of its row, and those are the fewer to check.
        is_finite = not self.layers or np.isfinite(products).all()
        if not (
            np.isfinite(scores := self.finish(products).astype(self.dtype, copy=False)).all() and is_finite
        ):
            raise self.gaps.locate(worst_cell(first_row, rows), first_row, positions)
        if len(scores) == tile.shape[0]:
            return scores
        aligned = np.full((tile.shape[0], scores.shape[1]), np.nan, self.dtype)
        aligned[positions] = scores
        return aligned

    def finish(self, products: Array) -> Array:
        """From (x − shift) @ weights, which it overwrites, to the scores."""
        values = subtract_row(products, self.correction, products)
        for weights, biases in self.layers:
            values = activate(values) @ weights + biases
        return values


@dataclass(frozen=True)
class Decoder:
    """x = scores @ weights + mean, in the precision of `weights`, after any `layers`."""

    weights: Array
    mean: Array
    dtype: np.dtype[Any]  # of the result
    layers: Layers = ()

    @property
    def width(self) -> int:
        return len(self.mean)

    def apply(self, first_row: int, scores: Array, scratch: Scratch) -> Array:
        out = scratch.take((len(scores), len(self.mean)), self.weights.dtype)
        np.matmul(self.begin(scores), self.weights, out=out)
        return subtract_row(out, -self.mean, out).astype(self.dtype, copy=False)

    def begin(self, scores: Array) -> Array:
        """What `weights` multiplies."""
        values = scores.astype(self.weights.dtype, copy=False)
        for weights, biases in self.layers:
            values = activate(values @ weights + biases)
        return values


def activate(values: Array) -> Array:
    """ReLU, in place."""
    return np.maximum(values, 0, out=values)


def apply_in_tiles(step: Encoder | Decoder, rows: Tile, first_row: int = 0, threads: int = 1) -> Array:
    """`step` on rows in memory, with temporaries the size of a tile."""
    out = np.empty((rows.shape[0], step.width), step.dtype)
    width = max(step.weights.shape)
    tile_rows = 4096 if is_sparse(rows) else max(min(256, 2**24 // width + 1), 2**18 // width)
    starts = range(0, len(out), tile_rows)

    def apply(starts: range) -> None:
        scratch = Scratch()
        with np.errstate(all="ignore"):
            for start in starts:
                tile = rows[start : start + tile_rows]
                tile = tile.reshape(tile.shape[0], -1)
                out[start : start + tile_rows] = step.apply(first_row + start, tile, scratch)

    share = max(TILES_PER_THREAD, -(-len(starts) // threads))
    if share >= len(starts):
        apply(starts)
    else:
        with blas_threads(1), ThreadPoolExecutor(threads) as pool:
            list(pool.map(apply, (starts[first : first + share] for first in range(0, len(starts), share))))
    return out
