"""Reading CSV and TSV files, gzipped too, through DuckDB."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.tiles import Array
from streampca.core.units import MIB
from streampca.dataset.coordinates import TEXT
from streampca.dataset.stored_array import StoredArray
from streampca.readers.csv.cells import MISSING_WORDS
from streampca.readers.csv.file import CsvFile, as_sql, duckdb
from streampca.readers.csv.head import Head
from streampca.readers.csv.messages import describe_bad_cell, explain
from streampca.readers.csv.scan import Scan
from streampca.readers.csv.text import JUDGED_LINES, LONGEST_LINE, MINUS, Row
from streampca.readers.csv.top import Top
from streampca.readers.csv.totals import check_no_totals
from streampca.readers.formats import is_gzip
from streampca.readers.options import ReadOptions
from streampca.readers.tables.arrow import as_matrix
from streampca.readers.tables.batches import BatchedArray
from streampca.readers.tables.columns import COUNTED_ROWS, ChosenColumns, choose_columns
from streampca.readers.tables.partitions import partition_keys

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyRelation

BUFFER_BYTES = 8 * MIB
VECTOR_ROWS = 2048  # DuckDB's unit of work
MOST_THREADS = 4
PARSING_BOUND_FEATURES = 1000  # with more, the arithmetic takes longer than the parsing
LONG_DIGITS = 16  # float64 may round an integer that has this many
MOST_STUBS = 100  # spellings of a blank cell that DuckDB is told to read as missing


@dataclass(frozen=True, kw_only=True, eq=False)
class CsvArray(BatchedArray):
    """The chosen columns of a CSV file. DuckDB knows the file's columns by the keys c0, c1, …"""

    file: CsvFile
    settings: dict[str, Any]  # the arguments of DuckDB's read_csv
    titles: tuple[str, ...]  # of all the columns, as the user knows them
    threads: int

    library_bytes = 112 * MIB

    @property
    def fills_cores(self) -> bool:
        return self.threads > 1 and self.shape[1] < PARSING_BOUND_FEATURES

    def reader_bytes(self, is_staging: bool) -> int:
        vector_bytes = 8 * VECTOR_ROWS * len(self.titles)
        thread_bytes = 4 * BUFFER_BYTES + 3 * vector_bytes
        batch_bytes = 8 * self.batch_rows * self.shape[1]
        return self.threads * thread_bytes + 4 * batch_bytes

    def part_start(self, axis: int, row: int) -> int:
        """Return 0, since a row can be found only by parsing all those above it."""
        return 0

    def batches(self, columns: tuple[str, ...], start: int) -> Generator["pa.RecordBatch", None, None]:
        is_labels = self.settings["columns"][columns[0]] == "VARCHAR"
        array = self._as_text() if is_labels else self
        offset = f" OFFSET {start}" if start else ""
        with array._query(", ".join(columns), offset) as result:
            yield from result.to_arrow_reader(self.batch_rows)

    def all_values(self) -> Iterator[Array]:
        """Yield the features of all rows, a batch at a time."""
        with closing(self.batches(self.columns, 0)) as batches:
            for batch in batches:
                yield as_matrix(batch, self.dtype)

    def count_rows(self) -> int:
        """Return the number of rows, which takes a parse of the whole file."""
        with self._query("count(*)") as result:
            return result.fetchall()[0][0]

    def check_cells(self, found: Scan) -> None:
        """Refuse cells that DuckDB would misread without a word.

        Each check takes a parse of the file, so it runs only if the scan `found` a sign of such cells.
        """
        if found.has_joined_digits:
            self._check_no_joined_digits()
        if found.has_lone_quotes:
            self._check_no_ditto_marks()

    def _check_no_joined_digits(self) -> None:
        """Refuse a cell such as 1_2 among the numbers, which DuckDB would read as 12."""
        if match := self._find_cell("DOUBLE", "contains(cell, '_')"):
            title, cell = match
            raise InputError(f"{self.label}: {describe_bad_cell(title, cell)}")

    def _check_no_ditto_marks(self) -> None:
        """Refuse lone quotes that stand for "as above", since the rows between two would become one cell."""
        delimiter = self.settings["delim"]
        # From one ditto mark to the next, a cell holds the end of a line and the start of another.
        edge = re.escape(delimiter)
        pattern = rf"(?s)^({edge}.*)?\r?\n(.*[{edge}\n])?$"
        # It also holds as many delimiters as the rows that it has swallowed.
        delimiters_per_row = len(self.settings["columns"]) - 1
        n_delimiters = f"len(string_split(cell, {as_sql(delimiter)})) - 1"
        n_line_ends = "len(string_split(cell, chr(10))) - 1"
        holds_rows = f"{n_delimiters} = ({n_line_ends}) * {delimiters_per_row}"
        if match := self._find_cell("VARCHAR", f"regexp_matches(cell, {as_sql(pattern)}) AND {holds_rows}"):
            title, _ = match
            raise InputError(
                f'{self.label}: column {title!r} has cells that are a lone ", which CSV takes for quotes '
                "around several rows. Replace these ditto marks with the text that they stand for."
            )

    def _as_text(self) -> "CsvArray":
        """Return the same rows with each cell as it is written. Among labels, NA may be Namibia."""
        types = dict.fromkeys(self.settings["columns"], "VARCHAR")
        blanks = [word for word in self.settings["nullstr"] if not word.strip()]
        return replace(self, settings=self.settings | {"columns": types, "nullstr": blanks})

    def _find_cell(self, sql_type: str, condition: str) -> tuple[str, str] | None:
        """Return the title and the text of the first `cell` of `sql_type` that meets an SQL condition."""
        keys = [key for key, column_type in self.settings["columns"].items() if column_type == sql_type]
        if not keys:
            return None
        cells = f"[{', '.join(keys)}]"
        first_match = f"list_position([({condition}) for cell in {cells}], true)"
        selected = f"{first_match} AS place, {cells}[place]"
        with self._as_text()._query(selected, " WHERE place > 0 LIMIT 1") as result:
            matches = result.fetchall()
        if not matches:
            return None
        place, cell = matches[0]
        return self.titles[_position_of(keys[place - 1])], cell  # SQL counts from 1

    @contextmanager
    def _query(self, selected: str, clauses: str = "") -> Iterator["DuckDBPyRelation"]:
        """Yield the result of a SELECT from the file. DuckDB's errors in using it become InputErrors."""
        settings = ", ".join(f"{name} = {as_sql(value)}" for name, value in self.settings.items())
        with self.file.connect(self.threads) as (connection, file_arguments):
            try:
                yield connection.sql(
                    f"SELECT {selected} FROM read_csv({file_arguments}, {settings}){clauses}"
                )
            except (duckdb.Error, OSError) as error:  # Arrow wraps those that arise midway
                raise explain(str(error), self.label, self.titles, self.file.hidden_lines) from None


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    """Describe the chosen columns of a CSV file, and refuse a file that could be misread."""
    label = str(path)
    file = CsvFile(path.absolute(), is_gzip(path))
    top = Top.of(file, read_options)
    head = Head.of(label, top.rows, top.dialect.delimiter, read_options)
    if head is None:
        return StoredArray(label=label, shape=(0, 0), dtype=np.dtype(np.float64), paths=(file.place,))
    top.check_skipped(label, head.skipped, len(head.kinds))

    titles = _titles(head)
    first_rows = [row for row in top.rows[head.skipped :] if any(row) and len(row) == len(titles)]
    kinds = list(zip(titles, head.kinds, strict=True))
    first_values = partial(_first_values, first_rows, titles)
    chosen = choose_columns(label, kinds, read_options, first_values, partition_keys(path))
    chosen = _with_skipped_lines_noted(chosen, top, head)
    keys = {title: _key_of(position) for position, title in enumerate(titles)}
    positions = [_position_of(keys[name]) for name in chosen.features]

    file, found = top.locate_data(file, head.skipped, len(titles))
    array = CsvArray(
        **chosen.fields(label, is_named=head.names is not None),
        shape=(0, len(chosen.features)),  # the rows are counted below
        dtype=np.dtype(np.float64),
        paths=(file.place,),
        file=file,
        columns=tuple(keys[name] for name in chosen.features),
        settings=_settings(file, top, head, found, _sql_types(titles, head, chosen), read_options),
        long_columns=_long_columns(first_rows, positions, read_options.fill_value),
        titles=tuple(titles),
        threads=min(read_options.threads, MOST_THREADS),
    )
    array.check_cells(found)
    starts_with_ids = chosen.id_column == titles[0] and (read_options.id_column or read_options.usual_id)
    if not starts_with_ids:
        _check_no_comments(label, found, titles[0])

    n_rows = found.n_lines if found.is_plain and not found.stubs else array.count_rows()
    array = replace(array, shape=(n_rows, array.shape[1]), chunks=(array.batch_rows, array.shape[1]))
    last_rows, _ = top.dialect.split([line.decode(errors="replace") for line in found.last_lines])
    check_no_totals(label, first_rows, last_rows, head, positions=positions, all_values=array.all_values)
    return array.with_labels(chosen, TEXT, keys)


def _key_of(position: int) -> str:
    """Return DuckDB's name for the column at `position`."""
    return f"c{position}"


def _position_of(key: str) -> int:
    return int(key.removeprefix("c"))


def _titles(head: Head) -> list[str]:
    """Return each column's name, or else its position. A first column without a name is the "index"."""
    names = head.names or [""] * len(head.kinds)
    titles = [name or str(position) for position, name in enumerate(names)]
    if head.names and not head.names[0] and "index" not in titles:
        titles[0] = "index"
    return titles


def _with_skipped_lines_noted(chosen: ChosenColumns, top: Top, head: Head) -> ChosenColumns:
    """Add to the description how many lines of text, besides the header, lie above the data."""
    rows_above = [row for row in top.rows[: head.skipped] if any(row)]
    n_skipped = len(rows_above) - 1 if head.names else len(rows_above)
    if not n_skipped:
        return chosen
    description = f"{chosen.description}. Skipping {n_skipped} lines of text above the data"
    return replace(chosen, description=description)


def _check_no_comments(label: str, found: Scan, first_title: str) -> None:
    """Refuse a file in which some lines of data, but fewer than half, start with #."""
    if found.is_plain and 0 < 2 * found.n_hashed < found.n_lines:
        raise InputError(
            f"{label} has lines among its data that start with #, which may be comments or samples. "
            f"Remove them, or pass --id-column {first_title} if they are samples."
        )


def _first_values(rows: list[Row], titles: list[str], title: str) -> list[int | None]:
    """Return a column's first cells as integers, with None for any that is not one."""
    position = titles.index(title)
    _, most_rows = COUNTED_ROWS
    cells = (row[position] for row in rows[:most_rows])
    return [int(cell) if cell.isdecimal() else None for cell in cells]


def _long_columns(rows: list[Row], positions: list[int], fill_values: tuple[float, ...]) -> tuple[int, ...]:
    """Return which columns at `positions` start with an integer that float64 may round, or with no value."""
    fills = {str(abs(value)) for value in fill_values}

    def is_long(position: int) -> bool:
        cells = (row[position].strip().lstrip(f"+-{MINUS}") for row in rows)
        first = next((cell for cell in cells if cell[:1].isdecimal() and cell not in fills), None)
        return first is None or (len(first) >= LONG_DIGITS and first.isdecimal())

    return tuple(feature for feature, position in enumerate(positions) if is_long(position))


def _sql_types(titles: list[str], head: Head, chosen: ChosenColumns) -> dict[str, str]:
    """Return DuckDB's type for each column, by its key. Only features and weights are parsed as numbers."""
    numeric_titles = {*chosen.features, chosen.weights_column}
    types = {}
    for position, title in enumerate(titles):
        if title in numeric_titles:
            types[_key_of(position)] = "BOOLEAN" if head.is_boolean[position] else "DOUBLE"
        else:
            types[_key_of(position)] = "VARCHAR"
    return types


def _settings(
    file: CsvFile, top: Top, head: Head, found: Scan, types: dict[str, str], read_options: ReadOptions
) -> dict[str, Any]:
    """Return the arguments of read_csv, which leave DuckDB nothing to guess."""
    dialect = top.dialect
    missing_words = [*MISSING_WORDS, *read_options.na]
    if dialect.delimiter != " ":
        # DuckDB keeps a space that follows the delimiter as part of the cell.
        is_spaced = any(f"{dialect.delimiter} " in line for line in top.lines[-JUDGED_LINES:])
        missing_words += [f" {word}" for word in missing_words] if is_spaced else [" "]
    stubs = sorted(found.stubs)[:MOST_STUBS]

    settings = {
        "delim": dialect.delimiter,
        "quote": '"',
        "escape": dialect.escape,
        "auto_detect": False,
        "hive_partitioning": False,
        "header": False,
        "skip": file.lines_above - file.hidden_lines,
        "columns": types,
        "nullstr": [*missing_words, *stubs],
        "decimal_separator": head.decimal,
        "buffer_size": BUFFER_BYTES,
        "max_line_size": LONGEST_LINE,
    }
    if head.thousands:
        settings["thousands"] = head.thousands
    if stubs:
        settings |= {"null_padding": True, "parallel": False}
    return settings
