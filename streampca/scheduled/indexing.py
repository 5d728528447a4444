"""Adding a run's records to the row index."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streampca.core.files import AnyPath
from streampca.core.serialization import digest
from streampca.core.tiles import Array
from streampca.scheduled.changes import Changes
from streampca.stores.ledger import Ledger
from streampca.stores.pieces import PieceFolders
from streampca.stores.row_index import count_records, entries_of, read_side_by_side, sort_records, write_run

# The new run absorbs each older one up to this many times its size. So there are few runs, and a record
# is rewritten only a few times, however many nights follow.
GROWTH = 2


def extend_index(changes: Changes, pieces: PieceFolders, in_one_run: bool = False) -> Ledger:
    """Write the new records as a piece, and return the ledger that has it in its index.

    A store that is written anew takes its whole index `in_one_run`, since it keeps none of the old pieces.
    """
    ledger = changes.ledger
    if not changes.indexed and not in_one_run:
        return ledger
    older, absorbed = _choose_absorbed(changes, pieces, in_one_run)

    # Merging also drops the records of the entries that were removed.
    is_live = np.zeros(ledger.next_number, bool)
    is_live[[entry.number for entry in ledger.entries]] = True
    is_new = np.zeros(ledger.next_number, bool)
    is_new[list(changes.indexed)] = True

    contents = [(entry.number, entry.start, tuple(entry.digest)) for entry in ledger.entries]
    name = f"rows-{digest(absorbed, contents, sorted(changes.indexed))}"
    old_paths = [pieces.path(each) for each in absorbed]
    write_run(pieces.create(name), _merged(old_paths, is_live, changes.records, is_new))
    return replace(ledger, index=(*older, name))


def _choose_absorbed(changes: Changes, pieces: PieceFolders, in_one_run: bool) -> tuple[list[str], list[str]]:
    """Return the index's runs that stay as they are, and those that the new run absorbs, newest first."""
    older = list(changes.ledger.index)
    absorbed = []
    size = sum(map(count_records, changes.records))
    while older:
        length = count_records(pieces.path(older[-1]))
        if length > GROWTH * size and not in_one_run:
            break
        absorbed.append(older.pop())
        size += length
    return older, absorbed


def _merged(
    old_paths: Sequence[AnyPath], is_live: Array, new_paths: Sequence[AnyPath], is_new: Array
) -> Iterator[Array]:
    """Yield the runs' records in sorted blocks. `is_live` and `is_new` tell which entries' records stay."""
    wanted = [is_live] * len(old_paths) + [is_new] * len(new_paths)
    for runs in read_side_by_side([*old_paths, *new_paths]):
        kept = [run[is_wanted[entries_of(run)]] for run, is_wanted in zip(runs, wanted, strict=True)]
        yield kept[0] if len(kept) == 1 else sort_records(kept)
