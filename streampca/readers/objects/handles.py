"""Open Zarr arrays, HDF5 datasets and memory maps, which are read from their files where that is possible."""

import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import is_instance
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.raw import RawArray
from streampca.readers.storage.sliced import SlicedArray
from streampca.readers.trees.finding import with_labels

if TYPE_CHECKING:
    import h5py
    import zarr

# A memory map is compared with its file in about so many places, and over so many bytes in each.
N_PROBES = 16
PROBE_BYTES = 4096


def from_zarr(array: "zarr.Array[Any]", label: str) -> StoredArray:
    """Describe an open Zarr array. One in a local folder is read from its files, and any other by Zarr."""
    from zarr.storage import LocalStore

    from streampca.readers.zarr.metadata import Metadata
    from streampca.readers.zarr.reader import describe_array

    _, _, name = array.path.rpartition("/")
    metadata = Metadata.of_array(array)
    if isinstance(array.store, LocalStore):
        root = array.store.root
        return describe_array(metadata, str(root / array.path), root, array.path, name)
    return SlicedArray(**metadata.describe(label), name=name or None, values=array)


def from_h5py(dataset: "h5py.Dataset", label: str) -> StoredArray:
    """Describe an open HDF5 dataset. It is read through this handle only if its file can't be reopened."""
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


def from_memory_map(array: "np.memmap[Any, Any]") -> RawArray | None:
    """Describe a whole, read-only map by its file, and return None for any other map.

    Reading the file is better, since mapped pages would count as resident memory.
    """
    if array.mode != "r" or not isinstance(array.base, mmap.mmap) or not array.filename:
        return None
    file = Path(array.filename)
    mapped = array.reshape(-1, order="A").view(np.uint8)

    # The name may have passed to another file since the map was made.
    with suppress(OSError), file.open("rb") as stream:
        for start in range(0, len(mapped), len(mapped) // N_PROBES + 1):
            probe = mapped[start : start + PROBE_BYTES].tobytes()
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


def with_stored_labels(array: StoredArray, item: Any, read_options: ReadOptions) -> StoredArray:
    """Give an open Zarr or HDF5 array the coordinates that it has when it is read from its path.

    `array` is the description of `item`. For any other kind of item, it is returned as it is.
    """
    if isinstance(array, SlicedArray) or not array.dimensions:
        return array
    if is_instance(item, "zarr", "Array"):
        from streampca.readers.zarr.reader import with_group_labels

        return with_group_labels(array, item.store.root / item.path, read_options)
    if is_instance(item, "h5py", "Dataset"):
        from streampca.readers.hdf5.reader import Hdf5Tree

        tree = Hdf5Tree(item.file, item.file.filename, ())
        return with_labels(tree, item.name.lstrip("/"), array, read_options)
    return array
