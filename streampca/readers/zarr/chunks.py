"""Decoding Zarr chunks in the calling thread.

zarr's own reads run on a shared event loop, copy each chunk, and can't tell an absent chunk from a full one.
"""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import deflate
import google_crc32c
import numpy as np

from streampca.core import files
from streampca.core.files import AnyPath
from streampca.core.regions import Region
from streampca.core.tiles import Array
from streampca.readers.storage.chunks import ChunkIndex, codec_decoder
from streampca.readers.storage.raw import open_zip, read_box, stored_offset
from streampca.readers.zarr.metadata import Metadata

# Gives a key's bytes, or a slice of them, or None where the key is absent.
Fetch = Callable[[str, slice | None], Array | None]
Decode = Callable[[Any], Any]

ABSENT = 2**64 - 1  # in a shard's index
# Those that are undone here. zarr reads all others.
VERSION_2_CODECS = ("blosc", "zstd", "lz4", "zlib", "gzip", "bz2", "lzma", "shuffle", "delta", "crc32")


@contextmanager
def open_files(store: AnyPath, prefix: str, is_folder: bool) -> Iterator[Fetch]:
    """The keys under `prefix` in a folder or a zip file."""
    folder = store / prefix

    def from_folder(key: str, part: slice | None) -> Array | None:
        return files.fetch(f"{folder}/{key}" if isinstance(folder, Path) else folder / key, part)

    def from_zip(key: str, part: slice | None) -> Array | None:
        try:
            entry = archive.getinfo(f"{prefix}/{key}".lstrip("/"))
        except KeyError:
            return None
        start, stop, _ = (part or slice(None)).indices(entry.file_size)
        if part and entry.compress_type == zipfile.ZIP_STORED:  # zipfile would read its way to `start`
            origin = stored_offset(store, entry)
            return (
                files.fetch(store, slice(origin + start, origin + stop))
                if start < stop
                else np.empty(0, np.uint8)
            )
        with archive.open(entry) as stream:
            stream.seek(start)
            return np.frombuffer(stream.read(max(0, stop - start)), np.uint8)

    if is_folder:
        yield from_folder
    else:
        with open_zip(store) as archive:
            yield from_zip


@dataclass(frozen=True)
class Encoding:
    """How one chunk's bytes become an array."""

    steps: Sequence[Decode]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    axes: tuple[int, ...]  # the order in which they are stored
    index: "Encoding | None" = None  # of a shard
    index_bytes: slice | None = None

    def decode(self, data: Any) -> Array:
        for step in self.steps:
            data = step(data)
        values = np.frombuffer(
            data.reshape(-1, order="A") if isinstance(data, np.ndarray) else data, self.dtype
        )
        return values.reshape([self.shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))

    @staticmethod
    def of(metadata: dict[str, Any], dtype: np.dtype[Any]) -> "Encoding | None":
        """None for the rare codecs that are left to zarr."""
        if metadata["zarr_format"] == 2:
            configurations = [metadata["compressor"], *reversed(metadata["filters"] or ())]
            if any(each and each.get("id") not in VERSION_2_CODECS for each in configurations):
                return None
            steps = [codec_decoder(dict(each)) for each in configurations if each]
            axes = tuple(range(len(metadata["chunks"])))
            return Encoding(steps, dtype, metadata["chunks"], axes[:: -1 if metadata["order"] == "F" else 1])
        shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        match metadata["codecs"]:
            case [{"name": "sharding_indexed", "configuration": sharding}]:
                return _sharded(sharding, dtype, shape)
        return _from_codecs(metadata["codecs"], dtype, shape)


class ChunkFiles:
    """One array's chunks, each in a file of its own or inside a shard."""

    def __init__(self, fetch: Fetch, metadata: Metadata, encoding: Encoding | None) -> None:
        self._fetch, self._metadata, self._encoding = fetch, metadata, encoding
        self._per_file = [
            outer // inner for outer, inner in zip(metadata.file_shape, metadata.chunks, strict=True)
        ]
        self._shard_index = lru_cache(64)(self._read_shard_index)

    def name(self, index: ChunkIndex) -> str:
        return self._metadata.file_name(
            tuple(at // count for at, count in zip(index, self._per_file, strict=True))
        )

    def has(self, index: ChunkIndex) -> bool:
        return self._fetch(self.name(index), slice(0)) is not None

    def decode(self, index: ChunkIndex) -> Array | None:
        assert self._encoding is not None
        data = (place := self._locate(index)) and self._fetch(*place)
        return None if data is None else self._encoding.decode(data)

    def read_piece(self, folder: AnyPath, index: ChunkIndex, region: Region) -> Array | None:
        """A region of an uncompressed chunk, without the rest of it."""
        encoding = self._encoding
        assert encoding is not None
        if (place := self._locate(index)) is None or not (folder / place[0]).exists():
            return None
        shape = tuple(encoding.shape[axis] for axis in encoding.axes)
        region = tuple(region[axis] for axis in encoding.axes)
        with files.open_runs(folder / place[0]) as runs:
            piece = read_box(runs, place[1].start if place[1] else 0, shape, encoding.dtype, region)
        return piece.transpose(np.argsort(encoding.axes))

    def _locate(self, index: ChunkIndex) -> tuple[str, slice | None] | None:
        assert self._encoding is not None
        key, part = self.name(index), None
        if self._encoding.index:
            if (places := self._shard_index(key)) is None:
                return None
            start, length = places[tuple(np.mod(index, self._per_file))].tolist()
            if start == ABSENT:
                return None
            part = slice(start, start + length)
        return key, part

    def _read_shard_index(self, key: str) -> Array | None:
        assert self._encoding and self._encoding.index  # noqa: PT018
        data = self._fetch(key, self._encoding.index_bytes)
        return None if data is None else self._encoding.index.decode(data)


def _sharded(sharding: dict[str, Any], dtype: np.dtype[Any], shard: tuple[int, ...]) -> Encoding | None:
    chunk = sharding["chunk_shape"]
    grid = (*(outer // inner for outer, inner in zip(shard, chunk, strict=True)), 2)
    inner = _from_codecs(sharding["codecs"], dtype, chunk)
    index = _from_codecs(sharding["index_codecs"], np.dtype(np.uint64), grid)
    if inner is None or index is None:
        return None
    size = 8 * int(np.prod(grid)) + 4 * len(index.steps)  # an index may carry checksums only
    part = slice(size) if sharding.get("index_location") == "start" else slice(-size, None)
    return Encoding(inner.steps, inner.dtype, inner.shape, inner.axes, index, part)


def _from_codecs(codecs: Sequence[Any], dtype: np.dtype[Any], shape: tuple[int, ...]) -> Encoding | None:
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
    data = np.frombuffer(data, np.uint8)
    if google_crc32c.value(data[:-4]).to_bytes(4, "little") != data[-4:].tobytes():
        raise ValueError("its checksum does not match")
    return data[:-4]
