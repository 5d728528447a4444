"""From what users pass as input to a Source."""

import logging
from collections.abc import Hashable, Iterable
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath, marks_of_writing, overlapped
from streampca.core.remote import RemotePath
from streampca.dataset.digits import check_digits
from streampca.dataset.source import Source
from streampca.dataset.stacking import stack
from streampca.dataset.stored_array import Origin, StoredArray
from streampca.readers.fill_values import with_fill_values
from streampca.readers.formats import READERS, format_of
from streampca.readers.listing import list_inputs
from streampca.readers.objects.iterators import Batches, spool
from streampca.readers.objects.reader import wrap_object
from streampca.readers.options import ReadOptions
from streampca.readers.snapshots import check_not_snapshots, with_sample_axis
from streampca.readers.tables.batches import BatchedArray

log = logging.getLogger("streampca")


def open_source(inputs: Any, read_options: ReadOptions) -> Source:
    """Open a path, a URL, a glob, an array or a list of them, reading little but metadata."""
    arrays = open_inputs(list_inputs(inputs), read_options)
    source = stack(arrays, read_options.axis, read_options.usual_columns)
    check_digits(source)
    return source


def open_inputs(items: list[Any], read_options: ReadOptions) -> list[StoredArray]:
    """Return the arrays of the items that `list_inputs` gave. An array that is named twice counts once."""
    threads_each = max(1, read_options.threads // max(1, len(items)))
    read_options = replace(read_options, threads=threads_each, is_alone=len(items) == 1)
    _check_options_apply(items, read_options)

    def open_at(position: int) -> list[StoredArray]:
        return _open_item(items[position], position, read_options)

    is_remote = any(isinstance(item, RemotePath) for item in items)
    positions = range(len(items))
    opened = overlapped(open_at, positions) if is_remote else map(open_at, positions)
    arrays = _without_repeats(chain.from_iterable(opened))
    arrays = _with_known_width(arrays, read_options)

    nonempty = [array for array in arrays if 0 not in array.shape]
    if len(nonempty) > 1 and read_options.sample_axis is None and not read_options.usual_dimension:
        check_not_snapshots(nonempty)
    if table := next((array for array in nonempty if array.is_table), None):
        log.log(logging.DEBUG if read_options.is_quiet else logging.INFO, "%s", table.columns_used)
    else:
        _check_column_options(nonempty, read_options)
    return arrays


def open_path(path: AnyPath, read_options: ReadOptions | str | None = None) -> StoredArray:
    """Return the array in a file or store. In place of `read_options`, the array's name will do."""
    if not isinstance(read_options, ReadOptions):
        read_options = ReadOptions(var=read_options)
    with reading(str(path)):
        reader = import_module(READERS[format_of(path, read_options.format)])
        return reader.open_array(path, read_options)


def _open_item(item: Any, position: int, read_options: ReadOptions) -> list[StoredArray]:
    """Return the arrays of one input. Only a stream of batches has more than one."""
    if isinstance(item, AnyPath):
        marks = marks_of_writing(item) if isinstance(item, Path) and item.is_file() else None
        array = _apply_options(open_path(item, read_options), read_options)
        member = array.label.removeprefix(str(item))
        return [replace(array, origin=Origin(item.resolve(), member, marks))]

    label = "the input" if read_options.is_alone else f"input {position}"
    if isinstance(item, Batches):
        return [_apply_options(array, read_options) for array in spool(item, label, read_options)]
    return [_apply_options(wrap_object(item, label, read_options), read_options)]


def _apply_options(array: StoredArray, read_options: ReadOptions) -> StoredArray:
    """Apply the options that all formats share: the fill values and the axis of samples."""
    array = with_fill_values(array, read_options.fill_value)
    return with_sample_axis(array, read_options)


def _without_repeats(arrays: Iterable[StoredArray]) -> list[StoredArray]:
    """Return each stored array once, and warn of any that is given again."""
    distinct: dict[Hashable, StoredArray] = {}
    for array in arrays:
        first = distinct.setdefault(_identity(array), array)
        if first is not array:
            log.warning("%s is given more than once; its rows count once", array.label)
    return list(distinct.values())


def _check_column_options(arrays: list[StoredArray], read_options: ReadOptions) -> None:
    """Refuse the options about columns that these arrays, none of them a table, can't follow."""
    if arrays and (read_options.columns or read_options.exclude):
        raise InputError(f"--columns and --exclude are for tables, but {arrays[0].label} is an array.")

    id_column = read_options.id_column
    if not id_column:
        return
    for array in arrays:
        coordinate_names = [coordinate.name for coordinate in array.coordinates]
        if id_column not in (array.dimensions or ()) and id_column not in coordinate_names:
            raise InputError(f"{array.label} has no {id_column!r} with one value for each sample.")


def _check_options_apply(items: list[Any], read_options: ReadOptions) -> None:
    """Refuse an option that would have no effect on any input."""
    if not items:
        return
    paths = [item for item in items if isinstance(item, AnyPath)]
    if read_options.format and not paths:
        raise InputError("--format is for files, but the input is a Python object.")

    has_csv_options = read_options.delimiter or read_options.na or read_options.skip_rows
    if not has_csv_options:
        return
    for path in paths:
        with reading(str(path)):
            if format_of(path, read_options.format) == "csv":
                return
    raise InputError(
        "--delimiter, --skip-rows and --na are for CSV files, but no input is one. "
        "For a number that stands for a missing value, use --fill-value."
    )


def _with_known_width(arrays: list[StoredArray], read_options: ReadOptions) -> list[StoredArray]:
    """Give each file whose lists are all null the width of the other inputs, or of the model."""
    widths = (array.shape[1] for array in arrays if len(array.shape) == 2 and 0 not in array.shape)
    width = next(widths, read_options.usual_width)
    result = []
    for array in arrays:
        if isinstance(array, BatchedArray) and array.is_list and not array.shape[1]:
            if width:
                array = array.with_width(width)
            else:
                log.warning("%s is left out, since it has no value in any row", array.label)
        result.append(array)
    return result


def _identity(array: StoredArray) -> Hashable:
    """Return a value that is equal for two names of one stored array."""
    if array.origin is None:
        return id(array)

    # In a Zarr folder the array has a folder of its own. A sparse matrix goes by its member `data`.
    path = array.origin.path
    values = getattr(array, "data", array)
    key = getattr(values, "key", "") if getattr(array, "is_folder", True) else ""
    if isinstance(path, RemotePath):
        return path / key

    status = (path / key if path.is_dir() else path).stat()
    if not status.st_ino:  # some network file systems give every file the number 0
        return path / key
    return status.st_dev, status.st_ino, status.st_size
