"""Writing a Zarr v3 array from many tasks, with one writer for each chunk."""

import math
from dataclasses import dataclass, replace
from typing import Any

import google_crc32c
import numpy as np

from streampca.core import files
from streampca.core.files import AnyPath
from streampca.core.marks import MARK_FILE
from streampca.core.regions import Shape, whole, with_item
from streampca.core.tiles import Array, copy_into
from streampca.core.tuning import tuning
from streampca.dataset.coordinates import Attributes
from streampca.readers.opening import open_path
from streampca.stores.groups import write_document

# An array that may grow has chunks of at least this share of that size, even where it starts smaller.
LEAST_GROWING_SHARE = 1 / 32
CACHED_CHUNKS = 16


@dataclass(frozen=True)
class Leftovers:
    """What a run of parts leaves to do."""

    pieces: dict[int, Array]  # its rows of the chunks that it shares with its neighbours
    unflushed: tuple[int, ...] = ()  # the chunks that it wrote
    findings: Any = None  # what writing them gave, merged


@dataclass(frozen=True)
class OutputArray:
    """An array that is chunked along its samples only."""

    path: AnyPath
    n_rows: int
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    dimensions: tuple[str, ...]
    axis: int
    chunk_rows: int
    old_rows: int = 0  # that it holds already, and that readers may be using

    @classmethod
    def of(
        cls,
        path: AnyPath,
        n_rows: int,
        row_shape: tuple[int, ...],
        dtype: np.dtype[Any],
        dimensions: tuple[str, ...],
        axis: int = 0,
        may_grow: bool = False,
    ) -> "OutputArray":
        most = max(1, tuning().store_chunk_bytes // (math.prod(row_shape) * dtype.itemsize))
        # Zarr pads the last chunk, so the rows are shared out evenly.
        chunk_rows = max(
            math.ceil(n_rows / math.ceil(n_rows / most)), int(may_grow * LEAST_GROWING_SHARE * most)
        )
        return cls(path, n_rows, row_shape, dtype, dimensions, axis, chunk_rows)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def rows_in(self, chunk: int) -> int:
        return min(self.chunk_rows, self.n_rows - chunk * self.chunk_rows)

    def create(self) -> None:
        files.make_folder(self.path / "c", parents=True)

    def write_chunk(self, chunk: int, rows: Array) -> Any:
        """It may give findings that merge."""
        if len(rows) < self.chunk_rows:
            rows = np.pad(rows, ((0, self.chunk_rows - len(rows)), (0, 0)))
        values = np.moveaxis(rows.reshape(-1, *self.row_shape), 0, self.axis)
        data = np.ascontiguousarray(values, self.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        *folders, path = self._places(chunk)
        # One level at a time: a task that outlives a failed run must not bring its draft back.
        for folder in folders:
            files.make_folder(folder)
        (files.commit if chunk * self.chunk_rows < self.old_rows else files.put)(
            path, data.data, checksum(data)
        )
        # The first request starts the write to disk, so the final flush is short. The second frees the pages.
        for earlier in (chunk, chunk - CACHED_CHUNKS):
            files.drop_from_cache(self._places(earlier)[-1])

    def join(self, left: Leftovers, right: Leftovers) -> Leftovers:
        """Write the chunks that become whole."""
        pieces, written, findings = left.pieces | right.pieces, [], _merged(left.findings, right.findings)
        for chunk in left.pieces.keys() & right.pieces.keys():
            pieces[chunk] = np.concatenate([left.pieces[chunk], right.pieces[chunk]])
            if len(pieces[chunk]) == self.rows_in(chunk):
                findings = _merged(findings, self.write_chunk(chunk, pieces.pop(chunk)))
                written.append(chunk)
        return Leftovers(pieces, (*left.unflushed, *right.unflushed, *written), findings)

    def flush(self, leftovers: Leftovers) -> Leftovers:
        if leftovers.unflushed:
            files.flush(place for chunk in leftovers.unflushed for place in self._places(chunk))
            files.flush([self.path / "c", *(self.path / "c").parents[:4]])
        return replace(leftovers, unflushed=())

    def complete(self, leftovers: Leftovers) -> None:
        """Take what is left of all new rows."""
        chunk, count = divmod(self.old_rows, self.chunk_rows)
        if count:
            rows = open_path(self.path).read_run(0, self.old_rows - count, self.old_rows)
            leftovers = self.join(Leftovers({chunk: rows}), leftovers)
        assert not leftovers.pieces
        if self.old_rows:
            self.flush(leftovers)

    def lacks_chunks(self) -> bool:
        present = {name for name, *_ in files.survey(self.path / "c")}
        chunks = range(self.old_rows // self.chunk_rows, math.ceil(self.n_rows / self.chunk_rows))
        return any("/".join(place.name for place in self._places(chunk)) not in present for chunk in chunks)

    def finish(self, attributes: Attributes | None = None) -> None:
        """Write the metadata. Until then no Zarr reader sees the new rows."""
        shape, chunks = (
            with_item(self.row_shape, self.axis, rows) for rows in (self.n_rows, self.chunk_rows)
        )
        document = array_document(shape, chunks, self.dtype.name, self.dimensions, attributes)
        write_metadata(self.path, document, is_in_use=self.old_rows > 0)

    def _places(self, chunk: int) -> list[AnyPath]:
        """The chunk's folders, then its file."""
        places = [self.path / "c"]
        for name in with_item(("0",) * len(self.row_shape), self.axis, str(chunk)):
            places.append(places[-1] / name)
        return places[1:]


class RowWriter:
    """Takes consecutive rows, and writes each chunk that they fill."""

    def __init__(self, target: OutputArray) -> None:
        self._target = target
        self._buffer = np.empty((target.chunk_rows, math.prod(target.row_shape)), target.dtype)
        self._chunk = self._filled = 0
        self._pieces: dict[int, Array] = {}
        self._written: list[int] = []
        self._findings = None

    def write(self, first_row: int, rows: Array) -> None:
        """`first_row` counts from the first new one."""
        first_row += self._target.old_rows
        while len(rows):
            self._chunk, position = divmod(first_row, len(self._buffer))
            room = self._target.rows_in(self._chunk) - position
            count = min(room, len(rows))
            copy_into(self._buffer[self._filled : self._filled + count], rows[:count])
            self._filled += count
            if count == room:
                self._close_chunk()
            first_row, rows = first_row + count, rows[count:]

    def finish(self) -> Leftovers:
        self._close_chunk()
        return Leftovers(self._pieces, tuple(self._written), self._findings)

    def _close_chunk(self) -> None:
        rows, self._filled = self._buffer[: self._filled], 0
        if len(rows) == self._target.rows_in(self._chunk):
            self._findings = _merged(self._findings, self._target.write_chunk(self._chunk, rows))
            self._written.append(self._chunk)
        elif len(rows):
            self._pieces[self._chunk] = rows.copy()


def _merged(left: Any, right: Any) -> Any:
    return left.merge(right) if left and right else left or right


def read_array(group: AnyPath, name: str) -> Array:
    array = open_path(group / name)
    with array.open() as read:
        # A damaged shape fails here, before any memory is taken.
        if array.nbytes > tuning().store_chunk_bytes:
            read(tuple(slice(size - 1, size) for size in array.shape))
        return np.asarray(read(whole(array.shape))[0], np.float64)


def write_array(
    path: AnyPath, values: Array, dimensions: tuple[str, ...], attributes: Attributes | None = None
) -> None:
    target = OutputArray.of(path, len(values), values.shape[1:], values.dtype, dimensions)
    target.create()
    RowWriter(target).write(0, values.reshape(len(values), -1))
    target.finish(attributes)


def write_metadata(path: AnyPath, document: dict[str, Any], is_in_use: bool = False) -> None:
    if not is_in_use:
        files.put(path / MARK_FILE, b"Every chunk of this array was written.\n")
    write_document(path, document, durable=is_in_use)


def array_document(
    shape: Shape,
    chunks: Shape,
    data_type: str,
    dimensions: tuple[str, ...],
    attributes: Attributes | None = None,
) -> dict[str, Any]:
    is_text = data_type == "string"
    serialiser = ("vlen-utf8", {}) if is_text else ("bytes", {"endian": "little"})
    return {
        "node_type": "array",
        "shape": shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        # Other readers show a lost chunk as NaN, not as zeros.
        "fill_value": {"s": "", "f": "NaN", "b": False}.get(data_type[0], 0),
        "codecs": [{"name": serialiser[0], "configuration": serialiser[1]}, {"name": "crc32c"}],
        "dimension_names": dimensions,
        "attributes": attributes or {},
    }


def checksum(data: Any) -> bytes:
    return google_crc32c.value(data).to_bytes(4, "little")
