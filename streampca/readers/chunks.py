"""Assembling a region from a regular grid of chunks."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from streampca.blocks import Array
from streampca.errors import reading
from streampca.source import Read, Region, StoredArray

ChunkIndex = tuple[int, ...]
# Gives the decoded chunk, or None where it is absent. An edge chunk may be cut short or padded.
LoadChunk = Callable[[ChunkIndex], Array | None]


def chunk_reader(
    array: StoredArray, load: LoadChunk, fill: Any, name_chunk: Callable[[ChunkIndex], str] = str
) -> Read:
    assert array.chunks is not None
    chunks = array.chunks

    def read(region: Region) -> tuple[Array, int]:
        overlaps = [_overlaps(span, size) for span, size in zip(region, chunks, strict=True)]
        is_one_chunk = all(len(each) == 1 for each in overlaps)
        shape = [span.stop - span.start for span in region]
        out = np.empty(0 if is_one_chunk else shape, array.dtype)
        absent = 0
        for overlap in product(*overlaps):
            index, in_chunk, in_region = zip(*overlap, strict=True)
            with reading(f"{array.label}: chunk {name_chunk(index)}"):
                chunk = load(index)
            if chunk is None:
                absent += 1
                chunk = np.broadcast_to(np.array(fill, array.dtype), chunks)
            if is_one_chunk:
                return chunk[in_chunk], absent
            out[in_region] = chunk[in_chunk]
            del chunk
        return out, absent

    return read


def chunk_region(array: StoredArray, index: ChunkIndex) -> Region:
    assert array.chunks is not None
    return tuple(
        slice(at * size, min((at + 1) * size, length))
        for at, size, length in zip(index, array.chunks, array.shape, strict=True)
    )


def _overlaps(span: slice, size: int) -> list[tuple[int, slice, slice]]:
    """For each chunk that `span` touches: its index, and the shared part as seen from it and from `span`."""
    overlaps = []
    for index in range(span.start // size, -(-span.stop // size)):
        origin = index * size
        start, stop = max(span.start, origin), min(span.stop, origin + size)
        overlaps.append(
            (index, slice(start - origin, stop - origin), slice(start - span.start, stop - span.start))
        )
    return overlaps
