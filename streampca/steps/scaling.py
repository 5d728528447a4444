"""Centring, standardising and weighing the features, which a solver applies to its sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.tiles import SINGLE_DEVIATIONS, Array
from streampca.stats.moments import Moments


@dataclass(frozen=True, eq=False)
class Scaling:
    """How the features are scaled before their components are found."""

    center: bool
    standardize: bool
    ddof: int
    weights: Array | None  # of the features, flat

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
