"""Tall-skinny QR, then the SVD of R: accurate whatever the conditioning."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.tiles import DOUBLE_ROUNDING, Array
from streampca.passes.geometry import Geometry
from streampca.passes.planner import Cost
from streampca.solvers.covariance import tile_rows
from streampca.solvers.leading import NUMPY_FEATURES
from streampca.solvers.one_pass import OnePass
from streampca.solvers.options import DEFAULT_TOLERANCE, FitOptions
from streampca.solvers.spectrum import RESOLUTION, Spectrum, check_total

if TYPE_CHECKING:
    from streampca.stats.factor import Factor, FactorAccumulator

# A singular value's error, as a share of the largest.
SINGULAR_ERROR = 8 * DOUBLE_ROUNDING


@dataclass(frozen=True)
class QR(OnePass):
    """Accumulates the R factor of the centred rows in one pass, and takes its SVD."""

    name = "qr"
    single = False

    @property
    def description(self) -> str:
        return "QR in float64"

    def costs(self, fit_options: FitOptions, geometry: Geometry) -> list[Cost]:
        n_features = geometry.n_features
        matrix = 8 * n_features**2
        cost = Cost(
            per_row=17 * n_features,
            per_thread=5 * matrix + 4096 * n_features,
            per_result=matrix,
            finish=12 * matrix,  # SciPy 1.18 takes more copies than 1.17
            tile_rows=tile_rows(n_features),
            part_rows=64 * n_features,
        )
        return [cost]

    def start(
        self, fit_options: FitOptions, n_samples: int, n_features: int
    ) -> Callable[[], "FactorAccumulator"]:
        from streampca.stats.factor import FactorAccumulator  # loads SciPy

        allowed_error = min(fit_options.tolerance, DEFAULT_TOLERANCE) / 10
        return partial(FactorAccumulator, n_features, allowed_error)

    def solve(self, factor: "Factor", fit_options: FitOptions) -> Spectrum | None:
        from streampca.stats.lapack import append_rows  # loads SciPy

        weight = factor.mean.weight
        upper = factor.upper.copy(order="F")
        squares = np.einsum("ij,ij->j", upper, upper)
        scale = fit_options.scaling.scale(squares, weight)
        if not fit_options.center:
            append_rows(upper, math.sqrt(weight) * factor.mean.value[None])
        factors = fit_options.scaling.factors(squares, weight)
        if factors is not None:
            upper *= factors
        total = check_total(float(np.einsum("ij,ij->", upper, upper)))

        _, singular, vectors = _svd(upper)
        values = singular[: fit_options.most_components(factor.mean.count, len(upper))] ** 2
        values = values[: fit_options.count_kept(values, total)]
        values[values < RESOLUTION * values[0]] = 0

        smallest = singular[np.count_nonzero(values) - 1]
        if 2 * SINGULAR_ERROR * singular[0] > fit_options.tolerance * smallest:
            return None
        return Spectrum(factor.mean, scale, values, vectors[: len(values)], total)


def _svd(upper: Array) -> tuple[Array, Array, Array]:
    """Return the left singular vectors, the singular values and the right singular vectors."""
    from scipy.linalg import svd

    try:
        # The idle threads of NumPy's BLAS would slow SciPy's down for longer than a small SVD takes.
        if len(upper) <= NUMPY_FEATURES:
            return np.linalg.svd(upper, full_matrices=False)
        return svd(upper, check_finite=False)
    except np.linalg.LinAlgError:  # divide and conquer fails to converge on rare matrices
        return svd(upper, check_finite=False, lapack_driver="gesvd")
