"""`encode --append`: encoding only the rows that a store of codes doesn't hold yet."""

from dataclasses import replace
from functools import partial
from typing import Any

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.core.tiles import float_type
from streampca.jobs.run import Job, run_job
from streampca.models.base import BaseModel
from streampca.models.inputs import stack_for
from streampca.passes.options import RunOptions
from streampca.readers.listing import list_inputs
from streampca.readers.opening import open_path
from streampca.readers.options import ReadOptions
from streampca.scheduled.append import Addition, open_for_append
from streampca.scheduled.recognise import recognise
from streampca.scheduled.unseen import Intake, Unseen, find_unseen
from streampca.stores.codes import Codes
from streampca.stores.groups import is_ours
from streampca.stores.publishing import amend
from streampca.stores.workspace import Workspace
from streampca.writers.codes import create_codes, describe_scores
from streampca.writers.written import Written


def append_codes(
    model: BaseModel, inputs: Any, output: Location, read_options: ReadOptions, run_options: RunOptions
) -> Written:
    items = list_inputs(inputs)
    with amend(output, "codes", items) as workspace:
        path = workspace.final
        codes = open_for_append(path, model) if is_ours(path) else None
        ledger = (codes.segments or ()) if codes else ()
        old_rows = codes.n_samples if codes else 0

        work_dirs = workspace.work_dirs()
        compare = partial(recognise, codes, model, work_dirs, run_options) if codes else None
        intake = Intake(
            read_options, partial(stack_for, model, read_options), work_dirs, run_options, compare
        )
        unseen = find_unseen(items, ledger, intake)
        settings = (model.id, old_rows, [segment.digest for segment in ledger])
        job = Job("append", unseen.source, read_options, run_options, settings)

        if codes is None:
            return _create(job, workspace, model, unseen)
        if unseen.source is None:
            return _add_nothing(job, workspace, model, codes, unseen)
        addition = Addition.of(codes, unseen.source, unseen.segments)
        with run_job(job, unseen.watch, workspace) as run, run.passes() as passes:
            addition.write_scores(passes, model)
        addition.commit(old_rows, workspace.check_lock)
    total = addition.codes.n_samples
    return describe_scores(path, model, total, addition.target.dtype, total - old_rows, passes.absent_chunks)


def _create(job: Job, workspace: Workspace, model: BaseModel, unseen: Unseen) -> Written:
    source = unseen.source
    if source is None:
        raise InputError("The inputs have 0 rows to encode.")
    with run_job(job, unseen.watch, workspace) as run, run.passes() as passes:
        create_codes(passes, run.store, model, None, lambda _: unseen.segments)
    workspace.publish()
    rows = source.n_samples
    return describe_scores(run.final, model, rows, float_type(source.dtype), rows, passes.absent_chunks)


def _add_nothing(job: Job, workspace: Workspace, model: BaseModel, codes: Codes, unseen: Unseen) -> Written:
    with run_job(job, unseen.watch, workspace):
        if unseen.segments != codes.segments:  # some inputs were touched or moved
            replace(codes, segments=unseen.segments).write_ledger(durable=True)
    return describe_scores(codes.path, model, codes.n_samples, open_path(codes.path, "scores").dtype, 0, 0)
