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


def check_no_totals(
    label: str,
    first_rows: list[Row],
    last_rows: list[Row],
    head: Head,
    positions: list[int],
    all_values: Callable[[], Iterator[Array]],
) -> None:
    """`positions` are the features' columns. Only a row's name or size makes it worth reading all values."""

    def numbers(rows: list[Row]) -> Array:
        cells = (row[at].replace(head.thousands or " ", "") for row in rows for at in positions)
        return np.array(list(map(as_number, cells))).reshape(-1, len(positions))

    last_rows = [row for row in last_rows if any(row) and len(row) == len(head.kinds)]
    earlier = first_rows[: max(1, len(first_rows) - len(last_rows))]
    # A name that other rows have too is a category, such as a rating.
    categories = {row[0] for row in earlier}
    are_named = [bool(SUMMARY_NAME.fullmatch(row[0])) and row[0] not in categories for row in last_rows]
    last = numbers(last_rows)
    sample = numbers(earlier[: max(20, MOST_CELLS // len(positions))])
    suspects = [at for at, row in enumerate(last) if are_named[at] or is_far(row, sample)]
    if not suspects:
        return
    sums = np.zeros(len(positions))
    counts = np.zeros(len(positions), np.int64)
    with np.errstate(all="ignore"):
        for block in all_values():
            sums += np.nansum(block, axis=0)
            counts += np.count_nonzero(~np.isnan(block), axis=0)
        for at in suspects:
            above = sums - np.nansum(last[at:], axis=0)
            count = counts - np.count_nonzero(~np.isnan(last[at:]), axis=0)
            cells = [last_rows[at][position] for position in positions]
            rounding = np.array([_rounding(cell, head.decimal) for cell in cells])
            is_given = ~np.isnan(last[at])
            is_sum = (abs(last[at] - above) <= np.maximum(rounding, 1e-3 * abs(above))) & (above != 0)
            is_mean = abs(last[at] - above / count) <= rounding + 1e-9 * abs(last[at])
            if are_named[at]:
                # Under subtotals, or in an excerpt, a total is not the sum of the rows.
                is_large = len(sample) >= LEAST_ROWS and is_far(last[at], sample)
                is_summary = is_sum.any() or is_large or (is_given.any() and is_mean[is_given].all())
            else:
                is_summary = count.max() >= LEAST_ROWS and is_sum.sum() >= max(2, is_given.sum() / 2)
            if is_summary:
                row = f"named {last_rows[at][0]}" if are_named[at] else f"with {', '.join(cells[:3])}"
                raise InputError(
                    f"{label} ends with a row {row}, which sums up the rows above it and is no sample. "
                    "Remove it."
                )


def _rounding(cell: str, decimal: str) -> float:
    """Return the most by which a number can have been rounded to give this cell."""
    return 0.5 * 10.0 ** -len(cell.partition(decimal)[2])
