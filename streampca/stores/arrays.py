"""Writing a Zarr v3 array from many tasks, with one writer for each chunk."""

import math
from dataclasses import dataclass, replace
from itertools import chain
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
CACHED_CHUNKS = 16  # how many of the latest chunks may stay in the page cache
CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Leftovers:
    """The work that remains after a run of consecutive parts has written its rows."""

    pieces: dict[int, Array]  # its rows of the chunks that it shares with its neighbours
    unflushed: tuple[int, ...] = ()  # the chunks that it wrote
    findings: Any = None  # what writing them gave, merged


@dataclass(frozen=True)
class OutputArray:
    """A Zarr array that is being written. It is chunked along its samples only."""

    path: AnyPath
    n_rows: int
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    dimensions: tuple[str, ...]
    axis: int  # of the samples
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
        """Return an array whose chunks have at most about `Tuning.store_chunk_bytes`."""
        most = max(1, tuning().store_chunk_bytes // (math.prod(row_shape) * dtype.itemsize))
        # Zarr pads the last chunk, so the rows are shared out evenly.
        n_chunks = math.ceil(n_rows / most)
        chunk_rows = math.ceil(n_rows / n_chunks)
        if may_grow:
            chunk_rows = max(chunk_rows, int(LEAST_GROWING_SHARE * most))
        return cls(path, n_rows, row_shape, dtype, dimensions, axis, chunk_rows)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def rows_in(self, chunk: int) -> int:
        """Return the number of rows in a chunk, not counting its padding."""
        return min(self.chunk_rows, self.n_rows - chunk * self.chunk_rows)

    def create(self) -> None:
        """Create the folder of the chunks."""
        files.make_folder(self.path / "c", parents=True)

    def write_chunk(self, chunk: int, rows: Array) -> Any:
        """Write all the rows of one chunk. A subclass may return findings that have a `merge` method."""
        if len(rows) < self.chunk_rows:
            rows = np.pad(rows, ((0, self.chunk_rows - len(rows)), (0, 0)))
        values = np.moveaxis(rows.reshape(-1, *self.row_shape), 0, self.axis)
        data = np.ascontiguousarray(values, self.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)

        *folders, path = self._chunk_paths(chunk)
        # One level at a time: a task that outlives a failed run must not bring its draft back.
        for folder in folders:
            files.make_folder(folder)
        is_in_use = chunk * self.chunk_rows < self.old_rows
        write = files.commit if is_in_use else files.put
        write(path, data.data, checksum(data))

        # The first request starts the write to disk, so the final flush is short. The second frees the pages.
        for earlier in (chunk, chunk - CACHED_CHUNKS):
            files.drop_from_cache(self._chunk_paths(earlier)[-1])

    def join(self, left: Leftovers, right: Leftovers) -> Leftovers:
        """Merge the leftovers of two neighbouring runs, and write the chunks that become whole."""
        pieces = left.pieces | right.pieces
        findings = _merged(left.findings, right.findings)
        written = []
        for chunk in left.pieces.keys() & right.pieces.keys():
            pieces[chunk] = np.concatenate([left.pieces[chunk], right.pieces[chunk]])
            if len(pieces[chunk]) == self.rows_in(chunk):
                findings = _merged(findings, self.write_chunk(chunk, pieces.pop(chunk)))
                written.append(chunk)
        return Leftovers(pieces, (*left.unflushed, *right.unflushed, *written), findings)

    def flush(self, leftovers: Leftovers) -> Leftovers:
        """Make the written chunks durable, and return what else remains to do."""
        if leftovers.unflushed:
            files.flush(chain.from_iterable(map(self._chunk_paths, leftovers.unflushed)))
            chunks_folder = self.path / "c"
            # In a draft, the four folders above are the array, the store, the job's and the workspace.
            files.flush([chunks_folder, *chunks_folder.parents[:4]])
        return replace(leftovers, unflushed=())

    def complete(self, leftovers: Leftovers) -> None:
        """Take the leftovers of all new rows, and write the chunk that they share with any old rows."""
        chunk, count = divmod(self.old_rows, self.chunk_rows)
        if count:
            rows = open_path(self.path).read_run(0, self.old_rows - count, self.old_rows)
            leftovers = self.join(Leftovers({chunk: rows}), leftovers)
        assert not leftovers.pieces
        if self.old_rows:
            self.flush(leftovers)

    def lacks_chunks(self) -> bool:
        """Tell whether the file of any chunk with new rows is missing."""
        present = {name for name, *_ in files.survey(self.path / "c")}
        first_chunk = self.old_rows // self.chunk_rows
        n_chunks = math.ceil(self.n_rows / self.chunk_rows)
        for chunk in range(first_chunk, n_chunks):
            key = "/".join(path.name for path in self._chunk_paths(chunk))
            if key not in present:
                return True
        return False

    def finish(self, attributes: Attributes | None = None) -> None:
        """Write the metadata. Until then no Zarr reader sees the new rows."""
        shape = with_item(self.row_shape, self.axis, self.n_rows)
        chunks = with_item(self.row_shape, self.axis, self.chunk_rows)
        document = array_document(shape, chunks, self.dtype.name, self.dimensions, attributes)
        write_metadata(self.path, document, is_in_use=self.old_rows > 0)

    def _chunk_paths(self, chunk: int) -> list[AnyPath]:
        """Return the chunk's nested folders, followed by its file."""
        feature_indices = ("0",) * len(self.row_shape)
        paths = [self.path / "c"]
        for name in with_item(feature_indices, self.axis, str(chunk)):
            paths.append(paths[-1] / name)
        return paths[1:]


class RowWriter:
    """A buffer that takes consecutive rows, and writes each chunk that they fill."""

    def __init__(self, target: OutputArray) -> None:
        self._target = target
        self._buffer = np.empty((target.chunk_rows, math.prod(target.row_shape)), target.dtype)
        self._chunk = 0
        self._filled = 0  # the number of rows in the buffer
        self._pieces: dict[int, Array] = {}
        self._written: list[int] = []
        self._findings = None

    def write(self, first_row: int, rows: Array) -> None:
        """Take the next rows. `first_row` is counted from the array's first new row."""
        first_row += self._target.old_rows
        while len(rows):
            self._chunk, position = divmod(first_row, len(self._buffer))
            room = self._target.rows_in(self._chunk) - position
            count = min(room, len(rows))
            copy_into(self._buffer[self._filled : self._filled + count], rows[:count])
            self._filled += count
            if count == room:
                self._close_chunk()
            first_row += count
            rows = rows[count:]

    def finish(self) -> Leftovers:
        """Empty the buffer, and return the work that remains."""
        self._close_chunk()
        return Leftovers(self._pieces, tuple(self._written), self._findings)

    def _close_chunk(self) -> None:
        """Write the buffered rows if they are a whole chunk, and otherwise keep them as a piece."""
        rows = self._buffer[: self._filled]
        self._filled = 0
        if len(rows) == self._target.rows_in(self._chunk):
            self._findings = _merged(self._findings, self._target.write_chunk(self._chunk, rows))
            self._written.append(self._chunk)
        elif len(rows):
            self._pieces[self._chunk] = rows.copy()


def _merged(left: Any, right: Any) -> Any:
    """Merge two findings, either of which may be None."""
    if left and right:
        return left.merge(right)
    return left or right


def read_array(group: AnyPath, name: str) -> Array:
    """Read the whole of a group's array as float64."""
    array = open_path(group / name)
    with array.open() as read:
        # A damaged shape fails here, before any memory is taken.
        if array.nbytes > tuning().store_chunk_bytes:
            read(tuple(slice(size - 1, size) for size in array.shape))
        values, _ = read(whole(array.shape))
        return np.asarray(values, np.float64)


def write_array(
    path: AnyPath, values: Array, dimensions: tuple[str, ...], attributes: Attributes | None = None
) -> None:
    """Write an array that is in memory, with its metadata."""
    target = OutputArray.of(path, len(values), values.shape[1:], values.dtype, dimensions)
    target.create()
    RowWriter(target).write(0, values.reshape(len(values), -1))
    target.finish(attributes)


def write_metadata(path: AnyPath, document: dict[str, Any], is_in_use: bool = False) -> None:
    """Write an array's metadata. A new array also gets the file that marks it as complete."""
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
    """Return the metadata of an uncompressed Zarr array whose chunks have checksums."""
    if data_type == "string":
        serialiser = {"name": "vlen-utf8", "configuration": {}}
    else:
        serialiser = {"name": "bytes", "configuration": {"endian": "little"}}
    return {
        "node_type": "array",
        "shape": shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": _fill_value(data_type),
        "codecs": [serialiser, {"name": "crc32c"}],
        "dimension_names": dimensions,
        "attributes": attributes or {},
    }


def _fill_value(data_type: str) -> str | int:
    """Return what other readers show for a lost chunk. For floats that is NaN, since zeros look like data."""
    by_initial: dict[str, str | int] = {"s": "", "f": "NaN", "b": False}  # string, float and bool
    return by_initial.get(data_type[0], 0)


def checksum(data: bytes | Array) -> bytes:
    """Return the bytes that Zarr's crc32c codec appends to `data`."""
    return google_crc32c.value(data).to_bytes(CHECKSUM_BYTES, "little")
