"""One array in some format: what a reader tells the rest of streampca."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.blocks import Array, Tile
from streampca.files import Place
from streampca.regions import Region
from streampca.remote import RemotePath
from streampca.units import MIB

# Object stores are read in about this much at a time: in one request, or in several at once for small chunks.
REQUEST_BYTES = 4 * MIB

# Gives a region's values, which the caller must not change, and the number of absent chunks in it.
Read = Callable[[Region], tuple[Tile, int]]
# Gives the names of the positions `start` to `stop` along an axis.
Names = Callable[[int, int], list[str]]


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredArray:
    """It holds no open handle, so it can travel to a worker."""

    label: str  # how messages name it
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None = None  # the unit of decoding; None where any region reads at its own cost
    name: str | None = None
    dimensions: tuple[str, ...] | None = None
    orders: tuple[str, ...] = ()  # see Layout.orders; here for every axis
    names: tuple[Names | None, ...] = ()  # for both axes of a table
    selection: Array | None = None  # the features to take, where names show that they are out of place
    paths: tuple[Place, ...] = ()  # what no output may touch
    origin: Place | None = None  # the input that it was opened from, resolved; None for a Python object
    member: str = ""  # what its label adds to that input's
    markers: tuple[float, ...] = ()  # values that stand for "missing"

    # A lazy array's rows come from tasks, a whole part at a time.
    is_lazy = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize if self.chunks else 0

    @property
    def n_stored(self) -> int | None:
        """The number of entries of a sparse array, and None for a dense one."""
        return None

    @property
    def is_remote(self) -> bool:
        return any(isinstance(path, RemotePath) for path in self.paths)

    def settled(self, axis: int, rows: int) -> tuple[int, str | None]:
        """How many of the first `rows` lie in files that an append leaves alone, and those files' stamp."""
        return 0, None

    def open(self) -> AbstractContextManager[Read]:
        raise NotImplementedError

    def streams_along(self, axis: int) -> bool:
        """Whether runs along `axis` can be read without a copy in scratch space, given enough memory."""
        return True

    def chunk_start(self, axis: int, row: int) -> int:
        """The last position up to `row` where reading can start without decoding a chunk twice."""
        return row - row % self.chunks[axis] if self.chunks else row

    def graph(self) -> dict[Any, Any]:
        """The Dask tasks that `span` refers to."""
        return {}

    def span(self, region: Region, axis: int) -> Any:
        """For a task that reads `region` in runs along `axis`: a `Span`, or a Dask task that gives one."""
        return Span(self, region)


@dataclass(frozen=True)
class Span:
    """One task's share of an array."""

    array: StoredArray
    region: Region
