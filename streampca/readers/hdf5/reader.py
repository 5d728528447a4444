"""Finding and describing the data sets of an HDF5 file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath
from streampca.core.regions import Shape, whole
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.dataset.coordinates import Pieces, plain_attributes, stored_runs
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import StoredArray
from streampca.readers.hdf5.array import Hdf5Array, PaddedDataset, open_file
from streampca.readers.hdf5.filters import filters_of, is_plain, load_filters
from streampca.readers.hdf5.netcdf4 import (
    HIDDEN_PREFIX,
    dimensions_of,
    is_netcdf,
    is_variable,
    name_of,
    shape_of,
)
from streampca.readers.hdf5.virtual import VirtualSource, count_absent, find_sources
from streampca.readers.options import ReadOptions
from streampca.readers.storage.raw import RawArray
from streampca.readers.trees.finding import open_in_tree, sparse_form, sparse_shape

KEPT_LABEL_BYTES = 512  # so few labels are kept, to save opening their file again
# These attributes tie data sets to their dimensions, and say nothing about the values.
SCALE_ATTRIBUTES = (
    "CLASS",
    "NAME",
    "DIMENSION_LIST",
    "REFERENCE_LIST",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
)
MOST_LINKS = 16  # HDF5 follows no more links in a row


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    """Return the chosen array of an HDF5 file, with its labels."""
    with open_file(path) as file:
        tree = Hdf5Tree(file, label=str(path), paths=(path.absolute(),))
        return open_in_tree(tree, read_options)


@dataclass(frozen=True)
class Hdf5Tree:
    """An open HDF5 group as a `Tree`. `paths` is empty if the user opened the file."""

    group: h5py.Group
    label: str
    paths: tuple[AnyPath, ...]
    # Each call into h5py is slow, and a job may open thousands of files.
    nodes: dict[str, h5py.HLObject | None] = field(default_factory=dict)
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

    def shapes(self) -> dict[str, Shape]:
        links: dict[str, h5py.HardLink | h5py.SoftLink | h5py.ExternalLink] = {}
        self.group.visititems_links(links.__setitem__)

        shapes = {}
        for name, link in links.items():
            if isinstance(link, h5py.SoftLink):  # a second name for an array, not a second candidate
                continue
            member = self._node(name)
            if member is None:
                continue
            if is_variable(member):
                if member.dtype != "S1":  # NetCDF's rows of letters
                    shapes[name.replace(HIDDEN_PREFIX, "")] = member.shape or ()
            elif sparse_form(member.attrs):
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
            values = PaddedDataset(dataset, array.shape)[whole(array.shape)]
            return partial(stored_runs, np.asarray(values))
        return partial(_read_labels, _file_of(dataset, self.paths), dataset.name, array.shape)

    def _node(self, key: str) -> Any:
        """Return the group or data set at `key`, or None. Each is looked up only once."""
        if key not in self.nodes:
            self.nodes[key] = self._find(key)
        return self.nodes[key]

    def _find(self, key: str) -> h5py.HLObject | None:
        """Look a node up. A variable is preferred to the empty data set of a dimension with its name."""
        is_remote = self.paths and not isinstance(self.paths[0], Path)
        if is_remote:
            self._refuse_external_links(self.group, key)
        node = self.group.get(key or ".")
        if isinstance(node, h5py.Dataset) and not is_variable(node):
            return node.parent.get(HIDDEN_PREFIX + name_of(node), node)
        return node

    def _refuse_external_links(self, node: h5py.HLObject, key: str, depth: int = 0) -> None:
        """Refuse a key that leads to another file. At a URL, HDF5 would look for the target in this one."""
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
    """Return the fields of a StoredArray that a data set's attributes give."""
    stored = dataset.attrs
    attributes = {name: stored[name] for name in stored if name not in SCALE_ATTRIBUTES}
    return {
        "packing": Packing.of(attributes, dataset.dtype, is_netcdf(dataset)),
        "attributes": plain_attributes(attributes),
    }


def _file_of(dataset: h5py.Dataset, paths: tuple[AnyPath, ...]) -> AnyPath:
    """Return the file that holds a data set. On disk it may be another, behind an external link."""
    if not paths or isinstance(paths[0], Path):
        return Path(dataset.file.filename).absolute()
    if dataset.is_virtual:
        raise InputError(
            f"{paths[0]} holds a virtual data set, which HDF5 reads only from disk. Pass its sources."
        )
    return paths[0]


def _read_labels(path: AnyPath, key: str, shape: Shape, start: int, stop: int) -> Iterator[Array]:
    """Yield the rows `start:stop` of a data set as they are stored, piece by piece."""
    with reading(f"{path} ({key})"), open_file(path) as file:
        yield from stored_runs(PaddedDataset(file[key], shape), start, stop)


def can_reopen(file: h5py.File) -> bool:
    """Tell whether opening the file's name again gives the same file, as workers must do."""
    if file.driver != "sec2":
        return False
    try:
        with h5py.File(file.filename, "r") as again:
            return bool(again.id == file.id)
    except OSError:  # moved, or open with other settings
        return False


def describe_dataset(dataset: h5py.Dataset, label: str, paths: tuple[AnyPath, ...] = ()) -> StoredArray:
    """Return an array that can read a data set after its file is closed."""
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

    # Only a contiguous data set that has been written has an offset. It can be read without h5py.
    offset = dataset.id.get_offset() if dataset.id.get_storage_size() else None
    if offset and is_plain(dataset):
        return RawArray(offset=offset, **fields)

    chunks = _chunks_to_read(dataset, sources)
    is_by_chunks = dataset.chunks and chunks
    absent = 0 if is_by_chunks else count_absent(dataset) + sum(source.absent for source in sources)
    return Hdf5Array(key=dataset.name, chunks=chunks, absent=absent, **fields)


def _chunks_to_read(dataset: h5py.Dataset, sources: list[VirtualSource]) -> Shape | None:
    """Return the shape of the pieces that reads should follow, or None if any region will do."""
    # Reads of a virtual data set follow its sources' chunks, so as not to decode them again and again.
    grids = [source.chunks for source in sources if source.chunks and len(source.chunks) == dataset.ndim]
    chunks = tuple(map(max, zip(*grids, strict=True))) if grids else dataset.chunks

    is_uncompressed = dataset.chunks and not filters_of(dataset)
    if is_uncompressed and np.prod(chunks) * dataset.dtype.itemsize > tuning().large_chunk_bytes:
        return None  # HDF5 reads any region of such a chunk directly
    return chunks
