"""Fitting a model, and planning a fit."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Unpack

from streampca.errors import BudgetError
from streampca.model import Model
from streampca.passes import Running, open_passes
from streampca.readers import open_source
from streampca.solvers import choose_solvers, solve
from streampca.solvers.spectrum import Request
from streampca.stores.commit import publish
from streampca.stores.models import write_model


@dataclass(frozen=True)
class Plan:
    """How a fit would run. Amounts are in bytes, and memory is for each process."""

    n_samples: int
    n_features: int
    dtype: str
    solver: str
    method: str
    passes: int
    fallback: str | None  # one more pass each, where `method` can't show that it is accurate enough
    fallback_fits: bool
    processes: int
    threads: int
    parts: int
    tile_rows: int
    memory: int
    budget: int
    scratch: int


def fit(
    inputs: Any,
    n_components: int | float | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    var: str | None = None,
    sample_axis: int | str = 0,
    solver: str = Request.solver,
    tolerance: float = Request.tolerance,
    center: bool = Request.center,
    standardize: bool = Request.standardize,
    whiten: bool = Request.whiten,
    ddof: int = Request.ddof,
    missing: str = Request.missing,
    overwrite: bool = False,
    **running: Unpack[Running],
) -> Model:
    """Find the principal components of `inputs`, and store them if `output` is given.

    `inputs` is a path, a glob, an array, or a list of them. `n_components` is a count, a share of the
    variance such as 0.95, or None for all. docs/usage.md describes the other options.
    """
    request = Request(n_components, solver, tolerance, center, standardize, whiten, ddof, missing)
    source = open_source(inputs, var, sample_axis)
    with nullcontext() if output is None else publish(output, overwrite, source.paths) as draft:
        with open_passes(source, draft.scratch if draft else None, **running) as passes:
            model = solve(passes, request)
        if draft:
            write_model(model, draft.store)
    return model


def plan(
    inputs: Any,
    n_components: int | float | None = None,
    *,
    var: str | None = None,
    sample_axis: int | str = 0,
    **options: Any,
) -> Plan:
    """How `fit` would run with the same options. It reads metadata only."""
    running = {name: options.pop(name) for name in Running.__annotations__ if name in options}
    request = Request(n_components, **options)
    source = open_source(inputs, var, sample_axis)
    shape = (source.n_samples, source.layout.n_features)
    request.check_shape(source.label, *shape)
    first, *fallbacks = choose_solvers(request, *shape)
    with open_passes(source, **running) as passes:
        sizes = passes.sizes(first.cost(request, *shape))
        try:
            fallback_fits = all(passes.sizes(each.cost(request, *shape)) for each in fallbacks)
        except BudgetError:
            fallback_fits = False
        scratch = passes.scratch_bytes(sizes)
    return Plan(
        *shape,
        dtype=source.dtype.name,
        solver=first.name,
        method=first.description,
        passes=1 + (request.missing == "mean") + bool(scratch),
        fallback=", then ".join(each.description for each in fallbacks) or None,
        fallback_fits=fallback_fits,
        processes=passes.executor.resources.processes,
        threads=sizes.threads,
        parts=len(source.split(sizes.parts)) - 1,
        tile_rows=sizes.tile_rows,
        memory=sizes.memory,
        budget=passes.executor.resources.memory,
        scratch=scratch,
    )
