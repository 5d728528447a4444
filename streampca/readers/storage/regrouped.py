"""Sorting a sparse matrix's entries by another axis, through scratch space."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.errors import writing
from streampca.core.tiles import Array, float_type
from streampca.readers.storage.raw import RawArray, reserve
from streampca.readers.storage.sparse import SparseArray, index_type

# The memory that sorting takes for each entry in hand.
ENTRY_BYTES = 96
MOST_ENTRIES = 2**21
# Entries are counted for this many runs of lines, so that the count's size doesn't follow the matrix's.
GRANULES = 2**16


@dataclass(frozen=True)
class Regrouping:
    """Deals entries into buckets of lines that fit in memory, then sorts each bucket in place."""

    original: SparseArray
    result: SparseArray
    lines: RawArray  # each entry's line, between the two steps
    entries: int  # to hold at once

    @classmethod
    def of(cls, original: SparseArray, axis: int, stem: Path, memory: int) -> "Regrouping":
        def flat(name: str, size: int, dtype: Any) -> RawArray:
            file = reserve(stem.with_name(f"{stem.name}-{name}"), size * np.dtype(dtype).itemsize)
            return RawArray(label=original.label, shape=(size,), dtype=np.dtype(dtype), file=file, offset=0)

        count, position = original.n_stored, index_type(max(original.shape))
        result = replace(
            original,
            paths=(),
            major=axis,
            data=flat("values", count, float_type(original.dtype)),
            indices=flat("positions", count, position),
            pointers=flat("starts", original.shape[axis] + 1, np.int64),
        )
        # Larger runs keep the number of writes, which is the square of their number, in proportion.
        entries = min(memory // ENTRY_BYTES, max(MOST_ENTRIES, count // 256))
        return cls(original, result, flat("lines", count, position), entries)

    def run(self) -> int:
        """Gives the number of absent chunks."""
        edges, starts = self._buckets()
        absent = self._deal(edges, starts)
        self._sort(edges, starts)
        return absent

    @property
    def _axis(self) -> int:
        assert self.result.major is not None
        return self.result.major

    @property
    def _granule(self) -> int:
        return -(-self.original.shape[self._axis] // GRANULES)

    def _buckets(self) -> tuple[Array, Array]:
        """Where each starts and ends: in granules, and in entries."""
        counts = np.zeros(-(-self.original.shape[self._axis] // self._granule), np.int64)
        with self.original.open() as read:
            for triple in read.triples(self.entries):
                counts += np.bincount(triple[self._axis] // self._granule, minlength=len(counts))
        # A line takes memory too, even an empty one.
        bucket = (np.cumsum(counts + self._granule) - 1) // self.entries
        edges = np.flatnonzero(np.diff(bucket, prepend=-1, append=-1))
        return edges, np.concatenate([[0], np.cumsum(counts)])[edges]

    def _deal(self, edges: Array, starts: Array) -> int:
        bucket_of = np.repeat(np.arange(len(edges) - 1, dtype=np.uint16), np.diff(edges))
        cursors = starts[:-1].copy()
        with self.original.open() as read:
            for *positions, values in read.triples(self.entries):
                lines, others = positions[self._axis], positions[1 - self._axis]
                buckets = bucket_of[lines // self._granule]
                order, counts = (
                    np.argsort(buckets, kind="stable"),
                    np.bincount(buckets, minlength=len(cursors)),
                )
                for target, column in zip(self._targets, (values, others, lines), strict=True):
                    _write(target, np.split(column[order], np.cumsum(counts)[:-1]), cursors)
                cursors += counts
            return read.absent

    def _sort(self, edges: Array, starts: Array) -> None:
        from scipy.sparse import csr_array

        n_lines, width = self.original.shape[self._axis], self.original.shape[1 - self._axis]
        written = 0  # behind what is read, where repeated entries were summed
        line_edges = np.minimum(edges * self._granule, n_lines).tolist()
        for (first, last), (start, stop) in zip(pairwise(line_edges), pairwise(starts.tolist()), strict=True):
            values, others, lines = (_read(target, start, stop) for target in self._targets)
            block = csr_array((values, (lines - first, others)), shape=(last - first, width))
            _write(self.result.data, [block.data], [written])
            _write(self.result.indices, [block.indices], [written])
            _write(self.result.pointers, [block.indptr.astype(np.int64) + written], [first])
            written += block.nnz

    @property
    def _targets(self) -> tuple[Any, ...]:
        return self.result.data, self.result.indices, self.lines


def _write(target: Any, pieces: list[Array], positions: Any) -> None:
    with writing(str(target.file)), target.file.open("r+b") as file:
        for piece, position in zip(pieces, positions, strict=True):
            if len(piece):
                file.seek(int(position) * target.dtype.itemsize)
                file.write(np.ascontiguousarray(piece, target.dtype).data)


def _read(target: RawArray, start: int, stop: int) -> Array:
    with target.open() as read:
        return read((slice(start, stop),))[0]
