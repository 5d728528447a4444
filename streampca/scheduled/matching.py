"""Matching inputs with the ledger as wholes: those that were touched, moved, copied or have grown.

It takes only digests, and spares the row index all rows that an input is known to start with.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.scheduled.scanning import Scan
from streampca.stats.digests import ZERO_ROW_HASH
from streampca.stores.ledger import Digest, Ledger, LedgerEntry, Settled
from streampca.stores.segments import LEAD_ROWS, Segment

# A function that returns the undigested segments which match the source's first rows.
Recognise = Callable[[Source, list[Segment]], list[Segment]]


@dataclass(eq=False)
class Candidate:
    """An input whose stamp doesn't vouch for it, so that its rows are read."""

    position: int  # in the scanned source
    array: StoredArray
    rows: int
    stamp: str | None
    is_accepted: bool  # by --accept
    settled: tuple[int, str | None]  # its rows that growing leaves alone, and their files' stamp
    digests: dict[int, Digest] = field(default_factory=dict)  # of its first rows, by their number
    first_read: int = 0  # the rows before this are settled and known
    head: int | None = None  # the hash of its first row
    is_blank: bool = False  # its rows have no keys and are all equal
    claimed: list[LedgerEntry] = field(default_factory=list)  # the entries that stand for its first rows
    unindexed_rows: int = 0  # how many of its first rows the store holds without a record
    known_rows: int = 0  # how many of its first rows the store holds

    @property
    def location(self) -> str | None:
        return self.array.origin.location if self.array.origin else None

    @property
    def claimed_rows(self) -> int:
        """Return how many of its first rows the claimed entries stand for."""
        return self.claimed[-1].stop if self.claimed else 0

    def starts_with(self, entry: LedgerEntry) -> bool:
        """Tell whether this input continues or repeats the one that `entry` was made for."""
        if entry.is_blank and entry.location != self.location:
            return False
        # One row in common is no sign of a continuation.
        if entry.stop == 1 < self.rows and not entry.digest.keys and entry.location != self.location:
            return False
        return self.digests.get(entry.stop) == entry.digest

    def own(self, entry: LedgerEntry, asked: str) -> LedgerEntry:
        """Return `entry` under this input's name and stamp."""
        origin = self.array.origin
        rows, stamp = self.settled
        settled = None
        if stamp and rows in self.digests:
            settled = Settled(rows, stamp, self.digests[rows])
        return replace(
            entry,
            label=self.array.label,
            file=str(origin.path) if origin else None,
            member=origin.member if origin else "",
            stamp=self.stamp,
            asked=asked,
            settled=settled,
        )

    def new_entry(self, number: int, rows: range, counted: int, asked: str) -> LedgerEntry:
        """Return an entry for these rows of this input, of which `counted` are new to the store."""
        entry = LedgerEntry(
            number=number,
            label="",
            file=None,
            member="",
            stamp=None,
            asked=asked,
            start=rows.start,
            stop=rows.stop,
            digest=self.digests[rows.stop],
            is_blank=self.is_blank,
            counted=counted,
        )
        return self.own(entry, asked)


def skip_settled_rows(candidate: Candidate, earlier: Sequence[LedgerEntry]) -> None:
    """Take the digests of a grown array's first rows from its `earlier` entries, so they need no reading."""
    settled = earlier[-1].settled
    assert settled is not None
    candidate.first_read = settled.rows
    candidate.digests = {entry.stop: entry.digest for entry in earlier if entry.stop <= settled.rows}
    candidate.digests[settled.rows] = settled.digest


def take_digests(
    scan: Scan, candidates: Sequence[Candidate], ledger: Ledger, unindexed: Sequence[Segment]
) -> None:
    """Find each candidate's digest at its end, and wherever it equals one in the ledger.

    A candidate also gets a digest at the end of each `unindexed` segment that has its first row.
    """
    known = [(entry.stop, entry.digest.values) for entry in (*ledger.entries, *ledger.rejected)]
    segment_stops: dict[int | None, list[int]] = defaultdict(list)
    for segment in unindexed:
        segment_stops[segment.head].append(segment.stop)
    stops = np.unique(np.array([stop for stop, _ in known], np.int64))
    known_values = np.unique(np.array([values for _, values in known], np.uint64))

    runs = list(enumerate(scan.source.rows))
    by_position = {candidate.position: candidate for candidate in candidates}
    latest = Digest()
    first_rounded = 0
    for position, hashes in scan.read(runs):
        candidate = by_position[position]
        start = hashes.first_row
        stop = start + len(hashes)
        if start == candidate.first_read:
            latest = candidate.digests.get(start, Digest())
        if start == 0:
            candidate.head = int(hashes.values[0])
            first_rounded = hashes.rounded[0]
            may_be_filler = candidate.rows > 1 or candidate.head == ZERO_ROW_HASH
            candidate.is_blank = not hashes.is_keyed and may_be_filler
        candidate.is_blank = candidate.is_blank and bool((hashes.rounded == first_rounded).all())

        running = hashes.running_digests(latest)
        latest = Digest(*running[-1].tolist())
        first, last = np.searchsorted(stops, (start, stop), "right")
        ends = stops[first:last]
        ends = ends[_is_among(running[ends - start - 1, 0], known_values)]
        for end in (*ends.tolist(), *segment_stops[candidate.head], candidate.settled[0], candidate.rows):
            if start < end <= stop:
                candidate.digests[end] = Digest(*running[end - start - 1].tolist())


def claim_entries(candidates: Sequence[Candidate], free: Iterable[LedgerEntry]) -> None:
    """Give each candidate the `free` entries that its first rows equal. A name keeps its own entries."""
    by_end: dict[tuple[int, Digest], list[LedgerEntry]] = defaultdict(list)
    for entry in free:
        by_end[entry.start, entry.digest].append(entry)

    for is_own_only in (True, False):
        for candidate in candidates:
            for stop in sorted(candidate.digests):
                equal = by_end.get((candidate.claimed_rows, candidate.digests[stop]), [])
                _claim_one(candidate, equal, is_own_only)


def _claim_one(candidate: Candidate, entries: list[LedgerEntry], is_own_only: bool) -> None:
    """Move the first of `entries` that the candidate may claim, if any, from that list to the candidate."""
    for entry in entries:
        is_own = entry.location == candidate.location
        if (is_own or not is_own_only) and candidate.starts_with(entry):
            entries.remove(entry)
            candidate.claimed.append(entry)
            return


def find_known_rows(candidates: Sequence[Candidate], entries: Iterable[LedgerEntry]) -> None:
    """Note how many first rows of each candidate equal those of an input that these entries stand for."""
    by_digest = {entry.digest: entry for entry in entries if not entry.is_blank}
    for candidate in candidates:
        equal = (by_digest[digest] for digest in candidate.digests.values() if digest in by_digest)
        stops = (entry.stop for entry in equal if candidate.starts_with(entry))
        candidate.known_rows = max(candidate.claimed_rows, candidate.unindexed_rows, *stops)


def match_unindexed(
    source: Source,
    candidates: Sequence[Candidate],
    segments: Sequence[Segment],
    asked: str,
    recognise: Recognise | None,
) -> list[Segment]:
    """Note the unindexed segments that each candidate starts with, and return the other segments."""
    by_head: dict[int | None, list[Segment]] = defaultdict(list)
    for segment in segments:
        by_head[segment.head].append(segment)

    matched: set[Segment] = set()
    for candidate in candidates:
        found, doubtful = _compare_segments(candidate, by_head[candidate.head], asked)
        if doubtful and recognise:
            found += recognise(source.select([(candidate.array, range(candidate.rows))]), doubtful)
        candidate.unindexed_rows = max((segment.stop for segment in found), default=0)
        matched.update(found)
    return [segment for segment in segments if segment not in matched]


def _compare_segments(
    candidate: Candidate, segments: Sequence[Segment], asked: str
) -> tuple[list[Segment], list[Segment]]:
    """Return the segments that the candidate starts with, and those for which only scores can tell."""
    found = []
    doubtful = []
    for segment in segments:
        is_own = segment.location == candidate.location
        if segment.stop not in candidate.digests or not (is_own or _is_telling(segment, candidate)):
            continue
        if segment.digest is not None:
            if segment.digest == candidate.digests[segment.stop].values:
                found.append(segment)
        elif is_own and segment.stamp and segment.stamp == candidate.stamp and segment.asked == asked:
            found.append(segment)
        else:
            doubtful.append(segment)
    return found, doubtful


def _is_telling(segment: Segment, candidate: Candidate) -> bool:
    """Tell whether the same first rows under another name show that the candidate is a copy."""
    if segment.stop == 1:
        return candidate.rows == 1 and segment.head != ZERO_ROW_HASH
    # Of a segment without a digest it is known only whether its leading rows are all equal.
    may_be_blank = segment.digest is None and segment.lead is None and segment.stop >= LEAD_ROWS
    return not (segment.is_blank or candidate.is_blank or may_be_blank)


def _is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Return whether each of `values` is in the sorted array `ordered`."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered[np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)] == values
