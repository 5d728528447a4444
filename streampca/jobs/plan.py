"""Planning a fit, without reading its data."""

from dataclasses import dataclass
from typing import Any

from streampca.core.resources import WorkDirs
from streampca.jobs.fit import open_weighted
from streampca.jobs.options import parse_options, split_fit_keywords
from streampca.passes.options import open_passes
from streampca.solvers.choice import refusal
from streampca.solvers.options import FitOptions
from streampca.solvers.solve import counts_rows_first, list_solvers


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


def plan(
    inputs: Any,
    n_components: int | float | None = None,
    *,
    weights: Any = None,
    sample_weights: Any = None,
    **options: Any,
) -> Plan:
    """How `fit` would run with the same options. It reads metadata only."""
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
