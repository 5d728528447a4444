"""Finding the rows of some inputs that a ledger doesn't hold yet."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Unpack

from streampca import files
from streampca.errors import InputError, reading
from streampca.files import Place
from streampca.ledger import Cuts, Shard, location_of, stamp_of, stamps_of
from streampca.passes import Running, open_passes
from streampca.planner import Cost, Geometry
from streampca.readers import open_inputs
from streampca.remote import RemotePath
from streampca.resources import Home
from streampca.source import Source
from streampca.stored import StoredArray
from streampca.summaries.digests import Digest, add

log = logging.getLogger("streampca")


@dataclass
class _Input:
    """One that the stamps can't vouch for, so its rows are read."""

    array: StoredArray
    rows: int
    stamp: str | None
    settled: tuple[int, str | None]
    last: Shard | None  # what the ledger last saw at its location
    digests: dict[int, Digest] = field(default_factory=dict)  # by number of leading rows
    head: int = 0

    def as_shard(self) -> Shard:
        rows, stamp = self.settled
        settled = (rows, stamp, *self.digests[rows]) if stamp and rows in self.digests else None
        total = self.digests[self.rows][0]
        return Shard(
            self.array.label,
            location_of(self.array),
            self.stamp,
            0,
            self.rows,
            self.head,
            total,
            False,
            settled,
        )


@dataclass(frozen=True)
class Unseen:
    source: Source | None  # of the new rows; None where there are none
    shards: tuple[Shard, ...]  # the ledger once they are in
    stamps: list[str | None] = field(default_factory=list)  # of the source's arrays

    def check_unchanged(self) -> None:
        """The rows that were taken in must be those whose digests are recorded."""
        assert self.source is not None
        axis, recorded = self.source.layout.sample_axis, {shard.location: shard for shard in self.shards}
        for array, stamp in zip(self.source.arrays, self.stamps, strict=True):
            settled = recorded[location_of(array)].settled
            has_only_grown = settled and array.settled(axis, settled[0])[1] == settled[1]
            if not has_only_grown and stamp_of(array) != stamp:
                raise InputError(
                    f"{array.label} changed while it was read. Run this again once it is complete."
                )


def find_unseen(
    items: list[Any],
    var: str | None,
    like: str | None,
    stack: Callable[[list[StoredArray]], Source],
    ledger: Sequence[Shard],
    home: Home,
    **running: Unpack[Running],
) -> Unseen:
    """`items` are from `list_inputs`. An unchanged file that the ledger knows is not even opened."""
    latest = {shard.location: shard for shard in ledger if shard.location}

    def is_unchanged(item: Any) -> bool:
        if not isinstance(item, Place) or not (shard := latest.get(str(item.absolute()))) or not shard.stamp:
            return False
        with reading(str(item)):
            return files.stamp([item.absolute()]) == shard.stamp and _names(shard, var)

    is_remote = any(isinstance(item, RemotePath) for item in items)
    flags = list(files.overlapped(is_unchanged, items) if is_remote else map(is_unchanged, items))
    arrays = open_inputs([item for item, flag in zip(items, flags, strict=True) if not flag], var, like)
    if not (arrays := [array for array in arrays if 0 not in array.shape]):
        return Unseen(None, tuple(ledger))
    source = stack(arrays)
    axis = source.layout.sample_axis
    inputs = [
        _Input(array, len(rows), stamp, array.settled(axis, len(rows)), latest.get(location_of(array) or ""))
        for array, rows, stamp in zip(source.arrays, source.rows, stamps_of(source), strict=True)
    ]
    _take_digests(source, inputs, ledger, home, running)
    seen = _count_seen(inputs, ledger)
    runs = [(each, range(count, each.rows)) for each, count in zip(inputs, seen, strict=True)]
    if repeated := [each.array.label for each, rows in runs if not rows]:
        others = f" and {len(repeated) - 1} more" * (len(repeated) > 1)
        log.info("%s%s: these rows are counted already", repeated[0], others)
    fresh = [each.as_shard() for each in inputs]
    replaced = {(shard.location, shard.stop) for shard in fresh if shard.location}
    kept = [
        shard for shard in ledger if (shard.location, shard.stop) not in replaced or not _is_in(shard, inputs)
    ]
    new = source.select((each.array, rows) for each, rows in runs)
    return Unseen(new if new.arrays else None, (*kept, *fresh), [each.stamp for each, rows in runs if rows])


def _names(shard: Shard, var: str | None) -> bool:
    """Whether `shard` is the array that `var` picks from its file."""
    return var is None or not shard.label.endswith(")") or shard.label.endswith(f"{var.strip('/')})")


def _take_digests(
    source: Source, inputs: list[_Input], ledger: Sequence[Shard], home: Home, running: Running
) -> None:
    def read(wanted: list[tuple[_Input, int, list[int]]]) -> None:
        """For each input, from a row whose digest is known, at these cuts."""
        wanted = [each for each in wanted if each[1] < each[0].rows]
        if not wanted:
            return
        part = source.select((each.array, range(start, each.rows)) for each, start, _ in wanted)
        cuts, entries = Cuts.of(part, [cuts for *_, cuts in wanted]), Geometry.of(part).row_entries
        cost = Cost(per_row=128 + 24 * entries, per_thread=48 * part.layout.n_features, takes_sparse=True)
        with open_passes(part, home, **running) as passes:
            found = passes.reduce("Identifying", cost, cuts.hasher)
        assert found is not None
        for (each, start, _), totals in zip(wanted, cuts.accumulate(found), strict=True):
            each.digests |= {row: add(each.digests[start], total) for row, total in totals.items()}
            each.head = each.digests[1][0] if 1 in each.digests else each.head

    wanted = []
    for each in inputs:
        each.digests[start := 0] = (0, 0)
        if (last := each.last) and last.settled and last.stop <= each.rows:
            rows, stamp, *total = last.settled
            if each.array.settled(source.layout.sample_axis, rows) == (rows, stamp):
                each.digests[start := rows], each.head = (total[0], total[1]), last.head
        wanted.append((each, start, [each.settled[0], last.stop if last else 0]))
    read(wanted)

    # A shard may have been moved and have grown. Its first row gives it away, and a second read settles it.
    lengths: dict[int, set[int]] = {}
    for head, rows in [(shard.head, shard.stop) for shard in ledger] + [
        (each.head, each.rows) for each in inputs
    ]:
        lengths.setdefault(head, set()).add(rows)
    wanted = []
    for each in inputs:
        known = each.last.stop if each.last and each.last.has(each.digests) else 0
        if cuts := [
            rows for rows in lengths[each.head] if known < rows < each.rows and rows not in each.digests
        ]:
            wanted.append((each, 0, cuts))
    read(wanted)


def _count_seen(inputs: list[_Input], ledger: Sequence[Shard]) -> list[int]:
    """How many leading rows of each input are in the ledger, or in another of the inputs."""
    known = {(shard.stop, shard.is_sampled, shard.digest) for shard in ledger}
    counts = [0] * len(inputs)
    for position in sorted(range(len(inputs)), key=lambda position: inputs[position].rows):
        each = inputs[position]
        starts = (
            rows
            for rows, both in each.digests.items()
            if {(rows, False, both[0]), (rows, True, both[1])} & known
        )
        counts[position] = max(starts, default=0)
        # A name may pass to other rows only where its earlier ones have turned up elsewhere.
        last = each.last
        if last and not last.has(each.digests) and counts[position] < each.rows and not _is_in(last, inputs):
            raise InputError(
                f"{each.array.label} has changed: its first {last.stop} rows are not the ones taken in. "
                "Restore it, give new rows a name of their own, or start a new store."
            )
        known.add((each.rows, False, each.digests[each.rows][0]))
    return counts


def _is_in(shard: Shard, inputs: list[_Input]) -> bool:
    return any(shard.has(each.digests) for each in inputs)
