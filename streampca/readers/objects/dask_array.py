"""Values that come from the tasks of a Dask array."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import Region
from streampca.core.tiles import Array, as_numpy, as_tile, is_sparse
from streampca.dataset.stored_array import Span, StoredArray
from streampca.readers.storage.chunks import touched
from streampca.readers.storage.sliced import SlicedArray
from streampca.readers.storage.sparse import from_sparse

if TYPE_CHECKING:
    import dask.array as da
    from dask.task_spec import Task


@dataclass(frozen=True, kw_only=True, eq=False)
class DaskArray(StoredArray):
    """A Dask array, whose tasks join the pass's graph so that work they share is done once."""

    values: "da.Array"
    edges: list[list[int]]  # of the chunks, along each axis
    keys: Array  # of each chunk's task, laid out like the chunks
    density: Callable[[], float] | None  # returns the share of cells that are stored; None for dense chunks

    is_lazy = True

    @property
    def n_stored(self) -> int | None:
        return None if self.density is None else math.ceil(self.density() * math.prod(self.shape))

    @property
    def chunk_bytes(self) -> int:
        cell_bytes: float = self.dtype.itemsize
        if self.density is not None:
            cell_bytes = self.density() * (self.dtype.itemsize + 4)  # each entry has a 4-byte index
        return math.ceil(math.prod(self.values.chunksize) * cell_bytes)

    def chunk_start(self, axis: int, row: int) -> int:
        edges = self.edges[axis]
        return edges[bisect_right(edges, row) - 1]

    def uneven_edges(self) -> list[list[int]]:
        return self.edges

    def computed(self) -> StoredArray:
        values = self.values.compute()
        return SlicedArray(
            label=self.label, shape=self.shape, dtype=self.dtype, packing=self.packing, values=values
        )

    def graph(self) -> dict[Any, Any]:
        return dict(self.values.__dask_graph__())

    def span(self, region: Region, axis: int) -> "Task":
        """Return a task that joins the chunks which `region` touches into a Span."""
        from dask.task_spec import DataNode, List, Task, TaskRef

        chunk_ranges = []
        within_chunks = []  # the region, counted from the first touched chunk
        for span, edges in zip(region, self.edges, strict=True):
            chunk_range = touched(span, edges)
            origin = edges[chunk_range.start]
            chunk_ranges.append(chunk_range)
            within_chunks.append(slice(span.start - origin, span.stop - origin))

        keys = self.keys[np.ix_(*chunk_ranges)]
        fields = {"label": self.label, "packing": self.packing, "selection": self.selection}
        request = DataNode(None, (fields, tuple(within_chunks), axis))
        chunks = List(*map(TaskRef, keys.flat))
        return Task(None, _join_chunks, request, keys.shape, chunks)


def from_dask(array: "da.Array", label: str) -> DaskArray:
    """Describe a Dask array without computing it."""
    from dask.base import optimize

    if np.isnan(array.shape).any():
        raise InputError(f"{label} has unknown chunk sizes. Call its compute_chunk_sizes() first.")
    (array,) = optimize(array)

    keys = np.empty(array.numblocks, object)
    for index in np.ndindex(keys.shape):
        keys[index] = (array.name, *index)
    is_sparse_matrix = is_sparse(array._meta) and array.ndim == 2
    return DaskArray(
        label=label,
        shape=array.shape,
        dtype=array.dtype,
        chunks=cast(tuple[int, ...], array.chunksize),  # Dask's type allows NaN for an unknown size
        values=array,
        edges=[[0, *accumulate(sizes)] for sizes in array.chunks],
        keys=keys,
        density=cache(partial(_sample_density, array)) if is_sparse_matrix else None,
    )


def _sample_density(array: "da.Array") -> float:
    """Return the share of cells that the largest chunk stores.

    Only computing a chunk tells how much it stores, so that one stands for all.
    """
    from dask.delayed import delayed

    largest = tuple(int(np.argmax(sizes)) for sizes in array.chunks)
    chunk = array.blocks[largest]
    n_stored = delayed(getattr)(chunk.to_delayed()[0, 0], "nnz").compute()
    return n_stored / chunk.size


def _join_chunks(
    request: tuple[dict[str, Any], Region, int], grid: tuple[int, ...], chunks: list[Any]
) -> Span:
    """Join computed chunks, which form a grid of the shape `grid`, into one array in memory.

    `request` holds the fields to give that array, the region to read in it, and the axis to read along.
    """
    fields, region, axis = request
    blocks = np.empty(len(chunks), object)
    for position, chunk in enumerate(chunks):
        blocks[position] = as_tile(chunk) if len(grid) == 2 else as_numpy(chunk)

    if any(map(is_sparse, blocks)):
        from scipy.sparse import block_array

        values = blocks[0] if len(chunks) == 1 else block_array(blocks.reshape(grid), format="csr")
        sparse = from_sparse(values, fields["label"], "csc" if axis else "csr")
        return Span(replace(sparse, **fields), region)

    values = blocks[0] if len(chunks) == 1 else np.block(blocks.reshape(grid).tolist())
    dense = SlicedArray(shape=values.shape, dtype=values.dtype, values=values, **fields)
    return Span(dense, region)
