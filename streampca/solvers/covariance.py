"""Eigenvectors of the scatter matrix: the fastest solver, where its error estimate allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streampca.core.tiles import DOUBLE_ROUNDING
from streampca.passes.planner import Cost, Geometry
from streampca.solvers.leading import NUMPY_FEATURES, leading_eigenpairs
from streampca.solvers.one_pass import OnePass
from streampca.solvers.options import FitOptions
from streampca.solvers.single import checked_tolerance, single_allowance, single_errors
from streampca.solvers.spectrum import Spectrum, check_total
from streampca.stats.scatter import Scatter, ScatterAccumulator

# float64's error, as a share of all sums of squares. BLAS adds some hundred terms in one chain.
DOUBLE_ERROR = 128 * DOUBLE_ROUNDING
# Each part in float32 starts with a pilot, which takes about a twentieth of this many products.
PILOTED_WORK = 2**32
SHORTEST_TILE, LONGEST_TILE = 256, 8192


@dataclass(frozen=True)
class Covariance(OnePass):
    single: bool

    name = "covariance"

    @property
    def description(self) -> str:
        return "covariance in " + ("float32, checked" if self.single else "float64")

    def costs(self, fit_options: FitOptions, geometry: Geometry) -> list[Cost]:
        n_samples, n_features = geometry.n_samples, geometry.n_features
        matrix = 8 * n_features**2
        vectors = 8 * n_features * fit_options.most_components(n_samples, n_features)
        cost = Cost(
            per_row=9 * n_features,
            per_thread=2 * matrix + 4096 * n_features,
            per_result=matrix,
            finish=max((6 if n_features <= NUMPY_FEATURES else 3) * matrix, 2 * matrix + 4 * vectors),
            tile_rows=tile_rows(n_features),
            part_rows=max(32 * n_features, self.single * int(PILOTED_WORK / n_features / (200 + n_features))),
        )
        return [cost]

    def start(
        self, fit_options: FitOptions, n_samples: int, n_features: int
    ) -> Callable[[], ScatterAccumulator]:
        pilot = partial(single_allowance, fit_options, n_samples) if self.single else None
        return partial(ScatterAccumulator, n_features, pilot)

    def as_run(self, scatter: Scatter) -> OnePass:
        return Covariance(single=bool(scatter.rounding.any()))

    def solve(self, scatter: Scatter, fit_options: FitOptions) -> Spectrum | None:
        count, weight, n_features = scatter.mean.count, scatter.mean.weight, len(scatter.matrix)
        scale = fit_options.scaling.scale(scatter.matrix.diagonal(), weight)
        factors = fit_options.scaling.factors(scatter.matrix.diagonal(), weight)
        weights = np.ones(n_features) if factors is None else factors
        uncentred = np.zeros(n_features) if fit_options.center else math.sqrt(weight) * scatter.mean.value
        magnitude = (scatter.magnitude + uncentred**2) * weights**2
        check_total(magnitude.sum())

        # Features that never vary are left out, so that their variance is exactly 0.
        live = np.flatnonzero(magnitude)
        matrix = scatter.matrix.copy() if len(live) == n_features else scatter.matrix[np.ix_(live, live)]
        if not fit_options.center:
            matrix += np.outer(uncentred[live], uncentred[live])
        if factors is not None:
            matrix *= weights[live]
            matrix *= weights[live, None]
        total = float(matrix.trace())
        wanted = fit_options.most_components(count, n_features)
        # One more than is wanted, for the gap below the last.
        found, directions = leading_eigenpairs(matrix, min(wanted + 1, len(live)))
        del matrix
        values = np.pad(found, (0, wanted))[:wanted]
        values = values[: fit_options.count_kept(values, total)]
        rounding = (np.sqrt(scatter.rounding) * weights**2)[live]
        errors = DOUBLE_ERROR * magnitude.sum() + single_errors(found, directions, rounding)
        if not (errors <= checked_tolerance(fit_options) * found)[: len(values)].all():
            return None
        found, directions = found[: len(values)], directions[: len(values)]
        vectors = np.zeros((len(values), n_features))
        vectors[: len(found), live] = directions
        return Spectrum(scatter.mean, scale, values, vectors, total)


def tile_rows(n_features: int) -> int:
    """Enough rows that adding a tile's matrix to the sum costs little beside computing it."""
    return min(LONGEST_TILE, max(SHORTEST_TILE, 6 * n_features))
