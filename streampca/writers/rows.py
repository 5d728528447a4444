"""A pass that writes something for each of its rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from streampca.core.tiles import Array, Scratch, Tile
from streampca.dataset.row_filter import RowFilter
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.stats.digests import Digests, Hasher
from streampca.stores.arrays import Leftovers, OutputArray, RowWriter

Step = Callable[[int, Tile, Scratch], Array]  # from a tile and its first row to the rows to write
Hashers = Callable[[], Hasher] | None


@dataclass(frozen=True)
class Mapped:
    """The result of writing some parts' rows, with the digests of the rows that were read."""

    leftovers: Leftovers
    digests: Digests


def write_rows(
    passes: Passes,
    label: str,
    cost: Cost,
    target: OutputArray,
    step: Step | None = None,
    hashers: Hashers = None,
    kept: RowFilter | None = None,
) -> Mapped:
    """Write the result of `step` for each row, or for the `kept` ones. Without a step, write the rows.

    `cost` is that of `step` alone. The caller finishes `target`.
    """
    target.create()
    total_cost = writing_cost(cost, target.chunk_rows, target.row_bytes)
    start = partial(_Mapper, step, target, hashers, kept)
    while True:
        mapped = passes.reduce(label, total_cost, start, sink=_Sink(target))
        assert mapped is not None
        target.complete(mapped.leftovers)
        if not (passes.checkpoints.is_resumed and target.lacks_chunks()):
            return mapped
        passes.checkpoints.forget()  # a purge or a restore has removed what they vouch for


def writing_cost(cost: Cost, chunk_rows: int, row_bytes: int) -> Cost:
    """Return `cost` with the memory added that it takes to write chunks of this size."""
    chunk_bytes = chunk_rows * row_bytes
    return replace(
        cost,
        per_row=cost.per_row + row_bytes,
        per_thread=cost.per_thread + 4 * chunk_bytes,
        per_result=2 * chunk_bytes,
        part_rows=max(cost.part_rows, 4 * chunk_rows),
    )


@dataclass(frozen=True)
class _Sink:
    """The merging of a pass's parts, which writes the chunks that neighbours share."""

    target: OutputArray

    def merge(self, left: Mapped, right: Mapped) -> Mapped:
        leftovers = self.target.join(left.leftovers, right.leftovers)
        return Mapped(leftovers, left.digests.merge(right.digests))

    def settle(self, result: Mapped) -> Mapped:
        """Make the chunks of `result` durable, so that a checkpoint may vouch for them."""
        return replace(result, leftovers=self.target.flush(result.leftovers))


class _Mapper:
    """The accumulator that transforms, writes and hashes the tiles of one part."""

    def __init__(
        self, step: Step | None, target: OutputArray, hashers: Hashers, kept: RowFilter | None
    ) -> None:
        self._kept = kept
        self._step = step
        self._writer = RowWriter(target)
        self._scratch = Scratch()
        self._hasher = hashers() if hashers else None

    def add(self, first_row: int, tile: Tile) -> None:
        rows = self._step(first_row, tile, self._scratch) if self._step else tile
        if self._kept:
            self._writer.write(*self._kept.apply(first_row, rows))
        else:
            self._writer.write(first_row, rows)
        if self._hasher:
            self._hasher.add(first_row, tile)

    def finish(self) -> Mapped:
        leftovers = self._writer.finish()
        digests = self._hasher.finish() if self._hasher else Digests({})
        return Mapped(leftovers, digests)
