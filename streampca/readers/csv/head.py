"""What the first lines of a CSV file say: which are a title, a header or data, and which columns are numbers.

DuckDB's own guesses here lose data without a word: it takes a column with one stray word for text, and may
skip rows that it doesn't understand.
"""

import re
from collections import Counter
from dataclasses import dataclass

from streampca.core.errors import InputError
from streampca.readers.csv.first_row import check_below_header, check_first_row, is_header
from streampca.readers.csv.text import NUMBER, Row
from streampca.readers.options import ReadOptions
from streampca.readers.tables.columns import Kind

MOST_UNIT_ROWS = 3  # of text, between the header and the data
MISSING_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>")
# A number with a currency, a unit or grouped digits, which must be refused rather than taken for text.
DRESSED_NUMBER = re.compile(r"[(<>~$€£¥+−-]{0,2} ?\d+([.,' \xa0\u202f]\d+)*(\)| ?[%$€£¥]| [^\W\d]{1,3})?-?")
DATE_OR_ADDRESS = re.compile(r"\d{1,4}\.\d{1,2}\.\d{1,4}|\d+(\.\d{1,3}){3}")


@dataclass(frozen=True)
class Head:
    skipped: int  # records before the data, blank ones too
    names: list[str] | None
    kinds: list[Kind]
    flags: list[bool]  # whether each column holds true and false
    decimal: str
    thousands: str | None

    @classmethod
    def of(cls, label: str, rows: list[Row], delimiter: str, read_options: ReadOptions) -> "Head | None":
        """None where there is no row."""
        header, decimal = read_options.header, read_options.decimal
        written = rows
        if read_options.na:
            rows = [["NA" if cell in read_options.na else cell for cell in row] for row in rows]
        if not (filled := [row for row in rows if any(row)]):
            return None
        body = filled[len(filled) // 2 :]
        width = Counter(map(len, reversed(body))).most_common(1)[0][0]
        numeric = [
            at for at, cells in enumerate(_columns(body, width)) if any(cells) and _holds_numbers(cells)
        ]
        at, start = _find_header(label, rows, width, numeric, read_options)
        columns = _columns(rows[start:], width)
        names = None if at is None else _fit_header(written[at], width, has_last_column=any(columns[-1]))
        kinds: list[Kind] = [
            # A delimiter at the end of each line leaves a column without a name or a value.
            "number" if _holds_numbers(cells) and (any(cells) or (names and names[at])) else "other"
            for at, cells in enumerate(columns)
        ]
        for at, name in enumerate(names or ()):
            is_unnamed = re.fullmatch(r"Unnamed: \d+(\.\d+)?", name) or not any((names or [])[: at + 1])
            kinds[at] = "index" if is_unnamed and width > 1 else kinds[at]
        numbers = [cells for kind, cells in zip(kinds, columns, strict=True) if kind == "number"]
        if delimiter == "," and names is None and header is None and not read_options.delimiter:
            _check_split(label, rows[: start + 1], columns)
        flags = [any(map(_is_flag, each)) and not any(map(NUMBER.fullmatch, each)) for each in columns]
        marks = (
            _check_marks(numbers, decimal) if decimal else (_find_decimal(label, numbers, delimiter), None)
        )
        return cls(start, names, kinds, flags, *marks)


def _fit_header(row: Row, width: int, has_last_column: bool) -> Row:
    """R leaves its row names out of the header, and some writers end only some lines with a delimiter."""
    blanks = [""] * (width - len(row))
    names = blanks + row if has_last_column else row + blanks
    return [names[0].removeprefix("#").strip(), *names[1:width]]


def _check_split(label: str, lead: list[Row], columns: list[tuple[str, ...]]) -> None:
    """`lead` ends with the first row of data."""
    is_pair = len(columns) == 2 and all(
        cell.lstrip("-").isdecimal() for each in columns for cell in each if cell
    )
    if is_pair and len(lead) > 1 and len(lead[-2]) == 1:
        raise InputError(
            f"{label} may be one column with decimal commas, or two without a header. "
            "Pass --decimal , or --no-header."
        )


def _columns(rows: list[Row], width: int) -> list[tuple[str, ...]]:
    return list(zip(*(row for row in rows if len(row) == width), strict=True)) or [()] * width


def _find_header(
    label: str, rows: list[Row], width: int, numeric: list[int], read_options: ReadOptions
) -> tuple[int | None, int]:
    """Its row, if any, and the first row of data. Only above a header may a row with numbers be skipped."""
    header = read_options.header
    if header is not None and read_options.skip_rows is not None:  # which leaves nothing to find
        top = next(at for at, row in enumerate(rows) if any(row))
        return (top, top + 1) if header else (None, top)

    def count(row: Row) -> tuple[int, int]:
        """Its numbers and its words."""
        cells = [cell for cell in ([row[at] for at in numeric] if len(row) == width else row) if cell]
        return (values := sum(map(_is_value, cells))), len(cells) - values

    def is_data(row: Row) -> bool:
        values, words = count(row)
        return 2 * values >= len(numeric) and values > words and (len(row) == width or values > 1)

    def could_name(row: Row) -> bool:
        has_width = (len(row) >= width and not any(row[width:])) or len(row) == width - 1 > 1
        return has_width and count(row)[1] > count(row)[0] and (2 * sum(map(bool, row)) > width or not row[0])

    first = next((at for at, row in enumerate(rows) if is_data(row)), len(rows))
    above = [at for at in range(first) if could_name(rows[at])]
    if not numeric:
        above = [at for at, row in enumerate(rows) if len(row) == width and any(row)][:1]
        first = above[0] + 1
    if above and header is False:
        return None, above[0]
    found = max(above, key=lambda at: (sum(map(bool, rows[at])), '"' not in "".join(rows[at])), default=None)
    rest = range(0 if found is None else found + 1, first)
    start = next((at for at in rest if count(rows[at])[0] and (above or len(rows[at]) == width)), first)
    # More lines of text under the header are data with bad cells, which reading will name.
    most_units = MOST_UNIT_ROWS if start < len(rows) else 1
    if found is not None and sum(map(any, rows[found + 1 : start])) > most_units:
        start = found + 1
    if found is None and header is not False and start < len(rows):
        has_corner = bool(numeric) and _has_corner(rows[start], numeric[0])
        data = _numbers_in(rows[start:], numeric)
        if header or (data and is_header(data, has_corner)):
            found, start = start, start + 1
        elif not read_options.is_quiet:
            check_first_row(label, data)
    if found is not None and not read_options.is_quiet:
        check_below_header(label, _numbers_in(rows[start:], numeric))
    # Under a header, a row of empty cells is a row with no value.
    while found is not None and not any(rows[start - 1]):
        start -= 1
    return found, start


def _has_corner(row: Row, first_number: int) -> bool:
    """Whether the row starts as a table's corner does: empty, or with a word above numbers."""
    return not row[0] or (first_number < len(row) and not _is_value(row[first_number]))


def _numbers_in(rows: list[Row], numeric: list[int]) -> list[Row]:
    """Return the cells of the numeric columns, without the empty rows."""
    return [[row[at] if at < len(row) else "" for at in numeric] for row in rows if any(row)]


def _is_flag(cell: str) -> bool:
    return cell.lower() in ("true", "false")


def _is_value(cell: str) -> bool:
    if NUMBER.fullmatch(cell) or cell in MISSING_WORDS or _is_flag(cell):
        return True
    return bool(DRESSED_NUMBER.fullmatch(cell)) and not DATE_OR_ADDRESS.fullmatch(cell)


def _holds_numbers(cells: tuple[str, ...]) -> bool:
    """Mostly, so that a stray word is an error and not a reason to drop the column."""
    given = [cell for cell in cells if cell not in MISSING_WORDS]
    words = [cell for cell in given if not _is_value(cell)]
    # One word that stands for "missing" may fill most of a column.
    return 2 * len(words) <= len(given) or (len(set(words)) == 1 and len(set(given)) > 2)


def _is_grouped(cell: str, mark: str) -> bool:
    """Whether `mark` may part thousands in it, as in 1,234 or 1.234,5."""
    other = "," if mark == "." else r"\."
    return bool(re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})+({other}\d*)?", cell))


def _check_marks(columns: list[tuple[str, ...]], decimal: str) -> tuple[str, str | None]:
    """With the mark for thousands, if the numbers have one and use it for nothing else."""
    mark = "," if decimal == "." else "."
    marked = [cell for cells in columns for cell in cells if mark in cell]
    return decimal, mark if marked and all(_is_grouped(cell, mark) for cell in marked) else None


def _find_decimal(label: str, columns: list[tuple[str, ...]], delimiter: str) -> str:
    commas, points = (
        [cell for cells in columns for cell in cells if mark in cell and NUMBER.fullmatch(cell)]
        for mark in ",."
    )
    mark, marked = (",", commas) if commas and len(commas) >= len(points) else (".", points)
    # Where semicolons are used, a point parts thousands. With three decimals, every cell would have them.
    is_mixed = any(any("." in cell for cell in cells) and any(map(str.isdecimal, cells)) for cells in columns)
    if (
        marked
        and all(_is_grouped(cell, mark) for cell in marked)
        and (mark == "," or (delimiter == ";" and is_mixed))
    ):
        raise InputError(
            f"{label} has numbers such as {marked[0]}, whose mark may stand for decimals or thousands. "
            "Pass --decimal , or --decimal ."
        )
    return mark
