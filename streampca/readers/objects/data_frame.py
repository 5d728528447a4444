"""Describing a pandas DataFrame, whose features are columns of numbers or one column of lists."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import Region
from streampca.core.tiles import Array, float_type
from streampca.dataset.coordinates import Coordinate, sliced
from streampca.dataset.digits import is_long
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.sliced import SlicedArray
from streampca.readers.tables.arrow import SPARK_SPARSE
from streampca.readers.tables.columns import COUNTED_ROWS, SPARK_MEMBERS, Kind, choose_columns

if TYPE_CHECKING:
    import pandas as pd
    from pandas.api.extensions import ExtensionDtype

INFERRED_ROWS = 1000  # the first rows, which tell what a column of Python objects holds
# What pandas infers for Python objects that are numbers.
INFERRED_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")


def from_frame(frame: "pd.DataFrame", label: str, read_options: ReadOptions) -> StoredArray:
    """Describe the chosen columns of a data frame, with its ids, its index and its sample weights."""
    if frame.empty:
        return StoredArray(label=label, shape=frame.shape, dtype=np.dtype(np.float64))
    names = list(map(str, frame.columns))
    positions = {name: position for position, name in enumerate(names)}
    kinds = [(names[position], _kind(frame, position, dtype)) for position, dtype in enumerate(frame.dtypes)]

    def first_values(name: str) -> list[object]:
        _, most_rows = COUNTED_ROWS
        return frame.iloc[:most_rows, positions[name]].tolist()

    chosen = choose_columns(label, kinds, read_options, first_values)
    used = [positions[name] for name in chosen.features]
    values: Array | _Columns | _Lists
    if chosen.is_list:
        lists = frame.iloc[:, used[0]]
        first = _first_filled_list(lists)
        values = _Lists(lists.to_numpy(), width=len(first), dtype=float_type(first.dtype), label=label)
        may_be_long = [is_long(first.dtype)] * len(first)
    else:
        uses_all = used == list(range(len(names)))
        values = _Columns.of(frame if uses_all else frame.iloc[:, used])
        may_be_long = [dtype.kind in "uiO" for dtype in frame.dtypes.iloc[used]]
    array = SlicedArray(**chosen.fields(label), shape=values.shape, dtype=values.dtype, values=values)
    array = replace(array, long_columns=tuple(np.flatnonzero(may_be_long).tolist()))

    labels = []
    if chosen.id_column:
        labels.append(Coordinate.of(chosen.id_name, (0,), frame.iloc[:, positions[chosen.id_column]]))
    if index := _describe_index(frame):
        labels.append(index)
    if chosen.weights_column:
        weights = frame.iloc[:, positions[chosen.weights_column]].to_numpy(np.float64, na_value=np.nan)
        array = replace(array, sample_weights=partial(sliced, weights))
    return replace(array, coordinates=(*array.coordinates, *labels))


def _describe_index(frame: "pd.DataFrame") -> Coordinate | None:
    """Return the frame's index as a coordinate, or None if it only counts the rows from 0."""
    import pandas as pd

    if frame.index.equals(pd.RangeIndex(len(frame))):
        return None
    index = frame.index.to_flat_index()
    # Row numbers that a filter has left are no order to sort frames by. With a name, they are not an index.
    name = str(index.name or "index") if index.dtype.kind in "uif" else None
    if index.dtype.kind == "M":
        index = index.astype(str)
    return Coordinate.of(name, (0,), index)


def _kind(frame: "pd.DataFrame", position: int, dtype: "np.dtype[Any] | ExtensionDtype") -> Kind:
    """Return what the column at `position` holds. One of Python objects is judged by its first cells."""
    from pandas.api.types import infer_dtype

    if dtype.name == "category":
        return "other"
    if dtype.kind in "buif":
        return "number"
    if dtype.kind != "O":
        return "other"

    given = frame.iloc[:INFERRED_ROWS, position].dropna()
    if not len(given):
        return "other"
    first = _as_list(given.iloc[0])
    if isinstance(first, list | tuple | np.ndarray):
        holds_numbers = np.ndim(first) == 1 and np.asarray(first).dtype.kind in "buif"
        return "list" if holds_numbers else "other"
    return "number" if infer_dtype(given) in INFERRED_NUMBERS else "other"


def _first_filled_list(lists: "pd.Series") -> Array:
    """Return the column's first list that has values, or an empty array if none has."""
    for cell in lists.dropna():
        values = np.asarray(_as_list(cell))
        if len(values):
            return values
    return np.empty(0)


def _as_list(cell: Any) -> Any:
    """Return a Spark vector's values, and any other cell as it is."""
    # Spark's toPandas gives vector objects, and pandas' read_parquet gives dictionaries.
    if hasattr(cell, "toArray"):
        return cell.toArray()
    if not isinstance(cell, dict) or cell.keys() != SPARK_MEMBERS:
        return cell
    if cell["type"] != SPARK_SPARSE:
        return cell["values"]
    values = np.zeros(int(cell["size"]))
    values[np.asarray(cell["indices"], np.intp)] = cell["values"]
    return values


@dataclass(frozen=True)
class _Columns:
    """Columns of numbers, which are converted to one dtype a region at a time."""

    frame: "pd.DataFrame"
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, frame: "pd.DataFrame") -> "Array | _Columns":
        """Return the frame's values for slicing: as a plain array, where that takes no copy."""
        dtypes = set(frame.dtypes)
        are_plain = all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in dtypes)
        if not are_plain:
            # Python objects and pandas' own dtypes may be missing, which takes a float.
            numpy_dtypes = [getattr(dtype, "numpy_dtype", "f8") for dtype in dtypes]
            return cls(frame, float_type(np.result_type(*numpy_dtypes)))

        # If a row converts without a copy, pandas holds all the columns in one block.
        if len(dtypes) == 1 and np.may_share_memory(frame[:1].to_numpy(), frame.iloc[:1, 0].to_numpy()):
            return frame.to_numpy()
        return cls(frame, np.result_type(*dtypes))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frame.shape

    def __getitem__(self, region: Region) -> Array:
        block = self.frame.iloc[region]
        if self.dtype.kind == "f":
            return block.to_numpy(self.dtype, na_value=np.nan)
        return block.to_numpy(self.dtype)


@dataclass(frozen=True)
class _Lists:
    """A column of lists, sliced as a matrix. A list that is missing or empty becomes a row of NaN."""

    lists: Array
    width: int
    dtype: np.dtype[Any]
    label: str

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.lists), self.width

    def __getitem__(self, region: Region) -> Array:
        rows, features = region
        block = np.full((rows.stop - rows.start, self.width), np.nan, self.dtype)
        for row, values in enumerate(map(_as_list, self.lists[rows])):
            length = len(values) if hasattr(values, "__len__") else 0
            if length == self.width:
                block[row] = values
            elif length:
                raise InputError(
                    f"{self.label}: row {rows.start + row} has {length} values, but the first has "
                    f"{self.width}. All lists must have one length."
                )
        return block[:, features]
