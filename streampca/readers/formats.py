"""Telling a file's format from its content, since extensions vary."""

import re
from typing import IO

from streampca import files
from streampca.errors import InputError
from streampca.files import Place
from streampca.readers.raw import open_zip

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


def format_of(path: Place) -> str:
    """The reader's module."""
    if path.is_dir():
        if is_zarr(path):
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
            has_metadata = any(name.rpartition("/")[2] in ZARR_METADATA for name in archive.namelist())
        return "zarr_store" if has_metadata else "npz"
    if start and not re.search(rb"[\x00-\x08]", start) and not start.startswith((b"{", b"<")):
        return "csv"
    raise InputError(f"{path} is {'in an unknown format' if start else 'empty'}. {FORMATS}.")


def is_zarr(folder: Place) -> bool:
    return any((folder / name).is_file() for name in ZARR_METADATA)


def _has_hdf5_signature(file: IO[bytes], size: int) -> bool:
    """It stands at the start, or after a user block of 512 bytes times a power of two."""
    offsets = (0, *(2**power for power in range(9, min(size, 2**30).bit_length())))
    return any(file.seek(offset) == offset and file.read(8) == b"\x89HDF\r\n\x1a\n" for offset in offsets)
