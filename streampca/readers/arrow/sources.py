"""Where record batches lie: in an IPC file, or in a table in memory."""

import mmap
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streampca.core.errors import import_extra
from streampca.core.files import AnyPath
from streampca.readers.formats import ARROW_FILE_SIGNATURE

if TYPE_CHECKING:
    import pyarrow as pa
else:
    pa = import_extra("pyarrow", "parquet", "Arrow tables")

Batches = Generator["pa.RecordBatch", None, None]


@dataclass(frozen=True)
class IpcFile:
    """A file in Arrow's file format, which is Feather 2, or in its stream format."""

    path: AnyPath
    has_index: bool  # the file format ends with an index of its batches, which the stream format lacks
    is_sliceable: bool  # whether it is of the file format, mapped and not compressed
    schema_bytes: bytes  # serialised, which takes far less memory
    owner: object = None  # removes a scratch file once nothing refers to it

    @classmethod
    def of(cls, path: AnyPath, owner: object = None) -> "IpcFile":
        """Describe the file at `path`."""
        with _open_bytes(path) as opened:
            has_index = opened.stream.read(len(ARROW_FILE_SIGNATURE)) == ARROW_FILE_SIGNATURE
            opened.stream.seek(0)
            reader = pa.ipc.open_file(opened.stream) if has_index else pa.ipc.open_stream(opened.stream)
            is_mapped = has_index and opened.mapping is not None
            is_sliceable = is_mapped and reader.num_record_batches > 0 and opened.holds(reader.get_batch(0))
            return cls(path, has_index, is_sliceable, reader.schema.serialize().to_pybytes(), owner)

    @property
    def schema(self) -> "pa.Schema":
        return pa.ipc.read_schema(pa.py_buffer(self.schema_bytes))

    def survey(self, columns: Sequence[str]) -> Iterator[tuple["pa.RecordBatch", bool]]:
        """Yield each batch of `columns`, and whether it was decoded or copied, and so takes memory."""
        with _open_bytes(self.path) as opened:
            for batch in self._read(opened, columns, first_batch=0):
                yield batch, not opened.holds(batch)
                opened.release_pages()

    def slices(self, columns: Sequence[str], edges: Sequence[int], start: int, most_rows: int) -> Batches:
        """Yield `columns` from row `start` on. `edges` are the batches' first rows, if they are known."""
        first_batch = max(0, bisect_right(edges, start) - 1) if self.has_index else 0
        rows_to_skip = start - edges[first_batch] if first_batch else start
        with _open_bytes(self.path) as opened:
            for batch in self._read(opened, columns, first_batch):
                for first in range(rows_to_skip, len(batch), most_rows):
                    yield batch.slice(first, most_rows)
                    opened.release_pages()
                if rows_to_skip >= len(batch):
                    opened.release_pages()
                rows_to_skip = max(0, rows_to_skip - len(batch))
                del batch  # before the next is decoded

    def _read(self, opened: "_OpenFile", columns: Sequence[str], first_batch: int) -> Batches:
        """Yield whole batches of `columns`. The other columns are not decoded."""
        positions = {name: position for position, name in enumerate(self.schema.names)}
        included = sorted({positions[name] for name in columns})
        if self.is_sliceable:  # pyarrow would copy a choice of its columns, while all of them cost nothing
            included = []
        options = pa.ipc.IpcReadOptions(included_fields=included, use_threads=False)
        if self.has_index:
            reader = pa.ipc.open_file(opened.stream, options=options)
            batches = map(reader.get_batch, range(first_batch, reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(opened.stream, options=options)
        yield from map(methodcaller("select", list(columns)), batches)


@dataclass(frozen=True)
class HeldTable:
    """A table in memory, or those of its rows that one task reads."""

    table: "pa.Table"
    first_row: int = 0

    @property
    def schema(self) -> "pa.Schema":
        return self.table.schema

    def survey(self, columns: Sequence[str]) -> Iterator[tuple["pa.RecordBatch", bool]]:
        """Yield each batch of `columns`, and False, since none takes further memory."""
        for batch in self.table.select(list(columns)).to_batches():
            yield batch, False

    def slices(self, columns: Sequence[str], edges: Sequence[int], start: int, most_rows: int) -> Batches:
        """Yield `columns` from row `start` on."""
        rows = self.table.select(list(columns)).slice(start - self.first_row)
        yield from filter(len, rows.to_reader(most_rows))

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel to a worker as an IPC stream, since a pickled slice would take all of the table along."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self.table.schema) as writer:
            writer.write_table(self.table)
        return _unpickle_table, (sink.getvalue(), self.first_row)


def _unpickle_table(stream: "pa.Buffer", first_row: int) -> HeldTable:
    return HeldTable(pa.ipc.open_stream(stream).read_all(), first_row)


@dataclass(frozen=True)
class _OpenFile:
    """The bytes of an IPC file. A local one is mapped, so that batches of any size can be read in slices."""

    stream: Any
    mapping: mmap.mmap | None = None

    def holds(self, batch: "pa.RecordBatch") -> bool:
        """Tell whether all of a batch's values lie in the mapped file."""
        if self.mapping is None:
            return False
        whole = pa.py_buffer(self.mapping)
        addresses = range(whole.address, whole.address + whole.size)
        buffers = chain.from_iterable(column.buffers() for column in batch.columns)
        return all(buffer.address in addresses for buffer in buffers if buffer)

    def release_pages(self) -> None:
        """Take the pages that have been read out of this process's memory. They can be read again."""
        if self.mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
            self.mapping.madvise(mmap.MADV_DONTNEED)


@contextmanager
def _open_bytes(path: AnyPath) -> Iterator[_OpenFile]:
    if not isinstance(path, Path):
        with path.call("open", "rb", cache_type="none") as stream:
            yield _OpenFile(stream)
        return
    with path.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    yield _OpenFile(pa.BufferReader(mapping), mapping)  # it is unmapped once no batch refers to it
