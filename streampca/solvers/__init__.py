"""The one place that chooses a solver, and moves to a more exact one."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from streampca.blas import blas_threads
from streampca.blocks import Array
from streampca.errors import AccuracyError, BudgetError, InputError
from streampca.missing import Gaps
from streampca.model import Model
from streampca.passes import Accumulator, Passes
from streampca.planner import Cost
from streampca.solvers.covariance import Covariance
from streampca.solvers.finish import build_model
from streampca.solvers.qr import QR
from streampca.solvers.spectrum import Request, Spectrum
from streampca.summaries.mean import PresentMean

log = logging.getLogger("streampca")

# float32 saves too little on smaller or narrower jobs to pay for its checks.
SINGLE_LEAST_PRODUCTS = 2**33
SINGLE_LEAST_FEATURES = 24


class Solver(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def description(self) -> str: ...

    def cost(self, request: Request, n_samples: int, n_features: int) -> Cost: ...

    def start(self, request: Request, n_samples: int, n_features: int) -> Callable[[], Accumulator[Any]]: ...

    def solve(self, summary: Any, request: Request, /) -> Spectrum | None: ...


def choose_solvers(request: Request, n_samples: int, n_features: int) -> list[Solver]:
    """The solvers to try, fastest first."""
    # Centring n rows leaves n − 1 directions, and only QR can show that the last variance is 0.
    asks_for_zero = (
        request.center and not request.share and request.most_components(n_samples, n_features) == n_samples
    )
    if request.solver == "qr" or (request.solver == "auto" and asks_for_zero):
        return [QR()]
    is_large = n_features >= SINGLE_LEAST_FEATURES and n_samples * n_features**2 >= SINGLE_LEAST_PRODUCTS
    exact: list[Solver] = [Covariance(single=False), QR()]
    return [Covariance(single=True), *exact] if request.solver == "auto" and is_large else exact


def solve(passes: Passes, request: Request) -> Model:
    source = passes.source
    shape = (source.n_samples, source.layout.n_features)
    request.check_shape(source.label, *shape)
    solvers = choose_solvers(request, *shape)
    passes.sizes(solvers[0].cost(request, *shape))
    gaps = Gaps(request.missing, _present_means(passes) if request.missing == "mean" else None)
    while solvers:
        solver = solvers.pop(0)
        try:
            summary = passes.reduce(
                "Fitting", solver.cost(request, *shape), solver.start(request, *shape), gaps
            )
        except BudgetError as error:
            raise BudgetError(
                f"These data need {solver.description} to be within the tolerance. {error}"
            ) from None
        count = summary.mean.count if summary else 0
        request.check_shape(f"{source.label} (complete rows only)", count, shape[1])
        assert summary is not None
        with blas_threads(passes.executor.resources.threads), np.errstate(over="ignore", invalid="ignore"):
            spectrum = solver.solve(summary, request)
        if solver == Covariance(single=True) and not summary.rounding.any():
            solver = solvers.pop(0)  # every part chose float64, so that route has been tried
        del summary
        if spectrum:
            return build_model(spectrum, request, source.layout, gaps, solver.name, passes)
        if solvers:
            log.info(
                "The smallest variances are beyond %s; using %s", solver.description, solvers[0].description
            )
    raise AccuracyError(
        f"float64 can't give the smallest of these variances within --tolerance {request.tolerance:g}. "
        "Ask for fewer components, or raise the tolerance."
    )


def _present_means(passes: Passes) -> Array:
    layout = passes.source.layout
    start = partial(PresentMean.empty, layout.n_features)
    present = passes.reduce("Averaging", Cost(per_row=20 * layout.n_features), start)
    assert present is not None
    if len(empty := np.flatnonzero(present.counts == 0)):
        raise InputError(
            f"{passes.source.label}: {len(empty)} features are missing in every row, such as "
            f"{layout.name_feature(int(empty[0]))}, so they have no mean. Remove them from the input."
        )
    return present.mean
