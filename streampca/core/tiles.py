"""Arithmetic on tiles: runs of rows or of columns, small enough to stay in cache."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streampca.core.errors import BadCellError, InputError

Array = NDArray[Any]
Tile = Any  # samples × features: an Array, or a SciPy CSR or CSC array

# The relative error of one rounding.
SINGLE_ROUNDING = 2.0**-24
DOUBLE_ROUNDING = 2.0**-53
# Sums of integers below these are exact, in any order.
SINGLE_EXACT, DOUBLE_EXACT = 2.0**24, 2.0**53
LOW_BITS = 2**11 - 1  # of a 64-bit integer, for which float64 may have no room
# Products of values with such standard deviations stay well within float32's range.
SINGLE_DEVIATIONS = (1e-12, 1e12)


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    """float32 where it holds every value of `dtype` exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def is_instance(item: Any, module: str, name: str) -> bool:
    """`isinstance` without the import: an object of a library that isn't loaded can't exist."""
    return module in sys.modules and isinstance(item, getattr(sys.modules[module], name))


def is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr")


def as_tile(values: Any) -> Tile:
    """`values` as a plain array or as CSR."""
    if not is_sparse(values):
        return as_numpy(values)
    from scipy.sparse import csr_array

    return csr_array(values.tocsr())


def as_dense(tile: Tile) -> Array:
    return tile.toarray() if is_sparse(tile) else tile


def with_entries(tile: Tile, entries: Array) -> Tile:
    """A sparse tile with the same pattern and other values."""
    return type(tile)((entries, tile.indices, tile.indptr), shape=tile.shape)


def as_numpy(values: Any) -> Array:
    """`values` as a plain array, with NaN where they are masked."""
    if is_sparse(values):
        return values.tocsr().toarray()
    if hasattr(values, "columns"):
        if is_instance(values, "pandas", "DataFrame"):
            return values.to_numpy()
        raise InputError("The input is a table, but not pandas's. Pass its to_pandas(), or a Parquet file.")
    if is_instance(values, "numpy.ma", "MaskedArray") and values.dtype.kind in "buif" and values.mask.any():
        return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    return np.asarray(values)


class Scratch:
    """A buffer that is reused from tile to tile, since fresh pages cost more than the arithmetic."""

    def __init__(self) -> None:
        self._bytes: Array = np.empty(0, np.uint8)

    def __reduce__(self) -> Any:
        return Scratch, ()

    def take(self, shape: tuple[int, int], dtype: DTypeLike) -> Array:
        size = shape[0] * shape[1] * np.dtype(dtype).itemsize
        if size > self._bytes.size:
            self._bytes = np.empty(size, np.uint8)
        return self._bytes[:size].view(dtype).reshape(shape)

    def like(self, tile: Array, dtype: DTypeLike) -> Array:
        """By columns if `tile` is, which spares a transposing copy."""
        if tile.strides[0] < tile.strides[1] and len(tile) >= 64:
            return self.take((tile.shape[1], tile.shape[0]), dtype).T
        return self.take((tile.shape[0], tile.shape[1]), dtype)


def copy_into(out: Array, values: Array) -> None:
    """`out[...] = values` for 2-D arrays, in strips where that transposes, which is several times faster."""
    if abs(out.strides[0]) < abs(out.strides[1]):
        out, values = out.T, values.T
    if abs(values.strides[0]) >= abs(values.strides[1]):
        out[...] = values
        return
    rows = max(64, 2**16 // out.shape[1]) if out.shape[1] <= 64 else 1024
    for row in range(0, out.shape[0], rows):
        for column in range(0, out.shape[1], 64):
            strip = np.s_[row : row + rows, column : column + 64]
            out[strip] = values[strip]


def exceeds_float64(values: Array) -> bool:
    """Whether some of `values` are integers too large for float64 to hold them all."""
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not values.size:
        return False
    return max(int(values.max()), -int(values.min())) > DOUBLE_EXACT


def subtract_row(tile: Array, row: Array, out: Array) -> Array:
    """`out = tile - row` in the precision of `row`, for a contiguous `out`."""
    if exceeds_float64(tile):
        # Each of the two parts is exact in float64, and the small one is added once the large one is gone.
        low = tile & LOW_BITS
        return np.add((tile - low) - row.astype(np.float64), low, out=out, casting="same_kind")
    if out.dtype != row.dtype or not out.flags.c_contiguous:
        return np.subtract(tile, row, out=out, casting="same_kind")
    # NumPy's inner loop runs along one row, so narrow rows are joined into long ones.
    joined, is_copied = max(1, 1024 // len(row)), tile.dtype != out.dtype or not tile.flags.c_contiguous
    long_row = np.tile(row, joined)
    # What is converted is subtracted from while it is still in cache.
    step = (
        joined * max(1, 2**15 // len(long_row))
        if is_copied and tile.flags.c_contiguous
        else max(1, len(tile))
    )
    for start in range(0, len(tile), step):
        source, target = tile[start : start + step], out[start : start + step]
        if is_copied:
            copy_into(target, source)
            source = target
        whole, shape = len(source) - len(source) % joined, (-1, len(long_row))
        np.subtract(source[:whole].reshape(shape), long_row, out=target[:whole].reshape(shape))
        if whole < len(source):
            np.subtract(source[whole:], row, out=target[whole:])
    return out


def multiply_in_place(matrix: Array, rows: Array) -> None:
    """Overwrite the first of `rows` with `matrix @ rows`, in strips, to need no second copy."""
    count, used = matrix.shape
    for start in range(0, rows.shape[1], step := max(256, 2**18 // used)):
        rows[:count, start : start + step] = matrix @ rows[:used, start : start + step]


def orthonormalise(rows: Array) -> Array:
    """Gram–Schmidt in place, for rows that are far from dependent."""
    multiply_in_place(np.linalg.inv(np.linalg.cholesky(rows @ rows.T)), rows)
    return rows


def worst_cell(first_row: int, tile: Tile, skip_missing: bool = False) -> BadCellError:
    """The cell to blame when arithmetic on `tile` gave no finite result."""
    entries = tile.tocoo() if is_sparse(tile) else None
    values = tile if entries is None else entries.data
    size = np.abs(values, dtype=np.float64)
    size[np.isnan(size)] = 0 if skip_missing else np.inf
    place = np.unravel_index(np.argmax(size), values.shape)
    row, feature = place if entries is None else (entries.row[place], entries.col[place])
    return BadCellError(first_row + int(row), int(feature), float(values[place]))
