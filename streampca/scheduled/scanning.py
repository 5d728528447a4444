"""Reading inputs once to hash each row and its key. The hashes go to scratch space."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streampca.core.files import AnyPath
from streampca.core.tiles import Array, Scratch, Tile, float_type
from streampca.dataset.coordinates import Queue
from streampca.dataset.keys import RUN_ROWS, Key, label_salt, spell_keys, spell_others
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
    labels: Array  # two for each row: of its key, and of its weight and other labels; 0 without any
    is_keyed: bool

    def __len__(self) -> int:
        return len(self.values)

    def running_digests(self, before: Digest) -> Array:
        """Return the Digest of the input up to and with each of these rows, in a row of four numbers."""
        positions = _positions(self.first_row, len(self))
        terms = np.zeros((4, len(self)), HASH)
        terms[0] = scramble(self.values + positions)
        terms[2] = scramble(self.rounded + positions)
        terms[[1, 3]] = _label_terms(self.labels, positions).T
        return terms.cumsum(axis=1).T + np.array(before, HASH)


@dataclass(frozen=True)
class Scan:
    """The hashes of all rows of a source."""

    source: Source
    values_path: AnyPath
    labels_path: AnyPath
    is_keyed: bool

    def read(self, runs: Sequence[tuple[int, range]]) -> Iterator[tuple[int, Hashes]]:
        """Yield the hashes of these rows of these arrays, with each block's position in `runs`.

        The runs follow each other in the source. Each names an array by its position.
        """
        values = _Reader(self.values_path)
        labels = _Reader(self.labels_path)
        for number, (position, rows) in enumerate(runs):
            offset = self.offset(position)
            for start in rows[::BLOCK_ROWS]:
                stop = min(rows.stop, start + BLOCK_ROWS)
                both = values.take(offset + start, offset + stop)
                own_labels = labels.take(offset + start, offset + stop)
                yield number, Hashes(start, both[:, 0], both[:, 1], own_labels, self.is_keyed)

    def offset(self, position: int) -> int:
        """Return what to add to a row of one of the arrays, to get its row in the scan."""
        return self.source.starts[position] - self.source.rows[position].start


def scan_rows(passes: Passes, key: Key, with_labels: bool, folder: AnyPath) -> Scan:
    """Hash the values and the key of each row of the passes' source, into arrays in `folder`."""
    source = passes.source
    values = OutputArray.of(folder / "values", source.n_samples, (2,), HASH, ("row", "hash"))
    # Hashing holds a few copies of each row, in float64 and in float32.
    per_row = 128 + 28 * passes.geometry.row_entries
    cost = Cost(per_row=per_row, per_thread=48 * source.layout.n_features, takes_sparse=True)
    write_rows(passes, "Identifying", cost, values, _hash_tile)
    values.finish()

    labels = OutputArray.of(folder / "labels", source.n_samples, (2,), HASH, ("row", "hash"))
    labels.create()
    writer = RowWriter(labels)
    row = 0
    for position in range(len(source.arrays)):
        for hashes in _hash_labels(source, position, key, with_labels):
            writer.write(row, hashes)
            row += len(hashes)
    labels.finish()
    return Scan(source, values.path, labels.path, bool(key))


def digest_labels(source: Source, key: Key, with_labels: bool) -> tuple[int, int]:
    """Return the `keys` and `others` of the Digest of one array's first rows. It reads no values."""
    sums = np.zeros(2, HASH)
    row = 0
    for hashes in _hash_labels(source, 0, key, with_labels):
        sums += _label_terms(hashes, _positions(row, len(hashes))).sum(axis=0)
        row += len(hashes)
    return int(sums[0]), int(sums[1])


def _hash_labels(source: Source, position: int, key: Key, with_labels: bool) -> Iterator[Array]:
    """Yield runs of the `Hashes.labels` of one of the source's arrays."""
    remaining = len(source.rows[position])
    runs = zip(
        spell_keys(source, position, key), spell_others(source, position, key, with_labels), strict=True
    )
    for keys, others in runs:
        hashes = np.zeros((min(RUN_ROWS, remaining), 2), HASH)
        for label, texts in zip(key, keys, strict=True):
            hashes[:, 0] += scramble(hash_texts(texts) + np.uint64(label_salt(label)))
        for texts in others:
            hashes[:, 1] = scramble(hashes[:, 1] + hash_texts(texts))
        remaining -= len(hashes)
        yield hashes


def _positions(first_row: int, count: int) -> Array:
    return scramble(np.arange(first_row, first_row + count, dtype=HASH))


def _label_terms(labels: Array, positions: Array) -> Array:
    """Return what each row adds to a Digest's `keys` and `others`."""
    return np.where(labels, scramble(labels + positions[:, None]), 0)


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
