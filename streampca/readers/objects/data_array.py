"""An xarray DataArray, with its coordinates as a file would hold them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from streampca.dataset.axes import is_horizontal, is_latitude
from streampca.dataset.coordinates import BOUNDS_ATTRIBUTES, CellBounds, Coordinate, plain_attributes
from streampca.dataset.packing import DEFAULT_FILLS, Packing
from streampca.dataset.stored_array import StoredArray
from streampca.dataset.times import in_units_of, is_time
from streampca.readers.objects.dask_array import from_dask
from streampca.readers.storage.sliced import SlicedArray


def from_xarray(array: Any, label: str) -> StoredArray:
    if array.chunks:
        stored: StoredArray = from_dask(array.data, label)
    else:  # slicing keeps a file-backed variable lazy
        stored = SlicedArray(label=label, shape=array.shape, dtype=array.dtype, values=array.variable)
    attributes = dict(array.attrs)
    if array.dtype.kind == "f" and "source" in array.encoding and "_FillValue" not in array.encoding:
        # xarray leaves NetCDF's mark of what was never written among the values.
        attributes.setdefault("_FillValue", DEFAULT_FILLS.get(array.dtype.str[1:], ()))
    coordinates = (_from_xarray_coordinate(array, name) for name in array.coords)
    return replace(
        stored,
        name=None if array.name is None else str(array.name),
        dimensions=tuple(map(str, array.dims)),
        packing=Packing.of(attributes, array.dtype),
        attributes=plain_attributes(array.attrs),
        coordinates=tuple(
            each for each in coordinates if each and (len(each.shape) <= 1 or not each.is_text)
        ),
    )


def _from_xarray_coordinate(array: Any, name: Any) -> Coordinate | None:
    variable, is_index = array[name].variable, array[name].dims == (name,)
    if is_index and name in array.indexes and array.indexes[name].nlevels > 1:
        return None  # each of its levels is a coordinate too
    variable = _as_numbers(variable, variable.encoding)
    axes = tuple(map(array.get_axis_num, variable.dims))
    return Coordinate.of(
        None if is_index else str(name), axes, variable.values, plain_attributes(variable.attrs)
    )


def _as_numbers(variable: Any, encoding: dict[str, Any]) -> Any:
    """Times become numbers with units, as in a file."""
    from xarray.coding import times  # xarray.coders is there only since 2025

    variable = variable.to_base_variable().copy(deep=False)
    variable.encoding = {key: encoding[key] for key in ("units", "calendar") if key in encoding}
    return times.CFTimedeltaCoder().encode(times.CFDatetimeCoder().encode(variable.compute()))


def cell_bounds_in(dataset: Any, array: StoredArray) -> Iterator[CellBounds]:
    """Yield those that an xarray Dataset has for the coordinates of one of its variables."""
    for owner in array.coordinates:
        own = dataset.variables[owner.name or (array.dimensions or ())[owner.axes[0]]]
        for attribute in BOUNDS_ATTRIBUTES:
            name = own.attrs.get(attribute, own.encoding.get(attribute))
            if name not in dataset.variables or dataset.variables[name].dims[:-1] != own.dims:
                continue
            variable = _as_numbers(dataset.variables[name], owner.attributes)
            values = Coordinate.of(name, owner.axes, variable.values, plain_attributes(variable.attrs))
            if is_time(values.attributes):  # xarray takes finer units where whole numbers need them
                values = in_units_of(values, owner.attributes) or values
            yield CellBounds(owner, attribute, values, str(variable.dims[-1]))


def with_positions(variable: Any, dataset: Any) -> Any:
    """Add the latitudes and longitudes that an xarray Dataset holds as data, if the variable has none."""
    if any(is_latitude(str(name), each.attrs) for name, each in variable.coords.items()):
        return variable
    positions = {
        name: each.variable
        for name, each in dataset.data_vars.items()
        if name != variable.name
        and is_horizontal(str(name), each.attrs)
        and set(each.dims) <= set(variable.dims)
    }
    return variable.assign_coords(positions)
