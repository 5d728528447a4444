"""SZ3, ZFP and SPERR, through hdf5plugin. Run as one of:

compressors ratios FOLDER SCRATCH
compressors compress INPUT BOUND OUTPUT
compressors decompress ARCHIVE OUTPUT
"""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

FILTERS = {
    "SZ3": lambda bound: hdf5plugin.SZ3(absolute=bound),
    "ZFP": lambda bound: hdf5plugin.Zfp(accuracy=bound),
    "SPERR": lambda bound: hdf5plugin.Sperr(absolute=bound),
}
CHUNK_BYTES = 16 * 2**20
BISECTIONS = 9
# A search for an RMS error takes many tries, so it runs on the first rows of larger data.
SEARCHED_VALUES = 2**22


def real_arrays(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    import pyarrow.parquet
    import xarray as xr

    yield "MNIST", np.load(folder / "mnist.npz")["x_train"]
    for name, file, variable in (
        ("Air temperature", "A1B_north_america.nc", "air_temperature"),
        ("Sea surface", "ostia_monthly.nc", "surface_temperature"),
    ):
        yield name, xr.load_dataset(folder / file, decode_times=False)[variable].values
    with h5py.File(folder / "10x_pbmc68k_reduced.h5ad") as cells:
        yield "Single cells", cells["X"][...]
    table = pyarrow.parquet.read_table(folder / "city_wikipedia_summaries_with_embeddings.parquet")
    yield "Embeddings", np.stack(table["vector"].to_numpy())
    yield "Regression test", np.ascontiguousarray(np.load(folder / "regress_test_small.npy"))


def by_peer(name: str, data: np.ndarray, bound: float, path: Path) -> tuple[float, np.ndarray]:
    """The file's bytes, and the errors. It takes floats in one chunk, with the mean for land."""
    values = np.where(np.isnan(data), np.nanmean(data), data).astype(np.result_type(data.dtype, "f4"))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=values.shape, **FILTERS[name](bound))
    with h5py.File(path) as file:
        return path.stat().st_size, (file["x"][...] - data.astype("f8"))[~np.isnan(data)]


def at_rmse(name: str, data: np.ndarray, rmse: float, path: Path) -> float:
    """The bytes at the loosest bound that meets it."""
    low, high, best = rmse, 64 * rmse, math.inf
    for _ in range(BISECTIONS):
        size, errors = by_peer(name, data, middle := math.sqrt(low * high), path)
        if np.sqrt(np.mean(errors**2)) <= rmse:
            low, best = middle, min(best, size)
        else:
            high = middle
    return best


def ratios(folder: Path, scratch: Path) -> None:
    import streampca

    scratch.mkdir(parents=True, exist_ok=True)
    gains: dict[str, list[float]] = {"max_error": [], "rmse": []}
    print(
        "| Data | Bound | k | Ratio |",
        *(f"{name} |" for name in FILTERS),
        "Over the best |\n" + "|---" * 8 + "|",
    )
    for title, data in real_arrays(folder):
        span = float(np.nanmax(data)) - float(np.nanmin(data))
        for kind, share in (("max_error", 0.01), ("max_error", 0.001), ("rmse", 0.01), ("rmse", 0.001)):
            options: Any = {kind: share * span}
            ours = streampca.compress(data, scratch / "archive", overwrite=True, **options)
            streampca.verify(scratch / "archive", against=data)
            if kind == "rmse":
                some = data[: SEARCHED_VALUES * len(data) // data.size]
                sizes = [
                    at_rmse(name, some, share * span, scratch / "peer.h5") * len(data) / len(some)
                    for name in FILTERS
                ]
            else:
                sizes = [by_peer(name, data, share * span, scratch / "peer.h5")[0] for name in FILTERS]
            gains[kind].append(min(sizes) / ours.bytes)
            found = " | ".join(f"{data.nbytes / size:.3g}" for size in (ours.bytes, *sizes))
            bound = f"--{kind.replace('_', '-')} {100 * share:g}%"
            print(
                f"| {title} | {bound} | {ours.n_components} | {found} | {gains[kind][-1]:.2f}× |", flush=True
            )
    for kind, values in gains.items():
        mean = np.exp(np.mean(np.log(values)))
        print(f"| Geometric mean | --{kind.replace('_', '-')} | | | | | | {mean:.2f}× |")


def compress(source: Path, bound: float, output: Path) -> None:
    array = np.load(source, mmap_mode="r")
    rows = CHUNK_BYTES // array[0].nbytes
    with h5py.File(output, "w") as file:
        out = file.create_dataset(
            "x", array.shape, array.dtype, chunks=(rows, *array.shape[1:]), **FILTERS["SZ3"](bound)
        )
        for start in range(0, len(array), rows):
            out[start : start + rows] = array[start : start + rows]


def decompress(archive: Path, output: Path) -> None:
    """To raw bytes, with no checksum and no flush to disk."""
    with h5py.File(archive) as file, output.open("wb") as out:
        for start in range(0, len(array := file["x"]), array.chunks[0]):
            out.write(array[start : start + array.chunks[0]].data)


if __name__ == "__main__":
    job, first, *others, last = sys.argv[1:]
    {"ratios": ratios, "compress": compress, "decompress": decompress}[job](
        Path(first), *map(float, others), Path(last)
    )
