"""HDF5 data sets. h5py holds one global lock, so common filters are undone here, in parallel."""

import operator
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath
from streampca.core.regions import Region, extent, whole, within
from streampca.core.tiles import Array
from streampca.dataset.coordinates import Pieces, plain_attributes, stored_runs
from streampca.dataset.packing import Packing, unwritten_value
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.hdf5.filters import DECODERS, decodes_directly, filters_of, is_plain, load_filters
from streampca.readers.hdf5.netcdf4 import (
    HIDDEN_PREFIX,
    dimensions_of,
    is_netcdf,
    is_variable,
    name_of,
    shape_of,
)
from streampca.readers.hdf5.virtual import count_absent, find_sources
from streampca.readers.options import ReadOptions
from streampca.readers.storage.chunks import LARGE_CHUNK_BYTES, ChunkIndex, chunk_reader
from streampca.readers.storage.raw import RawArray
from streampca.readers.trees.finding import open_in_tree, sparse_form, sparse_shape

KEPT_LABEL_BYTES = 512  # so few labels are kept, to save opening their file again
SCALE_ATTRIBUTES = (
    "CLASS",
    "NAME",
    "DIMENSION_LIST",
    "REFERENCE_LIST",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
)
MOST_LINKS = 16  # that HDF5 follows in a row


@dataclass(frozen=True, kw_only=True, eq=False)
class Hdf5Array(StoredArray):
    file: AnyPath
    key: str
    absent: int  # unwritten pieces, for the layouts where a read can't tell

    @contextmanager
    def open(self) -> Iterator[Read]:
        with ExitStack() as cleanup:
            with reading(self.label):
                file = cleanup.enter_context(_open_file(self.file))
            dataset = file[self.key]
            load_filters(self.label, dataset)
            yield (
                self._read_chunks(dataset) if dataset.chunks and self.chunks else self._read_regions(dataset)
            )

    def _read_regions(self, dataset: h5py.Dataset) -> Read:
        values = _Padded(dataset, self.shape)

        def read(region: tuple[slice, ...]) -> tuple[Array, int]:
            with reading(self.label):
                return values[region], 0 if any(span.start for span in region) else self.absent

        return read

    def _read_chunks(self, dataset: h5py.Dataset) -> Read:
        chunks = dataset.chunks
        filters = filters_of(dataset)
        itemsize = self.dtype.itemsize
        size = int(np.prod(chunks)) * itemsize
        is_direct = decodes_directly(dataset)
        written = dataset.shape
        values = _Padded(dataset, self.shape)

        def load(index: ChunkIndex, region: Region) -> Array | None:
            corner = tuple(map(operator.mul, index, chunks))
            if any(map(operator.ge, corner, written)) or not (stored := self._read_stored(dataset, corner)):
                return None
            skipped, data = stored
            del stored
            # Only HDF5 knows whether a chunk at the edge skipped its filters, and what lies past the edge.
            is_doubtful = (bool(filters) and len(data) == size) or written != self.shape
            is_at_edge = is_doubtful and any(map(operator.gt, map(operator.add, corner, chunks), written))
            if is_at_edge or not is_direct:
                del data
                return values[within(tuple(map(slice, corner, corner)), region)]
            for position in reversed(range(len(filters))):
                if not skipped >> position & 1:
                    data = DECODERS[filters[position]](data, size, itemsize)
            return np.frombuffer(data, self.dtype).reshape(chunks)[region]

        return chunk_reader(self, load, values.fill_value)

    def _read_stored(self, dataset: h5py.Dataset, corner: tuple[int, ...]) -> tuple[int, Any] | None:
        """The mask of skipped filters and the bytes of a chunk, unless it is absent."""
        try:
            return dataset.id.read_direct_chunk(corner)
        except Exception:
            if dataset.id.get_chunk_info_by_coord(corner).byte_offset is None:
                return None
            raise


@dataclass(frozen=True)
class _Padded:
    """A data set's values as h5py reads them. NetCDF may give it a larger shape than HDF5 does."""

    dataset: h5py.Dataset
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.dataset.dtype

    @property
    def fill_value(self) -> Any:
        if self.dtype.kind not in "buif":
            return b""
        if is_netcdf(self.dataset):  # in no-fill mode, HDF5's own is 0
            return unwritten_value(self.dataset.attrs, self.dtype)
        return self.dataset.fillvalue

    def __getitem__(self, region: Any) -> Array:
        values = self.dataset[region]
        if self.shape == self.dataset.shape:
            return values
        spans = np.index_exp[region]
        padded = np.full((*extent(spans), *self.shape[len(spans) :]), self.fill_value, self.dtype)
        padded[whole(values.shape)] = values
        return padded


@contextmanager
def _open_file(path: AnyPath) -> Iterator[h5py.File]:
    with ExitStack() as cleanup:
        source = path if isinstance(path, Path) else cleanup.enter_context(path.open())
        yield cleanup.enter_context(h5py.File(source, "r", rdcc_nbytes=0))


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    with _open_file(path) as file:
        return open_in_tree(Hdf5Tree(file, str(path), (path.absolute(),)), read_options)


@dataclass(frozen=True)
class Hdf5Tree:
    group: h5py.Group
    label: str
    paths: tuple[AnyPath, ...]
    # Each call into h5py is slow, and a job may open thousands of files.
    nodes: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, StoredArray] = field(default_factory=dict)

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        node = self._node(key)
        return None if node is None else node.attrs

    def is_array(self, key: str) -> bool:
        return is_variable(self._node(key))

    def names_in(self, key: str) -> list[str]:
        group = self._node(key)
        own = (name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink))
        return [name.removeprefix(HIDDEN_PREFIX) for name in own]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        links: dict[str, Any] = {}
        self.group.visititems_links(links.__setitem__)
        shapes = {}
        for name, link in links.items():
            # A soft link is a second name for an array, not a second candidate.
            member = None if isinstance(link, h5py.SoftLink) else self._node(name)
            if member is not None and is_variable(member):
                if member.dtype != "S1":  # NetCDF's rows of letters
                    shapes[name.replace(HIDDEN_PREFIX, "")] = member.shape or ()
            elif member is not None and sparse_form(member.attrs):
                shapes[name] = sparse_shape(member.attrs)
        return shapes

    def array(self, key: str) -> StoredArray:
        if key not in self.arrays:
            self.arrays[key] = describe_dataset(self._node(key), f"{self.label} ({key})", self.paths)
        return self.arrays[key]

    def pieces(self, key: str) -> Pieces:
        dataset = self._node(key)
        array = self.array(key)
        if array.dtype.kind in "uif" and 0 < array.nbytes <= KEPT_LABEL_BYTES:
            region = whole(array.shape)
            return partial(stored_runs, np.asarray(_Padded(dataset, array.shape)[region]))
        return partial(_read_labels, _file_of(dataset, self.paths), dataset.name, array.shape)

    def _node(self, key: str) -> Any:
        if key not in self.nodes:
            self.nodes[key] = self._find(key)
        return self.nodes[key]

    def _find(self, key: str) -> Any:
        if self.paths and not isinstance(self.paths[0], Path):
            self._refuse_external_links(self.group, key)
        node = self.group.get(key or ".")
        if isinstance(node, h5py.Dataset) and not is_variable(node):
            return node.parent.get(HIDDEN_PREFIX + name_of(node), node)
        return node

    def _refuse_external_links(self, node: Any, key: str, depth: int = 0) -> None:
        """At a URL, HDF5 would look for the link's target in this same file."""
        node = node.file if key.startswith("/") else node
        for name in key.split("/"):
            if name in ("", ".") or not isinstance(node, h5py.Group):
                continue
            link = node.get(name, getlink=True)
            if isinstance(link, h5py.ExternalLink):
                raise InputError(
                    f"{self.label}: {name} is a link to {link.path} in {link.filename}, which HDF5 follows "
                    "only on disk. Pass that file, or choose one of this file's own arrays with --var."
                )
            if isinstance(link, h5py.SoftLink) and depth < MOST_LINKS:
                self._refuse_external_links(node, link.path, depth + 1)
            node = node.get(name)


def describe_attributes(dataset: h5py.Dataset) -> dict[str, Any]:
    """Return the fields of a StoredArray that they give."""
    stored = dataset.attrs
    attributes = {name: stored[name] for name in stored if name not in SCALE_ATTRIBUTES}
    return {
        "packing": Packing.of(attributes, dataset.dtype, is_netcdf(dataset)),
        "attributes": plain_attributes(attributes),
    }


def _file_of(dataset: h5py.Dataset, paths: tuple[AnyPath, ...]) -> AnyPath:
    """On disk that may be another file, behind an external link."""
    if not paths or isinstance(paths[0], Path):
        return Path(dataset.file.filename).absolute()
    if dataset.is_virtual:
        raise InputError(
            f"{paths[0]} holds a virtual data set, which HDF5 reads only from disk. Pass its sources."
        )
    return paths[0]


def _read_labels(path: AnyPath, key: str, shape: tuple[int, ...], start: int, stop: int) -> Iterator[Array]:
    with reading(f"{path} ({key})"), _open_file(path) as file:
        yield from stored_runs(_Padded(file[key], shape), start, stop)


def can_reopen(file: h5py.File) -> bool:
    """Whether opening the file's name again gives the same file, as workers must do."""
    if file.driver != "sec2":
        return False
    try:
        with h5py.File(file.filename, "r") as again:
            return bool(again.id == file.id)
    except OSError:  # moved, or open with other settings
        return False


def describe_dataset(dataset: h5py.Dataset, label: str, paths: tuple[AnyPath, ...] = ()) -> StoredArray:
    file = _file_of(dataset, paths)
    load_filters(label, dataset)
    sources = list(find_sources(dataset, label))
    fields: dict[str, Any] = {
        "label": label,
        "name": name_of(dataset),
        "shape": shape_of(dataset),
        "dtype": dataset.dtype,
        "dimensions": dimensions_of(dataset),
        **describe_attributes(dataset),
        "paths": (*paths, file, *(source.path for source in sources)),
        "file": file,
    }
    if dataset.id.get_storage_size() and (offset := dataset.id.get_offset()) and is_plain(dataset):
        return RawArray(offset=offset, **fields)
    # Reads of a virtual data set follow its sources' chunks, so as not to decode them again and again.
    grids = [source.chunks for source in sources if source.chunks and len(source.chunks) == dataset.ndim]
    chunks = tuple(map(max, zip(*grids, strict=True))) if grids else dataset.chunks
    if (
        dataset.chunks
        and not filters_of(dataset)
        and np.prod(chunks) * dataset.dtype.itemsize > LARGE_CHUNK_BYTES
    ):
        chunks = None  # HDF5 reads any region of such a chunk directly
    is_by_chunks = dataset.chunks and chunks
    absent = 0 if is_by_chunks else count_absent(dataset) + sum(source.absent for source in sources)
    return Hdf5Array(key=dataset.name, chunks=chunks, absent=absent, **fields)
