"""A CSV file's lines as text: splitting them into cells, and rewriting what DuckDB can't parse."""

import csv
import math
import re
from dataclasses import dataclass, replace

from streampca.core.units import MIB

DELIMITERS = (",", ";", "\t", "|", " ")
LONGEST_LINE = 2 * MIB
MINUS = "\u2212"
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
# At the start of a number or of its exponent, but not inside a label.
MINUS_SIGN = re.compile(rf"{MINUS}(?=[\d.,]|[Ii]nf)(?:(?<!\w.)|(?<=\d[eE].))")
QUOTED = re.compile(r'("[^"]*")')

Row = list[str]


@dataclass(frozen=True)
class Dialect:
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
        """Return the rows, and the line that each starts on, then the number of lines."""
        escape = None if self.escape == '"' else self.escape
        reader = csv.reader(map(self.tidy, lines), delimiter=self.delimiter, escapechar=escape)
        rows = []
        starts = [0]
        for row in reader:
            # NumPy's header starts with a mark that a space parts from the first name.
            has_mark = row[:1] == ["#"] and self.delimiter == " "
            rows.append([cell.strip() for cell in row[has_mark:]])
            starts.append(reader.line_num)
        return rows, starts

    def with_best_delimiter(self, lines: list[str]) -> "Dialect":
        """Choose the one that leaves the most digits in numbers: DuckDB splits 1,5;2,5 at its commas."""

        def score(dialect: Dialect) -> int:
            rows = [row for row in dialect.split(lines[-20:])[0] if len(row) > 1]
            return sum(sum(map(str.isdigit, cell)) for row in rows for cell in row if NUMBER.fullmatch(cell))

        # Spaces come last, since they also follow other delimiters.
        candidates = sorted((self.delimiter, *DELIMITERS), key=lambda each: each == " ")
        best = max((replace(self, delimiter=each) for each in candidates), key=score)
        is_aligned = best.delimiter == " " and any(_squeeze(line) != line.rstrip("\r\n") for line in lines)
        return replace(best, is_aligned=is_aligned)


def as_number(cell: str) -> float:
    """Return its value, with either decimal mark, or NaN."""
    return float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else math.nan


def _squeeze(line: str) -> str:
    line = line.strip(" \t\r\n")
    if '"' not in line:
        return " ".join(filter(None, line.replace("\t", " ").split(" ")))
    pieces = QUOTED.split(line)
    pieces[::2] = [re.sub(r"[ \t]+", " ", piece) for piece in pieces[::2]]
    return "".join(pieces)
