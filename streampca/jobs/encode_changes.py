"""`encode --append` and `encode --sync`: encoding only the rows that a store of codes doesn't hold yet."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from streampca.core.errors import InputError
from streampca.core.files import AnyPath, Location
from streampca.jobs.run import Job, Run, run_job
from streampca.models.base import BaseModel
from streampca.models.inputs import stack_for
from streampca.models.loading import load
from streampca.passes.options import RunOptions, open_passes
from streampca.readers.defaults import with_defaults_from
from streampca.readers.listing import list_inputs
from streampca.readers.opening import open_path
from streampca.readers.options import ReadOptions
from streampca.scheduled.append import NewRows, Tail, check_scalars, open_for_adding
from streampca.scheduled.changes import Changes
from streampca.scheduled.comparing import find_changes
from streampca.scheduled.indexing import extend_index
from streampca.scheduled.intake import Intake
from streampca.scheduled.options import IntakeOptions
from streampca.scheduled.recognise import recognise
from streampca.scheduled.splicing import Splice, in_listed_order, only_appends, with_positions
from streampca.stores.amending import copy_other_attributes, mark_as_current
from streampca.stores.codes import Codes, read_codes
from streampca.stores.groups import is_ours
from streampca.stores.ledger import Ledger
from streampca.stores.pieces import remove_other_pieces
from streampca.stores.publishing import amend, check_replaceable
from streampca.stores.workspace import Workspace
from streampca.writers.codes import NewCodes, describe_scores, encode_rows
from streampca.writers.written import Written


def update_codes(
    model: BaseModel,
    inputs: Any,
    output: Location,
    options: IntakeOptions,
    read_options: ReadOptions,
    run_options: RunOptions,
    keep_model: bool,
) -> Written:
    """Bring the codes at `output` up to date with `inputs`, or create them if there are none."""
    items = list_inputs(inputs)
    with amend(output, "codes", items) as workspace:
        path = workspace.final
        # Only now, since taking the lock completes the publishing of a run that was killed.
        if keep_model and is_ours(path):
            model = load(path)
        read_options = with_defaults_from(model, read_options)
        old = open_for_adding(path, model, options.sync)
        ledger = options.usable(old.ledger, old.layout) if old and old.ledger else Ledger()

        # Find what has changed.
        stack_inputs = partial(stack_for, model, read_options)
        intake = Intake.of(workspace, options, read_options, run_options, stack_inputs)
        intake = replace(intake, keeps_labels=True)
        if old:
            intake = replace(intake, recognise=partial(recognise, old, model, intake.work_dirs, run_options))
        changes = find_changes(items, ledger, intake)
        if options.sync and is_ours(path):
            replaced = old or read_codes(path)  # codes of another model are replaced as a whole
            options.check_shrink(replaced.n_samples, changes.n_rows)

        # Change the store.
        settings = (model.id, old.n_samples if old else 0, changes.key)
        job = Job("append", changes.source, read_options, run_options, settings)
        step = _Step(job, workspace, model, changes, intake)
        if old is None:
            codes = step.create()
        elif options.sync and not only_appends(old, changes):
            codes = step.rewrite(old)
        else:
            codes = step.append(old)
        remove_other_pieces(path, codes.ledger.pieces if codes.ledger else ())
        dtype = open_path(path, "scores").dtype

    rows = sum(addition.entry.counted for addition in changes.additions)
    return describe_scores(path, model, codes.n_samples, dtype, rows, step.absent_chunks)


@dataclass
class _Step:
    """The three ways in which one run changes a store of codes. Each returns the codes as they then are."""

    job: Job
    workspace: Workspace
    model: BaseModel
    changes: Changes
    intake: Intake
    absent_chunks: int = 0  # that encoding the new rows met

    def create(self) -> Codes:
        """Write a new store that holds only the new rows."""
        new = NewRows.of(self.changes)
        if new is None:
            raise InputError("The inputs have 0 rows to encode.")
        with self._run() as run:
            ledger = extend_index(self.changes, self.intake.pieces, in_one_run=True)
            ledger = self._placed(ledger, first_row=0)
            codes = self._encode(run, new, run.store).finish(ledger)
        return self._publish(codes, ledger)

    def append(self, old: Codes) -> Codes:
        """Add the scores of the new rows to the end of the store, in place."""
        new = NewRows.of(self.changes)
        tail = Tail.of(old, new, bool(self.changes.ledger.unindexed)) if new else None
        with self._run() as run:
            if tail:
                with run.passes() as passes:
                    tail.write_scores(passes, self.model)
                self.absent_chunks = passes.absent_chunks
            ledger = extend_index(self.changes, self.intake.pieces)
            ledger = self._placed(ledger, first_row=old.n_samples)
        if ledger == old.ledger:
            return old

        self.workspace.check_lock()
        mark_as_current(old.path)
        self.intake.pieces.install(ledger.pieces, old.path)
        if tail:
            return tail.commit(ledger, self.workspace.check_lock)
        codes = replace(old, ledger=ledger)  # some inputs were touched, moved or copied
        codes.write_ledger(durable=True)
        return codes

    def rewrite(self, old: Codes) -> Codes:
        """Write a new store with a copy of the scores that stay, and those of the new rows between them."""
        new = NewRows.of(self.changes)
        entries = in_listed_order(self.changes)
        if len(entries) == len(self.changes.additions):
            return self.create()  # no old row stays

        with self._run() as run:
            added = None
            if new:
                check_scalars(old, new.source)
                new_entries = tuple(addition.entry for addition in self.changes.additions)
                unfinished = self._encode(run, new, run.store.parent / "added")
                added = unfinished.finish(self._placed(Ledger(entries=new_entries), first_row=0))

            splice = Splice.of(entries, old, added)
            with open_passes(splice.source, run.work_dirs, self.job.run_options) as passes:
                spliced = splice.write(passes, run.store, self.model, old)

            ledger = extend_index(self.changes, self.intake.pieces, in_one_run=True)
            ledger = with_positions(ledger, splice.entries, first=0)
            codes = spliced.finish(ledger)
        return self._publish(codes, ledger)

    def _run(self) -> AbstractContextManager[Run]:
        """Begin the job under the lock that is already held."""
        return run_job(self.job, self.changes.watch, self.workspace)

    def _placed(self, ledger: Ledger, first_row: int) -> Ledger:
        """Return `ledger` with the new entries placed one after another, from the row `first_row`."""
        entries = (addition.entry for addition in self.changes.additions)
        return with_positions(ledger, entries, first_row)

    def _encode(self, run: Run, new: NewRows, store: AnyPath) -> NewCodes:
        """Write the scores of the new rows to `store`, as codes that are still to be finished."""
        with run.passes() as passes:
            codes, _ = encode_rows(passes, store, self.model, new.inputs, kept=new.kept)
        self.absent_chunks = passes.absent_chunks
        return codes

    def _publish(self, codes: Codes, ledger: Ledger) -> Codes:
        """Put the draft in the store's place, with the attributes that its user gave the old one."""
        final = self.workspace.final
        self.intake.pieces.install(ledger.pieces, codes.path)
        check_replaceable(final, final, overwrite=True)
        if is_ours(final):
            copy_other_attributes(final, codes.path)
        self.workspace.publish()
        return replace(codes, path=final)
