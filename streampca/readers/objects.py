"""Arrays that are already Python objects: NumPy, Dask, Zarr, h5py and xarray."""

import mmap
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from streampca.blocks import Array, as_numpy, is_instance
from streampca.errors import InputError, reading
from streampca.readers.containers import choose_array, missing_markers
from streampca.readers.raw import RawArray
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


def wrap_object(item: Any, label: str, var: str | None) -> StoredArray:
    if is_instance(item, "h5py", "Group") or is_instance(item, "zarr", "Group"):
        if var is None or var not in item:
            shapes = {name: item[name].shape for name in item if hasattr(item[name], "shape")}
            var = choose_array(Path(label), shapes, var)
        item = item[var]
    if is_instance(item, "dask.array", "Array"):
        return _from_dask(item, label)
    if is_instance(item, "zarr", "Array"):
        return _from_zarr(item, label)
    if is_instance(item, "h5py", "Dataset"):
        return _from_h5py(item, label)
    if is_instance(item, "xarray", "DataArray"):
        return _from_xarray(item, label)
    if isinstance(item, np.memmap) and (raw := _from_memory_map(item)):
        return raw
    with reading(label):
        values = as_numpy(item)
    paths = (Path(item.filename),) if isinstance(item, np.memmap) and item.filename else ()
    return SlicedArray(label=label, shape=values.shape, dtype=values.dtype, values=values, paths=paths)


def _from_dask(array: Any, label: str) -> DaskArray:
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


def _from_zarr(array: Any, label: str) -> StoredArray:
    from zarr.storage import LocalStore, ZipStore

    from streampca.readers.zarr_store import describe_array, describe_values

    name = array.path.rpartition("/")[2]
    if isinstance(array.store, LocalStore):
        return describe_array(array, str(array.store.root / array.path), array.store.root, name)
    paths = (Path(array.store.path).absolute(),) if isinstance(array.store, ZipStore) else ()
    return SlicedArray(**describe_values(array, label), name=name or None, paths=paths, values=array)


def _from_h5py(dataset: Any, label: str) -> StoredArray:
    from streampca.readers.hdf5 import describe_dataset

    if not dataset:
        raise InputError(f"{label} belongs to a closed HDF5 file. Keep it open, or pass its path.")
    if dataset.file.driver == "sec2" and dataset.name and not dataset.file.swmr_mode:
        dataset.file.flush()
        return describe_dataset(dataset, f"{dataset.file.filename} ({dataset.name.lstrip('/')})")
    return SlicedArray(
        label=label,
        shape=dataset.shape,
        dtype=dataset.dtype,
        chunks=dataset.chunks,
        markers=missing_markers(label, dataset.attrs, dataset.dtype),
        values=dataset,
    )


def _from_xarray(array: Any, label: str) -> StoredArray:
    if array.chunks:
        stored: StoredArray = _from_dask(array.data, label)
    else:  # slicing keeps a file-backed variable lazy
        stored = SlicedArray(label=label, shape=array.shape, dtype=array.dtype, values=array.variable)
    return replace(
        stored,
        name=None if array.name is None else str(array.name),
        dimensions=tuple(map(str, array.dims)),
        markers=missing_markers(label, array.attrs, array.dtype),
    )


def _from_memory_map(array: "np.memmap[Any, Any]") -> RawArray | None:
    """A whole, read-only map is read from its file, since mapped pages would count as resident."""
    if array.mode != "r" or not isinstance(array.base, mmap.mmap) or not array.filename:
        return None
    file = Path(array.filename)
    if not file.is_file():
        return None
    return RawArray(
        label=str(file),
        shape=array.shape,
        dtype=array.dtype,
        paths=(file,),
        file=file,
        offset=array.offset,
        is_fortran=not array.flags.c_contiguous,
    )
