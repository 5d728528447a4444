"""The options of a fit."""

from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.steps.gaps import MISSING_CHOICES
from streampca.steps.scaling import Scaling

SOLVERS = ("auto", "covariance", "qr", "gram", "krylov")
DEFAULT_TOLERANCE = 1e-6
TOLERANCE_RANGE = (1e-12, 0.1)
SHARE_ROUNDING = 1e-12  # a share of the variance counts as reached within this relative error


@dataclass(frozen=True, eq=False)
class FitOptions:
    """The options of a fit. `n_components` is a count, a share of the variance, or None for all."""

    n_components: int | float | None = None
    solver: str = "auto"
    tolerance: float = DEFAULT_TOLERANCE
    center: bool = True
    standardize: bool = False
    whiten: bool = False
    ddof: int = 1
    missing: str = "error"
    max_passes: int = field(default=200, compare=False)  # it changes no result
    weights: Array | None = None  # of the features, flat

    def __post_init__(self) -> None:
        wanted = self.n_components
        is_count = isinstance(wanted, Integral) and not isinstance(wanted, bool) and int(wanted) >= 1
        is_share = isinstance(wanted, Real) and not isinstance(wanted, Integral) and 0 < float(wanted) <= 1
        if not (wanted is None or is_count or is_share):
            raise InputError(
                f"k is {wanted!r}, but must be a whole number from 1 up, "
                "or a share of the variance such as 0.95."
            )
        check_choice("--solver", self.solver, SOLVERS)
        check_choice("--missing", self.missing, MISSING_CHOICES)
        check_choice("--ddof", self.ddof, (0, 1))
        if not isinstance(self.max_passes, Integral) or self.max_passes < 2:
            raise InputError(f"--max-passes is {self.max_passes!r}, but must be a whole number, 2 or more.")
        low, high = TOLERANCE_RANGE
        if not low <= self.tolerance <= high:
            raise InputError(f"--tolerance is {self.tolerance}, but must be from {low} to {high}.")

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.center, self.standardize, self.ddof, self.weights)

    @property
    def share(self) -> float | None:
        """Return the share of the variance to keep, or None unless `n_components` is a share."""
        if self.n_components is None or isinstance(self.n_components, Integral):
            return None
        return float(self.n_components)

    def most_components(self, n_samples: int, n_features: int) -> int:
        """Return how many eigenvalues the fit may need."""
        if self.n_components and not self.share:
            return int(self.n_components)
        return min(n_samples, n_features)

    def check_shape(self, label: str, n_samples: int, n_features: int) -> None:
        """Refuse data with too few samples or features for this fit."""
        if n_samples < 2:
            rows = "1 row" if n_samples else "0 rows"
            raise InputError(f"{label} has {rows} to fit on, but a variance needs 2 or more.")
        if self.most_components(n_samples, n_features) > min(n_samples, n_features):
            raise InputError(
                f"k is {self.n_components}, but {label} has {n_samples} samples and {n_features} features. "
                f"Choose k up to {min(n_samples, n_features)}."
            )

    def check_weight(self, weight: float) -> None:
        """Refuse sample weights whose sum leaves no degree of freedom."""
        if self.ddof and weight < 2:
            raise InputError(
                f"The sample weights add up to {weight:g}, but count as repeats, of which a variance "
                "needs 2 or more. Pass --ddof 0, which makes their scale irrelevant."
            )

    def count_kept(self, values: Array, total: float) -> int:
        """Return how many of the leading `values` to keep: for a share, the fewest that reach it."""
        if not self.share or self.share == 1:
            return len(values)
        target = self.share * total * (1 - SHARE_ROUNDING)
        last = int(np.searchsorted(np.cumsum(values), target))
        return min(len(values), last + 1)


def check_choice(option: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuse a value of `option` that is not among its `choices`."""
    if value not in choices:
        raise InputError(f"{option} is {value!r}, but must be one of {', '.join(map(str, choices))}.")
