"""A small NumPy array in one step, since planning a pass would take longer than the fit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.tiles import Array, subtract_row
from streampca.core.tuning import tuning
from streampca.dataset.coordinates import Annotations
from streampca.dataset.layout import Layout
from streampca.models.pca import Model
from streampca.solvers.covariance import Covariance
from streampca.solvers.finish import Provenance, build_model
from streampca.solvers.leading import NUMPY_FEATURES
from streampca.solvers.one_pass import OnePass
from streampca.solvers.options import FitOptions
from streampca.solvers.qr import QR
from streampca.stats.mean import Mean
from streampca.stats.scatter import Scatter
from streampca.steps.gaps import Gaps

if TYPE_CHECKING:
    from streampca.stats.factor import Factor

MOST_FEATURES = 256
TILE_VALUES = 2**17
# Terms of one sign and size round alike, so sums over a whole tile err by far more than centred ones.
ROUNDING_GROWTH = 256


def solve_at_once(data: Any, fit_options: FitOptions) -> Model | None:
    """Return the model of a small NumPy array, or None to leave the fit to a pass.

    A pass is needed for other inputs, and for gaps or variances that take more care.
    """
    is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.dtype.kind in "buif"
    if not is_matrix or data.size > tuning().at_once_values:
        return None
    choices = (fit_options.solver, fit_options.missing, fit_options.standardize)
    if choices != ("auto", "error", False):
        return None

    n_samples, n_features = data.shape
    is_tall = 0 < n_features < n_samples and n_features <= MOST_FEATURES
    most = fit_options.most_components(n_samples, n_features)
    wants_all = fit_options.center and not fit_options.share and most == n_samples
    is_square = wants_all and 0 < n_samples <= n_features <= min(2 * n_samples, NUMPY_FEATURES)
    if not (is_tall or is_square):
        return None
    fit_options.check_shape("the input", n_samples, n_features)

    solver: OnePass = Covariance(single=False) if is_tall else QR()
    with np.errstate(all="ignore"):
        summary = _scatter(data) if is_tall else _factor(data)
        if summary is None:
            return None
        spectrum = solver.solve(summary, fit_options)
    if spectrum is None:
        return None

    provenance = Provenance(
        layout=Layout((n_features,)),
        feature_names=None,
        annotations=Annotations(),
        solver=solver.name,
        passes=1,
        absent_chunks=0,
        gaps=Gaps(),
    )
    return build_model(spectrum, fit_options, provenance)


def _factor(data: Array) -> "Factor | None":
    """Return the centred rows, so few that they serve in place of their R factor, or None unless finite."""
    from streampca.stats.factor import Factor  # loads SciPy

    origin = data[0].astype(np.float64)
    rows = subtract_row(data, origin, np.empty(data.shape))
    offset = rows.mean(axis=0)
    rows -= offset
    if not np.isfinite(np.vdot(rows, rows)):
        return None
    return Factor(Mean(len(rows), len(rows), origin, offset), rows)


def _scatter(data: Array) -> Scatter | None:
    """Return the scatter matrix, or None unless it is finite.

    The mean is taken off last, which saves a copy. The solver's check sees what that costs in digits.
    """
    n_samples, n_features = data.shape
    sums = np.zeros(n_features)
    matrix = np.zeros((n_features, n_features))
    step = min(tuning().longest_scatter_tile, max(8 * n_features, TILE_VALUES // n_features))
    for start in range(0, n_samples, step):
        tile = data[start : start + step].astype(np.float64, copy=False)
        sums += np.ones(len(tile)) @ tile
        matrix += tile.T @ tile
    if not np.isfinite(ROUNDING_GROWTH * matrix.trace()):
        return None

    mean = Mean(n_samples, n_samples, origin=sums / n_samples, offset=np.zeros(n_features))
    return Scatter(
        mean=mean,
        matrix=matrix - np.outer(sums, mean.origin),
        magnitude=ROUNDING_GROWTH * np.diagonal(matrix),
        rounding=np.zeros(n_features),
    )
