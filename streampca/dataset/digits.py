"""Refusing 64-bit integers that are read as float64, where that would round away their differences."""

import math
from collections.abc import Generator
from contextlib import closing

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import with_item, without_item
from streampca.core.tiles import DOUBLE_EXACT, Array
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray

# From here on, the rows that follow may well pass what float64 holds exactly.
LONG = DOUBLE_EXACT / 2
# Rounding changes a variance by up to one step over the standard deviation, which is about a quarter of
# the range. With this many steps in the range, that is within the default tolerance.
LEAST_STEPS = 4e6
FIRST_ROWS = 1000
FIRST_VALUES = 2**18


def check_digits(source: Source) -> None:
    """Refuse a feature whose range float64 would blur, judged by its first values in each input."""
    if source.dtype.kind != "f":
        return
    ranges: dict[str, tuple[float, float, StoredArray]] = {}
    for array in filter(_may_be_rounded, source.arrays):
        for name, own_low, own_high in _long_features(array, source.layout.sample_axis):
            low, high, first = ranges.get(name, (math.inf, -math.inf, array))
            ranges[name] = (min(low, own_low), max(high, own_high), first)

    for name, (low, high, array) in ranges.items():
        largest = max(high, -low)
        if high - low < LEAST_STEPS * math.ulp(largest):
            leave_out = "If it is no feature, leave it out with --columns, --exclude or --id-column. "
            raise InputError(
                f"{array.label}: {name} is near {largest:g}, and varies by about {high - low:g} in the first "
                "rows. It is read as float64, which would round 64-bit integers of that size to steps of "
                f"{math.ulp(largest):g}. {leave_out if array.is_table else ''}To keep it, subtract a "
                "constant from it, or store it as floats."
            )


def is_long(dtype: np.dtype[np.generic]) -> bool:
    """Tell whether `dtype` is a 64-bit integer."""
    return dtype.kind in "ui" and dtype.itemsize == 8


def _may_be_rounded(array: StoredArray) -> bool:
    if array.is_lazy or array.n_stored is not None:
        return False
    return is_long(array.dtype) or bool(array.long_columns)


def _long_features(array: StoredArray, axis: int) -> list[tuple[str, float, float]]:
    """Return the name of each feature whose integers reach `LONG`, and the range of its first values."""
    low, high = _first_ranges(array, axis)
    is_large = np.fmax(high, -low) >= LONG

    index = array.index(1) if array.is_table and not axis else None
    titles = index.read() if index else None
    found = []
    for position in np.argwhere(is_large).tolist():
        if titles is not None:
            name = f"column {titles[position[0]]!r}"
        elif len(position) == 1:
            name = f"feature {position[0]}"
        else:
            name = f"feature {tuple(position)}"
        found.append((name, low[tuple(position)], high[tuple(position)]))
    return found


def _first_ranges(array: StoredArray, axis: int) -> tuple[Array, Array]:
    """Return the least and the greatest of each feature's first integers, which are NaN if it has none.

    Missing values tell nothing, so the reading goes on until each feature has shown a small value, or as
    many values as the first run has rows.
    """
    low: Array = np.array(np.nan)
    high: Array = np.array(np.nan)
    counts: Array = np.array(0)
    enough = 0
    with closing(_runs(array, axis)) as runs:
        for run, is_integer in runs:
            values = np.where(is_integer, run, np.nan)
            low = np.fmin(low, np.fmin.reduce(values))
            high = np.fmax(high, np.fmax.reduce(values))
            counts = counts + np.count_nonzero(~np.isnan(values), axis=0)
            enough = enough or len(run)
            is_small = np.fmin(np.abs(low), np.abs(high)) < LONG
            if np.all(is_small | (counts >= enough) | ~is_integer.any(axis=0)):
                break
    return low, high


def _runs(array: StoredArray, axis: int) -> Generator[tuple[Array, Array], None, None]:
    """Yield runs of rows as floats, of all a table's features or an array's first few.

    Each comes with a mask of the cells that may be long integers.
    """
    features = without_item(array.shape, axis)
    if axis or not array.is_table:
        width = min(features[-1], FIRST_VALUES // FIRST_ROWS)
        features = (1,) * (len(features) - 1) + (width,)
    step = min(FIRST_ROWS, max(2, FIRST_VALUES // math.prod(features)))
    box = tuple(slice(0, size) for size in features)
    is_long_column = np.isin(np.arange(array.shape[1]), array.long_columns) if array.long_columns else None

    with array.open() as read:
        for start in range(0, array.shape[axis], step):
            rows = slice(start, min(array.shape[axis], start + step))
            stored, _ = read(with_item(box, axis, rows))
            values = array.packing.decode(stored) if array.packing else stored
            run = np.moveaxis(values.astype(np.float64), axis, 0)
            if is_long_column is None:
                is_integer = np.array(True)
            elif axis:  # the table's columns are the samples
                is_integer = is_long_column[rows, None]
            else:
                is_integer = is_long_column
            yield run, np.broadcast_to(is_integer, run.shape)
