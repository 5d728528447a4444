"""Decoding Zarr chunks in the calling thread.

zarr's own reads run on a shared event loop, copy each chunk, and can't tell an absent chunk from a full one.
"""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import deflate
import google_crc32c
import numpy as np

from streampca.core import files
from streampca.core.files import AnyPath
from streampca.core.regions import Region, Shape
from streampca.core.tiles import Array
from streampca.readers.storage.chunks import ChunkIndex, codec_decoder
from streampca.readers.storage.raw import open_zip, read_box, stored_offset
from streampca.readers.zarr.metadata import Metadata

# Returns a key's bytes, or a slice of them, or None where the key is absent.
Fetch = Callable[[str, slice | None], Array | None]
Decode = Callable[[Any], Any]

ABSENT = 2**64 - 1  # marks an absent chunk in a Zarr shard's index
CHECKSUM_BYTES = 4  # of a CRC-32C
# These codecs are undone here. zarr reads all others.
VERSION_2_CODECS = ("blosc", "zstd", "lz4", "zlib", "gzip", "bz2", "lzma", "shuffle", "delta", "crc32")


@contextmanager
def open_files(store: AnyPath, prefix: str, is_folder: bool) -> Iterator[Fetch]:
    """Give a function that fetches the keys under `prefix` in a folder or a zip file."""
    if is_folder:
        yield partial(_fetch_from_folder, store / prefix)
    else:
        with open_zip(store) as archive:
            yield partial(_fetch_from_zip, store, archive, prefix)


def _fetch_from_folder(folder: AnyPath, key: str, part: slice | None) -> Array | None:
    # On disk, joining strings is faster than making a Path for each chunk.
    return files.fetch(f"{folder}/{key}" if isinstance(folder, Path) else folder / key, part)


def _fetch_from_zip(
    store: AnyPath, archive: zipfile.ZipFile, prefix: str, key: str, part: slice | None
) -> Array | None:
    """Return a zip member's bytes, or the slice `part` of them. Return None if it is absent."""
    try:
        entry = archive.getinfo(f"{prefix}/{key}".lstrip("/"))
    except KeyError:
        return None

    start, stop, _ = (part or slice(None)).indices(entry.file_size)
    if part and entry.compress_type == zipfile.ZIP_STORED:  # zipfile would read its way to `start`
        origin = stored_offset(store, entry)
        if start >= stop:
            return np.empty(0, np.uint8)
        return files.fetch(store, slice(origin + start, origin + stop))
    with archive.open(entry) as stream:
        stream.seek(start)
        return np.frombuffer(stream.read(max(0, stop - start)), np.uint8)


@dataclass(frozen=True)
class Encoding:
    """How one chunk's bytes become an array."""

    steps: Sequence[Decode]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    axes: tuple[int, ...]  # the order in which they are stored
    index: "Encoding | None" = None  # how a Zarr shard's index is encoded, if there are Zarr shards
    index_bytes: slice | None = None  # where that index lies in its file

    def decode(self, data: Any) -> Array:
        """Return the chunk whose stored bytes are in the buffer `data`."""
        for step in self.steps:
            data = step(data)
        if isinstance(data, np.ndarray):
            data = data.reshape(-1, order="A")
        stored_shape = [self.shape[axis] for axis in self.axes]
        return np.frombuffer(data, self.dtype).reshape(stored_shape).transpose(np.argsort(self.axes))

    @staticmethod
    def of(document: dict[str, Any], dtype: np.dtype[Any]) -> "Encoding | None":
        """Return the encoding that an array's metadata describes, or None for codecs left to zarr."""
        if document["zarr_format"] == 2:
            return _from_version_2(document, dtype)
        shape = document["chunk_grid"]["configuration"]["chunk_shape"]
        match document["codecs"]:
            case [{"name": "sharding_indexed", "configuration": sharding}]:
                return _from_sharding(sharding, dtype, shape)
        return _from_codecs(document["codecs"], dtype, shape)


class ChunkFiles:
    """One array's chunks, each in a file of its own or inside a Zarr shard."""

    def __init__(self, fetch: Fetch, metadata: Metadata, encoding: Encoding | None) -> None:
        self._fetch = fetch
        self._metadata = metadata
        self._encoding = encoding
        self._chunks_per_file = _divided(metadata.file_shape, metadata.chunks)
        self._shard_index = lru_cache(64)(self._read_shard_index)

    def name(self, index: ChunkIndex) -> str:
        """Return the name of the file that holds a chunk."""
        return self._metadata.file_name(_divided(index, self._chunks_per_file))

    def has(self, index: ChunkIndex) -> bool:
        """Tell whether a chunk's file exists."""
        return self._fetch(self.name(index), slice(0)) is not None

    def decode(self, index: ChunkIndex) -> Array | None:
        """Return a whole chunk, or None if it is absent."""
        assert self._encoding is not None
        location = self._locate(index)
        if location is None:
            return None
        data = self._fetch(*location)
        return None if data is None else self._encoding.decode(data)

    def read_piece(self, folder: AnyPath, index: ChunkIndex, region: Region) -> Array | None:
        """Return a region of an uncompressed chunk without reading the rest, or None if it is absent."""
        encoding = self._encoding
        assert encoding is not None
        location = self._locate(index)
        if location is None:
            return None
        name, part = location
        if not (folder / name).exists():
            return None

        offset = part.start if part else 0
        stored_shape = tuple(encoding.shape[axis] for axis in encoding.axes)
        stored_region = tuple(region[axis] for axis in encoding.axes)
        with files.open_runs(folder / name) as read_runs:
            piece = read_box(read_runs, offset, stored_shape, encoding.dtype, stored_region)
        return piece.transpose(np.argsort(encoding.axes))

    def _locate(self, index: ChunkIndex) -> tuple[str, slice | None] | None:
        """Return a chunk's file and, in a Zarr shard, its slice of it. Return None if no index lists it."""
        assert self._encoding is not None
        name = self.name(index)
        if not self._encoding.index:
            return name, None

        entries = self._shard_index(name)
        if entries is None:
            return None
        position = tuple(np.mod(index, self._chunks_per_file))
        start, length = entries[position].tolist()
        if start == ABSENT:
            return None
        return name, slice(start, start + length)

    def _read_shard_index(self, name: str) -> Array | None:
        """Return the offset and length of each chunk in a Zarr shard, or None if its file is absent."""
        assert self._encoding is not None
        assert self._encoding.index is not None
        data = self._fetch(name, self._encoding.index_bytes)
        return None if data is None else self._encoding.index.decode(data)


def _divided(sizes: Shape, divisors: Shape) -> Shape:
    return tuple(size // divisor for size, divisor in zip(sizes, divisors, strict=True))


def _from_version_2(document: dict[str, Any], dtype: np.dtype[Any]) -> Encoding | None:
    """Return the encoding of a version 2 array, or None if it has a codec that is left to zarr."""
    listed = [document["compressor"], *reversed(document["filters"] or ())]
    codecs = [codec for codec in listed if codec]
    if any(codec.get("id") not in VERSION_2_CODECS for codec in codecs):
        return None

    steps = [codec_decoder(dict(codec)) for codec in codecs]
    axes = tuple(range(len(document["chunks"])))
    if document["order"] == "F":
        axes = axes[::-1]
    return Encoding(steps, dtype, document["chunks"], axes)


def _from_sharding(sharding: dict[str, Any], dtype: np.dtype[Any], file_shape: Shape) -> Encoding | None:
    """Return the encoding of chunks in Zarr shards, or None if it has a codec that is left to zarr."""
    chunk_shape = sharding["chunk_shape"]
    index_shape = (*_divided(file_shape, chunk_shape), 2)  # an offset and a length for each chunk
    chunk = _from_codecs(sharding["codecs"], dtype, chunk_shape)
    index = _from_codecs(sharding["index_codecs"], np.dtype(np.uint64), index_shape)
    if chunk is None or index is None:
        return None

    # The only steps that an index may have are checksums.
    size = index.dtype.itemsize * int(np.prod(index_shape)) + CHECKSUM_BYTES * len(index.steps)
    index_bytes = slice(size) if sharding.get("index_location") == "start" else slice(-size, None)
    return replace(chunk, index=index, index_bytes=index_bytes)


def _from_codecs(codecs: Sequence[dict[str, Any]], dtype: np.dtype[Any], shape: Shape) -> Encoding | None:
    """Return the encoding that version 3 codecs make up, or None if one of them is left to zarr."""
    steps: list[Decode] = []
    axes = tuple(range(len(shape)))
    for codec in codecs:
        settings = codec.get("configuration", {})
        match codec["name"]:
            case "transpose":
                axes = tuple(axes[axis] for axis in settings["order"])
            case "bytes":
                dtype = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
            case "crc32c":
                steps.append(strip_checksum)
            case "gzip":
                steps.append(deflate.gzip_decompress)
            case "zstd" | "blosc" as name:  # their frames describe themselves
                steps.append(codec_decoder({"id": name}))
            case _:
                return None
    return Encoding(steps[::-1], dtype, shape, axes)


def strip_checksum(data: Any) -> Array:
    """Check the CRC-32C at the end of a buffer, and return the bytes before it."""
    data = np.frombuffer(data, np.uint8)
    content = data[:-CHECKSUM_BYTES]
    checksum = google_crc32c.value(content).to_bytes(CHECKSUM_BYTES, "little")
    if checksum != data[-CHECKSUM_BYTES:].tobytes():
        raise ValueError("its checksum does not match")
    return content
