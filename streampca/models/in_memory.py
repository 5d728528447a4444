"""Preparing a NumPy, SciPy or Dask array for a model's `transform`."""

from functools import partial

from streampca.core.tiles import Tile, is_instance
from streampca.dataset.coordinates import Attributes
from streampca.dataset.description import ArrayDescription
from streampca.dataset.layout import Layout
from streampca.readers.fill_values import blank_fill_values, remembered_fill_values


def default_sample_axis(fitted: Layout, described: ArrayDescription, ndim: int) -> int | str:
    """Return the sample axis of an array that is given to a model with the layout `fitted`."""
    if fitted.dimensions:
        sample_dimension = fitted.dimensions[fitted.sample_axis]
        if sample_dimension in (described.dimensions or ()):
            return sample_dimension
    has_fitted_rank = ndim == len(fitted.feature_shape) + 1
    return fitted.sample_axis if has_fitted_rank else 0


def without_fill_values(data: Tile, attributes: Attributes) -> Tile:
    """Return `data` with NaN in place of the fill values that a model's `attributes` record."""
    fill_values = remembered_fill_values(attributes)
    if not fill_values:
        return data
    blank = partial(blank_fill_values, fill_values)
    if is_instance(data, "dask.array", "Array"):
        return data.map_blocks(blank, meta=blank(data._meta))
    return blank(data)
