"""Tables that a library decodes as a stream of Arrow batches."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.regions import Region, extent
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.dataset.coordinates import TEXT, Coordinate, Pieces, Queue, as_text
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.tables.arrow import (
    SPARK_SPARSE,
    as_matrix,
    as_vector,
    list_lengths,
    row_lengths,
    storage_of,
    struct_members,
)
from streampca.readers.tables.columns import ChosenColumns
from streampca.readers.tables.partitions import as_number

if TYPE_CHECKING:
    import pyarrow as pa

TEXT_BATCH_ROWS = 2**12  # labels may be long


@dataclass(frozen=True, kw_only=True, eq=False)
class BatchedArray(StoredArray):
    """A table whose features are either several columns of numbers, or one column of lists."""

    columns: tuple[str, ...]  # as the library knows them
    is_list: bool = False  # whether the one column holds a list of all the features in each row
    most_batch_rows: int = 2**19
    # The features that are partition keys, by position. They have no entry in `columns`.
    constants: dict[int, float | None] = field(default_factory=dict)

    is_sequential = True

    @property
    def batch_rows(self) -> int:
        """The number of rows to decode at a time."""
        least_rows = 1 if self.is_list else tuning().least_batch_rows
        rows = max(least_rows, tuning().batch_values // max(1, self.shape[1]))
        return min(rows, self.most_batch_rows)

    def with_width(self, width: int) -> "BatchedArray":
        """Return the same column of lists, with `width` values in a row."""
        raise NotImplementedError

    def batches(self, columns: tuple[str, ...], start: int) -> Generator["pa.RecordBatch", None, None]:
        """Yield batches of `columns`, from row `start` to the end."""
        raise NotImplementedError

    @contextmanager
    def open(self) -> Iterator[Read]:
        """Yield a reader that keeps its stream for as long as each region continues the last."""
        position: tuple[int, slice] | None = None  # the stream's next row, and its features
        queue = Queue(())

        def read(region: Region) -> tuple[Array, int]:
            nonlocal position, queue
            rows, features = region
            with reading(self.label):
                if position != (rows.start, features):
                    stream.close()
                    blocks = stream.enter_context(closing(self._blocks(rows.start, features)))
                    queue = Queue(blocks)
                block = queue.take(extent(region)[0])
                position = (rows.stop, features)
                if rows.stop == self.shape[0] and not queue.is_empty():
                    raise ValueError("it has more rows than when it was opened")
            return block, 0

        with ExitStack() as stream:
            yield read

    def with_labels(
        self, chosen: ChosenColumns, id_type: np.dtype[Any], keys: dict[str, str] | None = None
    ) -> "BatchedArray":
        """Return this array with the chosen columns of ids and of sample weights, if there are any.

        It also gets its partition keys, as labels and as any features that are chosen among them.
        `keys` gives the library's name for each column, where that differs.
        """
        bare = replace(self, coordinates=())

        def pieces(name: str, dtype: np.dtype[Any]) -> Pieces:
            key = keys[name] if keys else name
            return partial(_read_column, bare, key, dtype)

        # The ids have the user's spelling, under which a key must not come a second time.
        label_keys = {
            name: value for name, value in chosen.partition_keys.items() if name != chosen.id_column
        }
        array = replace(self._with_key_features(chosen), partition_keys=label_keys)
        if chosen.id_column and chosen.is_id_a_key:
            ids = Coordinate.constant(chosen.id_name, chosen.partition_keys[chosen.id_column], self.shape[0])
            array = replace(array, coordinates=(*array.coordinates, ids))
        elif chosen.id_column:
            ids = Coordinate(chosen.id_name, (0,), self.shape[:1], id_type, pieces(chosen.id_column, id_type))
            array = replace(array, coordinates=(*array.coordinates, ids))
        if chosen.weights_column:
            array = replace(array, sample_weights=pieces(chosen.weights_column, np.dtype(np.float64)))
        return array

    def _with_key_features(self, chosen: ChosenColumns) -> "BatchedArray":
        """Return this array with the partition keys that are features in their places among the columns."""
        if not chosen.key_features:
            return self
        names = list(chosen.features)
        for position, name in chosen.key_features.items():
            names.insert(position, name)
        stored_positions = [position for position in range(len(names)) if position not in chosen.key_features]
        index = Coordinate.of(None, (1,), np.array(names, TEXT))
        values = {at: as_number(chosen.partition_keys[name]) for at, name in chosen.key_features.items()}

        assert self.chunks is not None
        chunk_rows, chunk_width = self.chunks
        return replace(
            self,
            shape=(self.shape[0], len(names)),
            chunks=(chunk_rows, 1 if chunk_width == 1 else len(names)),
            dtype=np.dtype(np.float64),
            coordinates=tuple(index if each.axes == (1,) else each for each in self.coordinates),
            long_columns=(*(stored_positions[at] for at in self.long_columns), *chosen.key_features),
            constants=values,
        )

    def _blocks(self, row: int, features: slice) -> Generator[Array, None, None]:
        """Yield the values of `features` from `row` to the end, a batch at a time."""
        if not self.constants:
            yield from self._stored_blocks(row, features)
            return
        positions = range(self.shape[1])[features]
        is_stored = np.array([position not in self.constants for position in positions])
        constants = [self.constants[position] for position in positions if position in self.constants]
        first = positions.start - sum(1 for position in self.constants if position < positions.start)
        # Even where only keys are wanted, one stored column gives the rows.
        stored = slice(first, first + int(is_stored.sum())) if is_stored.any() else slice(0, 1)
        with closing(self._stored_blocks(row, stored)) as blocks:
            for stored_block in blocks:
                block = np.empty((len(stored_block), len(positions)), self.dtype)
                block[:, is_stored] = stored_block
                block[:, ~is_stored] = constants
                yield block

    def _stored_blocks(self, row: int, features: slice) -> Generator[Array, None, None]:
        """Yield the values of some of the stored features from `row` to the end."""
        columns = self.columns if self.is_list else self.columns[features]
        with closing(self.batches(columns, row)) as batches:
            for batch in batches:
                if self.is_list:
                    yield self._from_lists(row, batch.column(0))[:, features]
                else:
                    yield as_matrix(batch, self.dtype)
                row += len(batch)

    def _from_lists(self, first_row: int, lists: "pa.Array") -> Array:
        """Return a column of lists as a matrix. A list that is null or empty becomes a row of NaN."""
        import pyarrow as pa

        lists = storage_of(lists)
        if pa.types.is_struct(lists.type):
            return self._from_spark(first_row, lists)

        width = self.shape[1]
        is_full = self._check_lengths(first_row, list_lengths(lists))
        values = as_vector(lists.flatten(), self.dtype).reshape(-1, width)
        if is_full.all():
            return values
        block = np.full((len(lists), width), np.nan, self.dtype)
        block[is_full] = values
        return block

    def _from_spark(self, first_row: int, vectors: "pa.StructArray") -> Array:
        """Return a column of Spark vectors as a matrix.

        A dense vector has only `values`. A sparse one also has its `size`, and the values' `indices`.
        """
        width = self.shape[1]
        members = struct_members(vectors)
        is_full = self._check_lengths(first_row, row_lengths(vectors))
        is_sparse = as_vector(members["type"], np.dtype(np.float64)) == SPARK_SPARSE

        # Find each value's row and column, at first as if all vectors were dense.
        counts = list_lengths(members["values"])
        rows = np.repeat(np.arange(len(vectors)), counts)
        columns = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
        indices = as_vector(members["indices"].flatten(), np.dtype(np.int64))
        is_wrong = list_lengths(members["indices"]) != np.where(is_sparse, counts, 0)
        if not is_wrong.any():
            columns[is_sparse[rows]] = indices
            is_wrong[rows[(columns < 0) | (columns >= width)]] = True
        if is_wrong.any():
            raise InputError(
                f"{self.label}: row {first_row + is_wrong.argmax()} is a damaged vector, whose indices "
                "don't fit its size and values. Write the file again."
            )

        block = np.zeros((len(vectors), width), self.dtype)
        block[rows, columns] = as_vector(members["values"].flatten(), self.dtype)
        block[~is_full] = np.nan
        return block

    def _check_lengths(self, first_row: int, lengths: Array) -> Array:
        """Return which rows are full. Raise InputError unless the others are empty."""
        is_full = lengths == self.shape[1]
        ragged = np.flatnonzero(~is_full & (lengths > 0))
        if len(ragged):
            raise InputError(
                f"{self.label}: row {first_row + ragged[0]} has {lengths[ragged[0]]} values, but the "
                f"first has {self.shape[1]}. All lists must have one length."
            )
        return is_full


def _read_column(
    array: BatchedArray, column: str, dtype: np.dtype[Any], start: int, stop: int
) -> Iterator[Array]:
    """Yield rows `start` to `stop` of a column of labels or weights, a batch at a time."""
    if dtype == TEXT:
        array = replace(array, most_batch_rows=TEXT_BATCH_ROWS)
    with reading(array.label), closing(array.batches((column,), start)) as batches:
        for batch in batches:
            if start >= stop:
                return
            values = batch.column(0)[: stop - start]
            if dtype == TEXT:
                yield np.array([_as_label(value) for value in values.to_pylist()], TEXT)
            else:
                yield as_vector(values, dtype)
            start += len(values)


def _as_label(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else as_text(value)
