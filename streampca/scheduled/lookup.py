"""Looking new rows up in the row index, and in each other. Memory is bounded, whatever their number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.dataset.keys import NO_KEY
from streampca.scheduled.scanning import Hashes, Scan
from streampca.stats.digests import ZERO_ROW_HASH
from streampca.stores.row_index import (
    KEY,
    NO_RECORDS,
    VALUES,
    amounts_of,
    entries_of,
    make_records,
    read_side_by_side,
    sort_records,
    write_run,
)

# Records are sorted in batches. A batch is held about five times, and takes this share of the budget.
SORTING_BYTES = 5 * 24  # for each record
SORTING_SHARE = 1 / 4
# All records of one key are held together, so a key with more rows than this is refused at once.
MOST_REPEATS = 2**12

# An entry's rank says which of two equal rows came first. The entries of this run rank above these.
REMOVED = -1
STORED = 0


@dataclass(frozen=True)
class Arrival:
    """Some rows of a scanned input that need records in the row index."""

    entry: int  # the number of their ledger entry
    position: int  # of the input in the scan
    rows: range


@dataclass(frozen=True)
class Conflict:
    """Two rows with one key and other values. Each is the number of an entry, and a row of its input."""

    new: tuple[int, int]
    other: tuple[int, int]


@dataclass(frozen=True)
class Overlap:
    """How rows without keys compare with those before them. Each array has a count for each entry."""

    known: Array  # rows that have a twin of their own among the earlier ones
    witnesses: Array  # those of them that occur only once here, and once there
    shared: Array  # distinct values that occur before too
    repeats: Array  # rows that equal another one here, beyond the first
    pairs: Array  # values that occur twice here, and nowhere before


def sort_arrivals(scan: Scan, arrivals: Sequence[Arrival], folder: AnyPath, memory: int) -> list[AnyPath]:
    """Write the records of these rows as sorted runs, and return their paths."""
    most = min(tuning().most_sorted_rows, int(SORTING_SHARE * memory / SORTING_BYTES))
    paths: list[AnyPath] = []
    batch: list[Array] = []
    count = 0

    def write_batch() -> None:
        paths.append(folder / f"run-{len(paths)}")
        records = sort_records(batch)
        batch.clear()
        if scan.is_keyed:
            _check_few_repeats(scan, arrivals, records)
        write_run(paths[-1], [records])

    for number, hashes in scan.read([(each.position, each.rows) for each in arrivals]):
        batch.append(_records_of(hashes, arrivals[number].entry))
        count += len(batch[-1])
        if count >= most:
            write_batch()
            count = 0
    if batch:
        write_batch()
    return _in_few_runs(paths)


def _check_few_repeats(scan: Scan, arrivals: Sequence[Arrival], records: Array) -> None:
    keys = records[:, KEY]
    repeated = np.flatnonzero(keys[MOST_REPEATS:] == keys[:-MOST_REPEATS])
    if len(repeated):
        entry, row = _place_of(records[repeated[0]])
        position = next(arrival.position for arrival in arrivals if arrival.entry == entry)
        raise InputError(
            f"{scan.source.arrays[position].label}: row {row} shares its key with over {MOST_REPEATS} "
            f"others. Pass --key with labels that tell the rows apart, or --key {NO_KEY}."
        )


def _in_few_runs(paths: list[AnyPath]) -> list[AnyPath]:
    """Merge the oldest runs until at most `Tuning.most_index_runs` are left, and return those."""
    while len(paths) > tuning().most_index_runs:
        count = min(tuning().most_index_runs, len(paths) - tuning().most_index_runs + 1)
        merged = paths[0].parent / f"{paths[0].name}+"
        write_run(merged, map(sort_records, read_side_by_side(paths[:count])))
        for path in paths[:count]:
            files.remove(path)
        paths = [*paths[count:], merged]
    return paths


def find_repeats(
    stored: Sequence[AnyPath], arrived: Sequence[AnyPath], ranks: Array
) -> Iterator[tuple[Array, Array] | Conflict]:
    """Yield the entries and rows of the keyed rows that repeat an earlier one, or else a Conflict."""
    for records in _shared_keys(stored, arrived, ranks, is_keyed=True):
        rank = ranks[entries_of(records)]
        order = np.lexsort((amounts_of(records), rank, records[:, VALUES], records[:, KEY]))
        records = records[order]
        is_new = rank[order] > STORED

        key_number = np.cumsum(_starts_group(records[:, KEY])) - 1
        is_first = _starts_group(records[:, KEY]) | _starts_group(records[:, VALUES])
        versions = np.bincount(key_number[is_first])  # how many different values each key has
        wrong = np.flatnonzero(is_first & is_new & (versions[key_number] > 1))
        if len(wrong):
            new = records[wrong[-1]]
            others = records[(records[:, KEY] == new[KEY]) & (records[:, VALUES] != new[VALUES])]
            yield Conflict(_place_of(new), _place_of(others[0]))

        repeats = records[is_new & ~is_first]
        yield entries_of(repeats), amounts_of(repeats)


def measure_overlap(stored: Sequence[AnyPath], arrived: Sequence[AnyPath], ranks: Array) -> Overlap:
    """Compare each entry's rows, which have no keys, with the store's and with those of lower rank."""
    overlap = Overlap(*np.zeros((5, len(ranks)), np.int64))
    for records in _shared_keys(stored, arrived, ranks, is_keyed=False):
        rank = ranks[entries_of(records)]
        order = np.lexsort((rank, records[:, KEY]))
        records = records[order]
        rank = rank[order]

        # One line for each value and rank, so the whole store counts as one input.
        firsts = np.flatnonzero(_starts_group(records[:, KEY]) | _starts_group(rank))
        counts = np.add.reduceat(amounts_of(records), firsts)
        values = records[firsts, KEY]
        entries = entries_of(records[firsts])

        before = _sums_before(counts, values)
        repeated_before = _sums_before(counts > 1, values)
        is_witness = (counts == 1) & (before > 0) & (repeated_before == 0) & (values != ZERO_ROW_HASH)
        np.add.at(overlap.known, entries, np.minimum(counts, before))
        np.add.at(overlap.witnesses, entries, is_witness)
        np.add.at(overlap.shared, entries, before > 0)
        np.add.at(overlap.repeats, entries, counts - 1)
        np.add.at(overlap.pairs, entries, (counts == 2) & (before == 0))
    return overlap


def _records_of(hashes: Hashes, entry: int) -> Array:
    """Return a record for each row with a key or, without keys, for each distinct row."""
    if not hashes.is_keyed:
        values, counts = np.unique(hashes.values, return_counts=True)
        return make_records(values, 0, entry, counts)
    rows = np.arange(hashes.first_row, hashes.first_row + len(hashes))
    return make_records(hashes.labels[:, 0], hashes.values, entry, rows)


def _shared_keys(
    stored: Sequence[AnyPath], arrived: Sequence[AnyPath], ranks: Array, is_keyed: bool
) -> Iterator[Array]:
    """Yield blocks with all records of each key that has arrived and that belongs to more than one row."""
    for runs in read_side_by_side([*stored, *arrived]):
        new = sort_records(runs[len(stored) :])
        if not len(new):
            continue
        keys = np.ascontiguousarray(new[:, KEY])
        distinct = keys[_starts_group(keys)]
        old = np.concatenate([NO_RECORDS, *(_with_keys(run, distinct) for run in runs[: len(stored)])])
        old = old[ranks[entries_of(old)] != REMOVED]

        repeated = [old[:, KEY], keys[~_starts_group(keys)]]
        if not is_keyed:
            repeated.append(keys[amounts_of(new) > 1])
        shared = np.unique(np.concatenate(repeated))
        if len(shared):
            yield np.concatenate([old, _with_keys(new, shared)])


def _with_keys(records: Array, keys: Array) -> Array:
    """Return those of the sorted records that have one of these sorted, distinct keys."""
    own = np.ascontiguousarray(records[:, KEY])
    starts = np.searchsorted(own, keys)
    is_found = starts < len(own)
    is_found[is_found] = own[starts[is_found]] == keys[is_found]
    starts = starts[is_found]
    lengths = np.searchsorted(own, keys[is_found], "right") - starts
    offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return records[offsets + np.arange(len(offsets))]


def _starts_group(values: Array) -> Array:
    """Return whether each value differs from the one before it."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    return is_start


def _sums_before(amounts: Array, groups: Array) -> Array:
    """Return for each amount the sum of the earlier ones in its group."""
    sums = np.cumsum(amounts) - amounts
    is_start = _starts_group(groups)
    return sums - sums[is_start][np.cumsum(is_start) - 1]


def _place_of(record: Array) -> tuple[int, int]:
    """Return the number of a record's entry, and its row in that entry's input."""
    return int(entries_of(record[None])[0]), int(amounts_of(record[None])[0])
