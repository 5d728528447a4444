"""Mean and scatter matrix: the summary of the covariance solver."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import SINGLE_ROUNDING, Array
from streampca.stats.mean import Mean
from streampca.stats.products import Multiplier, Products

# Tiles whose centring is applied together, in one matrix product.
PENDING_TILES = 32
# float32 is not worth trying with less room than this, relative to one tile.
USUAL_TILE_ERROR = 2 * SINGLE_ROUNDING
# In one tile, some feature's error is by chance this much above the usual. More tiles even that out.
CHANCE = 2.5
# The matrix is centred this many rows at a time, to need no second matrix.
STRIP_ROWS = 128


@dataclass(frozen=True)
class Scatter:
    """The mean and the scatter matrix of some rows, with what is known of their rounding error."""

    mean: Mean
    matrix: Array  # Σ (x − mean)(x − mean)ᵀ
    magnitude: Array  # each feature's sum of squares before centring, which bounds float64's rounding
    rounding: Array  # the measured error of float32 products, squared, for each feature

    def merge(self, other: "Scatter") -> "Scatter":
        mean, between = self.mean.merge(other.mean)
        matrix = np.outer(between, between)
        matrix += self.matrix
        matrix += other.matrix
        magnitude = self.magnitude + other.magnitude + between**2
        return Scatter(mean, matrix, magnitude, self.rounding + other.rounding)


class ScatterSum:
    """A Scatter that grows in place, by one tile's Products at a time."""

    def __init__(self, n_features: int) -> None:
        self.mean: Mean | None = None
        self.matrix = np.zeros((n_features, n_features))
        self.magnitude = np.zeros(n_features)
        self.rounding = np.zeros(n_features)
        # Centring is pending for some tiles, each of which has one row in each list.
        self._between: list[Array] = []  # their outer products are still to be added
        self._within: list[Array] = []  # and theirs to be subtracted

    def include(self, products: Products) -> None:
        """Add one tile's products to the sum."""
        mean = Mean(products.count, products.weight, products.shift, products.sums / products.weight)
        if self.mean is None:
            self.mean = mean
            between = np.zeros_like(mean.offset)
        else:
            self.mean, between = self.mean.merge(mean)

        # In float32, `squares` is more accurate than the diagonal of `cross`.
        diagonal = self.matrix.diagonal() + products.squares
        self.matrix += products.cross
        np.fill_diagonal(self.matrix, diagonal)
        self.magnitude += products.squares + between**2
        self.rounding += products.rounding

        self._between.append(between)
        self._within.append(mean.offset * mean.weight**0.5)
        if len(self._between) == PENDING_TILES:
            self._centre()

    def value(self) -> Scatter | None:
        """Return the sum so far, or None if it is empty. It shares its arrays with this object."""
        self._centre()
        return Scatter(self.mean, self.matrix, self.magnitude, self.rounding) if self.mean else None

    def _centre(self) -> None:
        """Apply the pending tiles' centring to the matrix."""
        if not self._between:
            return
        left = np.stack(self._between + self._within, axis=1)
        right = np.stack(self._between + [-row for row in self._within])
        for start in range(0, len(left), STRIP_ROWS):
            strip = slice(start, start + STRIP_ROWS)
            self.matrix[strip] += left[strip] @ right
        self._between = []
        self._within = []


class ScatterAccumulator:
    """Summarises a part, with float32 products while their measured error stays within an allowance.

    `allow` gives that from the first tile: after n rows, a feature's relative error may be allowance / √n.
    """

    def __init__(self, n_features: int, allow: Callable[[Array], float] | None = None) -> None:
        self._sum = ScatterSum(n_features)
        self._multiplier = Multiplier()
        self._allow = allow
        self._allowance = 0.0
        self._count = 0

    def add(self, first_row: int, tile: Array, weights: Array | None = None) -> None:
        is_first_tile = self._count == 0
        is_bytes = tile.dtype.itemsize <= 1  # those multiply exactly
        if self._allow and is_first_tile and weights is None and not is_bytes:
            self._allowance = self._allow(tile)
        self._count += len(tile)

        if self._allowance > USUAL_TILE_ERROR * len(tile) ** 0.5:
            products = self._multiplier.in_single(first_row, tile)
            if self._is_within_allowance(products):
                self._sum.include(products)
                return
            self._allowance = 0  # the rest of the part runs in float64
        self._sum.include(self._multiplier.in_double(first_row, tile, weights))

    def finish(self) -> Scatter | None:
        return self._sum.value()

    def _is_within_allowance(self, products: Products) -> bool:
        """Tell whether the sum's error would stay within the allowance with `products` added."""
        errors = np.sqrt(self._count * (self._sum.rounding + products.rounding))
        allowed = self._allowance * (self._sum.magnitude + products.squares)
        chance = 1 + CHANCE * (products.count / self._count) ** 0.5
        return bool(errors.sum() <= allowed.sum() and np.all(errors <= chance * allowed))
