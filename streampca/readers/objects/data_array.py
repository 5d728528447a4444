"""Describing an xarray DataArray, with its coordinates as a file would hold them."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streampca.dataset.axes import is_horizontal, is_latitude
from streampca.dataset.coordinates import BOUNDS_ATTRIBUTES, CellBounds, Coordinate, plain_attributes
from streampca.dataset.packing import DEFAULT_FILLS, Packing
from streampca.dataset.stored_array import StoredArray
from streampca.dataset.times import in_units_of, is_time
from streampca.readers.objects.dask_array import from_dask
from streampca.readers.storage.sliced import SlicedArray

if TYPE_CHECKING:
    import xarray as xr


def from_xarray(array: "xr.DataArray", label: str) -> StoredArray:
    """Describe a DataArray without loading its values."""
    if array.chunks:
        stored: StoredArray = from_dask(array.data, label)
    else:  # slicing keeps a file-backed variable lazy
        stored = SlicedArray(label=label, shape=array.shape, dtype=array.dtype, values=array.variable)

    attributes = dict(array.attrs)
    if array.dtype.kind == "f" and "source" in array.encoding and "_FillValue" not in array.encoding:
        # xarray leaves NetCDF's mark of what was never written among the values.
        type_code = array.dtype.str[1:]  # without the byte order
        attributes.setdefault("_FillValue", DEFAULT_FILLS.get(type_code, ()))

    return replace(
        stored,
        name=None if array.name is None else str(array.name),
        dimensions=tuple(map(str, array.dims)),
        packing=Packing.of(attributes, array.dtype),
        attributes=plain_attributes(array.attrs),
        coordinates=tuple(_coordinates(array)),
    )


def cell_bounds_in(dataset: "xr.Dataset", array: StoredArray) -> Iterator[CellBounds]:
    """Yield the cell bounds that `dataset` has for the coordinates of `array`, one of its variables."""
    dimensions = array.dimensions or ()
    for coordinate in array.coordinates:
        owner = dataset.variables[coordinate.name or dimensions[coordinate.axes[0]]]
        for attribute in BOUNDS_ATTRIBUTES:
            name = owner.attrs.get(attribute, owner.encoding.get(attribute))
            if name not in dataset.variables or dataset.variables[name].dims[:-1] != owner.dims:
                continue
            variable = _with_times_encoded(dataset.variables[name], coordinate.attributes)
            bounds = Coordinate.of(name, coordinate.axes, variable.values, plain_attributes(variable.attrs))
            if is_time(bounds.attributes):  # xarray takes finer units where whole numbers need them
                bounds = in_units_of(bounds, coordinate.attributes) or bounds
            yield CellBounds(coordinate, attribute, bounds, str(variable.dims[-1]))


def with_positions(array: "xr.DataArray", dataset: "xr.Dataset") -> "xr.DataArray":
    """Return `array` with the latitudes and longitudes that `dataset` holds as data, if it has none."""
    if any(is_latitude(str(name), coordinate.attrs) for name, coordinate in array.coords.items()):
        return array
    positions = {}
    for name, other in dataset.data_vars.items():
        is_position = name != array.name and is_horizontal(str(name), other.attrs)
        if is_position and set(other.dims) <= set(array.dims):
            positions[name] = other.variable
    return array.assign_coords(positions)


def _coordinates(array: "xr.DataArray") -> Iterator[Coordinate]:
    """Yield the array's coordinates, except for text in several dimensions."""
    for name in array.coords:
        coordinate = _describe_coordinate(array, name)
        if coordinate and (len(coordinate.shape) <= 1 or not coordinate.is_text):
            yield coordinate


def _describe_coordinate(array: "xr.DataArray", name: Hashable) -> Coordinate | None:
    """Describe one coordinate. Return None for a MultiIndex, each of whose levels is a coordinate too."""
    variable = array[name].variable
    is_index = variable.dims == (name,)
    if is_index and name in array.indexes and array.indexes[name].nlevels > 1:
        return None
    variable = _with_times_encoded(variable, variable.encoding)
    axes = tuple(array.get_axis_num(dimension) for dimension in variable.dims)
    return Coordinate.of(
        None if is_index else str(name), axes, variable.values, plain_attributes(variable.attrs)
    )


def _with_times_encoded(variable: "xr.Variable", encoding: Mapping[str, Any]) -> "xr.Variable":
    """Return the variable in memory, with any times as numbers in the units and calendar of `encoding`."""
    from xarray.coding import times  # xarray.coders is there only since 2025

    variable = variable.to_base_variable().copy(deep=False)
    variable.encoding = {key: encoding[key] for key in ("units", "calendar") if key in encoding}
    variable = times.CFDatetimeCoder().encode(variable.compute())
    return times.CFTimedeltaCoder().encode(variable)
