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
    """Its own accumulator."""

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
    """Without end. Data that fit in the buffer are read once."""
    n_samples, length = passes.source.n_samples, max(1, buffer_rows // RUNS_PER_BUFFER)
    edges = passes.source.split(math.ceil(n_samples / length))
    if n_samples > buffer_rows and np.diff(edges).max() > 4 * length:  # the chunks are too long to mix
        passes.stage(cost)
        edges = [*range(0, n_samples, length), n_samples]
    runs, rows = np.array(list(pairwise(edges))), None
    while True:
        order = runs[random.permutation(len(runs))]
        buffers = np.cumsum(order[:, 1] - order[:, 0]) * math.ceil(n_samples / buffer_rows) // (n_samples + 1)
        for group in np.split(order, 1 + np.flatnonzero(np.diff(buffers))):
            if rows is None or n_samples > buffer_rows:
                rows = None
                found = passes.read_runs(cost, partial(_Rows, prepare), sorted(map(tuple, group.tolist())))
                assert found is not None
                rows = np.concatenate(found.pieces)
                del found
            for batch in (
                np.array_split(random.permutation(len(rows)), math.ceil(len(rows) / batch_rows))
                if len(rows)
                else ()
            ):
                yield rows[batch]
