"""What a solver is asked, and what it answers."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from streampca.blocks import Array
from streampca.errors import InputError
from streampca.missing import MISSING_CHOICES
from streampca.summaries.mean import Mean

DEFAULT_TOLERANCE = 1e-6
TOLERANCE_RANGE = (1e-12, 0.1)
# float64 can't resolve a variance below this share of the largest, so such a variance is reported as 0.
RESOLUTION = 1e-17


@dataclass(frozen=True)
class Request:
    """The options of a fit. `n_components` is a count, a share of the variance, or None for all."""

    n_components: int | float | None = None
    solver: str = "auto"
    tolerance: float = DEFAULT_TOLERANCE
    center: bool = True
    standardize: bool = False
    whiten: bool = False
    ddof: int = 1
    missing: str = "error"

    def __post_init__(self) -> None:
        wanted = self.n_components
        is_count = isinstance(wanted, Integral) and not isinstance(wanted, bool) and int(wanted) >= 1
        is_share = isinstance(wanted, Real) and not isinstance(wanted, Integral) and 0 < float(wanted) <= 1
        if not (wanted is None or is_count or is_share):
            raise InputError(
                f"k is {wanted!r}, but must be a whole number from 1 up, "
                "or a share of the variance such as 0.95."
            )
        check_choice("--solver", self.solver, ("auto", "covariance", "qr"))
        check_choice("--missing", self.missing, MISSING_CHOICES)
        check_choice("--ddof", self.ddof, (0, 1))
        low, high = TOLERANCE_RANGE
        if not low <= self.tolerance <= high:
            raise InputError(f"--tolerance is {self.tolerance}, but must be from {low} to {high}.")

    @property
    def share(self) -> float | None:
        return (
            None
            if self.n_components is None or isinstance(self.n_components, Integral)
            else float(self.n_components)
        )

    def most_components(self, n_samples: int, n_features: int) -> int:
        """How many eigenvalues it takes to answer this request."""
        return int(self.n_components) if self.n_components and not self.share else min(n_samples, n_features)

    def check_shape(self, label: str, n_samples: int, n_features: int) -> None:
        if n_samples < 2:
            rows = "1 row" if n_samples else "0 rows"
            raise InputError(f"{label} has {rows} to fit on, but a variance needs 2 or more.")
        if self.most_components(n_samples, n_features) > min(n_samples, n_features):
            raise InputError(
                f"k is {self.n_components}, but {label} has {n_samples} samples and {n_features} features. "
                f"Choose k up to {min(n_samples, n_features)}."
            )

    def count_kept(self, values: Array, total: float) -> int:
        """How many of the leading `values` to keep: for a share, the fewest that reach it."""
        if not self.share or self.share == 1:
            return len(values)
        return min(len(values), 1 + int(np.searchsorted(np.cumsum(values), self.share * total * (1 - 1e-12))))

    def scale(self, squares: Array, count: int) -> Array | None:
        """What to divide features by, from their centred sums of squares. A constant one stays as it is."""
        if not self.standardize:
            return None
        return np.sqrt(np.where(squares > 0, squares / (count - self.ddof), 1))


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenpairs of the scatter matrix, after centring and scaling as requested."""

    mean: Mean
    scale: Array | None
    values: Array  # sums of squares along each vector, largest first
    vectors: Array  # one in each row
    total: float  # the sum of all eigenvalues


def check_choice(option: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{option} is {value!r}, but must be one of {', '.join(map(str, choices))}.")


def check_total(total: float) -> float:
    if not math.isfinite(total):
        raise InputError("The values are too large to square in float64. Rescale them.")
    return total
