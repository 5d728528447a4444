"""Folding new rows into a state, as a new version of its model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from streampca.core.errors import InputError
from streampca.core.files import AnyPath, Location
from streampca.core.resources import Resources
from streampca.dataset.digits import check_digits
from streampca.dataset.source import Source
from streampca.dataset.stacking import stack
from streampca.dataset.stored_array import StoredArray
from streampca.jobs.options import parse_options, split_fit_keywords
from streampca.jobs.run import Job, run_job
from streampca.models.summary import Summary, check_compatible
from streampca.readers.defaults import with_defaults_from
from streampca.readers.listing import list_inputs
from streampca.readers.options import ReadOptions
from streampca.scheduled.drift import DriftLimit, align_with, keep_signs, measure_drift
from streampca.scheduled.unseen import Intake, Unseen, find_unseen
from streampca.scheduled.versions import Version, add_version, describe_settings, fold, read_newest
from streampca.solvers.options import FitOptions
from streampca.solvers.summarizing import check_width, solve_summary, summarize_source, weigh
from streampca.steps.sample_weights import with_sample_weights
from streampca.stores.publishing import amend
from streampca.stores.states import (
    write_seen,
)


@dataclass(frozen=True)
class Update:
    """What `update` left as the state's newest version."""

    path: str  # of the version, which serves as a model
    version: int
    is_new: bool
    model_id: str
    n_components: int
    n_samples: int
    rows: int  # that this run took in
    drift_angle: float | None  # in degrees
    missed_variance: float | None  # of the new rows, by the previous version


def update(
    state: Location,
    inputs: Any,
    n_components: int | float | None = None,
    *,
    weights: Any = None,
    sample_weights: str | None = None,
    align: bool = False,
    max_drift: float | str | None = None,
    **options: Any,
) -> Update:
    """Take in the rows of `inputs` that `state` hasn't seen. The other options are those of `fit`."""
    fit_keywords, others = split_fit_keywords(options)
    fit_options = FitOptions(n_components, **fit_keywords)
    read_options, run_options = parse_options(others, sample_weights)
    if sample_weights is not None and not read_options.weights_name:
        raise InputError("For an update, --sample-weights must name a column or variable of each input.")
    limit = DriftLimit.parse(max_drift)
    resources = run_options.local_resources()
    items = list_inputs(inputs)

    with amend(state, "state", items) as workspace:
        # Go on from the newest version, if there is one.
        last = read_newest(workspace.final)
        old = None
        if last:
            last.check_can_continue(state, fit_options.missing, sample_weights)
            old = replace(last.summary, missing=fit_options.missing)
            read_options = with_defaults_from(old, read_options)
            fit_options = weigh(fit_options, weights, old)

        # Find the rows that it hasn't seen.
        stack_inputs = partial(_stack_for_state, state, old, read_options, sample_weights, resources)
        intake = Intake(read_options, stack_inputs, workspace.work_dirs(), run_options)
        unseen = find_unseen(items, last.ledger if last else (), intake)
        settings = (fit_options, sample_weights, old.id if old else None)
        job = Job("update", unseen.source, read_options, run_options, settings)

        with run_job(job, unseen.watch, workspace) as run:
            if last:
                has_new_options = last.differs_from(describe_settings(fit_options, align, sample_weights))
                if unseen.source is None and not has_new_options:
                    return _keep(workspace.final, last, unseen)

            # Fold them in, and solve.
            new = None
            if unseen.source:
                new = summarize_source(unseen.source, fit_options, None, run.work_dirs, run_options)
            summary = replace(fold(old, new), segments=unseen.segments)
            if not last:
                fit_options = weigh(fit_options, weights, summary)
            model = solve_summary(summary, fit_options, resources)

            # Compare the model with the one before.
            drift = None
            if last:
                drift = measure_drift(last.model, model, new.factor if new else None)
                limit.check(drift)
                model = align_with(last.model, model) if align else keep_signs(last.model, model)

        number = last.number + 1 if last else 1
        recorded = describe_settings(fit_options, align, sample_weights)
        path = add_version(workspace, number, model, summary, recorded, drift)

    return Update(
        path=str(path),
        version=number,
        is_new=True,
        model_id=model.id,
        n_components=model.n_components,
        n_samples=model.n_samples,
        rows=model.n_samples - (old.n_samples if old else 0),
        drift_angle=drift.angle if drift else None,
        missed_variance=drift.missed_variance if drift else None,
    )


def _stack_for_state(
    state: Location,
    old: Summary | None,
    read_options: ReadOptions,
    sample_weights: str | None,
    resources: Resources,
    arrays: list[StoredArray],
) -> Source:
    """Stack `arrays`, and check that they go with the rows that the state holds."""
    stacked = stack(arrays, read_options.axis, read_options.usual_columns, may_repeat=True)
    check_digits(stacked)
    source, _ = with_sample_weights(stacked, sample_weights)
    check_width(source.layout.n_features, resources)
    if old:
        new = replace(old, layout=source.layout, annotations=source.annotations)
        check_compatible(source.label, new, f"the state {state}", old)
    return source


def _keep(state: AnyPath, last: Version, unseen: Unseen) -> Update:
    """End a run that found nothing new."""
    if unseen.segments != last.ledger:  # some inputs were touched or moved
        write_seen(state, last.number, unseen.segments)
    model = last.model
    return Update(
        str(last.path), last.number, False, model.id, model.n_components, model.n_samples, 0, None, None
    )
