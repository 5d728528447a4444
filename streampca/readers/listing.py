"""From paths, globs and folders to the files that they stand for."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streampca import files
from streampca.errors import InputError, PathNotFoundError, reading
from streampca.files import Place, locate, overlapped
from streampca.marks import WORKSHOP_SUFFIX
from streampca.readers.formats import is_zarr
from streampca.remote import RemotePath

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# Tables that keep the files of their earlier versions beside the current ones.
TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", ".metadata.json": "Iceberg"}


def list_inputs(inputs: Any) -> list[Any]:
    """Places and Python objects, with globs expanded."""
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    items = list(inputs) if isinstance(inputs, list | tuple) and not _is_table(inputs) else [inputs]
    if not items:
        raise InputError("There is no input: the list is empty.")
    is_path = (str, os.PathLike, RemotePath)
    return [each for item in items for each in (_expand(item) if isinstance(item, is_path) else [item])]


def _is_table(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether these are the rows of one array and not several inputs."""
    if not items:
        return False
    return isinstance(items[0], list | tuple | int | float) or getattr(items[0], "ndim", 2) < 2


def _expand(location: Any) -> list[Place]:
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
    # A store in the making is hidden on disk, but not from an object store's globs.
    if matches := [match for match in matches if WORKSHOP_SUFFIX not in str(match)]:
        matches.sort(key=lambda match: _natural_order(str(match)))
        is_remote = isinstance(path, RemotePath)
        return [
            each
            for found in (overlapped if is_remote else map)(_with_parquet_files, matches)
            for each in found
        ]
    raise PathNotFoundError(f"{path} {'matches no file' if is_glob else 'does not exist'}. Check the path.")


def _with_parquet_files(path: Place) -> list[Place]:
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
    # Writers hide what is unfinished or not data behind a dot or an underscore.
    names = [
        name
        for name in names
        if name.lower().endswith(PARQUET_SUFFIXES) and not re.search(r"(^|/)[._]", name)
    ]
    return [path / name for name in sorted(names, key=_natural_order)] or [path]


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """Sorts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", name))], name
