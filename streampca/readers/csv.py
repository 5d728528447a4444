"""CSV and TSV files, gzipped too, through DuckDB."""

import glob
import gzip
import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from streampca.coordinates import TEXT
from streampca.errors import InputError, import_extra
from streampca.files import Place
from streampca.readers.batches import BatchedArray
from streampca.readers.columns import choose_columns
from streampca.readers.csv_head import DELIMITERS, MISSING_WORDS, Head, best_delimiter, split_rows
from streampca.readers.csv_scan import LONGEST_LINE, Scan, scan
from streampca.readers.wanted import Wanted
from streampca.stored import StoredArray
from streampca.units import KIB, MIB

duckdb, _ = (import_extra(name, "csv", "CSV files") for name in ("duckdb", "pyarrow"))

GZIP_SIGNATURE = b"\x1f\x8b"
HEAD_LINES, HEAD_CHARACTERS = (64, 2000), 256 * KIB
BUFFER_BYTES = 8 * MIB
VECTOR_ROWS = 2048  # DuckDB's unit of work
MOST_THREADS = 4
PARSING_BOUND_FEATURES = 1000  # with more, the arithmetic takes longer than the parsing
NOT_A_NUMBER = (
    "which is not a number. Correct it, empty the cell and pass --missing, "
    "or leave the column out with --exclude."
)


@dataclass(frozen=True)
class CsvFile:
    place: Place
    is_gzip: bool

    @contextmanager
    def bytes(self) -> Iterator[IO[bytes]]:
        is_local = isinstance(self.place, Path)
        with self.place.open("rb") if is_local else io.BufferedReader(self.place.open("rb"), MIB) as file:  # type: ignore[type-var]
            yield gzip.GzipFile(fileobj=file) if self.is_gzip else file  # type: ignore[misc]

    @contextmanager
    def connect(self, threads: int = 1) -> Iterator[tuple[Any, str]]:
        """A connection, and the arguments that name this file in its functions."""
        settings = {"threads": threads, "temp_directory": "", "autoinstall_known_extensions": False}
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            if isinstance(self.place, Path):
                name = glob.escape(str(self.place))
            else:
                from streampca.readers.one_file import OneFile

                connection.register_filesystem(OneFile(self.place))
                name = f"{OneFile.protocol}://file"
            yield connection, f"{_literal(name)}, compression = '{'gzip' if self.is_gzip else 'none'}'"


@dataclass(frozen=True, kw_only=True, eq=False)
class CsvArray(BatchedArray):
    file: CsvFile
    settings: dict[str, Any]  # of read_csv, whose columns are c0, c1, …
    titles: tuple[str, ...]  # of all the columns
    threads: int

    library_bytes = 112 * MIB

    @property
    def fills_cores(self) -> bool:
        return self.threads > 1 and self.shape[1] < PARSING_BOUND_FEATURES

    def reader_bytes(self, is_staging: bool) -> int:
        vector = 8 * VECTOR_ROWS * len(self.titles)
        return self.threads * (4 * BUFFER_BYTES + 3 * vector) + 32 * self.batch_rows * self.shape[1]

    def part_start(self, axis: int, row: int) -> int:
        return 0

    def batches(self, columns: tuple[str, ...], start: int) -> Generator[Any, None, None]:
        with self._query(", ".join(columns), f" OFFSET {start}" * bool(start)) as result:
            yield from result.to_arrow_reader(self.batch_rows)

    def count_rows(self) -> int:
        with self._query("count(*)") as result:
            return result.fetchall()[0][0]

    def check_cells(self, found: Scan) -> None:
        """For what DuckDB would misread without a word. It takes a parse, so it waits for a sign."""
        types, delimiter = self.settings["columns"], self.settings["delim"]
        as_text = replace(self, settings=self.settings | {"columns": dict.fromkeys(types, "VARCHAR")})
        numbers, texts = ([key for key in types if types[key] == kind] for kind in ("DOUBLE", "VARCHAR"))
        if found.has_joined_digits and (cell := as_text._find_cell(numbers, "_")):
            raise InputError(f"{self.label}: column {cell[0]!r} holds {cell[1][:40]!r}, {NOT_A_NUMBER}")
        # From one ditto mark to the next, a cell holds the end of a line and the start of another.
        edge = re.escape(delimiter)
        rows = rf"(?s)^({edge}.*)?\r?\n(.*[{edge}\n])?$"
        cell = as_text._find_cell(texts, rows) if found.has_lone_quotes else None
        if cell and cell[1].count(delimiter) == cell[1].count("\n") * (len(types) - 1):
            raise InputError(
                f'{self.label}: column {cell[0]!r} has cells that are a lone ", which CSV takes for quotes '
                "around several rows. Replace these ditto marks with the text that they stand for."
            )

    def _find_cell(self, columns: list[str], pattern: str) -> tuple[str, str] | None:
        """The title and text of the first that matches."""
        if not columns:
            return None
        cells = f"[{', '.join(columns)}]"
        place = f"list_position([regexp_matches(cell, {_literal(pattern)}) for cell in {cells}], true)"
        with self._query(f"{place} AS place, {cells}[place]", " WHERE place > 0 LIMIT 1") as result:
            return next(
                ((self.titles[int(columns[at - 1][1:])], text) for at, text in result.fetchall()), None
            )

    @contextmanager
    def _query(self, selected: str, rest: str = "") -> Iterator[Any]:
        settings = ", ".join(f"{name} = {_literal(value)}" for name, value in self.settings.items())
        with self.file.connect(self.threads) as (connection, file):
            try:
                yield connection.sql(f"SELECT {selected} FROM read_csv({file}, {settings}){rest}")
            except (duckdb.Error, OSError) as error:  # Arrow wraps those that arise midway
                raise self._explain(str(error)) from None

    def _explain(self, message: str) -> InputError:
        line = re.search(r"Error on Line: (\d+)", message)
        place = f"{self.label}: line {line[1]}" if line else self.label
        if cell := re.search(r'column "c(\d+)"\. Could not convert string "(.*)" to', message):
            title = self.titles[int(cell[1])]
            return InputError(
                f"{place}, column {title!r} holds {cell[2][:40]!r}, {NOT_A_NUMBER}"
                + " If that line is a header, pass --header." * (self.titles[0] == "0")
            )
        if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
            amount = counts[2] if int(counts[2]) < int(counts[1]) else "more"
            return InputError(
                f"{place} has {amount} cells, but the table has {counts[1]} columns. "
                "Correct or remove that line."
            )
        if "invalid state" in message:
            return InputError(f"{place} mixes kinds of line ends, or has a stray quote. Save it again.")
        if "unicode" in message.lower():
            return _not_text(place)
        cause = [each for each in message.splitlines() if not each.startswith("Original Line")][bool(line)]
        return InputError(f"{place} can't be read as CSV: {cause[:200].rstrip('.')}.")


def open_array(path: Place, wanted: Wanted) -> StoredArray:
    with path.open("rb") as stream:
        file = CsvFile(path.absolute(), stream.read(2) == GZIP_SIGNATURE)
    label, lines = str(path), _first_lines(file)
    has_mark, lines[:1] = (
        lines and lines[0][0] == "\ufeff",
        [line.removeprefix("\ufeff") for line in lines[:1]],
    )
    dialect = _sniff(file)
    dialect["delim"] = best_delimiter(lines, *dialect.values())
    if wanted.decimal == dialect["delim"] == "," and not any('"' in line for line in lines):
        dialect["delim"] = ";"  # so there is one column
    head = Head.of(
        label,
        first_rows := split_rows(lines, *dialect.values()),
        dialect["delim"],
        wanted.header,
        wanted.decimal,
    )
    if head is None:
        return StoredArray(label=label, shape=(0, 0), dtype=np.dtype(np.float64), paths=(file.place,))
    titles = [name or str(at) for at, name in enumerate(head.names or [""] * len(head.kinds))]
    if head.names and not head.names[0] and "index" not in titles:
        titles[0] = "index"
    chosen = choose_columns(label, list(zip(titles, head.kinds, strict=True)), wanted)
    if others := sum(map(any, first_rows[: head.skipped])) - bool(head.names):
        chosen = replace(
            chosen, description=f"{chosen.description}. Skipping {others} lines of text above the data"
        )
    keys, numbers = (
        {title: f"c{at}" for at, title in enumerate(titles)},
        {*chosen.features, chosen.weights_column},
    )
    types = [
        "VARCHAR" if title not in numbers else "BOOLEAN" if flag else "DOUBLE"
        for title, flag in zip(titles, head.flags, strict=True)
    ]
    with file.bytes() as stream:
        found = scan(str(file.place), stream, head, dialect["delim"])
    stubs = sorted(found.stubs)[:100]
    settings = {
        **dialect,
        "auto_detect": False,
        "hive_partitioning": False,
        "header": False,
        # When it skips, DuckDB misses a quote that follows a byte-order mark.
        "skip": head.skipped + ("".join(first_rows[0][:1]).count("\n") if has_mark and head.skipped else 0),
        "columns": {f"c{at}": kind for at, kind in enumerate(types)},
        "nullstr": [*MISSING_WORDS, *stubs, *([" "] if dialect["delim"] != " " else [])],
        "decimal_separator": head.decimal,
        "buffer_size": BUFFER_BYTES,
        "max_line_size": LONGEST_LINE,
        **({"thousands": head.thousands} if head.thousands else {}),
        **({"null_padding": True, "parallel": False} if stubs else {}),
    }
    array = CsvArray(
        **chosen.fields(label, is_named=head.names is not None),
        shape=(0, len(chosen.features)),
        dtype=np.dtype(np.float64),
        paths=(file.place,),
        file=file,
        columns=tuple(keys[name] for name in chosen.features),
        settings=settings,
        titles=tuple(titles),
        threads=min(wanted.threads, MOST_THREADS),
    )
    array.check_cells(found)
    shape = (found.lines if found.is_plain and not stubs else array.count_rows(), array.shape[1])
    return replace(array, shape=shape, chunks=(array.batch_rows, shape[1])).with_labels(chosen, TEXT, keys)


def _first_lines(file: CsvFile) -> list[str]:
    lines: list[str] = []
    with file.bytes() as stream, io.TextIOWrapper(stream, "utf-8", newline="") as text:
        try:
            size = 0
            while len(lines) < HEAD_LINES[size < HEAD_CHARACTERS] and (line := text.readline(LONGEST_LINE)):
                if len(line) == LONGEST_LINE:
                    raise InputError(
                        f"{file.place} has a line of over 2 MiB. Store such wide data as Parquet."
                    )
                lines.append(line)
                size += len(line)
        except UnicodeDecodeError:
            raise _not_text(str(file.place)) from None
    return lines


def _not_text(place: str) -> InputError:
    return InputError(f"{place} is not UTF-8 text. Save it as CSV UTF-8.")


def _sniff(file: CsvFile) -> dict[str, str]:
    """Quotes that the first lines don't use may still come later."""
    delimiter, escape = ",", ""
    with file.connect() as (connection, name):
        options = "header = false, all_varchar = true, null_padding = true, sample_size = 1, parallel = false"
        with suppress(duckdb.Error):  # reading it will name the line
            delimiter, escape = connection.sql(
                f"SELECT Delimiter, Escape FROM sniff_csv({name}, {options})"
            ).fetchall()[0]
    return {
        "delim": delimiter if delimiter in DELIMITERS else ",",
        "quote": '"',
        "escape": "\\" if escape == "\\" else '"',
    }


def _literal(value: Any) -> str:
    """As SQL. Text from a file or a user stays text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else str(value)
