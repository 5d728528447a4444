"""Scores of a Dask array whose blocks cut through its rows.

Joining the blocks of a row could take the whole array's memory, so each is multiplied alone and the
products are added. What a row's gaps mean is settled last, from their count.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import GapError, InputError
from streampca.core.tiles import Array, as_numpy, subtract_row
from streampca.models.projection import Encoder

TILE_CELLS = 2**18


def encode_column_blocks(encoder: Encoder, rows: Any) -> Any:
    """Return the lazy scores of dense `rows`, which have their samples along the first axis."""
    width = encoder.weights.shape[1] + 1
    pieces = rows.map_blocks(
        partial(_multiply, encoder, rows.shape[1:]),
        new_axis=rows.ndim,
        chunks=(rows.chunks[0], *((1,) * count for count in rows.numblocks[1:]), (width,)),
        meta=np.empty((0,) * (rows.ndim + 1)),
    )
    sums = pieces.sum(axis=tuple(range(1, rows.ndim)))
    return sums.map_blocks(
        partial(_finish, encoder),
        chunks=(rows.chunks[0], encoder.width),
        meta=np.empty((0, 0), encoder.dtype),
    )


def _multiply(encoder: Encoder, feature_shape: tuple[int, ...], block: Any, block_info: Any = None) -> Array:
    """Return each row's products with its features' weights, followed by the number of its gaps."""
    grid = np.ix_(*(np.arange(*span) for span in block_info[0]["array-location"][1:]))
    features = np.ravel_multi_index(grid, feature_shape).reshape(-1)
    values = as_numpy(block).reshape(len(block), len(features))
    present, values = replace(encoder.gaps, fill=None).mend_columns(features, values)
    shift, weights = encoder.shift[present], encoder.weights[present]
    filling = 0 if encoder.gaps.fill is None else encoder.gaps.fill[present] - shift
    out = np.zeros((len(values), weights.shape[1] + 1))
    step = TILE_CELLS // max(1, len(present)) + 1
    for start in range(0, len(values) if len(present) else 0, step):
        tile = values[start : start + step]
        with np.errstate(all="ignore"):
            centred = subtract_row(tile, shift, np.empty(tile.shape, weights.dtype))
            is_gap = np.isnan(tile)
            np.copyto(centred, filling, where=is_gap, casting="unsafe")
            out[start : start + step, :-1] = centred @ weights
        out[start : start + step, -1] = is_gap.sum(axis=1)
    return out.reshape(len(out), *(1,) * len(feature_shape), out.shape[1])


def _finish(encoder: Encoder, sums: Array, block_info: Any = None) -> Array:
    first_row = int(np.nan_to_num(block_info[0]["array-location"][0][0]))  # NaN where sizes are unknown
    products, gaps = sums[:, :-1].astype(encoder.weights.dtype), sums[:, -1]
    is_left_out = gaps > (0 if encoder.gaps.choice == "drop-rows" else len(encoder.shift) - 1)
    if encoder.gaps.choice == "error" and len(rows := np.flatnonzero((gaps > 0) & ~is_left_out)):
        raise GapError(f"A value of row {first_row + rows[0]}")
    is_finite = np.isfinite(products).all(axis=1)
    with np.errstate(all="ignore"):
        scores = encoder.finish(products).astype(encoder.dtype, copy=False)
    if len(rows := np.flatnonzero(~(is_finite & np.isfinite(scores).all(axis=1)))):
        raise InputError(
            f"A value of row {first_row + rows[0]} is infinite, or too large to compute with. "
            "Rescale or remove such values."
        )
    scores[is_left_out] = np.nan
    return scores
