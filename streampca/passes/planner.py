"""Shapes and a budget in, sizes out. Nothing here touches data.

A *part* is one Dask task. It reads *blocks* of whole chunks, and computes on *tiles* cut from them.
A pass over columns is planned as a pass over the rows of the transpose.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from streampca.core.errors import BudgetError
from streampca.core.resources import Resources
from streampca.core.tiles import float_type
from streampca.core.units import MIB, format_bytes
from streampca.dataset.source import Source
from streampca.dataset.stored_array import REQUEST_BYTES

# Python and every library that a job loads. A constant, so that a plan is the same on every run.
INTERPRETER_BYTES = 112 * MIB
# BLAS's packing buffers, and what the allocator keeps of freed blocks.
THREAD_BYTES = 16 * MIB
CLIENT_BYTES = 80 * MIB  # an object store's client
NAME_BYTES = 256  # a feature's name, while it is read and matched
TILE_BYTES = 2 * MIB
SMALLEST_TILE_ROWS = 128
SMALLEST_PART_BYTES = 4 * MIB
LARGEST_PART_BYTES = 4096 * MIB
PARTS_PER_THREAD = 8
MOST_PARTS = 8192
# Staging gathers small chunks into boxes of up to this size.
BOX_BYTES = 16 * MIB
# A sparse tile may hold this many times its share of the entries before it is cut short.
UNEVENNESS = 2
READ_AHEAD = 3  # blocks that each thread fetches from an object store while it computes
# Tiles that are kept for later passes may hold padding, or a wider dtype.
KEPT_GROWTH = 2


@dataclass(frozen=True)
class Geometry:
    """What the planner needs to know of a data set."""

    n_samples: int
    n_features: int
    itemsize: int
    chunk_bytes: int = 0
    band_bytes: int = 0  # of the chunks that must be decoded together to get whole rows
    column_band_bytes: int = 0  # the same for whole columns
    density: float | None = None  # the share of cells that sparse data store
    n_arrays: int = 1
    is_lazy: bool = False
    is_remote: bool = False
    is_named: bool = False
    is_coded: bool = False  # packed, or with fill values
    is_reordered: bool = False  # some features are out of place, so only whole rows can be read
    must_stage: bool = False  # whatever the budget
    must_stage_columns: bool = False
    own_bytes: int = 0  # see StoredArray for these four
    library_bytes: int = 0
    reader_bytes: int = 0
    staging_reader_bytes: int = 0

    @classmethod
    def of(cls, source: Source) -> "Geometry":
        axis, arrays = source.layout.sample_axis, source.arrays
        itemsize = (float_type(source.dtype) if source.is_sparse else source.dtype).itemsize
        n_features = max(math.prod(array.shape) // array.shape[axis] for array in arrays)
        bands = [
            1 if array.is_sequential and not axis else min(array.chunks[axis], array.shape[axis])
            for array in arrays
            if array.chunks
        ]
        entries = sum(array.n_stored or 0 for array in arrays)
        density = entries / sum(math.prod(array.shape) for array in arrays) if source.is_sparse else None
        cell_bytes = itemsize if density is None else density * (itemsize + 4)
        return cls(
            source.n_samples,
            n_features,
            itemsize,
            chunk_bytes=max(array.chunk_bytes for array in arrays),
            band_bytes=int(max(bands, default=0) * n_features * cell_bytes),
            column_band_bytes=int(
                bool(bands) * math.prod(source.column_unit) * source.n_samples * cell_bytes
            ),
            density=density,
            n_arrays=len(arrays),
            is_lazy=any(array.is_lazy for array in arrays),
            is_remote=any(array.is_remote for array in arrays),
            is_named=source.feature_names is not None,
            is_coded=any(array.packing for array in arrays),
            is_reordered=any(array.selection is not None for array in arrays),
            must_stage=not all(array.streams_along(axis) for array in arrays),
            must_stage_columns=not all(array.streams_along(source.feature_axis) for array in arrays),
            own_bytes=sum(array.own_bytes for array in arrays),
            library_bytes=max(array.library_bytes for array in arrays),
            reader_bytes=max(array.reader_bytes(is_staging=False) for array in arrays),
            staging_reader_bytes=max(array.reader_bytes(is_staging=True) for array in arrays),
        )

    @property
    def row_entries(self) -> int:
        return self.n_features if self.density is None else max(1, math.ceil(self.density * self.n_features))

    @property
    def row_bytes(self) -> int:
        if self.density is None:
            return self.n_features * self.itemsize
        return self.row_entries * (self.itemsize + 8) + 8

    def turned(self) -> "Geometry":
        return replace(
            self,
            n_samples=self.n_features,
            n_features=self.n_samples,
            band_bytes=self.column_band_bytes,
            column_band_bytes=self.band_bytes,
            must_stage=self.must_stage_columns,
            must_stage_columns=self.must_stage,
            reader_bytes=self.staging_reader_bytes * self.n_arrays,
        )


@dataclass(frozen=True)
class Cost:
    """How a pass's arithmetic takes its tiles, and the memory that it needs, in bytes."""

    per_row: int  # for each row of a tile
    per_thread: int = 0
    per_result: int = 0  # a finished part that waits to be merged
    shared: int = 0  # held throughout
    finish: int = 0  # after the pass
    tile_rows: int = 1  # below this the arithmetic slows down
    part_rows: int = 1  # below this, starting and merging a part takes a noticeable share
    by_columns: bool = False  # then "row" above means column
    takes_sparse: bool = False  # or else sparse tiles are made dense
    repeats: bool = False  # many such passes follow each other


@dataclass(frozen=True)
class Sizes:
    """How one pass runs."""

    threads: int  # in each process
    tile_rows: int
    parts: int
    staged: bool  # chunks are first decoded to scratch space
    memory: int  # the projected peak in each process
    kept: bool = False  # tiles stay in memory for the next pass
    tile_entries: int = 0  # the most that a sparse tile of several rows stores


def choose_sizes(
    geometry: Geometry, cost: Cost, resources: Resources, fixed: tuple[int, int] | None = None
) -> Sizes:
    """The fastest way to run a pass within the budget. `fixed` sets its tile rows and parts."""
    cost, least = _with_libraries(geometry, cost, resources), math.inf
    for sizes in _candidates(geometry.turned() if cost.by_columns else geometry, cost, resources, fixed):
        if sizes.memory <= resources.memory:
            return sizes
        least = min(least, sizes.memory)
    if 4 * geometry.chunk_bytes > least - INTERPRETER_BYTES - THREAD_BYTES:
        cause = f"compressed chunks of {format_bytes(geometry.chunk_bytes)}"
    elif 2 * geometry.own_bytes > least - INTERPRETER_BYTES - THREAD_BYTES:
        cause = f"{geometry.n_arrays} files"
    else:
        cause = f"{geometry.n_samples} samples of {geometry.n_features} features"
    raise refusal(cause, least, resources)


def largest_refusal(geometry: Geometry, costs: Iterable[Cost], resources: Resources) -> BudgetError | None:
    errors = []
    for cost in costs:
        try:
            choose_sizes(geometry, cost, resources)
        except BudgetError as error:
            errors.append(error)
    return max(errors, key=lambda error: error.needed, default=None)


def staging_threads(geometry: Geometry, cost: Cost, resources: Resources) -> int:
    return _staging(geometry, _with_libraries(geometry, cost, resources), resources)[0]


def _with_libraries(geometry: Geometry, cost: Cost, resources: Resources) -> Cost:
    libraries = geometry.library_bytes + CLIENT_BYTES * (geometry.is_remote or resources.writes_remotely)
    labels = geometry.own_bytes + NAME_BYTES * geometry.n_features * geometry.is_named
    return replace(cost, shared=cost.shared + libraries + labels)


def refusal(cause: str, needed: float, resources: Resources) -> BudgetError:
    remedy = f"Run it with --memory {format_bytes(needed)} or more."
    if needed > resources.limit:
        remedy = (
            f"The limit here is {format_bytes(resources.limit)}, so it needs a larger machine or allocation."
        )
    return BudgetError(
        f"With {cause} this job needs {format_bytes(needed)} of memory, but may use "
        f"{format_bytes(resources.memory)}. {remedy}",
        needed,
    )


def _candidates(
    geometry: Geometry, cost: Cost, resources: Resources, fixed: tuple[int, int] | None
) -> Iterator[Sizes]:
    """From fastest to leanest: give up spare parts, then large tiles, then threads."""
    n_samples = geometry.n_samples
    total_bytes = n_samples * geometry.row_bytes
    # Each tile holds the GIL for a fixed time, so more threads need larger tiles.
    tile_bytes = TILE_BYTES * min(4, max(1, resources.threads // 2))
    cached_rows = tile_bytes // max(geometry.row_bytes, cost.per_row // 2)
    best_tile = min(n_samples, max(cost.tile_rows, cached_rows))
    least_tile = min(best_tile, SMALLEST_TILE_ROWS if cost.tile_rows > SMALLEST_TILE_ROWS else 1)
    if geometry.density is not None:  # each sparse tile costs as much as a few rows would if they were dense
        least_tile = max(least_tile, best_tile // 8)
    useful_parts = max(1, min(total_bytes // SMALLEST_PART_BYTES, n_samples // cost.tile_rows))
    for staged, threads in _routes(geometry, resources, min(resources.threads, useful_parts)):
        slots = threads * resources.processes
        # Spare parts even out the threads' speeds, and bound what a lost worker repeats.
        rounds = max(
            min(PARTS_PER_THREAD, useful_parts // slots, n_samples // (cost.part_rows * slots)),
            math.ceil(total_bytes / (LARGEST_PART_BYTES * slots)),
        )
        staging = _staging(geometry, cost, resources)[1] if staged else 0
        for tile_rows in _halvings(best_tile, least_tile):
            for parts in (slots * each for each in _halvings(rounds, 1)):
                parts = min(parts, useful_parts, max(slots, MOST_PARTS))
                if geometry.is_lazy and not (staged and geometry.density is None):
                    block_bytes = max(geometry.band_bytes, 8 * tile_rows * geometry.row_bytes)
                    parts = math.ceil(total_bytes / block_bytes)
                tile_rows, parts = fixed or (tile_rows, parts)
                memory = max(staging, _peak(geometry, cost, threads, tile_rows, parts, staged))
                entries = tile_rows * min(geometry.n_features, UNEVENNESS * geometry.row_entries)
                sizes = Sizes(threads, tile_rows, parts, staged, memory, tile_entries=entries)
                if cost.repeats and resources.is_local and (geometry.chunk_bytes or geometry.density):
                    yield replace(sizes, kept=True, memory=memory + KEPT_GROWTH * total_bytes)
                yield sizes


def _routes(geometry: Geometry, resources: Resources, threads: int) -> list[tuple[bool, int]]:
    """Whether to stage, and how many threads to use, best first."""
    direct, staged = ([(each, count) for count in range(threads, 0, -1)] for each in (False, True))
    if geometry.must_stage:
        return staged
    if not geometry.chunk_bytes or (geometry.is_lazy and geometry.density is not None):
        return direct
    total_bytes = geometry.n_samples * geometry.row_bytes
    # One thread would decode most of the data alone.
    is_one_band = geometry.band_bytes > max(total_bytes // threads, 4 * geometry.chunk_bytes, 4 * BOX_BYTES)
    if is_one_band and total_bytes <= resources.spare_disk and not geometry.is_lazy:
        return staged + direct
    return direct + staged


def _staging(geometry: Geometry, cost: Cost, resources: Resources) -> tuple[int, int]:
    """Its threads and its peak. A chunk is held both encoded and decoded."""
    per_thread = THREAD_BYTES + geometry.staging_reader_bytes + 2 * max(geometry.chunk_bytes, BOX_BYTES)
    per_thread += 2 * max(geometry.chunk_bytes, REQUEST_BYTES) * geometry.is_remote
    per_thread += geometry.chunk_bytes if geometry.chunk_bytes < BOX_BYTES else 0
    threads = max(
        1, min(resources.threads, (resources.memory - INTERPRETER_BYTES - cost.shared) // per_thread)
    )
    return threads, INTERPRETER_BYTES + cost.shared + threads * per_thread


def _peak(geometry: Geometry, cost: Cost, threads: int, tile_rows: int, parts: int, staged: bool) -> int:
    tile_bytes = tile_rows * geometry.row_bytes
    is_direct = not staged or (geometry.is_lazy and geometry.density is not None)
    # A chunk is held both encoded and decoded.
    decoding = (
        max(2 * geometry.chunk_bytes, geometry.reader_bytes) if is_direct and not geometry.is_lazy else 0
    )
    computing = tile_rows * cost.per_row + cost.per_thread
    if geometry.density is not None:
        tile_bytes *= UNEVENNESS
        decoding *= 3  # for each of the three arrays
        computing += 0 if cost.takes_sparse else tile_rows * geometry.n_features * geometry.itemsize
    block = max(tile_bytes, geometry.band_bytes) if is_direct else tile_bytes
    if geometry.is_lazy and is_direct:
        block = 4 * max(block, 4 * tile_bytes)
    if geometry.is_remote and is_direct:
        # Each request in flight holds its answer twice, and the decoded chunk.
        block = (
            READ_AHEAD * (max(block, REQUEST_BYTES) + 2 * max(geometry.chunk_bytes, REQUEST_BYTES)) + block
        )
    # A tile may be a copy, to join short files or to put samples first, and then to unpack or mask it.
    per_thread = decoding + block + (3 if geometry.is_coded else 1) * tile_bytes + computing
    # In a merge tree each running part keeps at most one result waiting on each level.
    waiting = max(0, min(parts - threads, threads * math.ceil(math.log2(parts))))
    during = threads * per_thread + waiting * cost.per_result
    return INTERPRETER_BYTES + threads * THREAD_BYTES + cost.shared + max(during, cost.finish)


def _halvings(start: int, least: int) -> Iterator[int]:
    while start > least:
        yield start
        start //= 2
    yield least
