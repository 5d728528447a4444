"""What the first lines of a CSV file say: which are a title, a header or data, and which columns are numbers.

DuckDB's own guesses here lose data without a word: it takes a column with one stray word for text, and may
skip rows that it doesn't understand.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from streampca.errors import InputError
from streampca.readers.columns import Kind

DELIMITERS = (",", ";", "\t", "|", " ")
MISSING_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>")
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
# A number with a currency, a unit or grouped digits, which must be refused rather than taken for text.
DRESSED_NUMBER = re.compile(r"[(<>~$€£¥+−-]{0,2} ?\d+([.,' \xa0\u202f]\d+)*(\)| ?[%$€£¥]| [^\W\d]{1,3})?-?")
DATE_OR_ADDRESS = re.compile(r"\d{1,4}\.\d{1,2}\.\d{1,4}|\d+(\.\d{1,3}){3}")
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# A first row of so many numbers in order is more likely years or wavelengths than data.
LEAST_ORDERED = 10

Row = list[str]


@dataclass(frozen=True)
class Head:
    skipped: int  # records before the data, blank ones too
    names: list[str] | None
    kinds: list[Kind]
    flags: list[bool]  # whether each column holds true and false
    decimal: str
    has_groups: bool  # of thousands, as in 1,234

    @classmethod
    def of(cls, label: str, rows: list[Row], header: bool | None, decimal: str | None) -> "Head | None":
        """None where there is no row."""
        if not (filled := [row for row in rows if any(row)]):
            return None
        body = filled[len(filled) // 2 :]
        width = Counter(map(len, reversed(body))).most_common(1)[0][0]
        numeric = [
            at for at, cells in enumerate(_columns(body, width)) if any(cells) and _holds_numbers(cells)
        ]
        at, start = _find_header(label, rows, width, numeric, header)
        # R leaves the column of row names out of its header.
        names = None if at is None else [""] * (width - len(rows[at])) + rows[at]
        columns = _columns(rows[start:], width)
        kinds: list[Kind] = [
            # A delimiter at the end of each line leaves a column without a name or a value.
            "number" if _holds_numbers(cells) and (any(cells) or (names and names[at])) else "other"
            for at, cells in enumerate(columns)
        ]
        if names:
            names[0] = names[0].removeprefix("#").strip()
            kinds[0] = "index" if names[0] in ("", "Unnamed: 0") and width > 1 else kinds[0]
        values = [
            cell for kind, cells in zip(kinds, columns, strict=True) if kind == "number" for cell in cells
        ]
        decimal = decimal or _find_decimal(label, values)
        flags = [any(map(_is_flag, each)) and not any(map(NUMBER.fullmatch, each)) for each in columns]
        return cls(
            start, names, kinds, flags, decimal, decimal == "." and any(map(GROUPED.fullmatch, values))
        )


def _columns(rows: list[Row], width: int) -> list[tuple[str, ...]]:
    return list(zip(*(row for row in rows if len(row) == width), strict=True)) or [()] * width


def _find_header(
    label: str, rows: list[Row], width: int, numeric: list[int], header: bool | None
) -> tuple[int | None, int]:
    """Its row, if any, and the first row of data. Only above a header may a row with numbers be skipped."""

    def count(row: Row) -> tuple[int, int]:
        """Its numbers and its words."""
        cells = [cell for cell in ([row[at] for at in numeric] if len(row) == width else row) if cell]
        return (values := sum(map(_is_value, cells))), len(cells) - values

    def is_data(row: Row) -> bool:
        values, words = count(row)
        return 2 * values >= len(numeric) and values > words and (len(row) == width or values > 1)

    def could_name(row: Row) -> bool:
        has_width = len(row) == width or len(row) == width - 1 > 1
        return has_width and count(row)[1] > count(row)[0] and (2 * sum(map(bool, row)) > width or not row[0])

    first = next((at for at, row in enumerate(rows) if is_data(row)), len(rows))
    above = [at for at in range(first) if could_name(rows[at])]
    if not numeric:
        above = [at for at, row in enumerate(rows) if len(row) == width and any(row)][:1]
        first = above[0] + 1
    if above and header is False:
        return None, above[0]
    found = max(above, key=lambda at: sum(map(bool, rows[at])), default=None)
    rest = range(0 if found is None else found + 1, first)
    start = next((at for at in rest if count(rows[at])[0] and (above or len(rows[at]) == width)), first)
    if found is None and header is not False and start < len(rows):
        data = [row for row in rows[start : start + 20] if any(row)]
        if header or _is_numeric_header(label, data, numeric):
            found, start = start, start + 1
    # Under a header, a row of empty cells is a row with no value.
    while found is not None and not any(rows[start - 1]):
        start -= 1
    return found, start


def split_rows(lines: list[str], delimiter: str, quote: str, escape: str) -> list[Row]:
    reader = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, escapechar=escape if escape != quote else None
    )
    # NumPy's header starts with a mark that a space parts from the first name.
    return [[cell.strip() for cell in row[row[:1] == ["#"] and delimiter == " " :]] for row in reader]


def best_delimiter(lines: list[str], sniffed: str, quote: str, escape: str) -> str:
    """The one that leaves the most digits in numbers: DuckDB splits 1,5;2,5 at its commas."""

    def score(delimiter: str) -> int:
        rows = [row for row in split_rows(lines[-20:], delimiter, quote, escape) if len(row) > 1]
        return sum(sum(map(str.isdigit, cell)) for row in rows for cell in row if NUMBER.fullmatch(cell))

    return max((sniffed, *DELIMITERS), key=score)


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


def _is_numeric_header(label: str, rows: list[Row], numeric: list[int]) -> bool:
    """Whether the first of these rows is a header, though it holds numbers."""

    def numbers(row: Row) -> list[float]:
        cells = [row[at] for at in numeric if at < len(row)]
        return [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]

    def is_ordered(values: list[float]) -> bool:
        steps = {round(after - before, 6) for before, after in pairwise(values)}
        is_even = len(values) > 2 and len(steps) == 1 and min(steps) != 0
        is_monotonic = len(values) >= LEAST_ORDERED and (min(steps) > 0 or max(steps) < 0)
        return is_even or is_monotonic or values == [0, 1]

    first, *others = rows
    if not others or not is_ordered(numbers(first)) or any(is_ordered(numbers(row)) for row in others[:2]):
        return False
    is_whole = [all(row[at].isdecimal() for at in numeric[1:] if at < len(row)) for row in rows]
    if not _is_value(first[numeric[0]]) or not first[0] or (is_whole[0] and not any(is_whole[1:])):
        return True
    if len(numbers(first)) < 3:
        return False
    raise InputError(
        f"{label} starts with the numbers {', '.join(first[:4])}, which may be a header or data. "
        "Pass --header or --no-header."
    )


def _find_decimal(label: str, cells: list[str]) -> str:
    commas = [cell for cell in cells if "," in cell and NUMBER.fullmatch(cell)]
    if not commas or len(commas) < sum("." in cell for cell in cells):
        return "."
    if all(map(GROUPED.fullmatch, commas)):
        raise InputError(
            f"{label} has numbers such as {commas[0]}, whose comma may mark decimals or thousands. "
            "Pass --decimal , or --decimal ."
        )
    return ","
