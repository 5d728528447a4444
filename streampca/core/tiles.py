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
SINGLE_EXACT = 2.0**24
DOUBLE_EXACT = 2.0**53
LOW_BITS = 2**11 - 1  # of a 64-bit integer, for which float64 may have no room
# Products of values with such standard deviations stay well within float32's range.
SINGLE_DEVIATIONS = (1e-12, 1e12)

LEAST_COLUMN_LENGTH = 64  # shorter columns are not worth storing contiguously
STRIP_COLUMNS = 64  # in each strip of a transposing copy
LONG_ROW_CELLS = 1024  # enough to hide the cost of starting NumPy's inner loop
CONVERTED_CELLS = 2**15  # these stay in cache between their conversion and the subtraction


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    """Return float32 if it holds every value of `dtype` exactly, and float64 otherwise."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def is_instance(item: object, module: str, name: str) -> bool:
    """Tell whether `item` is a `module.name`, without importing `module`.

    An object of a library that isn't loaded can't exist.
    """
    return module in sys.modules and isinstance(item, getattr(sys.modules[module], name))


def is_sparse(values: object) -> bool:
    return hasattr(values, "tocsr")


def as_tile(values: Any) -> Tile:
    """Return `values` as a CSR array if they are sparse, and as a plain array otherwise."""
    if not is_sparse(values):
        return as_numpy(values)
    from scipy.sparse import csr_array

    return csr_array(values.tocsr())


def as_dense(tile: Tile) -> Array:
    return tile.toarray() if is_sparse(tile) else tile


def with_entries(tile: Tile, entries: Array) -> Tile:
    """Return a sparse tile with the pattern of `tile` and the values `entries`."""
    return type(tile)((entries, tile.indices, tile.indptr), shape=tile.shape)


def as_numpy(values: Any) -> Array:
    """Return `values` as a plain array, with NaN where they are masked."""
    if is_sparse(values):
        return values.tocsr().toarray()
    if hasattr(values, "columns"):
        if is_instance(values, "pandas", "DataFrame"):
            return values.to_numpy()
        raise InputError(
            "The input is a table of an unknown kind. Pass its batches, its to_pandas() or its file."
        )
    if is_instance(values, "numpy.ma", "MaskedArray") and values.dtype.kind in "buif" and values.mask.any():
        return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    return np.asarray(values)


class Scratch:
    """A buffer that is reused from tile to tile, since fresh pages cost more than the arithmetic."""

    def __init__(self) -> None:
        self._bytes: Array = np.empty(0, np.uint8)

    def __reduce__(self) -> tuple[type["Scratch"], tuple[()]]:
        """Leave the buffer behind when travelling to a worker."""
        return Scratch, ()

    def take(self, shape: tuple[int, int], dtype: DTypeLike) -> Array:
        """Return an uninitialised array, which is valid until the next call."""
        size = shape[0] * shape[1] * np.dtype(dtype).itemsize
        if size > self._bytes.size:
            self._bytes = np.empty(size, np.uint8)
        return self._bytes[:size].view(dtype).reshape(shape)

    def like(self, tile: Array, dtype: DTypeLike) -> Array:
        """Return an array of the shape and memory order of `tile`, which spares a transposing copy."""
        if tile.strides[0] < tile.strides[1] and len(tile) >= LEAST_COLUMN_LENGTH:
            return self.take((tile.shape[1], tile.shape[0]), dtype).T
        return self.take((tile.shape[0], tile.shape[1]), dtype)


def copy_into(out: Array, values: Array) -> None:
    """Copy one 2-D array into another. A copy that transposes is made in strips, several times faster."""
    if abs(out.strides[0]) < abs(out.strides[1]):
        out = out.T
        values = values.T
    if abs(values.strides[0]) >= abs(values.strides[1]):
        out[...] = values
        return

    # A strip has about 2¹⁶ cells, which stay in cache.
    strip_rows = 2**16 // min(out.shape[1], STRIP_COLUMNS)
    for row in range(0, out.shape[0], strip_rows):
        for column in range(0, out.shape[1], STRIP_COLUMNS):
            strip = np.s_[row : row + strip_rows, column : column + STRIP_COLUMNS]
            out[strip] = values[strip]


def exceeds_float64(values: Array) -> bool:
    """Tell whether some of `values` are integers too large for float64 to be sure to hold them."""
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not values.size:
        return False
    return max(int(values.max()), -int(values.min())) > DOUBLE_EXACT


def subtract_row(tile: Array, row: Array, out: Array) -> Array:
    """Compute `tile - row` in the precision of `row`, into the contiguous array `out`, and return that."""
    if exceeds_float64(tile):
        # Each of the two parts is exact in float64, and the small one is added once the large one is gone.
        low = tile & LOW_BITS
        return np.add((tile - low) - row.astype(np.float64), low, out=out, casting="same_kind")
    if out.dtype != row.dtype or not out.flags.c_contiguous:
        return np.subtract(tile, row, out=out, casting="same_kind")

    # NumPy's inner loop runs along one row, so narrow rows are joined into long ones.
    n_joined = max(1, LONG_ROW_CELLS // len(row))
    long_row = np.tile(row, n_joined)
    long_shape = (-1, len(long_row))

    # What is converted is subtracted from while it is still in cache.
    is_copied = tile.dtype != out.dtype or not tile.flags.c_contiguous
    if is_copied and tile.flags.c_contiguous:
        step = n_joined * max(1, CONVERTED_CELLS // len(long_row))
    else:
        step = max(1, len(tile))

    for start in range(0, len(tile), step):
        source = tile[start : start + step]
        target = out[start : start + step]
        if is_copied:
            copy_into(target, source)
            source = target
        whole = len(source) - len(source) % n_joined  # the rows that fill long ones
        np.subtract(source[:whole].reshape(long_shape), long_row, out=target[:whole].reshape(long_shape))
        if whole < len(source):
            np.subtract(source[whole:], row, out=target[whole:])
    return out


def multiply_in_place(matrix: Array, rows: Array) -> None:
    """Overwrite the first of `rows` with `matrix @ rows`, in strips, to need no second copy."""
    n_outputs, n_inputs = matrix.shape
    step = max(256, 2**18 // n_inputs)  # a strip is small, but wide enough for BLAS to be fast
    for start in range(0, rows.shape[1], step):
        strip = slice(start, start + step)
        rows[:n_outputs, strip] = matrix @ rows[:n_inputs, strip]


def orthonormalise(rows: Array) -> Array:
    """Make `rows` orthonormal in place, as Gram–Schmidt would. They must be far from dependent."""
    multiply_in_place(np.linalg.inv(np.linalg.cholesky(rows @ rows.T)), rows)
    return rows


def worst_cell(first_row: int, tile: Tile, skip_missing: bool = False) -> BadCellError:
    """Return the error for the cell to blame when arithmetic on `tile` gave no finite result."""
    entries = tile.tocoo() if is_sparse(tile) else None
    values = tile if entries is None else entries.data
    size = np.abs(values, dtype=np.float64)
    size[np.isnan(size)] = 0 if skip_missing else np.inf
    place = np.unravel_index(np.argmax(size), values.shape)
    row, feature = place if entries is None else (entries.row[place], entries.col[place])
    return BadCellError(first_row + int(row), int(feature), float(values[place]))
