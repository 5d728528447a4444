"""From what users pass as input to a Source."""

import glob
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from streampca import files
from streampca.errors import InputError, PathNotFoundError, reading
from streampca.files import Place, locate, overlapped
from streampca.readers.annotated import is_other_matrix
from streampca.readers.objects import wrap_object
from streampca.readers.raw import open_zip
from streampca.remote import RemotePath
from streampca.source import Source, stack
from streampca.stored import StoredArray

log = logging.getLogger("streampca")

# On each group that streampca writes.
KIND_ATTRIBUTE = "streampca_kind"
# In each array that it writes. Unlike an attribute, a file doesn't follow the values into a user's own copy.
MARK_FILE = "written-by-streampca"

# Of the hidden folder in which a store is built.
WORKSHOP_SUFFIX = ".streampca-partial"

NPY_SIGNATURE = b"\x93NUMPY"
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
FORMATS = "streampca reads Zarr, HDF5, AnnData, .npy and .npz"


def open_source(
    inputs: Any,
    var: str | None = None,
    sample_axis: int | str = 0,
    model_names: tuple[str, ...] | None = None,
) -> Source:
    """Open a path, a URL, a glob, an array or a list of them, reading metadata only."""
    return stack(open_inputs(list_inputs(inputs), var), sample_axis, model_names)


def list_inputs(inputs: Any) -> list[Any]:
    """Places and Python objects, with globs expanded."""
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    items = list(inputs) if isinstance(inputs, list | tuple) and not _is_table(inputs) else [inputs]
    if not items:
        raise InputError("There is no input: the list is empty.")
    is_path = (str, os.PathLike, RemotePath)
    return [each for item in items for each in (_expand(item) if isinstance(item, is_path) else [item])]


def open_inputs(items: list[Any], var: str | None, like: str | None = None) -> list[StoredArray]:
    """`like` names the array that a model was fitted on, which then replaces AnnData's default."""

    def open_one(position: int) -> StoredArray:
        array = open_as(position, var)
        return (
            open_as(position, like) if var is None and array.name == "X" and is_other_matrix(like) else array
        )

    def open_as(position: int, var: str | None) -> StoredArray:
        if isinstance(item := items[position], Place):
            array = open_path(item, var)
            return replace(array, origin=item.resolve(), member=array.label.removeprefix(str(item)))
        return wrap_object(item, "the input" if len(items) == 1 else f"input {position}", var)

    is_remote = any(isinstance(item, RemotePath) for item in items)
    arrays: dict[Any, StoredArray] = {}
    for array in overlapped(open_one, range(len(items))) if is_remote else map(open_one, range(len(items))):
        if arrays.setdefault(_identity(array), array) is not array:
            log.warning("%s is given more than once; its rows count once", array.label)
    return list(arrays.values())


def open_path(path: Place, var: str | None = None) -> StoredArray:
    with reading(str(path)):
        # Each format's library is imported only with its reader.
        return import_module(f"streampca.readers.{_format_of(path)}").open_array(path, var)


def _identity(array: StoredArray) -> Any:
    """Equal for two names of one stored array."""
    if (place := array.origin) is None:
        return id(array)
    key = getattr(getattr(array, "data", array), "key", "") if getattr(array, "is_folder", True) else ""
    if isinstance(place, RemotePath):
        return place / key
    status = (place / key if place.is_dir() else place).stat()
    return status.st_dev, status.st_ino


def _is_table(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether these are the rows of one array and not several inputs."""
    if not items:
        return False
    return isinstance(items[0], list | tuple | int | float) or getattr(items[0], "ndim", 2) < 2


def _expand(location: Any) -> list[Place]:
    path = locate(location)
    with reading(str(path)):
        if path.exists():
            return [path]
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
        return sorted(matches, key=lambda match: _natural_order(str(match)))
    raise PathNotFoundError(f"{path} {'matches no file' if is_glob else 'does not exist'}. Check the path.")


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """Sorts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", name))], name


def _has_hdf5_signature(file: IO[bytes], size: int) -> bool:
    """It stands at the start, or after a user block of 512 bytes times a power of two."""
    offsets = (0, *(2**power for power in range(9, min(size, 2**30).bit_length())))
    return any(file.seek(offset) == offset and file.read(8) == b"\x89HDF\r\n\x1a\n" for offset in offsets)


def _format_of(path: Place) -> str:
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
        is_hdf5 = not signature.startswith((NPY_SIGNATURE, b"PK")) and _has_hdf5_signature(
            file, files.size(path)
        )
    if signature == NPY_SIGNATURE:
        return "npy"
    if signature.startswith(b"PK"):
        with open_zip(path) as archive:
            is_zarr = any(name.rpartition("/")[2] in ZARR_METADATA for name in archive.namelist())
        return "zarr_store" if is_zarr else "npz"
    if is_hdf5:
        return "hdf5"
    raise InputError(f"{path} is {'in an unknown format' if signature else 'empty'}. {FORMATS}.")
