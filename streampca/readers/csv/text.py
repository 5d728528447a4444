"""A CSV file's lines as text: splitting them into cells, and rewriting what DuckDB can't parse."""

import csv
import math
import re
from dataclasses import dataclass, replace

from streampca.core.units import MIB

DELIMITERS = (",", ";", "\t", "|", " ")
LONGEST_LINE = 2 * MIB
JUDGED_LINES = 20  # the last of a file's first lines, which are the likeliest to be data
MINUS = "\u2212"
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
# At the start of a number or of its exponent, but not inside a label.
MINUS_SIGN = re.compile(rf"{MINUS}(?=[\d.,]|[Ii]nf)(?:(?<!\w.)|(?<=\d[eE].))")
QUOTED = re.compile(r'("[^"]*")')

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    """How a file parts its lines into cells."""

    delimiter: str
    escape: str = '"'  # of a quote within quotes
    is_aligned: bool = False  # whether any run of spaces and tabs is one delimiter

    def tidy(self, text: str) -> str:
        """Return whole lines with plain minus signs and, where they are aligned, with single spaces."""
        if MINUS in text:
            text = MINUS_SIGN.sub("-", text)
        if self.is_aligned:
            return "\n".join(map(_squeeze, text.split("\n")))
        return text

    def split(self, lines: list[str]) -> tuple[list[Row], list[int]]:
        """Return the rows, and a list of the line that each starts on followed by the number of lines."""
        escape = None if self.escape == '"' else self.escape
        reader = csv.reader(map(self.tidy, lines), delimiter=self.delimiter, escapechar=escape)
        rows = []
        starts = [0]
        for row in reader:
            # NumPy's header starts with a mark that a space parts from the first name.
            has_mark = row[:1] == ["#"] and self.delimiter == " "
            cells = row[1:] if has_mark else row
            rows.append([cell.strip() for cell in cells])
            starts.append(reader.line_num)
        return rows, starts

    def with_best_delimiter(self, lines: list[str]) -> "Dialect":
        """Return this dialect with the delimiter that leaves the most digits in numbers.

        DuckDB's guess is not enough, since it splits 1,5;2,5 at the commas.
        """
        # The first wins a tie. Spaces come last, since they also follow other delimiters.
        delimiters = sorted((self.delimiter, *DELIMITERS), key=lambda delimiter: delimiter == " ")
        candidates = [replace(self, delimiter=delimiter) for delimiter in delimiters]
        best = max(candidates, key=lambda dialect: dialect._count_digits(lines[-JUDGED_LINES:]))
        is_aligned = best.delimiter == " " and any(_squeeze(line) != line.rstrip("\r\n") for line in lines)
        return replace(best, is_aligned=is_aligned)

    def _count_digits(self, lines: list[str]) -> int:
        """Return the number of digits in the cells that are numbers, among the rows with several cells."""
        rows, _ = self.split(lines)
        n_digits = 0
        for row in rows:
            if len(row) > 1:
                numbers = "".join(filter(NUMBER.fullmatch, row))
                n_digits += len(list(filter(str.isdigit, numbers)))
        return n_digits


def as_number(cell: str) -> float:
    """Return the cell's value, with either decimal mark, or NaN if it is not a number."""
    return float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else math.nan


def _squeeze(line: str) -> str:
    """Return the line stripped, with one space for each run of spaces and tabs outside quotes."""
    line = line.strip(" \t\r\n")
    if '"' not in line:
        return " ".join(filter(None, line.replace("\t", " ").split(" ")))
    pieces = QUOTED.split(line)  # the quoted ones are at the odd positions
    pieces[::2] = [re.sub(r"[ \t]+", " ", piece) for piece in pieces[::2]]
    return "".join(pieces)
