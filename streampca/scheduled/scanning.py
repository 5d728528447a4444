"""Reading inputs once to hash each row and its key. The hashes go to scratch space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from streampca.core.files import AnyPath
from streampca.core.tiles import Array, Scratch, Tile, float_type
from streampca.dataset.coordinates import Queue
from streampca.dataset.keys import Key, label_salt, spell_keys
from streampca.dataset.source import Source
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.readers.opening import open_path
from streampca.stats.digests import hash_rows, hash_texts, scramble
from streampca.stores.arrays import OutputArray, RowWriter
from streampca.stores.ledger import Digest
from streampca.writers.rows import write_rows

HASH = np.dtype(np.uint64)
BLOCK_ROWS = 2**16


@dataclass(frozen=True)
class Hashes:
    """The hashes of a run of one input's rows."""

    first_row: int
    values: Array
    rounded: Array  # of the values in float32
    keys: Array | None

    def __len__(self) -> int:
        return len(self.values)

    def running_digests(self, before: Digest) -> Array:
        """Return the Digest of the input up to and with each of these rows, in a row of three numbers."""
        positions = scramble(np.arange(self.first_row, self.first_row + len(self), dtype=HASH))
        terms = np.zeros((3, len(self)), HASH)
        terms[0] = scramble(self.values + positions)
        if self.keys is not None:
            terms[1] = scramble(self.keys + positions)
        terms[2] = scramble(self.rounded + positions)
        return terms.cumsum(axis=1).T + np.array(before, HASH)


@dataclass(frozen=True)
class Scan:
    """The hashes of all rows of a source."""

    source: Source
    values_path: AnyPath
    keys_path: AnyPath | None  # None for rows without keys

    def read(self, runs: Sequence[tuple[int, range]]) -> Iterator[tuple[int, Hashes]]:
        """Yield the hashes of these rows of these arrays, with each block's position in `runs`.

        The runs follow each other in the source. Each names an array by its position.
        """
        values = _Reader(self.values_path)
        keys = _Reader(self.keys_path) if self.keys_path else None
        for number, (position, rows) in enumerate(runs):
            offset = self.offset(position)
            for start in rows[::BLOCK_ROWS]:
                stop = min(rows.stop, start + BLOCK_ROWS)
                both = values.take(offset + start, offset + stop)
                own_keys = keys.take(offset + start, offset + stop)[:, 0] if keys else None
                yield number, Hashes(start, both[:, 0], both[:, 1], own_keys)

    def offset(self, position: int) -> int:
        """Return what to add to a row of one of the arrays, to get its row in the scan."""
        return self.source.starts[position] - self.source.rows[position].start


def scan_rows(passes: Passes, key: Key, folder: AnyPath) -> Scan:
    """Hash the values and the key of each row of the passes' source, into arrays in `folder`."""
    source = passes.source
    values = OutputArray.of(folder / "values", source.n_samples, (2,), HASH, ("row", "hash"))
    # Hashing holds a few copies of each row, in float64 and in float32.
    per_row = 128 + 28 * passes.geometry.row_entries
    cost = Cost(per_row=per_row, per_thread=48 * source.layout.n_features, takes_sparse=True)
    write_rows(passes, "Identifying", cost, values, _hash_tile)
    values.finish()

    keys_path = _hash_keys(source, key, folder / "keys") if key else None
    return Scan(source, values.path, keys_path)


def _hash_keys(source: Source, key: Key, path: AnyPath) -> AnyPath:
    """Write a hash of each row's key to an array at `path`, and return that array's path."""
    keys = OutputArray.of(path, source.n_samples, (1,), HASH, ("row", "hash"))
    keys.create()
    writer = RowWriter(keys)

    by_array = (spell_keys(source, position, key) for position in range(len(source.arrays)))
    row = 0
    for labels in chain.from_iterable(by_array):
        hashes = np.zeros(len(labels[0]), HASH)
        for label, texts in zip(key, labels, strict=True):
            hashes += scramble(hash_texts(texts) + np.uint64(label_salt(label)))
        writer.write(row, hashes[:, None])
        row += len(hashes)
    keys.finish()
    return keys.path


def _hash_tile(first_row: int, tile: Tile, scratch: Scratch) -> Array:
    """Return two hashes for each row: of its values as they are, and rounded to float32."""
    exact = hash_rows(tile)
    rounded = exact if float_type(tile.dtype) == np.float32 else hash_rows(tile.astype(np.float32))
    return np.stack([exact, rounded], axis=1)


class _Reader:
    """Hands out runs of an array's rows, in rising order. Each chunk is read once."""

    def __init__(self, path: AnyPath) -> None:
        array = open_path(path)
        self._rows = Queue(array.read_blocks(0, array.shape[0]))
        self._position = 0

    def take(self, start: int, stop: int) -> Array:
        """Return these rows, which must not lie before any that were taken earlier."""
        for skipped in range(self._position, start, BLOCK_ROWS):
            self._rows.take(min(BLOCK_ROWS, start - skipped))
        self._position = stop
        return self._rows.take(stop - start)
