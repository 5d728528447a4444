"""Rows in random order, epoch after epoch, from a buffer that short runs of them fill."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from streampca.core.tiles import Array
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost

# So many runs from all over the data share a buffer, so that sorted data are mixed too.
RUNS_PER_BUFFER = 64

Prepare = Callable[[int, Array], Array]  # from a tile and its first row to the rows to keep


@dataclass
class _Rows:
    """The accumulator, and also the result, of a read that collects prepared rows."""

    prepare: Prepare | None
    pieces: list[Array] = field(default_factory=list)

    def add(self, first_row: int, tile: Array) -> None:
        assert self.prepare is not None
        self.pieces.append(self.prepare(first_row, tile))

    def finish(self) -> "_Rows":
        return _Rows(None, self.pieces)

    def merge(self, other: "_Rows") -> "_Rows":
        return _Rows(None, self.pieces + other.pieces)


def shuffled_batches(
    passes: Passes,
    cost: Cost,
    prepare: Prepare,
    buffer_rows: int,
    batch_rows: int,
    random: np.random.Generator,
) -> Iterator[Array]:
    """Yield batches of prepared rows without end. Data that fit in the buffer are read only once."""
    n_samples = passes.source.n_samples
    runs = _split_into_runs(passes, cost, buffer_rows)
    buffer = None
    while True:
        shuffled_runs = runs[random.permutation(len(runs))]
        for group in _group_by_buffer(shuffled_runs, n_samples, buffer_rows):
            if buffer is None or n_samples > buffer_rows:
                buffer = None  # the next one needs its room
                buffer = _read_buffer(passes, cost, prepare, group)
            if not len(buffer):
                continue
            n_batches = math.ceil(len(buffer) / batch_rows)
            for positions in np.array_split(random.permutation(len(buffer)), n_batches):
                yield buffer[positions]


def _split_into_runs(passes: Passes, cost: Cost, buffer_rows: int) -> Array:
    """Return the start and stop of each run of rows. Stage the source if its chunks are too long to mix."""
    n_samples = passes.source.n_samples
    run_length = max(1, buffer_rows // RUNS_PER_BUFFER)
    edges = passes.source.split(math.ceil(n_samples / run_length))
    if n_samples > buffer_rows and np.diff(edges).max() > 4 * run_length:
        passes.stage(cost)
        edges = [*range(0, n_samples, run_length), n_samples]
    return np.array(list(pairwise(edges)))


def _group_by_buffer(runs: Array, n_samples: int, buffer_rows: int) -> list[Array]:
    """Split `runs`, in their order, into groups of about equal size that each fill a buffer."""
    n_buffers = math.ceil(n_samples / buffer_rows)
    rows_so_far = np.cumsum(runs[:, 1] - runs[:, 0])
    buffer_numbers = rows_so_far * n_buffers // (n_samples + 1)
    return np.split(runs, 1 + np.flatnonzero(np.diff(buffer_numbers)))


def _read_buffer(passes: Passes, cost: Cost, prepare: Prepare, runs: Array) -> Array:
    """Return the prepared rows of `runs`, which are read in the order of the data."""
    ordered_runs = sorted((start, stop) for start, stop in runs.tolist())
    collected = passes.read_runs(cost, partial(_Rows, prepare), ordered_runs)
    assert collected is not None
    return np.concatenate(collected.pieces)
