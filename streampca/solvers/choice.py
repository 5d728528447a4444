"""Which solvers to try, by their memory and their time. Nothing here touches data."""

from streampca.core.errors import BudgetError
from streampca.core.resources import Resources
from streampca.core.tuning import tuning
from streampca.passes.geometry import Geometry
from streampca.passes.planner import largest_refusal
from streampca.solvers.base import Solver
from streampca.solvers.options import FitOptions
from streampca.solvers.routes import list_routes

# A job this short takes a one-pass route, in the units of `timing.py`.
QUICK = 3e8
# A longer job leaves that route only for a gain of this factor.
WORTHWHILE = 1.5


def choose_solvers(fit_options: FitOptions, geometry: Geometry, resources: Resources) -> list[Solver]:
    """Return the solvers to try, in order. Raise BudgetError unless the first fits."""
    routes = list_routes(fit_options, geometry)
    refusals = [refusal(route[0], fit_options, geometry, resources) for route in routes]
    if all(refusals):
        raise min((error for error in refusals if error), key=lambda error: error.needed)
    fitting = [route for route, error in zip(routes, refusals, strict=True) if not error]
    fitting.sort(key=lambda route: _handicapped_time(route[0], fit_options, geometry))
    fastest = fitting[0]

    exact = next((route for route in fitting if not route[0].is_iterative), None)
    iterative = next((route[0] for route in fitting if route[0].is_iterative), None)
    if exact is None or iterative is None:
        return fastest
    # Where the most exact solver doesn't fit, the iterative one resolves small variances too.
    if refusal(exact[-1], fit_options, geometry, resources):
        exact = [*exact[:-1], iterative]
    if not fastest[0].is_iterative:
        return exact
    return [iterative.giving_up_after(exact[0].time(fit_options, geometry), geometry), *exact]


def refusal(
    solver: Solver, fit_options: FitOptions, geometry: Geometry, resources: Resources
) -> BudgetError | None:
    """Return why `solver` doesn't fit in the budget, or None if it does."""
    return largest_refusal(geometry, solver.costs(fit_options, geometry), resources)


def _handicapped_time(solver: Solver, fit_options: FitOptions, geometry: Geometry) -> float:
    if preferred := tuning().preferred_solver:
        return 0 if solver.description == preferred else 1
    time = solver.time(fit_options, geometry)
    return time if solver.passes(geometry) == 1 else QUICK + WORTHWHILE * time
