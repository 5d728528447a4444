"""An independent reference, and the ways in which users store an array."""

import itertools
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.array as da
import fsspec
import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

from streampca.core import files
from streampca.core.files import survey

COMMAND = str(Path(sys.executable).with_name("streampca"))
REAL_DATA = Path(os.environ.get("STREAMPCA_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


# A child's peak starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def peak(*arguments):
    return int(subprocess.check_output([sys.executable, "-c", MEASURE, COMMAND, *map(str, arguments)]))


def real_file(name):
    if not (REAL_DATA / name).exists():
        pytest.skip(f"{name} is not in {REAL_DATA}; set STREAMPCA_TEST_DATA")
    return REAL_DATA / name


def require(is_there, what):
    """CI installs these, so there their absence is a failure."""
    if not is_there:
        (pytest.fail if os.environ.get("STREAMPCA_TEST_EVERYTHING") else pytest.skip)(
            f"{what} is not installed"
        )


def command(*arguments, status=0, **options):
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def correlated(n_samples, n_features, seed=0, deviations=None, offset=3.0):
    """Rows whose variances are near 1/j in a random basis."""
    random = np.random.default_rng(seed)
    if deviations is None:
        deviations = np.arange(1, n_features + 1) ** -0.5
    basis = np.linalg.qr(random.standard_normal((n_features, n_features)))[0]
    rows = (random.standard_normal((n_samples, n_features)) * deviations) @ basis
    return rows + offset * random.standard_normal(n_features)


def dense_svd(data, center=True, standardize=False, ddof=1):
    """Variances and components from NumPy's float64 SVD."""
    rows = np.asarray(data, np.float64).reshape(len(data), -1)
    centred = rows - rows[0]
    centred -= centred.mean(axis=0)
    deviations = centred.std(axis=0, ddof=ddof)
    rows = centred if center else rows
    if standardize:
        rows = rows / np.where(deviations > 0, deviations, 1)
    if len(rows) > 10 * rows.shape[1]:
        rows = np.linalg.qr(rows, mode="r")
    _, singular, components = np.linalg.svd(rows, full_matrices=False)
    return singular**2 / (len(data) - ddof), components


def assert_promise(model, data, **options):
    """The accuracy promise, against the dense SVD."""
    variances, components = dense_svd(data, **options)
    count = model.n_components
    resolved = variances[:count] > 1e-16 * variances[0]
    assert_allclose(model.explained_variance[resolved], variances[:count][resolved], rtol=1e-6)
    assert (model.explained_variance[~resolved] <= 2e-16 * variances[0]).all()
    assert (model.explained_variance[variances[:count] < 1e-20 * variances[0]] == 0).all()
    assert_allclose(model.total_variance, variances.sum(), rtol=1e-6)
    found = model.components.reshape(count, -1)
    assert_allclose(found @ found.T, np.eye(count), atol=1e-10)
    gaps = np.concatenate([[True], variances[1:] < 0.99 * variances[:-1], [True]])
    apart = (gaps[:-1] & gaps[1:])[:count] & resolved
    assert (np.abs(np.sum(found * components[:count], axis=1))[apart] >= 1 - 1e-6).all()
    assert model.n_samples == len(data)


def once(action):
    """A progress function that acts when the first pass begins."""
    pending = [action]
    return lambda *_: pending and pending.pop()()


def read(store, name):
    return zarr.open_array(Path(store) / name, mode="r")[...]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def flip_bit(path, position=5):
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)


def tiles_of(data):
    """Chunks that divide no axis evenly."""
    return tuple(max(1, size // 3 + 1) for size in data.shape)


def write_zarr(folder, data, name="data.zarr", **options):
    options.setdefault("chunks", tiles_of(data))
    zarr.create_array(folder / name, shape=data.shape, dtype=data.dtype, **options)[...] = data
    return folder / name


def write_hdf5(folder, data, userblock_size=0, **options):
    with h5py.File(folder / "data.h5", "w", userblock_size=userblock_size) as file:
        file.create_dataset("group/x", data=data, **options)
        file["labels"] = np.arange(len(data))
    return folder / "data.h5"


def write_npy(folder, data, name="data.npy"):
    np.save(folder / name, data)
    return folder / name


def write_npz(folder, data, save=np.savez):
    save(folder / "data.npz", x=data, labels=np.arange(len(data)))
    return folder / "data.npz"


def write_netcdf(folder, data, form="NETCDF4", unlimited=True, **options):
    with netCDF4.Dataset(folder / "data.nc", "w", format=form) as file:
        dimensions = [f"axis{axis}" for axis in range(data.ndim)]
        for name, size in zip(dimensions, data.shape, strict=True):
            file.createDimension(name, None if unlimited and name == "axis0" else size)
            file.createVariable(name, "i2", name)[:] = np.arange(size)
        is_signed = data.dtype.kind == "u" and form in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET")
        dtype = data.dtype.str[1:].replace("u", "i" if is_signed else "u")
        variable = file.createVariable("x", dtype, dimensions, **options)
        variable.set_auto_maskandscale(False)
        variable[:] = data.astype(dtype)
        if is_signed:
            variable.setncattr("_Unsigned", "true")
    return folder / "data.nc"


def as_frame(data):
    return pd.DataFrame(data.astype(data.dtype.str[1:]), columns=[f"f{at}" for at in range(data.shape[1])])


def write_parquet(folder, data, name="data.parquet", lists=None, row_group_size=37, **options):
    if lists:
        values = data.astype(data.dtype.str[1:])
        rows = pa.FixedSizeListArray.from_arrays(values.ravel(), data.shape[1])
        table = pa.table({"v": rows.cast(lists(rows.type.value_type, data.shape[1]))})
    else:
        table = pa.Table.from_pandas(as_frame(data).assign(note="text"))
    pq.write_table(table, folder / name, row_group_size=row_group_size, **options)
    return folder / name


def write_csv(folder, data, name="data.csv", **options):
    as_frame(data.astype("f8")).to_csv(folder / name, index=False, **options)
    return folder / name


def _zarr_group(folder, data, zarr_format):
    group = zarr.open_group(folder / "data.zarr", mode="w", zarr_format=zarr_format)
    group.create_group("inner").create_array("x", data=data, chunks=tiles_of(data))
    group.create_array("labels", data=np.arange(len(data)))
    return folder / "data.zarr"


def _sharded(folder, data, location="end"):
    shards = {"shape": tuple(2 * size for size in tiles_of(data)), "index_location": location}
    return write_zarr(folder, data, shards=shards)


def _zipped(store, inside, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(store.with_suffix(".zip"), "w", compression) as archive:
        for path in store.rglob("*"):
            archive.write(path, inside / path.relative_to(store))
    shutil.rmtree(store)
    return store.with_suffix(".zip")


def _virtual(folder, data):
    layout = h5py.VirtualLayout(data.shape, data.dtype)
    layout[...] = h5py.VirtualSource(write_hdf5(folder, data).name, "group/x", data.shape)
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return folder / "virtual.h5"


def _files(folder, data):
    for index, rows in enumerate(np.array_split(data, 12)):
        write_npy(folder, rows, f"part-{index}.npy")
    return folder / "part-*.npy"


def _in_memory_hdf5(folder, data):
    file = h5py.File(folder / "unsaved.h5", "w", driver="core", backing_store=False)
    return file.create_dataset("x", data=data, chunks=tiles_of(data))


def _chunked(**options):
    return lambda folder, data: write_hdf5(folder, data, chunks=tiles_of(data), **options)


def _zarr(**options):
    return lambda folder, data: write_zarr(folder, data, **options)


FILES = {
    "npy": write_npy,
    "npy in Fortran order": lambda folder, data: write_npy(folder, np.asfortranarray(data)),
    "npz": write_npz,
    "npz compressed": lambda folder, data: write_npz(folder, np.asfortranarray(data), np.savez_compressed),
    "hdf5 contiguous": write_hdf5,
    "hdf5 with a user block": lambda folder, data: write_hdf5(folder, data, userblock_size=512),
    "hdf5 chunked": _chunked(),
    "hdf5 gzip": _chunked(compression="gzip"),
    "hdf5 gzip shuffled": _chunked(compression="gzip", shuffle=True),
    "hdf5 lzf checksummed": _chunked(compression="lzf", fletcher32=True),
    "hdf5 blosc": _chunked(**hdf5plugin.Blosc()),
    "hdf5 zstd": _chunked(shuffle=True, **hdf5plugin.Zstd()),
    "hdf5 lz4": _chunked(**hdf5plugin.LZ4()),
    "hdf5 virtual": _virtual,
    "netcdf 4": write_netcdf,
    "netcdf 4 compressed": lambda folder, data: write_netcdf(
        folder, data, zlib=True, chunksizes=tiles_of(data)
    ),
    "netcdf 3": partial(write_netcdf, form="NETCDF3_CLASSIC"),
    "netcdf 3 with long offsets": partial(write_netcdf, form="NETCDF3_64BIT_OFFSET", unlimited=False),
    "netcdf 3 with long counts": partial(write_netcdf, form="NETCDF3_64BIT_DATA"),
    "zarr 3": write_zarr,
    "zarr 3 uncompressed": _zarr(compressors=None),
    "zarr 3 gzip checksummed": _zarr(compressors=[GzipCodec(), Crc32cCodec()]),
    "zarr 3 blosc big-endian": _zarr(compressors=BloscCodec(), serializer=BytesCodec(endian="big")),
    "zarr 3 transposed": lambda folder, data: write_zarr(
        folder, data, filters=[TransposeCodec(order=[*range(1, data.ndim), 0])]
    ),
    "zarr 3 rare codec": _zarr(compressors={"name": "numcodecs.lz4", "configuration": {}}),
    "zarr 3 sharded": _sharded,
    "zarr 3 sharded, index first": lambda folder, data: _sharded(folder, data, "start"),
    "zarr 3 group": lambda folder, data: _zarr_group(folder, data, 3),
    "zarr 3 sharded zip": lambda folder, data: _zipped(_sharded(folder, data), Path()),
    "zarr 2": _zarr(zarr_format=2),
    "zarr 2 Fortran, filtered": _zarr(
        zarr_format=2, order="F", filters=[numcodecs.Shuffle(1)], compressors=numcodecs.Blosc()
    ),
    "zarr 2 group": lambda folder, data: _zarr_group(folder, data, 2),
    "zarr 2 folder, zipped": lambda folder, data: _zipped(
        _zarr_group(folder, data, 2), Path("data.zarr"), zipfile.ZIP_DEFLATED
    ),
}
# These hold two axes only.
TABLES = {
    "parquet": write_parquet,
    "parquet in one row group": partial(write_parquet, row_group_size=None, compression="zstd"),
    "parquet lists": partial(write_parquet, lists=lambda kind, width: pa.list_(kind)),
    "parquet fixed lists": partial(write_parquet, lists=pa.list_),
    "csv": write_csv,
    "csv with semicolons and commas": partial(write_csv, sep=";", decimal=","),
    "tsv, gzipped": partial(write_csv, name="data.tsv.gz", sep="\t"),
}
FILES |= TABLES
OBJECTS = {
    "data frame": lambda folder, data: as_frame(data),
    "numpy": lambda folder, data: data,
    "memory map": lambda folder, data: np.load(write_npy(folder, data), mmap_mode="r"),
    "dask": lambda folder, data: da.from_array(data, chunks=tiles_of(data)),
    "zarr array": lambda folder, data: zarr.open_array(write_zarr(folder, data), mode="r"),
    "zarr array in memory": lambda folder, data: zarr.create_array({}, data=data, chunks=tiles_of(data)),
    "h5py, open for writing": lambda folder, data: h5py.File(_chunked()(folder, data), "r+")["group/x"],
    "h5py, open for reading": lambda folder, data: h5py.File(_chunked()(folder, data))["group/x"],
    "h5py in memory": _in_memory_hdf5,
    "xarray": lambda folder, data: xr.DataArray(data),
    "xarray on dask": lambda folder, data: xr.DataArray(da.from_array(data, chunks=tiles_of(data))),
}
INPUTS = FILES | OBJECTS | {"glob": _files}


def fitting(form, shape):
    """`shape` with its features flat, where the form is a table."""
    return (shape[0], int(np.prod(shape[1:]))) if form in (*TABLES, "data frame") else shape


def read_anywhere(store, name):
    """Through zarr itself."""
    return zarr.open_array(str(store / name), mode="r")[...]


def files_in(place):
    return {name: (size, version) for name, size, version in survey(place)} if place.exists() else {}


def upload(path, bucket):
    fsspec.filesystem("s3").put(str(path), str(bucket / path.name), recursive=True)
    return bucket / path.name


def format_2_cube():
    """Behind some of the stores in format-2.zip."""
    day, lat, lon = np.ogrid[:30, :40, :48]
    values = np.sin(lat / 7 + day**2) * np.cos(lon / (5 + day % 7)) + (lat * lon * day % 11) / 2000
    values[:, :4, :6] = np.nan
    coordinates = {
        "time": pd.date_range("2020-01-01", periods=30),
        "lat": lat.ravel() * 2.0,
        "lon": lon.ravel(),
    }
    return xr.DataArray(values.round(4), coordinates, name="sst", attrs={"units": "K"})


class Crash(BaseException):
    pass


@contextmanager
def dying_at(last_write):
    """From that write on, nothing reaches storage, as after SIGKILL. It may itself be torn."""
    count, lock, names = (
        itertools.count(),
        threading.Lock(),
        ("put", "create", "move", "copy", "remove", "remove_file"),
    )

    def guarded(name, write):
        def call(place, *arguments):
            with lock:
                number = next(count)
            if number == last_write and name == "put" and isinstance(place, Path):
                write(place, b"".join(arguments)[:20])
            if number >= last_write:
                raise Crash
            return write(place, *arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in names:
            patch.setattr(files, name, guarded(name, getattr(files, name)))
        yield
