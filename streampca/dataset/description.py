"""What an array's values mean: its shape, its labels and its packing, wherever it is stored."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.dataset.axes import is_horizontal
from streampca.dataset.coordinates import Attributes, CellBounds, Coordinate, Pieces
from streampca.dataset.packing import Packing


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayDescription:
    """All that is known of an array without reading its values."""

    label: str  # how messages name it
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # as stored
    name: str | None = None
    dimensions: tuple[str, ...] | None = None
    sample_axis: int | None = None  # where its dimensions settle that, in place of the default
    packing: Packing | None = None
    attributes: Attributes = field(default_factory=dict)
    file_attributes: Attributes = field(default_factory=dict)
    coordinates: tuple[Coordinate, ...] = ()
    cell_bounds: tuple[CellBounds, ...] = ()  # read only for the jobs that keep them
    sample_weights: Pieces | None = None
    columns_used: str = ""  # what to tell the user of a table's columns
    long_columns: tuple[int, ...] = ()  # a table's columns that may hold integers too long for its dtype
    partition_keys: dict[str, str] = field(default_factory=dict)  # that label all of a table's rows alike
    selection: Array | None = None  # the features to take, where names show that they are out of place

    @property
    def is_table(self) -> bool:
        return bool(self.columns_used)

    @property
    def value_dtype(self) -> np.dtype[Any]:
        """Return the dtype of the values once they are unpacked."""
        return self.packing.dtype if self.packing else self.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def index(self, axis: int) -> Coordinate | None:
        """Return the coordinate that is named after the dimension of `axis`, if there is one."""
        return next((each for each in self.coordinates if each.name is None and each.axes == (axis,)), None)

    def feature_labels(self, sample_axis: int) -> Coordinate | None:
        """Return what names the features of a matrix: its index, or the ids of a table's rows."""
        if len(self.shape) != 2:
            return None
        if self.is_table and sample_axis == 1:
            ids = next((each for each in self.coordinates if each.axes == (0,)), None)
            # Numbers that merely count the rows are no names.
            return ids if ids and (ids.is_text or not _counts_up(ids.read())) else None
        index = self.index(1 - sample_axis)
        return index if index and index.is_text else None

    def feature_coordinates(self, sample_axis: int) -> list[Coordinate]:
        """Return the coordinates that hold for every sample.

        An index of the features' names is left out, since the features may be reordered by it.
        """
        index = self.index(1 - sample_axis) if len(self.shape) == 2 else None
        found = []
        for coordinate in self.coordinates:
            is_names = coordinate is index and coordinate.is_text
            is_reordered = self.selection is not None and bool(coordinate.axes)
            if is_names or is_reordered:
                continue
            if sample_axis not in coordinate.axes:
                found.append(coordinate)
            elif coordinate.axes[0] == sample_axis:
                grid = _fixed_grid(coordinate)
                if grid:
                    found.append(grid)
        return found


def _counts_up(ids: Array) -> bool:
    """Tell whether the ids are consecutive numbers from 0 or 1."""
    return ids[0] in (0, 1) and bool((np.diff(ids) == 1).all())


def _fixed_grid(coordinate: Coordinate) -> Coordinate | None:
    """Return one step of a latitude or longitude that is stored again for each sample, as WRF does."""
    if len(coordinate.axes) < 2 or not is_horizontal(coordinate.name or "", coordinate.attributes):
        return None
    count = coordinate.shape[0]
    first, *others = (coordinate.read(row, row + 1)[0] for row in (0, count // 2, count - 1))
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        return None  # a nest that moves
    return Coordinate.of(coordinate.name, coordinate.axes[1:], first, coordinate.attributes)
