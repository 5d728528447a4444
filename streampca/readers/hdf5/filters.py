"""HDF5's filters, and which of them are undone without h5py."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import deflate
import h5py
import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.readers.storage.chunks import codec_decoder


def _inflate(data: Any, size: int, itemsize: int) -> Any:
    return deflate.zlib_decompress(data, size)


def _unshuffle(data: Any, size: int, itemsize: int) -> Array:
    out = np.empty((size // itemsize, itemsize), np.uint8)
    planes = np.frombuffer(data, np.uint8).reshape(itemsize, -1)
    for start in range(0, len(out), step := 2**17):  # stays in cache between planes
        for byte, plane in enumerate(planes):
            out[start : start + step, byte] = plane[start : start + step]
    return out


def _numcodecs(name: str) -> Callable[[Any, int, int], Any]:
    return lambda data, size, itemsize: codec_decoder({"id": name})(data)


# By the identifiers that The HDF Group registers.
DECODERS = {1: _inflate, 2: _unshuffle, 32001: _numcodecs("blosc"), 32015: _numcodecs("zstd")}
BLOSC = 32001
BLOSC_COMPRESSORS = (0, 1, 2, 4, 5)  # those that numcodecs is built with: all but Snappy


def is_plain(dataset: h5py.Dataset) -> bool:
    """Whether the stored bytes are NumPy's. HDF5 also has 12-bit integers, custom floats and more."""
    return dataset.dtype.kind in "buif" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)


def filters_of(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(position)[0] for position in range(properties.get_nfilters())]


def decodes_directly(dataset: h5py.Dataset) -> bool:
    """Tell whether its filters are among those that are undone here. h5py reads all others."""
    filters = filters_of(dataset)
    # Only one compressor, last, is sure to decode to exactly a chunk's size.
    if not (set(filters[:-1]) <= {h5py.h5z.FILTER_SHUFFLE} and set(filters) <= DECODERS.keys()):
        return False
    if BLOSC in filters:
        settings = dataset.id.get_create_plist().get_filter_by_id(BLOSC)[1]
        if len(settings) > 6 and settings[6] not in BLOSC_COMPRESSORS:
            return False
    return is_plain(dataset)


def load_filters(label: str, dataset: h5py.Dataset) -> None:
    if not dataset.is_virtual and decodes_directly(dataset):
        return
    with suppress(ImportError):
        import hdf5plugin  # noqa: F401  (importing registers its filters)
    if unknown := [code for code in filters_of(dataset) if not h5py.h5z.filter_avail(code)]:
        raise InputError(
            f"{label} needs HDF5 filter {unknown[0]}. Install streampca's hdf5-filters extra "
            "(the hdf5plugin package), or set HDF5_PLUGIN_PATH."
        )
