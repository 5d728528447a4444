"""Fitting a model."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any, Unpack, cast

from streampca.core.blas import blas_threads
from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.dataset.source import Source
from streampca.jobs.docstrings import FITTING, READING, RUNNING, SAMPLE_WEIGHTS, other_parameters
from streampca.jobs.merge import merge
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.models.loading import load
from streampca.models.pca import Model
from streampca.models.summary import Summary
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions
from streampca.solvers.at_once import solve_at_once
from streampca.solvers.options import FitOptions
from streampca.solvers.solve import solve
from streampca.steps.feature_weights import feature_weights, paths_of
from streampca.steps.sample_weights import with_sample_weights
from streampca.stores.models import write_model


@other_parameters(FITTING, SAMPLE_WEIGHTS, READING, RUNNING)
def fit(
    inputs: Any,
    n_components: int | float | None = None,
    output: Location | None = None,
    *,
    solver: str = FitOptions.solver,
    tolerance: float = FitOptions.tolerance,
    center: bool = FitOptions.center,
    standardize: bool = FitOptions.standardize,
    whiten: bool = FitOptions.whiten,
    ddof: int = FitOptions.ddof,
    missing: str = FitOptions.missing,
    max_passes: int = FitOptions.max_passes,
    weights: Any = None,
    sample_weights: Any = None,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Model:
    """Find the principal components of data of any size, within a bound on memory.

    Parameters
    ----------
    inputs : path, URL, glob, array or list of them
        The data: Zarr, NetCDF, HDF5, Parquet, CSV, NumPy, AnnData or Matrix Market files, or arrays and data
        frames in Python. Several inputs are stacked along their samples. It may also be a Summary, which
        is fitted as by `merge`.
    n_components : int or float, optional
        The number of components, or a share of the variance such as 0.95, which keeps the fewest that reach
        it. The default is all of them.
    output : path or URL, optional
        The Zarr store to write the model to. By default it is only returned.
    overwrite : bool, default False
        Replace a store that streampca wrote at `output`. Nothing else is ever replaced.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Model
        The `components`, `explained_variance` and `mean`, with `transform` and `inverse_transform`.

    Raises
    ------
    InputError
        If an option, an input or the output path can't be used.
    BudgetError
        If the fit needs more memory than it may use. `plan` tells beforehand.
    AccuracyError
        If no solver can reach `tolerance`.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> np.save("data.npy", data)
    >>> model = streampca.fit("data.npy", 2, "model.zarr")
    >>> model.components.shape
    (2, 5)
    >>> model.transform(data).shape
    (100, 2)
    """
    fit_options = FitOptions(
        n_components=n_components,
        solver=solver,
        tolerance=tolerance,
        center=center,
        standardize=standardize,
        whiten=whiten,
        ddof=ddof,
        missing=missing,
        max_passes=max_passes,
    )
    if isinstance(inputs, Summary):
        if sample_weights is not None:
            raise InputError(
                "A summary's rows are weighed when it is made. Pass sample_weights to summarize."
            )
        given = _changed_options(fit_options)  # for the others, the summary has defaults of its own
        return merge(inputs, output=output, overwrite=overwrite, weights=weights, **given, **options)

    # A small array in memory needs no plan and no passes.
    read_options, run_options = parse_options(options, sample_weights)
    needs_plan = any(each is not None for each in (output, weights, sample_weights))
    keywords = {name for name, value in options.items() if value is not None}
    if not needs_plan and keywords <= {"workers"}:
        with blas_threads(run_options.workers) if run_options.workers else nullcontext():
            model = solve_at_once(inputs, fit_options)
        if model:
            return model

    source, fit_options, weights_key = open_weighted(
        inputs, read_options, fit_options, weights, sample_weights
    )
    settings = (fit_options, weights_key)
    job = Job("fit", source, read_options, run_options, settings, output, overwrite, paths_of(weights))
    with run_job(job) as run:
        if run.is_published:
            return cast(Model, load(run.final))
        with run.passes() as passes:
            model = solve(passes, fit_options)
        if output is not None:
            write_model(model.to_record(), run.store)
    return model


def _changed_options(fit_options: FitOptions) -> dict[str, Any]:
    """Return the options that differ from their defaults, by name."""
    return {name: value for name, value in asdict(fit_options).items() if value != getattr(FitOptions, name)}


def open_weighted(
    inputs: Any, read_options: ReadOptions, fit_options: FitOptions, weights: Any, sample_weights: Any
) -> tuple[Source, FitOptions, str | None]:
    """Open `inputs` with both kinds of weights.

    Return the source with the samples' weights, the options with the features' weights, and a text that
    tells the samples' weights from others in a job's key.
    """
    source = open_source(inputs, read_options)
    source, weights_key = with_sample_weights(source, sample_weights)
    if weights is not None:
        found = feature_weights(weights, source.layout, source.feature_names, source.annotations)
        fit_options = replace(fit_options, weights=found)
    return source, fit_options, weights_key
