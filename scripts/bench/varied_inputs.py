"""Seeded inputs of other dtypes, codecs and sizes, with a float64 reference.

Run as: varied_inputs PATH WIDTH DTYPE STORAGE BYTES.
"""

import sys
from pathlib import Path

import h5py
import numpy as np
import zarr
from numpy.lib import format as npy_format

from bench.contestants import N_COMPONENTS

BLOCK_BYTES, FILE_BYTES = 2**28, 2**18


def make_rows(n_samples: int, width: int, dtype: np.dtype) -> np.ndarray:
    """Variances that fall as j^−1.3 in a random basis, with means of about two standard deviations."""
    random, rank = np.random.default_rng(width), min(n_samples, width)
    mixing = (
        random.standard_normal((rank, width), "f4") * np.arange(1, rank + 1, dtype="f4")[:, None] ** -0.65
    )
    rows = random.standard_normal((n_samples, rank), "f4") @ mixing
    rows += 4
    return (rows * 20).clip(0, 255).astype(dtype) if dtype.kind in "ui" else rows.astype(dtype, copy=False)


def write(path: Path, rows: np.ndarray, storage: str, size: int) -> None:
    def chunks(size: int) -> tuple[int, int]:
        return max(1, size // rows[0].nbytes), rows.shape[1]

    if storage == "files":
        for at, piece in enumerate(np.array_split(rows, size // FILE_BYTES)):
            np.save(path.with_name(f"part-{at}.npy"), piece)
    elif storage == "lzf":
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=rows, chunks=chunks(2**20), compression="lzf")
    elif storage in ("blosc", "small"):
        codec = zarr.codecs.BloscCodec(cname="lz4") if storage == "blosc" else "auto"
        zarr.create_array(
            path, data=rows, chunks=chunks(2**23 if storage == "blosc" else 2**16), compressors=codec
        )
    else:
        with path.open("wb") as file:
            shape = (len(rows) * (repeats := max(1, size // rows.nbytes)), rows.shape[1])
            npy_format.write_array_header_1_0(
                file, {"descr": rows.dtype.str, "fortran_order": False, "shape": shape}
            )
            for _ in range(repeats):
                file.write(rows.data)
        if storage == "npy":
            np.save(path.with_name("weights.npy"), np.random.default_rng(0).random(len(rows)) + 0.5)


def main(path: Path, width: int, dtype: np.dtype, storage: str, size: int) -> None:
    """With the storage "repeated", one block of rows fills the file."""
    n_samples = (BLOCK_BYTES if storage == "repeated" else size) // (width * dtype.itemsize)
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, rows := make_rows(n_samples, width, dtype), storage, size)
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    squares = np.linalg.eigvalsh(centred.T @ centred if n_samples > width else centred @ centred.T)[::-1]
    repeats = size // rows.nbytes if storage == "repeated" else 1
    np.savez(
        path.with_name("reference.npz"),
        variances=squares[:N_COMPONENTS] * repeats / (repeats * n_samples - 1),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), np.dtype(sys.argv[3]), sys.argv[4], int(sys.argv[5]))
