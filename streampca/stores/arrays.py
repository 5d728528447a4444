"""Writing a Zarr v3 array from many tasks, with one writer for each chunk."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from streampca.blocks import Array, copy_into
from streampca.readers import MARK_FILE
from streampca.regions import Shape, with_item
from streampca.stores.groups import write_document
from streampca.units import MIB

CHUNK_BYTES = 4 * MIB
CACHED_CHUNKS = 16


@dataclass(frozen=True)
class Target:
    """An array that is chunked along its samples only."""

    path: Path
    n_rows: int
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    dimensions: tuple[str, ...]
    axis: int = 0

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    @property
    def chunk_rows(self) -> int:
        # Zarr pads the last chunk, so the rows are shared out evenly.
        chunks = math.ceil(self.n_rows / max(1, CHUNK_BYTES // self.row_bytes))
        return math.ceil(self.n_rows / chunks)

    def rows_in(self, chunk: int) -> int:
        return min(self.chunk_rows, self.n_rows - chunk * self.chunk_rows)

    def create(self) -> None:
        (self.path / "c").mkdir(parents=True)

    def write_chunk(self, chunk: int, rows: Array) -> None:
        values = (
            np.zeros((self.chunk_rows, rows.shape[1]), self.dtype) if len(rows) < self.chunk_rows else rows
        )
        if values is not rows:
            values[: len(rows)] = rows
        values = np.moveaxis(values.reshape(-1, *self.row_shape), 0, self.axis)
        data = np.ascontiguousarray(values, self.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        path = self.path / "c"
        # One level at a time: a task that outlives a failed run must not bring its draft back.
        for name in self._key(chunk):
            if path.name != "c":
                path.mkdir(exist_ok=True)
            path /= name
        # A task that runs twice writes the same bytes, so the file is never truncated.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(data.data)
            file.write(checksum(data))
        # The first request starts the write to disk, so the final flush is short. The second frees the pages.
        for earlier in (chunk, chunk - CACHED_CHUNKS):
            _drop_from_cache(self.path.joinpath("c", *self._key(earlier)))

    def _key(self, chunk: int) -> tuple[str, ...]:
        return with_item(("0",) * len(self.row_shape), self.axis, str(chunk))

    def finish(self) -> None:
        """Write the metadata. Until then no Zarr reader sees an array here."""
        shape, chunks = (
            with_item(self.row_shape, self.axis, rows) for rows in (self.n_rows, self.chunk_rows)
        )
        write_metadata(self.path, shape, chunks, self.dtype.name, self.dimensions)


@dataclass(frozen=True)
class Leftovers:
    """The rows of chunks that a part shares with its neighbours. A merge writes those that become whole."""

    target: Target
    pieces: dict[int, Array]

    def merge(self, other: "Leftovers") -> "Leftovers":
        pieces = self.pieces | other.pieces
        for chunk in self.pieces.keys() & other.pieces.keys():
            pieces[chunk] = np.concatenate([self.pieces[chunk], other.pieces[chunk]])
            if len(pieces[chunk]) == self.target.rows_in(chunk):
                self.target.write_chunk(chunk, pieces.pop(chunk))
        return Leftovers(self.target, pieces)


class RowWriter:
    """Takes consecutive rows, and writes each chunk that they fill."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._buffer = np.empty((target.chunk_rows, math.prod(target.row_shape)), target.dtype)
        self._chunk = self._filled = 0
        self._pieces: dict[int, Array] = {}

    def write(self, first_row: int, rows: Array) -> None:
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
        return Leftovers(self._target, self._pieces)

    def _close_chunk(self) -> None:
        rows, self._filled = self._buffer[: self._filled], 0
        if len(rows) == self._target.rows_in(self._chunk):
            self._target.write_chunk(self._chunk, rows)
        elif len(rows):
            self._pieces[self._chunk] = rows.copy()


def write_array(path: Path, values: Array, dimensions: tuple[str, ...]) -> None:
    target = Target(path, len(values), values.shape[1:], values.dtype, dimensions)
    target.create()
    RowWriter(target).write(0, values.reshape(len(values), -1))
    target.finish()


def write_metadata(
    path: Path, shape: Shape, chunks: Shape, data_type: str, dimensions: tuple[str, ...]
) -> None:
    is_text = data_type == "string"
    serialiser = ("vlen-utf8", {}) if is_text else ("bytes", {"endian": "little"})
    document = {
        "node_type": "array",
        "shape": shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "" if is_text else "NaN",  # other readers show a lost chunk as NaN, not as zeros
        "codecs": [{"name": serialiser[0], "configuration": serialiser[1]}, {"name": "crc32c"}],
        "dimension_names": dimensions,
        "attributes": {},
    }
    (path / MARK_FILE).write_text("Every chunk of this array was written.\n")
    write_document(path, document)


def checksum(data: Any) -> bytes:
    return google_crc32c.value(data).to_bytes(4, "little")


def _drop_from_cache(path: Path) -> None:
    if hasattr(os, "posix_fadvise"):
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
