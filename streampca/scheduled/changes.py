"""What a run has found: the rows to add to a store, and the entries to remove from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from streampca.core.files import AnyPath
from streampca.core.serialization import digest
from streampca.core.tiles import Array
from streampca.dataset.coordinates import Pieces, Queue
from streampca.dataset.row_filter import BLOCK_ROWS, RowFilter
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.readers.stamps import Watch, changed_while_read, stamp_of
from streampca.scheduled.listing import Listing
from streampca.stores.ledger import Ledger, LedgerEntry


@dataclass(frozen=True)
class Addition:
    """The new rows of one input."""

    entry: LedgerEntry
    array: StoredArray
    rows: range
    is_accepted: bool  # by --accept, so that the gate doesn't judge it
    kept: RowFilter | None  # None where all of `rows` count

    def flags(self) -> Iterator[Array]:
        """Yield runs of booleans, which are true for each of `rows` that counts."""
        for start in range(0, len(self.rows), BLOCK_ROWS):
            stop = min(len(self.rows), start + BLOCK_ROWS)
            yield self.kept.flags(start, stop) if self.kept else np.ones(stop - start, bool)

    def weighted_array(self) -> StoredArray:
        """Return the array with sample weights, which are 0 for the rows that count already."""
        weights = partial(_weights, self.array.sample_weights, self.kept, self.rows.start)
        return replace(self.array, sample_weights=weights)


@dataclass(frozen=True)
class Changes:
    """The differences between a run's inputs and a store's ledger."""

    ledger: Ledger  # as it will be, except that its index and its groups are still the old ones
    listing: Listing
    removed: tuple[LedgerEntry, ...] = ()
    additions: tuple[Addition, ...] = ()
    skipped: tuple[str, ...] = ()  # the inputs that hold only known rows
    scanned: Source | None = None  # all inputs that were opened
    arrays: dict[int, StoredArray] = field(default_factory=dict)  # the opened inputs of old entries
    records: tuple[AnyPath, ...] = ()  # sorted runs of records for the row index
    indexed: frozenset[int] = frozenset()  # the entries whose `records` belong in the index

    @property
    def source(self) -> Source | None:
        """Return the rows to add, with those that their filters leave out, or None if there are none."""
        if not self.scanned or not self.additions:
            return None
        return self.scanned.select((each.array, each.rows) for each in self.additions)

    @property
    def n_rows(self) -> int:
        """Return the number of rows that the ledger's entries stand for, with any that have gaps."""
        return sum(entry.counted for entry in self.ledger.entries)

    @property
    def key(self) -> str:
        """Return a digest of which rows count, so that no run resumes one that counted others."""
        return digest([(entry.number, entry.start, entry.counted) for entry in self.ledger.entries])

    @property
    def watch(self) -> Watch:
        """Return the check that the added inputs don't change during the run."""
        return Watch([each.entry.stamp for each in self.additions], self._check_unchanged)

    def _check_unchanged(self) -> None:
        """Raise InputError unless the added rows are still those whose digests are recorded."""
        for addition in self.additions:
            check_unchanged(addition.array, addition.entry, self.scanned)


def check_unchanged(array: StoredArray, entry: LedgerEntry, source: Source | None) -> None:
    """Raise InputError unless `array` of `source` is as `entry` saw it, or has only grown."""
    assert source is not None
    settled = entry.settled
    axis = source.layout.sample_axis
    if settled and array.settled(axis, settled.rows) == (settled.rows, settled.stamp):
        return
    if stamp_of(array) != entry.stamp:
        raise changed_while_read(array.label)


def _weights(
    given: Pieces | None, kept: RowFilter | None, first_row: int, start: int, stop: int
) -> Iterator[Array]:
    """Yield the `given` weights, or ones, times the flags of a filter that begins at `first_row`."""
    own = Queue(given(start, stop)) if given else None
    for row in range(start, stop, BLOCK_ROWS):
        count = min(BLOCK_ROWS, stop - row)
        weights = own.take(count) if own else np.ones(count)
        if kept:
            start_in_filter = row - first_row
            weights = weights * kept.flags(start_in_filter, start_in_filter + count)
        yield weights
