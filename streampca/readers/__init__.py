"""From what users pass as input to a Source."""

import logging
from dataclasses import replace
from importlib import import_module
from typing import Any

from streampca.errors import InputError, reading
from streampca.files import Place, overlapped
from streampca.readers.formats import format_of
from streampca.readers.listing import list_inputs
from streampca.readers.objects import wrap_object
from streampca.readers.snapshots import as_wanted, check_not_snapshots
from streampca.readers.wanted import Wanted
from streampca.remote import RemotePath
from streampca.source import Source
from streampca.stacking import stack
from streampca.stored import StoredArray

log = logging.getLogger("streampca")


def open_source(inputs: Any, wanted: Wanted) -> Source:
    """Open a path, a URL, a glob, an array or a list of them, reading metadata only."""
    return stack(open_inputs(list_inputs(inputs), wanted), wanted.axis, wanted.usual_columns)


def open_inputs(items: list[Any], wanted: Wanted) -> list[StoredArray]:
    wanted = replace(wanted, threads=max(1, wanted.threads // max(1, len(items))))

    def open_one(position: int) -> StoredArray:
        if isinstance(item := items[position], Place):
            array = as_wanted(open_path(item, wanted), wanted)
            return replace(array, origin=item.resolve(), member=array.label.removeprefix(str(item)))
        return as_wanted(
            wrap_object(item, "the input" if len(items) == 1 else f"input {position}", wanted), wanted
        )

    is_remote = any(isinstance(item, RemotePath) for item in items)
    arrays: dict[Any, StoredArray] = {}
    for array in overlapped(open_one, range(len(items))) if is_remote else map(open_one, range(len(items))):
        if arrays.setdefault(_identity(array), array) is not array:
            log.warning("%s is given more than once; its rows count once", array.label)
    filled = [array for array in arrays.values() if 0 not in array.shape]
    if len(filled) > 1 and wanted.sample_axis is None and not wanted.usual_dimension:
        check_not_snapshots(filled)
    if table := next((array for array in filled if array.is_table), None):
        log.log(logging.DEBUG if wanted.is_quiet else logging.INFO, "%s", table.columns_used)
    elif filled and (wanted.columns or wanted.exclude):
        raise InputError(f"--columns and --exclude are for tables, but {filled[0].label} is an array.")
    for array in filled if wanted.id_column and not table else ():
        if wanted.id_column not in (*(array.dimensions or ()), *(each.name for each in array.coordinates)):
            raise InputError(f"{array.label} has no {wanted.id_column!r} with one value for each sample.")
    return list(arrays.values())


def open_path(path: Place, wanted: Wanted | str | None = None) -> StoredArray:
    """`wanted` may be only the array's name."""
    wanted = wanted if isinstance(wanted, Wanted) else Wanted(wanted)
    with reading(str(path)):
        # Each format's library is imported only with its reader.
        return import_module(f"streampca.readers.{format_of(path)}").open_array(path, wanted)


def _identity(array: StoredArray) -> Any:
    """Equal for two names of one stored array."""
    if (place := array.origin) is None:
        return id(array)
    key = getattr(getattr(array, "data", array), "key", "") if getattr(array, "is_folder", True) else ""
    if isinstance(place, RemotePath):
        return place / key
    status = (place / key if place.is_dir() else place).stat()
    return status.st_dev, status.st_ino
