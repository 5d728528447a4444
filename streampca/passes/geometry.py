"""What the planner needs to know of a data set."""

import math
from dataclasses import dataclass, replace

from streampca.core.tiles import float_type
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray


@dataclass(frozen=True)
class Geometry:
    """What the planner needs to know of a data set."""

    n_samples: int
    n_features: int
    itemsize: int
    chunk_bytes: int = 0
    band_bytes: int = 0  # of the chunks that must be decoded together to get whole rows
    column_band_bytes: int = 0  # the same for whole columns
    density: float | None = None  # the share of cells that sparse data store
    n_arrays: int = 1
    is_lazy: bool = False
    is_remote: bool = False
    is_named: bool = False
    is_coded: bool = False  # packed, or with fill values
    is_reordered: bool = False  # some features are out of place, so only whole rows can be read
    must_stage: bool = False  # whatever the budget
    must_stage_columns: bool = False
    own_bytes: int = 0  # see StoredArray for these four
    library_bytes: int = 0
    reader_bytes: int = 0
    staging_reader_bytes: int = 0

    @classmethod
    def of(cls, source: Source) -> "Geometry":
        """Return the geometry of a source."""
        axis = source.layout.sample_axis
        arrays = source.arrays
        n_features = max(math.prod(array.shape) // array.shape[axis] for array in arrays)

        if source.is_sparse:
            itemsize = float_type(source.dtype).itemsize
            entries = sum(array.n_stored or 0 for array in arrays)
            density = entries / sum(math.prod(array.shape) for array in arrays)
            cell_bytes = density * (itemsize + 4)  # each entry has a 32-bit index
        else:
            itemsize = source.dtype.itemsize
            density = None
            cell_bytes = itemsize

        band_rows = max(_band_rows(array, axis) for array in arrays)
        is_chunked = any(array.chunks for array in arrays)
        band_columns = math.prod(source.column_unit) if is_chunked else 0
        return cls(
            source.n_samples,
            n_features,
            itemsize,
            chunk_bytes=max(array.chunk_bytes for array in arrays),
            band_bytes=int(band_rows * n_features * cell_bytes),
            column_band_bytes=int(band_columns * source.n_samples * cell_bytes),
            density=density,
            n_arrays=len(arrays),
            is_lazy=any(array.is_lazy for array in arrays),
            is_remote=any(array.is_remote for array in arrays),
            is_named=source.feature_names is not None,
            is_coded=any(array.packing for array in arrays),
            is_reordered=any(array.selection is not None for array in arrays),
            must_stage=not all(array.streams_along(axis) for array in arrays),
            must_stage_columns=not all(array.streams_along(source.feature_axis) for array in arrays),
            own_bytes=sum(array.own_bytes for array in arrays),
            library_bytes=max(array.library_bytes for array in arrays),
            reader_bytes=max(array.reader_bytes(is_staging=False) for array in arrays),
            staging_reader_bytes=max(array.reader_bytes(is_staging=True) for array in arrays),
        )

    @property
    def row_entries(self) -> int:
        """The number of values that an average row stores."""
        return self.n_features if self.density is None else max(1, math.ceil(self.density * self.n_features))

    @property
    def row_bytes(self) -> int:
        """The memory that an average row takes. A sparse one has 64-bit indices and a pointer."""
        if self.density is None:
            return self.n_features * self.itemsize
        return self.row_entries * (self.itemsize + 8) + 8

    def turned(self) -> "Geometry":
        """Return the geometry of the transpose."""
        return replace(
            self,
            n_samples=self.n_features,
            n_features=self.n_samples,
            band_bytes=self.column_band_bytes,
            column_band_bytes=self.band_bytes,
            must_stage=self.must_stage_columns,
            must_stage_columns=self.must_stage,
            reader_bytes=self.staging_reader_bytes * self.n_arrays,
        )


def _band_rows(array: StoredArray, axis: int) -> int:
    """Return how many rows of `array` must be decoded together, or 0 if it has no chunks."""
    if not array.chunks:
        return 0
    if array.is_sequential and axis == 0:
        return 1
    return min(array.chunks[axis], array.shape[axis])
