"""pandas DataFrames."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import Region
from streampca.core.tiles import Array, float_type
from streampca.dataset.coordinates import Coordinate, sliced
from streampca.dataset.digits import is_long
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.sliced import SlicedArray
from streampca.readers.tables.batches import SPARK_SPARSE
from streampca.readers.tables.columns import COUNTED_ROWS, SPARK_MEMBERS, Kind, choose_columns


def from_frame(frame: Any, label: str, read_options: ReadOptions) -> StoredArray:
    import pandas as pd

    if frame.empty:
        return StoredArray(label=label, shape=frame.shape, dtype=np.dtype(np.float64))
    names = list(map(str, frame.columns))
    kinds = [(names[at], _kind(frame, at, dtype)) for at, dtype in enumerate(frame.dtypes)]
    positions = {name: at for at, name in enumerate(names)}
    chosen = choose_columns(
        label, kinds, read_options, lambda name: frame.iloc[: COUNTED_ROWS[1], positions[name]].tolist()
    )
    used = [positions[name] for name in chosen.features]
    if chosen.is_list:
        lists = frame.iloc[:, used[0]]
        rows = (np.asarray(_as_list(each)) for each in lists.dropna())
        first = next((row for row in rows if len(row)), np.empty(0))
        values: Any = _Lists(lists.to_numpy(), len(first), float_type(first.dtype), label)
        is_whole = [is_long(first.dtype)] * len(first)
    else:
        values = _Columns.of(frame if used == list(range(len(names))) else frame.iloc[:, used])
        is_whole = [dtype.kind in "uiO" for dtype in frame.dtypes.iloc[used]]
    array = SlicedArray(**chosen.fields(label), shape=values.shape, dtype=values.dtype, values=values)
    array = replace(array, long_columns=tuple(np.flatnonzero(is_whole).tolist()))
    labels = []
    if chosen.id_column:
        labels.append(Coordinate.of(chosen.id_name, (0,), frame.iloc[:, positions[chosen.id_column]]))
    if not frame.index.equals(pd.RangeIndex(len(frame))):
        # Row numbers that a filter has left are no order to sort frames by, so they are not an index.
        index = frame.index.to_flat_index()
        name = None if index.dtype.kind not in "uif" else str(index.name or "index")
        labels.append(Coordinate.of(name, (0,), index.astype(str) if index.dtype.kind == "M" else index))
    if chosen.weights_column:
        weights = frame.iloc[:, positions[chosen.weights_column]].to_numpy(np.float64, na_value=np.nan)
        array = replace(array, sample_weights=partial(sliced, weights))
    return replace(array, coordinates=(*array.coordinates, *labels))


def _kind(frame: Any, position: int, dtype: Any) -> Kind:
    from pandas.api.types import infer_dtype

    if dtype.kind in "buif" and dtype.name != "category":
        return "number"
    if (
        dtype.kind != "O"
        or dtype.name == "category"
        or not len(given := frame.iloc[:1000, position].dropna())
    ):
        return "other"
    first = _as_list(given.iloc[0])
    if isinstance(first, list | tuple | np.ndarray):
        return "list" if np.ndim(first) == 1 and np.asarray(first).dtype.kind in "buif" else "other"
    numbers = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")
    return "number" if infer_dtype(given) in numbers else "other"


def _as_list(cell: Any) -> Any:
    """Return a Spark vector's values, and any other cell as it is."""
    if hasattr(cell, "toArray"):  # from toPandas
        return cell.toArray()
    if not isinstance(cell, dict) or cell.keys() != SPARK_MEMBERS:  # from read_parquet
        return cell
    if cell["type"] != SPARK_SPARSE:
        return cell["values"]
    values = np.zeros(int(cell["size"]))
    values[np.asarray(cell["indices"], np.intp)] = cell["values"]
    return values


@dataclass(frozen=True)
class _Columns:
    frame: Any
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, frame: Any) -> Any:
        """A plain array, where that takes no copy."""
        dtypes = set(frame.dtypes)
        if all(isinstance(each, np.dtype) and each.kind != "O" for each in dtypes):
            is_one_block = len(dtypes) == 1 and np.may_share_memory(
                frame[:1].to_numpy(), frame.iloc[:1, 0].to_numpy()
            )
            return frame.to_numpy() if is_one_block else cls(frame, np.result_type(*dtypes))
        return cls(
            frame, float_type(np.result_type(*(getattr(each, "numpy_dtype", "f8") for each in dtypes)))
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.frame.shape

    def __getitem__(self, region: Region) -> Array:
        return self.frame.iloc[region].to_numpy(
            self.dtype, **({"na_value": np.nan} if self.dtype.kind == "f" else {})
        )


@dataclass(frozen=True)
class _Lists:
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
        for at, values in enumerate(map(_as_list, self.lists[rows])):
            if (length := len(values) if hasattr(values, "__len__") else 0) == self.width:
                block[at] = values
            elif length:
                raise InputError(
                    f"{self.label}: row {rows.start + at} has {length} values, but the first has "
                    f"{self.width}. All lists must have one length."
                )
        return block[:, features]
