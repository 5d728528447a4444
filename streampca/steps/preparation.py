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
    """What a pass does about gaps and sample weights.

    With weights, an accumulator's `add` gets those of its tile's rows too. A weight of 0 drops its row.
    """

    gaps: Gaps
    weights: Pieces | None = field(default=None, compare=False)  # of the source's rows
    n_samples: int = 0
    column_weights: Array | None = None  # of the complete rows, for a pass over columns


class Preparer:
    """Feeds one part's tiles to an accumulator, in order. Without a preparation they stay whole."""

    def __init__(self, preparation: Preparation | None, accumulator: Any, takes_sparse: bool) -> None:
        self._preparation = preparation
        self._accumulator = accumulator
        self._takes_sparse = takes_sparse
        self._weights: Queue | None = None

    def add_rows(self, first_row: int, tile: Tile) -> None:
        """Mend and weigh the next tile of rows, and pass it on."""
        preparation = self._preparation
        if preparation is None:
            self._add(first_row, tile, None)
            return

        rows, positions = preparation.gaps.mend(first_row, tile)
        weights = None
        if preparation.weights:
            if self._weights is None:
                self._weights = Queue(preparation.weights(first_row, preparation.n_samples))
            weights = self._weights.take(tile.shape[0])[positions]
            kept = np.flatnonzero(weights)
            if len(kept) < len(weights):
                rows = rows[kept]
                weights = weights[kept]
                positions = np.arange(tile.shape[0])[positions][kept]

        try:
            self._add(first_row, rows, weights)
        except BadCellError as cell:
            raise preparation.gaps.locate(cell, first_row, positions) from None

    def add_columns(self, features: Array, tile: Tile) -> None:
        """Mend the next tile of whole columns, and pass it on."""
        assert self._preparation is not None
        gaps = self._preparation.gaps
        features, tile = gaps.mend_columns(features, tile)
        try:
            self._add(features, tile, self._preparation.column_weights)
        except BadCellError as cell:
            rows = EVERY_ROW if gaps.complete_rows is None else gaps.complete_rows
            among_present = BadCellError(cell.row, int(features[cell.feature]), cell.value)
            raise gaps.locate(among_present, 0, rows) from None

    def _add(self, place: int | Array, tile: Tile, weights: Array | None) -> None:
        if 0 in tile.shape:
            return
        if not self._takes_sparse:
            tile = as_dense(tile)
        if weights is None:  # not every accumulator takes weights
            self._accumulator.add(place, tile)
        else:
            self._accumulator.add(place, tile, weights)
