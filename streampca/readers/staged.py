"""Chunks decoded to scratch space, where a run of rows can be read without the rest of its chunks."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from streampca.blocks import Array
from streampca.errors import reading, writing
from streampca.readers.chunks import chunk_region
from streampca.readers.raw import read_box
from streampca.source import Read, Region, StoredArray, with_item, without_item


@dataclass(frozen=True, kw_only=True, eq=False)
class StagedArray(StoredArray):
    """One file with a slab for each column of the chunk grid: all its samples, samples first."""

    original: StoredArray
    axis: int
    file: Path

    @classmethod
    def of(cls, original: StoredArray, axis: int, file: Path) -> "StagedArray":
        return cls(
            label=original.label,
            shape=original.shape,
            dtype=original.dtype,
            markers=original.markers,
            original=original,
            axis=axis,
            file=file,
        )

    @property
    def grid(self) -> tuple[int, ...]:
        assert self.original.chunks is not None
        return tuple(-(-size // chunk) for size, chunk in zip(self.shape, self.original.chunks, strict=True))

    def write(self, chunks: range) -> int:
        """Decode these chunks, numbered in C order, into the file. Gives the number of absent ones."""
        slabs = {index: (offset, shape) for index, _, offset, shape in self._slabs()}
        absent = 0
        with self.original.open() as read, writing(str(self.file)), self.file.open("r+b") as file:
            for number in chunks:
                index = tuple(map(int, np.unravel_index(number, self.grid)))
                region = chunk_region(self.original, index)
                values, count = read(region)
                offset, shape = slabs[without_item(index, self.axis)]
                file.seek(offset + region[self.axis].start * math.prod(shape[1:]) * self.dtype.itemsize)
                file.write(np.ascontiguousarray(np.moveaxis(values, self.axis, 0), self.dtype).data)
                absent += count
                del values
        return absent

    @contextmanager
    def open(self) -> Iterator[Read]:
        slabs = list(self._slabs())

        def read(region: Region) -> tuple[Array, int]:
            rows, wanted = region[self.axis], without_item(region, self.axis)
            out = np.empty((rows.stop - rows.start, *without_item(self.shape, self.axis)), self.dtype)
            for _, features, offset, shape in slabs:
                box = (rows, *(slice(0, size) for size in shape[1:]))
                with reading(str(self.file)):
                    out[:, *features] = read_box(descriptor, offset, shape, self.dtype, box)
            return np.moveaxis(out[:, *wanted], 0, self.axis), 0

        with reading(str(self.file)):
            descriptor = os.open(self.file, os.O_RDONLY)
        try:
            yield read
        finally:
            os.close(descriptor)

    def _slabs(self) -> Iterator[tuple[tuple[int, ...], Region, int, tuple[int, ...]]]:
        """Each slab's place in the grid, its features, its offset in the file and its shape."""
        offset = 0
        for index in product(*map(range, without_item(self.grid, self.axis))):
            features = without_item(chunk_region(self.original, with_item(index, self.axis, 0)), self.axis)
            shape = (self.shape[self.axis], *(span.stop - span.start for span in features))
            yield index, features, offset, shape
            offset += math.prod(shape) * self.dtype.itemsize
