"""Comparing a run's inputs with a store's ledger, to find the rows to add and the entries to remove."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streampca.core.errors import InputError
from streampca.dataset.keys import Key, choose_key
from streampca.dataset.source import Source
from streampca.readers.opening import open_inputs
from streampca.scheduled.additions import with_additions
from streampca.scheduled.candidates import read_candidates
from streampca.scheduled.changes import Changes
from streampca.scheduled.intake import Intake
from streampca.scheduled.listing import Listing, vouch
from streampca.scheduled.matching import (
    Candidate,
    find_known_rows,
    match_unindexed,
)
from streampca.scheduled.options import accept_option
from streampca.scheduled.verdicts import SYNC
from streampca.stores.ledger import Ledger, LedgerEntry

log = logging.getLogger("streampca")


def find_changes(items: list[Any], ledger: Ledger, intake: Intake) -> Changes:
    """Return how the inputs that `list_inputs` gave differ from those in `ledger`.

    An unchanged file that the ledger knows is not even opened.
    """
    is_sync = intake.options.sync
    listing = vouch(items, ledger, intake.asked, intake.options)
    opened = open_inputs(listing.unvouched, intake.read_options)
    arrays = [array for array in opened if 0 not in array.shape]
    if not arrays:
        return _changes_without_reading(ledger, listing, is_sync)

    # Hash their rows, and match them with the ledger as wholes.
    source = intake.stack(arrays)
    key = _settle_key(source, ledger, intake)
    free = [entry for entry in _without(ledger.entries, listing.entries) if entry.is_whole or not is_sync]
    unindexed = [] if is_sync else list(ledger.unindexed)
    candidates, scan = read_candidates(source, key, intake, ledger=ledger, free=free, unindexed=unindexed)
    rejected, admitted = _apply_rejections(ledger, listing, candidates, intake.asked)
    unindexed = match_unindexed(source, admitted, unindexed, intake.asked, intake.recognise)
    entries = _entries_that_stay(ledger, listing, candidates, intake)
    find_known_rows(candidates, entries)
    changes = Changes(
        ledger=replace(
            ledger, key=key, entries=tuple(entries), rejected=rejected, unindexed=tuple(unindexed)
        ),
        listing=listing,
        removed=_without(ledger.entries, entries),
        scanned=source,
        arrays={entry.number: each.array for each in candidates for entry in each.claimed},
    )

    # Look their other rows up one by one.
    if scan:
        changes = with_additions(changes, scan, admitted, intake)
    if is_sync:
        changes = _with_old_inputs_accepted(changes, ledger)
    else:
        _check_names(changes, ledger, candidates)
    _warn_of_skipped(changes.skipped)
    return changes


def _changes_without_reading(ledger: Ledger, listing: Listing, is_sync: bool) -> Changes:
    """Return the changes of a run with no rows to read. Only a mirror has any: it drops what is gone."""
    if not is_sync:
        return Changes(ledger, listing)
    listed = {entry.number for entry in listing.entries}
    kept = tuple(entry for entry in ledger.entries if entry.number in listed)
    return Changes(
        replace(ledger, entries=kept, unindexed=()), listing, removed=_without(ledger.entries, kept)
    )


def _settle_key(source: Source, ledger: Ledger, intake: Intake) -> Key:
    """Return the store's key, or choose one if it has none yet."""
    if ledger.key is not None:
        return ledger.key
    key = choose_key(source, intake.options.key, intake.read_options.id_column)
    log.info("Telling rows by %s", " and ".join(label.title(source) for label in key) or "their values")
    return key


def _entries_that_stay(
    ledger: Ledger, listing: Listing, candidates: Sequence[Candidate], intake: Intake
) -> list[LedgerEntry]:
    """Return the entries that stay, under the names that their rows have now."""
    current = {entry.number: entry for entry in listing.entries}
    for candidate in candidates:
        current |= {entry.number: candidate.own(entry, intake.asked) for entry in candidate.claimed}
    if intake.options.sync:
        return [current[entry.number] for entry in ledger.entries if entry.number in current]

    taken_over = {candidate.location for candidate in candidates}
    entries = []
    for entry in ledger.entries:
        if entry.number in current:
            entries.append(current[entry.number])
        elif entry.location in taken_over:  # its file holds other rows now
            entries.append(replace(entry, file=None))
        else:
            entries.append(entry)
    return entries


def _apply_rejections(
    ledger: Ledger, listing: Listing, candidates: Sequence[Candidate], asked: str
) -> tuple[tuple[LedgerEntry, ...], list[Candidate]]:
    """Return the rejections that still hold, and the candidates that none of them keeps out."""
    locations = {candidate.location for candidate in candidates} - {None}
    rejected = [entry for entry in ledger.rejected if entry.location not in locations]
    by_digest = {entry.digest.values: entry for entry in ledger.rejected}

    admitted = []
    for candidate in candidates:
        entry = by_digest.get(candidate.digests[candidate.rows].values)
        if entry and not candidate.is_accepted:
            log.warning("%s stays out, since the gate has rejected it", candidate.array.label)
            rejected.append(candidate.own(entry, asked))
        else:
            admitted.append(candidate)
        if entry and entry.file not in listing.files:  # it has moved
            rejected = [other for other in rejected if other is not entry]
    return tuple(dict.fromkeys(rejected)), admitted


def _with_old_inputs_accepted(changes: Changes, before: Ledger) -> Changes:
    """Keep the gate from judging an input that counted already, and that a mirror merely reads again."""
    counted = {entry.digest.values for entry in before.entries}
    counted |= {segment.digest for segment in before.unindexed if segment.digest is not None}
    additions = (
        replace(each, is_accepted=True) if each.entry.digest.values in counted else each
        for each in changes.additions
    )
    return replace(changes, additions=tuple(additions))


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
                f"correction, {SYNC}. If its rows are new, "
                f"pass {accept_option(label, addition.entry.member)}."
            )


def _warn_of_skipped(labels: Sequence[str]) -> None:
    if labels:
        others = f" and {len(labels) - 1} more" if len(labels) > 1 else ""
        log.warning("%s%s: the same rows are counted already, so these are skipped", labels[0], others)


def _without(entries: Sequence[LedgerEntry], others: Sequence[LedgerEntry]) -> tuple[LedgerEntry, ...]:
    """Return the `entries` whose numbers none of the `others` has."""
    numbers = {entry.number for entry in others}
    return tuple(entry for entry in entries if entry.number not in numbers)
