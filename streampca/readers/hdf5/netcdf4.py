"""How NetCDF-4 lays its variables and dimensions out in HDF5."""

import h5py

from streampca.dataset.coordinates import as_text
from streampca.dataset.packing import DEFAULT_FILLS

# This stands before the name of a variable that is named like a dimension, but is not its coordinate.
HIDDEN_PREFIX = "_nc4_non_coord_"


def is_variable(node: h5py.HLObject | None) -> bool:
    """Tell whether a node is a data set with values.

    NetCDF-4 also keeps an empty data set for each dimension that has no coordinate.
    """
    return isinstance(node, h5py.Dataset) and "not a netCDF variable" not in as_text(node.attrs.get("NAME"))


def is_netcdf(dataset: h5py.Dataset) -> bool:
    """Tell whether NetCDF wrote a data set."""
    if dataset.dtype.kind == "f" and float(dataset.fillvalue) == DEFAULT_FILLS["f8"]:
        return True
    if dataset.shape and not len(dataset.attrs):
        return False  # a variable has at least the attribute that ties it to its dimensions

    # Since version 4.4.1 the file says so. Before that, only a variable or its dimensions did.
    file_attributes = dataset.file.attrs
    if "_NCProperties" in file_attributes or "_nc3_strict" in file_attributes:
        return True
    return any(each is not None and "_Netcdf4Dimid" in each.attrs for each in (dataset, *_scales(dataset)))


def name_of(node: h5py.Dataset) -> str:
    """Return a variable's name as NetCDF shows it, without its groups."""
    return node.name.rpartition("/")[2].removeprefix(HIDDEN_PREFIX)


def dimensions_of(dataset: h5py.Dataset) -> tuple[str, ...] | None:
    """Return the names of a data set's dimensions, or None unless all of them have one."""
    if not dataset.shape or not len(dataset.attrs):
        return None
    if dataset.is_scale:
        names = [_scale_name(scale) for scale in _scales(dataset)]
    else:
        pairs = zip(dataset.dims, _scales(dataset), strict=True)
        names = [axis.label or _scale_name(scale) for axis, scale in pairs]
    return tuple(names) if all(names) else None


def shape_of(dataset: h5py.Dataset) -> tuple[int, ...]:
    """Return a data set's shape. In NetCDF, an unlimited dimension is as long as its longest variable."""
    if not dataset.shape or None not in dataset.maxshape or not is_netcdf(dataset):
        return dataset.shape or ()

    shape = []
    for size, limit, scale in zip(dataset.shape, dataset.maxshape, _scales(dataset), strict=True):
        is_unlimited = not limit and scale is not None
        shape.append(max(size, _length(scale)) if is_unlimited else size)
    return tuple(shape)


def _scale_name(scale: h5py.Dataset | None) -> str:
    return "" if scale is None else name_of(scale)


def _length(scale: h5py.Dataset) -> int:
    """Return the length of the longest variable along the dimension that `scale` stands for."""
    lengths = [len(scale) if is_variable(scale) else 0]
    file = scale.file
    for reference, axis in scale.attrs.get("REFERENCE_LIST", ()):
        lengths.append(file[reference].shape[axis])
    return max(lengths)


def _scales(dataset: h5py.Dataset) -> list[h5py.Dataset | None]:
    """Return the data set that stands for each of its dimensions."""
    if not dataset.shape:
        return []
    if not dataset.is_scale:
        return [axis[0] if len(axis) else None for axis in dataset.dims]
    # HDF5 can't attach scales to a scale, so a coordinate of several axes lists the others by number.
    numbers = dataset.attrs.get("_Netcdf4Coordinates", [None] * dataset.ndim)
    return [dataset, *(_numbered(dataset.parent, number) for number in numbers[1:])]


def _numbered(group: h5py.Group, number: int | None) -> h5py.Dataset | None:
    """Return the dimension with this number, from `group` or the nearest group around it."""
    if number is None:
        return None
    for node in group.values():
        if isinstance(node, h5py.Dataset) and node.is_scale and node.attrs.get("_Netcdf4Dimid") == number:
            return node
    return None if group.name == "/" else _numbered(group.parent, number)
