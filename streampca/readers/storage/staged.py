"""Chunks decoded to scratch space, where any region can be read without the rest of its chunks."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streampca.core.errors import writing
from streampca.core.files import ReadRuns, open_runs
from streampca.core.regions import Region, Shape, extent
from streampca.core.tiles import Array, as_dense, copy_into
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.storage.chunks import ChunkIndex, Edges, chunk_reader, chunk_region
from streampca.readers.storage.raw import read_box


@dataclass(frozen=True, kw_only=True, eq=False)
class StagedArray(StoredArray):
    """A grid of boxes in C order, each with its axes in `order`.

    They are dealt out to several files in runs, since a file takes one writer at a time.
    """

    edges: Edges
    order: tuple[int, ...]  # of the axes within a box
    files: tuple[Path, ...]

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of boxes along each axis."""
        return tuple(len(each) - 1 for each in self.edges)

    def box(self, number: int) -> Region:
        """Return the region that the box with this number covers."""
        index = tuple(map(int, np.unravel_index(number, self.grid)))
        return chunk_region(self.shape, self.edges, index)

    def write(self, number: int, values: Array) -> None:
        """Write the values of the box with this number to its place."""
        values = as_dense(values).transpose(self.order)
        if not values.flags.c_contiguous:
            # `copy_into` takes matrices, so the axes that still lie together in memory are merged.
            if values[0].flags.c_contiguous or values.ndim == 2:
                values = values.reshape((len(values), -1))
            else:
                values = values.reshape((-1, values.shape[-1]))
            ordered = np.empty(values.shape, self.dtype)
            copy_into(ordered, values)
            values = ordered

        path, offset = self._place(number)
        with writing(str(path)), path.open("r+b") as file:
            file.seek(offset)
            file.write(np.ascontiguousarray(values, self.dtype).data)

    @contextmanager
    def open(self) -> Iterator[Read]:
        open_files: dict[Path, ReadRuns] = {}
        located: dict[ChunkIndex, tuple[ReadRuns, int, Shape]] = {}
        inverse_order = np.argsort(self.order).tolist()

        def as_stored(region: Region) -> Region:
            return tuple(region[axis] for axis in self.order)

        def locate(index: ChunkIndex) -> tuple[ReadRuns, int, Shape]:
            """Return a box's open file, its offset there, and its shape as stored."""
            number = int(np.ravel_multi_index(index, self.grid))
            path, offset = self._place(number)
            if path not in open_files:
                open_files[path] = cleanup.enter_context(open_runs(path))
            box = chunk_region(self.shape, self.edges, index)
            return open_files[path], offset, extent(as_stored(box))

        def load(index: ChunkIndex, region: Region) -> Array:
            if index not in located:
                located[index] = locate(index)
            read_runs, offset, shape = located[index]
            piece = read_box(read_runs, offset, shape, self.dtype, as_stored(region))
            return piece.transpose(inverse_order)

        with ExitStack() as cleanup:
            yield chunk_reader(
                self,
                load,
                name_chunk=lambda index: f"in {self.files[0].parent}",
                edges=self.edges,
                order=self.order,
            )

    def _place(self, number: int) -> tuple[Path, int]:
        """Return a box's file, and its offset there."""
        boxes_per_file = math.ceil(math.prod(self.grid) / len(self.files))
        first_in_file = number - number % boxes_per_file
        offset = self._bytes_before(self.box(number)) - self._bytes_before(self.box(first_in_file))
        return self.files[number // boxes_per_file], offset

    def _bytes_before(self, box: Region) -> int:
        """Return the size of all the boxes that come before this one."""
        sizes = extent(box)
        cells = 0
        for axis, span in enumerate(box):
            # These boxes are level with this one along the earlier axes, and precede it along `axis`.
            cells += math.prod(sizes[:axis]) * span.start * math.prod(self.shape[axis + 1 :])
        return cells * self.dtype.itemsize
