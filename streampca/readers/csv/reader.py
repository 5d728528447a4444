"""CSV and TSV files, gzipped too, through DuckDB."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.tiles import Array
from streampca.core.units import MIB
from streampca.dataset.coordinates import TEXT
from streampca.dataset.stored_array import StoredArray
from streampca.readers.csv.file import CsvFile, Top, as_sql, duckdb, not_text
from streampca.readers.csv.head import MISSING_WORDS, Head
from streampca.readers.csv.scan import Scan
from streampca.readers.csv.text import LONGEST_LINE, Row
from streampca.readers.csv.totals import check_no_totals
from streampca.readers.formats import is_gzip
from streampca.readers.options import ReadOptions
from streampca.readers.tables.batches import BatchedArray, as_matrix
from streampca.readers.tables.columns import COUNTED_ROWS, choose_columns

BUFFER_BYTES = 8 * MIB
VECTOR_ROWS = 2048  # DuckDB's unit of work
MOST_THREADS = 4
PARSING_BOUND_FEATURES = 1000  # with more, the arithmetic takes longer than the parsing
NOT_A_NUMBER = (
    "which is not a number. Correct it, pass it to --na if it stands for a missing value, "
    "or leave the column out with --exclude."
)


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
        is_labels = self.settings["columns"][columns[0]] == "VARCHAR"
        array = self._as_text() if is_labels else self
        with array._query(", ".join(columns), f" OFFSET {start}" * bool(start)) as result:
            yield from result.to_arrow_reader(self.batch_rows)

    def all_values(self) -> Iterator[Array]:
        with closing(self.batches(self.columns, 0)) as batches:
            for batch in batches:
                yield as_matrix(batch, self.dtype)

    def count_rows(self) -> int:
        with self._query("count(*)") as result:
            return result.fetchall()[0][0]

    def check_cells(self, found: Scan) -> None:
        """For what DuckDB would misread without a word. It takes a parse, so it waits for a sign."""
        types, delimiter = self.settings["columns"], self.settings["delim"]
        as_text = self._as_text()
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

    def _as_text(self) -> "CsvArray":
        """Return the same rows with each cell as it is written. Among labels, NA may be Namibia."""
        types = dict.fromkeys(self.settings["columns"], "VARCHAR")
        blanks = [word for word in self.settings["nullstr"] if not word.strip()]
        return replace(self, settings=self.settings | {"columns": types, "nullstr": blanks})

    def _find_cell(self, columns: list[str], pattern: str) -> tuple[str, str] | None:
        """The title and text of the first that matches."""
        if not columns:
            return None
        cells = f"[{', '.join(columns)}]"
        place = f"list_position([regexp_matches(cell, {as_sql(pattern)}) for cell in {cells}], true)"
        with self._query(f"{place} AS place, {cells}[place]", " WHERE place > 0 LIMIT 1") as result:
            return next(
                ((self.titles[int(columns[at - 1][1:])], text) for at, text in result.fetchall()), None
            )

    @contextmanager
    def _query(self, selected: str, rest: str = "") -> Iterator[Any]:
        settings = ", ".join(f"{name} = {as_sql(value)}" for name, value in self.settings.items())
        with self.file.connect(self.threads) as (connection, file):
            try:
                yield connection.sql(f"SELECT {selected} FROM read_csv({file}, {settings}){rest}")
            except (duckdb.Error, OSError) as error:  # Arrow wraps those that arise midway
                raise self._explain(str(error)) from None

    def _explain(self, message: str) -> InputError:
        line = re.search(r"Error on Line: (\d+)", message)
        place = f"{self.label}: line {int(line[1]) + self.file.hidden_lines}" if line else self.label
        if cell := re.search(r'column "c(\d+)"\. Could not convert string "(.*)" to', message):
            title = self.titles[int(cell[1])]
            return InputError(
                f"{place}, column {title!r} holds {cell[2][:40]!r}, {NOT_A_NUMBER}"
                + " If its mark parts thousands, pass --decimal." * bool(re.search(r"\d[.,]\d{3}", cell[2]))
                + " If that line is a header, pass --header." * (self.titles[0] == "0")
            )
        if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
            amount = counts[2] if int(counts[2]) < int(counts[1]) else "more"
            return InputError(
                f"{place} has {amount} cells, but the table has {counts[1]} columns. "
                "Correct or remove that line. If lines above the table are the cause, pass --skip-rows."
            )
        if "invalid state" in message:
            return InputError(f"{place} has a stray quote. Correct it, or save the file again.")
        if "unicode" in message.lower():
            return not_text(place)
        cause = [each for each in message.splitlines() if not each.startswith("Original Line")][bool(line)]
        return InputError(f"{place} can't be read as CSV: {cause[:200].rstrip('.')}.")


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    label = str(path)
    file = CsvFile(path.absolute(), is_gzip(path))
    top = Top.of(file, read_options)
    head = Head.of(label, top.rows, top.dialect.delimiter, read_options)
    if head is None:
        return StoredArray(label=label, shape=(0, 0), dtype=np.dtype(np.float64), paths=(file.place,))
    top.check_skipped(label, head.skipped, len(head.kinds))
    titles = [name or str(at) for at, name in enumerate(head.names or [""] * len(head.kinds))]
    if head.names and not head.names[0] and "index" not in titles:
        titles[0] = "index"
    rows = [row for row in top.rows[head.skipped :] if any(row) and len(row) == len(titles)]
    kinds = list(zip(titles, head.kinds, strict=True))
    chosen = choose_columns(label, kinds, read_options, partial(_first_values, rows, titles))
    if others := sum(map(any, top.rows[: head.skipped])) - bool(head.names):
        chosen = replace(
            chosen, description=f"{chosen.description}. Skipping {others} lines of text above the data"
        )
    keys = {title: f"c{at}" for at, title in enumerate(titles)}
    numbers = {*chosen.features, chosen.weights_column}
    types = {
        f"c{at}": "VARCHAR" if title not in numbers else "BOOLEAN" if head.flags[at] else "DOUBLE"
        for at, title in enumerate(titles)
    }
    file, found = file.from_row(top, head.skipped, len(titles))
    array = CsvArray(
        **chosen.fields(label, is_named=head.names is not None),
        shape=(0, len(chosen.features)),
        dtype=np.dtype(np.float64),
        paths=(file.place,),
        file=file,
        columns=tuple(keys[name] for name in chosen.features),
        settings=_settings(file, top, head, found, types, read_options),
        long_columns=_long_columns(rows, [int(keys[name][1:]) for name in chosen.features]),
        titles=tuple(titles),
        threads=min(read_options.threads, MOST_THREADS),
    )
    array.check_cells(found)
    is_first_named = chosen.id_column == titles[0] and (read_options.id_column or read_options.usual_id)
    if found.is_plain and 0 < 2 * found.n_hashed < found.lines and not is_first_named:
        raise InputError(
            f"{label} has lines among its data that start with #, which may be comments or samples. "
            f"Remove them, or pass --id-column {titles[0]} if they are samples."
        )
    n_rows = found.lines if found.is_plain and not found.stubs else array.count_rows()
    array = replace(array, shape=(n_rows, array.shape[1]), chunks=(array.batch_rows, array.shape[1]))
    last_rows = top.dialect.split([line.decode(errors="replace") for line in found.last_lines])[0]
    positions = [int(key[1:]) for key in array.columns]
    check_no_totals(label, rows, last_rows, head, positions, array.all_values)
    return array.with_labels(chosen, TEXT, keys)


def _first_values(rows: list[Row], titles: list[str], title: str) -> list[int | None]:
    position = titles.index(title)
    cells = (row[position] for row in rows[: COUNTED_ROWS[1]])
    return [int(cell) if cell.isdecimal() else None for cell in cells]


def _long_columns(rows: list[Row], positions: list[int]) -> tuple[int, ...]:
    """Return which of the columns at `positions` start with a whole number of 16 digits or more."""

    def is_long(position: int) -> bool:
        cells = (row[position].strip().lstrip("+-\u2212") for row in rows)
        first = next((cell for cell in cells if cell[:1].isdecimal()), "")
        return len(first) >= 16 and first.isdecimal()

    return tuple(at for at, position in enumerate(positions) if is_long(position))


def _settings(
    file: CsvFile, top: Top, head: Head, found: Scan, types: dict[str, str], read_options: ReadOptions
) -> dict[str, Any]:
    """Return the arguments of read_csv, which leave DuckDB nothing to guess."""
    dialect = top.dialect
    missing = [*MISSING_WORDS, *read_options.na]
    if dialect.delimiter != " ":
        is_spaced = any(f"{dialect.delimiter} " in line for line in top.lines[-20:])
        missing += [f" {word}" for word in missing] if is_spaced else [" "]
    stubs = sorted(found.stubs)[:100]
    settings = {
        "delim": dialect.delimiter,
        "quote": '"',
        "escape": dialect.escape,
        "auto_detect": False,
        "hive_partitioning": False,
        "header": False,
        "skip": file.lines_above - file.hidden_lines,
        "columns": types,
        "nullstr": [*missing, *stubs],
        "decimal_separator": head.decimal,
        "buffer_size": BUFFER_BYTES,
        "max_line_size": LONGEST_LINE,
    }
    if head.thousands:
        settings["thousands"] = head.thousands
    if stubs:
        settings |= {"null_padding": True, "parallel": False}
    return settings
