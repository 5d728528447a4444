"""A block of vectors times XᵀX or XXᵀ, in one read of the centred and scaled data X."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array, Scratch, Tile
from streampca.stats.centring import CentredTile, Centring
from streampca.stats.moments import Columns, Moments, measure

# Gives what to multiply features by, from their moments and their positions.
Multipliers = Callable[[Moments, Array | slice], Array]


@dataclass(frozen=True)
class Images:
    """A block's product with the data, summed over some tiles."""

    block: Array  # a vector in each column

    def merge(self, other: "Images") -> "Images":
        return Images(self.block + other.block)


class ImageAccumulator:
    """Accumulates a block's images. It multiplies in the block's precision, and sums tiles in float64.

    Given the features' `factors`, it takes column tiles and computes XXᵀ @ block. Otherwise it takes row
    tiles and computes XᵀX @ block, and the caller scales the block and its images.
    """

    def __init__(self, block: Array, centring: Centring | None = None, factors: Array | None = None) -> None:
        self._block = block
        self._centring = centring
        self._factors = factors
        self._scratch = Scratch()
        self._sum: Array | None = None

    def add(self, place: int | Array, tile: Tile, weights: Array | None = None) -> None:
        assert self._centring is not None
        if self._factors is None:
            self.include(tile, self._centring, weights)
        else:
            centring = self._centring.columns(np.asarray(place))
            self.include(tile, centring, weights, self._factors[place])

    def include(
        self, tile: Tile, centring: Centring, weights: Array | None, factors: Array | None = None
    ) -> None:
        """Add the images under one tile, given the centring and the factors of that tile's features."""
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
    """Accumulates the squared lengths of the columns of X @ block, at half the work of their images.

    Given the features' `factors`, it takes column tiles and measures Xᵀ @ block.
    """

    def __init__(self, block: Array, centring: Centring, factors: Array | None = None) -> None:
        self._block = block
        self._centring = centring
        self._factors = factors
        self._scratch = Scratch()
        self._sum = np.zeros(block.shape[1])

    def add(self, place: Array, tile: Tile, weights: Array | None = None) -> None:
        if self._factors is None:
            product = self._centred(tile, self._centring, weights).times(self._block)
        else:
            centred = self._centred(tile, self._centring.columns(place), weights)
            product = centred.transposed_times(self._block) * self._factors[place, None]
        self._sum += np.einsum("ij,ij->j", product, product)

    def finish(self) -> Images:
        return Images(self._sum)

    def _centred(self, tile: Tile, centring: Centring, weights: Array | None) -> CentredTile:
        return CentredTile(tile, centring, self._block.dtype, self._scratch, weights)


@dataclass(frozen=True)
class RowSketch:
    """Exact moments, and images that are centred but not yet scaled."""

    moments: Moments
    images: Array
    mean_scores: Array  # mean @ block, or 0 without centring

    def merge(self, other: "RowSketch") -> "RowSketch":
        own_mean = self.moments.mean
        other_mean = other.moments.mean
        share = other_mean.weight / (own_mean.weight + other_mean.weight)
        distance = other.mean_scores - self.mean_scores

        # Each side is centred on its own mean, so the scatter between the means adds its images.
        images = np.outer(other_mean.value - own_mean.value, own_mean.weight * share * distance)
        images += self.images
        images += other.images
        return RowSketch(self.moments.merge(other.moments), images, self.mean_scores + share * distance)


class RowSketcher:
    """Accumulates moments and images together, in the first pass over rows.

    The mean isn't known yet, so a part is centred on the mean of its first tile, and corrected at the end.
    """

    def __init__(self, block: Array, center: bool, multipliers: Multipliers) -> None:
        self._block = block
        self._center = center
        self._multipliers = multipliers
        self._images = ImageAccumulator(block)
        self._moments: Moments | None = None

    def add(self, first_row: int, tile: Tile, weights: Array | None = None) -> None:
        moments = measure(first_row, tile, weights)
        if self._moments is None:
            centring = Centring.of(moments, self._center)
            self._centring, _ = centring.relaxed(moments, self._multipliers(moments, slice(None)))
            self._moments = moments
        else:
            self._moments = self._moments.merge(moments)
        self._images.include(tile, self._centring, weights)

    def finish(self) -> RowSketch | None:
        images = self._images.finish()
        if self._moments is None or images is None:
            return None
        if not self._center:
            return RowSketch(self._moments, images.block, np.zeros(self._block.shape[1]))

        mean = self._moments.mean
        block = self._block.astype(np.float64, copy=False)
        drift = (mean.origin - self._centring.origin) + (mean.offset - self._centring.offset)
        images.block[...] -= np.outer(drift, mean.weight * drift @ block)
        return RowSketch(self._moments, images.block, mean.value @ block)


@dataclass(frozen=True)
class ColumnSketch:
    """The moments of some features, and their share of the images."""

    moments: Columns
    images: Images

    def merge(self, other: "ColumnSketch") -> "ColumnSketch":
        return ColumnSketch(self.moments.merge(other.moments), self.images.merge(other.images))


class ColumnSketcher:
    """Accumulates moments and images together, in the first pass over columns.

    A tile holds whole columns, so its features' moments are known before it is multiplied.
    """

    def __init__(self, block: Array, center: bool, multipliers: Multipliers) -> None:
        self._center = center
        self._multipliers = multipliers
        self._images = ImageAccumulator(block)
        self._pieces: list[tuple[Array, Array]] = []

    def add(self, features: Array, tile: Tile, weights: Array | None = None) -> None:
        moments = measure(0, tile, weights)
        self._pieces.append((features, moments.as_rows()))
        factors = self._multipliers(moments, features)
        centring, _ = Centring.of(moments, self._center).relaxed(moments, factors)
        self._images.include(tile, centring, weights, factors)

    def finish(self) -> ColumnSketch | None:
        images = self._images.finish()
        return ColumnSketch(Columns(tuple(self._pieces)), images) if images else None


class LoadingAccumulator:
    """Gathers Xᵀ @ block from column tiles, before the features are scaled."""

    def __init__(self, block: Array, centring: Centring) -> None:
        self._block = block
        self._centring = centring
        self._scratch = Scratch()
        self._pieces: list[tuple[Array, Array]] = []

    def add(self, features: Array, tile: Tile, weights: Array | None = None) -> None:
        centring = self._centring.columns(features)
        centred = CentredTile(tile, centring, self._block.dtype, self._scratch, weights)
        self._pieces.append((features, centred.transposed_times(self._block).T))

    def finish(self) -> Columns:
        return Columns(tuple(self._pieces))
