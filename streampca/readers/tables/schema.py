"""Choosing the columns and the dtypes of a table that has an Arrow schema."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import import_extra
from streampca.core.tiles import Array, float_type
from streampca.dataset.coordinates import PIECE_ROWS, TEXT, Coordinate
from streampca.dataset.digits import is_long
from streampca.readers.options import ReadOptions
from streampca.readers.tables.arrow import row_lengths
from streampca.readers.tables.batches import BatchedArray
from streampca.readers.tables.column_types import dtype_of, element_type_of, kind_of, storage_type_of
from streampca.readers.tables.columns import ChosenColumns, choose_columns

if TYPE_CHECKING:
    import pyarrow as pa
else:
    pa = import_extra("pyarrow", "parquet", "Parquet and Arrow tables")

# pandas stores a RangeIndex not as a column, but as its "name", "start", "stop" and "step" in the metadata.
RangeIndex = dict[str, Any]
ColumnTest = Callable[[str], bool]


@dataclass(frozen=True)
class ChosenSchema:
    """A schema with the choice among its columns."""

    schema: "pa.Schema"
    chosen: ChosenColumns
    range_index: RangeIndex | None  # that serves as the ids

    @classmethod
    def of(
        cls,
        label: str,
        schema: "pa.Schema",
        read_options: ReadOptions,
        first_integers: Callable[[str], Sequence[object]],
        partition_keys: dict[str, str],
    ) -> "ChosenSchema":
        """Choose the columns. `first_integers` returns the start of a column of integers."""
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        kinds = [(field.name, kind_of(field.type, is_index=field.name in indexes)) for field in schema]
        range_index = next((each for each in indexes if isinstance(each, dict) and each.get("name")), None)
        if range_index and read_options.id_column in (None, range_index["name"]):
            read_options = replace(read_options, id_column=None)  # since no column has that name
        else:
            range_index = None

        def first_values(name: str) -> Sequence[object]:
            return first_integers(name) if pa.types.is_integer(schema.field(name).type) else []

        chosen = choose_columns(label, kinds, read_options, first_values, partition_keys)
        return cls(schema, chosen, None if chosen.id_column else range_index)

    def dtype_of(self, feature: str) -> np.dtype[Any]:
        """Return the dtype of the values in one of the features' columns."""
        arrow_type = storage_type_of(self.schema.field(feature).type)
        return dtype_of(element_type_of(arrow_type) if self.chosen.is_list else arrow_type)

    def common_dtype(self, is_complete: ColumnTest) -> np.dtype[Any]:
        """Return a dtype that holds all of the features, and NaN too if any value may be null."""
        dtype = np.result_type(*set(map(self.dtype_of, self.chosen.features)))
        if dtype.kind == "f":
            return dtype
        may_have_nulls = self.chosen.is_list or not all(map(is_complete, self.chosen.features))
        return float_type(dtype) if may_have_nulls else dtype

    def width(self, batches: Iterable["pa.RecordBatch"]) -> int:
        """Return the number of features. For lists it is the length of the first with values, or else 0.

        `batches` hold the first feature's column, and are read only as far as that takes.
        """
        if not self.chosen.is_list:
            return len(self.chosen.features)
        (name,) = self.chosen.features
        arrow_type = storage_type_of(self.schema.field(name).type)
        if pa.types.is_fixed_size_list(arrow_type):
            return arrow_type.list_size
        for batch in batches:
            lengths = row_lengths(batch.column(name))
            if lengths.any():
                return int(lengths[lengths > 0][0])
        return 0

    def long_columns(self, width: int, may_be_long: ColumnTest) -> tuple[int, ...]:
        """Return the positions of the features that may hold integers which float64 would round."""
        positions = tuple(
            position
            for position, name in enumerate(self.chosen.features)
            if is_long(self.dtype_of(name)) and may_be_long(name)
        )
        return tuple(range(width)) if self.chosen.is_list and positions else positions

    def with_labels(self, array: BatchedArray, is_complete: ColumnTest) -> BatchedArray:
        """Return `array` with its ids, which are text unless they are integers without a null."""
        if self.range_index:
            array = _with_range_ids(array, self.range_index)
        id_type = TEXT
        if id_column := self.chosen.stored_id_column:
            arrow_type = self.schema.field(id_column).type
            if pa.types.is_integer(arrow_type) and is_complete(id_column):
                id_type = dtype_of(arrow_type)
        return array.with_labels(self.chosen, id_type)


def _with_range_ids(array: BatchedArray, range_index: RangeIndex) -> BatchedArray:
    """Return `array` with the index as its ids, provided that it has one value for each row."""
    ids = range(range_index["start"], range_index["stop"], range_index["step"])
    if len(ids) != array.shape[0]:
        return array
    labels = Coordinate(str(range_index["name"]), (0,), (len(ids),), np.dtype(np.int64), partial(_count, ids))
    return replace(array, coordinates=(*array.coordinates, labels))


def _count(ids: range, start: int, stop: int) -> Iterator[Array]:
    """Yield `ids[start:stop]` as arrays, a piece at a time."""
    for first in range(start, stop, PIECE_ROWS):
        yield ids.start + ids.step * np.arange(first, min(stop, first + PIECE_ROWS))
