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
from streampca.core.files import AnyPath, locate, overlapped
from streampca.core.marks import WORKSPACE_SUFFIX
from streampca.core.remote import RemotePath
from streampca.core.tiles import is_instance
from streampca.readers.formats import is_parquet, is_zarr
from streampca.readers.objects.iterators import Batches, is_in_memory, is_row

log = logging.getLogger("streampca")

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# Of files that are still being written or copied.
UNFINISHED_SUFFIXES = (".tmp", ".part", ".partial", ".inprogress", "._copying_")
# Tables that keep the files of their earlier versions beside the current ones.
TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", ".metadata.json": "Iceberg"}


def list_inputs(inputs: Any) -> list[Any]:
    """Return places and Python objects, with globs expanded. A stream of batches stays one unread item."""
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
    if isinstance(item, str | os.PathLike | RemotePath):
        return _expand(item)
    if is_instance(item, "dask.dataframe", "DataFrame"):
        return [Batches(item.partitions[number].compute() for number in range(item.npartitions))]
    return [item]


def _expand(location: Any) -> list[AnyPath]:
    path = locate(location)
    with reading(str(path)):
        if path.exists():
            return _with_parquet_files(path)
        is_glob = glob.has_magic(str(path))
        matches: list[Any] = []
        if is_glob:
            matches = (
                path.glob()
                if isinstance(path, RemotePath)
                else list(map(Path, glob.glob(str(path), recursive=True)))
            )
    # Even a pattern for hidden names means no store in the making.
    if matches := [match for match in matches if WORKSPACE_SUFFIX not in str(match)]:
        matches.sort(key=lambda match: _natural_order(str(match)))
        is_remote = isinstance(path, RemotePath)
        return [
            each
            for found in (overlapped if is_remote else map)(_with_parquet_files, matches)
            for each in found
        ]
    raise PathNotFoundError(f"{path} {'matches no file' if is_glob else 'does not exist'}. Check the path.")


def _with_parquet_files(path: AnyPath) -> list[AnyPath]:
    """Those under it, if it is a folder that has some, and else itself."""
    with reading(str(path)):
        if not path.is_dir() or is_zarr(path):
            return [path]
        names = [name for name, *_ in files.survey(path)]
    for mark, kind in TABLE_LOGS.items():
        if any(piece.endswith(mark) for name in names for piece in name.split("/")):
            raise InputError(
                f"{path} is a {kind} table, whose old files would count too. Pass its current files."
            )
    names = sorted(filter(_is_finished, names), key=_natural_order)
    # Hive and Trino write Parquet files without a suffix.
    others = [name for name in names if not name.lower().endswith(PARQUET_SUFFIXES)]
    with reading(str(path)):
        are_parquet = list(overlapped(is_parquet, (path / name for name in others)))
    left_out = set()
    for name, is_data in zip(others, are_parquet, strict=True):
        if not is_data:
            left_out.add(name)
        elif any(f"{suffix}." in name.lower().rpartition("/")[2] for suffix in PARQUET_SUFFIXES):
            raise InputError(
                f"{path / name} is a Parquet file that may be a backup of another. "
                f"Move it, or choose the files with a glob such as '{path / '**/*.parquet'}'."
            )
    found = [path / name for name in names if name not in left_out]
    if found and left_out:
        log.info("%s: leaving out what is not Parquet, such as %s", path, min(left_out))
    return found or [path]


def _is_finished(name: str) -> bool:
    """Writers hide other files behind a dot or an underscore, but _key=value is a partition."""
    is_hidden = re.search(r"(^|/)(\.|_[^/=]*(/|$))", name)
    return not is_hidden and not name.lower().endswith((*UNFINISHED_SUFFIXES, "/")) and name != ""


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """Sorts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", name))], name
