"""Folding new rows into a state, as a new version of its model."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath, Location
from streampca.core.serialization import digest
from streampca.dataset.source import Source
from streampca.dataset.stacking import stack
from streampca.dataset.stored_array import StoredArray
from streampca.jobs.options import as_before, take_read_options, take_running
from streampca.jobs.summarize import check_width, solve_summary, summarize_source, weigh
from streampca.models.pca import Model
from streampca.models.summary import Summary, check_compatible, joint_mask
from streampca.passes.options import local_resources
from streampca.readers.listing import list_inputs
from streampca.scheduled import drift
from streampca.scheduled.unseen import Intake, find_unseen
from streampca.solvers.spectrum import FitOptions
from streampca.steps.sample_weights import with_sample_weights
from streampca.stores.groups import read_group
from streampca.stores.ledger import job_key
from streampca.stores.models import load, write_model_arrays
from streampca.stores.publishing import amend
from streampca.stores.states import (
    newest_versions,
    prepare_version,
    publish_version,
    read_seen,
    remove_versions,
    version_path,
    write_seen,
)
from streampca.stores.summaries import load_summary, write_summary

log = logging.getLogger("streampca")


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


@dataclass(frozen=True)
class Pruned:
    path: str
    removed: list[int]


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
    read_options, running = take_read_options(options, sample_weights), take_running(options)
    if sample_weights is not None and not read_options.weights_name:
        raise InputError("For an update, --sample-weights must name a column or variable of each input.")
    fit_options, limit, items = (
        FitOptions(n_components, **options),
        drift.DriftLimit.parse(max_drift),
        list_inputs(inputs),
    )
    resources = local_resources(running.get("memory"), running.get("workers"))
    with amend(state, "state", [item.absolute() for item in items if isinstance(item, AnyPath)]) as workspace:
        number = next(newest_versions(workspace.final), 0)
        last = version_path(workspace.final, number)
        old, previous = (load_summary(last / "summary"), load(last)) if number else (None, None)
        settings_before = read_group(last, "model")[1]["request"] if number else {}
        if old:
            read_options = as_before(read_options, old.layout, old.feature_names, old.annotations)
            fit_options = weigh(fit_options, weights, old)
            if (before := settings_before.get("sample_weights")) != sample_weights:
                option = f"--sample-weights {before}" if before else "no --sample-weights"
                raise InputError(f"The state {state} took in its rows with {option}. Pass the same.")
            old = _with_missing(state, old, fit_options.missing)

        def as_source(arrays: list[StoredArray]) -> Source:
            stacked = stack(arrays, read_options.axis, read_options.usual_columns, may_repeat=True)
            source, _ = with_sample_weights(stacked, sample_weights)
            check_width(source.layout.n_features, resources)
            if old:
                new = replace(old, layout=source.layout, annotations=source.annotations)
                check_compatible(source.label, new, f"the state {state}", old)
            return source

        ledger = (read_seen(workspace.final, number) or old.segments) if old else ()
        intake = Intake(read_options, as_source, workspace.work_dirs(), running)
        unseen = find_unseen(items, ledger, intake)
        changed = _changed(settings_before, _settings(fit_options, align, sample_weights)) if old else []
        if changed:
            log.warning(
                "This run's options differ from those of version %d in: %s", number, ", ".join(changed)
            )
        if unseen.source is None and previous and not changed:
            workspace.begin(None)
            if unseen.segments != ledger:
                write_seen(workspace.final, number, unseen.segments)
            return _describe(last, number, previous, False, 0, None)
        new = None
        if unseen.source:
            work_dirs = workspace.begin(
                job_key(
                    unseen.source,
                    unseen.stamps,
                    read_options,
                    "update",
                    fit_options,
                    sample_weights,
                    old and old.id,
                )
            )
            new = summarize_source(unseen.source, fit_options, None, work_dirs, running)
        else:
            workspace.begin(None)
        summary = replace(_together(old, new), segments=unseen.segments)
        fit_options = fit_options if old else weigh(fit_options, weights, summary)
        model, change = solve_summary(summary, fit_options, resources), None
        if previous:
            limit.check(change := drift.measure_drift(previous, model, new.factor if new else None))
            model = (drift.align if align else drift.keep_signs)(previous, model)
        if unseen.source:
            unseen.check_unchanged()

        workspace.check_lock()
        draft = prepare_version(workspace.final, number + 1, workspace.draft)
        files.make_folder(draft / "summary")
        write_summary(summary, draft / "summary")
        attributes = write_model_arrays(model, draft) | {
            "request": _settings(fit_options, align, sample_weights),
            "drift": change and asdict(change),
        }
        workspace.check_lock()
        path = publish_version(workspace.final, number + 1, draft, attributes)
    return _describe(path, number + 1, model, True, model.n_samples - (old.n_samples if old else 0), change)


def prune(state: Location, keep: int) -> Pruned:
    """Remove all but the newest `keep` versions. The rows that they took in stay counted."""
    if not isinstance(keep, int) or keep < 1:
        raise InputError(f"--keep must be a whole number, 1 or more, not {keep!r}.")
    path, _ = read_group(state, "state")
    with amend(path, "state") as workspace:
        return Pruned(str(path), remove_versions(workspace.final, keep))


def _settings(fit_options: FitOptions, align: bool, sample_weights: str | None) -> dict[str, Any]:
    """As JSON values."""
    settings = {name: value for name, value in asdict(fit_options).items() if name != "weights"}
    count = fit_options.n_components and (fit_options.shard_set or int(fit_options.n_components))
    weights = {} if fit_options.weights is None else {"weights": digest(fit_options.weights)}
    weights |= {"sample_weights": sample_weights} if sample_weights else {}
    return settings | weights | {"n_components": repr(count), "align": bool(align)}


def _changed(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [name for name in before | now if before.get(name) != now.get(name)]


def _with_missing(state: Location, old: Summary, missing: str) -> Summary:
    """Rows that had no gap are the same under drop-rows, so a state can change to that, but not back."""
    if missing == "error" != old.missing:
        raise InputError(f"The state {state} took in its rows with --missing {old.missing}. Pass the same.")
    return replace(old, missing=missing)


def _together(old: Summary | None, new: Summary | None) -> Summary:
    if old and new:
        if old.factor and (count := np.count_nonzero(new.mask & ~old.mask)):
            raise InputError(
                f"The new input has values in {count} features that the state lacks in every row, so none of "
                f"its {old.n_samples} rows would count. Mask those features, or start a new state."
            )
        return replace(
            old,
            present=joint_mask([("the state", old), ("the new input", new)]),
            tolerance=max(old.tolerance, new.tolerance),
            absent_chunks=old.absent_chunks + new.absent_chunks,
        ).with_rows_of([old, new])
    if not (summary := old or new):
        raise InputError("The inputs have 0 rows to fit on, but a variance needs 2 or more.")
    return summary


def _describe(
    path: AnyPath, number: int, model: Model, is_new: bool, rows: int, change: drift.Drift | None
) -> Update:
    angle, missed = (change.angle, change.missed_variance) if change else (None, None)
    return Update(
        str(path), number, is_new, model.id, model.n_components, model.n_samples, rows, angle, missed
    )
