"""Shapes and a budget in, sizes out. Nothing here touches data.

A *part* is one Dask task. It reads *blocks* of whole chunks, and computes on *tiles* cut from them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from streampca.errors import BudgetError
from streampca.resources import Resources
from streampca.source import Source
from streampca.units import MIB, format_bytes

# Python and every library that a job loads. A constant, so that a plan is the same on every run.
INTERPRETER_BYTES = 112 * MIB
# BLAS's packing buffers, and what the allocator keeps of freed blocks.
THREAD_BYTES = 16 * MIB
TILE_BYTES = 2 * MIB
SMALLEST_TILE_ROWS = 128
SMALLEST_PART_BYTES = 4 * MIB
LARGEST_PART_BYTES = 4096 * MIB
PARTS_PER_THREAD = 8
MOST_PARTS = 8192


@dataclass(frozen=True)
class Geometry:
    """What the planner needs to know of a data set."""

    n_samples: int
    n_features: int
    itemsize: int
    chunk_bytes: int = 0
    band_bytes: int = 0  # of the chunks that must be decoded together to get whole rows
    is_lazy: bool = False

    @classmethod
    def of(cls, source: Source) -> "Geometry":
        axis, n_features = source.layout.sample_axis, source.layout.n_features
        chunk_bytes = band_bytes = 0
        for array in source.arrays:
            if array.chunks:
                rows = min(array.chunks[axis], array.shape[axis])
                chunk_bytes = max(chunk_bytes, math.prod(array.chunks) * array.dtype.itemsize)
                band_bytes = max(band_bytes, rows * n_features * array.dtype.itemsize)
        is_lazy = any(array.is_lazy for array in source.arrays)
        return cls(source.n_samples, n_features, source.dtype.itemsize, chunk_bytes, band_bytes, is_lazy)

    @property
    def row_bytes(self) -> int:
        return self.n_features * self.itemsize


@dataclass(frozen=True)
class Cost:
    """The memory that a pass's arithmetic takes, in bytes."""

    per_row: int  # for each row of a tile
    per_thread: int = 0
    per_result: int = 0  # a finished part that waits to be merged
    shared: int = 0  # held throughout
    finish: int = 0  # after the pass
    tile_rows: int = 1  # below this the arithmetic slows down
    part_rows: int = 1  # below this, starting and merging a part takes a noticeable share


@dataclass(frozen=True)
class Sizes:
    """How one pass runs."""

    threads: int  # in each process
    tile_rows: int
    parts: int
    staged: bool  # chunks are first decoded to scratch space, since whole rows don't fit
    memory: int  # the projected peak in each process


def choose_sizes(geometry: Geometry, cost: Cost, resources: Resources) -> Sizes:
    """The fastest way to run a pass within the budget."""
    least = math.inf
    for sizes in _candidates(geometry, cost, resources):
        if sizes.memory <= resources.memory:
            return sizes
        least = min(least, sizes.memory)
    if 3 * geometry.chunk_bytes > least - INTERPRETER_BYTES - THREAD_BYTES - geometry.chunk_bytes:
        cause = f"chunks of {format_bytes(geometry.chunk_bytes)}"
    else:
        cause = f"{geometry.n_features} features"
    remedy = f"Run it with --memory {format_bytes(least)} or more."
    if least > resources.limit:
        remedy = (
            f"The limit here is {format_bytes(resources.limit)}, so it needs a larger machine or allocation."
        )
    raise BudgetError(
        f"With {cause} this job needs {format_bytes(least)} of memory, but may use "
        f"{format_bytes(resources.memory)}. {remedy}"
    )


def _candidates(geometry: Geometry, cost: Cost, resources: Resources) -> Iterator[Sizes]:
    """From fastest to leanest: give up spare parts, then large tiles, then threads, then direct reads."""
    n_samples = geometry.n_samples
    total_bytes = n_samples * geometry.row_bytes
    # Each tile holds the GIL for a fixed time, so more threads need larger tiles.
    tile_bytes = TILE_BYTES * min(4, max(1, resources.threads // 2))
    cached_rows = tile_bytes // max(geometry.row_bytes, cost.per_row // 2)
    best_tile = min(n_samples, max(cost.tile_rows, cached_rows))
    least_tile = min(best_tile, SMALLEST_TILE_ROWS if cost.tile_rows > 1 else 1)
    useful_parts = max(1, min(total_bytes // SMALLEST_PART_BYTES, n_samples // cost.tile_rows))
    can_stage = geometry.band_bytes > 0 and not geometry.is_lazy
    for staged in (False, True) if can_stage else (False,):
        for threads in range(min(resources.threads, useful_parts), 0, -1):
            slots = threads * resources.processes
            # Spare parts even out the threads' speeds, and bound what a lost worker repeats.
            rounds = max(
                min(PARTS_PER_THREAD, useful_parts // slots, n_samples // (cost.part_rows * slots)),
                math.ceil(total_bytes / (LARGEST_PART_BYTES * slots)),
            )
            for tile_rows in _halvings(best_tile, least_tile):
                for parts in (slots * each for each in _halvings(rounds, 1)):
                    parts = min(parts, useful_parts, max(slots, MOST_PARTS))
                    if geometry.is_lazy:
                        block_bytes = max(geometry.band_bytes, 8 * tile_rows * geometry.row_bytes)
                        parts = math.ceil(total_bytes / block_bytes)
                    memory = _peak(geometry, cost, threads, tile_rows, parts, staged)
                    yield Sizes(threads, tile_rows, parts, staged, memory)


def _peak(geometry: Geometry, cost: Cost, threads: int, tile_rows: int, parts: int, staged: bool) -> int:
    tile_bytes = tile_rows * geometry.row_bytes
    # A chunk is held both encoded and decoded.
    decoding = 2 * geometry.chunk_bytes
    block = tile_bytes if staged else max(tile_bytes, geometry.band_bytes)
    if geometry.is_lazy:
        block = 2 * max(block, 8 * tile_bytes)
    # A tile may be a copy, to join short files or to put samples first.
    computing = block + tile_bytes + tile_rows * cost.per_row + cost.per_thread
    per_thread = max(decoding + geometry.chunk_bytes, computing) if staged else decoding + computing
    # In a merge tree each running part keeps at most one result waiting on each level.
    waiting = max(0, min(parts - threads, threads * math.ceil(math.log2(parts))))
    during = threads * per_thread + waiting * cost.per_result
    return INTERPRETER_BYTES + threads * THREAD_BYTES + cost.shared + max(during, cost.finish)


def _halvings(start: int, least: int) -> Iterator[int]:
    while start > least:
        yield start
        start //= 2
    yield least
