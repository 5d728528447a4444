"""Each format's library writes files with random options, and streampca must read what that library reads."""

import anndata
import cftime
import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

from streampca.core.regions import whole
from streampca.core.tiles import as_dense
from streampca.dataset.coordinates import Coordinate
from streampca.dataset.times import in_units_of
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions

pytestmark = [
    pytest.mark.quick_cases(8),
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.filterwarnings("ignore::xarray.SerializationWarning"),
]

WORDS = ["北京", "上海", "Zürich", "a", "São Paulo", "NA", "x y", "Ω"]
NUMBER_TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def random_chunks(random, shape):
    return tuple(int(random.integers(1, size + 1)) for size in shape)


def opened(source, **options):
    return open_source(source, ReadOptions(**options)).arrays[0]


def labels_of(array):
    names = array.dimensions or ("rows", "columns")
    return {each.name or names[each.axes[0]]: each.read() for each in array.coordinates}


def assert_reads(array, expected, random, rtol=0.0):
    """The whole array, and some region of it."""
    expected = np.ma.filled(np.ma.asarray(expected).astype("f8"), np.nan)
    assert array.shape == expected.shape
    starts = [int(random.integers(size)) for size in array.shape]
    part = tuple(
        slice(at, int(random.integers(at, size)) + 1) for at, size in zip(starts, array.shape, strict=True)
    )
    with array.open() as read:
        for region in (whole(array.shape), part):
            values = as_dense(read(region)[0])
            assert_allclose(
                array.packing.decode(values) if array.packing else values, expected[region], rtol=rtol
            )


def write_random_netcdf(path, random):
    form = pick(random, "NETCDF4", "NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA")
    is_classic = form.endswith("CLASSIC")
    dtype = np.dtype(pick(random, *(each for each in NUMBER_TYPES if each[0] != "u" or not is_classic)))
    is_unlimited = pick(random, True, False)
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.createDimension("time", None if is_unlimited else 9)
        file.createDimension("station", 4)
        file.createDimension("level", None if form == "NETCDF4" and pick(random, True, False) else 3)
        file.createDimension("letters", 12)
        file.createVariable("level", "f4", "level")[:] = [1, 2, 3]
        file.createVariable("other", "f4", "time")[:] = np.arange(9)
        if pick(random, True, False):
            file.createVariable("time", pick(random, "i4", "f8"), "time")[: pick(random, 9, 7)] = 1
        names = random.permutation(WORDS)[:4]
        if form == "NETCDF4" and pick(random, True, False):
            file.createVariable("station", str, "station")[:] = names.astype(object)
        else:
            station = file.createVariable("station", "S1", ("station", "letters"))
            encoding = pick(random, "utf-8", "gb18030")
            station[:] = np.char.encode(names, encoding).astype("S12").view("S1").reshape(4, 12)
            station._Encoding = encoding

        options = {"fill_value": pick(random, None, None, False, 99)}
        if form.startswith("NETCDF4") and pick(random, True, False):
            options["chunksizes"] = random_chunks(random, (9, 4, 3))
            options |= {name: pick(random, True, False) for name in ("zlib", "shuffle", "fletcher32")}
        group = (
            file.createGroup("a").createGroup("b") if form == "NETCDF4" and random.random() < 0.3 else file
        )
        variable = group.createVariable("v", dtype, ("time", "station", "level"), **options)
        for attributes in (
            {"scale_factor": pick(random, np.float32(0.5), 0.01)},
            {"add_offset": pick(random, np.float32(3), 273.15)},
            {"missing_value": np.array(pick(random, [7], [7, 8]), dtype)},
            pick(random, {"valid_range": np.array([5, 90], dtype)}, {"valid_min": dtype.type(9)}),
            {"_Unsigned": "true"} if dtype.kind == "i" else {},
        ):
            if random.random() < 0.35:
                variable.setncatts(attributes)
        values = random.integers(-20 * (dtype.kind != "u"), 100, (9, 4, 3)).astype(dtype)
        values[2] = netCDF4.default_fillvals[dtype.str[1:]]
        # Without filling, what is never written inside a variable is undefined.
        rows = 9 if options["fill_value"] is False and form != "NETCDF4" else pick(random, 9, 6)
        rows = 9 if options["fill_value"] is False and not is_unlimited else rows
        variable.set_auto_maskandscale(False)
        variable[:rows] = values[:rows]
        return f"{group.path}/v".lstrip("/")


@pytest.mark.parametrize("seed", range(120))
def test_netcdf_as_netcdf4_reads_it(seed, tmp_path):
    random = np.random.default_rng(seed)
    key = write_random_netcdf(tmp_path / "data.nc", random)
    with netCDF4.Dataset(tmp_path / "data.nc") as file:
        # One row at a time: netCDF-C misplaces values in a larger read past a variable's end.
        expected = np.ma.stack([file[key][row] for row in range(9)])
        for source in (tmp_path / "data.nc", file[key]):
            array = opened(source)
            assert array.dimensions == file[key].dimensions
            assert_reads(array, expected, random, rtol=1e-6)
            labels = labels_of(array)
            assert labels.keys() == {"time", "station", "level"} & file.variables.keys()
            assert labels.pop("station").tolist() == file["station"][:].tolist()
            for name, values in labels.items():
                assert_array_equal(values, file[name][:].astype("f8").filled(np.nan))


@pytest.mark.parametrize("seed", range(40))
def test_files_from_xarray_as_xarray_reads_them(seed, tmp_path):
    random = np.random.default_rng(seed)
    values = random.uniform(1, 50, (7, 4))
    encoding = pick(
        random,
        {},
        {"dtype": "f4", "_FillValue": 1e20},
        {"dtype": "f4", "_FillValue": None, "missing_value": -9999.9},
        {"dtype": "i2", "scale_factor": np.float32(0.01), "add_offset": np.float32(9), "_FillValue": -1},
        {"dtype": "i1", "scale_factor": 0.2, "_Unsigned": "true", "_FillValue": -1},
        None,
    )
    values[3, 1] = np.nan
    coordinates = {
        "station": random.permutation(WORDS)[:4].astype(pick(random, object, str)),
        "basin": pick(random, *WORDS),
        "number": ("time", random.integers(2**30, size=7)),
        "depth": ("station", [1.5, np.nan, 3, 4]),
    }
    data = xr.DataArray(
        values if encoding is not None else values > 25, coordinates, ("time", "station"), "v"
    )
    form = pick(random, "NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_64BIT", 2, 3)
    path = tmp_path / "data"
    if form in (2, 3):
        data.to_zarr(path, zarr_format=form, encoding={"v": encoding or {}})
    else:
        data.to_netcdf(path, format=form, encoding={"v": encoding or {}})
    expected = xr.load_dataset(path, engine="zarr" if form in (2, 3) else None)["v"]
    for source in (path, path / "v") if form in (2, 3) else (path,):
        array = opened(source)
        assert_reads(array, expected.values, random)
        assert (array.value_dtype.kind == "b") == (expected.dtype.kind == "b")
        labels = labels_of(array)
        assert labels.keys() == expected.coords.keys()
        for name, found in labels.items():
            assert_array_equal(found.tolist(), expected[name].values.tolist())


@pytest.mark.parametrize("seed", range(80))
def test_hdf5_as_h5py_reads_it(seed, tmp_path):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(2, 40, pick(random, 2, 3)))
    dtype = pick(random, "<", ">") + pick(random, *NUMBER_TYPES, "f2", "i8")
    blosc = pick(random, "blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd")
    options = pick(
        random,
        {},
        {"compression": "gzip"},
        {"compression": "lzf"},
        dict(hdf5plugin.Blosc(blosc, shuffle=pick(random, 0, 1, 2))),
        dict(hdf5plugin.Blosc(blosc)),
        dict(hdf5plugin.Zstd()),
        dict(hdf5plugin.LZ4()),
    )
    if options or pick(random, True, False):
        options |= {"chunks": random_chunks(random, shape), "shuffle": pick(random, True, False)}
        options["fletcher32"] = random.random() < 0.2
    with h5py.File(tmp_path / "data.h5", "w", libver=pick(random, "earliest", "latest")) as file:
        dataset = file.create_dataset("x", shape, dtype, fillvalue=pick(random, 0, 5), **options)
        rows = pick(random, shape[0], shape[0] // 2)
        dataset[:rows] = random.integers(0, pick(random, 2, 100), (rows, *shape[1:]))
    with h5py.File(tmp_path / "data.h5") as file:
        assert_reads(opened(tmp_path / "data.h5"), file["x"][...], random)


@pytest.mark.parametrize("seed", range(60))
def test_zarr_as_zarr_reads_it(seed, tmp_path):
    random = np.random.default_rng(seed)
    shape = tuple(map(int, random.integers(2, 12, pick(random, 2, 3))))
    dtype = pick(random, *NUMBER_TYPES, "f2", "i8")
    chunks = tuple(max(2, size) for size in random_chunks(random, shape))
    if pick(random, True, False):
        filters = (None, [numcodecs.Delta(dtype)], [numcodecs.Shuffle(1)], [numcodecs.AsType("f8", dtype)])
        options = {
            "zarr_format": 2,
            "order": pick(random, "C", "F"),
            "filters": pick(random, *filters),
            "compressors": pick(random, None, numcodecs.Blosc(), numcodecs.Zlib(), numcodecs.LZ4()),
            "chunk_key_encoding": {"name": "v2", "separator": pick(random, ".", "/")},
        }
    else:
        compressors = (None, ZstdCodec(checksum=True), BloscCodec(), [GzipCodec(), Crc32cCodec()])
        options = {
            "filters": pick(random, None, [TransposeCodec(order=random.permutation(len(shape)).tolist())]),
            "serializer": BytesCodec(endian=pick(random, "little", "big")),
            "compressors": pick(random, *compressors),
            "shards": pick(random, None, tuple(2 * size for size in chunks)),
            "chunk_key_encoding": {
                "name": pick(random, "default", "v2"),
                "separator": pick(random, ".", "/"),
            },
        }
    path = tmp_path / "data.zarr"
    array = zarr.create_array(
        path, shape=shape, dtype=dtype, chunks=chunks, fill_value=pick(random, 0, 5), **options
    )
    rows = pick(random, shape[0], shape[0] // 2)
    array[:rows] = random.integers(0, 100, (rows, *shape[1:]))
    assert_reads(opened(path), zarr.open_array(path, mode="r")[...], random)


@pytest.mark.parametrize("seed", range(16))
def test_anndata_as_anndata_reads_it(seed, tmp_path):
    random = np.random.default_rng(seed)
    words = random.choice(WORDS, 6).astype(object)
    columns = [
        words,
        pd.Categorical([None, *words[1:]]),
        pd.Categorical(random.integers(10, 13, 6), ordered=True),
        pd.array([2**60 + 1, None, 3, 4, 5, 6], "Int64"),
        pd.array([None, *words[1:]], "string"),
        random.integers(2**62, size=6),
    ]
    convert = pick(random, np.asarray, sparse.csr_matrix)
    counts = [convert(random.poisson(1, (6, 4)).astype(pick(random, "f4", "i4"))) for _ in range(3)]
    data = anndata.AnnData(counts[0], layers={"counts": counts[1]}, obsm={"X_a": counts[2]})
    data.obs_names = random.permutation(WORDS)[:6]
    data.var_names = random.permutation(WORDS)[:4]
    data.obs.index.name = pick(random, None, "barcode")
    data.obs["kind"] = columns[seed % len(columns)]
    path = tmp_path / "data"
    is_zarr = pick(random, True, False)
    with anndata.settings.override(allow_write_nullable_strings=True):
        (data.write_zarr if is_zarr else data.write_h5ad)(path)
    data = (anndata.read_zarr if is_zarr else anndata.read_h5ad)(path)
    key, expected = pick(
        random, ("X", data.X), ("layers/counts", data.layers["counts"]), ("obsm/X_a", data.obsm["X_a"])
    )
    for source in (path, path / key) if is_zarr else (path,):
        array = opened(source, var=key, id_column="kind")
        assert_reads(array, as_dense(expected), random)
        labels = labels_of(array)
        assert labels["rows"].tolist() == data.obs_names.tolist()
        assert list(labels.get("columns", ())) == ([] if key == "obsm/X_a" else data.var_names.tolist())
        assert list(map(str, labels["kind"])) == [
            "" if pd.isna(each) else str(each) for each in data.obs["kind"]
        ]


@pytest.mark.parametrize("seed", range(60))
def test_times_as_cftime_reads_them(seed):
    random = np.random.default_rng(seed)
    calendars = pick(
        random, *[("standard", "gregorian", "proleptic_gregorian")] * 3, ("noleap", "365_day"), ("360_day",)
    )
    starts = ("0001-01-01", "0001-01-01", "1500-03-01", "1900-01-01", "2020-02-01 06:00:00 +02:00")
    own, other = (
        {
            "units": f"{pick(random, 'days', 'days', 'hours')} since {pick(random, *starts)}",
            "calendar": pick(random, *calendars),
        }
        for _ in range(2)
    )
    days = [(2001, 3, int(day)) for day in random.integers(1, 29, 3)]
    values = cftime.date2num([cftime.datetime(*day, calendar=own["calendar"]) for day in days], **own)
    converted = in_units_of(Coordinate.of(None, (0,), values, own), other).read()
    expected = cftime.date2num([cftime.datetime(*day, calendar=other["calendar"]) for day in days], **other)
    assert_allclose(converted, expected, rtol=0, atol=1e-7)
