"""Parquet files, through pyarrow: numeric columns, or one column of lists."""

from bisect import bisect_right
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from streampca.core.errors import import_extra
from streampca.core.files import AnyPath
from streampca.core.tiles import Array, float_type
from streampca.core.units import KIB, MIB
from streampca.dataset.coordinates import PIECE_ROWS, TEXT, Coordinate
from streampca.dataset.digits import LONG, is_long
from streampca.dataset.stored_array import REQUEST_BYTES, StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.parquet.footer import Footer, open_file, read_footer
from streampca.readers.tables.batches import BatchedArray, row_lengths
from streampca.readers.tables.columns import COUNTED_ROWS, SPARK_MEMBERS, Kind, choose_columns

pa = import_extra("pyarrow", "parquet", "Parquet files")

# A column that is being read holds a page and a dictionary, each about 1 MiB, compressed and not.
MOST_COLUMN_BYTES = 4 * MIB
CHUNK_VALUES = 2**21
MOST_GROUPS = 32  # for one reader


@dataclass(frozen=True, kw_only=True, eq=False)
class ParquetArray(BatchedArray):
    footer: Footer
    groups: tuple[int, ...]  # each row group's first row, then the total
    is_alone: bool  # whether the job reads no other input

    @property
    def library_bytes(self) -> int:  # type: ignore[override]
        return 64 * MIB + self.footer.parsed_bytes

    def reader_bytes(self, is_staging: bool) -> int:
        rows = max(self._longest_group, min(self.batch_rows, self.shape[0]))
        count = min(len(self.columns), max(1, 4 * CHUNK_VALUES // rows)) if is_staging else len(self.columns)
        column = MOST_COLUMN_BYTES if self.is_list else min(MOST_COLUMN_BYTES, 3 * rows * self.dtype.itemsize)
        batch = self.batch_rows * (self.shape[1] if self.is_list else count) * (self.dtype.itemsize + 4)
        # Threads share one file's footer, but each may be at another file.
        footer = 0 if self.is_alone else self.footer.parsed_bytes
        return count * (column + 16 * KIB) + 4 * batch + 2 * self._buffer_bytes * count + footer

    def with_width(self, width: int) -> "ParquetArray":
        unit = max(1, width) if self.is_list else 1
        rows = min(self._longest_group, max(1, CHUNK_VALUES // unit))
        return replace(self, shape=(self.shape[0], width), chunks=(rows, unit))

    def part_start(self, axis: int, row: int) -> int:
        return self.chunk_start(axis, row) if axis else self.groups[bisect_right(self.groups, row) - 1]

    def uneven_edges(self) -> list[list[int]]:
        assert self.chunks is not None
        rows = [row for start, stop in pairwise(self.groups) for row in range(start, stop, self.chunks[0])]
        return [[*rows, self.shape[0]], list(range(0, self.shape[1] + 1, self.chunks[1]))]

    def batches(self, columns: tuple[str, ...], start: int) -> Generator[Any, None, None]:
        first = bisect_right(self.groups, start) - 1
        skipped = start - self.groups[first]
        with open_file(self.footer.file, self.footer.parsed(), self._buffer_bytes) as file:
            for run in self._runs(first):
                for batch in file.iter_batches(self.batch_rows, run, list(columns), use_threads=False):
                    if batch.schema.names != list(columns):
                        batch = batch.select(columns)
                    if skipped < len(batch):
                        yield batch[skipped:]
                    skipped = max(0, skipped - len(batch))

    def _runs(self, first: int) -> Iterator[list[int]]:
        """Yield row groups to read together. A reader has a fixed cost, but keeps each group's buffers."""
        while first < len(self.groups) - 1:
            stop = bisect_right(self.groups, self.groups[first] + self.batch_rows) - 1
            stop = min(max(stop, first + 1), first + MOST_GROUPS)
            yield list(range(first, stop))
            first = stop

    @property
    def _longest_group(self) -> int:
        return max(stop - start for start, stop in pairwise(self.groups))

    @property
    def _buffer_bytes(self) -> int:
        return max(64 * KIB, (REQUEST_BYTES if self.is_remote else 0) // len(self.columns))


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    footer, metadata = read_footer(path.absolute())
    with open_file(footer.file, metadata, 64 * KIB) as file:
        schema = file.schema_arrow
        if not metadata.num_rows:
            return StoredArray(
                label=str(path), shape=(0, 0), dtype=np.dtype(np.float32), paths=(path.absolute(),)
            )
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        kinds = [(each.name, _kind(each.type, each.name in index)) for each in schema]
        # pandas keeps only the ends of an index that counts.
        counted = next((each for each in index if isinstance(each, dict) and each.get("name")), None)
        is_asked = counted and read_options.id_column in (None, counted["name"])
        asked = replace(read_options, id_column=None) if is_asked else read_options
        chosen = choose_columns(str(path), kinds, asked, partial(_first_values, file))
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        leaves = {file.schema.column(at).path: at for at in range(metadata.num_columns)}

        def is_complete(name: str) -> bool:
            found = (group.column(leaves[name]).statistics for group in groups) if name in leaves else [None]
            return all(each is not None and each.has_null_count and not each.null_count for each in found)

        types = [_storage(schema.field(name).type) for name in chosen.features]
        dtype = np.result_type(*{_dtype(_value_type(kind) if chosen.is_list else kind) for kind in types})
        if dtype.kind != "f" and (chosen.is_list or not all(map(is_complete, chosen.features))):
            dtype = float_type(dtype)
        long_columns = [
            at
            for at, (name, kind) in enumerate(zip(chosen.features, types, strict=True))
            if is_long(_dtype(_value_type(kind) if chosen.is_list else kind))
            if _may_be_long(groups[0], leaves.get(name))
        ]
        width = _list_length(file, chosen.features[0], types[0]) if chosen.is_list else len(types)
        has_numbers = chosen.id_column and pa.types.is_integer(kind := schema.field(chosen.id_column).type)
        id_type = _dtype(kind) if has_numbers and is_complete(chosen.id_column or "") else TEXT
    array = ParquetArray(
        **chosen.fields(str(path)),
        shape=(metadata.num_rows, width),
        dtype=dtype,
        paths=(path.absolute(),),
        footer=footer,
        is_alone=read_options.is_alone,
        columns=chosen.features,
        is_list=chosen.is_list,
        long_columns=tuple(range(width) if chosen.is_list and long_columns else long_columns),
        groups=(0, *accumulate(group.num_rows for group in groups)),
    )
    if (
        counted
        and is_asked
        and not chosen.id_column
        and len(ids := range(counted["start"], counted["stop"], counted["step"])) == metadata.num_rows
    ):
        labels = Coordinate(str(counted["name"]), (0,), (len(ids),), np.dtype(np.int64), partial(_count, ids))
        array = replace(array, coordinates=(*array.coordinates, labels))
    return array.with_width(width).with_labels(chosen, id_type)


def _count(ids: range, start: int, stop: int) -> Iterator[Array]:
    for first in range(start, stop, PIECE_ROWS):
        yield ids.start + ids.step * np.arange(first, min(stop, first + PIECE_ROWS))


def _first_values(file: Any, name: str) -> list[Any]:
    if not pa.types.is_integer(file.schema_arrow.field(name).type):
        return []
    batches = file.iter_batches(COUNTED_ROWS[1], columns=[name], use_threads=False)
    return next(batches).column(name).to_pylist()


def _may_be_long(group: Any, leaf: int | None) -> bool:
    """Whether a column of a row group may have integers that float64 would round."""
    statistics = None if leaf is None else group.column(leaf).statistics
    if statistics is None or not statistics.has_min_max:
        return True
    return max(statistics.max, -statistics.min) >= LONG


def _storage(kind: Any) -> Any:
    """A tensor, for one, is stored as a list."""
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _value_type(kind: Any) -> Any:
    """Return the type of the values in a list or in a Spark vector, and None for anything else."""
    kind = _storage(kind)
    if pa.types.is_struct(kind) and {member.name for member in kind} == SPARK_MEMBERS:
        kind = kind.field("values").type
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return kind.value_type if isinstance(kind, lists) else None


def _kind(kind: Any, is_index: bool) -> Kind:
    values = _value_type(kind)
    if values is not None and _is_number(values):
        return "list"
    return "index" if is_index else "number" if _is_number(kind) else "other"


def _dtype(kind: Any) -> np.dtype[Any]:
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        return np.dtype(np.float64 if pa.types.is_decimal(kind) else np.uint8)
    return np.dtype({"halffloat": "f2", "float": "f4", "double": "f8"}.get(str(kind), str(kind)))


def _list_length(file: Any, name: str, kind: Any) -> int:
    """Return that of the first list that has values, or 0."""
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size
    for batch in file.iter_batches(16, columns=[name], use_threads=False):
        lengths = row_lengths(batch.column(name))
        if lengths.any():
            return int(lengths[lengths > 0][0])
    return 0
