"""Mean and scatter matrix: the summary of the covariance solver."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streampca.blocks import Array
from streampca.summaries.mean import Mean
from streampca.summaries.products import Multiplier, Products

# Tiles whose centring is applied together, in one matrix product.
PENDING_TILES = 32


@dataclass(frozen=True)
class Scatter:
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
        self._between: list[Array] = []
        self._within: list[Array] = []

    def include(self, products: Products) -> None:
        mean = Mean(products.count, products.shift, products.sums / products.count)
        self.mean, between = self.mean.merge(mean) if self.mean else (mean, np.zeros_like(mean.offset))
        diagonal = self.matrix.diagonal() + products.squares
        self.matrix += products.cross
        np.fill_diagonal(self.matrix, diagonal)
        self.magnitude += products.squares + between**2
        self.rounding += products.rounding
        self._between.append(between)
        self._within.append(mean.offset * mean.count**0.5)
        if len(self._between) == PENDING_TILES:
            self._centre()

    def value(self) -> Scatter | None:
        """The sum so far. It shares its matrix with this object."""
        self._centre()
        return Scatter(self.mean, self.matrix, self.magnitude, self.rounding) if self.mean else None

    def _centre(self) -> None:
        if not self._between:
            return
        left = np.stack(self._between + self._within, axis=1)
        right = np.stack(self._between + [-row for row in self._within])
        for start in range(0, len(left), 128):  # in strips, to need no second matrix
            self.matrix[start : start + 128] += left[start : start + 128] @ right
        self._between, self._within = [], []


class ScatterAccumulator:
    """Summarises a part. `suits_single` judges from the first tile whether to use float32 products."""

    def __init__(self, n_features: int, suits_single: Callable[[Array], bool] | None = None) -> None:
        self._sum = ScatterSum(n_features)
        self._multiplier = Multiplier()
        self._suits_single = suits_single
        self._multiply = self._multiplier.in_double

    def add(self, first_row: int, tile: Array) -> None:
        if self._sum.mean is None and self._suits_single and self._suits_single(tile):
            self._multiply = self._multiplier.in_single
        self._sum.include(self._multiply(first_row, tile))

    def finish(self) -> Scatter | None:
        return self._sum.value()
