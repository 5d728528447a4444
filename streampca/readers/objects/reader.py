"""Describing arrays that are already Python objects: NumPy, SciPy, Dask, Zarr, h5py, xarray, pandas, AnnData.

An object's type is tested by name, so that no library is imported only to find that it isn't in use.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.regions import whole
from streampca.core.tiles import as_numpy, as_tile, is_instance, is_sparse
from streampca.dataset.coordinates import TEXT, Coordinate, plain_attributes, sliced
from streampca.dataset.description import ArrayDescription
from streampca.dataset.stored_array import StoredArray
from streampca.readers.members import choose_array
from streampca.readers.objects.backing_files import files_behind
from streampca.readers.objects.dask_array import from_dask
from streampca.readers.objects.data_array import cell_bounds_in, from_xarray, with_positions
from streampca.readers.objects.handles import from_h5py, from_memory_map, from_zarr, with_stored_labels
from streampca.readers.options import ReadOptions
from streampca.readers.storage.sliced import SlicedArray
from streampca.readers.storage.sparse import describe_sparse, from_sparse
from streampca.readers.tables.kinds import is_arrow_table
from streampca.readers.trees.cf_labels import COMPANION_LISTS, listed_in
from streampca.readers.trees.finding import open_in_tree, sparse_form, sparse_shape
from streampca.readers.trees.single_cell import is_other_matrix

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from anndata import AnnData


def wrap_object(item: Any, label: str, read_options: ReadOptions) -> StoredArray:
    """Describe an array, or the chosen array of a container, so that it can be read like one in a file."""
    with reading(label):
        if is_instance(item, "anndata", "AnnData"):
            return _from_anndata(item, label, read_options)
        if is_instance(item, "pandas", "DataFrame"):
            from streampca.readers.objects.data_frame import from_frame

            return from_frame(item, label, read_options)
        if is_arrow_table(item):
            from streampca.readers.arrow.objects import from_table

            return from_table(item, label, read_options)
        if _is_group(item) and "obs" in item and "var" in item:
            return _from_annotated_group(item, label, read_options)
        if _is_netcdf_object(item):
            from streampca.readers.objects.netcdf_variable import from_netcdf

            return from_netcdf(item, label, read_options)
        if is_instance(item, "xarray", "Dataset"):
            return _from_xarray_dataset(item, label, read_options)
        if _is_group(item) and not sparse_form(item.attrs):
            return _from_group(item, label, read_options)
        return _from_array(item, label, read_options)


def describe_in_memory(item: Any, label: str, read_options: ReadOptions) -> tuple[ArrayDescription, Any]:
    """Return a description of `item`, and its physical values as a NumPy, CSR or Dask array."""
    if isinstance(item, str | os.PathLike):
        raise InputError("transform takes an array in memory. For files, use streampca.encode.")
    is_anndata = is_instance(item, "anndata", "AnnData")
    has_labels = is_anndata or _is_netcdf_object(item) or (hasattr(item, "attrs") and hasattr(item, "shape"))
    described = wrap_object(item, label, read_options) if has_labels else None

    # Take the values out of whatever holds them.
    if described and is_anndata:
        _, item, _ = _anndata_matrix(item, label, described.name)
    elif isinstance(described, SlicedArray) and (described.is_table or _is_netcdf_object(item)):
        item = described.values[whole(described.shape)]
    if is_instance(item, "xarray", "DataArray"):
        item = item.data
    if hasattr(item, "to_memory"):
        item = item.to_memory()

    is_lazy = is_instance(item, "dask.array", "Array")
    values = item if is_lazy else as_tile(item)
    if not described:
        return ArrayDescription(label=label, shape=values.shape, dtype=values.dtype), values
    if packing := described.packing:
        values = values.map_blocks(packing.decode, dtype=packing.dtype) if is_lazy else packing.decode(values)
    return described, values


def _is_group(item: object) -> bool:
    return is_instance(item, "h5py", "Group") or is_instance(item, "zarr", "Group")


def _is_netcdf_object(item: object) -> bool:
    return type(item).__module__.startswith("netCDF4")


def _from_array(item: Any, label: str, read_options: ReadOptions) -> StoredArray:
    """Describe a single array, with its labels, its sample weights and the files behind it."""
    array = with_stored_labels(_describe(item, label), item, read_options)
    if is_instance(item, "xarray", "DataArray") and read_options.weights_name in item.coords:
        weights = item[read_options.weights_name].to_numpy()
        array = replace(array, sample_weights=partial(sliced, weights))
    return replace(array, paths=(*array.paths, *files_behind(item)))


def _describe(item: Any, label: str) -> StoredArray:
    """Describe a single array in the way that its type calls for."""
    if is_sparse(item):
        return from_sparse(item, label)
    if hasattr(item, "to_memory") and hasattr(item, "group"):  # AnnData's view of a sparse group
        item = item.group
    form = sparse_form(item.attrs) if _is_group(item) else None
    if form:
        return describe_sparse(
            label, form, sparse_shape(item.attrs), lambda name: wrap_object(item[name], label, ReadOptions())
        )

    if is_instance(item, "dask.array", "Array"):
        return from_dask(item, label)
    if is_instance(item, "zarr", "Array"):
        return from_zarr(item, label)
    if is_instance(item, "h5py", "Dataset"):
        return from_h5py(item, label)
    if is_instance(item, "xarray", "DataArray"):
        return from_xarray(item, label)
    if isinstance(item, np.memmap):
        in_file = from_memory_map(item)
        if in_file:
            return in_file

    if is_instance(item, "anndata", "Raw"):
        raise InputError(f'{label} is the raw part of an AnnData. Pass the AnnData itself, with var="raw/X".')
    if is_instance(item, "pandas", "Series"):
        raise InputError(f"{label} is one column. Pass a DataFrame, such as its to_frame().")
    values = as_numpy(item)
    return SlicedArray(label=label, shape=values.shape, dtype=values.dtype, values=values)


def _from_xarray_dataset(dataset: "xr.Dataset", label: str, read_options: ReadOptions) -> StoredArray:
    """Describe the chosen variable, with the Dataset's attributes and cell bounds."""
    name = _choose_member(dataset, label, read_options)
    array = _from_array(with_positions(dataset[name], dataset), label, read_options)
    bounds = tuple(cell_bounds_in(dataset, array)) if read_options.keeps_bounds else ()
    return replace(array, file_attributes=plain_attributes(dataset.attrs), cell_bounds=bounds)


def _from_group(group: Any, label: str, read_options: ReadOptions) -> StoredArray:
    """Describe the chosen array of an open HDF5 or Zarr group."""
    if is_instance(group, "h5py", "Group"):
        from streampca.readers.hdf5.reader import Hdf5Tree, can_reopen

        if can_reopen(group.file):
            group.file.flush()
            return open_in_tree(Hdf5Tree(group, group.file.filename, ()), read_options)
    name = _choose_member(group, label, read_options)
    return _from_array(group[name], label, read_options)


def _choose_member(group: Any, label: str, read_options: ReadOptions) -> str:
    """Return the key of the array to read in an HDF5 group, a Zarr group or an xarray Dataset."""
    if read_options.var and read_options.var in group:
        return read_options.var
    return choose_array(label, dict(_shapes(group)), read_options.var, read_options.usual_var)


def _shapes(group: Any, prefix: str = "") -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the key and the shape of each array at any depth, except those that only describe another."""
    companions: set[str] = set()
    if is_instance(group, "xarray", "Dataset"):
        for variable in group.variables.values():
            companions.update(listed_in(variable.attrs, COMPANION_LISTS))

    for name in group:
        if name in companions:
            continue
        member = group[name]
        if hasattr(member, "shape"):
            yield f"{prefix}{name}", member.shape
        elif sparse_form(member.attrs):
            yield f"{prefix}{name}", sparse_shape(member.attrs)
        else:
            yield from _shapes(member, f"{prefix}{name}/")


def _from_anndata(data: "AnnData", label: str, read_options: ReadOptions) -> StoredArray:
    """Describe the chosen matrix of an AnnData, with the names of its rows and columns."""
    fitted_var = read_options.usual_var if is_other_matrix(read_options.usual_var) else None
    key, values, column_names = _anndata_matrix(data, label, read_options.var or fitted_var)

    coordinates = [Coordinate.of(None, (0,), np.asarray(data.obs_names, TEXT))]
    if column_names is not None:
        coordinates.append(Coordinate.of(None, (1,), np.asarray(column_names, TEXT)))
    if read_options.id_column in data.obs:
        coordinates.append(Coordinate.of(read_options.id_column, (0,), data.obs[read_options.id_column]))

    array = replace(wrap_object(values, label, ReadOptions()), name=key, coordinates=tuple(coordinates))
    if read_options.weights_name in data.obs:
        weights = data.obs[read_options.weights_name].to_numpy()
        array = replace(array, sample_weights=partial(sliced, weights))
    return array


def _anndata_matrix(data: "AnnData", label: str, var: str | None) -> tuple[str, Any, "pd.Index | None"]:
    """Return the key that the matrix `var` would have in a file, its values, and its columns' names."""
    # Getting a matrix may read or copy it, so only the chosen one is got.
    matrices: dict[str, tuple[Callable[[], Any], pd.Index | None]] = {"X": (lambda: data.X, data.var_names)}
    for layer in data.layers:
        if layer:
            matrices[f"layers/{layer}"] = (partial(data.layers.get, layer), data.var_names)
    for embedding in data.obsm:
        matrices[f"obsm/{embedding}"] = (partial(data.obsm.get, embedding), None)
    if data.raw is not None:
        matrices["raw/X"] = (lambda: data.raw.X, data.raw.var_names)

    name = (var or "X").replace("raw.X", "raw/X")
    key = name if name in matrices else f"layers/{name}"
    if key in matrices:
        get_values, column_names = matrices[key]
        values = get_values()
        if values is not None:
            return key, values, column_names
    choices = ", ".join(other for other in matrices if other != key)
    raise InputError(f"{label} has no matrix named {name!r}. Choose one with var=: {choices}.")


def _from_annotated_group(group: Any, label: str, read_options: ReadOptions) -> StoredArray:
    """Describe an open AnnData file as if its path had been given, so that it keeps its names."""
    if is_instance(group, "h5py", "Group"):
        from streampca.readers.hdf5.reader import Hdf5Tree, can_reopen

        if can_reopen(group.file):
            group.file.flush()
            return open_in_tree(Hdf5Tree(group, label, ()), read_options)
    elif root := getattr(group.store, "root", None):
        from streampca.readers.zarr.reader import open_array

        return open_array(Path(root, group.path), read_options)
    raise InputError(f"{label} holds AnnData. Pass its path, or read it with anndata and pass that.")
