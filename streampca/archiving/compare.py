"""Measuring an archive against the data that it was made from."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.compression.bounds import Bound, Errors
from streampca.core.errors import CheckError
from streampca.core.files import AnyPath
from streampca.core.regions import narrowed, whole
from streampca.core.tiles import Array
from streampca.dataset.coordinates import Queue
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost


def compare(passes: Passes, path: AnyPath, own: Source, bound: Bound) -> dict[str, float]:
    """Return the largest and the RMS error of the archive `own`. A breach of its bound is a CheckError."""
    source = passes.source
    own_shape = (own.n_samples, *own.layout.feature_shape)
    source_shape = (source.n_samples, *source.layout.feature_shape)
    if own_shape != source_shape:
        raise CheckError(
            f"{path} holds samples and features of shape {own_shape}, but {source.label} {source_shape}."
        )

    archive = replace(own.arrays[0], coordinates=(), cell_bounds=())
    n_features = own.layout.n_features
    cost = Cost(
        per_row=40 * n_features,  # five float64 copies
        per_thread=archive.reader_bytes(is_staging=False) + archive.chunk_bytes,
        shared=archive.library_bytes,
    )
    errors = passes.reduce("Comparing", cost, partial(_Comparer, archive, own.layout.sample_axis, bound))
    assert errors is not None

    found = errors.in_units(bound)
    if errors.breaches:
        row, feature = divmod(errors.first_breach, n_features)
        place, _ = passes.describe_cell(row, feature)
        raise CheckError(
            f"{errors.breaches} values of {path} are off by more than its bound of {bound.value:g}, "
            f"by up to {found['max_error']:g}. The first is {place}."
        )
    if not bound.allows(errors):
        raise CheckError(f"{path} has an RMS error of {found['rmse']:g}, above its bound of {bound.value:g}.")
    return found


class _Comparer:
    """The accumulator that compares the tiles of one part with the same rows of the archive."""

    def __init__(self, archive: StoredArray, axis: int, bound: Bound) -> None:
        self._archive = archive
        self._axis = axis
        self._bound = bound
        self._errors = Errors()
        self._rows: Queue | None = None

    def add(self, first_row: int, tile: Array) -> None:
        self._rows = self._rows or Queue(self._chunks(first_row))
        restored = self._rows.take(len(tile))
        dtype = np.result_type(tile.dtype, restored.dtype)
        errors = Errors.of(tile.astype(dtype, copy=False), restored.astype(dtype, copy=False), self._bound)
        self._errors = self._errors.merge(errors.shifted(first_row * tile.shape[1]))

    def finish(self) -> Errors:
        return self._errors

    def _chunks(self, start: int) -> Iterator[Array]:
        """Yield the archive's flat rows from `start` on, a chunk at a time."""
        array = self._archive
        axis = self._axis
        assert array.chunks is not None
        with array.open() as read:
            while start < array.shape[axis]:
                stop = min(array.shape[axis], array.chunk_start(axis, start) + array.chunks[axis])
                block, _ = read(narrowed(whole(array.shape), axis, start, stop))
                yield np.moveaxis(block, axis, 0).reshape(stop - start, -1)
                start = stop
