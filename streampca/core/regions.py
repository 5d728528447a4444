"""Rectangular regions of an array, and grids of them."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

Region = tuple[slice, ...]
Shape = tuple[int, ...]


def with_item(items: tuple[Any, ...], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis:])


def without_item(items: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    return items[:axis] + items[axis + 1 :]


def whole(shape: Shape) -> Region:
    return tuple(slice(0, size) for size in shape)


def extent(region: Region) -> Shape:
    return tuple(span.stop - span.start for span in region)


def narrowed(region: Region, axis: int, start: int, stop: int) -> Region:
    return (*region[:axis], slice(start, stop), *region[axis + 1 :])


def grow(unit: Shape, shape: Shape, cells: int) -> Shape:
    """The box of whole units, up to `cells` in size, that is longest on the last axes and divides evenly."""
    box = list(map(min, unit, shape))
    for axis in reversed(range(len(box))):
        units = math.ceil(shape[axis] / box[axis])
        pieces = math.ceil(units / max(1, cells // math.prod(box)))
        box[axis] = min(shape[axis], box[axis] * math.ceil(units / pieces))
    return tuple(box)


def boxes(shape: Shape, box: Shape) -> Iterator[Region]:
    """The regions that cover `shape`, in C order."""
    return product(
        *(
            [slice(start, min(start + step, size)) for start in range(0, size, step)]
            for size, step in zip(shape, box, strict=True)
        )
    )


def within(outer: Region, inner: Region) -> Region:
    """`inner`, which counts from the corner of `outer`, counted from the corner of the array."""
    return tuple(
        slice(origin.start + span.start, origin.start + span.stop)
        for origin, span in zip(outer, inner, strict=True)
    )
