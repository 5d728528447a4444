"""From what users pass as input to a Source."""

import logging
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
    source = stack(
        open_inputs(list_inputs(inputs), read_options), read_options.axis, read_options.usual_columns
    )
    check_digits(source)
    return source


def open_inputs(items: list[Any], read_options: ReadOptions) -> list[StoredArray]:
    read_options = replace(
        read_options, threads=max(1, read_options.threads // max(1, len(items))), is_alone=len(items) == 1
    )
    _check_options_apply(items, read_options)

    def prepared(array: StoredArray) -> StoredArray:
        return with_sample_axis(with_fill_values(array, read_options.fill_value), read_options)

    def open_one(position: int) -> list[StoredArray]:
        item = items[position]
        if isinstance(item, AnyPath):
            marks = marks_of_writing(item) if isinstance(item, Path) and item.is_file() else None
            array = prepared(open_path(item, read_options))
            member = array.label.removeprefix(str(item))
            return [replace(array, origin=Origin(item.resolve(), member, marks))]
        label = "the input" if len(items) == 1 else f"input {position}"
        if isinstance(item, Batches):
            return list(map(prepared, spool(item, label, read_options)))
        return [prepared(wrap_object(item, label, read_options))]

    is_remote = any(isinstance(item, RemotePath) for item in items)
    opened = (overlapped if is_remote else map)(open_one, range(len(items)))
    distinct: dict[Any, StoredArray] = {}
    for array in chain.from_iterable(opened):
        if distinct.setdefault(_identity(array), array) is not array:
            log.warning("%s is given more than once; its rows count once", array.label)
    arrays = _with_known_width(list(distinct.values()), read_options)
    filled = [array for array in arrays if 0 not in array.shape]
    if len(filled) > 1 and read_options.sample_axis is None and not read_options.usual_dimension:
        check_not_snapshots(filled)
    if table := next((array for array in filled if array.is_table), None):
        log.log(logging.DEBUG if read_options.is_quiet else logging.INFO, "%s", table.columns_used)
    elif filled and (read_options.columns or read_options.exclude):
        raise InputError(f"--columns and --exclude are for tables, but {filled[0].label} is an array.")
    for array in filled if read_options.id_column and not table else ():
        if read_options.id_column not in (
            *(array.dimensions or ()),
            *(each.name for each in array.coordinates),
        ):
            raise InputError(
                f"{array.label} has no {read_options.id_column!r} with one value for each sample."
            )
    return arrays


def _check_options_apply(items: list[Any], read_options: ReadOptions) -> None:
    """Refuse an option that would have no effect on any input."""
    places = [item for item in items if isinstance(item, AnyPath)]
    if read_options.format and items and not places:
        raise InputError("--format is for files, but the input is a Python object.")
    if not items or not (read_options.delimiter or read_options.na or read_options.skip_rows):
        return
    for place in places:
        with reading(str(place)):
            if format_of(place, read_options.format) == "csv":
                return
    raise InputError(
        "--delimiter, --skip-rows and --na are for CSV files, but no input is one. "
        "For a number that stands for a missing value, use --fill-value."
    )


def _with_known_width(arrays: list[StoredArray], read_options: ReadOptions) -> list[StoredArray]:
    """A file whose lists are all null has empty rows, as wide as the other inputs' or the model's."""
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


def open_path(path: AnyPath, read_options: ReadOptions | str | None = None) -> StoredArray:
    """`read_options` may be only the array's name."""
    read_options = read_options if isinstance(read_options, ReadOptions) else ReadOptions(read_options)
    with reading(str(path)):
        reader = import_module(READERS[format_of(path, read_options.format)])
        return reader.open_array(path, read_options)


def _identity(array: StoredArray) -> Any:
    """Equal for two names of one stored array."""
    if array.origin is None:
        return id(array)
    place = array.origin.path
    key = getattr(getattr(array, "data", array), "key", "") if getattr(array, "is_folder", True) else ""
    if isinstance(place, RemotePath):
        return place / key
    status = (place / key if place.is_dir() else place).stat()
    # Some network file systems give every file the number 0.
    return (status.st_dev, status.st_ino, status.st_size) if status.st_ino else place / key
