"""Tables that a library decodes as a stream of Arrow batches."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.regions import Region, extent
from streampca.core.tiles import Array
from streampca.dataset.coordinates import TEXT, Coordinate, Queue, as_text
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.tables.columns import ChosenColumns

BATCH_VALUES = 2**19
TEXT_BATCH_ROWS = 2**12  # labels may be long
LEAST_BATCH_ROWS = 256  # for each column, a batch has a fixed cost
SPARK_SPARSE = 0  # the `type` of a sparse vector


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchedArray(StoredArray):
    columns: tuple[str, ...]  # as the library knows them
    is_list: bool = False
    most_batch_rows: int = BATCH_VALUES

    is_sequential = True

    @property
    def batch_rows(self) -> int:
        rows = max(1 if self.is_list else LEAST_BATCH_ROWS, BATCH_VALUES // max(1, self.shape[1]))
        return min(rows, self.most_batch_rows)

    def with_width(self, width: int) -> "BatchedArray":
        """Return the same column of lists, with so many values in a row."""
        raise NotImplementedError

    def batches(self, columns: tuple[str, ...], start: int) -> Generator[Any, None, None]:
        """From row `start` to the end."""
        raise NotImplementedError

    @contextmanager
    def open(self) -> Iterator[Read]:
        place, queue = None, Queue(())

        def read(region: Region) -> tuple[Array, int]:
            nonlocal place, queue
            rows, features = region
            with reading(self.label):
                if place != (rows.start, features):
                    stream.close()
                    queue = Queue(stream.enter_context(closing(self._blocks(rows.start, features))))
                place, block = (rows.stop, features), queue.take(extent(region)[0])
                if rows.stop == self.shape[0] and not queue.is_empty():
                    raise ValueError("it has more rows than when it was opened")
            return block, 0

        with ExitStack() as stream:
            yield read

    def with_labels(
        self, chosen: ChosenColumns, id_type: np.dtype[Any], keys: dict[str, str] | None = None
    ) -> "BatchedArray":
        """`keys` gives the library's name for each column, where that differs."""
        bare, array = replace(self, coordinates=()), self

        def pieces(name: str, dtype: np.dtype[Any]) -> Any:
            return partial(_read_column, bare, keys[name] if keys else name, dtype)

        if name := chosen.id_column:
            ids = Coordinate(chosen.id_name, (0,), self.shape[:1], id_type, pieces(name, id_type))
            array = replace(array, coordinates=(*self.coordinates, ids))
        if name := chosen.weights_column:
            array = replace(array, sample_weights=pieces(name, np.dtype(np.float64)))
        return array

    def _blocks(self, row: int, features: slice) -> Generator[Array, None, None]:
        with closing(self.batches(self.columns if self.is_list else self.columns[features], row)) as batches:
            for batch in batches:
                if self.is_list:
                    yield self._from_lists(row, batch.column(0))[:, features]
                else:
                    yield as_matrix(batch, self.dtype)
                row += len(batch)

    def _from_lists(self, first_row: int, lists: Any) -> Array:
        """A list that is null or empty is a row that is missing."""
        import pyarrow as pa

        lists = lists.storage if isinstance(lists, pa.ExtensionArray) else lists
        if pa.types.is_struct(lists.type):
            return self._from_spark(first_row, lists)
        width = self.shape[1]
        is_full = self._check_lengths(first_row, _lengths(lists))
        values = _as_vector(lists.flatten(), self.dtype).reshape(-1, width)
        if is_full.all():
            return values
        block = np.full((len(lists), width), np.nan, self.dtype)
        block[is_full] = values
        return block

    def _from_spark(self, first_row: int, vectors: Any) -> Array:
        """A dense vector has only `values`. A sparse one has its `size`, and the values' `indices`."""
        width = self.shape[1]
        members = dict(zip((each.name for each in vectors.type), vectors.flatten(), strict=True))
        is_full = self._check_lengths(first_row, row_lengths(vectors))
        is_sparse = _as_vector(members["type"], np.dtype(np.float64)) == SPARK_SPARSE
        counts = _lengths(members["values"])
        rows = np.repeat(np.arange(len(vectors)), counts)
        columns = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        indices = _as_vector(members["indices"].flatten(), np.dtype(np.int64))
        is_wrong = _lengths(members["indices"]) != counts * is_sparse
        if not is_wrong.any():
            columns[is_sparse[rows]] = indices
            is_wrong[rows[(columns < 0) | (columns >= width)]] = True
        if is_wrong.any():
            raise InputError(
                f"{self.label}: row {first_row + is_wrong.argmax()} is a damaged vector, whose indices "
                "don't fit its size and values. Write the file again."
            )
        block = np.zeros((len(vectors), width), self.dtype)
        block[rows, columns] = _as_vector(members["values"].flatten(), self.dtype)
        block[~is_full] = np.nan
        return block

    def _check_lengths(self, first_row: int, lengths: Array) -> Array:
        """Return which rows are full. The others must be empty."""
        is_full = lengths == self.shape[1]
        if len(ragged := np.flatnonzero(~is_full & (lengths > 0))):
            raise InputError(
                f"{self.label}: row {first_row + ragged[0]} has {lengths[ragged[0]]} values, but the "
                f"first has {self.shape[1]}. All lists must have one length."
            )
        return is_full


def row_lengths(column: Any) -> Array:
    """Return the length of each list or Spark vector, which is 0 for a null."""
    import pyarrow as pa

    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    if not pa.types.is_struct(column.type):
        return _lengths(column)
    members = dict(zip((each.name for each in column.type), column.flatten(), strict=True))
    kinds, sizes = (_as_vector(members[name], np.dtype(np.float64)) for name in ("type", "size"))
    return np.where(kinds == SPARK_SPARSE, np.nan_to_num(sizes), _lengths(members["values"])).astype(np.int64)


def _lengths(lists: Any) -> Array:
    import pyarrow as pa

    if not lists.null_count and (pa.types.is_list(lists.type) or pa.types.is_large_list(lists.type)):
        return np.diff(np.from_dlpack(lists.offsets))  # which needs no import of pyarrow.compute
    return np.nan_to_num(_as_vector(lists.value_lengths(), np.dtype(np.float64))).astype(np.int64)


def as_matrix(batch: Any, dtype: np.dtype[Any]) -> Array:
    """With NaN for null."""
    import pyarrow as pa

    if dtype == np.float16:  # Arrow casts few types to it, and before version 25 gives 0 for its nulls
        return as_matrix(batch, np.dtype(np.float32)).astype(dtype)
    wanted = pa.from_numpy_dtype(dtype)
    if any(kind != wanted for kind in batch.schema.types):
        batch = batch.cast(pa.schema([(name, wanted) for name in batch.schema.names]), safe=False)
    return batch.to_tensor(null_to_nan=dtype.kind == "f", row_major=False).to_numpy()


def _as_vector(values: Any, dtype: np.dtype[Any]) -> Array:
    import pyarrow as pa

    if not len(values):
        return np.empty(0, dtype)
    if not values.null_count and values.type == pa.from_numpy_dtype(dtype):
        return np.from_dlpack(values)  # to_numpy would import pandas
    return as_matrix(pa.RecordBatch.from_arrays([values], ["values"]), dtype)[:, 0]


def _read_column(
    array: BatchedArray, column: str, dtype: np.dtype[Any], start: int, stop: int
) -> Iterator[Array]:
    if dtype == TEXT:
        array = replace(array, most_batch_rows=TEXT_BATCH_ROWS)
    with reading(array.label), closing(array.batches((column,), start)) as batches:
        for batch in batches:
            if start >= stop:
                return
            values = batch.column(0)[: stop - start]
            if dtype == TEXT:
                yield np.array([_as_label(each) for each in values.to_pylist()], TEXT)
            else:
                yield _as_vector(values, dtype)
            start += len(values)


def _as_label(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else as_text(value)
