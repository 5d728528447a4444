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

# Undoes a filter, given a chunk's bytes in any buffer, its decoded size in bytes and the size of one value.
Decoder = Callable[[Any, int, int], Any]

UNSHUFFLED_VALUES = 2**17  # at a time, so that they stay in cache from one byte plane to the next


def _inflate(data: Any, size: int, itemsize: int) -> Any:
    return deflate.zlib_decompress(data, size)


def _unshuffle(data: Any, size: int, itemsize: int) -> Array:
    """Undo the shuffle filter, which stores all values' first bytes, then all second bytes, and so on."""
    out = np.empty((size // itemsize, itemsize), np.uint8)
    planes = np.frombuffer(data, np.uint8).reshape(itemsize, -1)
    for start in range(0, len(out), UNSHUFFLED_VALUES):
        stop = start + UNSHUFFLED_VALUES
        for byte, plane in enumerate(planes):
            out[start:stop, byte] = plane[start:stop]
    return out


def _numcodecs(name: str) -> Decoder:
    """Return a decoder that imports numcodecs only when it is called."""
    return lambda data, size, itemsize: codec_decoder({"id": name})(data)


# The HDF Group registers these identifiers.
DEFLATE = 1
SHUFFLE = 2
BLOSC = 32001
ZSTD = 32015
DECODERS: dict[int, Decoder] = {
    DEFLATE: _inflate,
    SHUFFLE: _unshuffle,
    BLOSC: _numcodecs("blosc"),
    ZSTD: _numcodecs("zstd"),
}
BLOSC_COMPRESSOR_AT = 6  # the position of the compressor's code among the filter's settings
BLOSC_COMPRESSORS = (0, 1, 2, 4, 5)  # those that numcodecs is built with: all but Snappy


def is_plain(dataset: h5py.Dataset) -> bool:
    """Tell whether the stored bytes are NumPy's. HDF5 also has 12-bit integers, custom floats and more."""
    return dataset.dtype.kind in "buif" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)


def filters_of(dataset: h5py.Dataset) -> list[int]:
    """Return the identifiers of a data set's filters, in the order in which they were applied."""
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(position)[0] for position in range(properties.get_nfilters())]


def decodes_directly(dataset: h5py.Dataset) -> bool:
    """Tell whether its filters are among those that are undone here. h5py reads all others."""
    filters = filters_of(dataset)
    # Only one compressor, last, is sure to decode to exactly a chunk's size.
    if any(code != SHUFFLE for code in filters[:-1]):
        return False
    if any(code not in DECODERS for code in filters):
        return False
    if BLOSC in filters:
        settings = dataset.id.get_create_plist().get_filter_by_id(BLOSC)[1]
        if len(settings) > BLOSC_COMPRESSOR_AT and settings[BLOSC_COMPRESSOR_AT] not in BLOSC_COMPRESSORS:
            return False
    return is_plain(dataset)


def load_filters(label: str, dataset: h5py.Dataset) -> None:
    """Register the plugins that h5py may need for a data set. Raise InputError if one is missing."""
    if not dataset.is_virtual and decodes_directly(dataset):
        return
    with suppress(ImportError):
        import hdf5plugin  # noqa: F401  (importing registers its filters)
    unknown = [code for code in filters_of(dataset) if not h5py.h5z.filter_avail(code)]
    if unknown:
        raise InputError(
            f"{label} needs HDF5 filter {unknown[0]}. Install streampca's hdf5-filters extra "
            "(the hdf5plugin package), or set HDF5_PLUGIN_PATH."
        )
