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
