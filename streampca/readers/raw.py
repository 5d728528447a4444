"""Uncompressed values at a known place in a file. They are read, since mapped pages count as resident."""

import os
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streampca.blocks import Array
from streampca.errors import InputError, reading, writing
from streampca.regions import Region, extent
from streampca.stored import Read, StoredArray


@dataclass(frozen=True, kw_only=True, eq=False)
class RawArray(StoredArray):
    file: Path
    offset: int
    is_fortran: bool = False

    def __post_init__(self) -> None:
        size, expected = self.file.stat().st_size, self.offset + self.nbytes
        if size < expected and not self.dtype.hasobject:
            raise InputError(
                f"{self.label} is truncated: it has {size} bytes, but shape {self.shape} needs "
                f"{expected}. Copy or write it again."
            )

    @contextmanager
    def open(self) -> Iterator[Read]:
        order = -1 if self.is_fortran else 1

        def read(region: Region) -> tuple[Array, int]:
            with reading(self.label):
                box = read_box(file.fileno(), self.offset, self.shape[::order], self.dtype, region[::order])
            return box.T if self.is_fortran else box, 0

        with reading(self.label):
            file = self.file.open("rb", buffering=0)
        with file:
            yield read


def read_box(
    descriptor: int, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], region: Region
) -> Array:
    """A region of the C-ordered array at `offset`, with one system call for each contiguous run."""
    out = np.empty(extent(region), dtype)
    if not out.size:
        return out
    # A run covers the last partial axis and all after it.
    run_axis = max((axis for axis, size in enumerate(shape) if out.shape[axis] != size), default=0)
    starts = np.zeros(1, np.int64)
    for axis, span in enumerate(region):
        stop = span.stop if axis < run_axis else span.start + 1
        starts = np.add.outer(starts * shape[axis], np.arange(span.start, stop)).reshape(-1)
    runs = out.reshape(len(starts), -1).view(np.uint8)
    length = runs.shape[1]
    for run, start in zip(runs, (offset + starts * dtype.itemsize).tolist(), strict=True):
        if os.preadv(descriptor, [run.data], start) != length:
            read_exactly(descriptor, run, start)
    return out


def read_exactly(descriptor: int, out: Array, offset: int) -> None:
    done = 0
    while done < len(out):
        count = os.preadv(descriptor, [out[done:].data], offset + done)
        if not count:
            raise EOFError(f"the file ends at byte {offset + done}")
        done += count


def reserve(path: Path, size: int) -> Path:
    """Create a scratch file that tasks then fill in any order."""
    with writing(str(path)), path.open("wb") as file:
        file.truncate(size)
    return path


def stored_offset(path: Path, entry: zipfile.ZipInfo) -> int:
    """Where an uncompressed zip member's bytes start."""
    # Its local header is 30 bytes, ending in the lengths of two fields that follow it.
    with path.open("rb") as file:
        file.seek(entry.header_offset + 26)
        return entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
