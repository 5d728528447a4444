"""Eigenvectors of the scatter matrix: the fastest solver, where its error estimate allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streampca.core.tiles import DOUBLE_ROUNDING, Array
from streampca.core.tuning import tuning
from streampca.passes.geometry import Geometry
from streampca.passes.planner import Cost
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


@dataclass(frozen=True)
class Covariance(OnePass):
    """Sums the scatter matrix in one pass, with products in float32 if `single`, and decomposes it."""

    single: bool

    name = "covariance"

    @property
    def description(self) -> str:
        return "covariance in float32, checked" if self.single else "covariance in float64"

    def costs(self, fit_options: FitOptions, geometry: Geometry) -> list[Cost]:
        n_features = geometry.n_features
        matrix_bytes = 8 * n_features**2
        vector_bytes = 8 * n_features * fit_options.most_components(geometry.n_samples, n_features)
        copies = 6 if n_features <= NUMPY_FEATURES else 3  # NumPy's full decomposition takes more
        piloted_rows = int(PILOTED_WORK / n_features / (200 + n_features)) if self.single else 0
        cost = Cost(
            per_row=9 * n_features,
            per_thread=2 * matrix_bytes + 4096 * n_features,
            per_result=matrix_bytes,
            finish=max(copies * matrix_bytes, 2 * matrix_bytes + 4 * vector_bytes),
            tile_rows=tile_rows(n_features),
            part_rows=max(32 * n_features, piloted_rows),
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
        weight = scatter.mean.weight
        n_features = len(scatter.matrix)
        scale = fit_options.scaling.scale(scatter.matrix.diagonal(), weight)
        factors = fit_options.scaling.factors(scatter.matrix.diagonal(), weight)
        multipliers = np.ones(n_features) if factors is None else factors
        mean_row = np.zeros(n_features) if fit_options.center else math.sqrt(weight) * scatter.mean.value
        magnitude = (scatter.magnitude + mean_row**2) * multipliers**2
        check_total(magnitude.sum())

        # Features that never vary are left out, so that their variance is exactly 0.
        live = np.flatnonzero(magnitude)
        matrix = _scaled_matrix(scatter, live, None if fit_options.center else mean_row, factors)
        total = float(matrix.trace())
        wanted = fit_options.most_components(scatter.mean.count, n_features)
        # One more than is wanted, for the gap below the last.
        found, directions = leading_eigenpairs(matrix, min(wanted + 1, len(live)))
        del matrix

        values = np.pad(found, (0, wanted))[:wanted]
        n_kept = fit_options.count_kept(values, total)
        rounding = (np.sqrt(scatter.rounding) * multipliers**2)[live]
        errors = DOUBLE_ERROR * magnitude.sum() + single_errors(found, directions, rounding)
        is_accurate = errors <= checked_tolerance(fit_options) * found
        if not is_accurate[:n_kept].all():
            return None

        directions = directions[:n_kept]
        vectors = np.zeros((n_kept, n_features))
        vectors[: len(directions), live] = directions
        return Spectrum(scatter.mean, scale, values[:n_kept], vectors, total)


def _scaled_matrix(scatter: Scatter, live: Array, mean_row: Array | None, factors: Array | None) -> Array:
    """Return a copy of the `live` features' scatter matrix, scaled by `factors`.

    For a fit without centring, the outer product of `mean_row` puts the mean back first.
    """
    are_all_live = len(live) == len(scatter.matrix)
    matrix = scatter.matrix.copy() if are_all_live else scatter.matrix[np.ix_(live, live)]
    if mean_row is not None:
        matrix += np.outer(mean_row[live], mean_row[live])
    if factors is not None:
        matrix *= factors[live]
        matrix *= factors[live, None]
    return matrix


def tile_rows(n_features: int) -> int:
    """Return enough rows that adding a tile's matrix to the sum costs little beside computing it."""
    return min(tuning().longest_scatter_tile, max(tuning().shortest_scatter_tile, 6 * n_features))
