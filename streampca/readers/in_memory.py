"""Values that come from slicing an object, or from the tasks of a Dask array."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from streampca.blocks import Array, as_numpy
from streampca.errors import InputError, reading
from streampca.source import Read, Region, Span, StoredArray, sample_region


@dataclass(frozen=True, kw_only=True, eq=False)
class SlicedArray(StoredArray):
    """Anything that gives its values when sliced."""

    values: Any

    @contextmanager
    def open(self) -> Iterator[Read]:
        def read(region: Region) -> tuple[Array, int]:
            with reading(self.label):
                return as_numpy(self.values[region]), 0

        yield read

    def span(self, axis: int, start: int, stop: int) -> Span:
        if not isinstance(self.values, np.ndarray):
            return Span(self, start, stop)
        # A worker gets its own rows, not the whole array.
        rows = self.values[sample_region(self.shape, axis, start, stop)]
        return Span(replace(self, values=rows, shape=rows.shape), 0, stop - start)


@dataclass(frozen=True, kw_only=True, eq=False)
class DaskArray(StoredArray):
    """Its tasks join the pass's graph, so that work they share is done once."""

    values: Any
    edges: list[list[int]]  # of the chunks, along each axis
    keys: Array

    is_lazy = True

    def chunk_start(self, axis: int, row: int) -> int:
        return self.edges[axis][bisect_right(self.edges[axis], row) - 1]

    def graph(self) -> dict[Any, Any]:
        return dict(self.values.__dask_graph__())

    def span(self, axis: int, start: int, stop: int) -> Any:
        from dask.task_spec import List, Task, TaskRef

        first, last = bisect_left(self.edges[axis], start), bisect_left(self.edges[axis], stop)
        keys = self.keys[sample_region(self.keys.shape, axis, first, last)]
        return Task(
            None, _join_chunks, self.label, self.markers, axis, keys.shape, List(*map(TaskRef, keys.flat))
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
    )


def _join_chunks(
    label: str, markers: tuple[float, ...], axis: int, grid: tuple[int, ...], chunks: list[Any]
) -> Span:
    nested = np.empty(len(chunks), object)
    for position, chunk in enumerate(chunks):
        nested[position] = as_numpy(chunk)
    values = nested[0] if len(chunks) == 1 else np.block(nested.reshape(grid).tolist())
    array = SlicedArray(label=label, shape=values.shape, dtype=values.dtype, markers=markers, values=values)
    return Span(array, 0, values.shape[axis])
