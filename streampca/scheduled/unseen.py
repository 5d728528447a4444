"""Finding the rows of some inputs that a ledger doesn't hold yet."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from streampca.core import files
from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath
from streampca.core.remote import RemotePath
from streampca.core.resources import WorkDirs
from streampca.dataset.ordering import check_times_come_once
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.passes.options import RunOptions, open_passes
from streampca.passes.planner import Cost, Geometry
from streampca.readers.opening import open_inputs
from streampca.readers.options import ReadOptions
from streampca.readers.stamps import Watch, changed_while_read, stamp_of, stamps_of
from streampca.stats.digests import MODULUS, add
from streampca.stores.ledger import LEAD_ROWS, Cuts, Segment, Totals

log = logging.getLogger("streampca")

# Of some shards without a digest, gives those that the source's rows start with.
Recognise = Callable[[Source, list[Segment]], list[Segment]]


@dataclass(frozen=True)
class Intake:
    """How one run reads its inputs."""

    read_options: ReadOptions
    stack: Callable[[list[StoredArray]], Source]
    work_dirs: WorkDirs
    run_options: RunOptions
    recognise: Recognise | None = None

    @property
    def asked(self) -> str:
        return self.read_options.describe()


@dataclass(frozen=True)
class Unseen:
    source: Source | None  # of the new rows; None where there are none
    segments: tuple[Segment, ...]  # the ledger once they are in
    taken: tuple[Segment, ...] = ()  # those of the source's arrays

    @property
    def watch(self) -> Watch:
        return Watch([segment.stamp for segment in self.taken], self._check_unchanged)

    def _check_unchanged(self) -> None:
        """The rows that were taken in must be those whose digests are recorded."""
        if self.source is None:
            return
        for array, segment in zip(self.source.arrays, self.taken, strict=True):
            settled = segment.settled and segment.settled[:2]
            has_only_grown = settled and array.settled(self.source.layout.sample_axis, settled[0]) == settled
            if not has_only_grown and stamp_of(array) != segment.stamp:
                raise changed_while_read(array.label)


@dataclass
class _Input:
    """One that the stamps can't vouch for, so its rows are read."""

    array: StoredArray
    rows: int
    stamp: str | None
    settled: tuple[int, str | None]
    last: Segment | None  # what the ledger last saw at its location
    totals: Totals = field(default_factory=lambda: {0: (0, 0)})
    head: int = 0

    def as_segment(self, asked: str) -> Segment:
        segment, (rows, stamp) = (
            Segment.of(self.array, range(self.rows), self.stamp, self.totals, self.head),
            self.settled,
        )
        lead = self.last.lead if self.last and LEAD_ROWS not in self.totals else segment.lead
        settled = (rows, stamp, *self.totals[rows]) if stamp and rows in self.totals else None
        return replace(segment, lead=lead, asked=asked, settled=settled)


def find_unseen(items: list[Any], ledger: Sequence[Segment], intake: Intake) -> Unseen:
    """`items` are from `list_inputs`. An unchanged file that the ledger knows is not even opened."""
    unchanged = {
        (segment.file, segment.stamp) for segment in ledger if segment.stamp and segment.asked == intake.asked
    }
    known_files = {file for file, _ in unchanged}

    def is_unchanged(item: Any) -> bool:
        with reading(str(item) if isinstance(item, AnyPath) else ""):
            file = str(item.resolve()) if isinstance(item, AnyPath) else ""
            return file in known_files and (file, files.stamp([item])) in unchanged

    is_remote = any(isinstance(item, RemotePath) for item in items)
    flags = list(files.overlapped(is_unchanged, items) if is_remote else map(is_unchanged, items))
    arrays = open_inputs(
        [item for item, flag in zip(items, flags, strict=True) if not flag], intake.read_options
    )
    if not (arrays := [array for array in arrays if 0 not in array.shape]):
        return Unseen(None, tuple(ledger))
    source, latest = (
        intake.stack(arrays),
        {segment.location: segment for segment in ledger if segment.location},
    )
    inputs = []
    for array, rows, stamp in zip(source.arrays, source.rows, stamps_of(source), strict=True):
        last = latest.get(array.origin.location) if array.origin else None
        inputs.append(
            _Input(array, len(rows), stamp, array.settled(source.layout.sample_axis, len(rows)), last)
        )
    _take_digests(source, inputs, ledger, intake)
    if intake.recognise:
        ledger = _fill_digests(source, inputs, ledger, intake.recognise)

    fresh = [each.as_segment(intake.asked) for each in inputs]
    runs = [
        range(count, each.rows)
        for each, count in zip(inputs, _count_seen(inputs, fresh, ledger), strict=True)
    ]
    if twins := [
        each.array.label for each, rows in zip(inputs, runs, strict=True) if not rows and not each.last
    ]:
        others = f" and {len(twins) - 1} more" * (len(twins) > 1)
        log.warning("%s%s: the same rows are counted already, so these are skipped", twins[0], others)
    new = source.select(zip(source.arrays, runs, strict=True))
    check_times_come_once(new)
    taken = tuple(segment for segment, rows in zip(fresh, runs, strict=True) if rows)
    return Unseen(new if taken else None, _record(ledger, inputs, fresh), taken)


def _take_digests(source: Source, inputs: list[_Input], ledger: Sequence[Segment], intake: Intake) -> None:
    def read(wanted: list[tuple[_Input, int, list[int]]]) -> None:
        """For each input, from a row whose total is known, at these cuts."""
        if not (wanted := [each for each in wanted if each[1] < each[0].rows]):
            return
        part = source.select((each.array, range(start, each.rows)) for each, start, _ in wanted)
        cuts, entries = Cuts.of(part, [cuts for *_, cuts in wanted]), Geometry.of(part).row_entries
        cost = Cost(per_row=128 + 24 * entries, per_thread=48 * part.layout.n_features, takes_sparse=True)
        with open_passes(part, intake.work_dirs, intake.run_options) as passes:
            found = passes.reduce("Identifying", cost, cuts.hasher)
        assert found is not None
        for (each, start, _), totals in zip(wanted, cuts.accumulate(found), strict=True):
            each.totals |= {row: add(each.totals[start], total) for row, total in totals.items()}
            each.head = each.head if start else each.totals[1][1]

    wanted = []
    for each in inputs:
        start, last = 0, each.last
        if last and last.settled and LEAD_ROWS <= last.stop <= each.rows:
            rows, stamp, *total = last.settled
            if each.array.settled(source.layout.sample_axis, rows) == (rows, stamp):
                each.totals[start := rows], each.head = (total[0], total[1]), last.head
        wanted.append((each, start, [each.settled[0], last.stop if last else 0]))
    read(wanted)

    # A shard may have been moved and have grown. Its first row gives it away, and a second read settles it.
    lengths: dict[int, set[int]] = {}
    for head, rows in [(each.head, each.stop) for each in ledger] + [
        (each.head, each.rows) for each in inputs
    ]:
        lengths.setdefault(head, set()).add(rows)
    wanted = []
    for each in inputs:
        known = each.last.stop if each.last and each.last.begins(each.totals) else 0
        if cuts := [
            rows for rows in lengths[each.head] if known < rows < each.rows and rows not in each.totals
        ]:
            wanted.append((each, 0, [*cuts, *(rows + 1 for rows in cuts)]))
    read(wanted)


def _fill_digests(
    source: Source, inputs: list[_Input], ledger: Sequence[Segment], recognise: Recognise
) -> list[Segment]:
    """The ledger, with the digests of the shards that lacked one and that an input starts with."""
    lacking: dict[int, list[Segment]] = {}
    for segment in ledger:
        if segment.digest is None:
            lacking.setdefault(segment.head, []).append(segment)
    filled = {}
    for each in inputs:
        if candidates := [segment for segment in lacking.get(each.head, ()) if segment.stop in each.totals]:
            for segment in recognise(source.select([(each.array, range(each.rows))]), candidates):
                found = Segment.of(each.array, range(segment.stop), None, each.totals, each.head)
                filled[segment] = replace(segment, digest=found.digest, is_blank=found.is_blank)
    for each in inputs:
        each.last = each.last and filled.get(each.last, each.last)
    return [filled.get(segment, segment) for segment in ledger]


def _count_seen(inputs: list[_Input], fresh: list[Segment], ledger: Sequence[Segment]) -> list[int]:
    """How many leading rows of each input are in the ledger, or in a shorter input."""
    known = {(segment.stop, segment.digest) for segment in ledger if not segment.is_blank}
    leads = {segment.lead: segment.label for segment in ledger}
    counts, heads = (
        [0] * len(inputs),
        {segment.head: segment.label for segment in ledger if not segment.is_blank},
    )
    for position in sorted(range(len(inputs)), key=lambda position: inputs[position].rows):
        each, segment, last = inputs[position], fresh[position], inputs[position].last
        # One row in common is no sign of a continuation.
        starts = [
            rows
            for rows, total in each.totals.items()
            if (rows, total[0]) in known and (rows > 1 or rows == each.rows)
        ]
        is_continued = bool(last and last.begins(each.totals))
        counts[position] = count = max([*starts, last.stop if last and is_continued else 0])
        # A name may pass to other rows only where its earlier ones have turned up elsewhere.
        if (
            last
            and not is_continued
            and count < each.rows
            and not any(last.begins(other.totals) for other in inputs)
        ):
            raise InputError(
                f"{segment.label} has changed: its first {last.stop} rows are not the ones taken in. "
                "Restore it, give new rows a name of their own, or start a new store."
            )
        if not count and segment.lead is not None and segment.lead in leads:
            raise InputError(
                f"{segment.label} starts with the same {LEAD_ROWS} rows as {leads[segment.lead]}, but is cut "
                "short or changed, so rows would count twice. Leave it out, or remove the rows they share."
            )
        if not is_continued and 0 < count < each.rows and count + 1 in each.totals:
            following = (each.totals[count + 1][1] - each.totals[count][1]) % MODULUS
            if following != each.head and following in heads:
                raise InputError(
                    f"{segment.label} joins shards that were taken in, such as {heads[following]}, so rows "
                    "would count twice. Leave it out, and pass new rows in files of their own."
                )
        leads.setdefault(segment.lead, segment.label)
        if not segment.is_blank:
            known.add((segment.stop, segment.digest))
    return counts


def _record(ledger: Sequence[Segment], inputs: list[_Input], fresh: list[Segment]) -> tuple[Segment, ...]:
    """The ledger with the fresh shards last. Shorter states of a grown array stay, to tell old copies by."""
    starts = {(rows, total[0]) for each in inputs for rows, total in each.totals.items()}
    names = {segment.location for segment in fresh}
    segments: dict[Any, Segment] = {}
    for segment in (*ledger, *fresh):
        if (
            segment.file
            and segment.location not in names
            and (segment.stop, segment.digest) in starts
            and _is_gone(segment.file)
        ):
            segment = replace(segment, file=None)
        key = (segment.location, segment.stop, segment.digest) if segment.digest is not None else id(segment)
        segments.pop(key, None)
        segments[key] = segment
    return tuple(segments.values())


def _is_gone(file: str) -> bool:
    with suppress(OSError, InputError):
        return not files.locate(file).exists()
    return False
