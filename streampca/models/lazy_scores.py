"""Applying a model lazily to a Dask array.

Where the blocks cut through the rows, joining them could take the whole array's memory. So to encode them,
each is multiplied alone and the products are added. What a row's gaps mean is settled last, from their count.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import GapError, InputError
from streampca.core.tiles import Array, Tile, as_numpy, as_tile, subtract_row
from streampca.models.projection import Decoder, Encoder, apply_in_tiles

if TYPE_CHECKING:
    import dask.array as da

TILE_CELLS = 2**18


def apply_to_row_blocks(step: Encoder | Decoder, rows: "da.Array") -> "da.Array":
    """Join the blocks of `rows` so that each holds whole rows, and apply `step` lazily to each."""
    feature_axes = range(1, rows.ndim)
    rows = rows.rechunk(dict.fromkeys(feature_axes, -1))
    return rows.map_blocks(
        partial(_apply_to_block, step),
        drop_axis=list(range(2, rows.ndim)),
        chunks=(rows.chunks[0], step.width),
        meta=np.empty((0, 0), step.dtype),
    )


def _apply_to_block(step: Encoder | Decoder, block: Tile, block_info: Any = None) -> Array:
    return apply_in_tiles(step, as_tile(block), _first_row(block_info))


def _first_row(block_info: Any) -> int:
    """Return the position of a block's first row, or 0 if Dask does not know its chunks' sizes."""
    start, _ = block_info[0]["array-location"][0]
    return int(np.nan_to_num(start))


def encode_column_blocks(encoder: Encoder, rows: "da.Array") -> "da.Array":
    """Return the lazy scores of dense `rows`, which have their samples along the first axis."""
    width = encoder.weights.shape[1] + 1  # the last column counts the gaps
    one_per_block = [(1,) * count for count in rows.numblocks[1:]]
    pieces = rows.map_blocks(
        partial(_multiply, encoder, rows.shape[1:]),
        new_axis=rows.ndim,
        chunks=(rows.chunks[0], *one_per_block, (width,)),
        meta=np.empty((0,) * (rows.ndim + 1)),
    )
    sums = pieces.sum(axis=tuple(range(1, rows.ndim)))
    return sums.map_blocks(
        partial(_finish, encoder),
        chunks=(rows.chunks[0], encoder.width),
        meta=np.empty((0, 0), encoder.dtype),
    )


def _multiply(encoder: Encoder, feature_shape: tuple[int, ...], block: Tile, block_info: Any = None) -> Array:
    """Return each row's products with its features' weights, followed by the number of its gaps."""
    feature_spans = block_info[0]["array-location"][1:]
    grid = np.ix_(*(np.arange(*span) for span in feature_spans))
    features = np.ravel_multi_index(grid, feature_shape).reshape(-1)
    values = as_numpy(block).reshape(len(block), len(features))
    present, values = replace(encoder.gaps, fill=None).mend_columns(features, values)

    shift = encoder.shift[present]
    weights = encoder.weights[present]
    centred_fill = 0 if encoder.gaps.fill is None else encoder.gaps.fill[present] - shift

    out = np.zeros((len(values), weights.shape[1] + 1))
    if len(present):
        tile_rows = TILE_CELLS // len(present) + 1
        for start in range(0, len(values), tile_rows):
            rows = slice(start, start + tile_rows)
            tile = values[rows]
            with np.errstate(all="ignore"):
                centred = subtract_row(tile, shift, np.empty(tile.shape, weights.dtype))
                is_gap = np.isnan(tile)
                np.copyto(centred, centred_fill, where=is_gap, casting="unsafe")
                out[rows, :-1] = centred @ weights
            out[rows, -1] = is_gap.sum(axis=1)

    feature_axes = (1,) * len(feature_shape)
    return out.reshape(len(out), *feature_axes, out.shape[1])


def _finish(encoder: Encoder, sums: Array, block_info: Any = None) -> Array:
    """Return the scores for the summed results of `_multiply`, with NaN for the rows that are left out."""
    first_row = _first_row(block_info)
    products = sums[:, :-1].astype(encoder.weights.dtype)
    n_gaps = sums[:, -1]

    # A row without any value is always left out.
    most_gaps = 0 if encoder.gaps.choice == "drop-rows" else len(encoder.shift) - 1
    is_left_out = n_gaps > most_gaps
    if encoder.gaps.choice == "error":
        incomplete_rows = np.flatnonzero((n_gaps > 0) & ~is_left_out)
        if len(incomplete_rows):
            raise GapError(f"A value of row {first_row + incomplete_rows[0]}")

    has_finite_products = np.isfinite(products).all(axis=1)
    with np.errstate(all="ignore"):
        scores = encoder.finish(products).astype(encoder.dtype, copy=False)
    has_finite_scores = np.isfinite(scores).all(axis=1)
    infinite_rows = np.flatnonzero(~(has_finite_products & has_finite_scores))
    if len(infinite_rows):
        raise InputError(
            f"A value of row {first_row + infinite_rows[0]} is infinite, or too large to compute with. "
            "Rescale or remove such values."
        )

    scores[is_left_out] = np.nan
    return scores
