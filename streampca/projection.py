"""Encoding and decoding one tile."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.blas import blas_threads
from streampca.blocks import Array, Scratch, Tile, is_sparse, subtract_row, worst_cell
from streampca.missing import Gaps

TILES_PER_THREAD = 16  # the least that pays for starting one


@dataclass(frozen=True)
class Encoder:
    """scores = (x − shift) @ weights − correction, in the precision of `weights`.

    `shift` is the mean rounded to that precision, and `correction` makes up for the rounding.
    """

    shift: Array
    weights: Array
    correction: Array
    gaps: Gaps
    dtype: np.dtype[Any]  # of the scores

    @cached_property
    def _shift_scores(self) -> Array:
        return self.shift @ self.weights

    def apply(self, first_row: int, tile: Tile, scratch: Scratch) -> Array:
        rows, positions = self.gaps.mend(first_row, tile)
        if is_sparse(rows):
            scores = rows @ self.weights - self._shift_scores
        else:
            scores = subtract_row(rows, self.shift, scratch.like(rows, self.weights.dtype)) @ self.weights
        scores = subtract_row(scores, self.correction, scores).astype(self.dtype, copy=False)
        # A NaN or an infinity reaches every score of its row, and scores are the fewer to check.
        if not np.isfinite(scores).all():
            raise self.gaps.locate(worst_cell(first_row, rows), first_row, positions)
        if len(scores) == tile.shape[0]:
            return scores
        aligned = np.full((tile.shape[0], scores.shape[1]), np.nan, self.dtype)
        aligned[positions] = scores
        return aligned


@dataclass(frozen=True)
class Decoder:
    """x = scores @ weights + mean, in the precision of `weights`."""

    weights: Array
    mean: Array
    dtype: np.dtype[Any]  # of the result

    def apply(self, first_row: int, scores: Array, scratch: Scratch) -> Array:
        out = scratch.take((len(scores), len(self.mean)), self.weights.dtype)
        np.matmul(scores.astype(self.weights.dtype, copy=False), self.weights, out=out)
        return subtract_row(out, -self.mean, out).astype(self.dtype, copy=False)


def apply_in_tiles(step: Encoder | Decoder, rows: Tile, first_row: int = 0, threads: int = 1) -> Array:
    """`step` on rows in memory, with temporaries the size of a tile."""
    out = np.empty((rows.shape[0], step.weights.shape[1]), step.dtype)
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
