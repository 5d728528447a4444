"""Uncompressed values at a known place in a file. They are read, since mapped pages count as resident."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core import files
from streampca.core.errors import InputError, reading, writing
from streampca.core.files import AnyPath, ReadRuns
from streampca.core.regions import Region, boxes, extent, grow, narrowed, whole, within
from streampca.core.tiles import Array
from streampca.dataset.stored_array import REQUEST_BYTES, Read, StoredArray
from streampca.readers.storage.chunks import ChunkIndex, chunk_reader, chunk_region, regular_edges

SHORT_STRIDE = 256
# Runs that start this close together are read in one go, since a read costs more than copying a page.
PAGE_BYTES = 4096
STRETCH_BYTES = 2**19  # the most that is read in one go for them


@dataclass(frozen=True, kw_only=True, eq=False)
class RawArray(StoredArray):
    file: AnyPath
    offset: int
    is_fortran: bool = False
    row_stride: int | None = None  # in bytes, where other data lie between its rows

    def __post_init__(self) -> None:
        size, expected = files.size(self.file), self.offset + self.nbytes
        if self.row_stride and self.nbytes:
            expected += (self.shape[0] - 1) * (self.row_stride - self.nbytes // self.shape[0])
        if size < expected and self.nbytes and not self.dtype.hasobject:
            raise InputError(
                f"{self.label} is truncated: it has {size} bytes, but shape {self.shape} needs "
                f"{expected}. Copy or write it again."
            )
        if self.is_remote and self.nbytes and self.shape:
            # A request has a fixed cost, so contiguous runs count as chunks, and other regions are staged.
            order, cells = -1 if self.is_fortran else 1, REQUEST_BYTES // self.dtype.itemsize
            object.__setattr__(self, "chunks", _slab(self.shape[::order], cells)[::order])

    @contextmanager
    def open(self) -> Iterator[Read]:
        order = -1 if self.is_fortran else 1

        def read(region: Region) -> tuple[Array, int]:
            with reading(self.label):
                box = read_box(
                    runs, self.offset, self.shape[::order], self.dtype, region[::order], self.row_stride
                )
            return box.T if self.is_fortran else box, 0

        def load(index: ChunkIndex, region: Region) -> Array:
            edges = regular_edges(self.shape, self.chunks or self.shape)
            return read(within(chunk_region(self.shape, edges, index), region))[0]

        with ExitStack() as cleanup:
            with reading(self.label):
                runs = cleanup.enter_context(files.open_runs(self.file))
            yield chunk_reader(self, load) if self.chunks else read


def _slab(shape: tuple[int, ...], cells: int) -> tuple[int, ...]:
    """A box of up to `cells` that is contiguous in C order."""
    box = grow((1,) * len(shape), shape, cells)
    cut = max((axis for axis, size in enumerate(shape) if box[axis] < size), default=0)
    return (1,) * cut + box[cut:]


def read_box(
    read_runs: ReadRuns,
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    region: Region,
    row_stride: int | None = None,
) -> Array:
    """A region of the C-ordered array at `offset`, with at most one read for each contiguous run."""
    out = np.empty(extent(region), dtype)
    if not out.size:
        return out
    # A run covers the last partial axis and all after it.
    run_axis = max((axis for axis, size in enumerate(shape) if out.shape[axis] != size), default=0)
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]
    if row_stride and row_stride != strides[0]:
        if not run_axis and row_stride < max(2 * strides[0], SHORT_STRIDE):  # so one read takes many rows
            stretch = np.empty((1, (len(out) - 1) * row_stride + strides[0]), np.uint8)
            read_runs(stretch, [offset + region[0].start * row_stride])
            return np.ndarray(out.shape, dtype, stretch, strides=(row_stride, *strides[1:]))
        run_axis, strides[0] = max(1, run_axis), row_stride
    elif run_axis and strides[run_axis - 1] <= PAGE_BYTES:
        run = region[run_axis]
        widened = narrowed(region, run_axis, 0, shape[run_axis])
        unit = (1,) * run_axis + shape[run_axis:]
        for box in boxes(extent(widened), grow(unit, extent(widened), STRETCH_BYTES // dtype.itemsize)):
            stretch = read_box(read_runs, offset, shape, dtype, within(widened, box))
            out[box[:run_axis]] = stretch[narrowed(whole(stretch.shape), run_axis, run.start, run.stop)]
        return out
    # Without NumPy, whose calls hand over the GIL, which costs more than a short read.
    starts = [offset + sum(span.start * stride for span, stride in zip(region, strides, strict=True))]
    for axis in range(run_axis):
        steps = range(0, out.shape[axis] * strides[axis], strides[axis])
        starts = [start + step for start in starts for step in steps]
    read_runs(out.reshape(len(starts), -1).view(np.uint8), starts)
    return out


def reserve(path: Path, size: int) -> Path:
    """Create a scratch file that tasks then fill in any order."""
    with writing(str(path)), path.open("wb") as file:
        file.truncate(size)
    return path


@contextmanager
def open_zip(path: AnyPath) -> Iterator[zipfile.ZipFile]:
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        yield archive


def stored_offset(path: AnyPath, entry: zipfile.ZipInfo) -> int:
    """Where an uncompressed zip member's bytes start."""
    # Its local header is 30 bytes, ending in the lengths of two fields that follow it.
    lengths: Any = files.fetch(path, slice(entry.header_offset + 26, entry.header_offset + 30))
    return entry.header_offset + 30 + sum(struct.unpack("<HH", lengths))
