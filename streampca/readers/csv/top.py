"""A CSV file's first lines: the dialect that they show, and whether DuckDB can be trusted to skip them."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

from streampca.core.errors import InputError
from streampca.readers.csv.file import CsvFile, Rewriting, duckdb, not_text
from streampca.readers.csv.scan import Scan, scan
from streampca.readers.csv.text import DELIMITERS, NUMBER, Dialect, Row
from streampca.readers.options import WHITESPACE, ReadOptions

BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Top:
    """A file's first lines, as text and as rows of cells."""

    mark_bytes: int  # the size of the byte-order mark, or 0 without one
    ignored: list[str]  # the lines that --skip-rows leaves out
    lines: list[str]  # the lines that follow those
    dialect: Dialect
    rows: list[Row]  # the cells of `lines`, where a quoted cell may span several
    starts: list[int]  # each row's first line, then the number of lines

    @classmethod
    def of(cls, file: CsvFile, read_options: ReadOptions) -> "Top":
        """Read the first lines of `file`, and split them in the dialect that suits them."""
        n_ignored = read_options.skip_rows or 0
        all_lines = file.first_lines(n_ignored)
        mark_bytes = 0
        if all_lines and all_lines[0].startswith(BYTE_ORDER_MARK):
            mark_bytes = len(BYTE_ORDER_MARK.encode())
            all_lines[0] = all_lines[0].removeprefix(BYTE_ORDER_MARK)

        ignored = all_lines[:n_ignored]
        lines = all_lines[n_ignored:]
        if ignored and not lines:
            raise InputError(f"{file.place} has only {len(ignored)} lines, but --skip-rows is {n_ignored}.")
        if not all(map(_is_text, lines)):
            raise not_text(str(file.place))

        dialect = _find_dialect(file, lines, read_options)
        rows, starts = dialect.split(lines)
        return cls(
            mark_bytes=mark_bytes, ignored=ignored, lines=lines, dialect=dialect, rows=rows, starts=starts
        )

    def check_skipped(self, label: str, n_skipped: int, width: int) -> None:
        """Refuse a quote that opens in the first `n_skipped` rows and takes rows of numbers into its cell."""
        for start, stop in pairwise(self.starts[: n_skipped + 1]):
            for line in self.lines[start + 1 : stop]:
                cells = [cell.strip() for cell in line.split(self.dialect.delimiter)]
                numbers = list(filter(NUMBER.fullmatch, cells))
                if len(cells) >= width and 2 * len(numbers) >= width:
                    line_number = len(self.ignored) + start + 1
                    raise InputError(
                        f"{label}: line {line_number} opens a quote that runs on over rows of numbers. "
                        f"Close it, or pass --skip-rows {line_number}."
                    )

    def locate_data(self, file: CsvFile, first_row: int, width: int) -> tuple[CsvFile, Scan]:
        """Return `file` with its data starting at `first_row`, and a scan of those data.

        Where DuckDB would misread the file as it is, the result has a `rewriting`.
        """
        delimiter = self.dialect.delimiter
        above = [*self.ignored, *self.lines[: self.starts[first_row]]]
        offset = self.mark_bytes + sum(len(line.encode(errors="surrogateescape")) for line in above)
        file = replace(file, lines_above=len(above))

        if not self.dialect.is_aligned and all(_is_safe_to_skip(line, delimiter) for line in above):
            with file.open_bytes() as stream:
                stream.seek(offset)
                found = scan(stream, width, delimiter)
            if not self._would_be_misread(above, found):
                return file, found

        rewriting = Rewriting(self.dialect, offset)
        with file.open_rewritten(rewriting) as stream:
            found = scan(stream, width, delimiter)
        return replace(file, rewriting=replace(rewriting, size=found.size)), found

    def _would_be_misread(self, above: list[str], found: Scan) -> bool:
        """Tell whether DuckDB would stumble over the lines `above` the data, or over the scanned data."""
        ends_above = {line.removeprefix(line.rstrip("\r\n")) for line in above}
        line_ends = (found.line_ends | ends_above) - {""}
        if len(line_ends) > 1 or "\r" in line_ends or found.has_minus:
            return True
        # When it skips, DuckDB misses a quote that follows a byte-order mark.
        return bool(self.mark_bytes and above and above[0].startswith('"'))


def _is_text(line: str) -> bool:
    """Tell whether the line was UTF-8. UTF-16 has zeros, and other bytes were decoded as surrogates."""
    return "\0" not in line and (line.isascii() or not re.search("[\udc80-\udcff]", line))


def _is_safe_to_skip(line: str, delimiter: str) -> bool:
    """Tell whether DuckDB can be trusted to skip the line, which needs any quotes to enclose whole cells."""
    cells = line.rstrip("\r\n").split(delimiter)
    return _is_text(line) and all(re.fullmatch(r'[^"]*|"[^"\\]*"', cell) for cell in cells)


def _find_dialect(file: CsvFile, lines: list[str], read_options: ReadOptions) -> Dialect:
    """Return the file's dialect, with the user's delimiter or else the one that suits `lines` best."""
    sniffed = _sniff(file, read_options.skip_rows or 0)
    if read_options.delimiter == WHITESPACE:
        return replace(sniffed, delimiter=" ", is_aligned=True)
    if read_options.delimiter:
        return replace(sniffed, delimiter=read_options.delimiter)

    dialect = sniffed.with_best_delimiter(lines)
    has_quotes = any('"' in line for line in lines)
    if read_options.decimal == dialect.delimiter == "," and not has_quotes:
        # The commas are decimal marks, so the file has one column.
        return replace(dialect, delimiter=";")
    return dialect


def _sniff(file: CsvFile, n_ignored: int) -> Dialect:
    """Return DuckDB's guess of the delimiter and the escape.

    Its guess of the quote is not used, since quotes that the first lines lack may still come later.
    """
    options = "header = false, all_varchar = true, null_padding = true, sample_size = 1, parallel = false"
    if n_ignored:
        options += f", skip = {n_ignored}"

    delimiter = ","
    escape = ""
    # An error can wait until the file is read, which will name the line.
    with file.connect() as (connection, file_arguments), suppress(duckdb.Error):
        query = f"SELECT Delimiter, Escape FROM sniff_csv({file_arguments}, {options})"
        delimiter, escape = connection.sql(query).fetchall()[0]
    return Dialect(
        delimiter=delimiter if delimiter in DELIMITERS else ",",
        escape="\\" if escape == "\\" else '"',
    )
