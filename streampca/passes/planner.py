"""Shapes and a budget in, sizes out. Nothing here touches data.

A *part* is one Dask task. It reads *blocks* of whole chunks, and computes on *tiles* cut from them.
A pass over columns is planned as a pass over the rows of the transpose.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product

from streampca.core.errors import BudgetError
from streampca.core.resources import Resources
from streampca.core.tuning import tuning
from streampca.core.units import MIB, format_bytes
from streampca.passes.geometry import Geometry

# Python and every library that a job loads. A constant, so that a plan is the same on every run.
INTERPRETER_BYTES = 112 * MIB
# BLAS's packing buffers, and what the allocator keeps of freed blocks.
THREAD_BYTES = 16 * MIB
CLIENT_BYTES = 80 * MIB  # an object store's client
NAME_BYTES = 256  # a feature's name, while it is read and matched
SMALLEST_TILE_ROWS = 128
LARGEST_PART_BYTES = 4096 * MIB
MOST_PARTS = 8192
# A sparse tile may hold this many times its share of the entries before it is cut short.
UNEVENNESS = 2
READ_AHEAD = 3  # blocks that each thread fetches from an object store while it computes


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
    """Return the fastest way to run a pass within the budget, or raise BudgetError.

    `fixed` sets the pass's tile rows and its number of parts.
    """
    cost = _with_libraries(geometry, cost, resources)
    by_rows = geometry.turned() if cost.by_columns else geometry
    least = math.inf
    for sizes in _candidates(by_rows, cost, resources, fixed):
        if sizes.memory <= resources.memory:
            return sizes
        least = min(least, sizes.memory)
    raise refusal(_main_cause(geometry, least), least, resources)


def largest_refusal(geometry: Geometry, costs: Iterable[Cost], resources: Resources) -> BudgetError | None:
    """Return the refusal of the pass that needs most memory, or None if passes of all these costs fit."""
    errors = []
    for cost in costs:
        try:
            choose_sizes(geometry, cost, resources)
        except BudgetError as error:
            errors.append(error)
    return max(errors, key=lambda error: error.needed, default=None)


def staging_threads(geometry: Geometry, cost: Cost, resources: Resources) -> int:
    """Return how many threads can copy to scratch space at once within the budget."""
    threads, _ = _staging(geometry, _with_libraries(geometry, cost, resources), resources)
    return threads


def refusal(cause: str, needed: float, resources: Resources) -> BudgetError:
    """Return the error for a job that needs `needed` bytes because of `cause`."""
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


def _main_cause(geometry: Geometry, needed: float) -> str:
    """Return the words for what takes most of the `needed` bytes."""
    for_data = needed - INTERPRETER_BYTES - THREAD_BYTES
    if 4 * geometry.chunk_bytes > for_data:  # a chunk is held twice, and that is over half
        return f"compressed chunks of {format_bytes(geometry.chunk_bytes)}"
    if 2 * geometry.own_bytes > for_data:
        return f"{geometry.n_arrays} files"
    return f"{geometry.n_samples} samples of {geometry.n_features} features"


def _with_libraries(geometry: Geometry, cost: Cost, resources: Resources) -> Cost:
    """Return `cost` with what the readers' libraries and the inputs' labels hold throughout."""
    shared = cost.shared + geometry.library_bytes + geometry.own_bytes
    if geometry.is_remote or resources.writes_remotely:
        shared += CLIENT_BYTES
    if geometry.is_named:
        shared += NAME_BYTES * geometry.n_features
    return replace(cost, shared=shared)


def _candidates(
    geometry: Geometry, cost: Cost, resources: Resources, fixed: tuple[int, int] | None
) -> Iterator[Sizes]:
    """Yield the ways to run a pass, from fastest to leanest.

    They give up spare parts first, then large tiles, then threads.
    """
    total_bytes = geometry.n_samples * geometry.row_bytes
    tile_lengths = _tile_lengths(geometry, cost, resources)
    smallest_part = tuning().smallest_part_bytes
    useful_parts = max(1, min(total_bytes // smallest_part, geometry.n_samples // cost.tile_rows))
    most_row_entries = min(geometry.n_features, UNEVENNESS * geometry.row_entries)
    may_keep = cost.repeats and resources.is_local and (geometry.chunk_bytes or geometry.density)

    for staged, threads in _routes(geometry, resources, min(resources.threads, useful_parts)):
        part_counts = _part_counts(geometry, cost, threads * resources.processes, useful_parts)
        staging_peak = _staging(geometry, cost, resources)[1] if staged else 0
        for tile_rows, parts in product(tile_lengths, part_counts):
            if fixed:
                tile_rows, parts = fixed
            elif geometry.is_lazy and _reads_source(geometry, staged):
                # A lazy array's part is in memory all at once, so it holds only a few tiles.
                part_bytes = max(geometry.band_bytes, 8 * tile_rows * geometry.row_bytes)
                parts = math.ceil(total_bytes / part_bytes)
            memory = max(staging_peak, _peak(geometry, cost, threads, tile_rows, parts, staged))
            sizes = Sizes(
                threads, tile_rows, parts, staged, memory, tile_entries=tile_rows * most_row_entries
            )
            if may_keep:
                yield replace(sizes, kept=True, memory=memory + tuning().kept_growth * total_bytes)
            yield sizes


def _tile_lengths(geometry: Geometry, cost: Cost, resources: Resources) -> list[int]:
    """Return the numbers of rows that a tile may have, best first."""
    # Each tile holds the GIL for a fixed time, so more threads need larger tiles.
    tile_bytes = tuning().tile_bytes * min(4, max(1, resources.threads // 2))
    cached_rows = tile_bytes // max(geometry.row_bytes, cost.per_row // 2)
    best = min(geometry.n_samples, max(cost.tile_rows, cached_rows))
    least = min(best, SMALLEST_TILE_ROWS if cost.tile_rows > SMALLEST_TILE_ROWS else 1)
    if geometry.density is not None:  # each sparse tile costs as much as a few rows would if they were dense
        least = max(least, best // 8)
    return list(_halvings(best, least))


def _part_counts(geometry: Geometry, cost: Cost, slots: int, useful_parts: int) -> list[int]:
    """Return the numbers of parts that a pass may have, best first, if `slots` of them run at once."""
    total_bytes = geometry.n_samples * geometry.row_bytes
    # Spare parts even out the threads' speeds, and bound what a lost worker repeats.
    spare_rounds = min(
        tuning().parts_per_thread, useful_parts // slots, geometry.n_samples // (cost.part_rows * slots)
    )
    needed_rounds = math.ceil(total_bytes / (LARGEST_PART_BYTES * slots))
    most_parts = min(useful_parts, max(slots, MOST_PARTS))
    return [min(slots * rounds, most_parts) for rounds in _halvings(max(spare_rounds, needed_rounds), 1)]


def _routes(geometry: Geometry, resources: Resources, threads: int) -> list[tuple[bool, int]]:
    """Return pairs of whether to stage and how many threads to use, best first."""
    thread_counts = range(threads, 0, -1)
    direct = [(False, count) for count in thread_counts]
    staged = [(True, count) for count in thread_counts]
    if geometry.must_stage:
        return staged
    if not geometry.chunk_bytes or (geometry.is_lazy and geometry.density is not None):
        return direct
    if tuning().prefers_staging:
        return staged

    total_bytes = geometry.n_samples * geometry.row_bytes
    box_bytes = max(geometry.chunk_bytes, tuning().box_bytes)
    # One thread would decode most of the data alone.
    is_one_band = geometry.band_bytes > max(total_bytes // threads, 4 * box_bytes)
    if is_one_band and total_bytes <= resources.spare_disk and not geometry.is_lazy:
        return staged + direct
    return direct + staged


def _reads_source(geometry: Geometry, staged: bool) -> bool:
    """Tell whether a pass reads the arrays themselves. Lazy sparse ones are never copied to scratch space."""
    return not staged or (geometry.is_lazy and geometry.density is not None)


def _staging(geometry: Geometry, cost: Cost, resources: Resources) -> tuple[int, int]:
    """Return the threads and the peak memory of the copy to scratch space."""
    box_bytes = max(geometry.chunk_bytes, tuning().box_bytes)
    # A chunk is held both encoded and decoded.
    per_thread = THREAD_BYTES + geometry.staging_reader_bytes + 2 * box_bytes
    if geometry.is_remote:
        per_thread += 2 * max(geometry.chunk_bytes, tuning().request_bytes)
    if geometry.chunk_bytes < tuning().box_bytes:
        per_thread += geometry.chunk_bytes

    held = INTERPRETER_BYTES + cost.shared
    threads = max(1, min(resources.threads, (resources.memory - held) // per_thread))
    return threads, held + threads * per_thread


def _peak(geometry: Geometry, cost: Cost, threads: int, tile_rows: int, parts: int, staged: bool) -> int:
    """Return the projected peak memory of a pass in each process."""
    computing = tile_rows * cost.per_row + cost.per_thread
    if geometry.density is not None and not cost.takes_sparse:
        computing += tile_rows * geometry.n_features * geometry.itemsize  # the tile, made dense
    per_thread = _reading_bytes(geometry, tile_rows, staged) + computing

    # In a merge tree each running part keeps at most one result waiting on each level.
    levels = math.ceil(math.log2(parts))
    waiting = max(0, min(parts - threads, threads * levels))
    during = threads * per_thread + waiting * cost.per_result
    return INTERPRETER_BYTES + threads * THREAD_BYTES + cost.shared + max(during, cost.finish)


def _reading_bytes(geometry: Geometry, tile_rows: int, staged: bool) -> int:
    """Return the memory that one thread takes to read blocks and cut them into tiles."""
    tile_bytes = tile_rows * geometry.row_bytes
    if geometry.density is not None:
        tile_bytes *= UNEVENNESS
    # A tile may be a copy, to join short files or to put samples first, and then to unpack or mask it.
    copies = 3 * tile_bytes if geometry.is_coded else tile_bytes
    if not _reads_source(geometry, staged):
        return tile_bytes + copies  # a block from scratch space is one tile

    block = max(tile_bytes, geometry.band_bytes)
    if geometry.is_lazy:
        decoding = 0
        block = 4 * max(block, 4 * tile_bytes)  # a whole part, and what its tasks hold to make it
    else:
        # A chunk is held both encoded and decoded.
        decoding = max(2 * geometry.chunk_bytes, geometry.reader_bytes)
        if geometry.density is not None:
            decoding *= 3  # for the values, the indices and the pointers
    if geometry.is_remote:
        # Each request in flight holds its answer twice, and the decoded chunk.
        request = max(block, tuning().request_bytes) + 2 * max(geometry.chunk_bytes, tuning().request_bytes)
        block += READ_AHEAD * request
    return decoding + block + copies


def _halvings(start: int, least: int) -> Iterator[int]:
    """Yield `start`, its half, its quarter and so on while they exceed `least`, and then `least`."""
    while start > least:
        yield start
        start //= 2
    yield least
