"""From paths, globs and folders to the files that they stand for."""

import glob
import logging
import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from streampca.core import files
from streampca.core.errors import InputError, PathNotFoundError, reading
from streampca.core.files import AnyPath, Location, locate, overlapped
from streampca.core.marks import WORKSPACE_SUFFIX
from streampca.core.remote import RemotePath, Survey
from streampca.core.tiles import is_instance
from streampca.readers.formats import ZARR_METADATA, is_parquet, is_zarr
from streampca.readers.objects.iterators import Batches, is_in_memory, is_row
from streampca.readers.s3_glob import glob_s3
from streampca.readers.tables.kinds import is_arrow_table, is_held_table

log = logging.getLogger("streampca")

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# Files with these suffixes are still being written or copied.
UNFINISHED_SUFFIXES = (".tmp", ".part", ".partial", ".inprogress", "._copying_")
# Tables that keep the files of their earlier versions beside the current ones.
TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", ".metadata.json": "Iceberg"}


def list_inputs(inputs: Any) -> list[Any]:
    """Return paths and Python objects, with globs expanded. A stream of batches stays one unread item."""
    if isinstance(inputs, Iterator):
        first = next(inputs, None)
        if first is None:
            raise InputError("There is no input: the iterator is empty, or has been read already.")
        inputs = chain([first], inputs)
        if is_in_memory(first):
            return [Batches(inputs)]
        inputs = list(inputs)

    is_several = isinstance(inputs, list | tuple) and not (inputs and is_row(inputs[0]))
    items = list(inputs) if is_several else [inputs]
    if not items:
        raise InputError("There is no input: the list is empty.")
    return [each for item in items for each in _stands_for(item)]


def _stands_for(item: Any) -> list[Any]:
    """Return the inputs that one item of the user's list stands for."""
    if isinstance(item, str | os.PathLike | RemotePath):
        return _expand(item)
    if is_instance(item, "dask.dataframe", "DataFrame"):
        return [Batches(item.partitions[number].compute() for number in range(item.npartitions))]
    if is_arrow_table(item) and not is_held_table(item):
        return [Batches(iter([item]))]
    return [item]


def _expand(location: Location) -> list[AnyPath]:
    """Return the files and stores that a path or a glob stands for, in natural order."""
    path = locate(location)
    if isinstance(path, RemotePath):
        path = path.at(path.path)  # without what an earlier listing said of it
    with reading(str(path)):
        if path.exists():
            return _files_of(path)
        is_glob = glob.has_magic(str(path))
        matches = _glob(path) if is_glob else []

    # Even a pattern for hidden names means no store in the making.
    matches = [match for match in matches if WORKSPACE_SUFFIX not in str(match)]
    if not matches:
        problem = "matches no file" if is_glob else "does not exist"
        raise PathNotFoundError(f"{path} {problem}. Check the path.")

    log.debug("%s has %d matches", path, len(matches))
    matches.sort(key=lambda match: _natural_order(str(match)))
    found = overlapped(_files_of, matches) if isinstance(path, RemotePath) else map(_files_of, matches)
    return list(chain.from_iterable(found))


def _glob(pattern: AnyPath) -> list[AnyPath]:
    if isinstance(pattern, RemotePath):
        return list(glob_s3(pattern) if pattern.is_s3 else pattern.glob())
    return [Path(match) for match in glob.glob(str(pattern), recursive=True)]


def _files_of(path: AnyPath) -> list[AnyPath]:
    """Return the Parquet files under `path` if it is a folder that has some, and otherwise `path` itself."""
    with reading(str(path)):
        survey = _survey_of_folder(path)
    if survey is None:
        return [path]
    details = {name: (size, version) for name, size, version in survey}
    _refuse_versioned_table(path, list(details))

    names = sorted(filter(_is_finished, details), key=_natural_order)
    left_out = _not_parquet(path, names)
    found = [_with_details(path / name, *details[name]) for name in names if name not in left_out]
    if found and left_out:
        log.info("%s: leaving out what is not Parquet, such as %s", path, min(left_out))
    return found or [path]


def _survey_of_folder(path: AnyPath) -> Survey | None:
    """Return the survey of a folder of files. Return None for a file or a Zarr store."""
    if isinstance(path, RemotePath) and path.listed is not None:
        names = [name for name, *_ in path.listed]
        is_one_input = names == [""] or any(name in ZARR_METADATA for name in names)
        return None if is_one_input else path.listed
    if not path.is_dir() or is_zarr(path):
        return None
    return tuple(files.survey(path))


def _with_details(file: AnyPath, size: int, version: str) -> AnyPath:
    """Return `file` with what its folder's listing said of it, which saves a request to a remote store."""
    return file.at(file.path, (("", size, version),)) if isinstance(file, RemotePath) else file


def _refuse_versioned_table(folder: AnyPath, names: list[str]) -> None:
    """Raise InputError if the names of a folder's files show one of the TABLE_LOGS."""
    for mark, kind in TABLE_LOGS.items():
        if any(piece.endswith(mark) for name in names for piece in name.split("/")):
            raise InputError(
                f"{folder} is a {kind} table, whose old files would count too. Pass its current files."
            )


def _not_parquet(folder: AnyPath, names: list[str]) -> set[str]:
    """Return the names of the files that are not Parquet. Refuse one that looks like a backup."""
    # Hive and Trino write Parquet files without a suffix.
    doubtful = [name for name in names if not name.lower().endswith(PARQUET_SUFFIXES)]
    with reading(str(folder)):
        are_parquet = list(overlapped(is_parquet, (folder / name for name in doubtful)))

    left_out = set()
    for name, is_data in zip(doubtful, are_parquet, strict=True):
        file_name = name.lower().rpartition("/")[2]
        if not is_data:
            left_out.add(name)
        elif any(f"{suffix}." in file_name for suffix in PARQUET_SUFFIXES):
            raise InputError(
                f"{folder / name} is a Parquet file that may be a backup of another. "
                f"Move it, or choose the files with a glob such as '{folder / '**/*.parquet'}'."
            )
    return left_out


def _is_finished(name: str) -> bool:
    """Tell whether a relative name is that of a file which is neither hidden nor still being written."""
    # Writers hide their other files behind a dot or an underscore, but _key=value is a partition.
    is_hidden = re.search(r"(^|/)(\.|_[^/=]*(/|$))", name)
    is_file = name != "" and not name.endswith("/")
    return is_file and not is_hidden and not name.lower().endswith(UNFINISHED_SUFFIXES)


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """Return a key that sorts part-2 before part-10."""
    pieces = re.split(r"(\d+)", name)  # the runs of digits are at the odd positions
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name
