"""Records of which rows a store has taken in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from streampca import files
from streampca.errors import InputError, reading
from streampca.packing import digest
from streampca.source import Source
from streampca.stored import StoredArray
from streampca.summaries.digests import Digest, Digests, Hasher, add


@dataclass(frozen=True)
class Shard:
    """A run of one input's rows."""

    label: str
    location: str | None  # its absolute path or URL; None for a Python object
    stamp: str | None  # of its files, as they were before they were read
    start: int
    stop: int
    head: int  # the digest of its first row
    digest: int
    is_sampled: bool = False  # the digest covers only a sample of the rows
    # The rows that an append leaves alone, their files' stamp, and their Digest.
    settled: tuple[int, str, int, int] | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Shard":
        return replace(cls(**fields), settled=fields["settled"] and tuple(fields["settled"]))

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def has(self, digests: dict[int, Digest]) -> bool:
        """Whether an array with these digests, by number of leading rows, starts with this shard."""
        return self.stop in digests and digests[self.stop][self.is_sampled] == self.digest


def stamp_of(array: StoredArray) -> str | None:
    with reading(array.label):
        return files.stamp(array.paths) if array.origin else None


def stamps_of(source: Source) -> list[str | None]:
    is_remote = any(array.is_remote for array in source.arrays)
    return list(files.overlapped(stamp_of, source.arrays) if is_remote else map(stamp_of, source.arrays))


def job_key(source: Source, stamps: Sequence[str | None], *options: Any) -> str | None:
    """Equal for runs of one job on unchanged files. None where changes can't be seen."""
    from streampca import __version__

    inputs = [(str(array.origin), array.label, array.selection) for array in source.arrays]
    return digest(__version__, inputs, list(stamps), source.layout, options) if all(stamps) else None


def location_of(array: StoredArray) -> str | None:
    return None if array.origin is None else str(array.origin)


@dataclass(frozen=True)
class Cuts:
    """Where to take digests in each array of a source. Each list starts and ends with its range of rows."""

    rows: list[list[int]]

    @classmethod
    def of(cls, source: Source, inner: Sequence[Sequence[int]] = ()) -> "Cuts":
        """After the first row, at the end, and at each array's `inner` rows."""
        lists = []
        for position, rows in enumerate(source.rows):
            wanted = (row for row in (inner[position] if inner else ()) if row in rows)
            lists.append(sorted({rows.start, rows.start + 1, rows.stop, *wanted}))
        return cls(lists)

    def hasher(self, is_sampled: bool = False) -> Hasher:
        positions = np.array([row for cuts in self.rows for row in cuts[:-1]])
        lengths = np.array([stop - start for cuts in self.rows for start, stop in pairwise(cuts)])
        return Hasher(np.cumsum(lengths) - lengths, positions, is_sampled)

    def accumulate(self, found: Digests) -> list[dict[int, Digest]]:
        """For each array and each cut, the digest of the rows from the first cut to it."""
        results, run = [], 0
        for first, *others in self.rows:
            totals = {first: (total := (0, 0))}
            for cut in others:
                totals[cut] = total = add(total, found.runs.get(run, (0, 0)))
                run += 1
            results.append(totals)
        return results


def describe_shards(
    source: Source, stamps: Sequence[str | None], found: Digests, is_sampled: bool = False
) -> tuple[Shard, ...]:
    """From a pass with `Cuts.of(source)`."""
    shards = []
    for array, rows, stamp, totals in zip(
        source.arrays, source.rows, stamps, Cuts.of(source).accumulate(found), strict=True
    ):
        head, total = (totals[row][is_sampled] for row in (rows.start + 1, rows.stop))
        shards.append(
            Shard(array.label, location_of(array), stamp, rows.start, rows.stop, head, total, is_sampled)
        )
    return tuple(shards)


def check_disjoint(groups: Sequence[tuple[str, Sequence[Shard]]]) -> None:
    """Refuse named groups of shards that have rows in common, by place or by content."""
    by_content: dict[tuple[int, int, int], tuple[int, Shard]] = {}
    by_place: dict[str, list[tuple[int, int, int]]] = {}
    for number, (name, shards) in enumerate(groups):
        for shard in shards:
            other, twin = by_content.setdefault((shard.start, shard.stop, shard.digest), (number, shard))
            if other != number:
                copied = "" if twin.location == shard.location else f", which {twin.label} holds too"
                raise _overlap(groups[other][0], name, shard.start, shard.stop, shard.label + copied)
            if shard.location:
                by_place.setdefault(shard.location, []).append((shard.start, shard.stop, number))
    for location, runs in by_place.items():
        reach, owner = 0, -1
        for start, stop, number in sorted(runs):
            if start < reach and number != owner:
                raise _overlap(groups[owner][0], groups[number][0], start, min(stop, reach), location)
            reach, owner = max((reach, owner), (stop, number))


def _overlap(first: str, second: str, start: int, stop: int, place: str) -> InputError:
    return InputError(f"{first} and {second} both hold rows {start} to {stop - 1} of {place}. Leave one out.")
