"""Making new codes from the scores that stay and those that a run has added, in the inputs' order."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.files import AnyPath
from streampca.dataset.layout import Layout
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.models.base import BaseModel
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.readers.opening import open_path
from streampca.scheduled.changes import Changes
from streampca.stores.codes import Codes
from streampca.stores.labels import open_labels, read_annotations
from streampca.stores.ledger import Ledger, LedgerEntry
from streampca.writers.codes import NewCodes, describe_input
from streampca.writers.rows import write_rows


def in_listed_order(changes: Changes) -> list[LedgerEntry]:
    """Return the ledger's entries that have scores, as their inputs are listed. Python objects come last."""
    ranks: dict[str | None, int] = {name: rank for rank, name in enumerate(changes.listing.files)}
    arrays = changes.arrays | {each.entry.number: each.array for each in changes.additions}
    scanned = {array: rank for rank, array in enumerate(changes.scanned.arrays)} if changes.scanned else {}

    def rank_of(entry: LedgerEntry) -> tuple[int, int]:
        if entry.file:
            return ranks[entry.file], entry.start
        return len(ranks) + scanned[arrays[entry.number]], entry.start

    return sorted((entry for entry in changes.ledger.entries if entry.counted), key=rank_of)


def only_appends(old: Codes, changes: Changes) -> bool:
    """Tell whether the old scores all stay, and are the first of those wanted."""
    position = 0
    for entry in in_listed_order(changes):
        if position == old.n_samples or entry.position != position:
            break
        position += entry.counted
    if position == old.n_samples:
        return True

    # Rows that are in the order of their times need not be in that of the listing.
    is_unchanged = not changes.additions and changes.n_rows == old.n_samples
    indexes = [open_labels(old.path, entry) for entry in old.labels if entry["name"] is None]
    return is_unchanged and any(not index.is_text for index in indexes)


def with_positions(ledger: Ledger, entries: Iterable[LedgerEntry], first: int) -> Ledger:
    """Return the ledger once the scores of `entries` follow each other, from row `first` on."""
    placed = {}
    for entry in entries:
        placed[entry.number] = replace(entry, position=first)
        first += entry.counted
    return replace(ledger, entries=tuple(placed.get(entry.number, entry) for entry in ledger.entries))


@dataclass(frozen=True)
class Splice:
    """Runs of rows of old and added codes, as one source of scores."""

    source: Source
    entries: list[LedgerEntry]  # in the order of its rows

    @classmethod
    def of(cls, entries: list[LedgerEntry], old: Codes, added: Codes | None) -> "Splice":
        """Return the scores of `entries` in their order, or in that of their numeric index if any."""
        old_scores = _open_scores(old)
        places = {entry.number: (old_scores, entry.position) for entry in entries}
        if added and added.ledger:
            added_scores = _open_scores(added)
            places |= {entry.number: (added_scores, entry.position) for entry in added.ledger.entries}

        runs = []
        for entry in entries:
            array, position = places[entry.number]
            assert position is not None
            runs.append((array, range(position, position + entry.counted)))
        whole = Source((old_scores,), Layout(old_scores.shape[1:]))
        source = whole.select(runs)

        index = next((each for each in source.sample_coordinates if each.name is None), None)
        if index is None or index.is_text:
            return cls(source, entries)
        firsts = [index.read(start, start + 1)[0] for start in source.starts[:-1]]
        order = np.argsort(firsts, kind="stable").tolist()
        return cls(whole.select(runs[at] for at in order), [entries[at] for at in order])

    def write(self, passes: Passes, store: AnyPath, model: BaseModel, old: Codes) -> NewCodes:
        """Copy the scores to `store`, as codes that are still to be finished."""
        axes = (old.layout.sample_axis,)
        codes = NewCodes(
            model=model,
            layout=old.layout,
            annotations=read_annotations(old.path, old.annotations),
            labels=[replace(each, axes=axes) for each in self.source.sample_coordinates],
            inputs=[describe_input(entry.label, entry.start, entry.counted) for entry in self.entries],
            store=store,
            dtype=self.source.dtype,
        )
        write_rows(passes, "Copying", Cost(per_row=0), codes.target)
        return codes


def _open_scores(codes: Codes) -> StoredArray:
    """Return the array of scores, with the rows' labels as its coordinates."""
    labels = tuple(replace(open_labels(codes.path, entry), axes=(0,)) for entry in codes.labels)
    return replace(open_path(codes.path, "scores"), coordinates=labels)
