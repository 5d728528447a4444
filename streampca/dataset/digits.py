"""Refusing 64-bit integers that are read as float64, where that would round away their differences."""

import math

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
    """Refuse a feature whose range float64 would blur, judged by the first rows of each input."""
    if source.dtype.kind != "f":
        return
    ranges: dict[str, tuple[float, float, StoredArray]] = {}
    for array in filter(_may_be_rounded, source.arrays):
        for name, values in _long_features(array, source.layout.sample_axis):
            low, high, first = ranges.get(name, (math.inf, -math.inf, array))
            ranges[name] = (min(low, np.nanmin(values)), max(high, np.nanmax(values)), first)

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


def _long_features(array: StoredArray, axis: int) -> list[tuple[str, Array]]:
    """Return the name and the first values of each feature whose integers reach `LONG`."""
    corner = _corner(array, axis)
    is_large = np.abs(corner) >= LONG
    if array.long_columns:
        is_integer = np.isin(np.arange(array.shape[1]), array.long_columns)
        if axis:  # the table's columns are the samples
            is_large &= is_integer[: len(corner), None]
        else:
            is_large &= is_integer[: corner.shape[1]]

    index = array.index(1) if array.is_table and not axis else None
    titles = index.read() if index else None
    found = []
    for position in np.argwhere(is_large.any(axis=0)).tolist():
        if titles is not None:
            name = f"column {titles[position[0]]!r}"
        elif len(position) == 1:
            name = f"feature {position[0]}"
        else:
            name = f"feature {tuple(position)}"
        column: tuple[slice | int, ...] = (slice(None), *position)
        found.append((name, corner[column]))
    return found


def _corner(array: StoredArray, axis: int) -> Array:
    """Return the first rows as floats: of all a table's features, and of an array's first few."""
    features = without_item(array.shape, axis)
    if axis or not array.is_table:
        width = min(features[-1], FIRST_VALUES // FIRST_ROWS)
        features = (1,) * (len(features) - 1) + (width,)
    rows = min(array.shape[axis], FIRST_ROWS, max(2, FIRST_VALUES // math.prod(features)))
    region = tuple(slice(0, size) for size in with_item(features, axis, rows))

    with array.open() as read:
        stored, _ = read(region)
        values = array.packing.decode(stored) if array.packing else stored
        return np.moveaxis(values.astype(np.float64), axis, 0)
