"""NumPy's .npz archives."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from streampca.blocks import Array
from streampca.errors import InputError, reading, writing
from streampca.readers.chunks import ChunkIndex, chunk_reader
from streampca.readers.containers import choose_array
from streampca.readers.npy import read_header
from streampca.readers.raw import RawArray, stored_offset
from streampca.source import Read, StoredArray
from streampca.units import MIB

# A member up to this size is read as one chunk.
SMALL_MEMBER_BYTES = 16 * MIB


@dataclass(frozen=True, kw_only=True, eq=False)
class ZippedArray(StoredArray):
    """A member that is read through the archive, from start to end, against its checksum."""

    offset: int
    is_fortran: bool

    @property
    def is_packed(self) -> bool:  # type: ignore[override]
        return self.chunks is None

    @contextmanager
    def open(self) -> Iterator[Read]:
        def load(index: ChunkIndex) -> Array:
            with self._member() as stream:
                values = np.frombuffer(stream.read(), self.dtype, offset=self.offset)
            return values.reshape(self.shape, order="F" if self.is_fortran else "C")

        yield chunk_reader(self, load, fill=None)

    def unpack(self, path: Path) -> RawArray:
        with writing(str(path)), path.open("wb") as file:
            for piece in self._pieces():
                file.write(piece)
        return RawArray(
            label=self.label,
            shape=self.shape,
            dtype=self.dtype,
            file=path,
            offset=self.offset,
            is_fortran=self.is_fortran,
        )

    def _pieces(self) -> Iterator[bytes]:
        with self._member() as stream:
            while piece := stream.read(MIB):
                yield piece

    @contextmanager
    def _member(self) -> Iterator[IO[bytes]]:
        with (
            reading(self.label),
            zipfile.ZipFile(self.paths[0]) as archive,
            archive.open(f"{self.name}.npy") as stream,
        ):
            yield stream


def open_array(path: Path, var: str | None) -> StoredArray:
    file = path.absolute()
    with zipfile.ZipFile(file) as archive:
        headers = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as stream:
                    headers[member.removesuffix(".npy")] = read_header(stream)
        if {"format", "data", "shape"} <= headers.keys() and var is None:
            raise InputError(f"{path} holds a sparse matrix, but streampca reads dense arrays only.")
        name = choose_array(path, {name: header["shape"] for name, header in headers.items()}, var)
        entry = archive.getinfo(f"{name}.npy")
    fields: dict[str, Any] = {"label": f"{path} ({name})", "name": name, "paths": (file,), **headers[name]}
    if entry.file_size <= SMALL_MEMBER_BYTES:
        return ZippedArray(chunks=fields["shape"], **fields)
    if entry.compress_type != zipfile.ZIP_STORED:
        return ZippedArray(**fields)
    fields["offset"] += stored_offset(file, entry)
    return RawArray(file=file, **fields)
