"""Seeded wide, square and sparse inputs, with a float64 reference. Run as: shaped_inputs KIND FOLDER N D."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse
import zarr
from scipy.linalg import eigh
from scipy.sparse.linalg import LinearOperator, eigsh

from bench.contestants import N_COMPONENTS

RANK = 2000
CELL_TYPES = 60


def dense(n_samples: int, n_features: int) -> np.ndarray:
    """float32 with variances near 1/j down to a floor of noise, and means of a few standard deviations."""
    random, rank = np.random.default_rng(n_features), min(RANK, n_samples, n_features)
    mixing = random.standard_normal((rank, n_features), np.float32)
    mixing /= np.sqrt(np.arange(1, rank + 1, dtype=np.float32))[:, None]
    data = random.standard_normal((n_samples, rank), np.float32) @ mixing
    offset = 3 * data[:100].std(axis=0) * random.standard_normal(n_features, np.float32)
    for rows in np.array_split(data, 100):
        rows += offset + 0.5 * random.standard_normal(rows.shape, np.float32)
    return data


def counts(n_samples: int, n_features: int, density: float) -> Iterator[scipy.sparse.csr_array]:
    """log(1 + counts) of cells from common and rare types, each with marker genes of its own."""
    random = np.random.default_rng(n_features)
    markers = random.random((CELL_TYPES, n_features)) < 0.05
    rates = random.lognormal(0, 1, n_features) * np.where(
        markers, random.lognormal(1.5, 0.7, markers.shape), 1
    )
    for _ in range(10):
        rates *= density / np.mean(-np.expm1(-rates))
    shares = 1 / np.arange(1, CELL_TYPES + 1) ** 0.7
    for start in range(0, n_samples, 2000):
        size = min(2000, n_samples - start)
        types = random.choice(CELL_TYPES, size, p=shares / shares.sum())
        depths = random.lognormal(0, 0.3, (size, 1))
        yield scipy.sparse.csr_array(np.log1p(random.poisson(rates[types] * depths), dtype=np.float32))


def dense_variances(data: np.ndarray) -> np.ndarray:
    centred = data.astype(np.float64)
    centred -= centred.mean(axis=0)
    if min(data.shape) <= 4000:
        square = centred @ centred.T if len(data) <= 4000 else centred.T @ centred
        return eigh(square, eigvals_only=True)[::-1][:N_COMPONENTS] / (len(data) - 1)
    return arpack_variances(centred, np.zeros(data.shape[1]))


def arpack_variances(data: np.ndarray, mean: np.ndarray) -> np.ndarray:
    n_samples, n_features = data.shape
    operator = LinearOperator(
        (n_features, n_features), lambda v: data.T @ (data @ v) - n_samples * mean * (mean @ v), dtype="f8"
    )
    return np.sort(eigsh(operator, N_COMPONENTS, tol=1e-7)[0])[::-1] / (n_samples - 1)


def make(kind: str, folder: Path, n_samples: int, n_features: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "dense":
        np.save(folder / "data.npy", data := dense(n_samples, n_features))
        variances = dense_variances(data)
    else:
        import anndata

        matrix = scipy.sparse.csr_matrix(
            scipy.sparse.vstack(list(counts(n_samples, n_features, float(kind))))
        )
        anndata.AnnData(matrix).write_h5ad(folder / "data.h5ad")
        matrix = matrix.astype(np.float64)
        variances = arpack_variances(matrix, np.asarray(matrix.mean(axis=0)).ravel())
    np.savez(folder / "reference.npz", variances=variances)


def rechunk(source: Path, target: Path, rows: int, columns: int) -> None:
    data, unfinished = np.load(source, mmap_mode="r"), target.with_suffix(".partial")
    zarr.create_array(unfinished, shape=data.shape, dtype="f4", chunks=(rows, columns), overwrite=True)[
        ...
    ] = data
    unfinished.rename(target)


if __name__ == "__main__":
    kind, path, *rest = sys.argv[1:]
    if kind == "rechunk":
        rechunk(Path(path), Path(rest[0]), int(rest[1]), int(rest[2]))
    else:
        make(kind, Path(path), int(rest[0]), int(rest[1]))
