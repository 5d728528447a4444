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
    """Write `step` of each row, or of the `kept` ones.

    `cost` is that of `step` alone. The caller finishes `target`.
    """
    target.create()
    while True:
        start = partial(_Mapper, step, target, hashers, kept)
        mapped = passes.reduce(
            label, writing_cost(cost, target.chunk_rows, target.row_bytes), start, sink=_Sink(target)
        )
        assert mapped is not None
        target.complete(mapped.leftovers)
        if not (passes.checkpoints.is_resumed and target.lacks_chunks()):
            return mapped
        passes.checkpoints.forget()  # a purge or a restore has removed what they vouch for


def writing_cost(cost: Cost, chunk_rows: int, row_bytes: int) -> Cost:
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
    target: OutputArray

    def merge(self, left: Mapped, right: Mapped) -> Mapped:
        return Mapped(self.target.join(left.leftovers, right.leftovers), left.digests.merge(right.digests))

    def settle(self, result: Mapped) -> Mapped:
        return replace(result, leftovers=self.target.flush(result.leftovers))


class _Mapper:
    def __init__(
        self, step: Step | None, target: OutputArray, hashers: Hashers, kept: RowFilter | None
    ) -> None:
        self._kept = kept
        self._step, self._writer, self._scratch = step, RowWriter(target), Scratch()
        self._hasher = hashers() if hashers else None

    def add(self, first_row: int, tile: Tile) -> None:
        rows = self._step(first_row, tile, self._scratch) if self._step else tile
        self._writer.write(*self._kept.apply(first_row, rows) if self._kept else (first_row, rows))
        if self._hasher:
            self._hasher.add(first_row, tile)

    def finish(self) -> Mapped:
        return Mapped(self._writer.finish(), self._hasher.finish() if self._hasher else Digests({}))
