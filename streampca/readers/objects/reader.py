"""Arrays that are already Python objects: NumPy, SciPy, Dask, Zarr, h5py, xarray, pandas and AnnData."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.regions import whole
from streampca.core.tiles import as_numpy, as_tile, is_instance, is_sparse
from streampca.dataset.coordinates import TEXT, Coordinate, plain_attributes, sliced
from streampca.dataset.description import ArrayDescription
from streampca.dataset.stored_array import StoredArray
from streampca.readers.members import choose_array
from streampca.readers.objects.dask_array import from_dask
from streampca.readers.objects.data_array import cell_bounds_in, from_xarray, with_positions
from streampca.readers.options import ReadOptions
from streampca.readers.storage.raw import RawArray
from streampca.readers.storage.sliced import SlicedArray
from streampca.readers.storage.sparse import describe_sparse, from_sparse
from streampca.readers.trees.cf_labels import COMPANION_LISTS, listed_in
from streampca.readers.trees.finding import open_in_tree, sparse_form, sparse_shape, with_labels
from streampca.readers.trees.single_cell import is_other_matrix


def wrap_object(item: Any, label: str, read_options: ReadOptions) -> StoredArray:
    dataset = None
    with reading(label):
        if is_instance(item, "anndata", "AnnData"):
            return _from_anndata(item, label, read_options)
        if is_instance(item, "pandas", "DataFrame"):
            from streampca.readers.objects.data_frame import from_frame

            return from_frame(item, label, read_options)
        if _is_group(item) and "obs" in item and "var" in item:
            return _from_annotated_group(item, label, read_options)
        if _is_netcdf_object(item):
            from streampca.readers.objects.netcdf_variable import from_netcdf

            return from_netcdf(item, label, read_options)
        if is_instance(item, "h5py", "Group") and not sparse_form(item.attrs):
            from streampca.readers.hdf5.reader import Hdf5Tree, can_reopen

            if can_reopen(item.file):
                item.file.flush()
                return open_in_tree(Hdf5Tree(item, item.file.filename, ()), read_options)
        if is_instance(item, "xarray", "Dataset"):
            dataset = item
            item = with_positions(item[_choose(item, label, read_options)], item)
        elif _is_group(item) and not sparse_form(item.attrs):
            item = item[_choose(item, label, read_options)]
        stored = _with_stored_labels(_describe(item, label), item, read_options)
        if dataset is not None:
            bounds = tuple(cell_bounds_in(dataset, stored)) if read_options.keeps_bounds else ()
            stored = replace(stored, file_attributes=plain_attributes(dataset.attrs), cell_bounds=bounds)
        if is_instance(item, "xarray", "DataArray") and read_options.weights_name in item.coords:
            stored = replace(
                stored, sample_weights=partial(sliced, item[read_options.weights_name].to_numpy())
            )
        return replace(stored, paths=(*stored.paths, *_files_behind(item)))


def _choose(group: Any, label: str, read_options: ReadOptions) -> str:
    if read_options.var and read_options.var in group:
        return read_options.var
    return choose_array(label, dict(_shapes(group)), read_options.var, read_options.usual_var)


def _with_stored_labels(array: StoredArray, item: Any, read_options: ReadOptions) -> StoredArray:
    """Give an open Zarr or HDF5 array the coordinates that it has when it is read from its path."""
    if isinstance(array, SlicedArray) or not array.dimensions:
        return array
    if is_instance(item, "zarr", "Array"):
        from streampca.readers.zarr.reader import with_group_labels

        return with_group_labels(array, item.store.root / item.path, read_options)
    if is_instance(item, "h5py", "Dataset"):
        from streampca.readers.hdf5.reader import Hdf5Tree

        return with_labels(
            Hdf5Tree(item.file, item.file.filename, ()), item.name.lstrip("/"), array, read_options
        )
    return array


def _is_netcdf_object(item: Any) -> bool:
    return type(item).__module__.startswith("netCDF4")


def describe_in_memory(item: Any, label: str, read_options: ReadOptions) -> tuple[ArrayDescription, Any]:
    """With its physical values as a NumPy, CSR or Dask array."""
    if isinstance(item, str | os.PathLike):
        raise InputError("transform takes an array in memory. For files, use streampca.encode.")
    is_anndata = is_instance(item, "anndata", "AnnData")
    has_labels = is_anndata or _is_netcdf_object(item) or (hasattr(item, "attrs") and hasattr(item, "shape"))
    described = wrap_object(item, label, read_options) if has_labels else None
    if described and is_anndata:
        item = _anndata_matrix(item, label, described.name)[1]
    elif isinstance(described, SlicedArray) and (described.is_table or _is_netcdf_object(item)):
        item = described.values[whole(described.shape)]
    item = item.data if is_instance(item, "xarray", "DataArray") else item
    item = item.to_memory() if hasattr(item, "to_memory") else item
    values = item if (is_lazy := is_instance(item, "dask.array", "Array")) else as_tile(item)
    if described and (packing := described.packing):
        values = values.map_blocks(packing.decode, dtype=packing.dtype) if is_lazy else packing.decode(values)
    return described or ArrayDescription(label=label, shape=values.shape, dtype=values.dtype), values


def _anndata_matrix(data: Any, label: str, var: str | None) -> tuple[str, Any, Any]:
    """Its key as in a file, its values, and the names of its columns."""
    matrices = {"X": (lambda: data.X, data.var_names)}
    matrices |= {
        f"layers/{name}": (partial(data.layers.get, name), data.var_names) for name in data.layers if name
    }
    matrices |= {f"obsm/{name}": (partial(data.obsm.get, name), None) for name in data.obsm}
    if data.raw is not None:
        matrices["raw/X"] = (lambda: data.raw.X, data.raw.var_names)
    name = (var or "X").replace("raw.X", "raw/X")
    key = name if name in matrices else f"layers/{name}"
    if key not in matrices or (values := matrices[key][0]()) is None:
        choices = ", ".join(each for each in matrices if each != key)
        raise InputError(f"{label} has no matrix named {name!r}. Choose one with var=: {choices}.")
    return key, values, matrices[key][1]


def _from_anndata(data: Any, label: str, read_options: ReadOptions) -> StoredArray:
    usual = read_options.usual_var if is_other_matrix(read_options.usual_var) else None
    key, values, columns = _anndata_matrix(data, label, read_options.var or usual)
    indexes = ((axis, each) for axis, each in enumerate((data.obs_names, columns)) if each is not None)
    names = tuple(Coordinate.of(None, (axis,), np.asarray(each, TEXT)) for axis, each in indexes)
    if read_options.id_column in data.obs:
        names += (Coordinate.of(read_options.id_column, (0,), data.obs[read_options.id_column]),)
    array = replace(wrap_object(values, label, ReadOptions()), name=key, coordinates=names)
    if read_options.weights_name in data.obs:
        return replace(array, sample_weights=partial(sliced, data.obs[read_options.weights_name].to_numpy()))
    return array


def _from_annotated_group(group: Any, label: str, read_options: ReadOptions) -> StoredArray:
    """An open AnnData file, which its names are read from as from its path."""
    if is_instance(group, "h5py", "Group"):
        from streampca.readers.hdf5.reader import Hdf5Tree, can_reopen

        if can_reopen(group.file):
            return open_in_tree(Hdf5Tree(group, label, ()), read_options)
    elif root := getattr(group.store, "root", None):
        from streampca.readers.zarr.reader import open_array

        return open_array(Path(root, group.path), read_options)
    raise InputError(f"{label} holds AnnData. Pass its path, or read it with anndata and pass that.")


def _is_group(item: Any) -> bool:
    return is_instance(item, "h5py", "Group") or is_instance(item, "zarr", "Group")


def _describe(item: Any, label: str) -> StoredArray:
    if is_sparse(item):
        return from_sparse(item, label)
    if hasattr(item, "to_memory") and hasattr(item, "group"):  # AnnData's view of a sparse group
        item = item.group
    if _is_group(item) and (form := sparse_form(item.attrs)):
        return describe_sparse(
            label, form, sparse_shape(item.attrs), lambda name: wrap_object(item[name], label, ReadOptions())
        )
    if is_instance(item, "dask.array", "Array"):
        return from_dask(item, label)
    if is_instance(item, "zarr", "Array"):
        return _from_zarr(item, label)
    if is_instance(item, "h5py", "Dataset"):
        return _from_h5py(item, label)
    if is_instance(item, "xarray", "DataArray"):
        return from_xarray(item, label)
    if isinstance(item, np.memmap) and (raw := _from_memory_map(item)):
        return raw
    if is_instance(item, "anndata", "Raw"):
        raise InputError(f'{label} is the raw part of an AnnData. Pass the AnnData itself, with var="raw/X".')
    if is_instance(item, "pandas", "Series"):
        raise InputError(f"{label} is one column. Pass a DataFrame, such as its to_frame().")
    values = as_numpy(item)
    return SlicedArray(label=label, shape=values.shape, dtype=values.dtype, values=values)


def _shapes(group: Any, prefix: str = "") -> Iterator[tuple[str, tuple[int, ...]]]:
    variables = group.variables.values() if is_instance(group, "xarray", "Dataset") else ()
    companions = {name for each in variables for name in listed_in(each.attrs, COMPANION_LISTS)}
    for name in (name for name in group if name not in companions):
        if hasattr(member := group[name], "shape"):
            yield f"{prefix}{name}", member.shape
        elif sparse_form(member.attrs):
            yield f"{prefix}{name}", sparse_shape(member.attrs)
        else:
            yield from _shapes(member, f"{prefix}{name}/")


def _files_behind(item: Any) -> Iterator[Path]:
    """The files that an object still reads from, as far as can be traced, so that no output harms them."""
    if is_instance(item, "zarr", "Array"):
        # A folder has a root; a zip file and an fsspec store have a path.
        if (
            place := getattr(item.store, "root", None) or getattr(item.store, "path", None)
        ) and os.path.exists(place):
            yield Path(place, item.path if os.path.isdir(place) else "").absolute()
    elif is_instance(item, "h5py", "Dataset"):
        yield Path(item.file.filename).absolute()
    elif isinstance(item, np.memmap) and item.filename:
        yield Path(item.filename)
    elif is_instance(item, "dask.array", "Array"):
        for name, layer in item.dask.layers.items():
            if str(name).startswith("original-"):  # where from_array keeps its argument
                for value in layer.values():
                    yield from _files_behind(value)
    elif is_instance(item, "xarray", "DataArray"):
        yield from _files_behind(item.variable._data)
    elif type(item).__module__.startswith(("xarray.", "dask.")):  # their wrappers around a lazy array
        yield from _files_behind(
            next((getattr(item, name) for name in ("value", "array", "_array") if hasattr(item, name)), None)
        )


def _from_zarr(array: Any, label: str) -> StoredArray:
    from zarr.storage import LocalStore

    from streampca.readers.zarr.metadata import Metadata
    from streampca.readers.zarr.reader import describe_array

    name, metadata = array.path.rpartition("/")[2], Metadata.of_array(array)
    if isinstance(array.store, LocalStore):
        return describe_array(
            metadata, str(array.store.root / array.path), array.store.root, array.path, name
        )
    return SlicedArray(**metadata.describe(label), name=name or None, values=array)


def _from_h5py(dataset: Any, label: str) -> StoredArray:
    from streampca.readers.hdf5.reader import can_reopen, describe_attributes, describe_dataset

    if not dataset:
        raise InputError(f"{label} belongs to a closed HDF5 file. Keep it open, or pass its path.")
    if dataset.name and can_reopen(dataset.file):
        dataset.file.flush()
        return describe_dataset(dataset, f"{dataset.file.filename} ({dataset.name.lstrip('/')})")
    return SlicedArray(
        label=label,
        shape=dataset.shape,
        dtype=dataset.dtype,
        chunks=dataset.chunks,
        **describe_attributes(dataset),
        values=dataset,
    )


def _from_memory_map(array: "np.memmap[Any, Any]") -> RawArray | None:
    """A whole, read-only map is read from its file, since mapped pages would count as resident."""
    if array.mode != "r" or not isinstance(array.base, mmap.mmap) or not array.filename:
        return None
    file, mapped = Path(array.filename), array.reshape(-1, order="A").view(np.uint8)
    # The name may have passed to another file since the map was made.
    with suppress(OSError), file.open("rb") as stream:
        for start in range(0, len(mapped), len(mapped) // 16 + 1):
            probe = mapped[start : start + 4096].tobytes()
            if os.pread(stream.fileno(), len(probe), array.offset + start) != probe:
                return None
        return RawArray(
            label=str(file),
            shape=array.shape,
            dtype=array.dtype,
            file=file,
            offset=array.offset,
            is_fortran=not array.flags.c_contiguous,
        )
    return None
