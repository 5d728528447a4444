"""A CSV file's bytes: its first lines, and the form in which DuckDB gets the rest."""

import glob
import gzip
import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

from streampca.core import files
from streampca.core.errors import InputError, import_extra
from streampca.core.files import AnyPath
from streampca.core.units import KIB, MIB
from streampca.dataset.stored_array import REQUEST_BYTES
from streampca.readers.csv.scan import Scan, scan
from streampca.readers.csv.text import DELIMITERS, LONGEST_LINE, NUMBER, Dialect, Row
from streampca.readers.options import WHITESPACE, ReadOptions

duckdb, _ = (import_extra(name, "csv", "CSV files") for name in ("duckdb", "pyarrow"))

# The most lines to look at; the former number once they have so many characters.
HEAD_LINES, HEAD_CHARACTERS = (64, 2000), 256 * KIB
BYTE_ORDER_MARK = "\ufeff"


@dataclass(frozen=True)
class Rewriting:
    """For a file that DuckDB would refuse or misread. It then gets only the rows of data, tidied."""

    dialect: Dialect
    offset: int  # of the first row of data
    size: int = 0  # of the result


@dataclass(frozen=True)
class CsvFile:
    place: AnyPath
    is_gzip: bool
    lines_above: int = 0  # the data
    rewriting: Rewriting | None = None

    @property
    def hidden_lines(self) -> int:
        """The number that DuckDB never sees."""
        return self.lines_above if self.rewriting else 0

    def from_row(self, top: "Top", row: int, width: int) -> tuple["CsvFile", Scan]:
        """Return the file with its data starting at this one of `top`'s rows, and what the data show."""
        delimiter = top.dialect.delimiter
        above = [*top.ignored, *top.lines[: top.starts[row]]]
        offset = sum(len(line.encode(errors="surrogateescape")) for line in above) + top.mark_bytes
        file = replace(self, lines_above=len(above))
        if not top.dialect.is_aligned and all(_is_regular(line, delimiter) for line in above):
            with self.bytes() as stream:
                stream.seek(offset)
                found = scan(stream, width, delimiter)
            ends = found.line_ends | {line[len(line.rstrip("\r\n")) :] for line in above}
            # When it skips, DuckDB misses a quote that follows a byte-order mark.
            has_marked_quote = top.mark_bytes and above and above[0].startswith('"')
            if len(ends - {""}) <= 1 and "\r" not in ends and not found.has_minus and not has_marked_quote:
                return file, found
        rewriting = Rewriting(top.dialect, offset)
        with self._open_rewritten(rewriting) as stream:
            found = scan(stream, width, delimiter)
        return replace(file, rewriting=replace(rewriting, size=found.size)), found

    @contextmanager
    def bytes(self) -> Iterator[IO[bytes]]:
        is_local = isinstance(self.place, Path)
        with self.place.open("rb") if is_local else io.BufferedReader(self.place.open("rb"), MIB) as file:  # type: ignore[type-var]
            yield gzip.GzipFile(fileobj=file) if self.is_gzip else file  # type: ignore[misc]

    @contextmanager
    def connect(self, threads: int = 1) -> Iterator[tuple[Any, str]]:
        """Yield a connection, and the arguments that name this file in its functions."""
        settings = {"threads": threads, "temp_directory": "", "autoinstall_known_extensions": False}
        compression = "gzip" if self.is_gzip and not self.rewriting else "none"
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            name = str(self.place)
            # DuckDB takes a name for a glob, and no escape works beside a backslash.
            if self.rewriting or not isinstance(self.place, Path) or glob.has_magic(name):
                system = self._as_file_system()
                connection.register_filesystem(system)
                name = f"{system.protocol}://file"
            yield connection, f"{as_sql(name)}, compression = '{compression}'"

    def _as_file_system(self) -> Any:
        from streampca.readers.csv.one_file import OneFile

        place = self.place
        if self.rewriting:
            return OneFile(partial(self._open_rewritten, self.rewriting), self.rewriting.size)
        if isinstance(place, Path):
            return OneFile(partial(place.open, "rb"), files.size(place))
        options = {"block_size": REQUEST_BYTES, "cache_type": "readahead"}
        return OneFile(partial(place.call, "open", "rb", **options), files.size(place))

    def _open_rewritten(self, rewriting: Rewriting) -> Any:
        from streampca.readers.csv.one_file import Generated

        return io.BufferedReader(Generated(partial(_rewrite, self, rewriting)))


@dataclass(frozen=True)
class Top:
    """A file's first lines."""

    mark_bytes: int  # of a byte-order mark
    ignored: list[str]  # by --skip-rows
    lines: list[str]  # that follow
    dialect: Dialect
    rows: list[Row]
    starts: list[int]  # each row's first line, then the number of lines

    @classmethod
    def of(cls, file: CsvFile, read_options: ReadOptions) -> "Top":
        count = read_options.skip_rows or 0
        lines = _first_lines(file, count)
        has_mark = bool(lines) and lines[0].startswith(BYTE_ORDER_MARK)
        lines[:1] = [line.removeprefix(BYTE_ORDER_MARK) for line in lines[:1]]
        ignored, lines = lines[:count], lines[count:]
        if ignored and not lines:
            raise InputError(f"{file.place} has only {len(ignored)} lines, but --skip-rows is {count}.")
        if not all(map(_is_text, lines)):
            raise not_text(str(file.place))
        dialect = _find_dialect(file, lines, read_options)
        return cls(3 * has_mark, ignored, lines, dialect, *dialect.split(lines))

    def check_skipped(self, label: str, skipped: int, width: int) -> None:
        """Refuse a quote that opens above the data and takes rows of numbers into its cell."""
        for start, stop in pairwise(self.starts[: skipped + 1]):
            for line in self.lines[start + 1 : stop]:
                cells = [cell.strip() for cell in line.split(self.dialect.delimiter)]
                if len(cells) >= width and 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= width:
                    number = len(self.ignored) + start + 1
                    raise InputError(
                        f"{label}: line {number} opens a quote that runs on over rows of numbers. "
                        f"Close it, or pass --skip-rows {number}."
                    )


def not_text(place: str) -> InputError:
    return InputError(f"{place} is not UTF-8 text. Save it as CSV UTF-8.")


def as_sql(value: Any) -> str:
    """Return it as a literal. Text from a file or a user stays text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_sql(key)}: {as_sql(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_sql, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)


def _first_lines(file: CsvFile, ignored: int) -> list[str]:
    with file.bytes() as stream, io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="") as text:
        each_line = iter(partial(text.readline, LONGEST_LINE), "")
        lines = list(islice(each_line, ignored))
        size = 0
        for line in each_line:
            lines.append(line)
            size += len(line)
            if len(lines) - ignored >= HEAD_LINES[size < HEAD_CHARACTERS] or len(line) == LONGEST_LINE:
                break
    if any(len(line) == LONGEST_LINE for line in lines):
        raise InputError(f"{file.place} has a line of over 2 MiB. Store such wide data as Parquet.")
    return lines


def _is_text(line: str) -> bool:
    """Whether it was UTF-8. UTF-16 has zeros."""
    return "\0" not in line and (line.isascii() or not re.search("[\udc80-\udcff]", line))


def _find_dialect(file: CsvFile, lines: list[str], read_options: ReadOptions) -> Dialect:
    sniffed = _sniff(file, read_options.skip_rows or 0)
    if read_options.delimiter == WHITESPACE:
        return replace(sniffed, delimiter=" ", is_aligned=True)
    if read_options.delimiter:
        return replace(sniffed, delimiter=read_options.delimiter)
    dialect = sniffed.with_best_delimiter(lines)
    if read_options.decimal == dialect.delimiter == "," and not any('"' in line for line in lines):
        return replace(dialect, delimiter=";")  # so there is one column
    return dialect


def _sniff(file: CsvFile, skipped: int) -> Dialect:
    """Quotes that the first lines don't use may still come later."""
    delimiter, escape = ",", ""
    options = "header = false, all_varchar = true, null_padding = true, sample_size = 1, parallel = false"
    if skipped:
        options += f", skip = {skipped}"
    with file.connect() as (connection, name), suppress(duckdb.Error):  # reading it will name the line
        query = f"SELECT Delimiter, Escape FROM sniff_csv({name}, {options})"
        delimiter, escape = connection.sql(query).fetchall()[0]
    return Dialect(delimiter if delimiter in DELIMITERS else ",", "\\" if escape == "\\" else '"')


def _is_regular(line: str, delimiter: str) -> bool:
    """Whether DuckDB can be trusted to skip it: any quotes are around whole cells."""
    cells = line.rstrip("\r\n").split(delimiter)
    return _is_text(line) and all(re.fullmatch(r'[^"]*|"[^"\\]*"', cell) for cell in cells)


def _rewrite(file: CsvFile, rewriting: Rewriting) -> Generator[bytes, None, None]:
    with file.bytes() as stream:
        stream.seek(rewriting.offset)
        # This reads every kind of line end as a line feed.
        text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
        while block := text.read(MIB) + text.readline(LONGEST_LINE):
            yield rewriting.dialect.tidy(block).encode(errors="surrogateescape")
