"""A block of vectors times XᵀX or XXᵀ, in one read of the centred and scaled data X."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.tiles import Array, Scratch, Tile
from streampca.stats.centring import CentredTile, Centring
from streampca.stats.moments import Columns, Moments, measure

# Gives what to multiply features by, from their moments and their positions.
Multipliers = Callable[[Moments, Any], Array]


@dataclass(frozen=True)
class Images:
    block: Array  # a vector in each column

    def merge(self, other: "Images") -> "Images":
        return Images(self.block + other.block)


class ImageAccumulator:
    """Multiplies in the precision of `block`, and sums tiles in float64.

    With the features' `factors` it takes column tiles. For rows, the caller scales the block and its images.
    """

    def __init__(self, block: Array, centring: Centring | None = None, factors: Array | None = None) -> None:
        self._block, self._centring, self._factors = block, centring, factors
        self._scratch = Scratch()
        self._sum: Array | None = None

    def add(self, place: int | Array, tile: Tile, weights: Array | None = None) -> None:
        assert self._centring is not None
        if self._factors is None:
            self.include(tile, self._centring, weights)
        else:
            self.include(tile, self._centring.columns(np.asarray(place)), weights, self._factors[place])

    def include(
        self, tile: Tile, centring: Centring, weights: Array | None, factors: Array | None = None
    ) -> None:
        centred = CentredTile(tile, centring, self._block.dtype, self._scratch, weights)
        if factors is None:
            images = centred.transposed_times(centred.times(self._block))
        else:
            loadings = centred.transposed_times(self._block)
            loadings *= factors[:, None] ** 2
            images = centred.times(loadings)
        if self._sum is None:
            self._sum = images.astype(np.float64, copy=False)
        else:
            self._sum += images

    def finish(self) -> Images | None:
        return None if self._sum is None else Images(self._sum)


class SquareAccumulator:
    """The squared lengths of X @ block, or of Xᵀ @ block with `factors`: half the work of their images."""

    def __init__(self, block: Array, centring: Centring, factors: Array | None = None) -> None:
        self._block, self._centring, self._factors = block, centring, factors
        self._scratch, self._sum = Scratch(), np.zeros(block.shape[1])

    def add(self, place: Array, tile: Tile, weights: Array | None = None) -> None:
        if self._factors is None:
            product = CentredTile(tile, self._centring, self._block.dtype, self._scratch, weights).times(
                self._block
            )
        else:
            centred = CentredTile(
                tile, self._centring.columns(place), self._block.dtype, self._scratch, weights
            )
            product = centred.transposed_times(self._block) * self._factors[place, None]
        self._sum += np.einsum("ij,ij->j", product, product)

    def finish(self) -> Images:
        return Images(self._sum)


@dataclass(frozen=True)
class RowSketch:
    """Exact moments, and images that are centred but not yet scaled."""

    moments: Moments
    images: Array
    mean_scores: Array  # mean @ block, or 0 without centring

    def merge(self, other: "RowSketch") -> "RowSketch":
        own, theirs = self.moments.mean.weight, other.moments.mean.weight
        distance, share = other.mean_scores - self.mean_scores, theirs / (own + theirs)
        images = np.outer(other.moments.mean.value - self.moments.mean.value, own * share * distance)
        images += self.images
        images += other.images
        return RowSketch(self.moments.merge(other.moments), images, self.mean_scores + share * distance)


class RowSketcher:
    """The first pass over rows. The mean isn't known yet, so a part is centred on its first tile's."""

    def __init__(self, block: Array, center: bool, multipliers: Multipliers) -> None:
        self._block, self._center, self._multipliers, self._images = (
            block,
            center,
            multipliers,
            ImageAccumulator(block),
        )
        self._moments: Moments | None = None

    def add(self, first_row: int, tile: Tile, weights: Array | None = None) -> None:
        moments = measure(first_row, tile, weights)
        if self._moments is None:
            self._centring, _ = Centring.of(moments, self._center).relaxed(
                moments, self._multipliers(moments, slice(None))
            )
        self._moments = self._moments.merge(moments) if self._moments else moments
        self._images.include(tile, self._centring, weights)

    def finish(self) -> RowSketch | None:
        if not (self._moments and (images := self._images.finish())):
            return None
        if not self._center:
            return RowSketch(self._moments, images.block, np.zeros(self._block.shape[1]))
        mean, block = self._moments.mean, self._block.astype(np.float64, copy=False)
        drift = (mean.origin - self._centring.origin) + (mean.offset - self._centring.offset)
        images.block[...] -= np.outer(drift, mean.weight * drift @ block)
        return RowSketch(self._moments, images.block, mean.value @ block)


@dataclass(frozen=True)
class ColumnSketch:
    moments: Columns
    images: Images

    def merge(self, other: "ColumnSketch") -> "ColumnSketch":
        return ColumnSketch(self.moments.merge(other.moments), self.images.merge(other.images))


class ColumnSketcher:
    """The first pass over columns, where each tile holds all that its features' moments need."""

    def __init__(self, block: Array, center: bool, multipliers: Multipliers) -> None:
        self._center, self._multipliers, self._images = center, multipliers, ImageAccumulator(block)
        self._pieces: list[tuple[Array, Array]] = []

    def add(self, features: Array, tile: Tile, weights: Array | None = None) -> None:
        moments = measure(0, tile, weights)
        self._pieces.append((features, moments.as_rows()))
        factors = self._multipliers(moments, features)
        self._images.include(
            tile, Centring.of(moments, self._center).relaxed(moments, factors)[0], weights, factors
        )

    def finish(self) -> ColumnSketch | None:
        images = self._images.finish()
        return ColumnSketch(Columns(tuple(self._pieces)), images) if images else None


class LoadingAccumulator:
    """Xᵀ @ block, over column tiles, before scaling."""

    def __init__(self, block: Array, centring: Centring) -> None:
        self._block, self._centring, self._scratch = block, centring, Scratch()
        self._pieces: list[tuple[Array, Array]] = []

    def add(self, features: Array, tile: Tile, weights: Array | None = None) -> None:
        centred = CentredTile(
            tile, self._centring.columns(features), self._block.dtype, self._scratch, weights
        )
        self._pieces.append((features, centred.transposed_times(self._block).T))

    def finish(self) -> Columns:
        return Columns(tuple(self._pieces))
