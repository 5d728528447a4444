"""One array in some format: what a reader tells the rest of streampca."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.regions import Region, narrowed, whole
from streampca.core.remote import RemotePath
from streampca.core.tiles import Array, Tile
from streampca.core.units import KIB, MIB
from streampca.dataset.axes import is_horizontal
from streampca.dataset.coordinates import PIECE_ROWS, Attributes, Coordinate, Pieces
from streampca.dataset.packing import Packing

# Object stores are read in about this much at a time: in one request, or in several at once for small chunks.
REQUEST_BYTES = 4 * MIB
ARRAY_BYTES = 7 * KIB
MOST_BYTES, MOST_PIECES = 2**56, 2**40  # pieces are chunks, or positions along an axis

# Gives a region's values, which the caller must not change, and the number of absent chunks in it.
Read = Callable[[Region], tuple[Tile, int]]


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredArray:
    """It holds no open handle, so it can travel to a worker."""

    label: str  # how messages name it
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # as stored
    chunks: tuple[int, ...] | None = None  # the unit of decoding; None where any region reads at its own cost
    name: str | None = None
    dimensions: tuple[str, ...] | None = None
    sample_axis: int | None = None  # where its dimensions settle that, in place of the default
    packing: Packing | None = None
    attributes: Attributes = field(default_factory=dict)
    file_attributes: Attributes = field(default_factory=dict)
    coordinates: tuple[Coordinate, ...] = ()
    sample_weights: Pieces | None = None
    columns_used: str = ""  # what to tell the user of a table's columns
    selection: Array | None = None  # the features to take, where names show that they are out of place
    paths: tuple[AnyPath, ...] = ()  # what no output may touch
    origin: AnyPath | None = None  # the input that it was opened from, resolved; None for a Python object
    member: str = ""  # what its label adds to that input's
    opened_marks: tuple[str, ...] | None = None  # of that input before it was opened, if it is a file on disk

    # A lazy array's rows come from tasks, a whole part at a time.
    is_lazy = False
    # A sequential one is decoded as a stream along its first axis, so its reader keeps its place.
    is_sequential = False
    # What its format's library takes, beyond what every job loads.
    library_bytes = 0

    @property
    def fills_cores(self) -> bool:
        """Whether its library's own threads do most of a pass's work, which BLAS's would hinder."""
        return False

    @property
    def own_bytes(self) -> int:
        """What describing it takes, with its place in a pass and in a ledger."""
        is_labelled = self.is_table or bool(self.dimensions)
        return ARRAY_BYTES * (1 + is_labelled) + 32 * self.shape[-1] * self.is_table

    @property
    def is_table(self) -> bool:
        return bool(self.columns_used)

    @property
    def value_dtype(self) -> np.dtype[Any]:
        return self.packing.dtype if self.packing else self.dtype

    def check_size(self) -> None:
        """Absent chunks read as a fill value, so a job on a damaged shape would otherwise never end."""
        chunks = math.prod(
            -(-size // step) for size, step in zip(self.shape, self.chunks or self.shape, strict=True) if step
        )
        if self.nbytes > MOST_BYTES or max((chunks, *self.shape)) > MOST_PIECES:
            raise InputError(
                f"{self.label} claims the shape {self.shape}, which is beyond all storage. Is it damaged?"
            )

    def index(self, axis: int) -> Coordinate | None:
        return next((each for each in self.coordinates if each.name is None and each.axes == (axis,)), None)

    def feature_labels(self, sample_axis: int) -> Coordinate | None:
        """Return what names the features of a matrix: its index, or the ids of a table's rows."""
        if len(self.shape) != 2:
            return None
        if self.is_table and sample_axis == 1:
            ids = next((each for each in self.coordinates if each.axes == (0,)), None)
            # Numbers that merely count the rows are no names.
            return ids if ids and (ids.is_text or not _counts_up(ids.read())) else None
        index = self.index(1 - sample_axis)
        return index if index and index.is_text else None

    def feature_coordinates(self, sample_axis: int) -> list[Coordinate]:
        """Return those that hold for every sample, but for an index of names, which may be reordered."""
        names = self.index(1 - sample_axis) if len(self.shape) == 2 else None
        found = []
        for each in self.coordinates:
            if (each is names and each.is_text) or (self.selection is not None and each.axes):
                continue
            if sample_axis not in each.axes:
                found.append(each)
            elif each.axes[0] == sample_axis and (grid := _fixed_grid(each)):
                found.append(grid)
        return found

    def reader_bytes(self, is_staging: bool) -> int:
        """What an open reader holds, beyond the chunks that it decodes."""
        return 0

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

    def read_run(self, axis: int, start: int, stop: int) -> Array:
        """One run along `axis`, with that axis first."""
        with self.open() as read:
            return np.moveaxis(read(narrowed(whole(self.shape), axis, start, stop))[0], axis, 0)

    def read_blocks(self, start: int, stop: int) -> Iterator[Array]:
        """Physical values along the first axis, of an array with short rows."""
        step = max(1, PIECE_ROWS // max(1, math.prod(self.shape[1:])))
        if self.chunks:
            step += -step % self.chunks[0]
        with self.computed().open() as read:
            for first in range(start, stop, step):
                values, _ = read(narrowed(whole(self.shape), 0, first, min(stop, first + step)))
                yield self.packing.decode(values) if self.packing else values

    def streams_along(self, axis: int) -> bool:
        """Whether runs along `axis` can be read without a copy in scratch space, given enough memory."""
        return True

    def chunk_start(self, axis: int, row: int) -> int:
        """The last position up to `row` where reading can start without decoding a chunk twice."""
        return row - row % self.chunks[axis] if self.chunks else row

    def part_start(self, axis: int, row: int) -> int:
        """The same for a task of its own."""
        return self.chunk_start(axis, row)

    def uneven_edges(self) -> list[list[int]] | None:
        """Where the chunks start and end along each axis, if `chunks` gives only the largest."""
        return None

    def computed(self) -> "StoredArray":
        """One that can be opened, which for a lazy array means in memory."""
        return self

    def graph(self) -> dict[Any, Any]:
        """The Dask tasks that `span` refers to."""
        return {}

    def span(self, region: Region, axis: int) -> Any:
        """For a task that reads `region` in runs along `axis`: a `Span`, or a Dask task that gives one."""
        return Span(self, region)


def _counts_up(ids: Array) -> bool:
    return ids[0] in (0, 1) and bool((np.diff(ids) == 1).all())


def _fixed_grid(coordinate: Coordinate) -> Coordinate | None:
    """Return one step of a latitude or longitude that is stored again for each sample, as WRF does."""
    if len(coordinate.axes) < 2 or not is_horizontal(coordinate.name or "", coordinate.attributes):
        return None
    count = coordinate.shape[0]
    first, *others = (coordinate.read(row, row + 1)[0] for row in (0, count // 2, count - 1))
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        return None  # a nest that moves
    return Coordinate.of(coordinate.name, coordinate.axes[1:], first, coordinate.attributes)


@dataclass(frozen=True)
class Span:
    """One task's share of an array."""

    array: StoredArray
    region: Region
