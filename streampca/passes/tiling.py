"""From stored arrays to tiles of about equal size, of whole rows or of whole columns."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from itertools import pairwise
from typing import Any

import numpy as np

from streampca.core.regions import (
    Region,
    Shape,
    boxes,
    extent,
    grow,
    narrowed,
    with_item,
    within,
    without_item,
)
from streampca.core.tiles import Tile, as_dense, is_sparse
from streampca.core.units import MIB
from streampca.dataset.stored_array import REQUEST_BYTES, Read, Span, StoredArray
from streampca.passes.planner import READ_AHEAD, Sizes

MOST_OPEN_FILES = 32


class RowTiles:
    """Hands `take` each tile with its first row."""

    def __init__(self, axis: int, sizes: Sizes, take: Callable[[int, Tile], None]) -> None:
        self._absent = 0
        self._axis, self._tile_rows, self._entries, self._take = (
            axis,
            sizes.tile_rows,
            sizes.tile_entries,
            take,
        )
        self._short: list[Tile] = []
        self._short_rows = 0

    def read(self, spans: list[Span], first_row: int) -> int:
        """Gives the number of absent chunks."""
        _warm_allocator()
        self._row = first_row
        for span in spans:
            self._read_span(span)
        self._flush()
        return self._absent

    def _give(self, tile: Tile) -> None:
        self._take(self._row, tile)
        self._row += tile.shape[0]

    def _read_span(self, span: Span) -> None:
        array = span.array
        with array.open() as read, closing(self._blocks(span, read)) as blocks:
            for block, absent in blocks:
                self._absent += absent
                self._cut(_samples_first(block, self._axis), array)
                del block

    def _blocks(self, span: Span, read: Read) -> Generator[tuple[Tile, int], None, None]:
        regions = self._regions(span, read)
        if not span.array.is_remote:
            yield from map(read, regions)
            return
        # Only one thread may use a reader that keeps its place.
        is_sparse_array = span.array.n_stored is not None
        ahead: deque[Future[tuple[Tile, int]]] = deque()
        with ThreadPoolExecutor(1 if is_sparse_array or span.array.is_sequential else READ_AHEAD) as pool:
            for region in list(regions) if is_sparse_array else regions:
                ahead.append(pool.submit(read, region))
                if len(ahead) > READ_AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _regions(self, span: Span, read: Any) -> Iterator[Region]:
        array, start, end = span.array, span.region[self._axis].start, span.region[self._axis].stop
        rows = self._tile_rows
        if array.is_remote and array.n_stored is None:
            rows = max(rows, REQUEST_BYTES * array.shape[self._axis] // array.nbytes)
        while start < end:
            stop = min(end, start + rows)
            if array.n_stored is not None:
                stop = read.reach(start, stop, self._entries)
            elif array.is_sequential and not self._axis:
                pass  # its reader decodes each value once, wherever a read ends
            elif stop < end and (stop := array.chunk_start(self._axis, stop)) <= start and array.chunks:
                stop = min(end, stop + array.chunks[self._axis])
            yield narrowed(span.region, self._axis, start, stop)
            start = stop

    def _cut(self, block: Tile, array: StoredArray) -> None:
        if is_sparse(block):
            self._flush()
            self._give(block if array.selection is None else block[:, array.selection])
            return
        is_whole = not array.chunks
        for start, stop in _even_runs(len(block), self._tile_rows):
            tile = _physical(block[start:stop].reshape(stop - start, -1), array)
            if array.selection is not None:
                tile = tile[:, array.selection]
            # Each tile has a fixed cost, so short files are joined.
            is_short = 4 * len(tile) < self._tile_rows
            if not is_short or self._short_rows + len(tile) > self._tile_rows // 2:
                self._flush()
            if is_short:
                self._short.append(tile if is_whole else tile.copy())  # a view would keep its chunk
                self._short_rows += len(tile)
            else:
                self._give(tile)

    def _flush(self) -> None:
        if self._short:
            tile = np.concatenate(self._short)
            self._short, self._short_rows = [], 0
            self._give(tile)


class ColumnTiles:
    """Hands `take` each tile with its features' flat positions. A tile draws on every array."""

    def __init__(self, axis: int, sizes: Sizes, take: Callable[[Any, Tile], None]) -> None:
        self._absent = 0
        self._axis, self._sizes, self._take = axis, sizes, take

    def read(self, spans: list[Span], part: Region, unit: Shape, feature_shape: Shape) -> int:
        """`part` is the box of features that `spans` hold, and `unit` the least box that cuts no chunk."""
        _warm_allocator()
        with ExitStack() as files:
            kept = [files.enter_context(span.array.open()) for span in spans[:MOST_OPEN_FILES]]

            def opened(index: int) -> AbstractContextManager[Any]:
                return nullcontext(kept[index]) if index < len(kept) else spans[index].array.open()

            for box in self._boxes(spans, opened, extent(part), unit):
                block = self._read_box(spans, opened, box)
                grid = np.ix_(*(np.arange(span.start, span.stop) for span in within(part, box)))
                features = np.ravel_multi_index(grid, feature_shape).reshape(-1)
                runs = _even_runs(len(features), self._sizes.tile_rows)
                for start, stop in runs:
                    self._take(features[start:stop], block if len(runs) == 1 else block[:, start:stop])
                del block
        return self._absent

    def _boxes(self, spans: list[Span], opened: Any, shape: Shape, unit: Shape) -> Iterator[Region]:
        if any(span.array.n_stored is None for span in spans):
            yield from boxes(shape, grow(unit, shape, self._sizes.tile_rows))
            return
        start, n_samples = 0, sum(extent(span.region)[self._axis] for span in spans)
        while start < shape[0]:
            stop = min(shape[0], start + self._sizes.tile_rows)
            for index, span in enumerate(spans):
                origin = span.region[1 - self._axis].start
                entries = self._sizes.tile_entries * extent(span.region)[self._axis] // n_samples
                with opened(index) as read:
                    stop = read.reach(origin + start, origin + stop, entries) - origin
            yield (slice(start, stop),)
            start = stop

    def _read_box(self, spans: list[Span], opened: Any, box: Region) -> Tile:
        pieces = []
        for index, span in enumerate(spans):
            features = within(without_item(span.region, self._axis), box)
            with opened(index) as read:
                piece, absent = read(with_item(features, self._axis, span.region[self._axis]))
            self._absent += absent
            piece = _samples_first(piece, self._axis)
            pieces.append(_physical(piece.reshape(piece.shape[0], -1), span.array))
        if len(pieces) == 1:
            return pieces[0]
        if all(map(is_sparse, pieces)):
            from scipy.sparse import vstack

            return vstack(pieces, format="csc")
        return np.concatenate(list(map(as_dense, pieces)))


def _physical(tile: Tile, array: StoredArray) -> Tile:
    return array.packing.decode(tile) if array.packing else tile


def _samples_first(block: Tile, axis: int) -> Tile:
    if not axis:
        return block
    return block.T if is_sparse(block) else np.moveaxis(block, axis, 0)


def _even_runs(length: int, longest: int) -> list[tuple[int, int]]:
    count = math.ceil(length / longest)
    return list(pairwise(length * index // count for index in range(count + 1)))


def _warm_allocator() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones instead of faulting in new pages."""
    np.empty(8 * MIB, np.uint8)
