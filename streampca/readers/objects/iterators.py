"""Batches that can be read only once, such as a generator's, copied to scratch space as they come."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from streampca.core.errors import InputError, writing
from streampca.core.files import locate
from streampca.core.regions import narrowed, whole
from streampca.core.tiles import Array, is_instance, is_sparse
from streampca.dataset.coordinates import TEXT, Pieces, sliced
from streampca.dataset.stored_array import StoredArray
from streampca.readers.objects.reader import wrap_object
from streampca.readers.options import ReadOptions
from streampca.readers.storage.raw import RawArray
from streampca.readers.storage.sliced import SlicedArray
from streampca.readers.storage.sparse import SparseArray
from streampca.readers.tables.kinds import is_arrow_table

RUN_VALUES = 2**19  # that are copied at a time
FEW_LABELS = 16  # so few stay in memory, where they take less than a reference to the file
ROW_OVERHEAD_VALUES = 16  # what a row's own array object takes, counted in values

# The module and the name of each class that holds its values in memory.
IN_MEMORY_CLASSES = (
    ("numpy", "ndarray"),
    ("pandas", "DataFrame"),
    ("xarray", "DataArray"),
    ("xarray", "Dataset"),
    ("anndata", "AnnData"),
    ("torch", "Tensor"),
)


@dataclass(frozen=True)
class Batches:
    """An input that is a stream of arrays or tables, or of single rows."""

    items: Iterator[Any]


def is_row(item: object) -> bool:
    """Tell whether `item` is a single sample, and not a batch of them."""
    return isinstance(item, list | tuple | int | float) or getattr(item, "ndim", 2) < 2


def is_in_memory(item: object) -> bool:
    """Tell whether `item` is data, and not a path or a handle that is read later."""
    if is_row(item) or is_sparse(item) or is_arrow_table(item):
        return True
    return any(is_instance(item, module, name) for module, name in IN_MEMORY_CLASSES)


class Spool:
    """A scratch file that grows, and is removed once no array refers to it."""

    def __init__(self, scratch: str | None) -> None:
        folder = locate(scratch or tempfile.gettempdir())
        if not isinstance(folder, Path):
            raise InputError("--scratch must be a folder on a local or mounted disk.")
        with writing(str(folder)):
            descriptor, name = tempfile.mkstemp(prefix="streampca-", dir=folder)
        os.close(descriptor)
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)

    def append(self, pieces: Iterator[Array]) -> int:
        """Write the pieces' values at the end of the file, and return the offset at which they start."""
        with writing(str(self.path)), self.path.open("ab") as file:
            offset = file.tell()
            for piece in pieces:
                file.write(np.ascontiguousarray(piece).data)
        return offset


@dataclass(frozen=True, kw_only=True, eq=False)
class SpooledArray(RawArray):
    """A batch's values in a scratch file."""

    spool: Spool  # this reference keeps the file from being removed


def spool(batches: Batches, label: str, read_options: ReadOptions) -> Iterator[StoredArray]:
    """Describe each batch, with its values and its samples' labels in scratch space."""
    new_file = partial(Spool, read_options.scratch)
    for is_arrow, items in groupby(batches.items, key=is_arrow_table):
        if is_arrow:
            from streampca.readers.arrow.objects import spool_tables

            yield from spool_tables(items, label, read_options, new_file)
        else:
            yield from _spool_arrays(items, label, read_options, new_file())


def _spool_arrays(
    items: Iterator[Any], label: str, read_options: ReadOptions, file: Spool
) -> Iterator[StoredArray]:
    """Describe each array or pandas frame among `items`, and copy it to `file`."""
    n_frame_rows = 0
    for number, batch in enumerate(_with_rows_joined(items)):
        if isinstance(batch, str | os.PathLike):
            raise InputError(f"{label} yields both arrays and paths. Pass them as a list.")
        if is_instance(batch, "pandas", "DataFrame"):
            import pandas as pd

            # An index that only goes on counting is no label, as in the frame that these are pieces of.
            if batch.index.equals(pd.RangeIndex(n_frame_rows, n_frame_rows + len(batch))):
                batch = batch.reset_index(drop=True)
            n_frame_rows += len(batch)
        yield _copy(wrap_object(batch, f"batch {number} of {label}", read_options), file)


def _with_rows_joined(items: Iterator[Any]) -> Iterator[Any]:
    """Yield the batches among `items`, and each run of single rows joined into batches."""
    rows: list[Array] = []
    for item in items:
        if item is None:
            raise InputError("The iterator yields None among its batches. Leave that out.")
        if is_row(item):
            rows.append(np.array(item))  # a copy, since the generator may fill the same buffer again
        is_full = bool(rows) and len(rows) * (rows[0].size + ROW_OVERHEAD_VALUES) >= RUN_VALUES
        if is_full or (rows and not is_row(item)):
            yield _joined(rows)
            rows = []
        if not is_row(item):
            yield item
    if rows:
        yield _joined(rows)


def _joined(rows: list[Array]) -> Array:
    if len({row.shape for row in rows}) > 1:
        raise InputError("The rows that the iterator yields differ in length.")
    return np.array(rows)


def _copy(array: StoredArray, file: Spool) -> StoredArray:
    """Return `array` with its labels, its weights and its values copied to `file`."""
    coordinates = []
    for coordinate in array.coordinates:
        if coordinate.shape:
            coordinate = replace(coordinate, pieces=_copy_labels(coordinate.read(), file))
        coordinates.append(coordinate)
    array = replace(array, coordinates=tuple(coordinates))
    if array.sample_weights:
        weights = np.concatenate(list(array.sample_weights(0, max(array.shape))))
        array = replace(array, sample_weights=_copy_labels(weights, file))

    if isinstance(array, SparseArray):
        members: dict[str, Any] = {name: _copy(member, file) for name, member in array.members.items()}
        return replace(array, **members)
    if not isinstance(array, SlicedArray) or not array.shape or array.dtype.kind not in "buif":
        return array

    description = {field.name: getattr(array, field.name) for field in fields(StoredArray)}
    description["chunks"] = None
    offset = file.append(_runs(array))
    return SpooledArray(**description, file=file.path, offset=offset, spool=file)


def _runs(array: StoredArray) -> Iterator[Array]:
    """Yield all of the array's values, in runs of rows."""
    row_size = math.prod(array.shape[1:])
    step = max(1, RUN_VALUES // max(1, row_size))
    with array.open() as read:
        for start in range(0, array.shape[0], step):
            stop = min(array.shape[0], start + step)
            region = narrowed(whole(array.shape), 0, start, stop)
            yield read(region)[0].astype(array.dtype, copy=False)


def _copy_labels(labels: Array, file: Spool) -> Pieces:
    """Copy labels or weights to `file` unless they are few, and return a function that reads them."""
    if labels.size <= FEW_LABELS:
        return partial(sliced, labels)
    if labels.dtype == TEXT:
        labels = labels.astype(str)  # of a fixed width, so that each label has a known offset
    offset = file.append(iter([labels]))
    return partial(_read_labels, file, offset, labels.dtype, labels.shape)


def _read_labels(
    file: Spool, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...], start: int, stop: int
) -> Iterator[Array]:
    """Read rows `start` to `stop` of the labels that begin at `offset`, and return them in pieces."""
    row_size = math.prod(shape[1:])
    offset += start * row_size * dtype.itemsize
    labels = np.fromfile(file.path, dtype, count=(stop - start) * row_size, offset=offset)
    return sliced(labels.reshape(-1, *shape[1:]), 0, stop - start)
