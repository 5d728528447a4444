"""Bringing a state up to date with its inputs, as a new version of its model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.jobs.docstrings import FITTING, INTAKE, READING, RUNNING, SAMPLE_WEIGHTS, other_parameters
from streampca.jobs.options import parse_options, split_fit_keywords
from streampca.jobs.run import Job, run_job
from streampca.models.summary import Summary
from streampca.passes.options import RunOptions
from streampca.readers.defaults import with_defaults_from
from streampca.readers.listing import list_inputs
from streampca.readers.options import ReadOptions
from streampca.scheduled.comparing import find_changes
from streampca.scheduled.drift import Drift
from streampca.scheduled.gate import Limits
from streampca.scheduled.intake import Intake
from streampca.scheduled.modelling import Modelling
from streampca.scheduled.options import IntakeOptions
from streampca.scheduled.updating import Updater
from streampca.scheduled.versions import Version, read_newest
from streampca.solvers.options import FitOptions
from streampca.stores.ledger import Ledger
from streampca.stores.publishing import amend
from streampca.stores.workspace import Workspace


@dataclass(frozen=True)
class Update:
    """The state's newest version after `update`. After a dry run, it is the version that there would be.

    Attributes
    ----------
    path : str
        Where the version is. It serves as a model.
    version : int
        Its number, counted from 1.
    is_new : bool
        Whether this run made it.
    model_id : str
        Its model's id.
    n_components : int
        The number of the model's components.
    n_samples : int
        The number of rows that the model was fitted on.
    rows : int
        The number of rows that this run took in.
    drift_angle : float or None
        The largest principal angle between the previous subspace and this one, in degrees. It is None for
        the first version, and if no version was made.
    missed_variance : float or None
        The share of the new rows' sum of squares that the previous version doesn't reconstruct. It is None
        without a previous version or without new rows.
    removed_rows : int
        The number of rows that this run removed.
    taken : list of str
        The inputs that gave new rows.
    removed : list of str
        The inputs whose rows were removed.
    skipped : list of str
        The inputs that were read, and held only known rows.
    rejected : list of str
        The inputs that stay out because they breached a limit.
    is_dry_run : bool
        Whether this was a dry run.
    """

    path: str
    version: int
    is_new: bool
    model_id: str
    n_components: int
    n_samples: int
    rows: int
    drift_angle: float | None
    missed_variance: float | None
    removed_rows: int
    taken: list[str]
    removed: list[str]
    skipped: list[str]
    rejected: list[str]
    is_dry_run: bool


@other_parameters(INTAKE, FITTING, SAMPLE_WEIGHTS, READING, RUNNING)
def update(
    state: Location,
    inputs: Any,
    n_components: int | float | None = None,
    *,
    sync: bool = False,
    key: str | Sequence[str] | None = None,
    accept: Any = None,
    max_shrink: float | str | None = None,
    max_drift: float | str | None = None,
    max_shift: float | None = None,
    max_scale: float | None = None,
    dry_run: bool = False,
    align: bool = False,
    weights: Any = None,
    sample_weights: str | None = None,
    **options: Any,
) -> Update:
    """Take the unseen rows of some inputs into a state, and publish a model of all its rows so far.

    The model equals a fit on all those rows, but old inputs are not needed again, unless `sync` is given. A
    rerun changes nothing. The state serves wherever a model does, as its newest version. Give each run all
    its fitting options, since a run with other ones publishes a new version with those.

    With any of `max_drift`, `max_shift` and `max_scale`, each new input is judged by itself against the
    newest model. If one breaches a limit, nothing is published. Later runs go on without that input, until
    it is corrected or passed as `accept`.

    Parameters
    ----------
    state : path or URL
        The Zarr store of the versions. The first run creates it.
    inputs : path, URL, glob, array or list of them
        The data: Zarr, NetCDF, HDF5, Parquet, CSV, NumPy, AnnData or Matrix Market files, or arrays and data
        frames in Python. Several inputs are stacked along their samples. Known rows may be among them.
    n_components : int or float, optional
        The number of components, or a share of the variance such as 0.95, which keeps the fewest that reach
        it. The default is all of them.
    max_drift : float or str, optional
        A number such as 10 limits the angle by which the subspace may turn, in degrees. A share such as
        "25%" limits how much of an input's variance the previous model may miss.
    max_shift : float, optional
        How many standard deviations an input's mean may lie off, with an allowance for small inputs. It is
        1 if only other limits are given.
    max_scale : float, optional
        How many times wider or narrower an input's rows may spread than the others. Fewer than 100 rows are
        never too narrow. It is 3 if only other limits are given.
    dry_run : bool, default False
        Tell what would be taken in and removed, and leave the state as it is.
    align : bool, default False
        Rotate the components within their subspace to lie closest to the previous version's. The scores are
        then correlated, and `n_components` must stay the same. Otherwise only the signs are kept.
    **options
        The keywords under "Other Parameters". Here `sample_weights` must name a column or variable and
        can't change between runs, `missing` can't be "mean", and `solver` is "auto" or "qr".

    Returns
    -------
    Update
        The newest `version` and its `path`, the `rows` that were taken in, the `drift_angle`, and more.

    Raises
    ------
    CheckError
        If a limit is breached, `max_shrink` included.
    BusyError
        If another run is writing the state.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> np.save("day-1.npy", data[:60])
    >>> streampca.update("state.zarr", "day-*.npy", 2).version
    1
    >>> np.save("day-2.npy", data[60:])
    >>> result = streampca.update("state.zarr", "day-*.npy", 2)
    >>> result.version, result.rows, result.n_samples
    (2, 40, 100)
    """
    fit_keywords, others = split_fit_keywords(options)
    fit_options = FitOptions(n_components, **fit_keywords)
    read_options, run_options = parse_options(others, sample_weights)
    if sample_weights is not None and not read_options.weights_name:
        raise InputError("For an update, --sample-weights must name a column or variable of each input.")
    modelling = Modelling(
        fit_options=fit_options,
        weights=weights,
        sample_weights=sample_weights,
        align=align,
        limits=Limits.parse(max_drift, max_shift, max_scale),
        resources=run_options.local_resources(),
    )
    intake_options = IntakeOptions.parse(sync, key, accept, max_shrink)
    items = list_inputs(inputs)

    with amend(state, "state", items) as workspace:
        updater = _compare_with_state(
            state, items, workspace, modelling, intake_options, read_options, run_options, is_dry_run=dry_run
        )

        with run_job(_job(updater), updater.changes.watch, workspace) as run:
            if updater.last and updater.is_current(updater.last):
                updater.record_inputs(updater.last)
                return _describe(updater, updater.last)

            regrouped = updater.summarize(run.work_dirs)
            model, drift = updater.solve(regrouped)
            ledger = updater.index_rows(regrouped)

        version = updater.publish(model, regrouped, ledger, drift)
    return _describe(updater, version, drift, regrouped.new_rows)


def _compare_with_state(
    state: Location,
    items: list[Any],
    workspace: Workspace,
    modelling: Modelling,
    intake_options: IntakeOptions,
    read_options: ReadOptions,
    run_options: RunOptions,
    *,
    is_dry_run: bool,
) -> Updater:
    """Read the state's newest version, if it has one, and find how the inputs differ from it."""
    last = read_newest(workspace.final)
    old = None
    ledger = Ledger()
    if last:
        missing = modelling.fit_options.missing
        last.check_can_continue(state, missing, modelling.sample_weights)
        old = replace(last.summary, missing=missing)
        read_options = with_defaults_from(old, read_options)
        ledger = intake_options.usable(last.ledger, old.layout)

    stack_inputs = partial(modelling.stack, state, old, read_options)
    intake = Intake.of(workspace, intake_options, read_options, run_options, stack_inputs)
    return Updater(
        workspace=workspace,
        modelling=modelling,
        intake=intake,
        last=last,
        old=old,
        changes=find_changes(items, ledger, intake),
        is_dry_run=is_dry_run,
    )


def _job(updater: Updater) -> Job:
    """Return the job that reads the new rows. Its settings decide whether a rerun uses its checkpoints."""
    modelling = updater.modelling
    changes = updater.changes
    old_id = updater.old.id if updater.old else None
    settings = (modelling.fit_options, modelling.sample_weights, old_id, changes.key)
    return Job("update", changes.source, updater.intake.read_options, updater.intake.run_options, settings)


def _describe(
    updater: Updater, version: Version, drift: Drift | None = None, new_rows: Summary | None = None
) -> Update:
    """Return the result of an update that has left `version` as the newest."""
    last = updater.last
    changes = updater.changes
    rows_before = last.model.n_samples if last else 0
    model = version.model
    rows = new_rows.n_samples if new_rows else 0
    return Update(
        path=str(version.path),
        version=version.number,
        is_new=version is not last,
        model_id=model.id,
        n_components=model.n_components,
        n_samples=model.n_samples,
        rows=rows,
        drift_angle=drift.angle if drift else None,
        missed_variance=drift.missed_variance if drift else None,
        removed_rows=rows_before + rows - model.n_samples,
        taken=[addition.entry.label for addition in changes.additions],
        removed=list(dict.fromkeys(entry.label for entry in changes.removed)),
        skipped=list(changes.skipped),
        rejected=list(dict.fromkeys(entry.label for entry in changes.ledger.rejected)),
        is_dry_run=updater.is_dry_run,
    )
