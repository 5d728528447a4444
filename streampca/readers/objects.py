"""Arrays that are already Python objects: NumPy, SciPy, Dask, Zarr, h5py, xarray and AnnData."""

import hashlib
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streampca.blocks import as_numpy, is_instance, is_sparse
from streampca.errors import InputError, reading
from streampca.readers.annotated import list_names, open_in_tree, sparse_form, sparse_shape
from streampca.readers.containers import choose_array, missing_markers
from streampca.readers.dask_array import from_dask
from streampca.readers.raw import RawArray
from streampca.readers.sliced import SlicedArray
from streampca.readers.sparse import describe_sparse, from_sparse
from streampca.stored import Names, StoredArray


def wrap_object(item: Any, label: str, var: str | None) -> StoredArray:
    with reading(label):
        if is_instance(item, "anndata", "AnnData"):
            return _from_anndata(item, label, var)
        if _is_group(item) and "obs" in item and "var" in item:
            return _from_annotated_group(item, label, var)
        if is_instance(item, "xarray", "Dataset") or (_is_group(item) and not sparse_form(item.attrs)):
            item = item[var if var and var in item else choose_array(label, dict(_shapes(item)), var)]
        stored = _describe(item, label)
        return replace(stored, paths=(*stored.paths, *_files_behind(item)))


def anndata_matrix(data: Any, label: str, var: str | None) -> tuple[str, Any, Any]:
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


def _from_anndata(data: Any, label: str, var: str | None) -> StoredArray:
    key, values, columns = anndata_matrix(data, label, var)
    names = (_names_in(data.obs_names), None if columns is None else _names_in(columns))
    return replace(wrap_object(values, label, None), name=key, names=names)


def _from_annotated_group(group: Any, label: str, var: str | None) -> StoredArray:
    """An open AnnData file, which its names are read from as from its path."""
    if is_instance(group, "h5py", "Group"):
        from streampca.readers.hdf5 import Hdf5Tree, can_reopen

        if can_reopen(group.file):
            return open_in_tree(Hdf5Tree(group, label, ()), var)
    elif root := getattr(group.store, "root", None):
        from streampca.readers.zarr_store import open_array

        return open_array(Path(root, group.path), var)
    raise InputError(f"{label} holds AnnData. Pass its path, or read it with anndata and pass that.")


def _names_in(index: Any) -> Names:
    return lambda start, stop: list_names(np.asarray(index[start:stop]))


def _is_group(item: Any) -> bool:
    return is_instance(item, "h5py", "Group") or is_instance(item, "zarr", "Group")


def _describe(item: Any, label: str) -> StoredArray:
    if is_sparse(item):
        return from_sparse(item, label)
    if hasattr(item, "to_memory") and hasattr(item, "group"):  # AnnData's view of a sparse group
        item = item.group
    if _is_group(item) and (form := sparse_form(item.attrs)):
        return describe_sparse(
            label, form, sparse_shape(item.attrs), lambda name: wrap_object(item[name], label, None)
        )
    if is_instance(item, "dask.array", "Array"):
        return from_dask(item, label)
    if is_instance(item, "zarr", "Array"):
        return _from_zarr(item, label)
    if is_instance(item, "h5py", "Dataset"):
        return _from_h5py(item, label)
    if is_instance(item, "xarray", "DataArray"):
        return _from_xarray(item, label)
    if isinstance(item, np.memmap) and (raw := _from_memory_map(item)):
        return raw
    values = as_numpy(item)
    return SlicedArray(label=label, shape=values.shape, dtype=values.dtype, values=values)


def _shapes(group: Any, prefix: str = "") -> Iterator[tuple[str, tuple[int, ...]]]:
    for name in group:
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

    from streampca.readers.zarr_store import describe_array, describe_values

    name = array.path.rpartition("/")[2]
    if isinstance(array.store, LocalStore):
        return describe_array(array, str(array.store.root / array.path), array.store.root, name)
    return SlicedArray(**describe_values(array, label), name=name or None, values=array)


def _from_h5py(dataset: Any, label: str) -> StoredArray:
    from streampca.readers.hdf5 import can_reopen, describe_dataset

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
        markers=missing_markers(label, dataset.attrs, dataset.dtype),
        values=dataset,
    )


def _from_xarray(array: Any, label: str) -> StoredArray:
    if array.chunks:
        stored: StoredArray = from_dask(array.data, label)
    else:  # slicing keeps a file-backed variable lazy
        stored = SlicedArray(label=label, shape=array.shape, dtype=array.dtype, values=array.variable)
    indexes = [array.indexes.get(name) for name in array.dims] if array.ndim == 2 else []
    names = tuple(
        None if each is None or each.inferred_type != "string" else _names_in(each) for each in indexes
    )
    return replace(
        stored,
        names=names if any(names) else (),
        name=None if array.name is None else str(array.name),
        dimensions=tuple(map(str, array.dims)),
        orders=tuple(_order(array.indexes[name]) if name in array.indexes else "" for name in array.dims),
        markers=missing_markers(label, array.attrs, array.dtype),
    )


def _order(index: Any) -> str:
    """See `Layout.orders`."""
    from pandas.util import hash_pandas_object

    hashes = hash_pandas_object(index).to_numpy()
    return "/".join(hashlib.sha256(each.tobytes()).hexdigest()[:12] for each in (np.sort(hashes), hashes))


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
