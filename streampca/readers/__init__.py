"""From what users pass as input to a Source."""

import glob
import logging
import os
import re
import zipfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from streampca.errors import InputError, PathNotFoundError, reading
from streampca.readers.objects import wrap_object
from streampca.source import Source, stack
from streampca.stored import StoredArray

log = logging.getLogger("streampca")

# On each group that streampca writes.
KIND_ATTRIBUTE = "streampca_kind"
# In each array that it writes. Unlike an attribute, a file doesn't follow the values into a user's own copy.
MARK_FILE = "written-by-streampca"

NPY_SIGNATURE = b"\x93NUMPY"
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
FORMATS = "streampca reads Zarr, HDF5, AnnData, .npy and .npz"


def open_source(
    inputs: Any,
    var: str | None = None,
    sample_axis: int | str = 0,
    model_names: tuple[str, ...] | None = None,
) -> Source:
    """Open a path, a glob, an array or a list of them, reading metadata only."""
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    items = list(inputs) if isinstance(inputs, list | tuple) and not _is_table(inputs) else [inputs]
    if not items:
        raise InputError("There is no input: the list is empty.")
    arrays: list[StoredArray] = []
    seen = set()
    for position, item in enumerate(items):
        if not isinstance(item, str | os.PathLike):
            arrays.append(wrap_object(item, "the input" if len(items) == 1 else f"input {position}", var))
            continue
        for path in _expand(item):
            array = open_path(path, var)
            status = (
                path / getattr(getattr(array, "data", array), "key", "") if path.is_dir() else path
            ).stat()
            if (status.st_dev, status.st_ino) in seen:
                log.warning("%s is given more than once; its rows count once", array.label)
            else:
                seen.add((status.st_dev, status.st_ino))
                arrays.append(array)
    return stack(arrays, sample_axis, model_names)


def open_path(path: Path, var: str | None = None) -> StoredArray:
    with reading(str(path)):
        # Each format's library is imported only with its reader.
        return import_module(f"streampca.readers.{_format_of(path)}").open_array(path, var)


def local_path(location: str | os.PathLike[str]) -> Path:
    text = os.fspath(location)
    # A URL may hold credentials, so the message quotes only its scheme.
    if url := re.match(r"([a-zA-Z][\w+.:-]*)://", text):
        if url[1] != "file":
            raise InputError(f"{url[1]}:// URLs are not supported. Use a local or mounted path.")
        text = text[url.end() :]
    if not text:
        raise InputError("A path is empty.")
    return Path(os.path.expanduser(text))


def _is_table(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether these are the rows of one array and not several inputs."""
    if not items:
        return False
    return isinstance(items[0], list | tuple | int | float) or getattr(items[0], "ndim", 2) < 2


def _expand(location: str | os.PathLike[str]) -> list[Path]:
    path = local_path(location)
    if path.exists():
        return [path]
    if matches := glob.glob(str(path), recursive=True):
        return [Path(match) for match in sorted(matches, key=_natural_order)]
    problem = "matches no file" if glob.has_magic(str(path)) else "does not exist"
    raise PathNotFoundError(f"{path} {problem}. Check the path.")


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """Sorts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", name))], name


def _format_of(path: Path) -> str:
    """The reader's module, by content, since file extensions vary."""
    if path.is_dir():
        if any((path / name).is_file() for name in ZARR_METADATA):
            return "zarr_store"
        raise InputError(
            f"{path} is a folder, but not a finished Zarr store. "
            f"To read the files in it, use a glob such as '{path / '*.npy'}'."
        )
    with path.open("rb") as file:
        signature = file.read(len(NPY_SIGNATURE))
    if signature == NPY_SIGNATURE:
        return "npy"
    if signature.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            is_zarr = any(name.rpartition("/")[2] in ZARR_METADATA for name in archive.namelist())
        return "zarr_store" if is_zarr else "npz"
    import h5py

    if h5py.is_hdf5(path):
        return "hdf5"
    raise InputError(f"{path} is {'in an unknown format' if signature else 'empty'}. {FORMATS}.")
