"""Refusing a CSV file that ends with the sums or the means of its rows, as spreadsheets often do."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.readers.csv.first_row import is_far
from streampca.readers.csv.head import Head
from streampca.readers.csv.text import Row, as_number

SUMMARY_NAME = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
LEAST_ROWS = 5  # with fewer, a row is often the sum of the others by chance
MOST_CELLS = 20_000  # of the first rows, to compare with
LEAST_COMPARED_ROWS = 20  # however wide they are
# The relative errors that a written sum and a written mean may have.
SUM_TOLERANCE = 1e-3
MEAN_TOLERANCE = 1e-9


def check_no_totals(
    label: str,
    first_rows: list[Row],
    last_rows: list[Row],
    head: Head,
    positions: list[int],
    all_values: Callable[[], Iterator[Array]],
) -> None:
    """Raise InputError if one of `last_rows` sums up the rows above it.

    `positions` are those of the features' columns. `all_values` reads the whole file, so it is called only if
    a row has a suspicious name or size.
    """
    last_rows = [row for row in last_rows if any(row) and len(row) == len(head.kinds)]
    earlier_rows = first_rows[: max(1, len(first_rows) - len(last_rows))]
    # A name that other rows have too is a category, such as a rating.
    categories = {row[0] for row in earlier_rows}
    are_named = [bool(SUMMARY_NAME.fullmatch(row[0])) and row[0] not in categories for row in last_rows]

    last = _as_numbers(last_rows, positions, head.thousands)
    n_compared = max(LEAST_COMPARED_ROWS, MOST_CELLS // len(positions))
    sample = _as_numbers(earlier_rows[:n_compared], positions, head.thousands)
    suspects = [index for index, values in enumerate(last) if are_named[index] or is_far(values, sample)]
    if not suspects:
        return

    with np.errstate(all="ignore"):
        sums, counts = _sum_columns(all_values(), len(positions))
        for index in suspects:
            cells = [last_rows[index][position] for position in positions]
            if _is_summary(
                last[index],
                rounding=np.array([_rounding(cell, head.decimal) for cell in cells]),
                sums=sums - np.nansum(last[index:], axis=0),
                counts=counts - np.count_nonzero(~np.isnan(last[index:]), axis=0),
                sample=sample,
                is_named=are_named[index],
            ):
                which = f"named {last_rows[index][0]}" if are_named[index] else f"with {', '.join(cells[:3])}"
                raise InputError(
                    f"{label} ends with a row {which}, which sums up the rows above it and is no sample. "
                    "Remove it."
                )


def _is_summary(
    values: Array, rounding: Array, sums: Array, counts: Array, sample: Array, is_named: bool
) -> bool:
    """Tell whether a row's `values` are the sums or the means of the rows above it.

    `sums` and `counts` are those of the rows above, and `sample` holds the first of them. A row whose name is
    that of a summary takes less evidence.
    """
    is_given = ~np.isnan(values)
    is_sum = (abs(values - sums) <= np.maximum(rounding, SUM_TOLERANCE * abs(sums))) & (sums != 0)
    if not is_named:
        return bool(counts.max() >= LEAST_ROWS and is_sum.sum() >= max(2, is_given.sum() / 2))

    is_mean = abs(values - sums / counts) <= rounding + MEAN_TOLERANCE * abs(values)
    # Under subtotals, or in an excerpt, a total is not the sum of the rows.
    is_large = len(sample) >= LEAST_ROWS and is_far(values, sample)
    return bool(is_sum.any() or is_large or (is_given.any() and is_mean[is_given].all()))


def _as_numbers(rows: list[Row], positions: list[int], thousands: str | None) -> Array:
    """Return the cells at `positions` as a matrix, with NaN for any that is not a number."""
    numbers: list[float] = []
    for row in rows:
        numbers += [as_number(row[position].replace(thousands or " ", "")) for position in positions]
    return np.array(numbers).reshape(-1, len(positions))


def _sum_columns(blocks: Iterator[Array], width: int) -> tuple[Array, Array]:
    """Return each column's sum and its number of values, without those that are missing."""
    sums = np.zeros(width)
    counts = np.zeros(width, np.int64)
    for block in blocks:
        sums += np.nansum(block, axis=0)
        counts += np.count_nonzero(~np.isnan(block), axis=0)
    return sums, counts


def _rounding(cell: str, decimal: str) -> float:
    """Return the most by which a number can have been rounded to give this cell."""
    _, _, fraction = cell.partition(decimal)
    return 0.5 * 10.0 ** -len(fraction)
