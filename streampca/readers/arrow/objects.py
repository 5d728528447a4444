"""Describing Python objects that offer Arrow's stream interface."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from streampca.core.errors import InputError, import_extra, reading, writing
from streampca.dataset.stored_array import StoredArray
from streampca.readers.arrow.reader import describe_table
from streampca.readers.arrow.sources import HeldTable, IpcFile
from streampca.readers.options import ReadOptions
from streampca.readers.tables.kinds import is_held_table

if TYPE_CHECKING:
    import pyarrow as pa
else:
    pa = import_extra("pyarrow", "parquet", "Arrow tables")

DUCKDB_ROWS = 2048  # in a batch; by default it would be a million, however wide they are


class ScratchFile(Protocol):
    """A file that lasts for as long as something refers to it."""

    path: Path


def from_table(table: Any, label: str, read_options: ReadOptions) -> StoredArray:
    """Describe a table in memory, whose numbers are not copied."""
    return describe_table(HeldTable(pa.table(table)), label, read_options, keys={})


def spool_tables(
    tables: Iterable[Any], label: str, read_options: ReadOptions, new_file: Callable[[], ScratchFile]
) -> list[StoredArray]:
    """Copy the tables' batches to scratch space as they come, and describe each run with one schema."""
    batches = chain.from_iterable(_batches_of(table, label) for table in tables)
    arrays: list[StoredArray] = []
    for schema, run in groupby(batches, key=lambda batch: batch.schema):
        file = new_file()
        _write(file.path, schema, run)
        run_label = f"run {len(arrays)} of {label}" if arrays else label
        with reading(run_label):
            arrays.append(describe_table(IpcFile.of(file.path, owner=file), run_label, read_options, keys={}))
    return arrays


def _write(path: Path, schema: "pa.Schema", batches: Iterator["pa.RecordBatch"]) -> None:
    """Write an IPC stream. An error in making a batch is not taken for one in writing it."""
    with ExitStack() as stack:
        with writing(str(path)):
            sink = stack.enter_context(pa.OSFile(str(path), "wb"))
            writer = pa.ipc.new_stream(sink, schema)
        for batch in batches:
            with writing(str(path)):
                writer.write_batch(batch)
        with writing(str(path)):
            writer.close()


def _batches_of(table: Any, label: str) -> Iterator["pa.RecordBatch"]:
    """Yield the batches of one table. Refuse a stream without any, which may have been used up."""
    if isinstance(table, pa.RecordBatch):
        yield table
        return
    is_empty = True
    with reading(label):
        if hasattr(type(table), "to_arrow_reader"):
            reader = table.to_arrow_reader(DUCKDB_ROWS)
        else:
            reader = pa.RecordBatchReader.from_stream(table)
        for batch in reader:
            is_empty = False
            yield batch
    if is_empty and not is_held_table(table):
        raise InputError(f"{label} is an Arrow stream that is empty, or has been read already. Make it anew.")
