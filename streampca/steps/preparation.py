"""Between a tile and its accumulator: leaving out what is missing, and adding the samples' weights."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.core.errors import BadCellError
from streampca.core.tiles import Array, Tile, as_dense
from streampca.dataset.coordinates import Pieces, Queue
from streampca.steps.gaps import EVERY_ROW, Gaps


@dataclass(frozen=True)
class Preparation:
    """With weights, an accumulator's `add` gets those of its tile's rows too. A weight of 0 drops its row."""

    gaps: Gaps
    weights: Pieces | None = field(default=None, compare=False)  # of the source's rows
    n_samples: int = 0
    column_weights: Array | None = None  # of the complete rows, for a pass over columns


class Preparer:
    """Feeds one part's tiles, in order. Without a screen they stay whole."""

    def __init__(self, preparation: Preparation | None, accumulator: Any, takes_sparse: bool) -> None:
        self._preparation, self._accumulator, self._takes_sparse = preparation, accumulator, takes_sparse
        self._weights: Queue | None = None

    def add_rows(self, first_row: int, tile: Tile) -> None:
        if not (preparation := self._preparation):
            return self._add(first_row, tile, None)
        weights = None
        rows, positions = preparation.gaps.mend(first_row, tile)
        if preparation.weights:
            self._weights = self._weights or Queue(preparation.weights(first_row, preparation.n_samples))
            weights = self._weights.take(tile.shape[0])[positions]
            if len(kept := np.flatnonzero(weights)) < len(weights):
                rows, weights, positions = (
                    rows[kept],
                    weights[kept],
                    np.arange(tile.shape[0])[positions][kept],
                )
        try:
            self._add(first_row, rows, weights)
        except BadCellError as cell:
            raise preparation.gaps.locate(cell, first_row, positions) from None

    def add_columns(self, features: Array, tile: Tile) -> None:
        assert self._preparation is not None
        gaps = self._preparation.gaps
        features, tile = gaps.mend_columns(features, tile)
        try:
            self._add(features, tile, self._preparation.column_weights)
        except BadCellError as cell:
            rows = EVERY_ROW if gaps.complete_rows is None else gaps.complete_rows
            raise gaps.locate(
                BadCellError(cell.row, int(features[cell.feature]), cell.value), 0, rows
            ) from None

    def _add(self, place: Any, tile: Tile, weights: Array | None) -> None:
        if 0 not in tile.shape:
            tile = tile if self._takes_sparse else as_dense(tile)
            self._accumulator.add(place, tile, *([] if weights is None else [weights]))
