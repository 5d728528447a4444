"""What float32 products may do to eigenvalues: foreseen from a corner of the data, and checked at the end."""

import math

import numpy as np

from streampca.core.tiles import SINGLE_ROUNDING, Array
from streampca.solvers.leading import leading_eigenpairs
from streampca.solvers.options import FitOptions

# Standard deviations of float32's measured, random error that must fit within the tolerance.
MARGIN = 8
# A looser tolerance would let close components mix by more than is promised.
LOOSEST_TOLERANCE = 1e-5
PILOT_FEATURES, MOST_PILOT_FEATURES = 96, 768
PILOT_ROWS, ROWS_PER_FEATURE = 1024, 8  # with fewer, chance would inflate the pilot's eigenvalues


def checked_tolerance(fit_options: FitOptions) -> float:
    return min(fit_options.tolerance, LOOSEST_TOLERANCE)


def single_errors(values: Array, vectors: Array, rounding: Array) -> Array:
    """How far each eigenvalue may be off, given each feature's measured float32 error."""
    if not rounding.any():
        return np.zeros(len(values))
    deviation = vectors**2 @ rounding
    # Noise pushes close eigenvalues apart: by second-order terms, and at most by the noise's own norm.
    steps = np.abs(np.diff(values, prepend=np.inf, append=-np.inf))
    gaps = np.maximum(np.minimum(steps[:-1], steps[1:]), np.finfo(float).tiny)
    push = np.minimum(len(rounding) * deviation / gaps, 2 * math.sqrt(len(rounding)))
    return (MARGIN + push) * deviation + 2 * SINGLE_ROUNDING * values


def single_allowance(fit_options: FitOptions, n_samples: int, tile: Array) -> float:
    """The error that float32 may make and still pass the check, predicted from a corner of the data.

    The eigenvalues of some of the features are lower bounds on those of all, so this errs towards float64.
    """
    wanted = fit_options.most_components(n_samples, tile.shape[1])
    width = min(tile.shape[1], max(PILOT_FEATURES, 4 * PILOT_FEATURES if fit_options.share else 2 * wanted))
    if len(tile) < 2 * width or width > MOST_PILOT_FEATURES:
        return 0
    width = max(width, min(tile.shape[1] // 4, len(tile) // ROWS_PER_FEATURE, MOST_PILOT_FEATURES // 2))
    features = np.sort(np.random.default_rng(0).permutation(tile.shape[1])[:width])
    sample = (
        tile[:: max(1, len(tile) // max(PILOT_ROWS, ROWS_PER_FEATURE * width))]
        .take(features, 1)
        .astype(np.float64)
    )
    sample -= sample[0]
    sample -= sample.mean(axis=0)
    matrix = sample.T @ sample
    squares = matrix.diagonal().copy()
    if not 0 < squares.sum() < np.inf:
        return 0
    if (factors := fit_options.scaling.factors(squares, len(sample), features)) is not None:
        matrix *= np.outer(factors, factors)
        if not (squares := matrix.diagonal().copy()).any():
            return 0
    values, vectors = leading_eigenpairs(matrix, min(wanted, int(np.count_nonzero(squares))))
    kept = fit_options.count_kept(values, squares.sum())
    sensitivity = np.max(vectors[:kept] ** 2 @ squares / np.maximum(values[:kept], np.finfo(float).tiny))
    relative = (checked_tolerance(fit_options) - 2 * SINGLE_ROUNDING) / (MARGIN * sensitivity)
    return max(0, float(relative)) * math.sqrt(n_samples)
