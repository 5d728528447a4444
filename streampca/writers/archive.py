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
from streampca.stores.arrays import OutputArray, array_document, checksum, write_metadata
from streampca.stores.groups import write_group
from streampca.stores.labels import linking, write_coordinates


@dataclass(frozen=True, kw_only=True)
class ZarrShards(OutputArray):
    """A OutputArray whose unit of writing is a shard of encoded chunks."""

    encoder: ChunkEncoder
    inner_rows: int

    @classmethod
    def for_source(cls, store: AnyPath, source: Source, encoder: ChunkEncoder) -> "ZarrShards":
        n_samples, n_features = source.n_samples, source.layout.n_features
        rows = chunk_rows(n_samples, n_features, encoder.recipe.row_components)
        count = min(math.ceil(n_samples / rows), max(1, tuning().archive_shard_values // (rows * n_features)))
        shape = (n_samples, (n_features,), encoder.recipe.dtype, ("chunk",), 0, count * rows)
        return cls(store / CHUNKS, *shape, encoder=encoder, inner_rows=rows)

    def write_chunk(self, chunk: int, rows: Array) -> Errors:
        index, pieces, errors, offset = np.full((self.shard_chunks, 2), ABSENT, "<u8"), [], Errors(), 0
        for inner, start in enumerate(range(0, len(rows), self.inner_rows)):
            data, found = self.encoder.encode_checked(rows[start : start + self.inner_rows])
            item = struct.pack("<II", 1, len(data)) + data
            pieces += [item, checksum(item)]
            index[inner], offset, errors = (
                (offset, len(item) + 4),
                offset + len(item) + 4,
                errors.merge(found),
            )
        files.put(self._places(chunk)[-1], *pieces, index.tobytes(), checksum(index.tobytes()))
        return errors

    @property
    def shard_chunks(self) -> int:
        return self.chunk_rows // self.inner_rows

    def finish(self, attributes: Attributes | None = None) -> None:
        checked = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
        sharding = {
            "chunk_shape": [1],
            "codecs": [{"name": "vlen-bytes", "configuration": {}}, {"name": "crc32c"}],
            "index_codecs": checked,
            "index_location": "end",
        }
        count = math.ceil(self.n_rows / self.inner_rows)
        document = array_document((count,), (self.shard_chunks,), "variable_length_bytes", self.dimensions)
        write_metadata(
            self.path,
            document
            | {"fill_value": "", "codecs": [{"name": "sharding_indexed", "configuration": sharding}]},
        )

    def _places(self, chunk: int) -> list[AnyPath]:
        return [self.path / "c" / str(chunk)]


def finish_archive(
    shards: ZarrShards,
    source: Source,
    coordinates: list[Coordinate],
    bounds: list[CellBounds],
    errors: Errors,
) -> None:
    store, layout, recipe = shards.path.parent, source.layout, shards.encoder.recipe
    bound = shards.encoder.bound
    shards.finish()
    data = np.frombuffer(recipe.to_bytes(), np.uint8)
    files.make_folder(store / RECIPE / "c", parents=True)
    files.put(store / RECIPE / "c" / "0", data.data, checksum(data))
    write_metadata(store / RECIPE, array_document(data.shape, data.shape, "uint8", ("recipe_byte",)))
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
        "recipe_id": digest(data),
        "bound": bound.value,
        "bound_kind": "rmse" if bound.is_rmse else "max_error",
        **errors.in_units(bound),
    }
    annotations = {name: getattr(source.annotations, name) for name in ("attributes", "file_attributes")}
    links = linking(entries, layout.dimension_names())
    write_group(
        store, "archive", id=identify(settings), settings=settings, labels=entries, **annotations, **links
    )


def _stored_bytes(array: StoredArray) -> int:
    """Return the size of the values as their input holds them: packed or sparse, but not compressed."""
    if array.n_stored is None:
        return array.nbytes
    return array.n_stored * (array.dtype.itemsize + 4)  # each has its position
