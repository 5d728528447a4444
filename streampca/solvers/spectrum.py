"""What a solver is asked, and what it answers."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from streampca.core.blas import blas_threads
from streampca.core.errors import AccuracyError, InputError
from streampca.core.tiles import SINGLE_DEVIATIONS, Array
from streampca.passes.parts import Accumulator
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.stats.mean import Mean
from streampca.stats.moments import Moments
from streampca.steps.gaps import MISSING_CHOICES
from streampca.steps.preparation import Preparation

SOLVERS = ("auto", "covariance", "qr", "gram", "krylov")
DEFAULT_TOLERANCE = 1e-6
TOLERANCE_RANGE = (1e-12, 0.1)
# float64 can't resolve a variance below this share of the largest, so such a variance is reported as 0.
RESOLUTION = 1e-17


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

    def check_weight(self, weight: float) -> None:
        if self.ddof and weight < 2:
            raise InputError(
                f"The sample weights add up to {weight:g}, but count as repeats, of which a variance "
                "needs 2 or more. Pass --ddof 0, which makes their scale irrelevant."
            )

    def count_kept(self, values: Array, total: float) -> int:
        """How many of the leading `values` to keep: for a share, the fewest that reach it."""
        if not self.share or self.share == 1:
            return len(values)
        return min(len(values), 1 + int(np.searchsorted(np.cumsum(values), self.share * total * (1 - 1e-12))))

    def scale(self, squares: Array, weight: float) -> Array | None:
        """The standard deviations to divide by, from centred sums of squares. A constant feature's is 1."""
        if not self.standardize:
            return None
        return np.sqrt(np.where(squares > 0, squares / (weight - self.ddof), 1))

    def factors(self, squares: Array, weight: float, features: Any = slice(None)) -> Array | None:
        """What to multiply these features by, to standardise and weigh them."""
        scale = self.scale(squares, weight)
        if self.weights is None:
            return None if scale is None else 1 / scale
        return np.sqrt(self.weights[features]) / (1 if scale is None else scale)

    def squares(self, moments: Moments) -> Array:
        """Each feature's sum of squares, centred or not."""
        return moments.squares + (0 if self.center else moments.mean.weight * moments.mean.value**2)

    def multipliers(self, moments: Moments, features: Any = slice(None)) -> Array:
        """The factors, with 0 to keep rounding out of the features that add nothing."""
        factors = self.factors(moments.squares, moments.mean.weight, features)
        return (self.squares(moments) > 0) * (1.0 if factors is None else factors)

    def suits_single(self, moments: Moments) -> bool:
        """Whether products of these features stay within float32's range."""
        if moments.mean.weight != moments.mean.count:  # rounding follows the weights of single rows
            return False
        sizes = np.sqrt(np.concatenate([self.squares(moments), moments.squares]) / moments.mean.weight)
        low, high = SINGLE_DEVIATIONS
        return bool(
            ((sizes == 0) | (low < sizes)).all() and (sizes.max() + np.abs(moments.mean.value).max() < high)
        )


@dataclass(frozen=True)
class Problem:
    """A request on one data set."""

    passes: Passes
    fit_options: FitOptions
    preparation: Preparation
    tried: set[Any] = field(default_factory=set)  # the solvers whose work has been done

    @property
    def n_samples(self) -> int:
        """As far as is known: a pass over rows drops incomplete ones as it goes."""
        rows = self.preparation.gaps.complete_rows
        return self.passes.source.n_samples if rows is None else len(rows)

    @property
    def n_features(self) -> int:
        """Without the masked ones."""
        gaps = self.preparation.gaps
        return self.passes.source.layout.n_features if gaps.present is None else len(gaps.features)

    @property
    def total_weight(self) -> float:
        """For a pass over columns."""
        weights = self.preparation.column_weights
        return self.n_samples if weights is None else float(weights.sum())

    @property
    def most_components(self) -> int:
        return self.fit_options.most_components(self.n_samples, self.n_features)

    def reduce(self, label: str, cost: Cost, start: Callable[[], Accumulator[Any]]) -> Any:
        if (summary := self.passes.reduce(label, cost, start, self.preparation)) is None:
            self.check_count(0)
        return summary

    def check_count(self, count: int, weight: float = math.inf) -> None:
        label = f"{self.passes.source.label} (without what is missing)"
        self.fit_options.check_shape(label, count, self.n_features)
        self.fit_options.check_weight(weight)

    @contextmanager
    def solving(self) -> Iterator[None]:
        """For arithmetic between passes, which may use every thread, and checks for overflow itself."""
        with (
            blas_threads(self.passes.executor.resources.threads),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            yield


@dataclass(frozen=True)
class Spectrum:
    """Leading eigenpairs of the scatter matrix, after centring and scaling as requested."""

    mean: Mean
    scale: Array | None
    values: Array  # sums of squares along each vector, largest first
    vectors: Array  # one in each row, for the values that aren't 0 at least
    total: float  # the sum of all eigenvalues
    residuals: Array | None = None  # ‖Av − λv‖ / λ, from a solver that iterates


def check_choice(option: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{option} is {value!r}, but must be one of {', '.join(map(str, choices))}.")


def unreachable(fit_options: FitOptions) -> AccuracyError:
    return AccuracyError(
        f"float64 can't give the smallest of these variances within --tolerance {fit_options.tolerance:g}. "
        "Ask for fewer components, or raise the tolerance."
    )


def check_total(total: float) -> float:
    if not math.isfinite(total):
        raise InputError("The values are too large to square in float64. Rescale them.")
    return total
