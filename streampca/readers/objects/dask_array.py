"""Values that come from the tasks of a Dask array."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import Region
from streampca.core.tiles import Array, as_numpy, as_tile, is_sparse
from streampca.dataset.stored_array import Span, StoredArray
from streampca.readers.storage.chunks import touched
from streampca.readers.storage.sliced import SlicedArray
from streampca.readers.storage.sparse import from_sparse


@dataclass(frozen=True, kw_only=True, eq=False)
class DaskArray(StoredArray):
    """Its tasks join the pass's graph, so that work they share is done once."""

    values: Any
    edges: list[list[int]]  # of the chunks, along each axis
    keys: Array
    density: Callable[[], float] | None  # of sparse blocks

    is_lazy = True

    @property
    def n_stored(self) -> int | None:
        return None if self.density is None else math.ceil(self.density() * math.prod(self.shape))

    @property
    def chunk_bytes(self) -> int:
        cell_bytes = (
            self.dtype.itemsize if self.density is None else self.density() * (self.dtype.itemsize + 4)
        )
        return math.ceil(math.prod(self.values.chunksize) * cell_bytes)

    def chunk_start(self, axis: int, row: int) -> int:
        return self.edges[axis][bisect_right(self.edges[axis], row) - 1]

    def uneven_edges(self) -> list[list[int]]:
        return self.edges

    def computed(self) -> StoredArray:
        values = self.values.compute()
        return SlicedArray(
            label=self.label, shape=self.shape, dtype=self.dtype, packing=self.packing, values=values
        )

    def graph(self) -> dict[Any, Any]:
        return dict(self.values.__dask_graph__())

    def span(self, region: Region, axis: int) -> Any:
        from dask.task_spec import DataNode, List, Task, TaskRef

        runs = [touched(span, edges) for span, edges in zip(region, self.edges, strict=True)]
        keys = self.keys[np.ix_(*runs)]
        corner = [edges[run.start] for run, edges in zip(runs, self.edges, strict=True)]
        inner = tuple(slice(span.start - at, span.stop - at) for span, at in zip(region, corner, strict=True))
        fields = {"label": self.label, "packing": self.packing, "selection": self.selection}
        return Task(
            None,
            _join_chunks,
            DataNode(None, (fields, inner, axis)),
            keys.shape,
            List(*map(TaskRef, keys.flat)),
        )


def from_dask(array: Any, label: str) -> DaskArray:
    from dask.base import optimize

    if np.isnan(array.shape).any():
        raise InputError(f"{label} has unknown chunk sizes. Call its compute_chunk_sizes() first.")
    (array,) = optimize(array)
    keys = np.empty(array.numblocks, object)
    for index in np.ndindex(keys.shape):
        keys[index] = (array.name, *index)
    return DaskArray(
        label=label,
        shape=array.shape,
        dtype=array.dtype,
        chunks=array.chunksize,
        values=array,
        edges=[[0, *accumulate(sizes)] for sizes in array.chunks],
        keys=keys,
        density=cache(partial(_sample_density, array))
        if is_sparse(array._meta) and array.ndim == 2
        else None,
    )


def _sample_density(array: Any) -> float:
    """Only computing a block tells how much it stores, so the largest stands for all."""
    from dask.delayed import delayed

    block = array.blocks[tuple(int(np.argmax(sizes)) for sizes in array.chunks)]
    return delayed(getattr)(block.to_delayed()[0, 0], "nnz").compute() / block.size


def _join_chunks(share: tuple[dict[str, Any], Region, int], grid: tuple[int, ...], chunks: list[Any]) -> Span:
    fields, region, axis = share
    nested = np.empty(len(chunks), object)
    for position, chunk in enumerate(chunks):
        nested[position] = as_tile(chunk) if len(grid) == 2 else as_numpy(chunk)
    if any(map(is_sparse, nested)):
        from scipy.sparse import block_array

        values = nested[0] if len(chunks) == 1 else block_array(nested.reshape(grid), format="csr")
        return Span(replace(from_sparse(values, fields["label"], "csc" if axis else "csr"), **fields), region)
    values = nested[0] if len(chunks) == 1 else np.block(nested.reshape(grid).tolist())
    return Span(SlicedArray(shape=values.shape, dtype=values.dtype, values=values, **fields), region)
