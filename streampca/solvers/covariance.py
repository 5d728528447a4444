"""Eigenvectors of the scatter matrix: the fastest solver, where its error estimate allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streampca.blocks import DOUBLE_ROUNDING, SINGLE_ROUNDING, Array
from streampca.planner import Cost, Geometry
from streampca.solvers.one_pass import OnePass
from streampca.solvers.spectrum import Request, Spectrum, check_total
from streampca.summaries.scatter import Scatter, ScatterAccumulator

# float64's error, as a share of all sums of squares. BLAS adds some hundred terms in one chain.
DOUBLE_ERROR = 128 * DOUBLE_ROUNDING
# Standard deviations of float32's measured, random error that must fit within the tolerance.
SINGLE_MARGIN = 8
# A looser tolerance would let close components mix by more than is promised.
LOOSEST_TOLERANCE = 1e-5
# Up to this width NumPy's full decomposition takes less time than importing SciPy's partial one.
NUMPY_FEATURES = 1024
SHORTEST_TILE, LONGEST_TILE = 256, 8192
PILOT_ROWS, PILOT_FEATURES = 1024, 96


@dataclass(frozen=True)
class Covariance(OnePass):
    single: bool

    name = "covariance"

    @property
    def description(self) -> str:
        return "covariance in " + ("float32, checked" if self.single else "float64")

    def costs(self, request: Request, geometry: Geometry) -> list[Cost]:
        n_samples, n_features = geometry.n_samples, geometry.n_features
        matrix = 8 * n_features**2
        vectors = 8 * n_features * request.most_components(n_samples, n_features)
        cost = Cost(
            per_row=9 * n_features,
            per_thread=2 * matrix + 4096 * n_features,
            per_result=matrix,
            finish=max((6 if n_features <= NUMPY_FEATURES else 3) * matrix, 2 * matrix + 4 * vectors),
            tile_rows=tile_rows(n_features),
            part_rows=32 * n_features,
        )
        return [cost]

    def start(self, request: Request, n_samples: int, n_features: int) -> Callable[[], ScatterAccumulator]:
        pilot = partial(_single_allowance, request, n_samples) if self.single else None
        return partial(ScatterAccumulator, n_features, pilot)

    def solve(self, scatter: Scatter, request: Request) -> Spectrum | None:
        count, weight, n_features = scatter.mean.count, scatter.mean.weight, len(scatter.matrix)
        scale = request.scale(scatter.matrix.diagonal(), weight)
        factors = request.factors(scatter.matrix.diagonal(), weight)
        weights = np.ones(n_features) if factors is None else factors
        uncentred = np.zeros(n_features) if request.center else math.sqrt(weight) * scatter.mean.value
        magnitude = (scatter.magnitude + uncentred**2) * weights**2
        check_total(magnitude.sum())

        # Features that never vary are left out, so that their variance is exactly 0.
        live = np.flatnonzero(magnitude)
        matrix = scatter.matrix.copy() if len(live) == n_features else scatter.matrix[np.ix_(live, live)]
        if not request.center:
            matrix += np.outer(uncentred[live], uncentred[live])
        if factors is not None:
            matrix *= weights[live]
            matrix *= weights[live, None]
        total = float(matrix.trace())
        wanted = request.most_components(count, n_features)
        # One more than is wanted, for the gap below the last.
        found, directions = _leading_eigenpairs(matrix, min(wanted + 1, len(live)))
        del matrix
        values = np.pad(found, (0, wanted))[:wanted]
        values = values[: request.count_kept(values, total)]
        rounding = (np.sqrt(scatter.rounding) * weights**2)[live]
        errors = DOUBLE_ERROR * magnitude.sum() + single_errors(found, directions, rounding)
        if not (errors <= _tolerance(request) * found)[: len(values)].all():
            return None
        found, directions = found[: len(values)], directions[: len(values)]
        vectors = np.zeros((len(values), n_features))
        vectors[: len(found), live] = directions
        return Spectrum(scatter.mean, scale, values, vectors, total)


def tile_rows(n_features: int) -> int:
    """Enough rows that adding a tile's matrix to the sum costs little beside computing it."""
    return min(LONGEST_TILE, max(SHORTEST_TILE, 6 * n_features))


def single_errors(values: Array, vectors: Array, rounding: Array) -> Array:
    """How far each eigenvalue may be off, given each feature's measured float32 error."""
    if not rounding.any():
        return np.zeros(len(values))
    deviation = vectors**2 @ rounding
    # Noise pushes close eigenvalues apart: by second-order terms, and at most by the noise's own norm.
    steps = np.abs(np.diff(values, prepend=np.inf, append=-np.inf))
    gaps = np.maximum(np.minimum(steps[:-1], steps[1:]), np.finfo(float).tiny)
    push = np.minimum(len(rounding) * deviation / gaps, 2 * math.sqrt(len(rounding)))
    return (SINGLE_MARGIN + push) * deviation + 2 * SINGLE_ROUNDING * values


def _tolerance(request: Request) -> float:
    return min(request.tolerance, LOOSEST_TOLERANCE)


def _leading_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """Largest first, with a vector in each row. `matrix` is destroyed."""
    if len(matrix) <= NUMPY_FEATURES:
        values, vectors = np.linalg.eigh(matrix)
    else:
        from scipy.linalg import eigh

        wanted = (len(matrix) - count, len(matrix) - 1)
        values, vectors = eigh(matrix.T, subset_by_index=wanted, overwrite_a=True, check_finite=False)
    return values[::-1][:count], vectors.T[::-1][:count]


def _single_allowance(request: Request, n_samples: int, tile: Array) -> float:
    """The error that float32 may make and still pass the check, predicted from a corner of the data.

    The eigenvalues of some of the features are lower bounds on those of all, so this errs towards float64.
    """
    wanted = request.most_components(n_samples, tile.shape[1])
    width = min(tile.shape[1], max(PILOT_FEATURES, 4 * PILOT_FEATURES if request.share else 2 * wanted))
    if len(tile) < 2 * width or width > 8 * PILOT_FEATURES:
        return 0
    features = np.sort(np.random.default_rng(0).permutation(tile.shape[1])[:width])
    sample = tile[:: max(1, len(tile) // max(PILOT_ROWS, 2 * width)), features].astype(np.float64)
    sample -= sample[0]
    sample -= sample.mean(axis=0)
    matrix = sample.T @ sample
    squares = matrix.diagonal().copy()
    if not 0 < squares.sum() < np.inf:
        return 0
    if (factors := request.factors(squares, len(sample), features)) is not None:
        matrix *= np.outer(factors, factors)
        if not (squares := matrix.diagonal().copy()).any():
            return 0
    values, vectors = _leading_eigenpairs(matrix, min(wanted, int(np.count_nonzero(squares))))
    kept = request.count_kept(values, squares.sum())
    sensitivity = np.max(vectors[:kept] ** 2 @ squares / np.maximum(values[:kept], np.finfo(float).tiny))
    relative = (_tolerance(request) - 2 * SINGLE_ROUNDING) / (SINGLE_MARGIN * sensitivity)
    return max(0, float(relative)) * math.sqrt(n_samples)
