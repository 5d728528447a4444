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
from streampca.core.units import MIB
from streampca.dataset.stored_array import REQUEST_BYTES, Read, StoredArray

# An uncompressed chunk above this size is read in pieces.
LARGE_CHUNK_BYTES = 16 * MIB

ChunkIndex = tuple[int, ...]
Edges = Sequence[Sequence[int]]  # where the chunks start and end, along each axis
# Gives a region of a chunk, counted from the chunk's corner, or None where the chunk is absent.
LoadPiece = Callable[[ChunkIndex, Region], Array | None]


def regular_edges(shape: Shape, chunks: Shape) -> Edges:
    """The last edge may lie past the end."""
    return [range(0, size + step, step) for size, step in zip(shape, chunks, strict=True)]


def chunk_reader(
    array: StoredArray,
    load: LoadPiece,
    fill: Any = None,
    name_chunk: Callable[[ChunkIndex], str] = str,
    edges: Edges | None = None,
    order: tuple[int, ...] | None = None,
) -> Read:
    """`order` is that of the pieces' axes in memory, which a region then keeps."""
    is_by_columns = array.chunks and array.chunks[1:] == (1,)
    axes = order or ((1, 0) if is_by_columns else tuple(range(len(array.shape))))
    grid = edges or regular_edges(array.shape, array.chunks or array.shape)
    threads = min(OVERLAP, max(1, REQUEST_BYTES // max(1, array.chunk_bytes))) if array.is_remote else 1

    def read(region: Region) -> tuple[Array, int]:
        overlaps = [_overlaps(span, each) for span, each in zip(region, grid, strict=True)]
        is_one_chunk = all(len(each) == 1 for each in overlaps)
        out = np.empty([0 if is_one_chunk else extent(region)[axis] for axis in axes], array.dtype)
        out = out.transpose(np.argsort(axes))

        def place(overlap: tuple[tuple[int, slice, slice], ...]) -> int:
            nonlocal out
            index, in_chunk, in_region = zip(*overlap, strict=True)
            try:
                piece = load(index, in_chunk)
            except Exception:  # naming every chunk beforehand would slow down small ones
                with reading(f"{array.label}: chunk {name_chunk(index)}"):
                    raise
            is_absent = piece is None and not any(span.start for span in in_chunk)
            if piece is None:
                piece = np.broadcast_to(np.array(fill, array.dtype), extent(in_chunk))
            if is_one_chunk:
                out = piece
            else:
                out[in_region] = piece
            return is_absent

        pieces = product(*overlaps)
        absent = sum(
            map(place, pieces) if is_one_chunk or threads == 1 else overlapped(place, pieces, threads)
        )
        return out, absent

    return read


def codec_decoder(settings: dict[str, Any]) -> Callable[[Any], Any]:
    import numcodecs

    decode = numcodecs.get_codec(settings).decode

    def decode_blosc(data: Any) -> Any:
        # Blosc trusts the length in its header, and would read past the end of a truncated chunk.
        if len(data) < max(16, int.from_bytes(bytes(data[12:16]), "little")):
            raise EOFError("it is shorter than its header says")
        return decode(data)

    return decode_blosc if settings["id"] == "blosc" else decode


def chunk_region(shape: Shape, edges: Edges, index: ChunkIndex) -> Region:
    return tuple(
        slice(each[at], min(each[at + 1], size)) for at, each, size in zip(index, edges, shape, strict=True)
    )


def touched(span: slice, edges: Sequence[int]) -> range:
    """The chunks that `span` touches along one axis."""
    return range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop))


def _overlaps(span: slice, edges: Sequence[int]) -> list[tuple[int, slice, slice]]:
    """For each chunk that `span` touches: its index, and the shared part as seen from it and from `span`."""
    overlaps = []
    for index in touched(span, edges):
        origin = edges[index]
        start, stop = max(span.start, origin), min(span.stop, edges[index + 1])
        overlaps.append(
            (index, slice(start - origin, stop - origin), slice(start - span.start, stop - span.start))
        )
    return overlaps
