"""Seeded inputs in each format, with a float64 reference. Run as: inputs FOLDER WIDTH BYTES."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import deflate
import h5py
import numpy as np
import zarr
from numpy.lib import format as npy_format

from bench.contestants import N_COMPONENTS

ZARR_CHUNK_BYTES = 16 * 2**20
HDF5_CHUNKS_PER_ZARR_CHUNK = 8


def make(folder: Path, width: int, size: int) -> None:
    """float32 rows with variances 1/j in a random basis, and means of a few standard deviations."""
    n_samples = -(-size // (4 * width))
    step = -(-ZARR_CHUNK_BYTES // (4 * width * HDF5_CHUNKS_PER_ZARR_CHUNK))
    rows, shape = step * HDF5_CHUNKS_PER_ZARR_CHUNK, (n_samples, width)
    random = np.random.default_rng(width)
    basis = np.linalg.qr(random.standard_normal((width, width)))[0]
    mixing = (basis / np.sqrt(np.arange(1, width + 1))[:, None]).astype(np.float32)
    offset = (3 * np.linalg.norm(mixing, axis=0) * random.standard_normal(width)).astype(np.float32)

    def compress(chunk: np.ndarray) -> bytes:
        padded = np.zeros((step, width), np.float32)
        padded[: len(chunk)] = chunk
        return deflate.zlib_compress(padded.view(np.uint8).reshape(-1, 4).T.tobytes(), 4)

    folder.mkdir(parents=True, exist_ok=True)
    store = zarr.create_array(
        folder / "data.zarr", shape=shape, chunks=(rows, width), dtype="f4", overwrite=True
    )
    sums, products = np.zeros(width), np.zeros((width, width))
    with (
        h5py.File(folder / "data.h5", "w") as hdf5,
        (folder / "data.npy").open("wb") as npy,
        ThreadPoolExecutor() as pool,
    ):
        dataset = hdf5.create_dataset(
            "x", shape, "f4", chunks=(step, width), compression="gzip", shuffle=True
        )
        npy_format.write_array_header_1_0(npy, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for start in range(0, n_samples, rows):
            block = (
                random.standard_normal((min(rows, n_samples - start), width), np.float32) @ mixing + offset
            )
            store[start : start + rows] = block
            npy.write(block.data)
            firsts = range(0, len(block), step)
            for first, data in zip(
                firsts, pool.map(compress, [block[at : at + step] for at in firsts]), strict=True
            ):
                dataset.id.write_direct_chunk((start + first, 0), data)
            shifted = block.astype(np.float64) - offset
            sums += shifted.sum(axis=0)
            products += shifted.T @ shifted
    values, vectors = np.linalg.eigh((products - np.outer(sums, sums) / n_samples) / (n_samples - 1))
    np.savez(
        folder / "reference.npz",
        variances=values[::-1][:N_COMPONENTS],
        components=vectors.T[::-1][:N_COMPONENTS],
        mean=offset + sums / n_samples,
    )


if __name__ == "__main__":
    make(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
