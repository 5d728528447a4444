"""Running solvers until one can show that its result is within the tolerance."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.blocks import Array
from streampca.errors import BudgetError, InputError
from streampca.missing import Gaps
from streampca.model import Model
from streampca.passes import Passes
from streampca.planner import Cost, Geometry
from streampca.solvers.choice import Solver, choose_solvers, refusal
from streampca.solvers.finish import Provenance, build_model
from streampca.solvers.spectrum import Problem, Request, unreachable
from streampca.summaries.gaps import CompleteRows, PresentMean

log = logging.getLogger("streampca")


def solve(passes: Passes, request: Request) -> Model:
    solvers = list_solvers(passes, request)
    problem = Problem(passes, request, Gaps(request.missing))
    if request.missing == "mean":
        problem = replace(problem, gaps=Gaps("mean", _present_means(passes)))
    for position, solver in enumerate(solvers):
        if position:
            log.info("Changing from %s to %s", solvers[position - 1].description, solver.description)
            if error := refusal(solver, request, passes.geometry, passes.executor.resources):
                message = f"These data need {solver.description} to be within the tolerance. {error}"
                raise BudgetError(message, error.needed)
        if counts_rows_first(solver, request, passes.geometry) and problem.gaps.complete_rows is None:
            rows = passes.reduce("Finding gaps", gaps_cost(passes.geometry), CompleteRows)
            assert rows is not None
            problem = replace(problem, gaps=Gaps(request.missing, complete_rows=rows.positions()))
            problem.check_count(problem.n_samples)
        if spectrum := solver.run(problem):
            source, counts = passes.source, (passes.count, passes.absent_chunks)
            provenance = Provenance(
                source.layout, source.feature_names, solver.name, *counts, problem.gaps.fill
            )
            return build_model(spectrum, request, provenance)
    raise unreachable(request)


def list_solvers(passes: Passes, request: Request) -> list[Solver]:
    """Raises, before any data are read, where the job is impossible or can't fit."""
    source, geometry = passes.source, passes.geometry
    request.check_shape(source.label, source.n_samples, source.layout.n_features)
    solvers = choose_solvers(request, geometry, passes.executor.resources)
    if request.missing == "mean" or counts_rows_first(solvers[0], request, geometry):
        passes.sizes(gaps_cost(geometry))
    return solvers


def counts_rows_first(solver: Solver, request: Request, geometry: Geometry) -> bool:
    """A pass over columns must know beforehand which rows to drop."""
    return request.missing == "drop-rows" and solver.costs(request, geometry)[0].by_columns


def gaps_cost(geometry: Geometry) -> Cost:
    vector = 8 * geometry.n_features
    return Cost(
        per_row=40 * geometry.row_entries, per_thread=8 * vector, per_result=2 * vector, takes_sparse=True
    )


def _present_means(passes: Passes) -> Array:
    source = passes.source
    start = partial(PresentMean.empty, source.layout.n_features)
    present = passes.reduce("Averaging", gaps_cost(passes.geometry), start)
    assert present is not None
    if len(empty := np.flatnonzero(present.counts == 0)):
        raise InputError(
            f"{source.label}: {len(empty)} features are missing in every row, such as "
            f"{source.name_feature(int(empty[0]))}, so they have no mean. Remove them from the input."
        )
    return present.mean
