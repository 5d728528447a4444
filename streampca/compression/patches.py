"""Cutting rows into patches that share one small basis, which suits smooth fields of any size."""

import math
from dataclasses import dataclass
from itertools import chain

import numpy as np

from streampca.core.regions import Shape, whole
from streampca.core.tiles import Array

PATCH_VALUES = (32, 128, 512)  # the sizes of patch to try
LEAST_PATCH_VALUES = 4
LEAST_PATCHES_PER_ROW = 4


@dataclass(frozen=True)
class Patches:
    """A grid of patches of the shape `patch`, which covers a row of the shape `shape`."""

    shape: Shape
    patch: Shape

    @property
    def grid(self) -> Shape:
        """The number of patches along each axis."""
        return tuple(math.ceil(size / side) for size, side in zip(self.shape, self.patch, strict=True))

    @property
    def count(self) -> int:
        """The number of patches in one row."""
        return math.prod(self.grid)

    def cut(self, rows: Array) -> Array:
        """Return a flat row for each patch of `rows`. Patches at the far edges repeat the last values."""
        values = rows.reshape(len(rows), *self.shape)
        padding = [(0, -size % side) for size, side in zip(self.shape, self.patch, strict=True)]
        if any(after for _, after in padding):
            values = np.pad(values, [(0, 0), *padding], "edge")

        # Each axis becomes two: the position in the grid, and the position in the patch.
        split_shape = chain.from_iterable(zip(self.grid, self.patch, strict=True))
        values = values.reshape(len(rows), *split_shape)
        grid_axes = range(1, values.ndim, 2)
        patch_axes = range(2, values.ndim, 2)
        return values.transpose((0, *grid_axes, *patch_axes)).reshape(len(rows) * self.count, -1)

    def join(self, patches: Array) -> Array:
        """Return the flat rows, in float64, that `cut` turns into `patches`."""
        n_axes = len(self.shape)
        n_rows = len(patches) // self.count
        values = patches.reshape(n_rows, *self.grid, *self.patch)

        # Each axis of the grid goes just before the same axis of the patch.
        order = [0]
        for grid_axis in range(1, n_axes + 1):
            order += [grid_axis, grid_axis + n_axes]
        values = values.transpose(order).astype(np.float64, order="C")

        padded_shape = (cells * side for cells, side in zip(self.grid, self.patch, strict=True))
        unpadded = (slice(None), *whole(self.shape))
        return values.reshape(n_rows, *padded_shape)[unpadded].reshape(n_rows, -1)


def patch_shapes(shape: Shape) -> list[Shape]:
    """Return the shapes of patch that are worth trying on rows of this shape."""
    distinct = dict.fromkeys(_patch_shape(shape, n_values) for n_values in PATCH_VALUES)
    most_values = math.prod(shape) / LEAST_PATCHES_PER_ROW
    return [patch for patch in distinct if LEAST_PATCH_VALUES <= math.prod(patch) <= most_values]


def _patch_shape(shape: Shape, n_values: int) -> Shape:
    """Return a patch of about `n_values` values, about equally long on each of the last three axes."""
    patch = [1] * len(shape)
    # Short axes go first, so that the longer ones can make up for them.
    axes = sorted(range(len(shape))[-3:], key=lambda axis: shape[axis])
    for n_done, axis in enumerate(axes):
        n_left = len(axes) - n_done
        ideal = max(1, round((n_values / math.prod(patch)) ** (1 / n_left)))
        patch[axis] = _patch_side(shape[axis], ideal)
    return tuple(patch)


def _patch_side(length: int, ideal: int) -> int:
    """Return the side near `ideal` that leaves the least padding on an axis of this length."""
    shortest = max(1, 3 * ideal // 4)
    longest = min(length, 4 * ideal // 3)
    sides = range(shortest, longest + 1)
    return min(sides, key=lambda side: (-length % side, abs(side - ideal)), default=length)
