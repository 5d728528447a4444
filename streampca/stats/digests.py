"""Digests of runs of rows, which depend on their values and positions but on no format, dtype or chunking.

A run's digest is the sum of its rows' hashes, modulo 2⁶⁴. Stores hold them, so they must never change.
"""

from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array, Tile, is_sparse, with_entries

BATCH_CELLS = 2**15
MODULUS = 2**64

Digest = tuple[int, int]  # with the rows' positions mixed in, and without


@dataclass(frozen=True)
class Digests:
    runs: dict[int, Digest]  # by the run's number

    def merge(self, other: "Digests") -> "Digests":
        shared = {run: add(self.runs[run], other.runs[run]) for run in self.runs.keys() & other.runs.keys()}
        return Digests(self.runs | other.runs | shared)


class Hasher:
    """Run i starts at row `edges[i]` of the pass, which is row `positions[i]` of its own array.

    With `most_rows`, only so many of each array's rows are hashed.
    """

    def __init__(self, edges: Array, positions: Array, most_rows: int | None = None) -> None:
        self._edges, self._offsets, self._most_rows = edges, positions - edges, most_rows
        self._keys: Array | None = None
        self._runs: dict[int, Digest] = {}

    def add(self, first_row: int, tile: Tile) -> None:
        first, last = np.searchsorted(self._edges, (first_row, first_row + tile.shape[0] - 1), "right") - 1
        if (
            first == last
            and self._most_rows is not None
            and first_row + self._offsets[first] >= self._most_rows
        ):
            return
        rows = np.arange(first_row, first_row + tile.shape[0])
        runs = np.searchsorted(self._edges, rows, "right") - 1
        positions = rows + self._offsets[runs]
        if self._most_rows is not None:
            if not len(kept := np.flatnonzero(positions < self._most_rows)):
                return
            tile, runs, positions = tile[kept], runs[kept], positions[kept]
        plain = scramble(self._row_sums(tile))
        hashes = scramble(plain + scramble(positions.astype(np.uint64)))
        firsts = np.flatnonzero(np.diff(runs, prepend=-1))
        sums = (np.add.reduceat(each, firsts).tolist() for each in (hashes, plain))
        for run, *found in zip(runs[firsts].tolist(), *sums, strict=True):
            self._runs[run] = add(self._runs.get(run, (0, 0)), (found[0], found[1]))

    def finish(self) -> Digests:
        return Digests(self._runs)

    def _row_sums(self, tile: Tile) -> Array:
        if self._keys is None:
            self._keys = scramble(np.arange(tile.shape[1], dtype=np.uint64)) | np.uint64(1)
        if is_sparse(tile):
            if not tile.has_canonical_format:
                (tile := tile.copy()).sum_duplicates()
            return with_entries(tile, _bits(tile.data)) @ self._keys
        step = max(1, BATCH_CELLS // tile.shape[1])
        return np.concatenate([_bits(tile[at : at + step]) @ self._keys for at in range(0, len(tile), step)])


def add(left: Digest, right: Digest) -> Digest:
    return (left[0] + right[0]) % MODULUS, (left[1] + right[1]) % MODULUS


def _bits(values: Array) -> Array:
    """As float64, where adding 0 turns −0 into 0. The fold lets signs and exponents reach the low bits."""
    bits = np.add(values, 0.0, dtype=np.float64, order="C").view(np.uint64)
    bits ^= bits >> np.uint64(32)
    return bits


def scramble(values: Array) -> Array:
    """SplitMix64's output function."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
