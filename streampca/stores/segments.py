"""Records of which rows a store has taken in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.serialization import digest
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.dataset.times import is_time
from streampca.stats.digests import MODULUS, Digest, Digests, Hasher, add

LEAD_ROWS = 16

# For some numbers of an array's leading rows, their Digest.
Totals = dict[int, Digest]


@dataclass(frozen=True, kw_only=True)
class Segment:
    """A run of one input's rows."""

    label: str
    file: str | None  # its resolved path or URL; None for a Python object, or once it has moved away
    member: str  # what tells it from the file's other arrays
    stamp: str | None  # of its files, as they were before they were read
    start: int
    stop: int
    head: int  # the hash of its first row
    lead: int | None  # the digest of its first LEAD_ROWS, where they are there and differ
    is_blank: bool  # all its rows are equal, as another segment's may be, so only its name tells it
    digest: int | None  # None where only the lead was hashed
    position: int | None = None  # then, its first row among the scores, which must tell it instead
    asked: str = ""  # the options that picked it from its file
    # The rows that an append leaves alone, their files' stamp, and their Digest.
    settled: tuple[int, str, int, int] | None = None

    times: str | None = None  # a digest of its first and last time, where its rows have times

    @classmethod
    def of(cls, array: StoredArray, rows: range, stamp: str | None, totals: Totals, head: int) -> "Segment":
        """Return the segment of these `rows`, whose first row has the hash `head`."""

        def is_blank(count: int) -> bool:
            """Tell whether the first `count` rows are all equal."""
            sum_of_hashes = totals[rows.start + count][1]
            return sum_of_hashes == count * head % MODULUS

        has_lead = rows.start + LEAD_ROWS in totals and not is_blank(LEAD_ROWS)
        return cls(
            label=array.label,
            file=str(array.origin.path) if array.origin else None,
            member=array.origin.member if array.origin else "",
            stamp=stamp,
            start=rows.start,
            stop=rows.stop,
            head=head,
            lead=totals[rows.start + LEAD_ROWS][0] if has_lead else None,
            digest=totals[rows.stop][0],
            is_blank=len(rows) > 1 and is_blank(len(rows)),
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Segment":
        """Return the segment that `to_json` described."""
        segment = cls(**fields)
        if fields["settled"]:
            return replace(segment, settled=tuple(fields["settled"]))
        return segment

    def to_json(self) -> dict[str, Any]:
        """Return the segment's fields as JSON values."""
        # Summaries of format 2 have no times, and their ids cover this.
        return {name: value for name, value in vars(self).items() if name != "times" or value}

    @property
    def location(self) -> str | None:
        """The file and the member that the rows come from, or None if they have no file."""
        if not self.file:
            return self.file
        return self.file + self.member

    def begins(self, totals: Totals) -> bool:
        """Tell whether an array with these totals starts with this segment."""
        return self.stop in totals and totals[self.stop][0] == self.digest


@dataclass(frozen=True)
class Cuts:
    """Where to take digests in each array of a source. Each list starts and ends with its range of rows."""

    rows: list[list[int]]

    @classmethod
    def of(cls, source: Source, inner: Sequence[Sequence[int]] = ()) -> "Cuts":
        """Return cuts after each array's first row, after its lead, at its `inner` rows and at its end."""
        all_cuts = []
        for position, rows in enumerate(source.rows):
            wanted = [rows.start + 1, rows.start + LEAD_ROWS]
            if inner:
                wanted.extend(inner[position])
            within = [row for row in wanted if row in rows]
            all_cuts.append(sorted({rows.start, rows.stop, *within}))
        return cls(all_cuts)

    def hasher(self, most_rows: int | None = None) -> Hasher:
        """Return a hasher that takes a digest of each run of rows between two cuts."""
        positions = []
        lengths = []
        for cuts in self.rows:
            for start, stop in pairwise(cuts):
                positions.append(start)
                lengths.append(stop - start)
        edges = np.cumsum(lengths) - np.array(lengths)
        return Hasher(edges, np.array(positions), most_rows)

    def accumulate(self, found: Digests) -> list[Totals]:
        """Return, for each array and each cut, the digest of the rows from the first cut to it."""
        results = []
        run = 0
        for first, *others in self.rows:
            total = (0, 0)
            totals = {first: total}
            for cut in others:
                total = add(total, found.runs.get(run, (0, 0)))
                totals[cut] = total
                run += 1
            results.append(totals)
        return results


def describe_segments(source: Source, stamps: Sequence[str | None], found: Digests) -> tuple[Segment, ...]:
    """Return a segment for each of the source's arrays, from the digests of a pass with `Cuts.of(source)`."""
    all_totals = Cuts.of(source).accumulate(found)
    segments: list[Segment] = []
    for array, rows, stamp, totals in zip(source.arrays, source.rows, stamps, all_totals, strict=True):
        head = totals[rows.start + 1][1]
        segment = Segment.of(array, rows, stamp, totals, head)
        times = _digest_of_times(source, position=len(segments))
        segments.append(replace(segment, times=times))
    return tuple(segments)


def _digest_of_times(source: Source, position: int) -> str | None:
    """Return what tells one array's rows from equal ones at other times, if they have any."""
    array = source.arrays[position]
    index = array.index(source.layout.sample_axis)
    if not index or not is_time(index.attributes):
        return None
    rows = source.rows[position]
    ends = [float(index.read(row, row + 1)[0]) for row in (rows.start, rows.stop - 1)]
    return digest(index.attributes["units"], ends)


def check_disjoint(groups: Sequence[tuple[str, Sequence[Segment]]]) -> None:
    """Refuse named groups of segments that have rows in common, by content or by location."""
    _check_contents_differ(groups)
    _check_locations_differ(groups)


def _check_contents_differ(groups: Sequence[tuple[str, Sequence[Segment]]]) -> None:
    """Refuse equal segments in two groups, and segments of different files that start with equal rows."""
    # Each holds the first segment that had a key, with the number of its group.
    by_content: dict[tuple[int, int, int | None, str | None], tuple[int, Segment]] = {}
    by_lead: dict[tuple[int, int | None], tuple[int, Segment]] = {}
    names = [name for name, _ in groups]
    for number, (name, segments) in enumerate(groups):
        for segment in segments:
            # Without a lead, the rows are few or alike, and may well come again at other times.
            times = segment.times if segment.lead is None else None
            content = (segment.start, segment.stop, segment.digest, times)
            other, twin = by_content.setdefault(content, (number, segment))
            if other != number and not segment.is_blank:
                copied = "" if twin.location == segment.location else f", which {twin.label} holds too"
                raise _overlap(names[other], name, segment.start, segment.stop, segment.label + copied)

            other, twin = by_lead.setdefault((segment.start, segment.lead), (number, segment))
            if other != number and segment.lead is not None and twin.location != segment.location:
                place = f"{segment.label}, which {twin.label} holds too"
                raise _overlap(names[other], name, segment.start, segment.start + LEAD_ROWS, place)


def _check_locations_differ(groups: Sequence[tuple[str, Sequence[Segment]]]) -> None:
    """Refuse segments in two groups whose rows overlap in one file."""
    by_location: dict[str, list[tuple[int, int, int]]] = {}
    for number, (_, segments) in enumerate(groups):
        for segment in segments:
            if segment.location:
                by_location.setdefault(segment.location, []).append((segment.start, segment.stop, number))

    names = [name for name, _ in groups]
    for location, runs in by_location.items():
        reach = 0  # the furthest stop so far
        owner = -1  # the group that reaches it
        for start, stop, number in sorted(runs):
            if start < reach and number != owner:
                raise _overlap(names[owner], names[number], start, min(stop, reach), location)
            reach, owner = max((reach, owner), (stop, number))


def _overlap(first: str, second: str, start: int, stop: int, place: str) -> InputError:
    return InputError(f"{first} and {second} both hold rows {start} to {stop - 1} of {place}. Leave one out.")
