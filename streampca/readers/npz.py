"""NumPy's .npz archives."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from streampca.core.errors import reading, writing
from streampca.core.files import AnyPath
from streampca.core.regions import Region
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.core.units import MIB
from streampca.dataset.coordinates import PIECE_ROWS, Coordinate, label_type, sliced
from streampca.dataset.stacking import find_axis
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.members import choose_array
from streampca.readers.npy import read_header
from streampca.readers.options import ReadOptions
from streampca.readers.storage.chunks import ChunkIndex, chunk_reader
from streampca.readers.storage.raw import RawArray, open_zip, stored_offset
from streampca.readers.storage.sparse import describe_sparse

Header = dict[str, Any]  # what `read_header` returns


@dataclass(frozen=True, kw_only=True, eq=False)
class ZippedArray(StoredArray):
    """A member that is read through the archive, from start to end, against its checksum."""

    offset: int
    is_fortran: bool

    def streams_along(self, axis: int) -> bool:
        return self.chunks is not None

    @contextmanager
    def open(self) -> Iterator[Read]:
        def load(index: ChunkIndex, region: Region) -> Array:
            with self._open_stream() as stream:
                values = np.frombuffer(stream.read(), self.dtype, offset=self.offset)
            return values.reshape(self.shape, order="F" if self.is_fortran else "C")[region]

        yield chunk_reader(self, load)

    def unpack(self, path: Path) -> None:
        """Write the member, header and all, to a file that exists."""
        with writing(str(path)), path.open("r+b") as file:
            for piece in self._pieces():
                file.write(piece)

    def _pieces(self) -> Iterator[bytes]:
        """Yield the member's bytes. As a generator, it keeps errors of writing apart from reading's."""
        with self._open_stream() as stream:
            while piece := stream.read(MIB):
                yield piece

    @contextmanager
    def _open_stream(self) -> Iterator[IO[bytes]]:
        with (
            reading(self.label),
            open_zip(self.paths[0]) as archive,
            archive.open(f"{self.name}.npy") as stream,
        ):
            yield stream


def open_array(path: AnyPath, read_options: ReadOptions) -> StoredArray:
    """Return the chosen member of a .npz archive, or the sparse matrix that its members make up."""
    with open_zip(path) as archive:
        headers = _read_headers(archive)
        if read_options.var is None and {"format", "data", "shape"} <= headers.keys():
            return _open_sparse(path, archive, headers)

        shapes = {name: header["shape"] for name, header in headers.items()}
        name = choose_array(str(path), shapes, read_options.var, read_options.usual_var)
        array = _open_member(path, archive, name, headers[name])
        return _with_ids(array, path, headers, read_options)


def _read_headers(archive: zipfile.ZipFile) -> dict[str, Header]:
    """Return the header of each array in the archive, by its name."""
    headers = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            with archive.open(member) as stream:
                headers[member.removesuffix(".npy")] = read_header(stream)
    return headers


def _with_ids(
    array: StoredArray, path: AnyPath, headers: dict[str, Header], read_options: ReadOptions
) -> StoredArray:
    """Label the samples with the member that --id-column names, if it has one value for each."""
    name = read_options.id_column
    if name not in headers:
        return array
    axis = find_axis(array, read_options.axis)
    shape = headers[name]["shape"]
    if shape != (array.shape[axis],):
        return array

    ids = Coordinate(
        name=name,
        axes=(axis,),
        shape=shape,
        dtype=label_type(headers[name]["dtype"]),
        pieces=partial(_read_labels, path.absolute(), name),
    )
    return replace(array, coordinates=(ids,))


def _read_labels(path: AnyPath, name: str, start: int, stop: int) -> Iterator[Array]:
    """Yield the values `start:stop` of a flat member as labels, piece by piece."""
    with reading(f"{path} ({name})"), open_zip(path) as archive, archive.open(f"{name}.npy") as stream:
        dtype = read_header(stream)["dtype"]
        stream.seek(start * dtype.itemsize, io.SEEK_CUR)
        for first in range(start, stop, PIECE_ROWS):
            n_rows = min(PIECE_ROWS, stop - first)
            piece = np.frombuffer(stream.read(n_rows * dtype.itemsize), dtype)
            yield from sliced(piece, 0, len(piece))


def _open_member(path: AnyPath, archive: zipfile.ZipFile, name: str, header: Header) -> StoredArray:
    """Return one member as an array. A large uncompressed one is read in place, bypassing zipfile."""
    file = path.absolute()
    entry = archive.getinfo(f"{name}.npy")
    fields: dict[str, Any] = {"label": f"{path} ({name})", "name": name, "paths": (file,), **header}

    if entry.file_size <= tuning().small_member_bytes:
        return ZippedArray(chunks=tuple(max(1, size) for size in header["shape"]), **fields)
    if entry.compress_type != zipfile.ZIP_STORED:
        return ZippedArray(**fields)
    fields["offset"] += stored_offset(file, entry)
    return RawArray(file=file, **fields)


def _open_sparse(path: AnyPath, archive: zipfile.ZipFile, headers: dict[str, Header]) -> StoredArray:
    """Return the matrix that `scipy.sparse.save_npz` wrote."""
    form = np.load(archive.open("format.npy"))
    shape = np.load(archive.open("shape.npy"))
    return describe_sparse(
        label=str(path),
        form=str(form.astype(str)),
        sizes=shape,
        open_member=lambda name: _open_member(path, archive, name, headers[name]),
    )
