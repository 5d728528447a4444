"""Telling a file's format from its content, since extensions vary."""

import re
import zlib
from contextlib import suppress
from typing import IO

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.readers.storage.raw import open_zip

NPY_SIGNATURE = b"\x93NUMPY"
ARROW_FILE_SIGNATURE = b"ARROW1\x00\x00"
ARROW_STREAM_SIGNATURE = b"\xff\xff\xff\xff"
GZIP_SIGNATURE = b"\x1f\x8b"
NETCDF3_SIGNATURES = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
ZIP_SIGNATURES = (b"PK\x03", b"PK\x05")  # the second starts an empty archive
UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
START_BYTES = 1024  # how much of a file is read to tell its format
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
CELL_RANGER_MATRICES = ("matrix.mtx.gz", "matrix.mtx")
FORMATS = "streampca reads Zarr, HDF5, NetCDF, AnnData, .npy, .npz, Matrix Market, Parquet, Arrow and CSV"
# Each format's module, which has `open_array(path, read_options)`. It is imported only with its first input.
READERS = {
    "arrow": "streampca.readers.arrow.reader",
    "csv": "streampca.readers.csv.reader",
    "hdf5": "streampca.readers.hdf5.reader",
    "mtx": "streampca.readers.matrix_market",
    "netcdf3": "streampca.readers.netcdf3",
    "npy": "streampca.readers.npy",
    "npz": "streampca.readers.npz",
    "parquet": "streampca.readers.parquet.reader",
    "zarr": "streampca.readers.zarr.reader",
}
BINARY = re.compile(rb"[\x00-\x08]")
# Text that would pass for a table with few of its numbers: JSON, XML or HTML, and LIBSVM.
OTHER_TEXT = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[{]|<[?!]|<.*</|\S+( \d+:[-+.\de]+){2})', re.DOTALL)


def format_of(path: AnyPath, given: str | None = None) -> str:
    """Return a key of READERS. `given` is the format that the user named, if any."""
    if given == "netcdf":  # version 4 is HDF5
        return "netcdf3" if _read_start(path).startswith(NETCDF3_SIGNATURES) else "hdf5"
    if given:
        return given
    return _format_of_folder(path) if path.is_dir() else _format_of_file(path)


def is_parquet(file: AnyPath) -> bool:
    """Tell whether a file starts as Parquet does."""
    return _starts_parquet(_read_start(file))


def is_gzip(file: AnyPath) -> bool:
    """Tell whether a file is compressed with gzip."""
    return _read_start(file).startswith(GZIP_SIGNATURE)


def is_zarr(folder: AnyPath) -> bool:
    """Tell whether a folder is a Zarr array or group."""
    return any((folder / name).is_file() for name in ZARR_METADATA)


def _format_of_file(path: AnyPath) -> str:
    """Return the format that a file's first bytes show."""
    with path.open("rb") as file:
        start = file.read(START_BYTES)
        if start.startswith(NPY_SIGNATURE):
            return "npy"
        if start.startswith(NETCDF3_SIGNATURES):
            return "netcdf3"
        if _starts_parquet(start):
            return "parquet"
        if start.startswith(ARROW_FILE_SIGNATURE):
            return "arrow"
        if start.startswith(GZIP_SIGNATURE):
            return _format_of_text(_inflate(start))
        is_zip = start.startswith(ZIP_SIGNATURES)
        if not is_zip and _has_hdf5_signature(file, files.size(path)):
            return "hdf5"

    if is_zip:
        return _format_of_zip(path)
    if start.startswith(ARROW_STREAM_SIGNATURE):  # only now, since an HDF5 user block may start so too
        return "arrow"
    if not start:
        raise InputError(f"{path} is empty. {FORMATS}.")
    # The CSV reader refuses UTF-16 by name.
    if start.startswith(UTF16_MARKS) or not (BINARY.search(start) or OTHER_TEXT.match(start)):
        return _format_of_text(start)
    raise InputError(f"{path} is in an unknown format. {FORMATS}. If it is one of these, pass --format.")


def _format_of_zip(path: AnyPath) -> str:
    """Return "zarr" if a zip file holds Zarr's metadata, and otherwise "npz"."""
    with open_zip(path) as archive:
        has_metadata = any(name.rpartition("/")[2] in ZARR_METADATA for name in archive.namelist())
    return "zarr" if has_metadata else "npz"


def _format_of_folder(folder: AnyPath) -> str:
    """Return the format of a Zarr store or of Cell Ranger's folder. Refuse any other folder."""
    if is_zarr(folder):
        return "zarr"
    if any((folder / name).is_file() for name in CELL_RANGER_MATRICES):
        return "mtx"
    raise InputError(
        f"{folder} is a folder, but not a finished Zarr store, and it has no Parquet files. "
        f"To read the files in it, use a glob such as '{folder / '*.npy'}'."
    )


def _format_of_text(start: bytes) -> str:
    return "mtx" if start.lstrip().lower().startswith(b"%%matrixmarket") else "csv"


def _starts_parquet(start: bytes) -> bool:
    """Tell whether these bytes start Parquet. A CSV file may start with PAR1, but goes on as text."""
    return start.startswith(b"PAR1") and bool(BINARY.search(start))


def _read_start(file: AnyPath) -> bytes:
    with file.open("rb") as stream:
        return stream.read(START_BYTES)


def _inflate(start: bytes) -> bytes:
    """Return the first bytes of a gzip file's content, or no bytes if it is damaged."""
    with suppress(zlib.error):  # the reader will name the damage
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, START_BYTES)
    return b""


def _has_hdf5_signature(file: IO[bytes], size: int) -> bool:
    """Tell whether HDF5's signature stands at the start of a file, or after a user block."""
    # A user block takes 512 bytes times a power of two. The search ends at 1 GiB.
    user_block_sizes = [2**power for power in range(9, min(size, 2**30).bit_length())]
    for offset in (0, *user_block_sizes):
        if file.seek(offset) == offset and file.read(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE:
            return True
    return False
