"""Leaving out single rows of a source."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.tiles import Array
from streampca.dataset.coordinates import Coordinate, Pieces

BLOCK_ROWS = 2**16  # a multiple of 8, so that each block packs into whole bytes


@dataclass(frozen=True, eq=False)
class RowFilter:
    """The rows of a source that are kept, at one bit a row."""

    bits: Array
    kept_before: Array  # the number of kept rows before each block of BLOCK_ROWS, and then their total

    @classmethod
    def of(cls, runs: Iterable[Array]) -> "RowFilter":
        """Return the filter for runs of booleans, which are true for the rows to keep."""
        packed = []
        waiting = np.empty(0, bool)
        for run in runs:
            waiting = np.concatenate([waiting, run])
            while len(waiting) >= BLOCK_ROWS:
                packed.append(np.packbits(waiting[:BLOCK_ROWS]))
                waiting = waiting[BLOCK_ROWS:]
        packed.append(np.packbits(waiting))
        counts = [int(np.bitwise_count(block).sum()) for block in packed]
        return cls(np.concatenate(packed), np.cumsum([0, *counts]))

    @property
    def n_kept(self) -> int:
        return int(self.kept_before[-1])

    def flags(self, start: int, stop: int) -> Array:
        """Return whether each of these rows is kept."""
        return read_bits(self.bits, start, stop)

    def apply(self, first_row: int, rows: Array) -> tuple[int, Array]:
        """Return how many rows are kept before `first_row`, and the kept ones among `rows`."""
        block = first_row // BLOCK_ROWS
        position = self.kept_before[block] + np.count_nonzero(self.flags(block * BLOCK_ROWS, first_row))
        return int(position), rows[self.flags(first_row, first_row + len(rows))]

    def labels(self, coordinate: Coordinate) -> Coordinate:
        """Return the labels of the kept rows."""
        pieces = partial(self._kept_pieces, coordinate.pieces, coordinate.shape[0])
        return replace(coordinate, shape=(self.n_kept,), pieces=pieces)

    def _kept_pieces(self, pieces: Pieces, n_rows: int, start: int, stop: int) -> Iterator[Array]:
        """Yield the kept rows' labels from `start` to `stop`, which count only kept rows."""
        row = 0
        position = 0
        for piece in pieces(0, n_rows):
            if position >= stop:
                return
            kept = piece[self.flags(row, row + len(piece))]
            yield kept[max(0, start - position) : stop - position]
            row += len(piece)
            position += len(kept)


def read_bits(bits: Array, start: int, stop: int) -> Array:
    """Return some of the booleans that `np.packbits` has packed."""
    unpacked = np.unpackbits(bits[start // 8 : (stop + 7) // 8])
    return unpacked[start % 8 :][: stop - start].view(bool)
