"""Comparing a run's inputs with a store's ledger, to find the rows to add and the entries to remove."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.resources import WorkDirs
from streampca.core.tiles import Array
from streampca.dataset.keys import Key, choose_key
from streampca.dataset.row_filter import BLOCK_ROWS, RowFilter
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.passes.options import RunOptions, open_passes
from streampca.readers.opening import open_inputs
from streampca.readers.options import ReadOptions
from streampca.readers.stamps import Watch, changed_while_read, stamp_of, stamps_of
from streampca.scheduled.listing import Listing, have_no_gap, vouch
from streampca.scheduled.lookup import Arrival, sort_arrivals
from streampca.scheduled.matching import (
    Candidate,
    Recognise,
    claim_entries,
    find_known_rows,
    match_unindexed,
    skip_settled_rows,
    take_digests,
)
from streampca.scheduled.options import IntakeOptions
from streampca.scheduled.scanning import Scan, scan_rows
from streampca.scheduled.verdicts import SYNC, Judge, Verdict
from streampca.stores.ledger import Ledger, LedgerEntry
from streampca.stores.pieces import PieceFolders
from streampca.stores.workspace import Workspace

log = logging.getLogger("streampca")


@dataclass(frozen=True)
class Intake:
    """How one run reads its inputs."""

    options: IntakeOptions
    read_options: ReadOptions
    run_options: RunOptions
    stack: Callable[[list[StoredArray]], Source]  # which also checks them against the store
    work_dirs: WorkDirs
    scratch: AnyPath  # for hashes
    pieces: PieceFolders
    recognise: Recognise | None = None

    @classmethod
    def of(
        cls,
        workspace: Workspace,
        options: IntakeOptions,
        read_options: ReadOptions,
        run_options: RunOptions,
        stack: Callable[[list[StoredArray]], Source],
    ) -> "Intake":
        scratch = workspace.open_scratch()
        pieces = PieceFolders(workspace.final, scratch / "pieces")
        return cls(options, read_options, run_options, stack, workspace.work_dirs(), scratch, pieces)

    @property
    def asked(self) -> str:
        return self.read_options.describe()


@dataclass(frozen=True)
class Addition:
    """The new rows of one input."""

    entry: LedgerEntry
    array: StoredArray
    rows: range
    is_accepted: bool
    kept: RowFilter | None  # None where all of `rows` count

    def flags(self) -> Iterator[Array]:
        """Yield runs of booleans, which are true for each of `rows` that counts."""
        for start in range(0, len(self.rows), BLOCK_ROWS):
            stop = min(len(self.rows), start + BLOCK_ROWS)
            yield self.kept.flags(start, stop) if self.kept else np.ones(stop - start, bool)


@dataclass(frozen=True)
class Changes:
    """What a run has found."""

    ledger: Ledger  # once they are made, but for its index and its groups
    listing: Listing
    removed: tuple[LedgerEntry, ...] = ()
    additions: tuple[Addition, ...] = ()
    skipped: tuple[str, ...] = ()  # the inputs that hold only known rows
    scanned: Source | None = None  # all inputs that were opened
    arrays: dict[int, StoredArray] = field(default_factory=dict)  # of those, by their entries' numbers
    records: tuple[AnyPath, ...] = ()  # sorted runs for the index
    indexed: frozenset[int] = frozenset()  # the entries whose records in those belong in the index

    @property
    def source(self) -> Source | None:
        """The rows to add, with those that their filters leave out."""
        if not self.scanned or not self.additions:
            return None
        return self.scanned.select((each.array, each.rows) for each in self.additions)

    @property
    def n_rows(self) -> int:
        """The rows that the ledger's entries stand for, with any that have gaps."""
        return sum(entry.counted for entry in self.ledger.entries)

    @property
    def watch(self) -> Watch:
        return Watch([each.entry.stamp for each in self.additions], self._check_unchanged)

    def _check_unchanged(self) -> None:
        """The rows that were taken in must be those whose digests are recorded."""
        for addition in self.additions:
            check_unchanged(addition.array, addition.entry, self.scanned)


def check_unchanged(array: StoredArray, entry: LedgerEntry, source: Source | None) -> None:
    """Raise InputError unless `array` of `source` is as `entry` saw it, or has only grown."""
    assert source is not None
    settled = entry.settled
    axis = source.layout.sample_axis
    if settled and array.settled(axis, settled.rows) == (settled.rows, settled.stamp):
        return
    if stamp_of(array) != entry.stamp:
        raise changed_while_read(array.label)


def find_changes(items: list[Any], ledger: Ledger, intake: Intake) -> Changes:
    """`items` are from `list_inputs`. An unchanged file that the ledger knows is not even opened."""
    is_sync = intake.options.sync
    listing = vouch(items, ledger, intake.asked, intake.options)
    opened = open_inputs(listing.unvouched, intake.read_options)
    arrays = [array for array in opened if 0 not in array.shape]
    if not arrays:
        kept = listing.entries if is_sync else ledger.entries
        return Changes(_keeping(ledger, kept, is_sync), listing, _without(ledger.entries, kept))

    # Hash their rows, and match them with the ledger as wholes.
    source = intake.stack(arrays)
    key = _settle_key(source, ledger, intake)
    free = [entry for entry in _without(ledger.entries, listing.entries) if entry.is_whole or not is_sync]
    unindexed = [] if is_sync else list(ledger.unindexed)
    for may_skip in (True, False):
        candidates = _list_candidates(source, free, intake, may_skip)
        scan = _scan(source, candidates, key, intake)
        if scan:
            take_digests(scan, candidates, ledger, {segment.head for segment in unindexed})
        claim_entries(candidates, free)
        # If an array's last old rows have changed, its settled rows must be read after all.
        if all(each.first_read <= each.claimed_rows for each in candidates):
            break
    unindexed = match_unindexed(source, candidates, unindexed, intake.asked, intake.recognise)
    entries = _with_claims(ledger, listing, candidates, intake)
    find_known_rows(candidates, entries)
    rejected, admitted = _apply_rejections(ledger, listing, candidates, intake.asked)
    ledger_before = ledger
    ledger = replace(ledger, key=key, entries=tuple(entries), rejected=rejected, unindexed=tuple(unindexed))
    changes = Changes(
        ledger,
        listing,
        removed=_without(ledger_before.entries, entries),
        scanned=source,
        arrays={entry.number: each.array for each in candidates for entry in each.claimed},
    )

    # Look their other rows up one by one.
    changes = _with_verdicts(changes, scan, admitted, intake) if scan else changes
    if not is_sync:
        _check_names(changes, ledger_before, candidates)
    if changes.skipped:
        others = f" and {len(changes.skipped) - 1} more" if len(changes.skipped) > 1 else ""
        log.warning(
            "%s%s: the same rows are counted already, so these are skipped", changes.skipped[0], others
        )
    return changes


def _settle_key(source: Source, ledger: Ledger, intake: Intake) -> Key:
    if ledger.key is not None:
        return ledger.key
    key = choose_key(source, intake.options.key, intake.read_options.id_column)
    log.info("Telling rows by %s", " and ".join(label.title(source) for label in key) or "their values")
    return key


def _list_candidates(
    source: Source, free: Sequence[LedgerEntry], intake: Intake, may_skip: bool
) -> list[Candidate]:
    axis = source.layout.sample_axis
    by_location = defaultdict(list)
    for entry in free:
        if entry.location and entry.asked == intake.asked:
            by_location[entry.location].append(entry)
    candidates = []
    position = 0
    for array, rows, stamp in zip(source.arrays, source.rows, stamps_of(source), strict=True):
        is_accepted = intake.options.accepts(array.origin.path if array.origin else None)
        candidate = Candidate(position, array, len(rows), stamp, is_accepted, array.settled(axis, len(rows)))
        earlier = sorted(by_location[candidate.location or ""], key=lambda entry: entry.start)
        if may_skip and have_no_gap(earlier):
            skip_settled_rows(candidate, earlier, axis)
        if candidate.first_read == candidate.rows:
            candidate.position = -1  # nothing of it is scanned
        else:
            position += 1
        candidates.append(candidate)
    return candidates


def _scan(source: Source, candidates: Sequence[Candidate], key: Key, intake: Intake) -> Scan | None:
    unread = source.select((each.array, range(each.first_read, each.rows)) for each in candidates)
    if not unread.arrays:
        return None
    with open_passes(unread, intake.work_dirs, intake.run_options) as passes:
        return scan_rows(passes, key, intake.scratch)


def _with_claims(
    ledger: Ledger, listing: Listing, candidates: Sequence[Candidate], intake: Intake
) -> list[LedgerEntry]:
    """Return the entries that stay, under the names that their rows have now."""
    current = {entry.number: entry for entry in listing.entries}
    for candidate in candidates:
        current |= {entry.number: candidate.own(entry, intake.asked) for entry in candidate.claimed}
    if intake.options.sync:
        return [current[entry.number] for entry in ledger.entries if entry.number in current]
    taken_over = {candidate.location for candidate in candidates}
    return [
        current.get(entry.number) or (replace(entry, file=None) if entry.location in taken_over else entry)
        for entry in ledger.entries
    ]


def _apply_rejections(
    ledger: Ledger, listing: Listing, candidates: Sequence[Candidate], asked: str
) -> tuple[tuple[LedgerEntry, ...], list[Candidate]]:
    """Return the rejections that still hold, and the candidates that none of them keeps out."""
    locations = {candidate.location for candidate in candidates} - {None}
    rejected = [entry for entry in ledger.rejected if entry.location not in locations]
    by_digest = {entry.digest: entry for entry in ledger.rejected}
    admitted = []
    for candidate in candidates:
        entry = by_digest.get(candidate.digests[candidate.rows])
        if entry and not candidate.is_accepted:
            log.warning("%s stays out, since the gate has rejected it", candidate.array.label)
            rejected.append(candidate.own(entry, asked))
        else:
            admitted.append(candidate)
        if entry and entry.file not in listing.files:  # it has moved
            rejected = [other for other in rejected if other is not entry]
    return tuple(dict.fromkeys(rejected)), admitted


def _with_verdicts(changes: Changes, scan: Scan, candidates: Sequence[Candidate], intake: Intake) -> Changes:
    """Add an entry for the rows of each candidate that none stands for yet."""
    ledger = changes.ledger
    numbers = count(ledger.next_number)
    known = []  # entries for rows that the store holds under another name, or without a record
    arrivals = []
    verdicts = []
    for candidate in candidates:
        if candidate.known_rows > candidate.claimed_rows:
            rows = range(candidate.claimed_rows, candidate.known_rows)
            known.append(candidate.new_entry(next(numbers), rows, 0, intake.asked))
            if candidate.unindexed_rows > rows.start:
                arrivals.append(Arrival(known[-1].number, candidate.position, rows))
        if candidate.rows > candidate.known_rows:
            verdicts.append(Verdict(next(numbers), candidate, candidate.rows - candidate.known_rows))
            arrivals.append(Arrival(verdicts[-1].number, candidate.position, verdicts[-1].rows))
    next_number = next(numbers)

    judge = Judge(scan, verdicts, [*ledger.entries, *known], intake.options.sync)
    copies = [each for each in candidates if each.known_rows > max(each.claimed_rows, each.unindexed_rows)]
    for candidate in copies:
        judge.skip_copy(candidate)
    records = sort_arrivals(scan, arrivals, intake.scratch, intake.run_options.local_resources().memory)
    index = [intake.pieces.path(name) for name in ledger.index]
    if verdicts and ledger.key:
        judge.by_key(ledger.key, index, records, next_number)
    elif verdicts:
        listed = {entry.number for entry in changes.listing.entries} | changes.arrays.keys()
        judge.by_content(index, records, next_number, is_all_listed=len(listed) == len(ledger.entries))
    judge.check_unindexed(ledger.unindexed)

    additions = [_addition(verdict, judge, intake.asked) for verdict in verdicts]
    skipped = [each.array.label for each in copies if each.known_rows == each.rows]
    skipped += [verdict.label for verdict in verdicts if not verdict.counted]
    entries = chain(ledger.entries, known, (each.entry for each in additions))
    return replace(
        changes,
        ledger=replace(ledger, entries=tuple(entries), next_number=next_number),
        additions=tuple(each for each in additions if each.entry.counted),
        skipped=tuple(skipped),
        records=tuple(records),
        indexed=frozenset(each.entry for each in arrivals)
        - {each.number for each in verdicts if not each.counted},
    )


def _addition(verdict: Verdict, judge: Judge, asked: str) -> Addition:
    candidate = verdict.candidate
    entry = replace(
        candidate.new_entry(verdict.number, verdict.rows, verdict.counted, asked), pairs=verdict.pairs
    )
    kept = RowFilter.of(judge.kept_rows(verdict)) if 0 < verdict.counted < len(verdict.rows) else None
    return Addition(entry, candidate.array, verdict.rows, candidate.is_accepted, kept)


def _check_names(changes: Changes, before: Ledger, candidates: Sequence[Candidate]) -> None:
    """Refuse new rows under a name whose earlier rows are gone, unless keys show that they are new."""
    claimed = {entry.number for candidate in candidates for entry in candidate.claimed}
    lost = {segment.location: segment.stop for segment in changes.ledger.unindexed}
    if not changes.ledger.key:
        lost |= {entry.location: entry.stop for entry in before.entries if entry.number not in claimed}
    for addition in changes.additions:
        location = addition.entry.location
        if location and location in lost and not addition.is_accepted:
            label = addition.entry.label
            raise InputError(
                f"{label} has changed: its first {lost[location]} rows are not the ones taken in. If it is a "
                f"correction, {SYNC}. If its rows are new, pass --accept {label}."
            )


def _keeping(ledger: Ledger, entries: Sequence[LedgerEntry], is_sync: bool) -> Ledger:
    numbers = {entry.number for entry in entries}
    kept = tuple(entry for entry in ledger.entries if entry.number in numbers)
    return replace(ledger, entries=kept, unindexed=() if is_sync else ledger.unindexed)


def _without(entries: Sequence[LedgerEntry], others: Sequence[LedgerEntry]) -> tuple[LedgerEntry, ...]:
    numbers = {entry.number for entry in others}
    return tuple(entry for entry in entries if entry.number not in numbers)
