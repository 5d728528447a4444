"""A small NumPy array in one step, since planning a pass would take longer than the fit."""

from typing import Any

import numpy as np

from streampca.core.tiles import Array, subtract_row
from streampca.dataset.coordinates import Annotations
from streampca.dataset.layout import Layout
from streampca.models.pca import Model
from streampca.solvers.covariance import LONGEST_TILE, Covariance
from streampca.solvers.finish import Provenance, build_model
from streampca.solvers.leading import NUMPY_FEATURES
from streampca.solvers.options import FitOptions
from streampca.solvers.qr import QR
from streampca.stats.mean import Mean
from streampca.stats.scatter import Scatter
from streampca.steps.gaps import Gaps

MOST_VALUES, MOST_FEATURES = 2**22, 256
TILE_VALUES = 2**17
# Terms of one sign and size round alike, so sums of up to LONGEST_TILE err by far more than centred ones.
ROUNDING_GROWTH = 256


def solve_at_once(data: Any, fit_options: FitOptions) -> Model | None:
    """None leaves it to a pass: for other inputs, and for gaps or variances that take more care."""
    if (
        type(data) is not np.ndarray
        or data.ndim != 2
        or data.dtype.kind not in "buif"
        or data.size > MOST_VALUES
    ):
        return None
    n_samples, n_features = data.shape
    is_plain = (fit_options.solver, fit_options.missing, fit_options.standardize) == ("auto", "error", False)
    is_tall = 0 < n_features < min(n_samples, MOST_FEATURES + 1)
    wants_all = (
        fit_options.center and not fit_options.share and fit_options.most_components(*data.shape) == n_samples
    )
    is_square = wants_all and 0 < n_samples <= n_features <= min(2 * n_samples, NUMPY_FEATURES)
    if not (is_plain and (is_tall or is_square)):
        return None
    fit_options.check_shape("the input", n_samples, n_features)
    solver, summarise = (Covariance(single=False), _uncentred) if is_tall else (QR(), _centred)
    with np.errstate(all="ignore"):
        if not (summary := summarise(data)) or not (spectrum := solver.solve(summary, fit_options)):
            return None
    provenance = Provenance(Layout((n_features,)), None, Annotations(), solver.name, 1, 0, Gaps())
    return build_model(spectrum, fit_options, provenance)


def _centred(data: Array) -> Any:
    """So few rows serve in place of their R factor."""
    from streampca.stats.factor import Factor  # loads SciPy

    origin = data[0].astype(np.float64)
    rows = subtract_row(data, origin, np.empty(data.shape))
    rows -= (offset := rows.mean(axis=0))
    return (
        Factor(Mean(len(rows), len(rows), origin, offset), rows) if np.isfinite(np.vdot(rows, rows)) else None
    )


def _uncentred(data: Array) -> Any:
    """The mean is taken off last, which saves a copy. The solver's check sees what that costs in digits."""
    n_samples, n_features = data.shape
    sums, matrix = np.zeros(n_features), np.zeros((n_features, n_features))
    for start in range(
        0, n_samples, step := min(LONGEST_TILE, max(8 * n_features, TILE_VALUES // n_features))
    ):
        tile = data[start : start + step].astype(np.float64, copy=False)
        sums += np.ones(len(tile)) @ tile
        matrix += tile.T @ tile
    if not np.isfinite(ROUNDING_GROWTH * matrix.trace()):
        return None
    mean = Mean(n_samples, n_samples, sums / n_samples, np.zeros(n_features))
    return Scatter(
        mean, matrix - np.outer(sums, mean.origin), ROUNDING_GROWTH * np.diagonal(matrix), mean.offset
    )
