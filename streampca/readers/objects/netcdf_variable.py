"""A Dataset or Variable that the user has open in netCDF4. It may be unsaved, so netCDF4 does the reading."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.dataset.coordinates import TEXT, Pieces, plain_attributes, stored_runs
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.sliced import SlicedArray
from streampca.readers.trees.finding import open_in_tree

if TYPE_CHECKING:
    import netCDF4

_library_lock = threading.Lock()  # netCDF-C is not safe for threads


def from_netcdf(item: Any, label: str, read_options: ReadOptions) -> StoredArray:
    """Describe a netCDF4 Variable, or the chosen variable of a Dataset or Group."""
    import netCDF4

    if type(item) is netCDF4.Variable:
        group = item.group()
        read_options = replace(read_options, var=f"{group.path}/{item.name}".lstrip("/"))
        while group.parent is not None:
            group = group.parent
    elif type(item) in (netCDF4.Dataset, netCDF4.Group):
        group = item
    else:
        raise InputError(f"{label} is netCDF4's {type(item).__name__}. Pass the paths of its files instead.")
    return open_in_tree(OpenTree(group, label), read_options)


@dataclass(frozen=True)
class OpenTree:
    """An open netCDF4 group as a Tree, in which variables and their coordinates are found."""

    group: "netCDF4.Dataset"
    label: str

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        node = self._node(key)
        if node is None:
            return None
        return {name: node.getncattr(name) for name in node.ncattrs()}

    def is_array(self, key: str) -> bool:
        # Asking the class leaves out a group that has a NetCDF attribute named "shape".
        return hasattr(type(self._node(key)), "shape")

    def names_in(self, key: str) -> list[str]:
        group = self._node(key)
        return [*group.variables, *group.groups]

    def shapes(self, key: str = "") -> dict[str, tuple[int, ...]]:
        """Return the shape of each variable at any depth under `key`, except those of characters."""
        shapes: dict[str, tuple[int, ...]] = {}
        for name in self.names_in(key):
            inner = f"{key}/{name}".lstrip("/")
            if not self.is_array(inner):
                shapes |= self.shapes(inner)
            elif self._node(inner).dtype != "S1":
                shapes[inner] = self._node(inner).shape
        return shapes

    def array(self, key: str) -> StoredArray:
        variable = self._node(key)
        attributes = self.attributes(key) or {}
        dtype = TEXT if variable.dtype is str else variable.dtype
        chunks = variable.chunking()
        file = Path(self.group.filepath()).absolute()
        return SlicedArray(
            label=f"{self.label} ({key})",
            name=variable.name,
            shape=variable.shape,
            dtype=dtype,
            chunks=tuple(chunks) if isinstance(chunks, list) else None,
            dimensions=variable.dimensions,
            packing=Packing.of(attributes, dtype, is_netcdf=True),
            attributes=plain_attributes(attributes),
            paths=(file,) if file.is_file() else (),
            values=_Stored(variable, variable.shape, dtype),
        )

    def pieces(self, key: str) -> Pieces:
        array = self.array(key)
        return partial(stored_runs, _Stored(self._node(key), array.shape, array.dtype))

    def _node(self, key: str) -> Any:
        """Return the variable or the group at `key`, or None if there is none."""
        try:
            return self.group[key] if key else self.group
        except (KeyError, IndexError):
            return None


@dataclass(frozen=True)
class _Stored:
    """A variable's values as they are stored, whatever its owner has set it to decode."""

    variable: "netCDF4.Variable[Any]"
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, region: Any) -> Array:
        variable = self.variable
        with _library_lock:
            was_masking = variable.mask
            was_scaling = variable.scale
            was_joining_characters = variable.chartostring
            variable.set_auto_maskandscale(False)
            variable.set_auto_chartostring(False)
            try:
                return self._read(region)
            finally:
                variable.set_auto_mask(was_masking)
                variable.set_auto_scale(was_scaling)
                variable.set_auto_chartostring(was_joining_characters)

    def _read(self, region: Any) -> Array:
        """Read a region, row by row if a dimension after the first is unlimited."""
        variable = self.variable
        if not any(dimension.isunlimited() for dimension in variable.get_dims()[1:]):
            return np.asarray(variable[region if self.shape else ...])
        # With such a dimension, netCDF-C leaves part of a read unset if it passes the last written row.
        rows, *rest = np.index_exp[region]
        return np.stack([variable[row, *rest] for row in range(rows.start, rows.stop)])
