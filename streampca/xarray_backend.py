"""`xarray.open_dataset(path, engine="streampca")`, for archives and codes."""

from typing import TYPE_CHECKING, Any

import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

if TYPE_CHECKING:
    from streampca.archiving.lazy import LazyArray
    from streampca.core.tiles import Array
    from streampca.jobs.open import Opened


class _Values(BackendArray):
    """A LazyArray in the form in which xarray indexes it."""

    def __init__(self, array: "LazyArray") -> None:
        self._array = array
        self.shape = array.shape
        self.dtype = array.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> "Array":
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._array.__getitem__)


class Backend(BackendEntrypoint):
    """The entry point through which xarray opens a store."""

    description = "Open streampca's archives and codes as the data that they stand for"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Any = None,
        decode_times: Any = True,
        decode_timedelta: Any = False,
    ) -> xr.Dataset:
        """Return a dataset with the store's coordinates, and one variable that is decoded when it is read."""
        # xarray imports every backend whenever it opens a file, so the rest waits until here.
        from streampca.jobs.open import open_lazily
        from streampca.writers.decoded import array_name

        opened = open_lazily(filename_or_obj)
        labels = _labels_of(opened)
        dataset = xr.decode_cf(labels, decode_times=decode_times, decode_timedelta=decode_timedelta)

        array = opened.array
        layout = array.layout
        dimensions = layout.dimension_names()
        chunks = dict(zip(dimensions, layout.shape(array.chunk_rows), strict=True))
        dataset[array_name(layout)] = xr.Variable(
            dimensions,
            indexing.LazilyIndexedArray(_Values(array)),
            attrs=opened.annotations.attributes,
            encoding={"preferred_chunks": chunks},
        )
        return dataset.drop_vars(drop_variables or (), errors="ignore")


def _labels_of(opened: "Opened") -> xr.Dataset:
    """Return a dataset of the store's coordinates and cell bounds, with times still as numbers."""
    layout = opened.array.layout
    dimensions = layout.dimension_names()
    coordinates = {}
    for name, coordinate in layout.name_all(opened.coordinates).items():
        own_dimensions = tuple(dimensions[axis] for axis in coordinate.axes)
        coordinates[name] = (own_dimensions, coordinate.read(), coordinate.attributes)
    dataset = xr.Dataset(coords=coordinates, attrs=opened.annotations.file_attributes)

    for bounds in opened.cell_bounds:
        (owner,) = layout.name_all([bounds.owner])
        bounds_dimensions = (*dataset[owner].dims, bounds.vertex_dimension)
        dataset[bounds.values.name] = (bounds_dimensions, bounds.values.read(), bounds.values.attributes)
        dataset.variables[owner].attrs[bounds.attribute] = bounds.values.name
    return dataset
