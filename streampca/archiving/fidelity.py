"""Whether an archive's bound would mean what its user takes it to mean. Where it would not, it is refused."""

import math

import numpy as np

from streampca.compression.bounds import Bound
from streampca.compression.sample import Sample, Survey
from streampca.core.errors import InputError
from streampca.core.tiles import DOUBLE_EXACT, Array
from streampca.dataset.layout import is_numbered
from streampca.dataset.source import Source
from streampca.readers.zarr.archive import ArchiveArray

# A value that alone makes the range this many times wider is taken for a fill value or a fault.
MOST_STRETCH = 10


def check_inputs(source: Source) -> None:
    """Refuse inputs whose values are inexact before any of them is compressed."""
    for array in source.arrays:
        if isinstance(array, ArchiveArray) and array.is_lossy:
            raise InputError(
                f"{array.label} is an archive, so its errors would add to the new ones and pass the bound. "
                "Compress the original data, or decompress it first if both errors together will do."
            )
        if array.value_dtype.kind in "ui" and array.value_dtype.itemsize == 8 and source.dtype.kind == "f":
            raise InputError(
                f"{array.label} holds {array.value_dtype}, which the other inputs would turn into "
                f"{source.dtype}. Compress them apart."
            )


def has_own_units(source: Source) -> bool:
    """Tell whether each feature may be in a unit of its own, as the named columns of a table may."""
    names = source.feature_names
    return source.arrays[0].is_table and names is not None and not is_numbered(names)


def settle_bound(bound: Bound, source: Source, survey: Survey, sample: Sample) -> Bound:
    """Return `bound` in the data's units. A share is of the narrowest column, where each has its own unit."""
    if not bound.is_share or not bound.value:
        settled = bound.within(sample.low, sample.high)
    elif survey.column_ranges is not None:
        settled = bound.within(*_narrowest(*survey.column_ranges))
    else:
        _check_extremes(source, survey, sample)
        settled = bound.within(sample.low, sample.high)
    _check_digits(settled, source, sample)
    return settled


def _narrowest(lows: Array, highs: Array) -> tuple[float, float]:
    """Return the lowest and the highest value of the narrowest column that is not constant."""
    varying = np.flatnonzero(lows < highs)
    if not len(varying):
        return 0, 0
    half_widths = highs[varying] / 2 - lows[varying] / 2  # halved so that they can't overflow
    column = varying[np.argmin(half_widths)]
    return float(lows[column]), float(highs[column])


def _check_extremes(source: Source, survey: Survey, sample: Sample) -> None:
    """Refuse data whose range is set by one value that lies far from all the others."""
    inner_low, inner_high = _inner_range(survey, sample)
    inner_half_width = inner_high / 2 - inner_low / 2
    half_width = sample.high / 2 - sample.low / 2
    if 0 < MOST_STRETCH * inner_half_width < half_width:
        is_high_further = sample.high - inner_high > inner_low - sample.low
        outlier = sample.high if is_high_further else sample.low
        raise InputError(
            f"{source.label} holds the value {outlier:g}, far from the others, which lie from about "
            f"{inner_low:g} to {inner_high:g}. A share of that range would blur them. If it stands for a "
            f"missing value, pass --fill-value {outlier:g}. If not, give the bound in the data's units."
        )


def _inner_range(survey: Survey, sample: Sample) -> tuple[float, float]:
    """Return the range of the known values that lie strictly between the data's two extremes.

    The sample shows what lies beside a common extreme, and the tiles' own extremes beside a rare one.
    """
    low = np.inf
    high = -np.inf
    for values in (sample.training, *sample.trials, np.array(survey.extremes)):
        is_inner = (sample.low < values) & (values < sample.high)
        if is_inner.any():
            first_inner = values.flat[is_inner.argmax()]
            low = min(low, float(values.min(where=is_inner, initial=first_inner)))
            high = max(high, float(values.max(where=is_inner, initial=first_inner)))
    return low, high


def _check_digits(bound: Bound, source: Source, sample: Sample) -> None:
    """Refuse a bound that reading 64-bit integers as float64 could break.

    They are read so beside floats and gaps, which rounds those above 2⁵³.
    """
    largest = float(max(sample.high, -sample.low))
    if source.dtype != np.float64 or largest < DOUBLE_EXACT:
        return
    # That rounding comes before the check of each value, so it must be lost in the bound.
    least = 1000 * math.ulp(largest)
    for array in source.arrays:
        may_hold_integers = array.is_table or (array.dtype.kind in "ui" and array.dtype.itemsize == 8)
        if may_hold_integers and bound.value < least:
            raise InputError(
                f"{array.label} holds numbers of up to {largest:g}, and is read as float64, which would "
                f"round 64-bit integers of that size. Compress those apart, without gaps or floats; leave "
                f"them out with --exclude or --id-column; or allow an error of {2 * least:.0e}."
            )
