"""An array that decodes only the rows that are asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.dataset.layout import Layout
from streampca.stores.publishing import Edition


@dataclass(frozen=True)
class LazyArray:
    """The data behind an archive or codes, which are decoded as they are indexed."""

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

    def __getitem__(self, key: tuple[int | slice | Array, ...]) -> Array:
        """Return a selection. Each axis takes a number, a slice or positions, whatever the others take."""
        axis = self.layout.sample_axis
        feature_keys = [each if isinstance(each, slice) else np.ravel(each) for each in key]
        rows = self._row_positions(feature_keys.pop(axis))

        no_rows = np.empty((0, *self.layout.feature_shape), self.dtype)
        pieces = [_select_features(no_rows, feature_keys)]
        runs = self._split_by_chunk(rows)
        try:
            for run in runs:
                start = int(run.min())
                stop = int(run.max()) + 1
                pieces.append(_select_features(self.read_rows(start, stop), feature_keys)[run - start])
        finally:  # a read that fails may have the same cause
            self.edition.check()

        scalar_axes = [at for at, each in enumerate(key) if not isinstance(each, slice) and not np.ndim(each)]
        return np.moveaxis(np.concatenate(pieces), 0, axis).squeeze(tuple(scalar_axes))

    def _row_positions(self, wanted: slice | Array) -> Array:
        """Return the positions of the `wanted` rows, none of which is negative."""
        if isinstance(wanted, slice):
            return np.arange(*wanted.indices(self.n_samples))
        if ((wanted >= self.n_samples) | (wanted < -self.n_samples)).any():
            raise IndexError(f"an index is out of bounds for {self.n_samples} samples")
        return wanted % self.n_samples

    def _split_by_chunk(self, rows: Array) -> list[Array]:
        """Split `rows` wherever the next one lies in another chunk."""
        if not len(rows):
            return []
        chunk_changes = np.flatnonzero(np.diff(rows // self.chunk_rows))
        return np.split(rows, 1 + chunk_changes)


def _select_features(block: Array, feature_keys: list[slice | Array]) -> Array:
    """Index each axis after the first with its own key. One at a time, arrays of positions don't pair up."""
    for axis, key in enumerate(feature_keys, start=1):
        earlier_axes = (slice(None),) * axis
        block = block[(*earlier_axes, key)]
    return block
