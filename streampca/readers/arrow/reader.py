"""Reading Arrow IPC files and tables in memory: numeric columns, or one column of lists."""

from bisect import bisect_right
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.files import AnyPath
from streampca.core.regions import Region
from streampca.core.units import MIB
from streampca.dataset.stored_array import Span, StoredArray
from streampca.readers.arrow.sources import Batches, HeldTable, IpcFile
from streampca.readers.options import ReadOptions
from streampca.readers.tables.batches import BatchedArray
from streampca.readers.tables.columns import COUNTED_ROWS
from streampca.readers.tables.partitions import partition_keys
from streampca.readers.tables.schema import ChosenSchema

PROBE_ROWS = 2**10  # that are looked at together in search of the first list with values
# A decoded batch is held beside its compressed bytes, and beside what is left of the batch before it.
DECODED_COPIES = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrowArray(BatchedArray):
    """The chosen columns of an IPC file, or of a table in memory."""

    source: IpcFile | HeldTable
    edges: tuple[int, ...]  # each stored batch's first row, then the total
    decoded_rows: int  # of the longest batch that must be decoded whole; 0 where all can be sliced in place

    library_bytes = 64 * MIB

    def reader_bytes(self, is_staging: bool) -> int:
        decoded_bytes = self.decoded_rows * self.shape[1] * self.dtype.itemsize
        batch_bytes = min(self.batch_rows, self.shape[0]) * self.shape[1] * (self.dtype.itemsize + 4)
        return DECODED_COPIES * decoded_bytes + 4 * batch_bytes

    def with_width(self, width: int) -> "ArrowArray":
        array = replace(self, shape=(self.shape[0], width))
        return replace(array, chunks=(min(array.batch_rows, self.shape[0]), max(1, width)))

    def part_start(self, axis: int, row: int) -> int:
        """Return where a task may start without decoding what another decodes too."""
        if axis or not self.decoded_rows:
            return self.chunk_start(axis, row)
        if isinstance(self.source, IpcFile) and self.source.has_index:
            return self.edges[bisect_right(self.edges, row) - 1]
        return 0

    def batches(self, columns: tuple[str, ...], start: int) -> Batches:
        return self.source.slices(columns, self.edges, start, self.batch_rows)

    def span(self, region: Region, axis: int) -> Span:
        if not isinstance(self.source, HeldTable):
            return Span(self, region)
        # A worker gets its own share, not the whole table.
        rows, _ = region
        share = HeldTable(self.source.table[rows], first_row=rows.start)
        return Span(replace(self, source=share), region)


@dataclass
class _Survey:
    """What one look at all of a table's batches shows."""

    edges: list[int] = field(default_factory=lambda: [0])
    decoded_rows: int = 0
    with_nulls: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, source: IpcFile | HeldTable, columns: list[str]) -> "_Survey":
        survey = cls()
        for batch, is_decoded in source.survey(columns):
            survey.edges.append(survey.edges[-1] + len(batch))
            if is_decoded:
                survey.decoded_rows = max(survey.decoded_rows, len(batch))
            survey.with_nulls.update(name for name in columns if batch.column(name).null_count)
        return survey

    def is_complete(self, name: str) -> bool:
        """Tell whether one of the surveyed columns has no null."""
        return name not in self.with_nulls


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    """Describe the chosen columns of an Arrow IPC file."""
    file = IpcFile.of(path.absolute())
    array = describe_table(file, str(path), read_options, partition_keys(path))
    return replace(array, paths=(file.path,))


def describe_table(
    source: IpcFile | HeldTable, label: str, read_options: ReadOptions, keys: dict[str, str]
) -> StoredArray:
    """Describe the chosen columns of `source`, whose rows have the partition keys `keys`."""
    schema = source.schema
    if not _has_rows(source):
        return StoredArray(label=label, shape=(0, 0), dtype=np.dtype(np.float32))
    table = ChosenSchema.of(label, schema, read_options, partial(_first_integers, source), keys)
    chosen = table.chosen

    # Only for integers does a null change the dtype, so the other columns need not be decoded.
    integers = [name for name in chosen.features if table.dtype_of(name).kind != "f"]
    surveyed = [chosen.features[0], *integers, *filter(None, [chosen.stored_id_column])]
    survey = _Survey.of(source, list(dict.fromkeys(surveyed)))
    with closing(source.slices(chosen.features[:1], (), 0, PROBE_ROWS)) as batches:
        width = table.width(batches)

    array = ArrowArray(
        **chosen.fields(label),
        shape=(survey.edges[-1], width),
        dtype=table.common_dtype(survey.is_complete),
        source=source,
        columns=chosen.features,
        is_list=chosen.is_list,
        long_columns=table.long_columns(width, may_be_long=lambda name: True),
        edges=tuple(survey.edges),
        decoded_rows=survey.decoded_rows,
    )
    return table.with_labels(array.with_width(width), survey.is_complete)


def _has_rows(source: IpcFile | HeldTable) -> bool:
    names = source.schema.names
    unique = [name for name, count in Counter(names).items() if count == 1]
    if not unique:
        return bool(names)  # choosing among them is refused
    with closing(source.slices(unique[:1], (), 0, 1)) as batches:
        return next(batches, None) is not None


def _first_integers(source: IpcFile | HeldTable, name: str) -> list[Any]:
    _, most_rows = COUNTED_ROWS
    values: list[Any] = []
    with closing(source.slices([name], (), 0, most_rows)) as batches:
        for batch in batches:
            values += batch.column(0).to_pylist()
            if len(values) >= most_rows:
                break
    return values[:most_rows]
