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
PILOT_FEATURES = 96
MOST_PILOT_FEATURES = 768
PILOT_ROWS = 1024
ROWS_PER_FEATURE = 8  # with fewer, chance would inflate the pilot's eigenvalues


def checked_tolerance(fit_options: FitOptions) -> float:
    """Return the tolerance that the covariance solver holds its error estimate to."""
    return min(fit_options.tolerance, LOOSEST_TOLERANCE)


def single_errors(values: Array, vectors: Array, rounding: Array) -> Array:
    """Return how far each eigenvalue may be off, given each feature's measured float32 error."""
    if not rounding.any():
        return np.zeros(len(values))
    deviation = vectors**2 @ rounding
    # Noise pushes close eigenvalues apart: by second-order terms, and at most by the noise's own norm.
    steps = np.abs(np.diff(values, prepend=np.inf, append=-np.inf))
    gaps = np.maximum(np.minimum(steps[:-1], steps[1:]), np.finfo(float).tiny)
    push = np.minimum(len(rounding) * deviation / gaps, 2 * math.sqrt(len(rounding)))
    return (MARGIN + push) * deviation + 2 * SINGLE_ROUNDING * values


def single_allowance(fit_options: FitOptions, n_samples: int, tile: Array) -> float:
    """Return the error that float32 may make and still pass the check, judged by a corner of the data.

    The eigenvalues of some of the features are lower bounds on those of all, so this errs towards float64.
    """
    wanted = fit_options.most_components(n_samples, tile.shape[1])
    width = _pilot_width(fit_options, wanted, tile)
    if not width:
        return 0
    features = np.sort(np.random.default_rng(0).permutation(tile.shape[1])[:width])
    row_step = max(1, len(tile) // max(PILOT_ROWS, ROWS_PER_FEATURE * width))
    sample = tile[::row_step].take(features, axis=1).astype(np.float64)
    sample -= sample[0]
    sample -= sample.mean(axis=0)

    matrix = sample.T @ sample
    squares = matrix.diagonal().copy()
    if not 0 < squares.sum() < np.inf:
        return 0
    factors = fit_options.scaling.factors(squares, len(sample), features)
    if factors is not None:
        matrix *= np.outer(factors, factors)
        squares = matrix.diagonal().copy()
        if not squares.any():
            return 0

    values, vectors = leading_eigenpairs(matrix, min(wanted, int(np.count_nonzero(squares))))
    kept = fit_options.count_kept(values, squares.sum())
    deviations = vectors[:kept] ** 2 @ squares
    sensitivity = np.max(deviations / np.maximum(values[:kept], np.finfo(float).tiny))
    relative = (checked_tolerance(fit_options) - 2 * SINGLE_ROUNDING) / (MARGIN * sensitivity)
    return max(0, float(relative)) * math.sqrt(n_samples)


def _pilot_width(fit_options: FitOptions, wanted: int, tile: Array) -> int:
    """Return how many of the tile's features a pilot takes, or 0 if it needs too many for this tile."""
    n_rows, n_features = tile.shape
    needed = 4 * PILOT_FEATURES if fit_options.share else 2 * wanted
    least = min(n_features, max(PILOT_FEATURES, needed))
    if n_rows < 2 * least or least > MOST_PILOT_FEATURES:
        return 0
    affordable = min(n_features // 4, n_rows // ROWS_PER_FEATURE, MOST_PILOT_FEATURES // 2)
    return max(least, affordable)
