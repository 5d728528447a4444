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
from streampca.core.regions import Region, Shape, boxes, extent, grow, narrowed, whole, within
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.storage.chunks import ChunkIndex, chunk_reader, chunk_region, regular_edges

# Rows that start fewer bytes apart than this are read together with the other data between them.
SHORT_STRIDE = 256
ZIP_HEADER_BYTES = 30  # the fixed part of a zip member's local header


@dataclass(frozen=True, kw_only=True, eq=False)
class RawArray(StoredArray):
    """An array whose values lie uncompressed in `file`, from `offset` on."""

    file: AnyPath
    offset: int
    is_fortran: bool = False
    row_stride: int | None = None  # in bytes, where other data lie between its rows

    def __post_init__(self) -> None:
        self._check_complete()
        if self.is_remote and self.nbytes and self.shape:
            # A request has a fixed cost, so contiguous runs count as chunks, and other regions are staged.
            direction = -1 if self.is_fortran else 1
            slab = _slab(self.shape[::direction], tuning().request_bytes // self.dtype.itemsize)
            object.__setattr__(self, "chunks", slab[::direction])

    def _check_complete(self) -> None:
        """Raise InputError if the file ends before the array does."""
        size = files.size(self.file)
        expected = self.offset + self.nbytes
        if self.row_stride and self.nbytes:
            gap_bytes = self.row_stride - self.nbytes // self.shape[0]
            expected += (self.shape[0] - 1) * gap_bytes
        if size < expected and self.nbytes and not self.dtype.hasobject:
            raise InputError(
                f"{self.label} is truncated: it has {size} bytes, but shape {self.shape} needs "
                f"{expected}. Copy or write it again."
            )

    @contextmanager
    def open(self) -> Iterator[Read]:
        # An array in Fortran order is read as its transpose in C order.
        direction = -1 if self.is_fortran else 1
        stored_shape = self.shape[::direction]

        def read(region: Region) -> tuple[Array, int]:
            with reading(self.label):
                box = read_box(
                    read_runs,
                    offset=self.offset,
                    shape=stored_shape,
                    dtype=self.dtype,
                    region=region[::direction],
                    row_stride=self.row_stride,
                )
            return (box.T if self.is_fortran else box), 0

        def load(index: ChunkIndex, region: Region) -> Array:
            edges = regular_edges(self.shape, self.chunks or self.shape)
            chunk = chunk_region(self.shape, edges, index)
            values, _ = read(within(chunk, region))
            return values

        with ExitStack() as cleanup:
            with reading(self.label):
                read_runs = cleanup.enter_context(files.open_runs(self.file))
            yield chunk_reader(self, load) if self.chunks else read


def _slab(shape: Shape, cells: int) -> Shape:
    """Return the shape of a box of up to `cells` cells that is contiguous in C order."""
    box = grow((1,) * len(shape), shape, cells)
    last_cut_axis = max((axis for axis, size in enumerate(shape) if box[axis] < size), default=0)
    return (1,) * last_cut_axis + box[last_cut_axis:]


def read_box(
    read_runs: ReadRuns,
    offset: int,
    shape: Shape,
    dtype: np.dtype[Any],
    region: Region,
    row_stride: int | None = None,
) -> Array:
    """Return a region of the C-ordered array at `offset`, with at most one read for each contiguous run."""
    out = np.empty(extent(region), dtype)
    if not out.size:
        return out

    # A run covers the last partial axis and all after it.
    run_axis = max((axis for axis, size in enumerate(shape) if out.shape[axis] != size), default=0)
    strides = [math.prod(shape[axis + 1 :]) * dtype.itemsize for axis in range(len(shape))]

    if row_stride and row_stride != strides[0]:
        row_bytes = strides[0]
        strides[0] = row_stride
        if run_axis == 0 and row_stride < max(2 * row_bytes, SHORT_STRIDE):
            # The gaps are small, so one read takes all the rows.
            stretch = np.empty((1, (len(out) - 1) * row_stride + row_bytes), np.uint8)
            read_runs(stretch, [offset + region[0].start * row_stride])
            return np.ndarray(out.shape, dtype, stretch, strides=tuple(strides))
        run_axis = max(1, run_axis)
    elif run_axis and strides[run_axis - 1] <= tuning().page_bytes:
        # The runs lie close together, so whole stretches are read and then cut down.
        run = region[run_axis]
        widened = narrowed(region, run_axis, 0, shape[run_axis])
        unit = (1,) * run_axis + shape[run_axis:]
        stretch_shape = grow(unit, extent(widened), tuning().stretch_bytes // dtype.itemsize)
        for box in boxes(extent(widened), stretch_shape):
            stretch = read_box(read_runs, offset, shape, dtype, within(widened, box))
            wanted = narrowed(whole(stretch.shape), run_axis, run.start, run.stop)
            out[box[:run_axis]] = stretch[wanted]
        return out

    starts = _run_starts(offset, region, strides, run_axis)
    read_runs(out.reshape(len(starts), -1).view(np.uint8), starts)
    return out


def _run_starts(offset: int, region: Region, strides: list[int], run_axis: int) -> list[int]:
    """Return where in the file each contiguous run of a region starts."""
    # This avoids NumPy, whose calls hand over the GIL, which costs more than a short read.
    corner = sum(span.start * stride for span, stride in zip(region, strides, strict=True))
    starts = [offset + corner]
    for axis in range(run_axis):
        length = region[axis].stop - region[axis].start
        steps = range(0, length * strides[axis], strides[axis])
        starts = [start + step for start in starts for step in steps]
    return starts


def reserve(path: Path, size: int) -> Path:
    """Create a scratch file that tasks then fill in any order."""
    with writing(str(path)), path.open("wb") as file:
        file.truncate(size)
    return path


@contextmanager
def open_zip(path: AnyPath) -> Iterator[zipfile.ZipFile]:
    """Open a local or remote zip file for reading."""
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        yield archive


def stored_offset(path: AnyPath, entry: zipfile.ZipInfo) -> int:
    """Return where an uncompressed zip member's bytes start."""
    # The fixed part of its header ends in the lengths of two fields that follow it.
    header_end = entry.header_offset + ZIP_HEADER_BYTES
    lengths: Any = files.fetch(path, slice(header_end - 4, header_end))
    name_length, extra_length = struct.unpack("<HH", lengths)
    return header_end + name_length + extra_length
