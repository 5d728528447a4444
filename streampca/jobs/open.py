"""Archives and codes as arrays that decode only the rows that are asked for."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streampca.archiving.lazy import LazyArray
from streampca.archiving.opening import open_archive_source
from streampca.core.files import AnyPath, Location
from streampca.core.marks import KIND_ATTRIBUTE
from streampca.core.tiles import Array
from streampca.core.units import MIB
from streampca.dataset.archive_labels import all_coordinates
from streampca.dataset.coordinates import Annotations, CellBounds, Coordinate
from streampca.dataset.layout import Layout
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.models.codes import open_codes
from streampca.models.projection import Decoder, apply_in_tiles
from streampca.readers.options import ReadOptions
from streampca.readers.stamps import job_key, stamps_of
from streampca.stores.groups import read_group
from streampca.stores.publishing import Edition

if TYPE_CHECKING:
    import dask.array

DECODED_BYTES = 32 * MIB  # of a chunk of codes


@dataclass(frozen=True)
class Opened:
    """An archive or codes as a lazy array, with the labels of the data that it stands for."""

    array: LazyArray
    annotations: Annotations
    coordinates: list[Coordinate]
    key: str | None  # equal for an unchanged store
    cell_bounds: tuple[CellBounds, ...] = ()


def open(store: Location) -> "dask.array.Array":
    """Return the data that an archive or codes stand for, as a Dask array.

    A slice decodes only the chunks that it touches. To get names and coordinates too, use
    ``xarray.open_dataset(store, engine="streampca")``.

    Parameters
    ----------
    store : path or URL
        A store that `compress` or `encode` wrote.

    Returns
    -------
    dask.array.Array
        The decoded data, in their original shape. Reading it is an error once the store has been replaced.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> _ = streampca.encode(streampca.fit(data, 2), data, "codes.zarr")
    >>> streampca.open("codes.zarr")[:3].compute().shape
    (3, 5)
    """
    import dask.array as da

    opened = open_lazily(store)
    array = opened.array
    return da.from_array(
        array,
        chunks=array.layout.shape(array.chunk_rows),
        name=f"streampca-{opened.key}" if opened.key else False,
        fancy=False,
        meta=np.empty((0,) * array.ndim, array.dtype),
    )


def open_lazily(store: Location) -> Opened:
    """Open an archive or codes, without decoding any rows."""
    path, attributes = read_group(store, "archive", "codes")
    if attributes[KIND_ATTRIBUTE] == "archive":
        return _open_archive(path)
    return _open_codes(path)


def _open_archive(path: AnyPath) -> Opened:
    edition = Edition.of(path, "recipe")
    source = open_archive_source(path)
    layout = source.layout
    (stored,) = source.arrays
    assert stored.chunks is not None

    unlabelled = replace(stored, coordinates=(), cell_bounds=())
    array = LazyArray(
        layout,
        source.n_samples,
        source.dtype,
        chunk_rows=stored.chunks[layout.sample_axis],
        read_rows=partial(unlabelled.read_run, layout.sample_axis),
        edition=edition,
    )
    return Opened(array, source.annotations, all_coordinates(source), _key(source), stored.cell_bounds)


def _open_codes(path: AnyPath) -> Opened:
    codes = open_codes(path)
    source = codes.scores
    layout = codes.layout
    decoder = codes.model.decoder(source.dtype)

    unlabelled = replace(source.arrays[0], coordinates=())
    row_bytes = layout.n_features * decoder.dtype.itemsize
    most_rows = max(1, DECODED_BYTES // row_bytes)
    array = LazyArray(
        layout,
        source.n_samples,
        decoder.dtype,
        chunk_rows=min(most_rows, source.n_samples),
        read_rows=partial(_decode_rows, unlabelled, decoder, layout),
        edition=codes.edition,
    )
    return Opened(array, codes.annotations, codes.coordinates, _key(source))


def _key(source: Source) -> str | None:
    """Return a text that stays the same for as long as the source's files do."""
    return job_key(source, stamps_of(source), ReadOptions())


def _decode_rows(scores: StoredArray, decoder: Decoder, layout: Layout, start: int, stop: int) -> Array:
    """Return the decoded samples from `start` to `stop`, each in the features' shape."""
    rows = apply_in_tiles(decoder, scores.read_run(0, start, stop))
    return rows.reshape(-1, *layout.feature_shape)
