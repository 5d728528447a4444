"""Which solvers to try, from shape, density, k and the budget. Nothing here touches data."""

from dataclasses import replace
from typing import Protocol

from streampca.core.errors import BudgetError, InputError
from streampca.core.resources import Resources
from streampca.passes.planner import Cost, Geometry, largest_refusal
from streampca.solvers.covariance import Covariance
from streampca.solvers.gram import Gram
from streampca.solvers.krylov.sizes import SearchSizes, first_count
from streampca.solvers.krylov.solver import Krylov
from streampca.solvers.one_pass import OnePass
from streampca.solvers.options import FitOptions
from streampca.solvers.problem import Problem
from streampca.solvers.qr import QR
from streampca.solvers.spectrum import Spectrum

# float32 saves too little on smaller or narrower jobs to pay for its checks.
SINGLE_LEAST_PRODUCTS = 2**33
SINGLE_LEAST_FEATURES = 24
SINGLE_LEAST_KRYLOV_ENTRIES = 2**21
# Times are in nanoseconds of one core, roughly as measured. Only their ratios decide.
SYRK_PRODUCT, DENSE_PRODUCT, SPARSE_PRODUCT = 1 / 80, 4 / 65, 0.55  # for a value and a feature or vector
READ_VALUE, TRANSPOSE_VALUE = 1.5, 5
PIECE, TILE_ENTRIES = 2e5, 1e6
EIGENVECTORS = 0.15  # for the matrix's side cubed
BASIS_UPDATE = 2  # for each coordinate, vector of a block and tracked vector
# A job this short takes the one-pass route, and a longer one leaves it only for a gain of this factor.
QUICK, WORTHWHILE = 3e8, 1.5


class Solver(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    def passes(self, geometry: Geometry) -> int:
        """As expected."""

    def costs(self, fit_options: FitOptions, geometry: Geometry) -> list[Cost]:
        """Of each kind of pass that it runs."""

    def run(self, problem: Problem) -> Spectrum | None:
        """None hands over to the next solver."""


def choose_solvers(fit_options: FitOptions, geometry: Geometry, resources: Resources) -> list[Solver]:
    """The solvers to try, in order. Raises BudgetError unless the first fits."""
    n_samples, n_features = geometry.n_samples, geometry.n_features
    tall: list[Solver] = [*_one_pass(fit_options, geometry)]
    # Centring n rows leaves n − 1 directions, and only QR can show that the last variance is 0.
    is_last_zero = fit_options.center and not fit_options.share
    if fit_options.solver == "qr" or (
        fit_options.solver == "auto"
        and is_last_zero
        and fit_options.most_components(n_samples, n_features) == n_samples
    ):
        tall = [QR()]
    wide: list[Solver] = [Gram(inner) for inner in _one_pass(fit_options, geometry.turned())]
    single = n_samples * geometry.row_entries >= SINGLE_LEAST_KRYLOV_ENTRIES
    iterative: list[Solver] = [Krylov(by_columns, single) for by_columns in (False, True)]
    if geometry.is_reordered:
        if fit_options.solver == "gram":
            raise InputError(
                "--solver gram needs the features of all inputs in one order. Use --solver auto."
            )
        wide, iterative = [], iterative[:1]
    routes = {
        "covariance": [tall],
        "qr": [tall],
        "gram": [wide],
        "krylov": [[each] for each in iterative],
    }.get(fit_options.solver, [route for route in (tall, wide, *([each] for each in iterative)) if route])

    refusals = [refusal(route[0], fit_options, geometry, resources) for route in routes]
    if all(refusals):
        raise min((error for error in refusals if error), key=lambda error: error.needed)
    fitting = [route for route, error in zip(routes, refusals, strict=True) if not error]
    fitting.sort(key=lambda route: _handicapped_time(route[0], fit_options, geometry))
    exact = next((route for route in fitting if not isinstance(route[0], Krylov)), [])
    krylov = next((route[0] for route in fitting if isinstance(route[0], Krylov)), None)
    if krylov is None or not exact:
        return fitting[0]
    # Where QR doesn't fit, Krylov resolves small variances too.
    if refusal(exact[-1], fit_options, geometry, resources):
        exact = [*exact[:-1], krylov]
    if fitting[0][0] is not krylov:
        return exact
    patience = _time(exact[0], fit_options, geometry) / _vector_time(geometry)
    return [replace(krylov, patience=patience), *exact]


def refusal(
    solver: Solver, fit_options: FitOptions, geometry: Geometry, resources: Resources
) -> BudgetError | None:
    """Why `solver` doesn't fit, if it doesn't."""
    return largest_refusal(geometry, solver.costs(fit_options, geometry), resources)


def _one_pass(fit_options: FitOptions, geometry: Geometry) -> list[OnePass]:
    # Narrower values pay for their conversion to float64 too, so they gain sooner.
    products = geometry.n_samples * geometry.n_features**2 * (1 if geometry.itemsize > 4 else 16)
    is_large = geometry.n_features >= SINGLE_LEAST_FEATURES and products >= SINGLE_LEAST_PRODUCTS
    exact: list[OnePass] = [Covariance(single=False), QR()]
    return [Covariance(single=True), *exact] if is_large and fit_options.solver != "covariance" else exact


def _handicapped_time(solver: Solver, fit_options: FitOptions, geometry: Geometry) -> float:
    time = _time(solver, fit_options, geometry)
    return time if isinstance(solver, OnePass) else QUICK + WORTHWHILE * time


def _time(solver: Solver, fit_options: FitOptions, geometry: Geometry) -> float:
    n_samples, n_features = geometry.n_samples, geometry.n_features
    cells, entries = n_samples * n_features, n_samples * geometry.row_entries
    # A tile of columns takes a piece of every array.
    pieces = geometry.n_arrays * PIECE * max(1, entries / TILE_ENTRIES)
    if not isinstance(solver, Krylov):
        side = n_samples if isinstance(solver, Gram) else n_features
        per_cell = side * SYRK_PRODUCT + READ_VALUE + isinstance(solver, Gram) * TRANSPOSE_VALUE
        return cells * per_cell + side**3 * EIGENVECTORS + isinstance(solver, Gram) * 2 * pieces
    # A share usually takes a good part of the components.
    count = max(
        first_count(fit_options, geometry),
        int((fit_options.share or 0) ** 4 * min(n_samples, n_features) / 4),
    )
    block, length = SearchSizes.leanest(count, geometry).width, n_samples if solver.by_columns else n_features
    reading = entries * (READ_VALUE + solver.by_columns * TRANSPOSE_VALUE / 2) + solver.by_columns * pieces
    updating = BASIS_UPDATE * length * block * (count + block)
    return solver.passes(geometry) * (block * _vector_time(geometry) + reading + updating)


def _vector_time(geometry: Geometry) -> float:
    """Of X and Xᵀ times one vector of a block."""
    per_entry = DENSE_PRODUCT if geometry.density is None else SPARSE_PRODUCT
    return max(1, geometry.n_samples * geometry.row_entries * per_entry)
