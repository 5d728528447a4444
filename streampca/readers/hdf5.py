"""HDF5 data sets. h5py holds one global lock, so common filters are undone here, in parallel."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import deflate
import h5py
import numpy as np

from streampca.blocks import Array
from streampca.coding import Coding
from streampca.coordinates import Pieces, as_text, plain_attributes, sliced
from streampca.errors import InputError, reading
from streampca.files import Place
from streampca.readers.chunks import LARGE_CHUNK_BYTES, ChunkIndex, chunk_reader, codec_decoder
from streampca.readers.hdf5_virtual import count_absent, find_sources
from streampca.readers.raw import RawArray
from streampca.readers.trees import UNWRITTEN, open_in_tree, sparse_form, sparse_shape, with_default_fill
from streampca.readers.wanted import Wanted
from streampca.regions import Region, extent, within
from streampca.stored import Read, StoredArray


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


@dataclass(frozen=True, kw_only=True, eq=False)
class Hdf5Array(StoredArray):
    file: Place
    key: str
    absent: int  # unwritten pieces, for the layouts where a read can't tell

    @contextmanager
    def open(self) -> Iterator[Read]:
        with ExitStack() as cleanup:
            with reading(self.label):
                file = cleanup.enter_context(_open_file(self.file))
            dataset = file[self.key]
            _load_filters(self.label, dataset)
            yield (
                self._read_chunks(dataset) if dataset.chunks and self.chunks else self._read_regions(dataset)
            )

    def _read_regions(self, dataset: h5py.Dataset) -> Read:
        def read(region: tuple[slice, ...]) -> tuple[Array, int]:
            with reading(self.label):
                return dataset[region], 0 if any(span.start for span in region) else self.absent

        return read

    def _read_chunks(self, dataset: h5py.Dataset) -> Read:
        chunks, filters, itemsize = dataset.chunks, _filters(dataset), self.dtype.itemsize
        size = int(np.prod(chunks)) * itemsize
        is_direct, written = _decodes_directly(dataset), dataset.shape[0]

        def load(index: ChunkIndex, region: Region) -> Array | None:
            corner = tuple(at * step for at, step in zip(index, chunks, strict=True))
            if corner[0] >= written or not (stored := self._read_stored(dataset, corner)):
                return None
            skipped, data = stored
            del stored
            if not is_direct:
                del data
                piece = dataset[within(tuple(map(slice, corner, corner)), region)]
                lacking = [(0, size - found) for size, found in zip(extent(region), piece.shape, strict=True)]
                return np.pad(piece, lacking, constant_values=dataset.fillvalue) if lacking[0][1] else piece
            for position in reversed(range(len(filters))):
                if not skipped >> position & 1:
                    data = DECODERS[filters[position]](data, size, itemsize)
            return np.frombuffer(data, self.dtype).reshape(chunks)[region]

        return chunk_reader(self, load, dataset.fillvalue)

    def _read_stored(self, dataset: h5py.Dataset, corner: tuple[int, ...]) -> tuple[int, Any] | None:
        """The mask of skipped filters and the bytes of a chunk, unless it is absent."""
        try:
            return dataset.id.read_direct_chunk(corner)
        except Exception:
            if dataset.id.get_chunk_info_by_coord(corner).byte_offset is None:
                return None
            raise


@contextmanager
def _open_file(path: Place) -> Iterator[h5py.File]:
    with ExitStack() as cleanup:
        source = path if isinstance(path, Path) else cleanup.enter_context(path.open())
        yield cleanup.enter_context(h5py.File(source, "r", rdcc_nbytes=0))


def open_array(path: Place, wanted: Wanted) -> StoredArray:
    with _open_file(path) as file:
        return open_in_tree(Hdf5Tree(file, str(path), (path.absolute(),)), wanted)


@dataclass(frozen=True)
class Hdf5Tree:
    group: h5py.Group
    label: str
    paths: tuple[Place, ...]

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        return None if (node := self.group.get(key or ".")) is None else node.attrs

    def is_array(self, key: str) -> bool:
        return _is_variable(self.group.get(key or "."))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {}

        def note(name: str, link: Any) -> None:
            # A soft link is a second name for an array, not a second candidate.
            member = None if isinstance(link, h5py.SoftLink) else self.group.get(name)
            if member is not None and _is_variable(member):
                shapes[name] = member.shape or ()
            elif member is not None and sparse_form(member.attrs):
                shapes[name] = sparse_shape(member.attrs)

        self.group.visititems_links(note)
        return shapes

    def array(self, key: str) -> StoredArray:
        return describe_dataset(self.group[key], f"{self.label} ({key})", self.paths)

    def pieces(self, key: str) -> Pieces:
        dataset = self.group[key]
        _load_filters(self.label, dataset)
        return partial(_read_labels, _file_of(dataset, self.paths), dataset.name)


def _is_variable(node: Any) -> bool:
    """NetCDF-4 keeps an empty data set for each dimension that has no coordinate."""
    return isinstance(node, h5py.Dataset) and "not a netCDF variable" not in as_text(node.attrs.get("NAME"))


def describe_attributes(dataset: h5py.Dataset) -> dict[str, Any]:
    """The fields of a StoredArray that they give."""
    is_netcdf = dataset.dtype.kind == "f" and float(dataset.fillvalue) == UNWRITTEN
    attributes = with_default_fill(dataset.attrs, dataset.dtype) if is_netcdf else dataset.attrs
    return {"coding": Coding.of(attributes, dataset.dtype), "attributes": plain_attributes(attributes)}


def _file_of(dataset: h5py.Dataset, paths: tuple[Place, ...]) -> Place:
    """On disk that may be another file, behind an external link."""
    if not paths or isinstance(paths[0], Path):
        return Path(dataset.file.filename).absolute()
    if dataset.is_virtual:
        raise InputError(
            f"{paths[0]} holds a virtual data set, which HDF5 reads only from disk. Pass its sources."
        )
    return paths[0]


def _read_labels(path: Place, key: str, start: int, stop: int) -> Iterator[Array]:
    with reading(f"{path} ({key})"), _open_file(path) as file:
        yield from sliced(file[key], start, stop)


def can_reopen(file: h5py.File) -> bool:
    """Whether opening the file's name again gives the same file, as workers must do."""
    if file.driver != "sec2":
        return False
    try:
        with h5py.File(file.filename, "r") as again:
            return bool(again.id == file.id)
    except OSError:  # moved, or open with other settings
        return False


def describe_dataset(dataset: h5py.Dataset, label: str, paths: tuple[Place, ...] = ()) -> StoredArray:
    file = _file_of(dataset, paths)
    _load_filters(label, dataset)
    sources = list(find_sources(dataset, label))
    fields: dict[str, Any] = {
        "label": label,
        "name": dataset.name.rpartition("/")[2],
        "shape": _shape(dataset),
        "dtype": dataset.dtype,
        "dimensions": _dimensions(dataset),
        **describe_attributes(dataset),
        "paths": (*paths, file, *(source.path for source in sources)),
        "file": file,
    }
    if dataset.id.get_storage_size() and (offset := dataset.id.get_offset()) and _is_plain(dataset):
        return RawArray(offset=offset, **fields)
    # Reads of a virtual data set follow its sources' chunks, so as not to decode them again and again.
    grids = [source.chunks for source in sources if source.chunks and len(source.chunks) == dataset.ndim]
    chunks = tuple(map(max, zip(*grids, strict=True))) if grids else dataset.chunks
    if (
        dataset.chunks
        and not _filters(dataset)
        and np.prod(chunks) * dataset.dtype.itemsize > LARGE_CHUNK_BYTES
    ):
        chunks = None  # HDF5 reads any region of such a chunk directly
    is_by_chunks = dataset.chunks and chunks
    absent = 0 if is_by_chunks else count_absent(dataset) + sum(source.absent for source in sources)
    return Hdf5Array(key=dataset.name, chunks=chunks, absent=absent, **fields)


def _shape(dataset: h5py.Dataset) -> tuple[int, ...]:
    """A NetCDF variable is as long as its unlimited dimension, even if its last rows were never written."""
    if not (
        dataset.shape
        and dataset.maxshape[0] is None
        and "DIMENSION_LIST" in dataset.attrs
        and len(dataset.dims[0])
    ):
        return dataset.shape or ()
    is_netcdf = "_Netcdf4Dimid" in (scale := dataset.dims[0][0]).attrs
    return (max(len(dataset), len(scale) * is_netcdf), *dataset.shape[1:])


def _dimensions(dataset: h5py.Dataset) -> tuple[str, ...] | None:
    if not dataset.shape:
        return None
    if dataset.is_scale and dataset.ndim == 1:
        return (dataset.name.rpartition("/")[2],)
    names = tuple(
        axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else "") for axis in dataset.dims
    )
    return names if all(names) else None


def _is_plain(dataset: h5py.Dataset) -> bool:
    """Whether the stored bytes are NumPy's. HDF5 also has 12-bit integers, custom floats and more."""
    return dataset.dtype.kind in "buif" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)


def _filters(dataset: h5py.Dataset) -> list[int]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(position)[0] for position in range(properties.get_nfilters())]


def _decodes_directly(dataset: h5py.Dataset) -> bool:
    filters = _filters(dataset)
    # Only one compressor, last, is sure to decode to exactly a chunk's size.
    is_usual = set(filters[:-1]) <= {h5py.h5z.FILTER_SHUFFLE} and set(filters) <= DECODERS.keys()
    return is_usual and _is_plain(dataset)


def _load_filters(label: str, dataset: h5py.Dataset) -> None:
    if not dataset.is_virtual and _decodes_directly(dataset):
        return
    with suppress(ImportError):
        import hdf5plugin  # noqa: F401  (importing registers its filters)
    if unknown := [code for code in _filters(dataset) if not h5py.h5z.filter_avail(code)]:
        raise InputError(
            f"{label} needs HDF5 filter {unknown[0]}. Install streampca's hdf5-filters extra "
            "(the hdf5plugin package), or set HDF5_PLUGIN_PATH."
        )
