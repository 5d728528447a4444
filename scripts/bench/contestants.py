"""One timed process: contestants NAME INPUT OUTPUT [SCHEDULER].

Each contestant does its imports and returns the job, so that the time without imports can be shown too.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

N_COMPONENTS = 32
DASK_CHUNK_BYTES = 64 * 2**20

Job = Callable[[], Any]


def open_array(path: Path) -> Any:
    if path.suffix == ".npy":
        import numpy as np

        return np.load(path, mmap_mode="r")
    if path.suffix == ".h5":
        import h5py

        return h5py.File(path, "r")["x"]
    import zarr

    return zarr.open_array(path, mode="r")


def batch_rows(array: Any, size: int) -> int:
    """About `size` bytes of whole chunks."""
    chunk = (getattr(array, "chunks", None) or (1,))[0]
    return max(1, size // (array.dtype.itemsize * array.shape[1] * chunk)) * chunk


def open_dask(path: Path) -> Any:
    import dask.array as da
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)  # as Dask's best practices say
    array = open_array(path)
    rows = batch_rows(array, DASK_CHUNK_BYTES)
    if path.suffix != ".npy":
        return da.from_array(array, chunks=(rows, -1), name=False)

    def load(block_info: Any) -> Any:  # from_array would copy the whole map
        return open_array(path)[slice(*block_info[None]["array-location"][0])].view(type(meta))

    meta = da.utils.meta_from_array(None, 2, array.dtype)
    return da.map_blocks(load, chunks=da.core.normalize_chunks((rows, -1), array.shape), meta=meta)


def streampca_fit(path: Path, output: Path) -> Job:
    import dask.threaded  # noqa: F401

    from streampca import fit
    from streampca.readers.opening import open_path

    open_path(path)
    return lambda: fit(path, N_COMPONENTS).explained_variance


def floor(path: Path, output: Path) -> Job:
    """Decoding and float32 syrk on every core, with no centring, checks or eigenvectors. It is not a PCA."""
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np
    from threadpoolctl import threadpool_limits

    from streampca.core.resources import core_limit
    from streampca.readers.opening import open_path

    array, cores = open_path(path), core_limit()
    n_samples, width = array.shape
    rows = batch_rows(array, max(2**21, 16 * width**2))
    starts = iter(range(0, n_samples, rows))

    def work(_: int) -> None:
        np.empty(2**23, np.uint8)  # as a pass does, so that the allocator reuses blocks
        out = np.empty((width, width), np.float32)
        with array.open() as read:
            for start in starts:
                block, _ = read((slice(start, min(n_samples, start + rows)), slice(0, width)))
                block = block if block.itemsize > 2 else block.astype(np.float32)
                np.matmul(block.T, block, out=out)
                del block

    def job() -> None:
        with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
            list(pool.map(work, range(cores)))

    return job


def numpy_loop(path: Path, output: Path) -> Job:
    import numpy as np

    array = open_array(path)

    def job() -> Any:
        n_samples, width = array.shape
        rows, shift = batch_rows(array, 2**24), array[:1].astype(np.float64)
        sums, products = np.zeros(width), np.zeros((width, width))
        for start in range(0, n_samples, rows):
            block = array[start : start + rows] - shift
            sums += block.sum(axis=0)
            products += block.T @ block
        return np.linalg.eigh((products - np.outer(sums, sums) / n_samples) / (n_samples - 1))[0][::-1]

    return job


def sklearn_pca(path: Path, output: Path, solver: str = "auto") -> Job:
    import numpy as np
    from sklearn.decomposition import PCA

    array = None if path.suffix == ".npy" else open_array(path)

    def job() -> Any:
        pieces = [array[...]] if array is not None else list(map(np.load, path.parent.glob(path.name)))
        rows = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        rows = rows if rows.itemsize > 2 else rows.astype(np.float32)  # it would take float64
        pca = PCA(min(N_COMPONENTS, rows.shape[1]), svd_solver=solver, copy=False, random_state=0)
        return pca.fit(rows).explained_variance_

    return job


def incremental_pca(path: Path, output: Path) -> Job:
    from sklearn.decomposition import IncrementalPCA

    array = open_array(path)

    def job() -> Any:
        pca, rows = IncrementalPCA(N_COMPONENTS), batch_rows(array, max(2**24, 20 * array.shape[1] ** 2))
        for start in range(0, array.shape[0], rows):
            pca.partial_fit(array[start : start + rows])
        return pca.explained_variance_

    return job


def dask_ml_pca(path: Path, output: Path, solver: str = "auto") -> Job:
    from dask_ml.decomposition import PCA

    data = open_dask(path)
    return lambda: PCA(N_COMPONENTS, svd_solver=solver, random_state=0).fit(data).explained_variance_


def dask_cov(path: Path, output: Path) -> Job:
    import dask.array as da
    from scipy.linalg import eigh

    data = open_dask(path)
    top = (max(0, data.shape[1] - N_COMPONENTS), data.shape[1] - 1)
    return lambda: eigh(da.cov(data, rowvar=False).compute(), subset_by_index=top)[0][::-1]


def dask_ml_apply(path: Path, output: Path, method: str) -> Job:
    """Uncompressed float32, as streampca writes, but with no checksum and no flush to disk."""
    import numpy as np
    from dask_ml.decomposition import PCA

    reference = np.load(Path(os.environ["BENCH_REFERENCE"]))
    pca = PCA(N_COMPONENTS)
    pca.components_, pca.mean_ = (reference[name].astype("f4") for name in ("components", "mean"))
    pca.n_components_, pca.n_features_in_ = pca.components_.shape
    data = open_dask(path)
    if method == "inverse_transform":
        data = data.rechunk((DASK_CHUNK_BYTES // (4 * pca.n_features_in_), -1))
    return lambda: getattr(pca, method)(data).to_zarr(output, compressors=None)


def dask_svd(path: Path, output: Path, compressed: bool = False) -> Job:
    """In chunks of whole columns, as Dask's exact SVD of a wide array needs. It gives the components too."""
    import dask
    import dask.array as da
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    array = open_array(path)
    chunks = da.core.normalize_chunks((-1, DASK_CHUNK_BYTES // (4 * len(array))), array.shape)

    def load(block_info: Any) -> Any:
        return open_array(path)[:, slice(*block_info[None]["array-location"][1])].view(type(meta))

    meta = da.utils.meta_from_array(None, 2, array.dtype)
    data = da.map_blocks(load, chunks=chunks, meta=meta)

    def job() -> Any:
        centred = data - data.mean(axis=0)
        if compressed:
            _, singular, components = da.linalg.svd_compressed(centred, N_COMPONENTS, n_power_iter=2, seed=0)
        else:
            _, singular, components = da.linalg.svd(centred, coerce_signs=False)
        return dask.compute(singular, components[:N_COMPONENTS])[0] ** 2 / (len(array) - 1)

    return job


def xeofs_eof(path: Path, output: Path) -> Job:
    import numpy as np
    import xarray as xr
    from xeofs.single import EOF

    def job() -> Any:
        data = np.load(path)
        coordinates = {"time": np.arange(len(data)), "cell": np.arange(data.shape[1])}
        model = EOF(N_COMPONENTS, check_nans=False, random_state=0)
        return model.fit(xr.DataArray(data, coordinates), "time").explained_variance().values

    return job


def sklearn_sparse(path: Path, output: Path, solver: str) -> Job:
    import h5py
    from scipy.sparse import csr_array
    from sklearn.decomposition import PCA

    def job() -> Any:
        with h5py.File(path) as file:
            members = tuple(file["X"][name][...] for name in ("data", "indices", "indptr"))
            matrix = csr_array(members, shape=tuple(file["X"].attrs["shape"]))
        return (
            PCA(N_COMPONENTS, svd_solver=solver, copy=False, random_state=0).fit(matrix).explained_variance_
        )

    return job


def scanpy_pca(path: Path, output: Path, lazy: bool = False) -> Job:
    """It computes the scores too, though on Dask only lazily."""
    import anndata
    import h5py
    import scanpy

    def job() -> Any:
        if lazy:
            matrix = anndata.experimental.read_elem_lazy(h5py.File(path)["X"], chunks=(20_000, -1))
        data = anndata.AnnData(matrix) if lazy else anndata.read_h5ad(path)
        scanpy.pp.pca(data, N_COMPONENTS)
        return data.uns["pca"]["variance"]

    return job


def zarr_read(path: Path, output: Path) -> Job:
    array = open_array(path)

    def job() -> None:
        array[...]

    return job


def xeofs_netcdf(path: Path, output: Path) -> Job:
    import xarray as xr
    from xeofs.single import EOF

    model = EOF(N_COMPONENTS, use_coslat=True, random_state=0)
    return lambda: model.fit(xr.load_dataset(path)["sst"], "time").explained_variance().values


def pyarrow_pca(path: Path, output: Path) -> Job:
    import numpy as np
    import pyarrow.parquet
    from sklearn.decomposition import PCA

    def job() -> Any:
        table = pyarrow.parquet.read_table(path)
        if "vector" in table.column_names:
            pieces = [chunk.flatten().to_numpy() for chunk in table["vector"].chunks]
            rows = np.concatenate(pieces).reshape(len(table), -1)
        else:
            rows = table.to_tensor(row_major=False).to_numpy()
        return PCA(N_COMPONENTS, copy=False, random_state=0).fit(rows).explained_variance_

    return job


def pyarrow_read(path: Path, output: Path) -> Job:
    """A stream for each row group on every core, with nothing kept."""
    from concurrent.futures import ThreadPoolExecutor

    from pyarrow.parquet import ParquetFile

    def read(group: int) -> None:
        file = ParquetFile(path, buffer_size=2**16, pre_buffer=False)
        for _ in file.iter_batches(4096, [group], use_threads=False):
            pass

    def job() -> None:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(read, range(ParquetFile(path).num_row_groups)))

    return job


def duckdb_parse(path: Path, output: Path) -> Job:
    """On every core, into batches that are dropped."""
    import duckdb

    def job() -> None:
        for _ in duckdb.read_csv(str(path)).to_arrow_reader(8192):
            pass

    return job


CONTESTANTS: dict[str, tuple[Any, ...]] = {
    "streampca.fit()": (streampca_fit,),
    "floor": (floor,),
    "NumPy loop": (numpy_loop,),
    "scikit-learn": (sklearn_pca,),
    "scikit-learn eigh": (sklearn_pca, "covariance_eigh"),
    "IncrementalPCA": (incremental_pca,),
    "dask-ml": (dask_ml_pca,),
    "dask-ml full": (dask_ml_pca, "full"),
    "dask cov": (dask_cov,),
    "scikit-learn randomized": (sklearn_pca, "randomized"),
    "scikit-learn ARPACK": (sklearn_pca, "arpack"),
    "scikit-learn sparse ARPACK": (sklearn_sparse, "arpack"),
    "scikit-learn sparse eigh": (sklearn_sparse, "covariance_eigh"),
    "scanpy": (scanpy_pca,),
    "scanpy on Dask": (scanpy_pca, True),
    "dask svd": (dask_svd,),
    "dask svd_compressed": (dask_svd, True),
    "xeofs": (xeofs_eof,),
    "xeofs on NetCDF": (xeofs_netcdf,),
    "pyarrow and scikit-learn": (pyarrow_pca,),
    "pyarrow, reading only": (pyarrow_read,),
    "DuckDB, parsing only": (duckdb_parse,),
    "zarr, reading only": (zarr_read,),
    "dask-ml transform": (dask_ml_apply, "transform"),
    "dask-ml inverse": (dask_ml_apply, "inverse_transform"),
}

if __name__ == "__main__":
    if len(sys.argv) > 4:
        from distributed import Client

        client = Client(sys.argv[4])
    prepare, *settings = CONTESTANTS[sys.argv[1]]
    run = prepare(Path(sys.argv[2]), Path(sys.argv[3]), *settings)
    began = time.perf_counter()
    variances = run()
    seconds = time.perf_counter() - began
    found = [] if variances is None else variances[:N_COMPONENTS].tolist()
    print(json.dumps({"work_seconds": seconds, "explained_variance": found}))
