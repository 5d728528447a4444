"""Sorting a sparse matrix's entries by another axis, through scratch space."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.errors import writing
from streampca.core.tiles import Array, float_type
from streampca.core.tuning import tuning
from streampca.dataset.stored_array import StoredArray
from streampca.readers.storage.raw import RawArray, reserve
from streampca.readers.storage.sparse import SparseArray, index_type

# The memory that sorting takes for each entry in hand.
ENTRY_BYTES = 96


@dataclass(frozen=True)
class Regrouping:
    """A job that deals entries into buckets of lines that fit in memory, then sorts each in place."""

    original: SparseArray
    result: SparseArray
    lines: RawArray  # each entry's line, between the two steps
    entries: int  # how many to hold at once

    @classmethod
    def of(cls, original: SparseArray, axis: int, stem: Path, memory: int) -> "Regrouping":
        """Plan a copy whose lines lie along `axis`, and reserve its files, whose names start with `stem`."""

        def flat(name: str, size: int, dtype: DTypeLike) -> RawArray:
            file = reserve(stem.with_name(f"{stem.name}-{name}"), size * np.dtype(dtype).itemsize)
            return RawArray(label=original.label, shape=(size,), dtype=np.dtype(dtype), file=file, offset=0)

        n_stored = original.n_stored
        position_type = index_type(max(original.shape))
        result = replace(
            original,
            paths=(),
            major=axis,
            data=flat("values", n_stored, float_type(original.dtype)),
            indices=flat("positions", n_stored, position_type),
            pointers=flat("starts", original.shape[axis] + 1, np.int64),
        )
        lines = flat("lines", n_stored, position_type)

        # The number of writes is the square of the number of buckets, so a large matrix gets larger ones.
        entries = min(memory // ENTRY_BYTES, max(tuning().regrouped_entries, n_stored // 256))
        return cls(original=original, result=result, lines=lines, entries=entries)

    def run(self) -> int:
        """Write the result's files, and return the number of absent chunks in the original."""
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
        """The number of lines whose entries are counted together."""
        return -(-self.original.shape[self._axis] // tuning().granules)

    def _buckets(self) -> tuple[Array, Array]:
        """Return the edges of the buckets, once counted in granules and once in entries."""
        n_granules = -(-self.original.shape[self._axis] // self._granule)
        counts = np.zeros(n_granules, np.int64)
        with self.original.open() as read:
            for triple in read.triples(self.entries):
                counts += np.bincount(triple[self._axis] // self._granule, minlength=n_granules)

        # A line takes memory too, even an empty one.
        bucket_of_granule = (np.cumsum(counts + self._granule) - 1) // self.entries
        edges = np.flatnonzero(np.diff(bucket_of_granule, prepend=-1, append=-1))
        entries_before = np.concatenate([[0], np.cumsum(counts)])
        return edges, entries_before[edges]

    def _deal(self, edges: Array, starts: Array) -> int:
        """Write each entry to its bucket's part of the files, and return the number of absent chunks."""
        bucket_of_granule = np.repeat(np.arange(len(edges) - 1, dtype=np.uint16), np.diff(edges))
        cursors = starts[:-1].copy()
        with self.original.open() as read:
            for *positions, values in read.triples(self.entries):
                lines = positions[self._axis]
                indices = positions[1 - self._axis]
                buckets = bucket_of_granule[lines // self._granule]
                order = np.argsort(buckets, kind="stable")
                counts = np.bincount(buckets, minlength=len(cursors))
                for target, column in zip(self._targets, (values, indices, lines), strict=True):
                    _write(target, np.split(column[order], np.cumsum(counts)[:-1]), cursors)
                cursors += counts
            return read.absent

    def _sort(self, edges: Array, starts: Array) -> None:
        """Sort each bucket by line, and write it back with its lines' pointers."""
        from scipy.sparse import csr_array

        n_lines = self.original.shape[self._axis]
        width = self.original.shape[1 - self._axis]
        line_edges = np.minimum(edges * self._granule, n_lines).tolist()
        written = 0  # falls behind what is read, where repeated entries were summed
        for (first, last), (start, stop) in zip(pairwise(line_edges), pairwise(starts.tolist()), strict=True):
            values, indices, lines = (_read(target, start, stop) for target in self._targets)
            block = csr_array((values, (lines - first, indices)), shape=(last - first, width))
            _write(self.result.data, [block.data], [written])
            _write(self.result.indices, [block.indices], [written])
            _write(self.result.pointers, [block.indptr.astype(np.int64) + written], [first])
            written += block.nnz

    @property
    def _targets(self) -> tuple[StoredArray, ...]:
        """The arrays that hold each entry's value, its position in its line, and its line."""
        return self.result.data, self.result.indices, self.lines


def _write(target: StoredArray, pieces: list[Array], positions: Iterable[int]) -> None:
    """Write each piece at its position in one of the flat arrays in scratch space."""
    path = cast(RawArray, target).file
    assert isinstance(path, Path)
    with writing(str(path)), path.open("r+b") as file:
        for piece, position in zip(pieces, positions, strict=True):
            if len(piece):
                file.seek(int(position) * target.dtype.itemsize)
                file.write(np.ascontiguousarray(piece, target.dtype).data)


def _read(target: StoredArray, start: int, stop: int) -> Array:
    with target.open() as read:
        return read((slice(start, stop),))[0]
