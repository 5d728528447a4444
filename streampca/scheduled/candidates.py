"""Hashing the inputs that no stamp vouches for, and finding the ledger's entries that they start with."""

from collections import defaultdict
from collections.abc import Sequence

from streampca.dataset.keys import Key
from streampca.dataset.source import Source
from streampca.passes.options import open_passes
from streampca.readers.stamps import stamps_of
from streampca.scheduled.intake import Intake
from streampca.scheduled.listing import have_no_gap
from streampca.scheduled.matching import (
    Candidate,
    claim_entries,
    skip_settled_rows,
    take_digests,
)
from streampca.scheduled.scanning import Scan, digest_labels, scan_rows
from streampca.stores.ledger import Ledger, LedgerEntry
from streampca.stores.segments import Segment


def read_candidates(
    source: Source,
    key: Key,
    intake: Intake,
    *,
    ledger: Ledger,
    free: Sequence[LedgerEntry],
    unindexed: Sequence[Segment],
) -> tuple[list[Candidate], Scan | None]:
    """Return a candidate for each of the source's arrays, and the hashes of the rows that were read.

    Each candidate has its digests, and has claimed the `free` entries that it starts with.
    """
    for may_skip in (True, False):
        candidates = _list_candidates(source, key, free, intake, may_skip)
        scan = _scan(source, candidates, key, intake)
        if scan:
            take_digests(scan, candidates, ledger, unindexed)
        claim_entries(candidates, free)

        # If an array's last old rows have changed, its settled rows must be read after all.
        if all(each.first_read <= each.claimed_rows for each in candidates):
            break
    return candidates, scan


def _list_candidates(
    source: Source, key: Key, free: Sequence[LedgerEntry], intake: Intake, may_skip: bool
) -> list[Candidate]:
    """Return a candidate for each array. With `may_skip`, its settled and known rows won't be read."""
    axis = source.layout.sample_axis
    by_location = defaultdict(list)
    for entry in free:
        if entry.location and entry.asked == intake.asked:
            by_location[entry.location].append(entry)

    candidates = []
    position = 0
    for array, rows, stamp in zip(source.arrays, source.rows, stamps_of(source), strict=True):
        candidate = Candidate(
            position=position,
            array=array,
            rows=len(rows),
            stamp=stamp,
            is_accepted=intake.options.accepts(array.origin.path if array.origin else None),
            settled=array.settled(axis, len(rows)),
        )
        earlier = sorted(by_location[candidate.location or ""], key=lambda entry: entry.start)
        if may_skip and have_no_gap(earlier) and _has_settled_rows(source, candidate, earlier, key, intake):
            skip_settled_rows(candidate, earlier)

        if candidate.first_read == candidate.rows:
            candidate.position = -1  # nothing of it is scanned
        else:
            position += 1
        candidates.append(candidate)
    return candidates


def _has_settled_rows(
    source: Source, candidate: Candidate, earlier: Sequence[LedgerEntry], key: Key, intake: Intake
) -> bool:
    """Tell whether a grown array's first rows, and their labels, are as its `earlier` entries saw them."""
    last = earlier[-1] if earlier else None
    if not last or not last.settled or last.is_blank or not last.settled.rows <= last.stop <= candidate.rows:
        return False
    rows, stamp, digest = last.settled
    if candidate.array.settled(source.layout.sample_axis, rows) != (rows, stamp):
        return False
    # That stamp covers only the values' files.
    settled = source.select([(candidate.array, range(rows))])
    return digest_labels(settled, key, intake.keeps_labels) == (digest.keys, digest.others)


def _scan(source: Source, candidates: Sequence[Candidate], key: Key, intake: Intake) -> Scan | None:
    """Hash the rows that the candidates don't skip. Return None if there are none."""
    unread = source.select((each.array, range(each.first_read, each.rows)) for each in candidates)
    if not unread.arrays:
        return None
    with open_passes(unread, intake.work_dirs, intake.run_options) as passes:
        return scan_rows(passes, key, intake.keeps_labels, intake.scratch)
