"""Arithmetic on tiles: 2-D runs of rows, small enough to stay in cache."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streampca.errors import BadCellError, InputError

Array = NDArray[Any]

# The relative error of one rounding.
SINGLE_ROUNDING = 2.0**-24
DOUBLE_ROUNDING = 2.0**-53


def float_type(dtype: DTypeLike) -> np.dtype[Any]:
    """float32 where it holds every value of `dtype` exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def is_instance(item: Any, module: str, name: str) -> bool:
    """`isinstance` without the import: an object of a library that isn't loaded can't exist."""
    return module in sys.modules and isinstance(item, getattr(sys.modules[module], name))


def as_numpy(values: Any) -> Array:
    """`values` as a plain array, with NaN where they are masked."""
    if hasattr(values, "todense"):
        raise InputError("The input is a sparse matrix, but streampca reads dense arrays only.")
    if hasattr(values, "columns"):
        raise InputError(
            "The input is a data frame, whose columns streampca does not match by name. "
            "Pass frame[columns].to_numpy()."
        )
    if is_instance(values, "numpy.ma", "MaskedArray") and values.dtype.kind in "buif" and values.mask.any():
        return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    return np.asarray(values)


class Scratch:
    """A buffer that is reused from tile to tile, since fresh pages cost more than the arithmetic."""

    def __init__(self) -> None:
        self._bytes: Array = np.empty(0, np.uint8)

    def take(self, shape: tuple[int, int], dtype: DTypeLike) -> Array:
        size = shape[0] * shape[1] * np.dtype(dtype).itemsize
        if size > self._bytes.size:
            self._bytes = np.empty(size, np.uint8)
        return self._bytes[:size].view(dtype).reshape(shape)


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


def subtract_row(tile: Array, row: Array, out: Array) -> Array:
    """`out = tile - row` in the precision of `row`, for a C-ordered `out`."""
    if out.dtype != row.dtype:
        return np.subtract(tile, row, out=out, casting="same_kind")
    if tile.dtype != out.dtype or not tile.flags.c_contiguous:
        copy_into(out, tile)
        tile = out
    # NumPy's inner loop runs along one row, so narrow rows are joined into long ones.
    joined = max(1, 1024 // len(row))
    whole = len(tile) - len(tile) % joined
    long_rows = (-1, joined * len(row))
    np.subtract(tile[:whole].reshape(long_rows), np.tile(row, joined), out=out[:whole].reshape(long_rows))
    np.subtract(tile[whole:], row, out=out[whole:])
    return out


def worst_cell(first_row: int, tile: Array, skip_missing: bool = False) -> BadCellError:
    """The cell to blame when arithmetic on `tile` gave no finite result."""
    size = np.abs(tile, dtype=np.float64)
    size[np.isnan(size)] = 0 if skip_missing else np.inf
    row, feature = np.unravel_index(np.argmax(size), tile.shape)
    return BadCellError(first_row + int(row), int(feature), float(tile[row, feature]))
