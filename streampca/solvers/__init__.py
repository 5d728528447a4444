"""Running solvers until one can show that its result is within the tolerance."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.errors import BudgetError
from streampca.missing import Gaps
from streampca.model import Model
from streampca.passes import Passes
from streampca.passes.masks import around_gaps, gaps_cost
from streampca.planner import Geometry
from streampca.solvers.choice import Solver, choose_solvers, refusal
from streampca.solvers.finish import Provenance, build_model, without_masked
from streampca.solvers.spectrum import Problem, Request, unreachable
from streampca.summaries.gaps import CompleteRows

log = logging.getLogger("streampca")


def solve(passes: Passes, request: Request) -> Model:
    return around_gaps(
        passes, request.missing, partial(_solve, passes, request, list_solvers(passes, request))
    )


def _solve(
    passes: Passes, request: Request, solvers: list[Solver], gaps: Gaps, has_empty_rows: bool
) -> Model:
    source, problem = passes.source, Problem(passes, without_masked(request, gaps), passes.screen(gaps))
    problem.check_count(source.n_samples if problem.n_features else 0)
    for position, solver in enumerate(solvers):
        if solver in problem.tried:
            continue
        if position:
            log.info("Changing from %s to %s", solvers[position - 1].description, solver.description)
            if error := refusal(solver, request, passes.geometry, passes.executor.resources):
                message = f"These data need {solver.description} to be within the tolerance. {error}"
                raise BudgetError(message, error.needed)
        if solver.costs(request, passes.geometry)[0].by_columns and problem.screen.gaps.complete_rows is None:
            problem = _for_columns(problem, has_empty_rows or request.missing == "drop-rows")
        if spectrum := solver.run(problem):
            labels = (source.layout, source.feature_names, source.annotations)
            provenance = Provenance(*labels, solver.name, passes.count, passes.absent_chunks, gaps)
            return build_model(spectrum, request, provenance)
    raise unreachable(request)


def _for_columns(problem: Problem, drops_rows: bool) -> Problem:
    """A pass over columns must know beforehand which rows count, and by how much."""
    passes, screen = problem.passes, problem.screen
    rows, weights = np.arange(screen.n_samples), None
    if drops_rows:
        found = passes.reduce("Finding gaps", gaps_cost(passes.geometry), partial(CompleteRows, screen.gaps))
        assert found is not None
        rows = found.positions()
    if screen.weights:
        weights = np.concatenate(list(screen.weights(0, screen.n_samples)))[rows]
        rows, weights = rows[weights > 0], weights[weights > 0]
    screen = replace(screen, gaps=replace(screen.gaps, complete_rows=rows), column_weights=weights)
    problem = replace(problem, screen=screen)
    problem.check_count(problem.n_samples, problem.total_weight)
    return problem


def list_solvers(passes: Passes, request: Request) -> list[Solver]:
    """Raises, before any data are read, where the job is impossible or can't fit."""
    source, geometry = passes.source, passes.geometry
    request.check_shape(source.label, source.n_samples, source.layout.n_features)
    solvers = choose_solvers(request, geometry, passes.executor.resources)
    if request.missing == "mean" or counts_rows_first(solvers[0], request, geometry):
        passes.sizes(gaps_cost(geometry))
    return solvers


def counts_rows_first(solver: Solver, request: Request, geometry: Geometry) -> bool:
    return request.missing == "drop-rows" and solver.costs(request, geometry)[0].by_columns
