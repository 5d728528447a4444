"""Cutting a source into parts, and what one part's task does."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np

from streampca.core.regions import Shape, boxes, extent, grow
from streampca.core.tiles import Array, Tile, is_sparse
from streampca.dataset.source import Source
from streampca.dataset.stored_array import Span
from streampca.passes.checkpoints import Outcome
from streampca.passes.graph import Report, Work
from streampca.passes.planner import Cost, Sizes
from streampca.passes.tiling import ColumnTiles, RowTiles
from streampca.steps.preparation import Preparation, Preparer

# A block of vectors longer than this no longer fits in a core's cache.
CACHED_LENGTH = 4096

# For each part of a pass, its tiles with their places: a first row, or the positions of features.
KeptTiles = list[list[tuple[int | Array, Tile]]]

# A dataclass whose `merge(other)` adds the next part's result. It changes neither: tasks may run twice.
Result = TypeVar("Result", covariant=True)


class Accumulator(Protocol[Result]):
    """Computes the result of one part from its tiles."""

    def add(self, place: Any, tile: Tile, /) -> None:
        """Take the next tile of a part, which is read-only and may be in any real dtype.

        `place` is its first row or, in a pass over columns, an array of its features' positions.
        """

    def finish(self) -> Result | None:
        """Return the part's result, or None if it has nothing to add."""


def cut_parts(source: Source, cost: Cost, sizes: Sizes) -> list[Work]:
    """Return the parts of a pass. A part's argument is its number and its first row or box of features."""
    if cost.by_columns:
        shape = source.layout.feature_shape
        part_features = math.ceil(source.layout.n_features / sizes.parts)
        box_shape = grow(source.column_unit, shape, part_features)
        return [
            Work((number, box), list(source.column_spans(box)), amount=math.prod(extent(box)))
            for number, box in enumerate(boxes(shape, box_shape))
        ]

    runs = pairwise(source.split(sizes.parts))
    return [
        Work((number, first), list(source.spans(first, stop)), amount=stop - first)
        for number, (first, stop) in enumerate(runs)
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
    kept: KeptTiles | None

    def __call__(self, part: tuple[int, Any], spans: list[Span], report: Report) -> Outcome:
        """Return the outcome of one part. A part without spans is fed from its kept tiles."""
        number, position = part  # its first row, or its box of features
        accumulator = self.start()
        preparer = Preparer(self.preparation, accumulator, self.cost.takes_sparse)

        def feed(place: Any, tile: Tile) -> None:
            if spans and self.kept is not None:
                tile = _for_many_products(tile)
                self.kept[number].append((place, tile))
            if self.cost.by_columns:
                preparer.add_columns(place, tile)
                report(tile.shape[1])
            else:
                preparer.add_rows(place, tile)
                report(tile.shape[0])

        # Accumulators check their results for NaN and overflow, and name the cell.
        with np.errstate(all="ignore"):
            if not spans and self.kept is not None:
                for place, tile in self.kept[number]:
                    feed(place, tile)
                absent = 0
            elif self.cost.by_columns:
                absent = ColumnTiles(self.axis, self.sizes, feed).read(
                    spans, part=position, unit=self.column_unit, feature_shape=self.feature_shape
                )
            else:
                absent = RowTiles(self.axis, self.sizes, feed).read(spans, first_row=position)
            return Outcome(accumulator.finish(), absent)


def _for_many_products(tile: Tile) -> Tile:
    """Return `tile` in the format that multiplies fastest.

    A sparse product jumps about in the block on the tile's uncompressed side, so that should be the shorter.
    """
    if not is_sparse(tile):
        return tile
    shorter, longer = sorted(tile.shape)
    if longer <= CACHED_LENGTH or shorter > longer // 2:
        return tile
    return tile.tocsc() if tile.shape[0] < tile.shape[1] else tile.tocsr()
