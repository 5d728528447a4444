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
    shapes = [(each.n_samples, *each.layout.feature_shape) for each in (own, source)]
    if shapes[0] != shapes[1]:
        raise CheckError(
            f"{path} holds samples and features of shape {shapes[0]}, but {source.label} {shapes[1]}."
        )
    archive, n_features = replace(own.arrays[0], coordinates=(), cell_bounds=()), own.layout.n_features
    cost = Cost(
        40 * n_features, archive.reader_bytes(False) + archive.chunk_bytes, shared=archive.library_bytes
    )
    errors = passes.reduce("Comparing", cost, partial(_Comparer, archive, own.layout.sample_axis, bound))
    assert errors is not None
    found = errors.in_units(bound)
    if errors.breaches:
        place, _ = passes.describe_cell(*divmod(errors.first_breach, n_features))
        raise CheckError(
            f"{errors.breaches} values of {path} are off by more than its bound of {bound.value:g}, "
            f"by up to {found['max_error']:g}. The first is {place}."
        )
    if not bound.allows(errors):
        raise CheckError(f"{path} has an RMS error of {found['rmse']:g}, above its bound of {bound.value:g}.")
    return found


class _Comparer:
    def __init__(self, archive: StoredArray, axis: int, bound: Bound) -> None:
        self._archive, self._axis, self._bound, self._errors = archive, axis, bound, Errors()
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
        array, axis = self._archive, self._axis
        assert array.chunks is not None
        with array.open() as read:
            while start < array.shape[axis]:
                stop = min(array.shape[axis], array.chunk_start(axis, start) + array.chunks[axis])
                block, _ = read(narrowed(whole(array.shape), axis, start, stop))
                yield np.moveaxis(block, axis, 0).reshape(stop - start, -1)
                start = stop
