"""A state's rows in groups, each with a summary, so that removing an input costs only its group."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.blas import blas_threads
from streampca.core.resources import WorkDirs
from streampca.core.tuning import tuning
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.models.loading import load_summary
from streampca.models.summary import Summary
from streampca.readers.opening import open_inputs
from streampca.scheduled.bundles import intact_bundles, loose_pieces
from streampca.scheduled.changes import Addition, Changes, check_unchanged
from streampca.scheduled.gate import Gate
from streampca.scheduled.intake import Intake
from streampca.scheduled.joining import fold, join
from streampca.scheduled.summarizing import summarize_each
from streampca.solvers.options import FitOptions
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
            self._read_again(self._ungrouped_entries(intact), filler)
        new_rows = self._read_additions(filler, gate)
        groups = filler.finish()

        bundles = intact_bundles(self.changes.ledger.bundles, groups)
        if not is_reduced:
            return Regrouped(groups, bundles, fold(self.old, new_rows), new_rows)
        with blas_threads(1):  # merging factors gains nothing from more
            bundles, total = self._merge_all(groups, bundles)
        return Regrouped(groups, bundles, total, new_rows)

    @property
    def full_rows(self) -> float:
        """Return the number of rows at which a group is full."""
        source = self.changes.scanned or self.old
        n_features = source.layout.n_features if source else 0
        return max(tuning().group_rows_per_feature * n_features, LEAST_SHARE * self.changes.n_rows)

    def store(self, summary: Summary) -> str:
        """Write a summary as a new piece, and return its name."""
        name = f"summary-{summary.id}"
        write_summary(summary.to_record(), self.intake.pieces.create(name))
        return name

    def load(self, piece: str) -> Summary:
        """Return the summary in a piece, for use under this run's --missing."""
        return replace(load_summary(self.intake.pieces.path(piece)), missing=self.fit_options.missing)

    def _merge_all(
        self, groups: Sequence[Group], bundles: Sequence[Bundle]
    ) -> tuple[tuple[Bundle, ...], Summary | None]:
        """Return the bundles, with any new ones that the loose groups fill, and the summary of all groups."""
        labels = {entry.number: entry.label for entry in self.changes.ledger.entries}
        names = {group.piece: labels[group.entries[0]] for group in groups}

        def merge(pieces: Sequence[str]) -> Summary | None:
            return join((names[piece], self.load(piece)) for piece in pieces)

        loose = loose_pieces(groups, bundles)
        bundles = list(bundles)
        while len(loose) >= tuning().bundled_groups:
            members = loose[: tuning().bundled_groups]
            loose = loose[tuning().bundled_groups :]
            summary = merge(members)
            assert summary is not None
            bundles.append(Bundle(self.store(summary), tuple(members)))

        names |= {bundle.piece: names[bundle.members[0]] for bundle in bundles}
        return tuple(bundles), merge([*(bundle.piece for bundle in bundles), *loose])

    def _read_additions(self, filler: "_Filler", gate: Gate | None) -> Summary | None:
        """Summarise the new rows into groups, show them to the gate, and return the summary of them all."""
        new_rows = None
        batches = list(self._batches(self.changes.additions, one_by_one=gate is not None))
        with closing(self._summarize(self.changes.scanned, batches)) as summaries:
            for batch, summary in zip(batches, summaries, strict=True):
                if gate and not batch[0].is_accepted:
                    gate.judge(batch[0].entry, summary)
                filler.add(summary, batch)
                new_rows = join([("the new input", new_rows), (batch[0].entry.label, summary)])
        return new_rows

    def _ungrouped_entries(self, intact: Sequence[Group]) -> list[LedgerEntry]:
        """Return the old entries that stay, but shared a group with one that was removed."""
        covered = {number for group in intact for number in group.entries}
        covered |= {addition.entry.number for addition in self.changes.additions}
        return [entry for entry in self.changes.ledger.entries if entry.number not in covered]

    def _read_again(self, entries: Sequence[LedgerEntry], filler: "_Filler") -> None:
        """Summarise the rows of old entries into groups again."""
        arrays = self.changes.arrays
        scanned = [_in_full(entry, arrays[entry.number]) for entry in entries if entry.number in arrays]
        unopened = [entry for entry in entries if entry.number not in arrays]
        parts_by_source = [(self.changes.scanned, scanned)]
        if unopened:
            parts_by_source.append(self._open(unopened))

        for source, parts in parts_by_source:
            batches = list(self._batches(parts, one_by_one=False))
            with closing(self._summarize(source, batches)) as summaries:
                for batch, summary in zip(batches, summaries, strict=True):
                    filler.add(summary, batch)
            for part in parts:
                check_unchanged(part.array, part.entry, source)

    def _open(self, entries: Sequence[LedgerEntry]) -> tuple[Source, list[Addition]]:
        """Open the files of these entries, and return them stacked, with each entry's rows."""
        names = dict.fromkeys(entry.file for entry in entries)
        items = [self.changes.listing.files[name or ""] for name in names]
        source = self.intake.stack(open_inputs(items, self.intake.read_options))
        arrays = {array.origin.location: array for array in source.arrays if array.origin}
        return source, [_in_full(entry, arrays[entry.location or ""]) for entry in entries]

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

    def _summarize(
        self, whole: Source | None, batches: Sequence[Sequence[Addition]]
    ) -> Generator[Summary, None, None]:
        """Yield the summary of each batch's rows, whose arrays are among those of `whole`."""
        sources = []
        for batch in batches:
            assert whole is not None
            # Either all arrays of a source have weights, or none.
            if any(addition.kept for addition in batch):
                sources.append(whole.select((each.weighted_array(), each.rows) for each in batch))
            else:
                sources.append(whole.select((each.array, each.rows) for each in batch))
        return summarize_each(sources, self.fit_options, self.work_dirs, self.intake.run_options)


class _Filler:
    """Merges summaries into the last group until it is full."""

    def __init__(self, grouper: Grouper, groups: Sequence[Group]) -> None:
        self._grouper = grouper
        self._full_rows = grouper.full_rows
        self._groups = list(groups)
        self._open: Summary | None = None  # of the group that is being filled
        self._entries: tuple[int, ...] = ()
        self._may_reopen = True  # only the first summary may join a group of an earlier run

    def add(self, summary: Summary, batch: Sequence[Addition]) -> None:
        """Add the summary of a batch to the open group, or begin a group with it."""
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
        """Store the open group, and return all groups."""
        self._close()
        return tuple(self._groups)

    def _close(self) -> None:
        """Store the open group, if there is one."""
        if self._open:
            piece = self._grouper.store(self._open)
            self._groups.append(Group(piece, self._open.n_samples, self._entries))
        self._open = None
        self._entries = ()


def intact_groups(groups: Sequence[Group], changes: Changes, is_sync: bool) -> list[Group]:
    """Return the groups that lose no row."""
    if not is_sync:
        return list(groups)
    live = {entry.number for entry in changes.ledger.entries}
    return [group for group in groups if group.entries and live.issuperset(group.entries)]


def _in_full(entry: LedgerEntry, array: StoredArray) -> Addition:
    """Return all the rows of an old entry, as rows to add to a group."""
    return Addition(entry, array, range(entry.start, entry.stop), is_accepted=True, kept=None)
