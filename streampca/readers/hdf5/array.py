"""Reading an HDF5 data set. h5py holds one global lock, so common filters are undone here, in parallel."""

import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streampca.core.errors import reading
from streampca.core.files import AnyPath
from streampca.core.regions import Region, Shape, extent, whole, within
from streampca.core.tiles import Array
from streampca.dataset.packing import unwritten_value
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.hdf5.filters import DECODERS, decodes_directly, filters_of, load_filters
from streampca.readers.hdf5.netcdf4 import is_netcdf
from streampca.readers.storage.chunks import ChunkIndex, chunk_reader


@dataclass(frozen=True, kw_only=True, eq=False)
class Hdf5Array(StoredArray):
    """The data set `key` in an HDF5 file."""

    file: AnyPath
    key: str
    absent: int  # unwritten pieces, for the layouts where a read can't tell

    @contextmanager
    def open(self) -> Iterator[Read]:
        with ExitStack() as cleanup:
            with reading(self.label):
                file = cleanup.enter_context(open_file(self.file))
            dataset = file[self.key]
            load_filters(self.label, dataset)
            if dataset.chunks and self.chunks:
                yield self._chunk_reader(dataset)
            else:
                yield self._region_reader(dataset)

    def _region_reader(self, dataset: h5py.Dataset) -> Read:
        """Return a function that leaves each region to h5py."""
        values = PaddedDataset(dataset, self.shape)

        def read(region: Region) -> tuple[Array, int]:
            # The unwritten pieces count once, in the region that holds the array's corner.
            absent = 0 if any(span.start for span in region) else self.absent
            with reading(self.label):
                return values[region], absent

        return read

    def _chunk_reader(self, dataset: h5py.Dataset) -> Read:
        """Return a function that reads chunk by chunk, and undoes the filters itself where it can."""
        chunks = dataset.chunks
        filters = filters_of(dataset)
        itemsize = self.dtype.itemsize
        chunk_bytes = int(np.prod(chunks)) * itemsize
        is_direct = decodes_directly(dataset)
        written_shape = dataset.shape
        values = PaddedDataset(dataset, self.shape)

        def is_at_edge(corner: tuple[int, ...]) -> bool:
            far_corner = map(operator.add, corner, chunks)
            return any(map(operator.gt, far_corner, written_shape))

        def load(index: ChunkIndex, region: Region) -> Array | None:
            corner = tuple(map(operator.mul, index, chunks))
            if any(map(operator.ge, corner, written_shape)):
                return None
            stored = _read_stored_chunk(dataset, corner)
            if stored is None:
                return None
            skipped_mask, data = stored
            del stored

            # Only HDF5 knows whether a chunk at the edge skipped its filters, and what lies past the edge.
            may_be_unfiltered = bool(filters) and len(data) == chunk_bytes
            is_doubtful = may_be_unfiltered or written_shape != self.shape
            if (is_doubtful and is_at_edge(corner)) or not is_direct:
                del data
                origin = tuple(slice(start, start) for start in corner)
                return values[within(origin, region)]

            for position in reversed(range(len(filters))):
                was_skipped = (skipped_mask >> position) & 1
                if not was_skipped:
                    decode = DECODERS[filters[position]]
                    data = decode(data, chunk_bytes, itemsize)
            return np.frombuffer(data, self.dtype).reshape(chunks)[region]

        return chunk_reader(self, load, fill=values.fill_value)


@dataclass(frozen=True)
class PaddedDataset:
    """A data set's values as h5py reads them. NetCDF may give it a larger shape than HDF5 does."""

    dataset: h5py.Dataset
    shape: Shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.dataset.dtype

    @property
    def fill_value(self) -> Any:
        """The value that stands wherever nothing was written."""
        if self.dtype.kind not in "buif":
            return b""
        if is_netcdf(self.dataset):  # in no-fill mode, HDF5's own is 0
            return unwritten_value(self.dataset.attrs, self.dtype)
        return self.dataset.fillvalue

    def __getitem__(self, region: Region | slice) -> Array:
        values = self.dataset[region]
        if self.shape == self.dataset.shape:
            return values

        spans = region if isinstance(region, tuple) else (region,)
        shape = (*extent(spans), *self.shape[len(spans) :])
        padded = np.full(shape, self.fill_value, self.dtype)
        padded[whole(values.shape)] = values
        return padded


@contextmanager
def open_file(path: AnyPath) -> Iterator[h5py.File]:
    """Open a local or remote HDF5 file for reading, without a chunk cache."""
    with ExitStack() as cleanup:
        source = path if isinstance(path, Path) else cleanup.enter_context(path.open())
        yield cleanup.enter_context(h5py.File(source, "r", rdcc_nbytes=0))


def _read_stored_chunk(dataset: h5py.Dataset, corner: tuple[int, ...]) -> tuple[int, bytes] | None:
    """Return a chunk's mask of skipped filters and its stored bytes, or None if it is absent."""
    try:
        return dataset.id.read_direct_chunk(corner)
    except Exception:
        if dataset.id.get_chunk_info_by_coord(corner).byte_offset is None:
            return None
        raise
