"""What the cells of a CSV file hold: numbers or words, and numbers with which decimal mark."""

import re

from streampca.core.errors import InputError
from streampca.readers.csv.text import NUMBER

MISSING_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>")
# A number with a currency, a unit or grouped digits, which must be refused rather than taken for text.
DRESSED_NUMBER = re.compile(r"[(<>~$€£¥+−-]{0,2} ?\d+([.,' \xa0\u202f]\d+)*(\)| ?[%$€£¥]| [^\W\d]{1,3})?-?")
DATE_OR_ADDRESS = re.compile(r"\d{1,4}\.\d{1,2}\.\d{1,4}|\d+(\.\d{1,3}){3}")

Column = tuple[str, ...]  # the cells of one column in the file's first rows


def is_value(cell: str) -> bool:
    """Tell whether the cell is meant as a number, a boolean or a missing value, and so is not a word."""
    if NUMBER.fullmatch(cell) or cell in MISSING_WORDS or _is_boolean(cell):
        return True
    return bool(DRESSED_NUMBER.fullmatch(cell)) and not DATE_OR_ADDRESS.fullmatch(cell)


def holds_numbers(column: Column) -> bool:
    """Tell whether the column holds mostly numbers.

    Not all cells need be, so that a stray word is an error and not a reason to drop the column.
    """
    given = [cell for cell in column if cell not in MISSING_WORDS]
    words = [cell for cell in given if not is_value(cell)]
    if 2 * len(words) <= len(given):
        return True
    # One word that stands for "missing" may fill most of a column.
    return len(set(words)) == 1 and len(set(given)) > 2


def holds_booleans(column: Column) -> bool:
    """Tell whether the column holds true or false, and no number."""
    return any(map(_is_boolean, column)) and not any(map(NUMBER.fullmatch, column))


def find_thousands_mark(columns: list[Column], decimal: str) -> str | None:
    """Return the mark for thousands, if the numbers have one and use it for nothing else."""
    mark = "," if decimal == "." else "."
    marked = _cells_with(mark, columns)
    if marked and all(_is_grouped(cell, mark) for cell in marked):
        return mark
    return None


def find_decimal_mark(label: str, columns: list[Column], delimiter: str) -> str:
    """Return the mark that most numbers have. Raise InputError if it may as well part thousands."""
    with_commas = list(filter(NUMBER.fullmatch, _cells_with(",", columns)))
    with_points = list(filter(NUMBER.fullmatch, _cells_with(".", columns)))
    mark = "," if with_commas and len(with_commas) >= len(with_points) else "."
    marked = with_commas if mark == "," else with_points

    # Where semicolons are used, a point parts thousands. With three decimals, every cell would have them.
    is_doubtful = mark == "," or (delimiter == ";" and any(map(_mixes_points_and_integers, columns)))
    if is_doubtful and marked and all(_is_grouped(cell, mark) for cell in marked):
        raise InputError(
            f"{label} has numbers such as {marked[0]}, whose mark may stand for decimals or thousands. "
            "Pass --decimal , or --decimal ."
        )
    return mark


def _is_boolean(cell: str) -> bool:
    return cell.lower() in ("true", "false")


def _cells_with(mark: str, columns: list[Column]) -> list[str]:
    """Return the cells that contain `mark`, column by column."""
    cells: list[str] = []
    for column in columns:
        cells += [cell for cell in column if mark in cell]
    return cells


def _mixes_points_and_integers(column: Column) -> bool:
    return any("." in cell for cell in column) and any(map(str.isdecimal, column))


def _is_grouped(cell: str, mark: str) -> bool:
    """Tell whether `mark` may part thousands in the cell, as in 1,234 or 1.234,5."""
    thousands = re.escape(mark)
    decimal = "," if mark == "." else r"\."
    return bool(re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({thousands}\d{{3}})+({decimal}\d*)?", cell))
