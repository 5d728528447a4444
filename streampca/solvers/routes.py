"""The routes that each --solver stands for. A route is a list of solvers, from fastest to most exact."""

from streampca.core.errors import InputError
from streampca.core.tuning import tuning
from streampca.passes.geometry import Geometry
from streampca.solvers.base import Solver
from streampca.solvers.covariance import Covariance
from streampca.solvers.gram import Gram
from streampca.solvers.krylov.solver import Krylov
from streampca.solvers.one_pass import OnePass
from streampca.solvers.options import FitOptions
from streampca.solvers.qr import QR

# float32 saves too little on narrower data to pay for its checks.
SINGLE_LEAST_FEATURES = 24

Route = list[Solver]


def list_routes(fit_options: FitOptions, geometry: Geometry) -> list[Route]:
    """Return the routes that the options allow on these data."""
    if fit_options.solver != "auto":
        return ROUTES[fit_options.solver](fit_options, geometry)
    kinds = (_by_features, _by_samples, _by_iteration)
    return [route for routes_of in kinds for route in routes_of(fit_options, geometry)]


def _by_features(fit_options: FitOptions, geometry: Geometry) -> list[Route]:
    # Centring n rows leaves n − 1 directions, and only QR can show that the last variance is 0.
    wants_all = fit_options.most_components(geometry.n_samples, geometry.n_features) == geometry.n_samples
    is_last_zero = wants_all and fit_options.center and not fit_options.share
    if fit_options.solver == "qr" or (fit_options.solver == "auto" and is_last_zero):
        return [[QR()]]
    return [[*_one_pass(fit_options, geometry)]]


def _by_samples(fit_options: FitOptions, geometry: Geometry) -> list[Route]:
    if not geometry.is_reordered:
        return [[Gram(inner) for inner in _one_pass(fit_options, geometry.turned())]]
    if fit_options.solver == "gram":
        raise InputError("--solver gram needs the features of all inputs in one order. Use --solver auto.")
    return []


def _by_iteration(fit_options: FitOptions, geometry: Geometry) -> list[Route]:
    single = geometry.n_samples * geometry.row_entries >= tuning().single_least_krylov_entries
    routes: list[Route] = [[Krylov(by_columns=False, single=single)]]
    if not geometry.is_reordered:
        routes.append([Krylov(by_columns=True, single=single)])
    return routes


def _one_pass(fit_options: FitOptions, geometry: Geometry) -> list[OnePass]:
    # Narrower values pay for their conversion to float64 too, so they gain sooner.
    products = geometry.n_samples * geometry.n_features**2 * (1 if geometry.itemsize > 4 else 16)
    is_large = geometry.n_features >= SINGLE_LEAST_FEATURES and products >= tuning().single_least_products
    exact: list[OnePass] = [Covariance(single=False), QR()]
    if is_large and fit_options.solver != "covariance":
        return [Covariance(single=True), *exact]
    return exact


ROUTES = {
    "covariance": _by_features,
    "qr": _by_features,
    "gram": _by_samples,
    "krylov": _by_iteration,
}
