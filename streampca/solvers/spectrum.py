"""What a solver answers."""

import math
from dataclasses import dataclass

from streampca.core.errors import AccuracyError, InputError
from streampca.core.tiles import Array
from streampca.solvers.options import FitOptions
from streampca.stats.mean import Mean

# float64 can't resolve a variance below this share of the largest, so such a variance is reported as 0.
RESOLUTION = 1e-17


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenpairs of the scatter matrix, after centring and scaling as requested."""

    mean: Mean
    scale: Array | None
    values: Array  # sums of squares along each vector, largest first
    vectors: Array  # one in each row, for the values that aren't 0 at least
    total: float  # the sum of all eigenvalues
    residuals: Array | None = None  # ‖Av − λv‖ / λ, from a solver that iterates


def unreachable(fit_options: FitOptions) -> AccuracyError:
    """Return the error for a fit that no solver can bring within the tolerance."""
    return AccuracyError(
        f"float64 can't give the smallest of these variances within --tolerance {fit_options.tolerance:g}. "
        "Ask for fewer components, or raise the tolerance."
    )


def check_total(total: float) -> float:
    """Return a sum of squares, and refuse one that has overflowed."""
    if not math.isfinite(total):
        raise InputError("The values are too large to square in float64. Rescale them.")
    return total
