"""Fitting a model."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any, Unpack

from streampca.core.blas import blas_threads
from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.dataset.source import Source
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
    """Find the principal components of `inputs`, and store them if `output` is given.

    `inputs` is a path, a glob, an array, a list of them, or a Summary. `n_components` is a count, a share
    of the variance such as 0.95, or None for all. docs/usage.md describes the other options.
    """
    fit_options = FitOptions(
        n_components, solver, tolerance, center, standardize, whiten, ddof, missing, max_passes
    )
    if isinstance(inputs, Summary):
        if sample_weights is not None:
            raise InputError(
                "A summary's rows are weighed when it is made. Pass sample_weights to summarize."
            )
        given = {
            name: value for name, value in asdict(fit_options).items() if value != getattr(FitOptions, name)
        }
        return merge(inputs, output=output, overwrite=overwrite, weights=weights, **given, **options)
    read_options, run_options = parse_options(options, sample_weights)
    needs_plan = any(each is not None for each in (output, weights, sample_weights))
    if not needs_plan and options.keys() <= {"workers"}:
        with blas_threads(run_options.workers) if run_options.workers else nullcontext():
            model = solve_at_once(inputs, fit_options)
        if model:
            return model
    source, fit_options, weighing = open_weighted(inputs, read_options, fit_options, weights, sample_weights)
    settings = (fit_options, weighing)
    job = Job("fit", source, read_options, run_options, settings, output, overwrite, paths_of(weights))
    with run_job(job) as run:
        if run.is_published:
            return load(run.final)
        with run.passes() as passes:
            model = solve(passes, fit_options)
        if output is not None:
            write_model(model.to_record(), run.store)
    return model


def open_weighted(
    inputs: Any, read_options: ReadOptions, fit_options: FitOptions, weights: Any, sample_weights: Any
) -> tuple[Source, FitOptions, Any]:
    """The weighted source and request, and what tells the samples' weights from others."""
    source = open_source(inputs, read_options)
    source, weighing = with_sample_weights(source, sample_weights)
    if weights is not None:
        found = feature_weights(weights, source.layout, source.feature_names, source.annotations)
        fit_options = replace(fit_options, weights=found)
    return source, fit_options, weighing
