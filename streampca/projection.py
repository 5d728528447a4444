"""Encoding and decoding one tile."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.blas import blas_threads
from streampca.blocks import Array, Scratch, subtract_row, worst_cell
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

    def apply(self, first_row: int, tile: Array, scratch: Scratch) -> Array:
        rows, positions = self.gaps.mend(first_row, tile)
        centred = subtract_row(rows, self.shift, scratch.take(rows.shape, self.weights.dtype))
        scores = centred @ self.weights
        scores = subtract_row(scores, self.correction, scores).astype(self.dtype, copy=False)
        # A NaN or an infinity reaches every score of its row, and scores are the fewer to check.
        if not np.isfinite(scores).all():
            raise worst_cell(first_row, tile, skip_missing=self.gaps.choice != "error")
        if len(rows) == len(tile):
            return scores
        aligned = np.full((len(tile), scores.shape[1]), np.nan, self.dtype)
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


def apply_in_tiles(step: Encoder | Decoder, rows: Array, first_row: int = 0, threads: int = 1) -> Array:
    """`step` on rows in memory, with temporaries the size of a tile."""
    out = np.empty((len(rows), step.weights.shape[1]), step.dtype)
    tile_rows = max(256, 2**18 // max(step.weights.shape))
    starts = range(0, len(rows), tile_rows)

    def apply(starts: range) -> None:
        scratch = Scratch()
        with np.errstate(all="ignore"):
            for start in starts:
                tile = rows[start : start + tile_rows]
                out[start : start + len(tile)] = step.apply(
                    first_row + start, tile.reshape(len(tile), -1), scratch
                )

    share = max(TILES_PER_THREAD, -(-len(starts) // threads))
    if share >= len(starts):
        apply(starts)
    else:
        with blas_threads(1), ThreadPoolExecutor(threads) as pool:
            list(pool.map(apply, (starts[first : first + share] for first in range(0, len(starts), share))))
    return out
