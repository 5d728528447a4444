"""Assembling a region from a grid of chunks."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from streampca.core.errors import reading
from streampca.core.files import OVERLAP, overlapped
from streampca.core.regions import Region, Shape, extent
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.dataset.stored_array import Read, StoredArray

BLOSC_HEADER_BYTES = 16  # the last four hold the compressed length

ChunkIndex = tuple[int, ...]
Edges = Sequence[Sequence[int]]  # where the chunks start and end, along each axis
# Along one axis: a chunk's index, and what it shares with a region, as seen from the chunk and the region.
Overlap = tuple[int, slice, slice]
# Returns a region of a chunk, counted from the chunk's corner, or None where the chunk is absent.
LoadPiece = Callable[[ChunkIndex, Region], Array | None]


def regular_edges(shape: Shape, chunks: Shape) -> Edges:
    """Return the edges of a grid of equal chunks. The last edge may lie past the end."""
    return [range(0, size + step, step) for size, step in zip(shape, chunks, strict=True)]


def chunk_reader(
    array: StoredArray,
    load: LoadPiece,
    fill: Any = None,
    name_chunk: Callable[[ChunkIndex], str] = str,
    edges: Edges | None = None,
    order: tuple[int, ...] | None = None,
) -> Read:
    """Return a function that assembles any region from the pieces of chunks that `load` returns.

    An absent chunk reads as `fill`. `order` is that of the pieces' axes in memory, which a region keeps.
    """
    axes = order or _default_order(array)
    grid = edges or regular_edges(array.shape, array.chunks or array.shape)
    threads = _chunks_at_once(array)

    def read(region: Region) -> tuple[Array, int]:
        overlaps = [_overlaps(span, each) for span, each in zip(region, grid, strict=True)]
        # A region within one chunk is handed on without a copy, so it needs no buffer.
        is_one_chunk = all(len(each) == 1 for each in overlaps)
        out = np.empty([0 if is_one_chunk else extent(region)[axis] for axis in axes], array.dtype)
        out = out.transpose(np.argsort(axes))

        def place(overlap: tuple[Overlap, ...]) -> int:
            """Put one chunk's piece in place. Return 1 if it is absent and counts here, or else 0."""
            nonlocal out
            index, in_chunk, in_region = zip(*overlap, strict=True)
            try:
                piece = load(index, in_chunk)
            except Exception:  # naming every chunk beforehand would slow down small ones
                with reading(f"{array.label}: chunk {name_chunk(index)}"):
                    raise

            # An absent chunk counts only in the region that holds its corner.
            is_counted = piece is None and not any(span.start for span in in_chunk)
            if piece is None:
                piece = np.broadcast_to(np.array(fill, array.dtype), extent(in_chunk))
            if is_one_chunk:
                out = piece
            else:
                out[in_region] = piece
            return 1 if is_counted else 0

        pieces = product(*overlaps)
        is_serial = is_one_chunk or threads == 1
        absent = sum(map(place, pieces) if is_serial else overlapped(place, pieces, threads))
        return out, absent

    return read


def _default_order(array: StoredArray) -> tuple[int, ...]:
    """Return C order, or Fortran order for a matrix whose chunks are single columns."""
    if array.chunks and array.chunks[1:] == (1,):
        return (1, 0)
    return tuple(range(len(array.shape)))


def _chunks_at_once(array: StoredArray) -> int:
    """Return how many chunks to load side by side. Only small remote ones gain from that."""
    if not array.is_remote:
        return 1
    chunks_per_request = tuning().request_bytes // max(1, array.chunk_bytes)
    return min(OVERLAP, max(1, chunks_per_request))


def codec_decoder(settings: dict[str, Any]) -> Callable[[Any], Any]:
    """Return the function that undoes the numcodecs codec with these settings."""
    import numcodecs

    decode = numcodecs.get_codec(settings).decode

    def decode_blosc(data: Any) -> Any:
        # Blosc trusts the length in its header, and would read past the end of a truncated chunk.
        stated_length = int.from_bytes(bytes(data[12:BLOSC_HEADER_BYTES]), "little")
        if len(data) < max(BLOSC_HEADER_BYTES, stated_length):
            raise EOFError("it is shorter than its header says")
        return decode(data)

    return decode_blosc if settings["id"] == "blosc" else decode


def chunk_region(shape: Shape, edges: Edges, index: ChunkIndex) -> Region:
    """Return the region of an array that one chunk covers."""
    return tuple(
        slice(each[at], min(each[at + 1], size)) for at, each, size in zip(index, edges, shape, strict=True)
    )


def touched(span: slice, edges: Sequence[int]) -> range:
    """Return the indices of the chunks that `span` touches along one axis."""
    return range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop))


def _overlaps(span: slice, edges: Sequence[int]) -> list[Overlap]:
    """Return the overlap of `span` with each chunk that it touches along one axis."""
    overlaps = []
    for index in touched(span, edges):
        origin = edges[index]
        start = max(span.start, origin)
        stop = min(span.stop, edges[index + 1])
        in_chunk = slice(start - origin, stop - origin)
        in_span = slice(start - span.start, stop - span.start)
        overlaps.append((index, in_chunk, in_span))
    return overlaps
