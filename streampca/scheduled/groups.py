"""A state's rows in groups, each with a summary, so that removing an input costs only its group."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.errors import InputError
from streampca.core.resources import WorkDirs
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.dataset.coordinates import Pieces, Queue
from streampca.dataset.row_filter import BLOCK_ROWS, RowFilter
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.models.loading import load_summary
from streampca.models.summary import Summary, joint_mask
from streampca.readers.opening import open_inputs
from streampca.scheduled.changes import Addition, Changes, Intake, check_unchanged
from streampca.scheduled.gate import Gate
from streampca.solvers.options import FitOptions
from streampca.solvers.summarizing import summarize_source
from streampca.stores.ledger import Bundle, Group, LedgerEntry
from streampca.stores.summaries import write_summary

# In a large state it is full only at this share of all rows, which keeps the groups few.
LEAST_SHARE = 1 / 128


@dataclass(frozen=True)
class Regrouped:
    """A state's groups after a run, and the summary of all their rows."""

    groups: tuple[Group, ...]
    bundles: tuple[Bundle, ...]
    total: Summary | None
    new_rows: Summary | None  # of the additions alone


@dataclass(frozen=True)
class Grouper:
    """Summarises what a run must read, and stores the summaries as pieces."""

    changes: Changes
    intake: Intake
    fit_options: FitOptions
    work_dirs: WorkDirs
    old: Summary | None  # of the newest version

    def regroup(self, groups: Sequence[Group], gate: Gate | None) -> Regrouped:
        """Add the new rows to `groups`, and build again those that have lost an entry."""
        intact = intact_groups(groups, self.changes, self.intake.options.sync)
        is_reduced = len(intact) < len(groups)
        filler = _Filler(self, intact)
        if is_reduced:
            grouped = {number for group in intact for number in group.entries}
            added = {addition.entry.number for addition in self.changes.additions}
            entries = self.changes.ledger.entries
            self._read_again([each for each in entries if each.number not in grouped | added], filler)

        new_rows = None
        for batch in self._batches(self.changes.additions, one_by_one=gate is not None):
            summary = self._summarize(self.changes.scanned, batch)
            if gate and not batch[0].is_accepted:
                gate.judge(batch[0].entry, summary)
            filler.add(summary, batch)
            new_rows = join([("the new input", new_rows), (batch[0].entry.label, summary)])
        groups = filler.finish()
        bundles = _intact_bundles(self.changes.ledger.bundles, groups)
        if not is_reduced:
            return Regrouped(groups, bundles, fold(self.old, new_rows), new_rows)
        bundles, total = self._merge_all(groups, bundles)
        return Regrouped(groups, bundles, total, new_rows)

    @property
    def full_rows(self) -> float:
        source = self.changes.scanned or self.old
        n_features = source.layout.n_features if source else 0
        return max(tuning().group_rows_per_feature * n_features, LEAST_SHARE * self.changes.n_rows)

    def store(self, summary: Summary) -> str:
        """Write a summary as a new piece, and return its name."""
        name = f"summary-{summary.id}"
        write_summary(summary.to_record(), self.intake.pieces.create(name))
        return name

    def load(self, piece: str) -> Summary:
        return replace(load_summary(self.intake.pieces.path(piece)), missing=self.fit_options.missing)

    def _merge_all(
        self, groups: Sequence[Group], bundles: Sequence[Bundle]
    ) -> tuple[tuple[Bundle, ...], Summary | None]:
        """Return the bundles, with any new ones that the loose groups fill, and the summary of all groups."""
        labels = {entry.number: entry.label for entry in self.changes.ledger.entries}
        names = {group.piece: labels[group.entries[0]] for group in groups}

        def merge(pieces: Sequence[str]) -> Summary | None:
            return join((names[piece], self.load(piece)) for piece in pieces)

        # Equal groups share one piece, so they are counted.
        bundled = Counter(piece for bundle in bundles for piece in bundle.members)
        loose = list((Counter(group.piece for group in groups) - bundled).elements())
        bundles = list(bundles)
        while len(loose) >= tuning().bundled_groups:
            members = loose[: tuning().bundled_groups]
            loose = loose[tuning().bundled_groups :]
            summary = merge(members)
            assert summary is not None
            bundles.append(Bundle(self.store(summary), tuple(members)))
        names |= {bundle.piece: names[bundle.members[0]] for bundle in bundles}
        return tuple(bundles), merge([*(bundle.piece for bundle in bundles), *loose])

    def _read_again(self, entries: Sequence[LedgerEntry], filler: "_Filler") -> None:
        """Summarise the entries that shared a group with one that was removed."""
        scanned = self.changes.arrays
        batches = [
            (
                self.changes.scanned,
                [(each, scanned[each.number]) for each in entries if each.number in scanned],
            )
        ]
        if unopened := [entry for entry in entries if entry.number not in scanned]:
            items = [
                self.changes.listing.files[file or ""]
                for file in dict.fromkeys(each.file for each in unopened)
            ]
            source = self.intake.stack(open_inputs(items, self.intake.read_options))
            arrays = {array.origin.location: array for array in source.arrays if array.origin}
            batches.append((source, [(entry, arrays[entry.location or ""]) for entry in unopened]))
        for whole, pairs in batches:
            parts = [
                Addition(entry, array, range(entry.start, entry.stop), True, None) for entry, array in pairs
            ]
            for batch in self._batches(parts, one_by_one=False):
                filler.add(self._summarize(whole, batch), batch)
            for entry, array in pairs:
                check_unchanged(array, entry, whole)

    def _batches(self, additions: Sequence[Addition], one_by_one: bool) -> Iterator[list[Addition]]:
        """Yield the inputs that one pass summarises together."""
        full_rows = 0 if one_by_one else self.full_rows
        batch: list[Addition] = []
        rows = 0
        for addition in additions:
            batch.append(addition)
            rows += addition.entry.counted
            if rows >= full_rows:
                yield batch
                batch = []
                rows = 0
        if batch:
            yield batch

    def _summarize(self, whole: Source | None, batch: Sequence[Addition]) -> Summary:
        assert whole is not None
        is_filtered = any(addition.kept for addition in batch)
        source = whole.select((_weighed(each) if is_filtered else each.array, each.rows) for each in batch)
        return summarize_source(source, self.fit_options, None, self.work_dirs, self.intake.run_options)


class _Filler:
    """Merges summaries into the last group until it is full."""

    def __init__(self, grouper: Grouper, groups: Sequence[Group]) -> None:
        self._grouper = grouper
        self._full_rows = grouper.full_rows
        self._groups = list(groups)
        self._open: Summary | None = None
        self._entries: tuple[int, ...] = ()
        self._may_reopen = True

    def add(self, summary: Summary, batch: Sequence[Addition]) -> None:
        last = self._groups[-1] if self._groups and self._may_reopen else None
        self._may_reopen = False
        if last and last.entries and last.rows < self._full_rows:
            self._open = self._grouper.load(self._groups.pop().piece)
            self._entries = last.entries
        # Which features are masked depends on all groups, so each must keep its own mask.
        if self._open and not np.array_equal(self._open.mask, summary.mask):
            self._close()
        self._open = join([("", self._open), ("", summary)])
        self._entries += tuple(addition.entry.number for addition in batch)
        if self._open and self._open.n_samples >= self._full_rows:
            self._close()

    def finish(self) -> tuple[Group, ...]:
        self._close()
        return tuple(self._groups)

    def _close(self) -> None:
        if self._open:
            self._groups.append(Group(self._grouper.store(self._open), self._open.n_samples, self._entries))
        self._open = None
        self._entries = ()


def intact_groups(groups: Sequence[Group], changes: Changes, is_sync: bool) -> list[Group]:
    """Return the groups that lose no row."""
    live = {entry.number for entry in changes.ledger.entries}
    return [group for group in groups if not is_sync or (group.entries and live.issuperset(group.entries))]


def join(parts: Iterable[tuple[str, Summary | None]]) -> Summary | None:
    """Return the summary of the rows of these named summaries, as one fit would see them."""
    total = None
    total_name = ""
    for name, part in parts:
        if part is None:
            continue
        if total is None:
            total = part
            total_name = name
            continue
        outline = replace(
            total,
            present=joint_mask([(total_name, total), (name, part)]),
            tolerance=max(total.tolerance, part.tolerance),
            absent_chunks=total.absent_chunks + part.absent_chunks,
        )
        total = outline.with_rows_of([total, part])
    return total


def _intact_bundles(bundles: Sequence[Bundle], groups: Sequence[Group]) -> tuple[Bundle, ...]:
    """Return the bundles whose members are all among `groups`. No group serves two."""
    free = Counter(group.piece for group in groups)
    intact = []
    for bundle in bundles:
        members = Counter(bundle.members)
        if members <= free:
            free -= members
            intact.append(bundle)
    return tuple(intact)


def fold(old: Summary | None, new: Summary | None) -> Summary | None:
    """Return the summary of a state's rows and new ones. The new ones may not make the old ones drop out."""
    if old and new and old.factor and (count := np.count_nonzero(new.mask & ~old.mask)):
        raise InputError(
            f"The new input has values in {count} features that the state lacks in every row, so none of "
            f"its {old.n_samples} rows would count. Mask those features, or start a new state."
        )
    return join([("the state", old), ("the new input", new)])


def _weighed(addition: Addition) -> StoredArray:
    """Return its array with weights, which are 0 for the rows that count already."""
    weights = partial(_weights, addition.array.sample_weights, addition.kept, addition.rows.start)
    return replace(addition.array, sample_weights=weights)


def _weights(
    given: Pieces | None, kept: RowFilter | None, first_row: int, start: int, stop: int
) -> Iterator[Array]:
    own = Queue(given(start, stop)) if given else None
    for row in range(start, stop, BLOCK_ROWS):
        count = min(BLOCK_ROWS, stop - row)
        weights = own.take(count) if own else np.ones(count)
        yield weights * kept.flags(row - first_row, row - first_row + count) if kept else weights
