"""Running solvers until one can show that its result is within the tolerance."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.core.errors import BudgetError
from streampca.models.pca import Model
from streampca.passes.geometry import Geometry
from streampca.passes.masks import Mask, gaps_cost, with_mask
from streampca.passes.passes import Passes
from streampca.solvers.base import Solver
from streampca.solvers.choice import choose_solvers, refusal
from streampca.solvers.finish import Provenance, build_model, without_masked
from streampca.solvers.options import FitOptions
from streampca.solvers.problem import Problem
from streampca.solvers.spectrum import unreachable
from streampca.steps.gap_counts import CompleteRows

log = logging.getLogger("streampca")


def solve(passes: Passes, fit_options: FitOptions) -> Model:
    """Return the model of the data that `passes` reads."""
    solvers = list_solvers(passes, fit_options)
    return with_mask(passes, fit_options.missing, partial(_solve, passes, fit_options, solvers))


def _solve(passes: Passes, fit_options: FitOptions, solvers: list[Solver], mask: Mask) -> Model:
    """Return the model from the first solver that succeeds under this mask."""
    gaps = mask.gaps
    source = passes.source
    problem = Problem(passes, without_masked(fit_options, gaps), passes.preparation(gaps))
    problem.check_count(source.n_samples if problem.n_features else 0)

    for position, solver in enumerate(solvers):
        if solver in problem.tried:
            continue
        if position:
            log.info("Changing from %s to %s", solvers[position - 1].description, solver.description)
            if error := refusal(solver, fit_options, passes.geometry, passes.resources):
                message = f"These data need {solver.description} to be within the tolerance. {error}"
                raise BudgetError(message, error.needed)

        by_columns = solver.costs(fit_options, passes.geometry)[0].by_columns
        if by_columns and problem.preparation.gaps.complete_rows is None:
            drops_rows = mask.has_empty_rows or fit_options.missing == "drop-rows"
            problem = _for_columns(problem, drops_rows)

        if spectrum := solver.run(problem):
            provenance = Provenance(
                layout=source.layout,
                feature_names=source.feature_names,
                annotations=source.annotations,
                solver=solver.name,
                passes=passes.count,
                absent_chunks=passes.absent_chunks,
                gaps=gaps,
            )
            return build_model(spectrum, fit_options, provenance)
    raise unreachable(fit_options)


def _for_columns(problem: Problem, drops_rows: bool) -> Problem:
    """Return the problem with the rows that count and their weights, which a pass over columns needs."""
    passes = problem.passes
    preparation = problem.preparation

    rows = np.arange(preparation.n_samples)
    if drops_rows:
        start = partial(CompleteRows, preparation.gaps)
        found = passes.reduce("Finding gaps", gaps_cost(passes.geometry), start)
        assert found is not None
        rows = found.positions()

    weights = None
    if preparation.weights:
        weights = np.concatenate(list(preparation.weights(0, preparation.n_samples)))[rows]
        has_weight = weights > 0
        rows = rows[has_weight]
        weights = weights[has_weight]

    gaps = replace(preparation.gaps, complete_rows=rows)
    preparation = replace(preparation, gaps=gaps, column_weights=weights)
    problem = replace(problem, preparation=preparation)
    problem.check_count(problem.n_samples, problem.total_weight)
    return problem


def list_solvers(passes: Passes, fit_options: FitOptions) -> list[Solver]:
    """Return the solvers to try. Raise, before any data are read, if the job is impossible or can't fit."""
    source = passes.source
    geometry = passes.geometry
    fit_options.check_shape(source.label, source.n_samples, source.layout.n_features)
    solvers = choose_solvers(fit_options, geometry, passes.resources)
    if fit_options.missing == "mean" or counts_rows_first(solvers[0], fit_options, geometry):
        passes.sizes(gaps_cost(geometry))  # raises unless that pass fits too
    return solvers


def counts_rows_first(solver: Solver, fit_options: FitOptions, geometry: Geometry) -> bool:
    """Tell whether the solver needs a pass beforehand, to find the complete rows."""
    return fit_options.missing == "drop-rows" and solver.costs(fit_options, geometry)[0].by_columns
