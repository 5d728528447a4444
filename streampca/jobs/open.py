"""Archives and codes as arrays that decode only the rows that are asked for."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.archiving.lazy import LazyArray
from streampca.archiving.opening import open_archive_source
from streampca.core.files import Location
from streampca.core.marks import KIND_ATTRIBUTE
from streampca.core.tiles import Array
from streampca.core.units import MIB
from streampca.dataset.archive_labels import all_coordinates
from streampca.dataset.coordinates import Annotations, CellBounds, Coordinate
from streampca.dataset.layout import Layout
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.models.codes import open_codes
from streampca.models.projection import apply_in_tiles
from streampca.readers.options import ReadOptions
from streampca.readers.stamps import job_key, stamps_of
from streampca.stores.groups import read_group
from streampca.stores.publishing import Edition

DECODED_BYTES = 32 * MIB  # of a chunk of codes


@dataclass(frozen=True)
class Opened:
    array: LazyArray
    annotations: Annotations
    coordinates: list[Coordinate]
    key: str | None  # equal for an unchanged store
    cell_bounds: tuple[CellBounds, ...] = ()


def open(store: Location) -> Any:
    """An archive or codes as a Dask array, in the shape of the original data."""
    import dask.array as da

    array = (opened := open_lazily(store)).array
    return da.from_array(
        array,
        array.layout.shape(array.chunk_rows),
        name=f"streampca-{opened.key}" if opened.key else False,
        fancy=False,
        meta=np.empty((0,) * array.ndim, array.dtype),
    )


def open_lazily(store: Location) -> Opened:
    path, attributes = read_group(store, "archive", "codes")
    if attributes[KIND_ATTRIBUTE] == "archive":
        edition = Edition.of(path, "recipe")
        source = open_archive_source(path)
        (stored,), layout = source.arrays, source.layout
        assert stored.chunks is not None
        read = partial(replace(stored, coordinates=(), cell_bounds=()).read_run, layout.sample_axis)
        array = LazyArray(
            layout, source.n_samples, source.dtype, stored.chunks[layout.sample_axis], read, edition
        )
        return Opened(array, source.annotations, all_coordinates(source), _key(source), stored.cell_bounds)
    codes = open_codes(path)
    source, layout, decoder = codes.scores, codes.layout, codes.model.decoder(codes.scores.dtype)
    read = partial(_decode_rows, replace(source.arrays[0], coordinates=()), decoder, layout)
    rows = max(1, DECODED_BYTES // (layout.n_features * decoder.dtype.itemsize))
    array = LazyArray(
        layout, source.n_samples, decoder.dtype, min(rows, source.n_samples), read, codes.edition
    )
    return Opened(array, codes.annotations, codes.coordinates, _key(source))


def _key(source: Source) -> str | None:
    return job_key(source, stamps_of(source), ReadOptions())


def _decode_rows(scores: StoredArray, decoder: Any, layout: Layout, start: int, stop: int) -> Array:
    return apply_in_tiles(decoder, scores.read_run(0, start, stop)).reshape(-1, *layout.feature_shape)
