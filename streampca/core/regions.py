"""Rectangular regions of an array, and grids of them."""

import math
from collections.abc import Iterator
from itertools import product
from typing import TypeVar

Region = tuple[slice, ...]
Shape = tuple[int, ...]
Item = TypeVar("Item")


def with_item(items: tuple[Item, ...], axis: int, item: Item) -> tuple[Item, ...]:
    """Return `items` with `item` inserted at position `axis`."""
    return (*items[:axis], item, *items[axis:])


def without_item(items: tuple[Item, ...], axis: int) -> tuple[Item, ...]:
    """Return `items` without the one at position `axis`."""
    return items[:axis] + items[axis + 1 :]


def whole(shape: Shape) -> Region:
    """Return the region that covers an array of this shape."""
    return tuple(slice(0, size) for size in shape)


def extent(region: Region) -> Shape:
    """Return the shape of a region."""
    return tuple(span.stop - span.start for span in region)


def narrowed(region: Region, axis: int, start: int, stop: int) -> Region:
    """Return `region` with its slice along `axis` replaced by `start:stop`."""
    return (*region[:axis], slice(start, stop), *region[axis + 1 :])


def grow(unit: Shape, shape: Shape, cells: int) -> Shape:
    """Return the shape of a box of whole units that holds up to `cells` cells, and at least one unit.

    The box grows along the last axes first, and cuts `shape` into pieces of about equal size.
    """
    box = list(map(min, unit, shape))
    for axis in reversed(range(len(box))):
        n_units = math.ceil(shape[axis] / box[axis])
        most_units = max(1, cells // math.prod(box))
        n_pieces = math.ceil(n_units / most_units)
        units_per_piece = math.ceil(n_units / n_pieces)
        box[axis] = min(shape[axis], box[axis] * units_per_piece)
    return tuple(box)


def boxes(shape: Shape, box: Shape) -> Iterator[Region]:
    """Return the regions of shape `box` that cover `shape`, in C order. Those at the edges are cut short."""
    slices_by_axis = []
    for size, step in zip(shape, box, strict=True):
        slices_by_axis.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
    return product(*slices_by_axis)


def within(outer: Region, inner: Region) -> Region:
    """Return the array's region for `inner`, which counts from the corner of `outer`."""
    return tuple(
        slice(origin.start + span.start, origin.start + span.stop)
        for origin, span in zip(outer, inner, strict=True)
    )
