"""Cutting a source into parts, and what one part's task does."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np

from streampca.blocks import Array, Tile, as_dense
from streampca.errors import BadCellError
from streampca.missing import Gaps
from streampca.passes.graph import Outcome, Report, Work
from streampca.passes.tiles import ColumnTiles, RowTiles
from streampca.planner import Cost, Sizes
from streampca.regions import Region, Shape, boxes, extent, grow
from streampca.source import Source
from streampca.stored import Span


class Mergeable(Protocol):
    def merge(self, other: Any) -> Any:
        """The result for this part followed by `other`'s. It changes neither, since tasks may run twice."""


Result = TypeVar("Result", bound=Mergeable, covariant=True)


class Accumulator(Protocol[Result]):
    def add(self, place: Any, tile: Tile, /) -> None:
        """Take the next tile of a part, which is read-only and may be in any real dtype.

        `place` is its first row or, in a pass over columns, an array of its features' positions.
        """

    def finish(self) -> Result | None: ...


def cut_parts(source: Source, cost: Cost, sizes: Sizes) -> list[Work]:
    if not cost.by_columns:
        runs = pairwise(source.split(sizes.parts))
        return [Work(first, list(source.spans(first, stop)), stop - first) for first, stop in runs]
    shape = source.layout.feature_shape
    box = grow(source.column_unit, shape, math.ceil(source.layout.n_features / sizes.parts))
    return [
        Work(part, list(source.column_spans(part)), math.prod(extent(part))) for part in boxes(shape, box)
    ]


@dataclass(frozen=True)
class Summariser:
    """Feeds a part's tiles to a new accumulator."""

    start: Callable[[], Accumulator[Any]]
    gaps: Gaps
    cost: Cost
    sizes: Sizes
    axis: int
    feature_shape: Shape
    column_unit: Shape

    def __call__(self, place: Any, spans: list[Span], report: Report) -> Outcome:
        accumulator = self.start()
        feed = self._feed_columns if self.cost.by_columns else self._feed_rows
        # Accumulators check their results for NaN and overflow, and name the cell.
        with np.errstate(all="ignore"):
            absent = feed(accumulator, place, spans, report)
            return Outcome(accumulator.finish(), absent)

    def _feed_rows(self, accumulator: Accumulator[Any], row: int, spans: list[Span], report: Report) -> int:
        def take(tile: Tile) -> None:
            nonlocal row
            rows, _ = self.gaps.mend(row, tile)
            if rows.shape[0]:
                accumulator.add(row, rows if self.cost.takes_sparse else as_dense(rows))
            row += tile.shape[0]
            report(tile.shape[0])

        tiles = RowTiles(self.axis, self.sizes, take)
        tiles.read(spans)
        return tiles.absent

    def _feed_columns(
        self, accumulator: Accumulator[Any], part: Region, spans: list[Span], report: Report
    ) -> int:
        def take(features: Array, tile: Tile) -> None:
            try:
                tile = self.gaps.mend_columns(features, tile)
                accumulator.add(features, tile if self.cost.takes_sparse else as_dense(tile))
            except BadCellError as cell:
                row = cell.row if self.gaps.complete_rows is None else self.gaps.complete_rows[cell.row]
                raise BadCellError(int(row), int(features[cell.feature]), cell.value) from None
            report(len(features))

        tiles = ColumnTiles(self.axis, self.sizes, take)
        tiles.read(spans, part, self.column_unit, self.feature_shape)
        return tiles.absent
