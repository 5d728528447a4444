"""Fitting a model, and planning a fit."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.dataset.source import Source
from streampca.jobs.options import JobKeywords, take_read_options
from streampca.jobs.run import Job, run_job
from streampca.jobs.summarize import merge
from streampca.models.pca import Model
from streampca.models.summary import Summary
from streampca.passes.options import open_passes
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions
from streampca.solvers.at_once import solve_at_once
from streampca.solvers.choice import refusal
from streampca.solvers.solve import counts_rows_first, list_solvers, solve
from streampca.solvers.spectrum import FitOptions
from streampca.steps.feature_weights import feature_weights, paths_of
from streampca.steps.sample_weights import with_sample_weights
from streampca.stores.models import load, write_model


@dataclass(frozen=True)
class Plan:
    """How a fit would run. Amounts are in bytes, and memory is for each process."""

    n_samples: int
    n_features: int
    dtype: str
    solver: str
    method: str
    passes: int  # an estimate for krylov
    fallback: str | None  # where `method` can't show that it is accurate enough, or converges slowly
    fallback_fits: bool
    processes: int
    threads: int
    parts: int
    tile_rows: int  # columns, where `by_columns`
    by_columns: bool
    memory: int
    budget: int
    scratch: int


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
    is_plain = output is None and weights is None and sample_weights is None and not options
    if is_plain and (model := solve_at_once(inputs, fit_options)):
        return model
    read_options = take_read_options(options, sample_weights)
    source, fit_options, weighing = _open(inputs, read_options, fit_options, weights, sample_weights)
    job = Job(
        "fit", source, read_options, (fit_options, weighing), output, overwrite, paths_of(weights), options
    )
    with run_job(job) as run:
        if run.is_published:
            return load(run.final)
        with run.passes() as passes:
            model = solve(passes, fit_options)
        if output is not None:
            write_model(model, run.store)
    return model


def _open(
    inputs: Any, read_options: ReadOptions, fit_options: FitOptions, weights: Any, sample_weights: Any
) -> tuple[Source, FitOptions, Any]:
    """The weighted source and request, and what tells the samples' weights from others."""
    source = open_source(inputs, read_options)
    source, weighing = with_sample_weights(source, sample_weights)
    if weights is not None:
        found = feature_weights(weights, source.layout, source.feature_names, source.annotations)
        fit_options = replace(fit_options, weights=found)
    return source, fit_options, weighing


def plan(
    inputs: Any,
    n_components: int | float | None = None,
    *,
    weights: Any = None,
    sample_weights: Any = None,
    **options: Any,
) -> Plan:
    """How `fit` would run with the same options. It reads metadata only."""
    own = {name: options.pop(name) for name in FitOptions.__annotations__ if name in options}
    read_options = take_read_options(options, sample_weights)
    source, fit_options, _ = _open(
        inputs, read_options, FitOptions(n_components, **own), weights, sample_weights
    )
    with open_passes(source, None, options) as passes:
        (first, *fallbacks), geometry, resources = (
            list_solvers(passes, fit_options),
            passes.geometry,
            passes.executor.resources,
        )
        costs = first.costs(fit_options, geometry)
        sizes = passes.sizes(costs[0])
        scratch = passes.scratch_bytes(costs[0]) if sizes.staged else 0
        reads_gaps = fit_options.missing == "mean" or counts_rows_first(first, fit_options, geometry)
        return Plan(
            source.n_samples,
            source.layout.n_features,
            dtype=source.dtype.name,
            solver=first.name,
            method=first.description,
            passes=first.passes(geometry) + reads_gaps + bool(scratch),
            fallback=", then ".join(each.description for each in fallbacks) or None,
            fallback_fits=not any(refusal(each, fit_options, geometry, resources) for each in fallbacks),
            processes=resources.processes,
            threads=sizes.threads,
            parts=passes.count_parts(costs[0]),
            tile_rows=sizes.tile_rows,
            by_columns=costs[0].by_columns,
            memory=max(passes.sizes(cost).memory for cost in costs),
            budget=resources.memory,
            scratch=scratch,
        )
