"""Whether a CSV file's first row of numbers is data, or labels such as years or wavelengths.

It is data only if it looks like the rows below it. Each function takes the cells of the numeric columns.
"""

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.readers.csv.text import Row, as_number

LEAD_ROWS = 3  # any of which may be labels too, so they are no measure of the data
FEW_ROWS = 8  # say little about the data's range
MOST_CELLS = 100_000  # to compare with
LEAST_ORDERED = 6  # fewer numbers are often in order by chance
SURELY_ORDERED = 10
YEARS = (1500, 2200)


def is_header(rows: list[Row], has_corner: bool) -> bool:
    """Whether the first row plainly names the columns."""
    names = [cell for cell in rows[0] if cell]
    if has_corner and names and names == list(map(str, range(len(names)))):  # as pandas names them
        return True
    if not _can_compare(rows):
        return False
    values, below = _as_numbers(rows)
    is_whole_above_fractions = _is_written_otherwise(rows) and not _has_fractions(rows[0])
    is_series = _is_only_series(values, below) or values.tolist() == [0, 1]
    return is_series and (has_corner or is_whole_above_fractions)


def check_first_row(label: str, rows: list[Row]) -> None:
    """Refuse a file without a header whose first row may be one."""
    if not _can_compare(rows):
        return
    values, below = _as_numbers(rows)
    is_odd = len(rows) > FEW_ROWS and _is_written_otherwise(rows)
    if is_odd or _is_only_series(values, below) or is_far(values, below):
        raise InputError(
            f"{label} starts with the numbers {', '.join(rows[0][:4])}, which are unlike the rows below, "
            "and may be a header or data. Pass --header or --no-header, or --skip-rows if they are neither."
        )


@np.errstate(over="ignore")
def check_below_header(label: str, rows: list[Row]) -> None:
    """Refuse a second row of labels. Under a header it takes more to doubt a row."""
    if not _can_compare(rows):
        return
    values, below = _as_numbers(rows)
    if not _is_only_series(values, below):
        return
    if _is_years(values) or _is_ordered(values, SURELY_ORDERED) or is_far(values, below):
        raise InputError(
            f"{label} has the numbers {', '.join(rows[0][:4])} under its header, which are unlike the rows "
            "below, and may be labels or data. Pass --skip-rows N with --header or --no-header, where N "
            "is the number of lines above the header or, without one, above the data."
        )


def is_far(values: Array, others: Array) -> bool:
    """Whether half of a row's values or more lie far outside the range of their columns."""
    is_known = np.isfinite(values) & np.isfinite(others).any(axis=0)
    if not is_known.any():
        return False
    values = values[is_known]
    others = np.where(np.isfinite(others), others, np.nan)[:, is_known]
    least = np.nanmin(others, axis=0)
    most = np.nanmax(others, axis=0)
    with np.errstate(over="ignore"):
        margin = most - least if len(others) >= FEW_ROWS else 10 * np.maximum(abs(least), abs(most))
        is_outside = (values < least - margin) | (values > most + margin)
    return bool(2 * is_outside.sum() >= len(values))


def _can_compare(rows: list[Row]) -> bool:
    return len(rows) > 1 and not np.isnan(list(map(as_number, rows[0]))).all()


def _as_numbers(rows: list[Row]) -> tuple[Array, Array]:
    """Return the first row, and the rows to compare it with."""
    start = min(LEAD_ROWS, len(rows) // 2)
    below = rows[start : start + max(20, MOST_CELLS // len(rows[0]))]
    values = np.array([list(map(as_number, row)) for row in (rows[0], *below)])
    return values[0], values[1:]


def _is_written_otherwise(rows: list[Row]) -> bool:
    """Whether the first row is the only one with fractions, or the only one without."""
    has_fractions = _has_fractions(rows[0])
    return all(_has_fractions(row) != has_fractions for row in rows[1:])


def _has_fractions(row: Row) -> bool:
    return any(mark in cell for cell in row for mark in ".,eE")


@np.errstate(over="ignore", invalid="ignore")
def _is_only_series(values: Array, below: Array) -> bool:
    """Whether the row runs as labels do, in a way that none of the rows below does."""
    tests = (_is_evenly_spaced, _is_years, _is_ordered)
    return any(test(values) and not any(map(test, below)) for test in tests)


def _is_ordered(values: Array, least: int = LEAST_ORDERED) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return len(steps) + 1 >= least and bool((steps > 0).all() or (steps < 0).all())


def _is_evenly_spaced(values: Array) -> bool:
    steps = np.diff(values[np.isfinite(values)])
    return _is_ordered(values, 3) and bool(np.allclose(steps, steps[0], rtol=1e-6, atol=0))


def _is_years(values: Array) -> bool:
    values = values[np.isfinite(values)]
    return _is_ordered(values, 2) and all(YEARS[0] <= each <= YEARS[1] and not each % 1 for each in values)
