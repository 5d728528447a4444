"""The sizes and thresholds that decide how a job is cut up and which route it takes.

They are no options for users. Tests lower them, so that small inputs are treated like large ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from streampca.core.units import MIB


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The values that source code reads from `tuning()`, at the moment when it needs them."""

    # Passes
    tile_bytes: int = 2 * MIB  # about what stays in a core's cache
    smallest_part_bytes: int = 4 * MIB
    parts_per_thread: int = 8
    kept_growth: int = 2  # tiles that are kept for later passes may hold padding, or a wider dtype
    merged_checkpoints: int = 8  # so many are replaced by one of their merge, which bounds their space
    prefers_staging: bool = False  # whether to copy chunks to scratch space even where they can be streamed
    box_bytes: int = 16 * MIB  # staging gathers small chunks into boxes of up to this size
    unpacked_cells: int = 2**16  # staging unpacks this many values at a time, so that they stay in cache

    # Readers
    request_bytes: int = 4 * MIB  # read from an object store at a time, in one request or in several at once
    large_chunk_bytes: int = 16 * MIB  # an uncompressed chunk above this size is read in pieces
    page_bytes: int = 4096  # runs that start this close are read in one go: a read costs more than the copy
    stretch_bytes: int = 2**19  # the most that is read in one go for such runs
    small_member_bytes: int = 16 * MIB  # a member of an NPZ file up to this size is read as one chunk
    batch_values: int = 2**19  # of a table, decoded at a time
    least_batch_rows: int = 256  # for each column, a batch has a fixed cost
    matrix_market_lines: int = 2**16  # that are parsed at a time
    small_sparse_bytes: int = 4 * MIB  # a matrix up to this size is regrouped in memory, not in scratch space
    regrouped_entries: int = 2**21  # in hand at once, unless the matrix is very large
    granules: int = 2**16  # entries are counted for this many runs of lines, whatever the matrix's size

    # Solvers and models
    preferred_solver: str | None = None  # the description of one that goes first, whatever its expected time
    at_once_values: int = 2**22  # the largest array in memory that is solved without a pass
    shortest_scatter_tile: int = 256  # in rows, for a scatter matrix or its triangular factor
    longest_scatter_tile: int = 8192
    loadings_tile_cells: int = 4_000_000  # twice this, in float32, is as much as the allocator reuses
    model_tile_rows: int = 256  # enough to pay for packing a model's weights
    single_least_products: int = 2**33  # float32 saves too little on smaller jobs to pay for its checks
    single_least_krylov_entries: int = 2**21  # likewise
    krylov_depths: tuple[int, ...] = (16, 8, 4, 2)  # blocks beside the tracked vectors, most memory first
    eigenvector_time: float = 0.15  # for a matrix's side cubed, in the units of `solvers/timing.py`

    # Stores
    store_chunk_bytes: int = 4 * MIB
    chunk_labels: int = 2**16
    index_chunk_records: int = 2**15
    retry_seconds: tuple[float, ...] = (0.2, 1, 4)  # between tries, on top of the waits of fsspec's client
    renew_seconds: float = 10  # between two renewals of a lease
    lease_seconds: float = 60  # after which a lease that wasn't renewed is free

    # Archives
    archive_chunk_values: int = 2**19
    wide_archive_chunk_values: int = 2**21  # where a chunk needs more rows to pay for reading the basis
    archive_shard_values: int = 2**22
    trial_values: int = 2**20  # in the sample on which recipes are compared

    # Scheduled jobs
    group_rows_per_feature: int = 16  # fill a group, whose summary then takes 1/8 of their size in float32
    bundled_groups: int = 10
    most_sorted_rows: int = 2**22  # whose records are sorted at a time, to look them up in the row index
    most_index_runs: int = 16  # more are merged first, since a chunk of each is held while they are read


_in_force = Tuning()


def tuning() -> Tuning:
    """Return the values in force in this process."""
    return _in_force


@contextmanager
def tuned(**changes: Any) -> Iterator[None]:
    """Change some values for the length of a `with` block, in all threads but in no other process."""
    global _in_force
    before = _in_force
    _in_force = replace(before, **changes)
    try:
        yield
    finally:
        _in_force = before
