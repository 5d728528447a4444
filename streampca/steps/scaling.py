"""Centring, standardising and weighing the features, which a solver applies to its sums."""

from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import SINGLE_DEVIATIONS, Array
from streampca.stats.moments import Moments

EVERY_FEATURE = slice(None)


@dataclass(frozen=True, eq=False)
class Scaling:
    """How the features are scaled before their components are found."""

    center: bool
    standardize: bool
    ddof: int
    weights: Array | None  # of the features, flat

    def scale(self, squares: Array, weight: float) -> Array | None:
        """Return the standard deviations to divide by, or None unless the features are standardised.

        `squares` are the centred sums of squares. A constant feature's scale is 1.
        """
        if not self.standardize:
            return None
        return np.sqrt(np.where(squares > 0, squares / (weight - self.ddof), 1))

    def factors(self, squares: Array, weight: float, features: Array | slice = EVERY_FEATURE) -> Array | None:
        """Return what to multiply these features by, to standardise and weigh them, or None for nothing."""
        scale = self.scale(squares, weight)
        if self.weights is None:
            return None if scale is None else 1 / scale
        return np.sqrt(self.weights[features]) / (1 if scale is None else scale)

    def squares(self, moments: Moments) -> Array:
        """Return each feature's sum of squares, about its mean only if the fit centres."""
        return moments.squares + (0 if self.center else moments.mean.weight * moments.mean.value**2)

    def multipliers(self, moments: Moments, features: Array | slice = EVERY_FEATURE) -> Array:
        """Return the factors, with 0 for the features that add nothing, to keep rounding out of them."""
        factors = self.factors(moments.squares, moments.mean.weight, features)
        is_live = self.squares(moments) > 0
        return is_live * (1.0 if factors is None else factors)

    def suits_single(self, moments: Moments) -> bool:
        """Tell whether products of these features stay within float32's range."""
        if moments.mean.weight != moments.mean.count:  # rounding follows the weights of single rows
            return False
        sizes = np.sqrt(np.concatenate([self.squares(moments), moments.squares]) / moments.mean.weight)
        low, high = SINGLE_DEVIATIONS
        may_underflow = not ((sizes == 0) | (low < sizes)).all()
        if may_underflow:
            return False
        return bool(sizes.max() + np.abs(moments.mean.value).max() < high)
