"""Cutting rows into patches that share one small basis, which suits smooth fields of any size."""

import math
from dataclasses import dataclass

import numpy as np

from streampca.core.regions import Shape, whole
from streampca.core.tiles import Array

PATCH_VALUES = (32, 128, 512)


@dataclass(frozen=True)
class Patches:
    shape: Shape  # of a row
    patch: Shape

    @property
    def grid(self) -> Shape:
        return tuple(math.ceil(size / step) for size, step in zip(self.shape, self.patch, strict=True))

    @property
    def count(self) -> int:
        """In one row."""
        return math.prod(self.grid)

    def cut(self, rows: Array) -> Array:
        """A row for each patch. Those at the far edges repeat the last values."""
        padding = [(0, -size % step) for size, step in zip(self.shape, self.patch, strict=True)]
        values = rows.reshape(len(rows), *self.shape)
        values = np.pad(values, [(0, 0), *padding], "edge") if any(map(sum, padding)) else values
        values = values.reshape(
            len(rows), *(each for pair in zip(self.grid, self.patch, strict=True) for each in pair)
        )
        order = (0, *range(1, values.ndim, 2), *range(2, values.ndim, 2))
        return values.transpose(order).reshape(len(rows) * self.count, -1)

    def join(self, patches: Array) -> Array:
        """The rows, in float64."""
        rank, count = len(self.shape), len(patches) // self.count
        order = (0, *(1 + axis + rank * inner for axis in range(rank) for inner in (0, 1)))
        values = (
            patches.reshape(count, *self.grid, *self.patch).transpose(order).astype(np.float64, order="C")
        )
        padded = (cells * step for cells, step in zip(self.grid, self.patch, strict=True))
        return values.reshape(count, *padded)[(slice(None), *whole(self.shape))].reshape(count, -1)


def patch_shapes(shape: Shape) -> list[Shape]:
    """About as long on each of the last three axes, and leaving little padding."""
    found = []
    for values in PATCH_VALUES:
        patch, axes = [1] * len(shape), sorted(range(len(shape))[-3:], key=shape.__getitem__)
        for done, axis in enumerate(axes):
            side = max(1, round((values / math.prod(patch)) ** (1 / (len(axes) - done))))
            near = range(max(1, 3 * side // 4), min(shape[axis], 4 * side // 3) + 1) or [shape[axis]]
            patch[axis] = min(near, key=lambda step: (-shape[axis] % step, abs(step - side)))
        found.append(tuple(patch))
    return [each for each in dict.fromkeys(found) if 4 <= math.prod(each) <= math.prod(shape) / 4]
