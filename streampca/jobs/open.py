"""Archives and codes as arrays that decode only the rows that are asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.files import Location
from streampca.core.marks import KIND_ATTRIBUTE
from streampca.core.tiles import Array
from streampca.core.units import MIB
from streampca.dataset.coordinates import Annotations, Coordinate
from streampca.dataset.layout import Layout
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.jobs.decode import open_codes
from streampca.models.projection import apply_in_tiles
from streampca.readers.options import ReadOptions
from streampca.stores.groups import read_group
from streampca.stores.ledger import job_key, stamps_of
from streampca.stores.publishing import Edition

DECODED_BYTES = 32 * MIB  # of a chunk of codes


@dataclass(frozen=True)
class LazyArray:
    layout: Layout
    n_samples: int
    dtype: np.dtype[Any]
    chunk_rows: int
    read_rows: Callable[[int, int], Array]  # with samples first
    edition: Edition  # of the store, which may be replaced long before its rows are read

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape(self.n_samples)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
        """Each axis takes a number, a slice or an array of positions, whatever the others take."""
        axis, keys = (
            self.layout.sample_axis,
            [each if isinstance(each, slice) else np.ravel(each) for each in key],
        )
        wanted = keys.pop(axis)
        if not isinstance(wanted, slice) and ((wanted >= self.n_samples) | (wanted < -self.n_samples)).any():
            raise IndexError(f"an index is out of bounds for {self.n_samples} samples")
        rows = (
            np.arange(*wanted.indices(self.n_samples))
            if isinstance(wanted, slice)
            else wanted % self.n_samples
        )

        def pick(block: Array) -> Array:
            for at, each in enumerate(keys):
                block = block[(slice(None),) * (at + 1) + (each,)]
            return block

        pieces = [pick(np.empty((0, *self.layout.feature_shape), self.dtype))]
        runs = np.split(rows, 1 + np.flatnonzero(np.diff(rows // self.chunk_rows))) if len(rows) else ()
        try:
            for run in runs:
                pieces.append(pick(self.read_rows(int(run.min()), int(run.max()) + 1))[run - run.min()])
        finally:  # a read that fails may have the same cause
            self.edition.check()
        dropped = tuple(
            at for at, each in enumerate(key) if not isinstance(each, slice) and not np.ndim(each)
        )
        return np.moveaxis(np.concatenate(pieces), 0, axis).squeeze(dropped)


@dataclass(frozen=True)
class Opened:
    array: LazyArray
    annotations: Annotations
    coordinates: list[Coordinate]
    key: str | None  # equal for an unchanged store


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
        from streampca.jobs.compress import open_archive_source

        edition = Edition.of(path, "recipe")
        source = open_archive_source(path)
        (stored,), layout = source.arrays, source.layout
        assert stored.chunks is not None
        read = partial(replace(stored, coordinates=()).read_run, layout.sample_axis)
        array = LazyArray(
            layout, source.n_samples, source.dtype, stored.chunks[layout.sample_axis], read, edition
        )
        return Opened(array, source.annotations, source.coordinates, _key(source))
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
