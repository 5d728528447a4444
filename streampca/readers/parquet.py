"""Parquet files, through pyarrow: numeric columns, or one column of lists."""

import logging
from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from streampca.blocks import Array, float_type
from streampca.coordinates import PIECE_ROWS, TEXT, Coordinate
from streampca.errors import import_extra
from streampca.files import Place
from streampca.readers.batches import BatchedArray
from streampca.readers.columns import Kind, choose_columns
from streampca.readers.wanted import Wanted
from streampca.stored import REQUEST_BYTES, StoredArray
from streampca.units import KIB, MIB

pa, parquet = (import_extra(name, "parquet", "Parquet files") for name in ("pyarrow", "pyarrow.parquet"))

log = logging.getLogger("streampca")

# A column that is being read holds a page and a dictionary, each about 1 MiB, compressed and not.
MOST_COLUMN_BYTES = 4 * MIB
CHUNK_VALUES = 2**21


@dataclass(frozen=True, kw_only=True, eq=False)
class ParquetArray(BatchedArray):
    file: Place
    groups: tuple[int, ...]  # each row group's first row, then the total

    library_bytes = 64 * MIB

    def reader_bytes(self, is_staging: bool) -> int:
        assert self.chunks is not None
        rows = max(stop - start for start, stop in pairwise(self.groups))
        count = min(len(self.columns), max(1, 4 * CHUNK_VALUES // rows)) if is_staging else len(self.columns)
        column = MOST_COLUMN_BYTES if self.is_list else min(MOST_COLUMN_BYTES, 3 * rows * self.dtype.itemsize)
        batch = self.batch_rows * (self.shape[1] if self.is_list else count) * (self.dtype.itemsize + 4)
        return count * (column + 16 * KIB) + 4 * batch + 2 * self._buffer_bytes * count

    def part_start(self, axis: int, row: int) -> int:
        return self.chunk_start(axis, row) if axis else self.groups[bisect_right(self.groups, row) - 1]

    def uneven_edges(self) -> list[list[int]]:
        assert self.chunks is not None
        rows = [row for start, stop in pairwise(self.groups) for row in range(start, stop, self.chunks[0])]
        return [[*rows, self.shape[0]], list(range(0, self.shape[1] + 1, self.chunks[1]))]

    def batches(self, columns: tuple[str, ...], start: int) -> Generator[Any, None, None]:
        first = bisect_right(self.groups, start) - 1
        skipped = start - self.groups[first]
        with _open_file(self.file, self._buffer_bytes) as file:
            # One reader for all row groups would keep each one's buffers to the end.
            for group in range(first, len(self.groups) - 1):
                for batch in file.iter_batches(self.batch_rows, [group], list(columns), use_threads=False):
                    if skipped < len(batch):
                        yield (batch if batch.schema.names == list(columns) else batch.select(columns))[
                            skipped:
                        ]
                    skipped = max(0, skipped - len(batch))

    @property
    def _buffer_bytes(self) -> int:
        return max(64 * KIB, (REQUEST_BYTES if self.is_remote else 0) // len(self.columns))


def open_array(path: Place, wanted: Wanted) -> StoredArray:
    with _open_file(path, 64 * KIB) as file:
        metadata, schema = file.metadata, file.schema_arrow
        if not metadata.num_rows:
            return StoredArray(
                label=str(path), shape=(0, 0), dtype=np.dtype(np.float32), paths=(path.absolute(),)
            )
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        kinds = [(each.name, _kind(each.type, each.name in index)) for each in schema]
        # pandas keeps only the ends of an index that counts.
        counted = next((each for each in index if isinstance(each, dict) and each.get("name")), None)
        is_asked = counted and wanted.id_column in (None, counted["name"])
        chosen = choose_columns(str(path), kinds, replace(wanted, id_column=None) if is_asked else wanted)
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        leaves = {file.schema.column(at).path: at for at in range(metadata.num_columns)}

        def is_complete(name: str) -> bool:
            found = (group.column(leaves[name]).statistics for group in groups) if name in leaves else [None]
            return all(each is not None and each.has_null_count and not each.null_count for each in found)

        types = [_storage(schema.field(name).type) for name in chosen.features]
        dtype = np.result_type(*{_dtype(kind.value_type if chosen.is_list else kind) for kind in types})
        if dtype.kind != "f" and (chosen.is_list or not all(map(is_complete, chosen.features))):
            dtype = float_type(dtype)
        width = _list_length(path, file, chosen.features[0], types[0]) if chosen.is_list else len(types)
        has_numbers = chosen.id_column and pa.types.is_integer(kind := schema.field(chosen.id_column).type)
        id_type = _dtype(kind) if has_numbers and is_complete(chosen.id_column or "") else TEXT
    array = ParquetArray(
        **chosen.fields(str(path)),
        shape=(metadata.num_rows, width),
        dtype=dtype,
        paths=(path.absolute(),),
        file=path.absolute(),
        columns=chosen.features,
        is_list=chosen.is_list,
        groups=(0, *accumulate(group.num_rows for group in groups)),
    )
    unit = max(1, width) if chosen.is_list else 1
    rows = min(max(group.num_rows for group in groups), max(1, CHUNK_VALUES // unit))
    if (
        counted
        and is_asked
        and not chosen.id_column
        and len(ids := range(counted["start"], counted["stop"], counted["step"])) == metadata.num_rows
    ):
        labels = Coordinate(str(counted["name"]), (0,), (len(ids),), np.dtype(np.int64), partial(_count, ids))
        array = replace(array, coordinates=(*array.coordinates, labels))
    return replace(array, chunks=(rows, unit)).with_labels(chosen, id_type)


def _count(ids: range, start: int, stop: int) -> Iterator[Array]:
    for first in range(start, stop, PIECE_ROWS):
        yield ids.start + ids.step * np.arange(first, min(stop, first + PIECE_ROWS))


@contextmanager
def _open_file(path: Place, buffer_bytes: int) -> Iterator[Any]:
    with ExitStack() as cleanup:
        source = (
            pa.OSFile(str(path)) if isinstance(path, Path) else path.call("open", "rb", cache_type="none")
        )
        yield parquet.ParquetFile(
            cleanup.enter_context(source),
            buffer_size=buffer_bytes,
            pre_buffer=False,
            page_checksum_verification=True,
        )


def _storage(kind: Any) -> Any:
    """A tensor, for one, is stored as a list."""
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _is_number(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def _kind(kind: Any, is_index: bool) -> Kind:
    lists = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    if any(test(_storage(kind)) for test in lists) and _is_number(_storage(kind).value_type):
        return "list"
    return "index" if is_index else "number" if _is_number(kind) else "other"


def _dtype(kind: Any) -> np.dtype[Any]:
    if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        return np.dtype(np.float64 if pa.types.is_decimal(kind) else np.uint8)
    return np.dtype({"halffloat": "f2", "float": "f4", "double": "f8"}.get(str(kind), str(kind)))


def _list_length(path: Place, file: Any, name: str, kind: Any) -> int:
    """That of the first list that has values."""
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size
    for batch in file.iter_batches(16, columns=[name], use_threads=False):
        if length := next((len(row) for row in batch.column(0) if row.is_valid and len(row)), 0):
            return length
    log.warning("%s is left out, since its column %r has no value in any row", path, name)
    return 0
