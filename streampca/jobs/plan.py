"""Planning a fit, without reading its data."""

from dataclasses import dataclass
from typing import Any

from streampca.core.resources import WorkDirs
from streampca.jobs.docstrings import FITTING, READING, RUNNING, SAMPLE_WEIGHTS, other_parameters
from streampca.jobs.fit import open_weighted
from streampca.jobs.options import parse_options, split_fit_keywords
from streampca.passes.options import open_passes
from streampca.solvers.choice import refusal
from streampca.solvers.options import FitOptions
from streampca.solvers.solve import counts_rows_first, list_solvers


@dataclass(frozen=True)
class Plan:
    """How a fit would run.

    Attributes
    ----------
    n_samples : int
        The number of samples in all inputs.
    n_features : int
        The number of features.
    dtype : str
        The dtype of the data.
    solver : str
        The solver that the fit would start with.
    method : str
        That solver's method, in words.
    passes : int
        The number of passes over the data. For "krylov" it is an estimate.
    fallback : str or None
        The methods that would follow if `method` can't show that it is accurate enough, or converges slowly.
    fallback_fits : bool
        Whether all of those fit in the budget too.
    processes : int
        The number of processes.
    threads : int
        The number of threads in each.
    parts : int
        The number of parts that a pass is cut into.
    tile_rows : int
        The number of rows that a thread takes at a time, or of columns if `by_columns` is true.
    by_columns : bool
        Whether a pass goes through the features instead of the samples.
    memory : int
        The expected peak memory of each process, in bytes.
    budget : int
        The memory that each process may use, in bytes.
    scratch : int
        The scratch space that the inputs would be copied to, in bytes.
    """

    n_samples: int
    n_features: int
    dtype: str
    solver: str
    method: str
    passes: int
    fallback: str | None
    fallback_fits: bool
    processes: int
    threads: int
    parts: int
    tile_rows: int
    by_columns: bool
    memory: int
    budget: int
    scratch: int


@other_parameters(FITTING, SAMPLE_WEIGHTS, READING, RUNNING)
def plan(
    inputs: Any,
    n_components: int | float | None = None,
    *,
    weights: Any = None,
    sample_weights: Any = None,
    **options: Any,
) -> Plan:
    """Tell how `fit` would run with the same options, reading little but the inputs' metadata.

    Parameters
    ----------
    inputs : path, URL, glob, array or list of them
        The data: Zarr, NetCDF, HDF5, Parquet, CSV, NumPy, AnnData or Matrix Market files, or arrays and data
        frames in Python. Several inputs are stacked along their samples.
    n_components : int or float, optional
        The number of components, or a share of the variance such as 0.95, which keeps the fewest that reach
        it. The default is all of them.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Plan
        The `solver`, the number of `passes` and `threads`, the `memory` and `scratch` space, and more.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> result = streampca.plan(data, 2, solver="qr")
    >>> result.solver, result.n_features
    ('qr', 5)
    """
    fit_keywords, others = split_fit_keywords(options)
    fit_options = FitOptions(n_components, **fit_keywords)
    read_options, run_options = parse_options(others, sample_weights)
    source, fit_options, _ = open_weighted(inputs, read_options, fit_options, weights, sample_weights)

    with open_passes(source, WorkDirs(), run_options) as passes:
        first, *fallbacks = list_solvers(passes, fit_options)
        geometry = passes.geometry
        resources = passes.resources
        costs = first.costs(fit_options, geometry)
        sizes = passes.sizes(costs[0])
        scratch = passes.scratch_bytes(costs[0]) if sizes.staged else 0

        n_passes = first.passes(geometry)
        if fit_options.missing == "mean" or counts_rows_first(first, fit_options, geometry):
            n_passes += 1  # to count the gaps
        if scratch:
            n_passes += 1  # to stage the inputs

        return Plan(
            n_samples=source.n_samples,
            n_features=source.layout.n_features,
            dtype=source.dtype.name,
            solver=first.name,
            method=first.description,
            passes=n_passes,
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
