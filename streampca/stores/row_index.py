"""The row index: a record of each row that a store has taken in, in a few runs that are sorted by key.

A record is three unsigned 64-bit numbers.

- With keys: the hash of the row's key, the hash of its values, and its entry and row in its input.
- Without: the hash of its values, 0, and its entry and the number of such rows.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from streampca.core.files import AnyPath
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.readers.opening import open_path
from streampca.stores.arrays import OutputArray

# The columns of an array of records.
KEY = 0
VALUES = 1
PLACE = 2

AMOUNT_BITS = np.uint64(40)  # the low bits of PLACE; the entry's number has the others
AMOUNT_MASK = (np.uint64(1) << AMOUNT_BITS) - np.uint64(1)
NO_RECORDS = np.empty((0, 3), np.uint64)


def make_records(keys: Array, values: Array | int, entry: int, amounts: Array) -> Array:
    """Return the records of some rows of one entry. See `amounts_of` for the `amounts`."""
    records = np.empty((len(keys), 3), np.uint64)
    records[:, KEY] = keys
    records[:, VALUES] = values
    records[:, PLACE] = (np.uint64(entry) << AMOUNT_BITS) | amounts.astype(np.uint64)
    return records


def entries_of(records: Array) -> Array:
    """Return the number of each record's ledger entry."""
    return (records[:, PLACE] >> AMOUNT_BITS).astype(np.int64)


def amounts_of(records: Array) -> Array:
    """Return each record's row in its input or, without keys, its number of rows."""
    return (records[:, PLACE] & AMOUNT_MASK).astype(np.int64)


def sort_records(blocks: Sequence[Array]) -> Array:
    """Return the records of all blocks in one array, sorted by key."""
    records = np.concatenate([NO_RECORDS, *blocks])
    return records.take(np.argsort(records[:, KEY]), axis=0)


def write_run(path: AnyPath, blocks: Iterable[Array]) -> None:
    """Store sorted blocks of records as a Zarr array."""
    target = OutputArray(
        path=path,
        n_rows=0,  # until all blocks are counted
        row_shape=(3,),
        dtype=np.dtype(np.uint64),
        dimensions=("record", "field"),
        axis=0,
        chunk_rows=tuning().index_chunk_records,
    )
    target.create()

    waiting = NO_RECORDS
    chunks = 0
    for block in blocks:
        waiting = np.concatenate([waiting, block]) if len(waiting) else block
        while len(waiting) >= target.chunk_rows:
            target.write_chunk(chunks, waiting[: target.chunk_rows])
            waiting = waiting[target.chunk_rows :]
            chunks += 1

    if not chunks:  # a short run needs no padding
        target = replace(target, chunk_rows=max(1, len(waiting)))
    if len(waiting):
        target.write_chunk(chunks, waiting)
    replace(target, n_rows=chunks * target.chunk_rows + len(waiting)).finish()


def count_records(path: AnyPath) -> int:
    """Return the number of records in a stored run."""
    return open_path(path).shape[0]


def read_run(path: AnyPath) -> Iterator[Array]:
    """Yield a run's records, chunk by chunk."""
    array = open_path(path)
    assert array.chunks is not None
    count = array.shape[0]
    with array.open() as read:
        for start in range(0, count, array.chunks[0]):
            records, _ = read((slice(start, min(count, start + array.chunks[0])), slice(0, 3)))
            yield records


def read_side_by_side(paths: Sequence[AnyPath]) -> Iterator[list[Array]]:
    """Yield the records of each run in one range of keys after another. About a chunk of each is held."""
    readers = [read_run(path) for path in paths]
    held = [NO_RECORDS] * len(paths)
    unfinished = set(range(len(paths)))
    lagging = sorted(unfinished)  # the runs whose next chunk is needed
    while True:
        for run in lagging:
            chunk = next(readers[run], None)
            if chunk is None:
                unfinished.remove(run)
            else:
                held[run] = np.concatenate([held[run], chunk])
        if not unfinished:
            yield held
            return

        # Every run has given all its keys below the least of the last ones.
        bound = min(held[run][-1, KEY] for run in unfinished)
        lagging = [run for run in sorted(unfinished) if held[run][-1, KEY] == bound]
        cuts = [bisect_left(records[:, KEY], bound) for records in held]
        yield [records[:cut] for records, cut in zip(held, cuts, strict=True)]
        held = [records[cut:] for records, cut in zip(held, cuts, strict=True)]
