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
        return tuple(len(each) - 1 for each in self.edges)

    def box(self, number: int) -> Region:
        return chunk_region(self.shape, self.edges, tuple(map(int, np.unravel_index(number, self.grid))))

    def write(self, number: int, values: Array) -> None:
        values = as_dense(values).transpose(self.order)
        if not values.flags.c_contiguous:
            values = values.reshape(
                (len(values), -1)
                if values[0].flags.c_contiguous or values.ndim == 2
                else (-1, values.shape[-1])
            )
            copy_into(ordered := np.empty(values.shape, self.dtype), values)
            values = ordered
        path, offset = self._place(number)
        with writing(str(path)), path.open("r+b") as file:
            file.seek(offset)
            file.write(np.ascontiguousarray(values, self.dtype).data)

    @contextmanager
    def open(self) -> Iterator[Read]:
        runs: dict[Path, ReadRuns] = {}
        known: dict[ChunkIndex, tuple[ReadRuns, int, Shape]] = {}
        inverse_order = np.argsort(self.order).tolist()

        def as_stored(region: Region) -> Region:
            return tuple(region[axis] for axis in self.order)

        def load(index: ChunkIndex, region: Region) -> Array:
            if index not in known:
                path, offset = self._place(int(np.ravel_multi_index(index, self.grid)))
                if path not in runs:
                    runs[path] = cleanup.enter_context(open_runs(path))
                known[index] = (
                    runs[path],
                    offset,
                    extent(as_stored(chunk_region(self.shape, self.edges, index))),
                )
            piece = read_box(*known[index], self.dtype, as_stored(region))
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
        """A box's file, and its offset there."""
        run = math.ceil(math.prod(self.grid) / len(self.files))
        first = number - number % run
        return self.files[number // run], self._offset(self.box(number)) - self._offset(self.box(first))

    def _offset(self, box: Region) -> int:
        sizes = extent(box)
        return self.dtype.itemsize * sum(
            math.prod(sizes[:axis]) * span.start * math.prod(self.shape[axis + 1 :])
            for axis, span in enumerate(box)
        )
