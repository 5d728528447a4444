"""Products with a centred tile. Sparse ones stay sparse, since their mean is taken off the result."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.tiles import Array, Scratch, Tile, float_type, is_sparse, subtract_row, with_entries
from streampca.stats.moments import Moments

# Centring after a product, rather than before it, may multiply the rounding error by at most this.
MOST_GROWTH = 4


@dataclass(frozen=True)
class Centring:
    """The point `origin + offset`, to be subtracted from every sample."""

    origin: Array
    offset: Array
    heavy: Array  # the features where that must happen before multiplying

    @classmethod
    def of(cls, moments: Moments, center: bool) -> "Centring":
        """Return the mean as the point to subtract, or zero if `center` is false."""
        if center:
            return cls(moments.mean.origin, moments.mean.offset, moments.heavy)
        zeros = np.zeros(len(moments.squares))
        return cls(zeros, zeros, zeros > 0)

    def relaxed(self, moments: Moments, weights: Array) -> tuple["Centring", float]:
        """Return the centring to use in float32, and the factor by which it makes rounding grow.

        If the means are small beside the spread, nothing is subtracted before multiplying.
        """
        mean_squares = moments.mean.weight * np.sum(((self.origin + self.offset) * weights) ** 2)
        spread = np.sum(moments.squares * weights**2)
        if self.heavy.any() and mean_squares < (MOST_GROWTH**2 - 1) * spread:
            growth = math.sqrt(1 + mean_squares / spread)
            return replace(self, heavy=np.zeros_like(self.heavy)), growth
        return self, 1

    def columns(self, features: Array) -> "Centring":
        """Return the centring of only these features."""
        return Centring(self.origin[features], self.offset[features], self.heavy[features])


class CentredTile:
    """X = √weights · (tile − centring), as an operator on blocks with a vector in each column."""

    def __init__(
        self,
        tile: Tile,
        centring: Centring,
        precision: np.dtype[Any],
        scratch: Scratch,
        weights: Array | None,
    ) -> None:
        self._roots = None if weights is None else np.sqrt(weights[:, None]).astype(precision)
        # The heavy features of a sparse tile are centred first, in a dense copy.
        self._heavy = np.flatnonzero(centring.heavy if is_sparse(tile) else ())

        rest = centring.origin + centring.offset  # what is left to take off each product
        if is_sparse(tile):
            if len(self._heavy):
                self._dense = _centred_columns(tile, centring, self._heavy).astype(precision, copy=False)
                rest[self._heavy] = 0
            if tile.dtype != precision:
                tile = with_entries(tile, tile.data.astype(precision))
        elif tile.dtype != precision or centring.heavy.any():
            shift = rest.astype(np.result_type(precision, float_type(tile.dtype)))
            tile = subtract_row(tile, shift, scratch.like(tile, precision))
            rest = (centring.origin - shift) + centring.offset
        self._tile = tile
        self._rest = rest.astype(precision)

    def times(self, block: Array) -> Array:
        """Return X @ block."""
        light = block
        if len(self._heavy):
            light = block.copy()
            light[self._heavy] = 0
        product = self._tile @ light
        product -= self._rest @ block
        if len(self._heavy):
            product += self._dense @ block[self._heavy]
        return product if self._roots is None else product * self._roots

    def transposed_times(self, block: Array) -> Array:
        """Return Xᵀ @ block."""
        block = block if self._roots is None else block * self._roots
        sums = np.ones(len(block), block.dtype) @ block
        if not is_sparse(self._tile):
            product = block.T @ self._tile  # BLAS is faster with the long side last
            product -= np.outer(sums, self._rest)
            return product.T
        product = self._tile.T @ block
        product -= np.outer(self._rest, sums)
        if len(self._heavy):
            product[self._heavy] = self._dense.T @ block
        return product


def _centred_columns(tile: Tile, centring: Centring, features: Array) -> Array:
    """Return some columns of a sparse tile, dense and centred, in float64."""
    stored = tile[:, features].toarray()
    centred = subtract_row(stored, centring.origin[features], np.empty(stored.shape))
    centred -= centring.offset[features]
    return centred
