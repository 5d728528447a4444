"""Cutting a source into parts, and what one part's task does."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np

from streampca.core.regions import Shape, boxes, extent, grow
from streampca.core.tiles import Tile, is_sparse
from streampca.dataset.source import Source
from streampca.dataset.stored_array import Span
from streampca.passes.checkpoints import Outcome
from streampca.passes.graph import Report, Work
from streampca.passes.planner import Cost, Sizes
from streampca.passes.tiling import ColumnTiles, RowTiles
from streampca.steps.preparation import Preparation, Preparer

# A block of vectors longer than this no longer fits in a core's cache.
CACHED_LENGTH = 4096


# A dataclass whose `merge(other)` adds the next part's result. It changes neither: tasks may run twice.
Result = TypeVar("Result", covariant=True)


class Accumulator(Protocol[Result]):
    def add(self, place: Any, tile: Tile, /) -> None:
        """Take the next tile of a part, which is read-only and may be in any real dtype.

        `place` is its first row or, in a pass over columns, an array of its features' positions.
        """

    def finish(self) -> Result | None: ...


def cut_parts(source: Source, cost: Cost, sizes: Sizes) -> list[Work]:
    """Each one's argument is its number, with its first row or its box of features."""
    if not cost.by_columns:
        return [
            Work((number, first), list(source.spans(first, stop)), stop - first)
            for number, (first, stop) in enumerate(pairwise(source.split(sizes.parts)))
        ]
    shape = source.layout.feature_shape
    box = grow(source.column_unit, shape, math.ceil(source.layout.n_features / sizes.parts))
    return [
        Work((number, part), list(source.column_spans(part)), math.prod(extent(part)))
        for number, part in enumerate(boxes(shape, box))
    ]


@dataclass(frozen=True)
class Summariser:
    """Feeds a part's tiles to a new accumulator."""

    start: Callable[[], Accumulator[Any]]
    preparation: Preparation | None
    cost: Cost
    sizes: Sizes
    axis: int
    feature_shape: Shape
    column_unit: Shape
    kept: list[list[tuple[Any, Tile]]] | None  # for each part, its tiles and their places

    def __call__(self, part: tuple[int, Any], spans: list[Span], report: Report) -> Outcome:
        """A part without spans is fed from its kept tiles."""
        (number, corner), accumulator, absent = part, self.start(), 0
        preparer = Preparer(self.preparation, accumulator, self.cost.takes_sparse)

        def feed(place: Any, tile: Tile) -> None:
            if spans and self.kept is not None:
                self.kept[number].append((place, tile := _for_many_products(tile)))
            (preparer.add_columns if self.cost.by_columns else preparer.add_rows)(place, tile)
            report(tile.shape[self.cost.by_columns])

        # Accumulators check their results for NaN and overflow, and name the cell.
        with np.errstate(all="ignore"):
            if not spans and self.kept is not None:
                for place, tile in self.kept[number]:
                    feed(place, tile)
            elif self.cost.by_columns:
                absent = ColumnTiles(self.axis, self.sizes, feed).read(
                    spans, corner, self.column_unit, self.feature_shape
                )
            else:
                absent = RowTiles(self.axis, self.sizes, feed).read(spans, corner)
            return Outcome(accumulator.finish(), absent)


def _for_many_products(tile: Tile) -> Tile:
    """A sparse product jumps about in the block on the tile's uncompressed side, so make that the shorter."""
    if not is_sparse(tile) or max(tile.shape) <= CACHED_LENGTH or min(tile.shape) > max(tile.shape) // 2:
        return tile
    return tile.tocsc() if tile.shape[0] < tile.shape[1] else tile.tocsr()
