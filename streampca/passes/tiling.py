"""From stored arrays to tiles of about equal size, of whole rows or of whole columns."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from itertools import pairwise
from typing import Protocol, cast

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
from streampca.core.tiles import Array, Tile, as_dense, is_sparse
from streampca.core.tuning import tuning
from streampca.core.units import MIB
from streampca.dataset.stored_array import Read, Span, StoredArray
from streampca.passes.planner import READ_AHEAD, Sizes

MOST_OPEN_FILES = 32  # in a part of a pass over columns; any others are opened for each read

# Gives the reader of one of a part's spans, by the span's index.
OpenSpan = Callable[[int], AbstractContextManager[Read]]


class SparseReader(Protocol):
    """What the reader of a sparse array offers, besides reading."""

    def reach(self, start: int, stop: int, entries: int) -> int:
        """Return where a run from `start` must end, by `stop`, to hold at most so many entries."""


class RowTiles:
    """Reads one part of a pass over rows, and calls `take` with each tile's first row and the tile."""

    def __init__(self, axis: int, sizes: Sizes, take: Callable[[int, Tile], None]) -> None:
        self._absent = 0
        self._axis = axis
        self._tile_rows = sizes.tile_rows
        self._entries = sizes.tile_entries
        self._take = take
        self._short: list[Tile] = []  # tiles that wait to be joined
        self._short_rows = 0

    def read(self, spans: list[Span], first_row: int) -> int:
        """Read the spans in order, and return the number of absent chunks."""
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
        """Yield each block of a span with its number of absent chunks, reading ahead on an object store."""
        regions: Iterable[Region] = self._regions(span, read)
        if not span.array.is_remote:
            yield from map(read, regions)
            return

        # Only one thread may use a reader that keeps its place.
        is_sparse_array = span.array.n_stored is not None
        threads = 1 if is_sparse_array or span.array.is_sequential else READ_AHEAD
        if is_sparse_array:
            regions = list(regions)  # finding them uses the reader too

        ahead: deque[Future[tuple[Tile, int]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for region in regions:
                ahead.append(pool.submit(read, region))
                if len(ahead) > READ_AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _regions(self, span: Span, read: Read) -> Iterator[Region]:
        """Yield the regions of the blocks in which to read a span."""
        array = span.array
        block_rows = self._tile_rows
        if array.is_remote and array.n_stored is None:
            request_rows = tuning().request_bytes * array.shape[self._axis] // array.nbytes
            block_rows = max(block_rows, request_rows)
        # A stream's reader decodes each value once, wherever a read ends.
        is_stream = array.is_sequential and self._axis == 0

        start = span.region[self._axis].start
        end = span.region[self._axis].stop
        while start < end:
            stop = min(end, start + block_rows)
            if array.n_stored is not None:
                stop = cast(SparseReader, read).reach(start, stop, self._entries)
            elif stop < end and not is_stream:
                stop = array.chunk_start(self._axis, stop)
                if stop <= start and array.chunks:  # a chunk is longer than a block
                    stop = min(end, stop + array.chunks[self._axis])
            yield narrowed(span.region, self._axis, start, stop)
            start = stop

    def _cut(self, block: Tile, array: StoredArray) -> None:
        """Cut a block into tiles of physical values, and hand them on."""
        if is_sparse(block):
            self._flush()
            self._give(block if array.selection is None else block[:, array.selection])
            return
        for start, stop in _even_runs(len(block), self._tile_rows):
            tile = _physical(block[start:stop].reshape(stop - start, -1), array)
            if array.selection is not None:
                tile = tile[:, array.selection]
            # Each tile has a fixed cost, so short files are joined.
            is_short = 4 * len(tile) < self._tile_rows
            if not is_short or self._short_rows + len(tile) > self._tile_rows // 2:
                self._flush()
            if is_short:
                self._short.append(tile.copy() if array.chunks else tile)  # a view would keep its chunk
                self._short_rows += len(tile)
            else:
                self._give(tile)

    def _flush(self) -> None:
        """Hand on the short tiles that are waiting, as one tile."""
        if self._short:
            tile = np.concatenate(self._short)
            self._short = []
            self._short_rows = 0
            self._give(tile)


class ColumnTiles:
    """Reads one part of a pass over columns, and calls `take` with each tile's features and the tile.

    The features are given as flat positions. A tile draws on every array.
    """

    def __init__(self, axis: int, sizes: Sizes, take: Callable[[Array, Tile], None]) -> None:
        self._absent = 0
        self._axis = axis
        self._sizes = sizes
        self._take = take

    def read(self, spans: list[Span], part: Region, unit: Shape, feature_shape: Shape) -> int:
        """Read the spans, and return the number of absent chunks.

        `part` is the box of features that `spans` hold, and `unit` the least box that cuts no chunk.
        """
        _warm_allocator()
        with ExitStack() as files:
            kept = [files.enter_context(span.array.open()) for span in spans[:MOST_OPEN_FILES]]

            def opened(index: int) -> AbstractContextManager[Read]:
                return nullcontext(kept[index]) if index < len(kept) else spans[index].array.open()

            for box in self._boxes(spans, opened, extent(part), unit):
                block = self._read_box(spans, opened, box)
                features = _flat_positions(within(part, box), feature_shape)
                runs = _even_runs(len(features), self._sizes.tile_rows)
                for start, stop in runs:
                    self._take(features[start:stop], block if len(runs) == 1 else block[:, start:stop])
                del block
        return self._absent

    def _boxes(self, spans: list[Span], opened: OpenSpan, shape: Shape, unit: Shape) -> Iterator[Region]:
        """Yield the boxes of features in which to read a part of this shape, counted from its corner."""
        if any(span.array.n_stored is None for span in spans):
            yield from boxes(shape, grow(unit, shape, self._sizes.tile_rows))
            return

        # Sparse arrays have two axes. Each may fill its share of a tile's entries.
        feature_axis = 1 - self._axis
        lengths = [extent(span.region)[self._axis] for span in spans]
        n_samples = sum(lengths)
        start = 0
        while start < shape[0]:
            stop = min(shape[0], start + self._sizes.tile_rows)
            for index, span in enumerate(spans):
                origin = span.region[feature_axis].start
                entries = self._sizes.tile_entries * lengths[index] // n_samples
                with opened(index) as read:
                    stop = cast(SparseReader, read).reach(origin + start, origin + stop, entries) - origin
            yield (slice(start, stop),)
            start = stop

    def _read_box(self, spans: list[Span], opened: OpenSpan, box: Region) -> Tile:
        """Return the physical values of a box of features, with the rows of all spans stacked."""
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


def _flat_positions(region: Region, shape: Shape) -> Array:
    """Return the positions of a region's cells in the flattened array of this shape."""
    grid = np.ix_(*(np.arange(span.start, span.stop) for span in region))
    return np.ravel_multi_index(grid, shape).reshape(-1)


def _physical(tile: Tile, array: StoredArray) -> Tile:
    """Return the values that a tile of stored values stands for."""
    return array.packing.decode(tile) if array.packing else tile


def _samples_first(block: Tile, axis: int) -> Tile:
    if not axis:
        return block
    return block.T if is_sparse(block) else np.moveaxis(block, axis, 0)


def _even_runs(length: int, longest: int) -> list[tuple[int, int]]:
    """Return the starts and stops of the fewest runs of about equal length, none over `longest`."""
    count = math.ceil(length / longest)
    return list(pairwise(length * index // count for index in range(count + 1)))


def _warm_allocator() -> None:
    """Free one large block, after which glibc reuses smaller ones instead of faulting in new pages."""
    np.empty(8 * MIB, np.uint8)
