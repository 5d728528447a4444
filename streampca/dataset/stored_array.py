"""One array in some format: how to read its values, and what that takes."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.regions import Region, narrowed, whole
from streampca.core.remote import RemotePath
from streampca.core.tiles import Array, Tile
from streampca.core.units import KIB
from streampca.dataset.coordinates import PIECE_ROWS
from streampca.dataset.description import ArrayDescription

ARRAY_BYTES = 7 * KIB  # to describe one array, and as much again for its labels
COLUMN_BYTES = 32  # to describe one column of a table
# An array beyond either of these is taken for damaged.
MOST_BYTES = 2**56
MOST_PIECES = 2**40  # pieces are chunks, or positions along an axis

# Gives a region's values, which the caller must not change, and the number of absent chunks in it.
Read = Callable[[Region], tuple[Tile, int]]


@dataclass(frozen=True)
class Origin:
    """The input that an array was opened from."""

    path: AnyPath  # resolved
    member: str  # what tells the array from the input's others
    marks: tuple[str, ...] | None  # of writing, from before it was opened; None unless it is a file on disk

    @property
    def location(self) -> str:
        return f"{self.path}{self.member}"


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredArray(ArrayDescription):
    """An array whose regions can be read. It holds no open handle, so it can travel to a worker."""

    chunks: tuple[int, ...] | None = None  # the unit of decoding; None where any region reads at its own cost
    paths: tuple[AnyPath, ...] = ()  # what no output may touch
    origin: Origin | None = None  # None for a Python object

    # A lazy array's rows come from tasks, a whole part at a time.
    is_lazy = False
    # A sequential one is decoded as a stream along its first axis, so its reader keeps its place.
    is_sequential = False
    # What its format's library takes, beyond what every job loads.
    library_bytes = 0

    @property
    def fills_cores(self) -> bool:
        """Tell whether its library's own threads do most of a pass's work, which BLAS's would hinder."""
        return False

    @property
    def own_bytes(self) -> int:
        """Return the memory that its description takes, with its place in a pass and in a ledger."""
        if self.is_table:
            return 2 * ARRAY_BYTES + COLUMN_BYTES * self.shape[-1]
        return 2 * ARRAY_BYTES if self.dimensions else ARRAY_BYTES

    def check_size(self) -> None:
        """Refuse a shape that no storage could hold.

        Absent chunks read as a fill value, so a job on a damaged shape would otherwise never end.
        """
        n_chunks = 1
        for size, step in zip(self.shape, self.chunks or self.shape, strict=True):
            if step:
                n_chunks *= -(-size // step)  # rounded up
        if self.nbytes > MOST_BYTES or max((n_chunks, *self.shape)) > MOST_PIECES:
            raise InputError(
                f"{self.label} claims the shape {self.shape}, which is beyond all storage. Is it damaged?"
            )

    def reader_bytes(self, is_staging: bool) -> int:
        """Return the memory that an open reader holds, beyond the chunks that it decodes."""
        return 0

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize if self.chunks else 0

    @property
    def n_stored(self) -> int | None:
        """Return the number of entries of a sparse array, or None for a dense one."""
        return None

    @property
    def is_remote(self) -> bool:
        return any(isinstance(path, RemotePath) for path in self.paths)

    def settled(self, axis: int, rows: int) -> tuple[int, str | None]:
        """Return how many of the first `rows` lie in files that an append leaves alone, and their stamp."""
        return 0, None

    def open(self) -> AbstractContextManager[Read]:
        """Return a context manager that gives a function to read regions with."""
        raise NotImplementedError

    def read_run(self, axis: int, start: int, stop: int) -> Array:
        """Return the stored values from `start` to `stop` along `axis`, with that axis first."""
        with self.open() as read:
            values, _ = read(narrowed(whole(self.shape), axis, start, stop))
            return np.moveaxis(values, axis, 0)

    def read_blocks(self, start: int, stop: int) -> Iterator[Array]:
        """Yield the physical values in blocks along the first axis. The array's rows must be short."""
        step = max(1, PIECE_ROWS // max(1, math.prod(self.shape[1:])))
        if self.chunks:
            step += -step % self.chunks[0]  # up to whole chunks
        with self.computed().open() as read:
            for first in range(start, stop, step):
                values, _ = read(narrowed(whole(self.shape), 0, first, min(stop, first + step)))
                yield self.packing.decode(values) if self.packing else values

    def streams_along(self, axis: int) -> bool:
        """Tell whether, given enough memory, runs along `axis` can be read without a scratch copy."""
        return True

    def chunk_start(self, axis: int, row: int) -> int:
        """Return the last position up to `row` where reading can start without decoding a chunk twice."""
        return row - row % self.chunks[axis] if self.chunks else row

    def part_start(self, axis: int, row: int) -> int:
        """Return the last position up to `row` where a task of its own can start."""
        return self.chunk_start(axis, row)

    def uneven_edges(self) -> list[list[int]] | None:
        """Return where the chunks start and end along each axis, if `chunks` gives only the largest."""
        return None

    def computed(self) -> "StoredArray":
        """Return an array that can be opened, which for a lazy array means one in memory."""
        return self

    def graph(self) -> dict[Any, Any]:
        """Return the Dask tasks that `span` refers to."""
        return {}

    def span(self, region: Region, axis: int) -> Any:
        """Return a `Span`, or a Dask task that gives one, for reading `region` in runs along `axis`."""
        return Span(self, region)


@dataclass(frozen=True)
class Span:
    """One task's share of an array."""

    array: StoredArray
    region: Region
