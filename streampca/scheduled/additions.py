"""Giving ledger entries to the rows that no entry stands for yet, and finding which of them are new."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from streampca.dataset.row_filter import RowFilter
from streampca.scheduled.changes import Addition, Changes
from streampca.scheduled.intake import Intake
from streampca.scheduled.lookup import Arrival, sort_arrivals
from streampca.scheduled.matching import (
    Candidate,
)
from streampca.scheduled.scanning import Scan
from streampca.scheduled.verdicts import Judge, Verdict
from streampca.stores.ledger import LedgerEntry


@dataclass(frozen=True)
class _Unclaimed:
    """The candidates' rows that no entry of the ledger stands for, with numbers for their entries."""

    known: list[LedgerEntry]  # for rows that the store holds under another name, or without a record
    verdicts: list[Verdict]  # for the other rows, which must be looked up
    arrivals: list[Arrival]  # the rows of either kind that need records
    next_number: int


def with_additions(changes: Changes, scan: Scan, candidates: Sequence[Candidate], intake: Intake) -> Changes:
    """Return `changes` with an entry for each candidate's unclaimed rows, and with the new ones to add."""
    ledger = changes.ledger
    unclaimed = _list_unclaimed(candidates, ledger.next_number, intake.asked)
    verdicts = unclaimed.verdicts
    judge = Judge(scan, verdicts, [*ledger.entries, *unclaimed.known], intake.options.sync)
    copies = [each for each in candidates if each.known_rows > max(each.claimed_rows, each.unindexed_rows)]
    for candidate in copies:
        judge.check_may_skip(candidate)

    # Look the other rows up in the index, and in each other.
    memory = intake.run_options.local_resources().memory
    records = sort_arrivals(scan, unclaimed.arrivals, intake.scratch, memory)
    index = [intake.pieces.path(name) for name in ledger.index]
    if verdicts and ledger.key:
        judge.by_key(ledger.key, index, records, unclaimed.next_number)
    elif verdicts:
        listed = {entry.number for entry in changes.listing.entries} | changes.arrays.keys()
        is_all_listed = len(listed) == len(ledger.entries)
        judge.by_content(index, records, unclaimed.next_number, is_all_listed)
    judge.check_unindexed(ledger.unindexed)

    additions = [_addition(verdict, judge, intake.asked) for verdict in verdicts]
    entries = (*ledger.entries, *unclaimed.known, *(each.entry for each in additions))
    skipped = [each.array.label for each in copies if each.known_rows == each.rows]
    skipped += [verdict.label for verdict in verdicts if not verdict.counted]
    arrived = frozenset(arrival.entry for arrival in unclaimed.arrivals)
    without_new_rows = {verdict.number for verdict in verdicts if not verdict.counted}
    return replace(
        changes,
        ledger=replace(ledger, entries=entries, next_number=unclaimed.next_number),
        additions=tuple(each for each in additions if each.entry.counted),
        skipped=tuple(skipped),
        records=tuple(records),
        indexed=arrived - without_new_rows,
    )


def _list_unclaimed(candidates: Sequence[Candidate], first_number: int, asked: str) -> _Unclaimed:
    """Cut each candidate's unclaimed rows into those that a digest has matched and the rest."""
    numbers = count(first_number)
    known = []
    verdicts = []
    arrivals = []
    for candidate in candidates:
        if candidate.known_rows > candidate.claimed_rows:
            rows = range(candidate.claimed_rows, candidate.known_rows)
            entry = candidate.new_entry(next(numbers), rows, counted=0, asked=asked)
            known.append(entry)
            if candidate.unindexed_rows > rows.start:
                arrivals.append(Arrival(entry.number, candidate.position, rows))

        if candidate.rows > candidate.known_rows:
            verdict = Verdict(next(numbers), candidate, counted=candidate.rows - candidate.known_rows)
            verdicts.append(verdict)
            arrivals.append(Arrival(verdict.number, candidate.position, verdict.rows))
    return _Unclaimed(known, verdicts, arrivals, next_number=next(numbers))


def _addition(verdict: Verdict, judge: Judge, asked: str) -> Addition:
    """Return the addition that a settled verdict calls for. It may have no row that counts."""
    candidate = verdict.candidate
    entry = candidate.new_entry(verdict.number, verdict.rows, verdict.counted, asked)
    is_partly_new = 0 < verdict.counted < len(verdict.rows)
    return Addition(
        entry=replace(entry, pairs=verdict.pairs),
        array=candidate.array,
        rows=verdict.rows,
        is_accepted=candidate.is_accepted,
        kept=RowFilter.of(judge.kept_rows(verdict)) if is_partly_new else None,
    )
