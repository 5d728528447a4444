"""What the first lines of a CSV file say: which are a title, a header or data, and which columns are numbers.

DuckDB's own guesses here lose data without a word: it takes a column with one stray word for text, and may
skip rows that it doesn't understand.
"""

import re
from collections import Counter
from dataclasses import dataclass

from streampca.core.errors import InputError
from streampca.readers.csv.cells import (
    Column,
    find_decimal_mark,
    find_thousands_mark,
    holds_booleans,
    holds_numbers,
    is_value,
)
from streampca.readers.csv.first_row import check_below_header, check_first_row, is_header
from streampca.readers.csv.text import Row
from streampca.readers.options import ReadOptions
from streampca.readers.tables.columns import Kind

MOST_UNIT_ROWS = 3  # of text, between the header and the data


@dataclass(frozen=True)
class Head:
    """Where a file's data start, what its columns hold, and how its numbers are written."""

    skipped: int  # the number of rows above the data, blank ones too
    names: list[str] | None  # None without a header
    kinds: list[Kind]
    is_boolean: list[bool]  # whether each column holds true and false
    decimal: str
    thousands: str | None

    @classmethod
    def of(cls, label: str, rows: list[Row], delimiter: str, read_options: ReadOptions) -> "Head | None":
        """Interpret a file's first rows. Return None if they are all empty."""
        written_rows = rows
        if read_options.na:
            rows = [_with_missing_marked(row, read_options.na) for row in rows]
        if not any(map(any, rows)):
            return None

        table = _Table.of(rows)
        header_row, data_start = _find_header(label, rows, table, read_options)
        columns = _columns(rows[data_start:], table.width)
        names = None
        if header_row is not None:
            names = _fit_header(written_rows[header_row], table.width, has_last_column=any(columns[-1]))
        kinds = [_kind(column, position, names) for position, column in enumerate(columns)]

        is_guessed = read_options.header is None and not read_options.delimiter
        if delimiter == "," and names is None and is_guessed:
            _check_split_at_commas(label, rows[: data_start + 1], columns)

        numbers = [column for kind, column in zip(kinds, columns, strict=True) if kind == "number"]
        if read_options.decimal:
            decimal = read_options.decimal
            thousands = find_thousands_mark(numbers, decimal)
        else:
            decimal = find_decimal_mark(label, numbers, delimiter)
            thousands = None

        return cls(
            skipped=data_start,
            names=names,
            kinds=kinds,
            is_boolean=[holds_booleans(column) for column in columns],
            decimal=decimal,
            thousands=thousands,
        )


@dataclass(frozen=True)
class _Table:
    """What a row of data looks like, by which the rows above the data are told from it."""

    width: int
    numeric: list[int]  # the positions of the columns of numbers

    @classmethod
    def of(cls, rows: list[Row]) -> "_Table":
        """Judge by the later half of the rows, which is the likeliest to be data."""
        filled = [row for row in rows if any(row)]
        body = filled[len(filled) // 2 :]
        # Reversing lets the last row break a tie.
        width, _ = Counter(map(len, reversed(body))).most_common(1)[0]
        columns = _columns(body, width)
        numeric = [
            position for position, column in enumerate(columns) if any(column) and holds_numbers(column)
        ]
        return cls(width, numeric)

    def count_cells(self, row: Row) -> tuple[int, int]:
        """Return the numbers of values and of words. In a row of full width, only numeric columns count."""
        if len(row) == self.width:
            row = [row[position] for position in self.numeric]
        cells = [cell for cell in row if cell]
        values = list(filter(is_value, cells))
        return len(values), len(cells) - len(values)

    def is_data(self, row: Row) -> bool:
        """Tell whether the row holds mostly values, in at least half of the numeric columns."""
        n_values, n_words = self.count_cells(row)
        is_mostly_values = 2 * n_values >= len(self.numeric) and n_values > n_words
        return is_mostly_values and (len(row) == self.width or n_values > 1)

    def could_be_header(self, row: Row) -> bool:
        """Tell whether the row has the table's width and holds mostly words."""
        has_full_width = len(row) >= self.width and not any(row[self.width :])
        lacks_one_name = len(row) == self.width - 1 and len(row) > 1
        if not (has_full_width or lacks_one_name):
            return False
        n_values, n_words = self.count_cells(row)
        # A title fills only the first cell or few.
        return n_words > n_values and (2 * _count_filled(row) > self.width or not row[0])

    def has_corner(self, row: Row) -> bool:
        """Tell whether the row starts as a table's corner does: empty, or with a word above numbers."""
        if not self.numeric:
            return False
        first_numeric = self.numeric[0]
        return not row[0] or (first_numeric < len(row) and not is_value(row[first_numeric]))

    def numeric_cells(self, rows: list[Row]) -> list[Row]:
        """Return the cells of the numeric columns, without the empty rows."""
        result = []
        for row in filter(any, rows):
            result.append([row[position] if position < len(row) else "" for position in self.numeric])
        return result


def _find_header(
    label: str, rows: list[Row], table: _Table, read_options: ReadOptions
) -> tuple[int | None, int]:
    """Return the position of the header, or None without one, and that of the first row of data."""
    has_header = read_options.header  # None unless the user says
    if has_header is not None and read_options.skip_rows is not None:  # which leaves nothing to find
        top = next(index for index, row in enumerate(rows) if any(row))
        return (top, top + 1) if has_header else (None, top)

    candidates, first_sure_row = _header_candidates(rows, table)
    if candidates and has_header is False:
        return None, candidates[0]
    header_row = max(candidates, key=lambda index: _header_score(rows[index]), default=None)
    data_start = _find_data_start(rows, table, header_row, first_sure_row)

    # Without a header of words, the first row of numbers may be one.
    if header_row is None and has_header is not False and data_start < len(rows):
        has_corner = table.has_corner(rows[data_start])
        data = table.numeric_cells(rows[data_start:])
        if has_header or (data and is_header(data, has_corner)):
            header_row = data_start
            data_start += 1
        elif not read_options.is_quiet:
            check_first_row(label, data)
    if header_row is None:
        return None, data_start

    if not read_options.is_quiet:
        check_below_header(label, table.numeric_cells(rows[data_start:]))
    # Under a header, a row of empty cells is a row with no value.
    while not any(rows[data_start - 1]):
        data_start -= 1
    return header_row, data_start


def _header_candidates(rows: list[Row], table: _Table) -> tuple[list[int], int]:
    """Return the positions of the rows that could be the header, and of the first that is surely data."""
    if not table.numeric:
        full_rows = [index for index, row in enumerate(rows) if len(row) == table.width and any(row)]
        return full_rows[:1], full_rows[0] + 1
    first_sure_row = next((index for index, row in enumerate(rows) if table.is_data(row)), len(rows))
    candidates = [index for index in range(first_sure_row) if table.could_be_header(rows[index])]
    return candidates, first_sure_row


def _header_score(row: Row) -> tuple[int, bool]:
    """Rank a candidate for the header: more names are better, and then having no stray quote."""
    return _count_filled(row), '"' not in "".join(row)


def _find_data_start(rows: list[Row], table: _Table, header_row: int | None, first_sure_row: int) -> int:
    """Return the position of the first row of data. Only above a header may a row with numbers be skipped."""
    below_header = 0 if header_row is None else header_row + 1
    data_start = first_sure_row
    for index in range(below_header, first_sure_row):
        n_values, _ = table.count_cells(rows[index])
        if n_values and (header_row is not None or len(rows[index]) == table.width):
            data_start = index
            break
    if header_row is None:
        return data_start

    # More lines of text under the header are data with bad cells, which reading will name.
    most_unit_rows = MOST_UNIT_ROWS if data_start < len(rows) else 1
    unit_rows = [row for row in rows[below_header:data_start] if any(row)]
    return below_header if len(unit_rows) > most_unit_rows else data_start


def _fit_header(row: Row, width: int, has_last_column: bool) -> Row:
    """Return exactly one name for each column.

    R leaves its row names out of the header, and some writers end only some lines with a delimiter.
    """
    blanks = [""] * (width - len(row))
    names = blanks + row if has_last_column else row + blanks
    return [names[0].removeprefix("#").strip(), *names[1:width]]


def _kind(column: Column, position: int, names: list[str] | None) -> Kind:
    """Return what a column holds. Leading columns that a header leaves unnamed are an index."""
    name = names[position] if names else ""
    if names and len(names) > 1:
        is_pandas_index = re.fullmatch(r"Unnamed: \d+(\.\d+)?", name)
        if is_pandas_index or not any(names[: position + 1]):
            return "index"
    # A delimiter at the end of each line leaves a column without a name or a value.
    if holds_numbers(column) and (any(column) or name):
        return "number"
    return "other"


def _check_split_at_commas(label: str, lead: list[Row], columns: list[Column]) -> None:
    """Refuse two columns of integers under a lone cell, which may be one column with decimal commas.

    `lead` holds the file's rows up to and including the first row of data.
    """
    if len(columns) != 2:
        return
    cells = [cell for cell in (*columns[0], *columns[1]) if cell]
    are_integers = all(cell.lstrip("-").isdecimal() for cell in cells)
    if are_integers and len(lead) > 1 and len(lead[-2]) == 1:
        raise InputError(
            f"{label} may be one column with decimal commas, or two without a header. "
            "Pass --decimal , or --no-header."
        )


def _columns(rows: list[Row], width: int) -> list[Column]:
    """Return the columns of those rows that have `width` cells."""
    full_rows = [row for row in rows if len(row) == width]
    if not full_rows:
        return [()] * width
    return list(zip(*full_rows, strict=True))


def _with_missing_marked(row: Row, missing_words: tuple[str, ...]) -> Row:
    return ["NA" if cell in missing_words else cell for cell in row]


def _count_filled(row: Row) -> int:
    return len(row) - row.count("")
