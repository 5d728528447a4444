"""Reading the values of a Zarr array."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.regions import Region, within
from streampca.core.serialization import digest
from streampca.core.tiles import Array
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.storage.chunks import ChunkIndex, chunk_reader, chunk_region, regular_edges
from streampca.readers.zarr.chunks import ChunkFiles, Encoding, open_files
from streampca.readers.zarr.library import open_with_zarr
from streampca.readers.zarr.metadata import Metadata


@dataclass(frozen=True, kw_only=True, eq=False)
class ZarrArray(StoredArray):
    """The array `key` in a Zarr store, which is a folder or a zip file."""

    store: AnyPath
    is_folder: bool
    key: str
    metadata: Metadata
    is_complete: bool  # streampca writes every chunk, so in its stores an absent one is lost data

    def settled(self, axis: int, rows: int) -> tuple[int, str | None]:
        """Return how many of the first `rows` lie in full files, and the stamp of those files."""
        if not self.is_folder:
            return 0, None
        rows_per_file = self.metadata.file_shape[axis]
        n_full = rows // rows_per_file
        if not n_full:
            return 0, None

        def is_settled(name: str) -> bool:
            position = re.findall(r"\d+", name)
            return len(position) == len(self.shape) and int(position[axis]) < n_full

        stamp = files.stamp([self.store / self.key], is_settled)
        if stamp:
            stamp = digest(stamp, self.metadata.fill_value, self.packing or ())
        return n_full * rows_per_file, stamp

    @contextmanager
    def open(self) -> Iterator[Read]:
        encoding = Encoding.of(self.metadata.document, self.dtype)
        with open_files(self.store, self.key, self.is_folder) as fetch, ExitStack() as cleanup:
            chunk_files = ChunkFiles(fetch, self.metadata, encoding)
            zarr_array = None
            if encoding is None:
                zarr_array = cleanup.enter_context(open_with_zarr(self.store, self.key, self.is_folder))
            edges = regular_edges(self.shape, self.metadata.chunks)

            def load(index: ChunkIndex, region: Region) -> Array | None:
                if zarr_array is not None:
                    in_array = within(chunk_region(self.shape, edges, index), region)
                    piece = np.asarray(zarr_array[in_array]) if chunk_files.has(index) else None
                elif self.chunks is None:  # the chunks are large and uncompressed
                    piece = chunk_files.read_piece(self.store / self.key, index, region)
                else:
                    chunk = chunk_files.decode(index)
                    piece = None if chunk is None else chunk[region]

                if piece is None and self.is_complete:
                    raise InputError(
                        f"{self.label}: chunk {chunk_files.name(index)} is missing. "
                        "Restore the store or write it again."
                    )
                return piece

            fill = self.metadata.fill_value or 0
            yield chunk_reader(self, load, fill=fill, name_chunk=chunk_files.name, edges=edges)
