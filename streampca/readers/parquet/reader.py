"""Reading Parquet files through pyarrow: numeric columns, or one column of lists."""

from bisect import bisect_right
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.files import AnyPath
from streampca.core.tuning import tuning
from streampca.core.units import KIB, MIB
from streampca.dataset.digits import LONG
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.parquet.footer import Footer, open_file, read_footer
from streampca.readers.tables.batches import BatchedArray
from streampca.readers.tables.columns import COUNTED_ROWS
from streampca.readers.tables.partitions import partition_keys
from streampca.readers.tables.schema import ChosenSchema

if TYPE_CHECKING:
    import pyarrow as pa
    from pyarrow.parquet import FileMetaData, ParquetFile

# A column that is being read holds a page and a dictionary, each about 1 MiB, compressed and not.
MOST_COLUMN_BYTES = 4 * MIB
CHUNK_VALUES = 2**21
MOST_GROUPS = 32  # the most row groups that one pyarrow reader takes
LEAST_BUFFER_BYTES = 64 * KIB  # for each column that is being read
PROBE_ROWS = 16  # that are read at a time in search of the first list with values


@dataclass(frozen=True, kw_only=True, eq=False)
class ParquetArray(BatchedArray):
    """The chosen columns of a Parquet file."""

    footer: Footer
    groups: tuple[int, ...]  # each row group's first row, then the total
    is_alone: bool  # whether the job reads no other input

    @property
    def library_bytes(self) -> int:  # type: ignore[override]
        return 64 * MIB + self.footer.parsed_bytes

    def reader_bytes(self, is_staging: bool) -> int:
        rows = max(self._longest_group, min(self.batch_rows, self.shape[0]))
        n_columns = len(self.columns)
        if is_staging:  # which reads a few columns at a time
            n_columns = min(n_columns, max(1, 4 * CHUNK_VALUES // rows))

        if self.is_list:
            page_bytes = MOST_COLUMN_BYTES
            batch_width = self.shape[1]
        else:
            page_bytes = min(MOST_COLUMN_BYTES, 3 * rows * self.dtype.itemsize)
            batch_width = n_columns
        column_bytes = page_bytes + 16 * KIB + 2 * self._buffer_bytes
        batch_bytes = self.batch_rows * batch_width * (self.dtype.itemsize + 4)
        # Threads share one file's footer, but each may be at another file.
        footer_bytes = 0 if self.is_alone else self.footer.parsed_bytes
        return n_columns * column_bytes + 4 * batch_bytes + footer_bytes

    def with_width(self, width: int) -> "ParquetArray":
        # A list is decoded whole, while columns of numbers are decoded one by one.
        chunk_width = max(1, width) if self.is_list else 1
        chunk_rows = min(self._longest_group, max(1, CHUNK_VALUES // chunk_width))
        return replace(self, shape=(self.shape[0], width), chunks=(chunk_rows, chunk_width))

    def part_start(self, axis: int, row: int) -> int:
        """Return where a task may start, which along the rows is only at a row group."""
        if axis:
            return self.chunk_start(axis, row)
        return self.groups[self._group_of(row)]

    def uneven_edges(self) -> list[list[int]]:
        """Return the edges of the chunks, which start anew with each row group."""
        assert self.chunks is not None
        row_edges: list[int] = []
        for start, stop in pairwise(self.groups):
            row_edges += range(start, stop, self.chunks[0])
        row_edges.append(self.shape[0])
        column_edges = list(range(0, self.shape[1] + 1, self.chunks[1]))
        return [row_edges, column_edges]

    def batches(self, columns: tuple[str, ...], start: int) -> Generator["pa.RecordBatch", None, None]:
        first_group = self._group_of(start)
        rows_to_skip = start - self.groups[first_group]
        with open_file(self.footer.file, self.footer.parsed(), self._buffer_bytes) as file:
            for run in self._runs(first_group):
                for batch in file.iter_batches(self.batch_rows, run, list(columns), use_threads=False):
                    if batch.schema.names != list(columns):
                        batch = batch.select(columns)
                    if rows_to_skip < len(batch):
                        yield batch[rows_to_skip:]
                    rows_to_skip = max(0, rows_to_skip - len(batch))

    def _group_of(self, row: int) -> int:
        return bisect_right(self.groups, row) - 1

    def _runs(self, first: int) -> Iterator[list[int]]:
        """Yield the row groups from `first` on, in runs of about a batch to read together.

        A pyarrow reader has a fixed cost, but keeps the buffers of each group that it has read.
        """
        n_groups = len(self.groups) - 1
        while first < n_groups:
            stop = self._group_of(self.groups[first] + self.batch_rows)
            stop = min(max(stop, first + 1), first + MOST_GROUPS)
            yield list(range(first, stop))
            first = stop

    @property
    def _longest_group(self) -> int:
        return max(stop - start for start, stop in pairwise(self.groups))

    @property
    def _buffer_bytes(self) -> int:
        """The size of each column's buffer. Those of a remote file add up to at least one request."""
        if self.is_remote:
            return max(LEAST_BUFFER_BYTES, tuning().request_bytes // len(self.columns))
        return LEAST_BUFFER_BYTES


class _RowGroups:
    """What a footer's statistics say about the columns of its row groups."""

    def __init__(self, file: "ParquetFile", metadata: "FileMetaData") -> None:
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        # A nested column has no leaf under its own name, so nothing is known about it.
        self._leaves = {file.schema.column(leaf).path: leaf for leaf in range(metadata.num_columns)}

    def edges(self) -> tuple[int, ...]:
        """Return each group's first row, followed by the number of rows."""
        return (0, *accumulate(group.num_rows for group in self._groups))

    def is_complete(self, name: str) -> bool:
        """Tell whether a column is known to have no null."""
        if name not in self._leaves:
            return False
        for group in self._groups:
            statistics = group.column(self._leaves[name]).statistics
            if statistics is None or not statistics.has_null_count or statistics.null_count:
                return False
        return True

    def may_be_long(self, name: str) -> bool:
        """Tell whether any row group may have integers in a column that float64 would round."""
        if name not in self._leaves:
            return True
        for group in self._groups:
            statistics = group.column(self._leaves[name]).statistics
            if statistics is None or not statistics.has_min_max:
                return True
            if max(statistics.max, -statistics.min) >= LONG:
                return True
        return False


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    """Describe the chosen columns of a Parquet file."""
    label = str(path)
    footer, metadata = read_footer(path.absolute())
    with open_file(footer.file, metadata, LEAST_BUFFER_BYTES) as file:
        schema = file.schema_arrow
        if not metadata.num_rows:
            return StoredArray(label=label, shape=(0, 0), dtype=np.dtype(np.float32), paths=(footer.file,))

        first_integers = partial(_first_integers, file)
        table = ChosenSchema.of(label, schema, read_options, first_integers, partition_keys(path))
        chosen = table.chosen
        row_groups = _RowGroups(file, metadata)
        width = table.width(file.iter_batches(PROBE_ROWS, columns=[chosen.features[0]], use_threads=False))

    array = ParquetArray(
        **chosen.fields(label),
        shape=(metadata.num_rows, width),
        dtype=table.common_dtype(row_groups.is_complete),
        paths=(footer.file,),
        footer=footer,
        is_alone=read_options.is_alone,
        columns=chosen.features,
        is_list=chosen.is_list,
        long_columns=table.long_columns(width, row_groups.may_be_long),
        groups=row_groups.edges(),
    )
    return table.with_labels(array.with_width(width), row_groups.is_complete)


def _first_integers(file: "ParquetFile", name: str) -> list[int | None]:
    """Return the first values of a column of integers."""
    _, most_rows = COUNTED_ROWS
    batches = file.iter_batches(most_rows, columns=[name], use_threads=False)
    return next(batches).column(name).to_pylist()
