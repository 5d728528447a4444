"""Values that come from slicing an object."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.errors import reading
from streampca.core.regions import Region, whole
from streampca.core.tiles import Array, as_numpy
from streampca.dataset.stored_array import Read, Span, StoredArray


@dataclass(frozen=True, kw_only=True, eq=False)
class SlicedArray(StoredArray):
    """Anything that gives its values when sliced."""

    values: Any

    @contextmanager
    def open(self) -> Iterator[Read]:
        def read(region: Region) -> tuple[Array, int]:
            with reading(self.label):
                return as_numpy(self.values[region]), 0

        yield read

    def span(self, region: Region, axis: int) -> Span:
        if not isinstance(self.values, np.ndarray):
            return Span(self, region)
        # A worker gets its own share, not the whole array.
        share = self.values[region]
        return Span(replace(self, values=share, shape=share.shape), whole(share.shape))
