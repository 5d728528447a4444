"""From what users pass as input to a Source."""

import glob
import logging
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from streampca import files
from streampca.errors import InputError, PathNotFoundError, reading
from streampca.files import Place, locate, overlapped
from streampca.readers.objects import wrap_object
from streampca.readers.raw import open_zip
from streampca.readers.snapshots import as_wanted, check_not_snapshots
from streampca.readers.wanted import Wanted
from streampca.remote import RemotePath
from streampca.source import Source
from streampca.stacking import stack
from streampca.stored import StoredArray

log = logging.getLogger("streampca")

# On each group that streampca writes.
KIND_ATTRIBUTE = "streampca_kind"
FORMAT_ATTRIBUTE = "streampca_format"
FORMAT_VERSION = 2  # each version so far only adds to the one before
# In each array that it writes. Unlike an attribute, a file doesn't follow the values into a user's own copy.
MARK_FILE = "written-by-streampca"

# Of the hidden folder in which a store is built.
WORKSHOP_SUFFIX = ".streampca-partial"

NPY_SIGNATURE = b"\x93NUMPY"
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
FORMATS = "streampca reads Zarr, HDF5, NetCDF, AnnData, .npy, .npz, Parquet and CSV"
SIGNATURES = {
    NPY_SIGNATURE: "npy",
    **dict.fromkeys((b"CDF\x01", b"CDF\x02", b"CDF\x05"), "netcdf3"),
    b"PAR1": "parquet",
    b"\x1f\x8b": "csv",  # gzip
    **dict.fromkeys((b"\xff\xfe", b"\xfe\xff"), "csv"),  # UTF-16, which it refuses by name
}
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# Tables that keep the files of their earlier versions beside the current ones.
TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", ".metadata.json": "Iceberg"}


def open_source(inputs: Any, wanted: Wanted) -> Source:
    """Open a path, a URL, a glob, an array or a list of them, reading metadata only."""
    return stack(open_inputs(list_inputs(inputs), wanted), wanted.axis, wanted.usual_columns)


def list_inputs(inputs: Any) -> list[Any]:
    """Places and Python objects, with globs expanded."""
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    items = list(inputs) if isinstance(inputs, list | tuple) and not _is_table(inputs) else [inputs]
    if not items:
        raise InputError("There is no input: the list is empty.")
    is_path = (str, os.PathLike, RemotePath)
    return [each for item in items for each in (_expand(item) if isinstance(item, is_path) else [item])]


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
        return import_module(f"streampca.readers.{_format_of(path)}").open_array(path, wanted)


def check_format(path: Place, attributes: Mapping[str, Any]) -> None:
    """Of one of streampca's groups."""
    if (version := attributes.get(FORMAT_ATTRIBUTE)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, but this streampca reads up to version {FORMAT_VERSION}. "
            "Upgrade streampca."
        )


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


def _is_zarr(folder: Place) -> bool:
    return any((folder / name).is_file() for name in ZARR_METADATA)


def _with_parquet_files(path: Place) -> list[Place]:
    """Those under it, if it is a folder that has some, and else itself."""
    with reading(str(path)):
        if not path.is_dir() or _is_zarr(path):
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


def _has_hdf5_signature(file: IO[bytes], size: int) -> bool:
    """It stands at the start, or after a user block of 512 bytes times a power of two."""
    offsets = (0, *(2**power for power in range(9, min(size, 2**30).bit_length())))
    return any(file.seek(offset) == offset and file.read(8) == b"\x89HDF\r\n\x1a\n" for offset in offsets)


def _format_of(path: Place) -> str:
    """The reader's module, by content, since file extensions vary."""
    if path.is_dir():
        if _is_zarr(path):
            return "zarr_store"
        raise InputError(
            f"{path} is a folder, but not a finished Zarr store, and it has no Parquet files. "
            f"To read the files in it, use a glob such as '{path / '*.npy'}'."
        )
    with path.open("rb") as file:
        start = file.read(512)
        if known := next(
            (name for signature, name in SIGNATURES.items() if start.startswith(signature)), None
        ):
            return known
        if not (is_zip := start.startswith((b"PK\x03", b"PK\x05"))) and _has_hdf5_signature(
            file, files.size(path)
        ):
            return "hdf5"
    if is_zip:
        with open_zip(path) as archive:
            is_zarr = any(name.rpartition("/")[2] in ZARR_METADATA for name in archive.namelist())
        return "zarr_store" if is_zarr else "npz"
    if start and not re.search(rb"[\x00-\x08]", start) and not start.startswith((b"{", b"<")):
        return "csv"
    raise InputError(f"{path} is {'in an unknown format' if start else 'empty'}. {FORMATS}.")
