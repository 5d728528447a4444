"""Writing an archive: a Zarr group of encoded chunks, their recipe and the data's labels."""

import math
import struct
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from streampca.compression.bounds import Errors
from streampca.compression.encoding import ChunkEncoder
from streampca.compression.sample import chunk_rows
from streampca.core import files
from streampca.core.files import AnyPath
from streampca.core.serialization import digest
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.dataset.coordinates import Attributes, CellBounds, Coordinate
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.readers.zarr.archive import CHUNKS, RECIPE, identify
from streampca.readers.zarr.chunks import ABSENT
from streampca.stores.arrays import CHECKSUM_BYTES, OutputArray, array_document, checksum, write_metadata
from streampca.stores.groups import write_group
from streampca.stores.labels import linking, write_coordinates


@dataclass(frozen=True, kw_only=True)
class ZarrShards(OutputArray):
    """An archive's array of encoded chunks. It is written by Zarr shards, each of which has `chunk_rows`."""

    encoder: ChunkEncoder
    inner_rows: int  # of an encoded chunk

    @classmethod
    def for_source(cls, store: AnyPath, source: Source, encoder: ChunkEncoder) -> "ZarrShards":
        """Return the array that holds `source` in the archive `store`."""
        n_samples = source.n_samples
        n_features = source.layout.n_features
        inner_rows = chunk_rows(n_samples, n_features, encoder.recipe.row_components)
        n_chunks = math.ceil(n_samples / inner_rows)
        most_chunks = max(1, tuning().archive_shard_values // (inner_rows * n_features))
        return cls(
            path=store / CHUNKS,
            n_rows=n_samples,
            row_shape=(n_features,),
            dtype=encoder.recipe.dtype,
            dimensions=("chunk",),
            axis=0,
            chunk_rows=min(n_chunks, most_chunks) * inner_rows,
            encoder=encoder,
            inner_rows=inner_rows,
        )

    def write_chunk(self, chunk: int, rows: Array) -> Errors:
        """Encode and write the rows of one Zarr shard, and return their errors."""
        index = np.full((self.shard_chunks, 2), ABSENT, "<u8")  # each chunk's offset and length
        pieces = []
        errors = Errors()
        offset = 0
        for position, start in enumerate(range(0, len(rows), self.inner_rows)):
            data, chunk_errors = self.encoder.encode_checked(rows[start : start + self.inner_rows])
            errors = errors.merge(chunk_errors)
            item = struct.pack("<II", 1, len(data)) + data  # vlen-bytes: the count of items, then a length
            pieces += [item, checksum(item)]
            length = len(item) + CHECKSUM_BYTES
            index[position] = (offset, length)
            offset += length

        index_bytes = index.tobytes()
        files.put(self._chunk_paths(chunk)[-1], *pieces, index_bytes, checksum(index_bytes))
        return errors

    @property
    def shard_chunks(self) -> int:
        """The number of encoded chunks in a Zarr shard."""
        return self.chunk_rows // self.inner_rows

    def finish(self, attributes: Attributes | None = None) -> None:
        """Write the metadata of a Zarr array that has one string of bytes for each encoded chunk."""
        checked = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
        sharding = {
            "chunk_shape": [1],
            "codecs": [{"name": "vlen-bytes", "configuration": {}}, {"name": "crc32c"}],
            "index_codecs": checked,
            "index_location": "end",
        }
        count = math.ceil(self.n_rows / self.inner_rows)
        document = array_document((count,), (self.shard_chunks,), "variable_length_bytes", self.dimensions)
        document["fill_value"] = ""
        document["codecs"] = [{"name": "sharding_indexed", "configuration": sharding}]
        write_metadata(self.path, document)

    def _chunk_paths(self, chunk: int) -> list[AnyPath]:
        return [self.path / "c" / str(chunk)]


def finish_archive(
    shards: ZarrShards,
    source: Source,
    coordinates: list[Coordinate],
    bounds: list[CellBounds],
    errors: Errors,
) -> None:
    """Write an archive's recipe, labels and metadata, once all its Zarr shards are written."""
    store = shards.path.parent
    layout = source.layout
    recipe = shards.encoder.recipe
    bound = shards.encoder.bound

    shards.finish()
    recipe_bytes = np.frombuffer(recipe.to_bytes(), np.uint8)
    _write_recipe(store / RECIPE, recipe_bytes)
    entries = write_coordinates(store, layout, coordinates, (CHUNKS, RECIPE), cell_bounds=bounds)

    settings: dict[str, Any] = {
        "layout": asdict(layout),
        "n_samples": source.n_samples,
        "dtype": recipe.dtype.name,
        "source_bytes": sum(map(_stored_bytes, source.arrays)),
        "chunk_rows": shards.inner_rows,
        "shard_chunks": shards.shard_chunks,
        "n_components": recipe.n_components,
        "patch": recipe.patch,
        "recipe_id": digest(recipe_bytes),
        "bound": bound.value,
        "bound_kind": "rmse" if bound.is_rmse else "max_error",
        **errors.in_units(bound),
    }
    write_group(
        store,
        "archive",
        id=identify(settings),
        settings=settings,
        labels=entries,
        attributes=source.annotations.attributes,
        file_attributes=source.annotations.file_attributes,
        **linking(entries, layout.dimension_names()),
    )


def _write_recipe(path: AnyPath, data: Array) -> None:
    """Write the bytes of a recipe as an array with one chunk."""
    files.make_folder(path / "c", parents=True)
    files.put(path / "c" / "0", data.data, checksum(data))
    write_metadata(path, array_document(data.shape, data.shape, "uint8", ("recipe_byte",)))


def _stored_bytes(array: StoredArray) -> int:
    """Return the size of the values as their input holds them: packed or sparse, but not compressed."""
    if array.n_stored is None:
        return array.nbytes
    return array.n_stored * (array.dtype.itemsize + 4)  # each has its position
