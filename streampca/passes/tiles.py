"""From stored rows to tiles of about equal length."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from streampca.blocks import Array
from streampca.missing import mark_gaps
from streampca.source import Span, sample_region
from streampca.units import MIB


class TileReader:
    """Hands tiles to `take`. Unlike a generator's consumer, it holds no block while it reads the next."""

    def __init__(self, axis: int, tile_rows: int, take: Callable[[Array], None]) -> None:
        self.absent = 0
        self._axis, self._tile_rows, self._take = axis, tile_rows, take
        self._short: list[Array] = []
        self._short_rows = 0

    def read(self, spans: list[Span]) -> None:
        # Once glibc has freed a block this large, it reuses smaller ones instead of faulting in new pages.
        np.empty(8 * MIB, np.uint8)
        for span in spans:
            self._read_span(span)
        self._flush()

    def _read_span(self, span: Span) -> None:
        array, start = span.array, span.start
        with array.open() as read:
            while start < span.stop:
                stop = span.stop
                if start + self._tile_rows < span.stop:
                    stop = array.chunk_start(self._axis, start + self._tile_rows)
                    if stop == start and array.chunks:
                        stop = min(span.stop, start + array.chunks[self._axis])
                block, absent = read(sample_region(array.shape, self._axis, start, stop))
                self.absent += absent
                self._cut(np.moveaxis(block, self._axis, 0), array.markers)
                del block
                start = stop

    def _cut(self, block: Array, markers: tuple[float, ...]) -> None:
        count = math.ceil(len(block) / self._tile_rows)
        for start, stop in pairwise(len(block) * index // count for index in range(count + 1)):
            tile = mark_gaps(block[start:stop].reshape(stop - start, -1), markers)
            # Each tile has a fixed cost, so short files are joined.
            is_short = 4 * len(tile) < self._tile_rows
            if not is_short or self._short_rows + len(tile) > self._tile_rows // 2:
                self._flush()
            if is_short:
                self._short.append(tile.copy())
                self._short_rows += len(tile)
            else:
                self._take(tile)

    def _flush(self) -> None:
        if self._short:
            tile = np.concatenate(self._short)
            self._short, self._short_rows = [], 0
            self._take(tile)
