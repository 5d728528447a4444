"""Digests of runs of rows, which depend on their values and positions but on no format, dtype or chunking.

A run's digest is the sum of its rows' hashes, modulo 2⁶⁴. Stores hold them, so they must never change.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from streampca.core.tiles import Array, Tile, is_sparse, with_entries

BATCH_CELLS = 2**15
MODULUS = 2**64
ZERO_ROW_HASH = 0xE220A8397B1DCDAF  # of a row of zeros, at any width

Digest = tuple[int, int]  # with the rows' positions mixed in, and without


@dataclass(frozen=True)
class Digests:
    """The digests of the runs that some parts of a pass have met."""

    runs: dict[int, Digest]  # by the run's number

    def merge(self, other: "Digests") -> "Digests":
        shared_runs = self.runs.keys() & other.runs.keys()
        sums = {run: add(self.runs[run], other.runs[run]) for run in shared_runs}
        return Digests(self.runs | other.runs | sums)


class Hasher:
    """Accumulates the digests of the runs in one part.

    Run i starts at row `edges[i]` of the pass, which is row `positions[i]` of its own array.
    With `most_rows`, only so many of each array's rows are hashed.
    """

    def __init__(self, edges: Array, positions: Array, most_rows: int | None = None) -> None:
        self._edges = edges
        self._offsets = positions - edges
        self._most_rows = most_rows
        self._runs: dict[int, Digest] = {}

    def add(self, first_row: int, tile: Tile) -> None:
        """Add the hash of each row of `tile` to the digest of its run."""
        if self._is_past_limit(first_row, tile.shape[0]):
            return

        rows = np.arange(first_row, first_row + tile.shape[0])
        runs = np.searchsorted(self._edges, rows, "right") - 1
        positions = rows + self._offsets[runs]
        if self._most_rows is not None:
            kept = np.flatnonzero(positions < self._most_rows)
            if not len(kept):
                return
            tile = tile[kept]
            runs = runs[kept]
            positions = positions[kept]

        plain = hash_rows(tile)
        placed = scramble(plain + scramble(positions.astype(np.uint64)))

        run_starts = np.flatnonzero(np.diff(runs, prepend=-1))
        placed_sums = np.add.reduceat(placed, run_starts).tolist()
        plain_sums = np.add.reduceat(plain, run_starts).tolist()
        digests = zip(placed_sums, plain_sums, strict=True)
        for run, digest in zip(runs[run_starts].tolist(), digests, strict=True):
            self._runs[run] = add(self._runs.get(run, (0, 0)), digest)

    def finish(self) -> Digests:
        return Digests(self._runs)

    def _is_past_limit(self, first_row: int, n_rows: int) -> bool:
        """Tell whether these rows all lie in one run, beyond the rows that are to be hashed."""
        first_run, last_run = np.searchsorted(self._edges, (first_row, first_row + n_rows - 1), "right") - 1
        if self._most_rows is None or first_run != last_run:
            return False
        return first_row + self._offsets[first_run] >= self._most_rows


def hash_rows(tile: Tile) -> Array:
    """Return a 64-bit hash of each row's values in float64. It is the same for dense and sparse rows."""
    multipliers = _multipliers(tile.shape[1])
    if is_sparse(tile):
        if not tile.has_canonical_format:
            tile = tile.copy()
            tile.sum_duplicates()
        return scramble(with_entries(tile, _bits(tile.data)) @ multipliers)
    step = max(1, BATCH_CELLS // tile.shape[1])
    sums = [_bits(tile[start : start + step]) @ multipliers for start in range(0, len(tile), step)]
    return scramble(np.concatenate(sums))


def hash_texts(texts: Array) -> Array:
    """Return a 64-bit hash of each string in an array of bytes. It doesn't depend on the array's width."""
    n_words = -(-texts.itemsize // 8)
    words = texts.astype(f"S{8 * n_words}").view("<u8").reshape(len(texts), n_words)
    terms = scramble(words + _multipliers(n_words))
    return np.where(words, terms, 0).sum(axis=1, dtype=np.uint64)


@lru_cache(4)
def _multipliers(count: int) -> Array:
    """Return an odd number for each position."""
    return scramble(np.arange(count, dtype=np.uint64)) | np.uint64(1)


def add(left: Digest, right: Digest) -> Digest:
    """Return the digest of two sets of rows together."""
    return (left[0] + right[0]) % MODULUS, (left[1] + right[1]) % MODULUS


def _bits(values: Array) -> Array:
    """Return the bits of `values` as float64, folded so that signs and exponents reach the low bits."""
    bits = np.add(values, 0.0, dtype=np.float64, order="C").view(np.uint64)  # adding 0 turns −0 into 0
    bits ^= bits >> np.uint64(32)
    return bits


def scramble(values: Array) -> Array:
    """Return SplitMix64's output function of each of `values`."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
