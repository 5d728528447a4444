"""Seeded fields and tables, with a float64 reference. Run as: file_inputs PATH BYTES."""

import sys
from collections.abc import Iterator
from pathlib import Path

import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from scipy.ndimage import gaussian_filter

from bench.contestants import N_COMPONENTS

GRID = (180, 360)
MODES = 200
WIDTHS = {"embeddings": 384, "columns": 128, "text": 64}
CSV_BYTES_PER_VALUE = 10


def fields(n_samples: int) -> Iterator[np.ndarray]:
    """Temperatures: smooth modes with variances 1/j that drift in time, and a little noise."""
    random = np.random.default_rng(0)
    widths = 30 / np.sqrt(np.arange(1, MODES + 1))
    modes = np.array(
        [gaussian_filter(random.standard_normal(GRID), each, mode="wrap").ravel() for each in widths]
    )
    modes = (modes / modes.std(axis=1, keepdims=True) * widths[:, None] / 15).astype("f4")
    mean = np.repeat(275 + 25 * np.cos(np.linspace(-np.pi, np.pi, GRID[0])), GRID[1]).astype("f4")
    scores = gaussian_filter(random.standard_normal((n_samples, MODES)), (2, 0))
    for block in np.array_split((scores / scores.std()).astype("f4"), -(-n_samples // 256)):
        yield block @ modes + mean + 0.05 * random.standard_normal((len(block), len(mean)), "f4")


def make_netcdf(path: Path, size: int) -> np.ndarray:
    """A time step in each chunk, as models write them. 30% of the cells are land."""
    relief = gaussian_filter(np.random.default_rng(1).standard_normal(GRID), 12, mode="wrap").ravel()
    is_land, latitudes = relief > np.quantile(relief, 0.7), np.linspace(-89.5, 89.5, GRID[0])
    n_samples, sea = -(-size // (4 * len(relief))), []
    with netCDF4.Dataset(path, "w") as file:
        for name, values in (("time", np.arange(n_samples)), ("lat", latitudes), ("lon", np.arange(GRID[1]))):
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        file["time"].units = "days since 2000-01-01"
        options = {"zlib": True, "complevel": 1} if "zlib" in path.name else {}
        variable = file.createVariable(
            "sst", "f4", ("time", "lat", "lon"), fill_value=1e20, chunksizes=(1, *GRID), **options
        )
        for block in fields(n_samples):
            start = sum(map(len, sea))
            variable[start : start + len(block)] = np.where(is_land, 1e20, block).reshape(-1, *GRID)
            sea.append(block[:, ~is_land])
    rows = np.concatenate(sea, dtype=np.float64)
    rows -= rows.mean(axis=0)
    rows *= np.sqrt(np.cos(np.radians(np.repeat(latitudes, GRID[1])[~is_land])))
    return np.linalg.eigvalsh(rows @ rows.T) / (n_samples - 1)


def make_table(path: Path, size: int) -> np.ndarray:
    """Variances 1/j in a random basis, written with pyarrow's defaults."""
    width, random = WIDTHS[path.parent.name], np.random.default_rng(0)
    n_samples = size // (width * (CSV_BYTES_PER_VALUE if path.suffix == ".csv" else 4))
    mixing = (
        np.linalg.qr(random.standard_normal((width, width)))[0] / np.sqrt(np.arange(1, width + 1))[:, None]
    )
    rows = random.standard_normal((n_samples, width), "f4") @ mixing.astype("f4") + random.standard_normal(
        width, "f4"
    )
    if path.parent.name == "embeddings":
        lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), width).cast(pa.list_(pa.float32()))
        pyarrow.parquet.write_table(pa.table({"id": np.arange(n_samples), "vector": lists}), path, 50_000)
    else:
        table = pa.table({f"f{at}": column for at, column in enumerate(rows.T.copy())})
        (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(table, path)
    return np.linalg.eigvalsh(np.cov(rows, rowvar=False))


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(
            path,
            np.concatenate(list(fields(-(-int(sys.argv[2]) // (4 * GRID[0] * GRID[1]))))).reshape(-1, *GRID),
        )
        sys.exit()
    variances = (make_netcdf if path.suffix == ".nc" else make_table)(path, int(sys.argv[2]))
    np.savez(path.with_name("reference.npz"), variances=variances[::-1][:N_COMPONENTS])
