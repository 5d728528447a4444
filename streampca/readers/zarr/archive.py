"""An archive that `compress` wrote, as an array like any other."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from streampca.compression.decoding import ChunkDecoder
from streampca.compression.recipe import Recipe
from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.regions import Region, Shape
from streampca.core.serialization import digest
from streampca.core.tiles import Array
from streampca.dataset.layout import Layout
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.storage.chunks import ChunkIndex, chunk_reader
from streampca.readers.trees.cf_labels import find_cell_bounds, find_coordinates
from streampca.readers.trees.tree import Tree
from streampca.readers.zarr.chunks import CHECKSUM_BYTES, strip_checksum

# The names of the archive's two Zarr arrays.
CHUNKS = "chunks"
RECIPE = "recipe"
INDEX_ENTRY_BYTES = 16  # a chunk's offset and length in the index of its Zarr shard
ITEM_HEAD = 8  # Zarr's vlen-bytes codec puts a count and a length before the bytes

_loading = threading.Lock()


@dataclass(frozen=True, kw_only=True, eq=False)
class ArchiveArray(StoredArray):
    """The data in an archive, which are decoded chunk by chunk as they are read."""

    store: AnyPath
    layout: Layout
    shard_chunks: int  # the number of chunks in a Zarr shard
    recipe_id: str  # the digest of the stored recipe
    row_components: int  # the number of components that span whole rows; 0 where they span patches
    is_lossy: bool

    @property
    def library_bytes(self) -> int:  # type: ignore[override]
        """The memory that the basis takes, as integers and in both precisions."""
        return (14 * self.row_components + 48) * self.layout.n_features

    def reader_bytes(self, is_staging: bool) -> int:
        working_bytes_per_value = 12 + 2 * self.dtype.itemsize
        return working_bytes_per_value * self.chunk_bytes // self.dtype.itemsize

    @contextmanager
    def open(self) -> Iterator[Read]:
        assert self.chunks is not None
        axis = self.layout.sample_axis
        chunk_rows = self.chunks[axis]
        feature_shape = self.layout.feature_shape
        with _loading:
            decoder = _load_decoder(self.store, self.recipe_id, self.dtype, feature_shape)
        index_of = lru_cache(4)(self._read_index)

        def load(index: ChunkIndex, region: Region) -> Array:
            zarr_shard, position = divmod(index[axis], self.shard_chunks)
            start, length = index_of(zarr_shard)[position].tolist()
            part = slice(start, start + length)
            data = strip_checksum(_fetch(self.store, f"{CHUNKS}/c/{zarr_shard}", part))

            n_rows = min(chunk_rows, self.shape[axis] - index[axis] * chunk_rows)
            rows = decoder.decode(data[ITEM_HEAD:], n_rows).reshape(n_rows, *feature_shape)
            return np.moveaxis(rows, 0, axis)[region]

        def name_chunk(index: ChunkIndex) -> str:
            return f"{index[axis]}, in {CHUNKS}/c/{index[axis] // self.shard_chunks},"

        yield chunk_reader(self, load, name_chunk=name_chunk)

    def _read_index(self, zarr_shard: int) -> Array:
        """Return the offset and length of each chunk in a Zarr shard, from the index at its end."""
        index_bytes = INDEX_ENTRY_BYTES * self.shard_chunks + CHECKSUM_BYTES
        data = _fetch(self.store, f"{CHUNKS}/c/{zarr_shard}", slice(-index_bytes, None))
        return strip_checksum(data).view("<u8").reshape(-1, 2)


def identify(settings: Mapping[str, Any]) -> str:
    """Return the id of an archive with these settings."""
    return digest(json.dumps(settings, sort_keys=True))[:16]


def open_archive(tree: Tree, path: AnyPath) -> StoredArray:
    """Return the data in the archive at `path`, with the coordinates that are stored beside them."""
    attributes = tree.attributes("") or {}
    settings = attributes["settings"]
    if identify(settings) != attributes["id"]:
        raise InputError(f"{path} was changed after it was written. Restore it.")

    layout = Layout.from_json(settings["layout"])
    array = ArchiveArray(
        label=str(path),
        name=layout.name,
        shape=layout.shape(settings["n_samples"]),
        dtype=np.dtype(settings["dtype"]),
        chunks=layout.shape(settings["chunk_rows"]),
        dimensions=layout.dimension_names(),
        attributes=attributes["attributes"],
        file_attributes=attributes["file_attributes"],
        paths=(path.absolute(),),
        store=path.absolute(),
        layout=layout,
        shard_chunks=settings["shard_chunks"],
        recipe_id=settings["recipe_id"],
        row_components=0 if settings["patch"] else settings["n_components"],
        is_lossy=settings["max_error"] > 0,
    )
    array = replace(array, coordinates=tuple(find_coordinates(tree, "", array)))
    return replace(array, cell_bounds=tuple(find_cell_bounds(tree, "", array)))


def _fetch(store: AnyPath, key: str, part: slice | None = None) -> Array:
    """Return the bytes of one of the archive's files, or a slice of them. The file must exist."""
    data = files.fetch(store / key, part)
    if data is None:
        raise InputError(f"{store}: {key} is missing. Restore the archive.")
    return data


@lru_cache(2)
def _load_decoder(store: AnyPath, recipe_id: str, dtype: np.dtype[Any], shape: Shape) -> ChunkDecoder:
    """Return the decoder for an archive's recipe. All of a process's threads share it."""
    data = _fetch(store, f"{RECIPE}/c/0")[:-CHECKSUM_BYTES]
    if digest(data) != recipe_id:
        raise InputError(f"{store}: {RECIPE}/c/0 is damaged. Restore the archive.")
    return ChunkDecoder(Recipe.from_bytes(data, dtype, shape))
