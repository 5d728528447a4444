"""Compression: the bound, the format, and reading archives."""

import json
import struct
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pcodec
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numcodecs import zstd
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.ndimage import gaussian_filter
from support import INPUTS, command, correlated, flip_bit, read, real_file, snapshot, write_npy

import streampca
from streampca import CheckError, InputError
from streampca.cli import text
from streampca.compression import encoding
from streampca.compression.decoding import ChunkDecoder

pytestmark = pytest.mark.quick_cases(3)

DTYPES = ["f2", "f4", ">f4", "f8", "?", "u1", "i1", "i2", "u4", "i8", "u8"]


@pytest.fixture
def small_chunks(small_parts, tune):
    tune(
        archive_chunk_values=600, wide_archive_chunk_values=600, trial_values=2000, archive_shard_values=1800
    )


def fields(n_samples=80, shape=(12, 10), seed=0):
    random = np.random.default_rng(seed)
    modes = gaussian_filter(random.standard_normal((6, *shape)), (0, *[2] * len(shape)))
    noise = 0.01 * random.standard_normal((n_samples, *shape))
    return (280 + 20 * np.tensordot(random.standard_normal((n_samples, 6)), modes, 1) + noise).astype("f4")


def restored(archive):
    return streampca.open(archive).compute(scheduler="sync")


def exact_errors(data, found):
    """As fractions, for the finite values. The others must be as they were."""
    is_finite = np.isfinite(data)
    assert_array_equal(found[~is_finite], data[~is_finite])
    pairs = zip(data[is_finite].tolist(), found[is_finite].tolist(), strict=True)
    return [abs(Fraction(one) - Fraction(other)) for one, other in pairs]


@st.composite
def awkward_data(draw):
    random, dtype = np.random.default_rng(draw(st.integers(0, 999))), np.dtype(draw(st.sampled_from(DTYPES)))
    shape = draw(st.sampled_from([(1, 1), (1, 30), (40, 1), (60, 16), (30, 5, 6)]))
    values = (
        random.standard_normal((shape[0], 2)) @ random.standard_normal((2, np.prod(shape[1:])))
    ).reshape(shape)
    values += draw(st.sampled_from([0, 1e-3, 1])) * random.standard_normal(shape) + draw(
        st.sampled_from([0, 3, 1e6])
    )
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo("u1" if dtype.kind == "b" else dtype)
    sizes = [1, 1e3, float(limits.max) / 4] + ([float(limits.tiny), 1e-3] if dtype.kind == "f" else [])
    with np.errstate(all="ignore"):
        data = (values * draw(st.sampled_from(sizes))).astype(dtype)
    specials = [limits.max, limits.min, 0] + ([np.nan, np.inf, -np.inf, -0.0] if dtype.kind == "f" else [])
    for special in draw(st.lists(st.sampled_from(specials), max_size=3)):
        data[
            draw(
                st.sampled_from(
                    [random.random(shape) < 0.02, random.random(shape) < 0.6, np.s_[:, 0], np.s_[0]]
                )
            )
        ] = special
    finite = np.abs(data[np.isfinite(data)].astype("f8"))
    typical = float(np.sort(finite)[len(finite) // 2]) if len(finite) else 1
    spacing = max(typical * float(limits.eps), float(limits.smallest_subnormal)) if dtype.kind == "f" else 1
    near = [spacing * factor for factor in (0.3, 0.5, 1, 1.5, 3, 100)]
    return data, min(1e308, draw(st.sampled_from([0, *near, typical / 100, typical, 1e300])))


@pytest.mark.slow
@settings(max_examples=400)
@given(case=awkward_data(), is_rmse=st.booleans())
def test_the_bound_holds(case, is_rmse, tmp_path_factory):
    (data, bound), archive = case, tmp_path_factory.mktemp("case") / "archive"
    result = streampca.compress(data, archive, **{"rmse" if is_rmse else "max_error": bound})
    found = restored(archive)
    assert (found.dtype, found.shape) == (data.dtype.newbyteorder("="), data.shape)
    errors = exact_errors(data, found)
    if is_rmse:
        assert sum(each**2 for each in errors) <= Fraction(bound) ** 2 * len(errors)
    else:
        assert max(errors, default=0) <= Fraction(bound)
    assert (
        result.max_error
        == pytest.approx(float(min(max(errors, default=0), 10**308)), rel=1e-6, abs=max(bound, 1) * 1e-300)
        or max(errors) > 10**307
    )
    if len(finite := data[np.isfinite(data)]):
        assert (
            finite.min() <= found[np.isfinite(data)].min() <= found[np.isfinite(data)].max() <= finite.max()
        )
    if not bound:
        assert found.tobytes() == data.astype(found.dtype).tobytes()


@pytest.mark.parametrize(
    "form", ["npy in Fortran order", "zarr 3 sharded", "netcdf 3", "dask", "glob", "csv"]
)
def test_any_input_compresses_and_stays_as_it_is(form, small_chunks, tmp_path):
    (tmp_path / "in").mkdir()
    data = fields().reshape((80, -1) if form == "csv" else (80, 12, 10))
    source, before = INPUTS[form](tmp_path / "in", data), snapshot(tmp_path / "in")
    result = streampca.compress(source, tmp_path / "archive", max_error="0.1%", workers=3)
    ranges = np.ptp(data, axis=0 if form == "csv" else None)  # a table's columns each have their own
    assert result.bound == pytest.approx(np.min(ranges[ranges > 0]) / 1000)
    written = streampca.decompress(tmp_path / "archive", tmp_path / "restored", workers=3)
    worst = np.abs(read(written.path, written.array) - data.astype("f8")).max()
    assert 0.9 * result.bound < worst <= result.bound
    assert streampca.verify(tmp_path / "archive", against=source).max_error == pytest.approx(worst)
    assert snapshot(tmp_path / "in") == before


def test_choices_follow_the_data(tmp_path):
    random = np.random.default_rng(0)
    cases = {"modes": fields(3000), "noise": random.random((3000, 120), "f4"), "zeros": np.zeros((3000, 120))}
    found = {name: streampca.compress(data, tmp_path / name, max_error=0.04) for name, data in cases.items()}
    assert [each.n_components for each in found.values()] == [6, 0, 0]
    assert found["modes"].ratio > 40
    assert found["noise"].ratio > 0.95 * 32 / np.log2(13)
    assert found["zeros"].bytes == sum(map(len, filter(None, snapshot(tmp_path / "zeros").values()))) < 2000


def test_a_share_of_a_range_that_float64_cannot_tell(tmp_path):
    data = 2**62 + np.random.default_rng(0).integers(500, 1600, (500, 10))
    assert streampca.compress(data, tmp_path / "archive", max_error="30%").bound == 0.3 * np.ptp(data)
    assert abs(restored(tmp_path / "archive") - data).max() <= 0.3 * np.ptp(data)
    with pytest.raises(IndexError):
        xr.open_dataset(tmp_path / "archive", engine="streampca")["data"][500].load()


def test_outliers_and_gaps_cost_little(tmp_path):
    data = fields(3000)
    clean = streampca.compress(data, tmp_path / "clean", max_error=0.04)
    data[:, 3:6], data[::300, 0, 0], data[7, 8, 8] = np.nan, 1e30, np.inf
    assert streampca.compress(data, tmp_path / "holed", max_error=0.04).bytes < 1.1 * clean.bytes
    assert_allclose(restored(tmp_path / "holed"), data, atol=0.04, rtol=0)


def test_rmse_uses_its_allowance(small_chunks, tmp_path):
    results = [
        streampca.compress(data := fields(400), tmp_path / str(each), rmse=each)
        for each in (0.003, 0.03, 0.3)
    ]
    for result in results:
        error = np.sqrt(np.mean((restored(result.path) - data.astype("f8")) ** 2))
        assert 0.95 * result.bound < error == pytest.approx(result.rmse)
        assert error <= result.bound
    assert results[0].bytes > results[1].bytes > results[2].bytes


def test_a_chunk_that_fails_its_check_is_stored_exactly(tmp_path, monkeypatch):
    pack = encoding.ChunkEncoder.pack

    def faulty(self, rows, found):
        if found:
            found.residuals[0, 0] += 9
        return pack(self, rows, found)

    monkeypatch.setattr(encoding.ChunkEncoder, "pack", faulty)
    streampca.compress(data := fields(), tmp_path / "archive", max_error=0.1)
    assert_array_equal(restored(tmp_path / "archive"), data)


@pytest.fixture
def cube(small_chunks, tmp_path):
    labels = {"time": pd.date_range("2020-01-01", periods=80), "y": np.arange(12) / 2, "height": 2.0}
    data = xr.DataArray(fields(), labels, ("time", "y", "x"), "t", {"units": "K"}).transpose("y", "time", "x")
    data[2, :, 3] = np.nan
    data.to_dataset().assign_attrs(title="A cube").to_netcdf(tmp_path / "cube.nc")
    streampca.compress(tmp_path / "cube.nc", tmp_path / "archive", max_error=0.05, sample_axis="time")
    return xr.load_dataset(tmp_path / "cube.nc")


def test_labels_come_back(cube, tmp_path):
    streampca.decompress(tmp_path / "archive", tmp_path / "restored")
    streampca.encode(streampca.fit(tmp_path / "archive", sample_axis="time"), cube, tmp_path / "codes")
    for found in (
        xr.open_zarr(tmp_path / "restored", consolidated=False),
        xr.open_dataset(tmp_path / "archive", engine="streampca"),
        xr.open_dataset(tmp_path / "archive", engine="streampca", chunks={}),
        xr.open_dataset(tmp_path / "codes", engine="streampca"),
    ):
        xr.testing.assert_allclose(found, cube, atol=0.05, rtol=0)
        assert (found["t"].attrs, found["t"].dtype) == ({"units": "K"}, "f4")
        assert found.attrs.get("file_attributes", found.attrs)["title"] == "A cube"
    assert_allclose(streampca.open(tmp_path / "codes")[::-2, 70:], cube["t"][::-2, 70:], atol=0.05)
    assert "chunks" in xr.open_zarr(tmp_path / "archive", consolidated=False)
    streampca.compress(cube, tmp_path / "archive", max_error=1, overwrite=True)


def test_a_slice_decodes_only_its_chunks(cube, tmp_path, monkeypatch):
    whole, calls, decode = restored(tmp_path / "archive"), [], ChunkDecoder.decode
    monkeypatch.setattr(ChunkDecoder, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    lazy, dataset = (
        streampca.open(tmp_path / "archive"),
        xr.open_dataset(tmp_path / "archive", engine="streampca"),
    )
    assert isinstance(lazy, da.Array)
    assert not calls
    for found, expected, count in [
        (lazy[3, 11:14, ::2], whole[3, 11:14, ::2], 1),
        (dataset["t"].sel(time="2020-01-12"), whole[:, 11], 1),
        (dataset["t"].isel(time=[79, 0], x=[4, 1]), whole[:, [79, 0]][..., [4, 1]], 2),
        (dataset["t"].isel(time=slice(None, None, 40), y=-1), whole[-1, ::40], 2),
        (dataset["t"].isel(time=slice(0)), whole[:, :0], 0),
    ]:
        calls.clear()
        assert_array_equal(np.asarray(found), expected)
        assert len(calls) == count


@pytest.mark.parametrize(
    ("name", "position"), [("chunks/c/1", 30), ("chunks/c/1", -9), ("recipe/c/0", 30), ("time/c/0", 3)]
)
def test_damage_is_named(cube, name, position, tmp_path):
    flip_bit(tmp_path / "archive" / name, position)
    with pytest.raises(CheckError, match=name[:4]):
        streampca.verify(tmp_path / "archive")
    (tmp_path / "archive" / name).unlink()
    with pytest.raises(InputError, match=name[:4]):
        streampca.decompress(tmp_path / "archive", tmp_path / "restored")


@pytest.mark.slow
def test_the_commands(tmp_path):
    source, archive = write_npy(tmp_path, data := fields()), tmp_path / "archive"
    assert "largest error" in command("compress", source, "--max-error", "1%", "-o", archive).stdout
    assert "--max-error" in command("info", archive).stdout
    command("decompress", archive, "-o", tmp_path / "restored")
    facts = json.loads(command("verify", archive, "--against", source, "--json").stdout)
    errors = read(tmp_path / "restored", "data") - data.astype("f8")
    assert_allclose([facts["max_error"], facts["rmse"]], [abs(errors).max(), np.sqrt(np.mean(errors**2))])
    assert facts["ratio"] == data.nbytes / facts["bytes"]
    data[41, 2, 3] += 5
    breach = command("verify", archive, "--against", write_npy(tmp_path, data), status=3).stderr
    assert "row 41, feature (2, 3)" in breach
    command("verify", archive, "--against", write_npy(tmp_path, data[1:]), status=3)
    for options in ([], ["--max-error", "-1"], ["--rmse", "x"], ["--rmse", "1", "--max-error", "1"]):
        command("compress", source, "-o", tmp_path / "other", *options, status=2)
    command("compress", source, "--rmse", 1, "-o", source, "--overwrite", status=2)


def decode_as_documented(archive):
    """docs/archives.md, with zarr and the two coders alone."""
    group = zarr.open_group(archive, mode="r")
    settings = group.attrs["settings"]
    shape, dtype = tuple(settings["layout"]["feature_shape"]), np.dtype(settings["dtype"])
    width = int(np.prod(shape))

    def sections(data):
        while data:
            (length,) = struct.unpack("<I", data[:4])
            yield data[4 : 4 + length]
            data = data[4 + length :]

    def numbers(section):
        if section[0] == 0:
            return pcodec.standalone.simple_decompress(section[1:])
        planes = np.frombuffer(zstd.decompress(section[1:]), "u1").reshape(section[0], -1)
        return planes.T.copy().view(f"<u{section[0]}").ravel()

    def integers(section, count):
        if section[:1] == b"\xff":
            steps, stored = map(numbers, sections(section[1:]))
            return np.bincount(steps.cumsum() - 1, stored, count).astype("i8")
        values = numbers(section).astype("i8") if section else np.zeros(count, "i8")
        return np.where(values % 2, -(values + 1) // 2, values // 2) if section and section[0] else values

    def exact(section, kind):
        values = numbers(section) if section else np.empty(0, kind)
        return (values.astype("u1") if np.dtype(kind).itemsize == 1 else values).view(kind)

    def matrix(parts, count, own_shape, differences, by_columns=False, groups=None):
        out = np.zeros((count, int(np.prod(own_shape))), "i8")
        groups = np.zeros(out.shape[1], int) if groups is None else groups
        for group in range(groups.max() + 1):
            values = integers(next(parts), count * (groups == group).sum())
            out[:, groups == group] = values.reshape(-1, count).T if by_columns else values.reshape(count, -1)
        for axis in differences:
            out = out.reshape(count, *own_shape).cumsum(axis).reshape(count, -1)
        return out

    parts = sections(group["recipe"][...].tobytes())
    head = json.loads(next(parts))
    k, smooth = head["k"], head["basis_differences"]
    centre = matrix(parts, 1, shape, smooth)[0] * head["centre_step"] + head["origin"]
    centre[integers(next(parts), width) > 0] = np.nan
    multipliers = integers(next(parts), k)
    shapes = [shape, (k,)]
    forms = [
        (own, *each, integers(next(parts), np.prod(own)))
        for own, each in zip(shapes, head["arrangements"], strict=False)
    ]
    patch = head["patch"] or shape
    grid = [-(-size // step) for size, step in zip(shape, patch, strict=True)]
    basis, groups = np.zeros((k, np.prod(patch)), "i8"), integers(next(parts), k) if k else []
    for each in sorted(set(groups)):
        basis[groups == each] = matrix(parts, (groups == each).sum(), patch, smooth)
    blocks = []
    for at, data in enumerate(group["chunks"][...]):
        parts, count = (
            sections(data),
            min(settings["chunk_rows"], settings["n_samples"] - at * settings["chunk_rows"]),
        )
        if not (scale := struct.unpack("<d", next(parts))[0]):
            values = exact(next(parts), dtype)
            blocks.append(values.reshape(width, count).T if forms[0][2] else values.reshape(count, width))
            continue
        product = 0
        if k:
            patches = matrix(parts, count * np.prod(grid), *forms[1]) @ (multipliers[:, None] * basis)
            cells, steps = np.indices(shape).reshape(len(shape), -1), np.reshape(patch, (-1, 1))
            product = patches.reshape(count, *grid, *patch)[:, *(cells // steps), *(cells % steps)]
        values = (
            product * (head["unit"] * scale)
            + centre
            + matrix(parts, count, *forms[0]) * (head["step"] * scale)
        )
        values = (
            (values if dtype.kind == "f" else np.rint(values)).clip(head["low"], head["high"]).astype(dtype)
        )
        positions = exact(next(parts), "i8").cumsum()
        values.flat[positions] = exact(next(parts), dtype)
        blocks.append(values)
    return np.concatenate(blocks).reshape(-1, *shape)


@pytest.mark.quick_cases(1)
@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("bound", [{"max_error": 0.02}, {"rmse": 0.1}, {"max_error": 0}, {"max_error": 2}])
@pytest.mark.parametrize("kind", ["modes", "smooth", "rough", "counts", "repeats"])
def test_the_documented_decoder_gives_the_same_bits(kind, bound, tmp_path):
    random = np.random.default_rng(0)
    data = {
        "modes": lambda: np.where(
            np.eye(12, 10) + (random.random((5000, 12, 10)) < 1e-3), np.nan, fields(5000)
        ),
        "smooth": lambda: 300 * gaussian_filter(random.standard_normal((20, 60, 70)), 3),
        "rough": lambda: (
            gaussian_filter(random.standard_normal((40, 97, 61)), (0, 4, 4)) * 30
            + random.random((40, 97, 61)) / 50
        ),
        "counts": lambda: random.poisson(np.geomspace(0.01, 3000, 200), (300, 200)).astype("u2"),
        "repeats": lambda: np.tile(random.integers(-100, 100, (20, 50), "i1"), (30, 1)),
    }[kind]()
    streampca.compress(data, tmp_path / "archive", **bound)
    assert_array_equal(decode_as_documented(tmp_path / "archive"), restored(tmp_path / "archive"))


@pytest.mark.slow
def test_sparse_data_and_names(tmp_path):
    frame = pd.DataFrame(correlated(50, 3), columns=list("abc")).assign(key=np.arange(50) * 3)
    streampca.compress(frame, tmp_path / "archive", max_error=0, id_column="key")
    found = xr.open_dataset(tmp_path / "archive", engine="streampca")["data"]
    assert_array_equal(found.sel(feature="b"), frame.b)
    assert_array_equal(found.key, frame.key)
    counts = real_file("10x_pbmc68k_reduced.zarr.zip")
    streampca.compress(counts, tmp_path / "counts", max_error=0, var="counts")
    assert streampca.verify(tmp_path / "counts", against=counts).max_error == 0


def ocean(year):
    """Return a month for each row on a curvilinear grid. Each year counts its times from its own start."""
    corners = np.arange(48.0).reshape(3, 4, 4)
    edges = np.arange(7) * 30
    time = {"units": f"days since {year}-01-01", "bounds": "time_bnds"}
    return xr.Dataset(
        {
            "tos": (("time", "j", "i"), correlated(6, 12, seed=year).reshape(6, 3, 4)),
            "time_bnds": (("time", "bnds"), np.c_[edges[:-1], edges[1:]]),
            "vertices_latitude": (("j", "i", "vertices"), corners),
            "depth_bnds": ("bnds", [0.0, 10]),
            "run_bnds": ("bnds", [year - 1, year + 1]),
        },
        {
            "time": ("time", edges[1:] - 15, time),
            "latitude": (("j", "i"), corners.mean(axis=2), {"bounds": "vertices_latitude"}),
            "depth": ((), 5.0, {"bounds": "depth_bnds"}),
            "run": ((), year, {"bounds": "run_bnds"}),
        },
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT", "zarr", "Dataset"])
def test_cell_bounds_are_kept(form, tmp_path):
    inputs = [tmp_path / "2000", tmp_path / "2001"]
    for path in inputs:
        data = ocean(int(path.name))
        data.to_zarr(path) if form == "zarr" else data.to_netcdf(
            path, format=form.replace("Dataset", "NETCDF4")
        )
    years = [xr.decode_cf(ocean(year)) for year in (2000, 2001)]
    streampca.compress(
        list(map(xr.load_dataset, inputs)) if form == "Dataset" else inputs, tmp_path / "a", max_error=0
    )
    streampca.compress(tmp_path / "a", tmp_path / "b", max_error=0)
    streampca.decompress(tmp_path / "b", tmp_path / "restored")
    for found in (
        xr.open_dataset(tmp_path / "a", engine="streampca"),
        xr.open_zarr(tmp_path / "restored", consolidated=False),
    ):
        assert_array_equal(found[found.time.bounds], np.concatenate([each.time_bnds for each in years]))
        assert_array_equal(found[found.run.bounds], np.repeat([each.run_bnds for each in years], 6, axis=0))
        for name in ("latitude", "depth"):
            xr.testing.assert_equal(
                found[found[name].bounds].variable, years[0][years[0][name].bounds].variable
            )
    assert (
        streampca.verify(tmp_path / "restored").rows == streampca.fit(tmp_path / "restored").n_samples == 12
    )
    flip_bit(tmp_path / "a" / "time_bnds" / "c" / "0" / "0")
    with pytest.raises(CheckError, match="time_bnds"):
        streampca.verify(tmp_path / "a")


@pytest.mark.parametrize("cut", ["one file for each step", "time last"])
def test_cell_bounds_stay_with_their_axes(cut, tmp_path):
    data = ocean(2000).drop_vars(["latitude", "vertices_latitude"])
    for name, size in (("j", 3), ("i", 4)):
        data[name] = (name, np.arange(size), {"bounds": f"{name}_bnds"})
        data[f"{name}_bnds"] = ((name, "bnds"), np.arange(size)[:, None] + [-0.5, 0.5])
    turned = data.assign(tos=data.tos.transpose(..., "time"))
    for step in range(6):
        (turned.isel(time=[step]) if cut == "time last" else data.isel(time=step)).to_netcdf(
            tmp_path / f"{step}.nc"
        )
    streampca.compress(tmp_path / "*.nc", tmp_path / "archive", max_error=0, sample_axis="time")
    found = xr.open_dataset(tmp_path / "archive", engine="streampca", decode_times=False)
    for name in ("time", "j", "i"):
        xr.testing.assert_equal(found[found[name].bounds].variable, data[f"{name}_bnds"].variable)


@pytest.mark.slow
def test_a_real_ocean_models_cell_bounds(tmp_path):
    path = real_file("nemo_1m_20150101-20150201_grid-T.nc")
    streampca.compress(path, tmp_path / "archive", max_error=0)
    streampca.decompress(tmp_path / "archive", tmp_path / "restored")
    original = xr.load_dataset(path, decode_times=False)
    found = xr.open_zarr(tmp_path / "restored", consolidated=False, decode_times=False)
    for name in ("nav_lat", "nav_lon", "time_centered"):
        xr.testing.assert_equal(found[found[name].bounds].variable, original[original[name].bounds].variable)


def test_cell_bounds_that_only_some_inputs_have_or_that_cannot_be_joined(tmp_path):
    first, second = ocean(2000), ocean(2001)
    streampca.compress([first.drop_vars("time_bnds"), second], tmp_path / "a", max_error=0)
    bounds = xr.open_dataset(tmp_path / "a", engine="streampca").time_bnds
    assert bounds[:6].isnull().all()
    assert_array_equal(bounds[6:], xr.decode_cf(second).time_bnds)
    second.time.attrs["calendar"] = "360_day"
    with pytest.raises(InputError, match=r"time_bnds .* Compress them apart"):
        streampca.compress([first, second], tmp_path / "b", max_error=0)


@pytest.mark.parametrize("years", [[2000], [2000, 2001]])
def test_coordinates_of_both_samples_and_features_are_kept(years, tmp_path):
    inputs = [ocean(year) for year in years]
    inputs = [each.assign_coords(height=each.tos.variable + 1) for each in inputs]
    streampca.compress(inputs, tmp_path / "archive", max_error=0.1)
    streampca.decompress(tmp_path / "archive", tmp_path / "restored")
    expected = np.concatenate([each.height for each in inputs])
    assert_array_equal(xr.open_dataset(tmp_path / "archive", engine="streampca").tos.height, expected)
    assert_array_equal(xr.open_zarr(tmp_path / "restored", consolidated=False).tos.height, expected)


def test_the_ratio_is_of_the_values_as_they_were_stored(tmp_path):
    values = correlated(2000, 50)
    packing = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -32768}
    xr.DataArray(values, name="v").to_netcdf(tmp_path / "packed.nc", encoding={"v": packing})
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csr_array(values * (values > 3.5)), compressed=False)
    for name in ("packed.nc", "sparse.npz"):
        found = streampca.compress(tmp_path / name, tmp_path / "archive", max_error=0.005, overwrite=True)
        assert found.ratio == pytest.approx((tmp_path / name).stat().st_size / found.bytes, rel=0.1)


@pytest.mark.parametrize(
    ("size", "printed"), [(1_240_000, "1.24MB"), (999_700, "1MB"), (512, "512B"), (10_400_000_000, "10.4GB")]
)
def test_a_size_is_printed_to_three_digits(size, printed):
    facts = {"path": "a", "bytes": size, "ratio": 2, "max_error": 0, "rmse": 0}
    assert text.compressed(facts).startswith(f"Wrote a: {printed},")
