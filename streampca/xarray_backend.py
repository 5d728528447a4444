"""`xarray.open_dataset(path, engine="streampca")`, for archives and codes."""

from typing import Any

import xarray as xr
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing


class _Values(BackendArray):
    def __init__(self, array: Any) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._array.__getitem__)


class Backend(BackendEntrypoint):
    description = "Open streampca's archives and codes as the data that they stand for"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Any = None,
        decode_times: Any = True,
        decode_timedelta: Any = False,
    ) -> xr.Dataset:
        # xarray imports every backend whenever it opens a file, so the rest waits until here.
        from streampca.jobs.open import open_lazily
        from streampca.writers.decoded import array_name

        opened = open_lazily(filename_or_obj)
        array, layout = opened.array, opened.array.layout
        dimensions = layout.dimension_names()
        labels = {
            name: (tuple(dimensions[axis] for axis in each.axes), each.read(), each.attributes)
            for name, each in layout.name_all(opened.coordinates).items()
        }
        encoded = xr.Dataset(coords=labels, attrs=opened.annotations.file_attributes)
        for bounds in opened.cell_bounds:
            (owner,) = layout.name_all([bounds.owner])
            names = (*encoded[owner].dims, bounds.vertex_dimension)
            encoded[bounds.values.name] = (names, bounds.values.read(), bounds.values.attributes)
            encoded.variables[owner].attrs[bounds.attribute] = bounds.values.name
        dataset = xr.decode_cf(
            encoded,
            decode_times=decode_times,
            decode_timedelta=decode_timedelta,
        )
        chunks = {"preferred_chunks": dict(zip(dimensions, layout.shape(array.chunk_rows), strict=True))}
        values = indexing.LazilyIndexedArray(_Values(array))
        dataset[array_name(layout)] = xr.Variable(dimensions, values, opened.annotations.attributes, chunks)
        return dataset.drop_vars(drop_variables or (), errors="ignore")
