"""Whether a CSV file's first row of numbers is data, or labels such as years or wavelengths.

It is data only if it looks like the rows below it. Each function takes the cells of the numeric columns.
"""

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.readers.csv.text import Row, as_number

LEAD_ROWS = 3  # any of these first rows may be labels too, so they are no measure of the data
FEW_ROWS = 8  # fewer rows say little about the data's range
MOST_CELLS = 100_000  # to compare with
LEAST_COMPARED_ROWS = 20  # however wide they are
LEAST_ORDERED = 6  # fewer numbers are often in order by chance
SURELY_ORDERED = 10  # so many are hardly ever in order by chance
YEARS = (1500, 2200)  # the range of the integers that may be years


def is_header(rows: list[Row], has_corner: bool) -> bool:
    """Tell whether the first row plainly names the columns.

    `has_corner` says that the row starts with an empty cell, or with a word above numbers.
    """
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
    """Tell whether half of a row's values or more lie far outside the range of the `others` rows."""
    is_known = np.isfinite(values) & np.isfinite(others).any(axis=0)
    if not is_known.any():
        return False
    values = values[is_known]
    others = np.where(np.isfinite(others), others, np.nan)[:, is_known]

    least = np.nanmin(others, axis=0)
    most = np.nanmax(others, axis=0)
    with np.errstate(over="ignore"):
        # A few rows show only the order of magnitude.
        margin = most - least if len(others) >= FEW_ROWS else 10 * np.maximum(abs(least), abs(most))
        is_outside = (values < least - margin) | (values > most + margin)
    return bool(2 * is_outside.sum() >= len(values))


def _can_compare(rows: list[Row]) -> bool:
    """Tell whether the first row has a number, and rows below it."""
    return len(rows) > 1 and not np.isnan(_parse(rows[0])).all()


def _as_numbers(rows: list[Row]) -> tuple[Array, Array]:
    """Return the values of the first row, and those of the rows to compare it with."""
    start = min(LEAD_ROWS, len(rows) // 2)
    n_compared = max(LEAST_COMPARED_ROWS, MOST_CELLS // len(rows[0]))
    below = rows[start : start + n_compared]
    values = np.array([_parse(row) for row in (rows[0], *below)])
    return values[0], values[1:]


def _parse(row: Row) -> list[float]:
    return [as_number(cell) for cell in row]


def _is_written_otherwise(rows: list[Row]) -> bool:
    """Tell whether the first row is the only one with fractions, or the only one without."""
    has_fractions = _has_fractions(rows[0])
    return all(_has_fractions(row) != has_fractions for row in rows[1:])


def _has_fractions(row: Row) -> bool:
    """Tell whether any cell has a decimal mark or an exponent."""
    text = "".join(row)
    return any(mark in text for mark in ".,eE")


@np.errstate(over="ignore", invalid="ignore")
def _is_only_series(values: Array, below: Array) -> bool:
    """Tell whether the row runs as labels do, in a way that none of the rows below does."""
    tests = (_is_evenly_spaced, _is_years, _is_ordered)
    return any(test(values) and not any(map(test, below)) for test in tests)


def _is_ordered(values: Array, least: int = LEAST_ORDERED) -> bool:
    """Tell whether there are `least` finite values or more, and they strictly rise or strictly fall."""
    steps = np.diff(values[np.isfinite(values)])
    return len(steps) + 1 >= least and bool((steps > 0).all() or (steps < 0).all())


def _is_evenly_spaced(values: Array) -> bool:
    """Tell whether there are three finite values or more, with equal steps between them."""
    steps = np.diff(values[np.isfinite(values)])
    return _is_ordered(values, least=3) and bool(np.allclose(steps, steps[0], rtol=1e-6, atol=0))


def _is_years(values: Array) -> bool:
    """Tell whether the finite values could be two or more years, in order."""
    values = values[np.isfinite(values)]
    if not _is_ordered(values, least=2):
        return False
    earliest, latest = YEARS
    return all(earliest <= value <= latest and value % 1 == 0 for value in values)
