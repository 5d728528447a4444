"""A small NumPy array as one tile, since planning a pass would take longer than the fit."""

from contextlib import suppress
from typing import Any

import numpy as np

from streampca.coordinates import Annotations
from streampca.errors import BadCellError
from streampca.layout import Layout
from streampca.missing import Gaps
from streampca.model import Model
from streampca.solvers.covariance import Covariance
from streampca.solvers.finish import Provenance, build_model
from streampca.solvers.spectrum import Request

MOST_VALUES, MOST_FEATURES = 2**21, 256
TILE_VALUES = 2**16


def solve_at_once(data: Any, request: Request) -> Model | None:
    """None leaves it to a pass: for other inputs, and for gaps or variances that take more care."""
    if (
        type(data) is not np.ndarray
        or data.ndim != 2
        or data.dtype.kind not in "buif"
        or request.solver != "auto"
    ):
        return None
    n_samples, n_features = data.shape
    if (
        not 0 < n_features < min(n_samples, MOST_FEATURES + 1)
        or data.size > MOST_VALUES
        or request.missing != "error"
    ):
        return None
    request.check_shape("the input", n_samples, n_features)
    solver = Covariance(single=False)
    accumulator, step = (
        solver.start(request, n_samples, n_features)(),
        max(4 * n_features, TILE_VALUES // n_features),
    )
    with np.errstate(all="ignore"), suppress(BadCellError):
        for start in range(0, n_samples, step):
            accumulator.add(start, data[start : start + step])
        if (scatter := accumulator.finish()) and (spectrum := solver.solve(scatter, request)):
            return build_model(
                spectrum,
                request,
                Provenance(Layout((n_features,)), None, Annotations(), solver.name, 1, 0, Gaps()),
            )
    return None
