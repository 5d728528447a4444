"""Chunks decoded to scratch space, where any region can be read without the rest of its chunks."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streampca.blocks import Array, as_dense, copy_into
from streampca.errors import reading, writing
from streampca.files import open_runs
from streampca.readers.chunks import ChunkIndex, Edges, chunk_reader, chunk_region
from streampca.readers.raw import read_box
from streampca.regions import Region, extent
from streampca.stored import Read, StoredArray


@dataclass(frozen=True, kw_only=True, eq=False)
class StagedArray(StoredArray):
    """One file that holds a grid of boxes in C order, each with its axes in `order`."""

    edges: Edges
    order: tuple[int, ...]  # of the axes within a box
    file: Path

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(len(each) - 1 for each in self.edges)

    def box(self, number: int) -> Region:
        return chunk_region(self.shape, self.edges, tuple(map(int, np.unravel_index(number, self.grid))))

    def write(self, box: Region, values: Array) -> None:
        values = as_dense(values).transpose(self.order)
        if not values.flags.c_contiguous:
            values = values.reshape(
                (len(values), -1)
                if values[0].flags.c_contiguous or values.ndim == 2
                else (-1, values.shape[-1])
            )
            copy_into(ordered := np.empty(values.shape, self.dtype), values)
            values = ordered
        with writing(str(self.file)), self.file.open("r+b") as file:
            file.seek(self._offset(box))
            file.write(np.ascontiguousarray(values, self.dtype).data)

    @contextmanager
    def open(self) -> Iterator[Read]:
        def as_stored(region: Region) -> Region:
            return tuple(region[axis] for axis in self.order)

        def load(index: ChunkIndex, region: Region) -> Array:
            box = chunk_region(self.shape, self.edges, index)
            shape = extent(as_stored(box))
            piece = read_box(runs, self._offset(box), shape, self.dtype, as_stored(region))
            return piece.transpose(np.argsort(self.order))

        with ExitStack() as cleanup:
            with reading(str(self.file)):
                runs = cleanup.enter_context(open_runs(self.file))
            yield chunk_reader(
                self, load, name_chunk=lambda index: f"in {self.file}", edges=self.edges, order=self.order
            )

    def _offset(self, box: Region) -> int:
        sizes = extent(box)
        return self.dtype.itemsize * sum(
            math.prod(sizes[:axis]) * span.start * math.prod(self.shape[axis + 1 :])
            for axis, span in enumerate(box)
        )
