"""NetCDF and xarray: physical values, coordinates and their order."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_promise, command, correlated, dense_svd

import streampca
from streampca import InputError

pytestmark = [
    pytest.mark.quick_cases(6),
    pytest.mark.usefixtures("small_parts"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]

WRITERS = {
    "netcdf 4": lambda data, path, **options: data.to_netcdf(path, **options),
    "netcdf 3": lambda data, path, **options: data.to_netcdf(
        path, format="NETCDF3_64BIT", unlimited_dims=["time"], **options
    ),
    "zarr 2": lambda data, path, **options: data.to_zarr(path, zarr_format=2, **options),
    "zarr 3": lambda data, path, **options: data.to_zarr(path, zarr_format=3, **options),
}


def cube(days=36):
    values = 280 + correlated(days, 20).reshape(days, 5, 4)
    values[:, 1, 2] = np.nan
    coordinates = {
        "time": pd.date_range("2020-01-01", periods=days),
        "lat": ("lat", np.linspace(-90, 90, 5), {"units": "degrees_north"}),
        "lon": np.arange(4) * 0.1,
        "depth": (("lat", "lon"), np.arange(20.0).reshape(5, 4)),
        "height": 2.0,
        "season": ("time", np.resize(["dry", "wet"], days).astype(object)),
    }
    attributes = {"units": "K", "long_name": "temperature"}
    data = xr.DataArray(values, coordinates, ("time", "lat", "lon"), attrs=attributes)
    return data.to_dataset(name="t").assign_attrs(title="A cube")


def opened(path):
    return xr.open_zarr(path, consolidated=False).load()


def sea(data):
    rows = np.asarray(data).reshape(len(data), -1)
    return rows[:, ~np.isnan(rows[0])]


@pytest.mark.parametrize("form", [*WRITERS, "object", "lazy object"])
def test_labels_travel_to_every_store(form, tmp_path):
    data = source = cube()
    if form in WRITERS:
        WRITERS[form](data, source := tmp_path / "data")
    elif form == "lazy object":
        source = data.chunk(time=7)
    model, codes, restored = (tmp_path / name for name in ("model", "codes", "restored"))
    fitted = streampca.fit(source, None, model)
    streampca.encode(model, source, codes)
    streampca.decode(codes, restored)
    xr.testing.assert_allclose(opened(restored), data)
    assert (opened(restored)["t"].attrs, opened(restored).lat.attrs) == (data["t"].attrs, data.lat.attrs)
    xr.testing.assert_allclose(opened(model)["mean"], data["t"].mean("time"))
    assert opened(model)["mean"].attrs == data["t"].attrs
    assert opened(model)["components"].dims == ("component", "lat", "lon")
    xr.testing.assert_equal(opened(codes)["scores"].season, data.season)
    assert streampca.load(model).id == fitted.id
    assert_array_equal(fitted.coordinates["lat"], data.lat)
    for store in (model, codes, restored):
        streampca.verify(store)
    streampca.decode(codes, restored, overwrite=True)
    assert streampca.fit(restored, 2).annotations.file_attributes == {"title": "A cube"}


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768},
        {"dtype": "i4", "scale_factor": 1e-4, "_FillValue": -1},
        {"dtype": "i1", "_Unsigned": "true", "scale_factor": 0.2, "add_offset": 255.0, "_FillValue": -1},
        {"dtype": "f4", "missing_value": -9999.9, "_FillValue": None},
        {"dtype": "i2", "_FillValue": 0},
    ],
)
def test_values_are_those_that_xarray_decodes(form, encoding, tmp_path):
    WRITERS[form](cube(), path := tmp_path / "data", encoding={"t": encoding})
    engine = "zarr" if form.startswith("zarr") else None
    decoded, raw = (xr.open_dataset(path, engine=engine, mask_and_scale=each)["t"] for each in (True, False))
    for source in (path, raw):
        model = streampca.fit(source, 3)
        assert_allclose(model.explained_variance, dense_svd(sea(decoded))[0][:3], rtol=1e-9)
        assert_allclose(model.mean, decoded.astype("f8").mean("time"), rtol=1e-12)
    assert_allclose(model.transform(raw), model.transform(decoded.values), atol=1e-4)


def test_float32_packing_decodes_to_the_same_bits(tmp_path):
    encoding = {
        "dtype": "i2",
        "scale_factor": np.float32(0.01),
        "add_offset": np.float32(280),
        "_FillValue": -32768,
    }
    cube().to_netcdf(path := tmp_path / "data.nc", encoding={"t": encoding})
    expected = dense_svd(sea(xr.open_dataset(path)["t"]))[0]
    assert_allclose(streampca.fit(path).explained_variance, expected, rtol=1e-11)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_rows_that_were_never_written_are_missing(form, tmp_path):
    data = correlated(20, 3)
    with netCDF4.Dataset(tmp_path / "data.nc", "w", format=form) as file:
        file.createDimension("time", 25)
        file.createDimension("x", 3)
        file.createVariable("v", "f8", ("time", "x"))[:20] = data
    assert_promise(streampca.fit(tmp_path / "data.nc"), data)


@pytest.mark.parametrize("others", [0, 2])
def test_records_of_odd_sizes(others, tmp_path):
    data = np.random.default_rng(0).integers(0, 100, (50, 3, 33)).astype("i1")
    with netCDF4.Dataset(tmp_path / "data.nc", "w", format="NETCDF3_CLASSIC") as file:
        for name, size in zip("tyx", (None, 3, 33), strict=True):
            file.createDimension(name, size)
        for name in ["v", *"ab"[:others]]:
            file.createVariable(name, "i1", tuple("tyx"))[:] = data if name == "v" else 7 - data
    for solver in ("auto", "gram"):
        assert_promise(streampca.fit(tmp_path / "data.nc", 3, var="v", solver=solver), data)


@pytest.mark.parametrize("form", WRITERS)
def test_files_are_stacked_in_coordinate_order_whatever_their_units(form, tmp_path):
    data = cube()
    for name, days in (("jan", slice(0, 12)), ("feb", slice(12, 13)), ("mar", slice(13, 36))):
        units = f"{'hours' if name == 'feb' else 'days'} since {data.time.values[days][0].astype('M8[D]')}"
        WRITERS[form](data.isel(time=days), tmp_path / f"{name}.in", encoding={"time": {"units": units}})
    model = streampca.fit(tmp_path / "*.in")
    streampca.encode(model, tmp_path / "*.in", tmp_path / "codes")
    for names in ("jan", "*"):
        streampca.encode(model, tmp_path / f"{names}.in", tmp_path / "appended", append=True)
    for codes in ("codes", "appended"):
        streampca.decode(tmp_path / codes, tmp_path / "restored", overwrite=True)
        xr.testing.assert_allclose(opened(tmp_path / "restored"), data)


@pytest.mark.parametrize("units", [["months since 1960-01-01"] * 2, ["moons since A", "moons since B"]])
def test_a_calendar_that_cannot_be_parsed_stops_nothing(units, tmp_path):
    data = cube().drop_vars("season")
    for at, rows in enumerate((slice(20, 36), slice(20))):
        time = ("time", np.arange(36.0)[rows], {"units": units[at], "calendar": "martian"})
        data.isel(time=rows).assign_coords(time=time).to_netcdf(tmp_path / f"{at}.nc")
    model = streampca.fit(tmp_path / "*.nc", 3)
    streampca.encode(model, tmp_path / "*.nc", tmp_path / "codes")
    scores = xr.open_zarr(tmp_path / "codes", consolidated=False, decode_times=False)["scores"]
    assert_allclose(scores, np.roll(model.transform(data["t"]), 0 if units[0] == units[1] else -20, axis=0))


def test_grids_must_be_the_same(tmp_path):
    data = cube()
    data.to_netcdf(tmp_path / "a.nc")
    model = streampca.fit(tmp_path / "a.nc", 2)
    for other, message in [
        (data.assign_coords(lon=data.lon + 0.05), "another grid.*lon 0 is"),
        (data.isel(lat=slice(None, None, -1)), "lat labels in another order"),
        (data.roll(lon=2, roll_coords=True).rename(lon="longitude"), "longitude labels in another order"),
        (data.assign(t=data["t"].assign_attrs(units="degC")), "is in degC, but .* is in K"),
    ]:
        other.to_netcdf(path := tmp_path / "b.nc")
        for job in (
            lambda: streampca.fit(tmp_path / "*.nc", 2),
            lambda path=path: streampca.evaluate(model, path),
            lambda path=path: streampca.summarize(tmp_path / "a.nc").merge(streampca.summarize(path)),
        ):
            with pytest.raises(InputError, match=message):
                job()
    assert (
        streampca.evaluate(
            model, data["t"].assign_coords(lon=data.lon.astype("f4")).assign_attrs(units="Kelvin")
        ).n_samples
        == 36
    )


def test_area_weights_are_finite_at_the_poles(solver, tmp_path):
    data = cube()["t"].transpose("lon", "time", "lat")
    data.to_netcdf(path := tmp_path / "data.nc")
    area = np.cos(np.radians(data.lat)).round(15).rename("area")
    area.to_netcdf(tmp_path / "area.nc")
    expected = dense_svd(sea((data * np.sqrt(area)).transpose("time", ...)))[0]
    for weights in ("coslat", area, tmp_path / "area.nc", area.values[None]):
        model = streampca.fit(path, 11, weights=weights, sample_axis="time", solver=solver)
        assert_allclose(model.explained_variance, expected[:11], rtol=1e-6)
    restored = data.copy(data=model.inverse_transform(model.transform(data)))
    xr.testing.assert_allclose(restored, data.where(abs(data.lat) < 90, data.mean("time")))
    for flipped in (area[::-1], area[::-1].rename(lat="y").expand_dims("x")):
        with pytest.raises(InputError, match="another order"):
            streampca.fit(path, 2, weights=flipped, sample_axis="time")


def test_weights_apply_at_a_merge_and_an_update(tmp_path):
    cube().to_netcdf(path := tmp_path / "data.nc")
    expected = streampca.fit(path, 3, weights="coslat").explained_variance
    command("summarize", path, "-o", tmp_path / "part")
    command("merge", tmp_path / "part", "-k", 3, "--weights", "coslat", "-o", tmp_path / "model")
    news = [streampca.update(tmp_path / "state", path, 3, weights="coslat").is_new for _ in range(2)]
    assert news == [True, False]
    for store in ("model", "state"):
        assert_allclose(streampca.load(tmp_path / store).explained_variance, expected)


def test_coordinates_may_be_named_like_a_stores_members(tmp_path):
    data = cube().rename(depth="mean", height="scores", season="model")
    streampca.encode(model := streampca.fit(data, None, tmp_path / "m"), data, tmp_path / "codes")
    streampca.decode(tmp_path / "codes", tmp_path / "restored")
    assert streampca.load(tmp_path / "m").id == model.id
    xr.testing.assert_allclose(opened(tmp_path / "restored"), data)


def test_stacked_dimensions_and_other_calendars():
    data = cube()["t"].convert_calendar("noleap").stack(cell=("lat", "lon"))
    expected = streampca.fit(cube(), 3, weights="coslat").explained_variance
    assert_allclose(streampca.fit(data, 3, weights="coslat").explained_variance, expected)


@pytest.mark.parametrize("options", [{}, {"fletcher32": True}])
def test_a_variable_that_ends_before_its_times_do(options, tmp_path):
    data = correlated(10, 3)
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("time", "f8", "time")[:] = np.arange(17)
        file.createVariable("crs", "S1").setncattr("pole", 39.25)
        variable = file.createVariable("v", "f8", ("time", "x"), chunksizes=(4, 3), **options)
        variable[:10], variable.grid_mapping = data, "crs"
    streampca.compress(tmp_path / "data.nc", tmp_path / "archive", max_error=0)
    found = xr.open_dataset(tmp_path / "archive", engine="streampca")["v"]
    assert_array_equal(found, np.pad(data, ((0, 7), (0, 0)), constant_values=np.nan))
    assert (len(found.time), found.crs.attrs) == (17, {"pole": 39.25})


def test_files_of_one_time_step_each(solver, tmp_path):
    data = cube(12).drop_vars("season")
    for day in range(12):
        data.isel(time=day).to_netcdf(tmp_path / f"{11 - day}.nc")
    with pytest.raises(InputError, match="--sample-axis time"):
        streampca.fit(tmp_path / "*.nc", 2)
    model = streampca.fit(tmp_path / "*.nc", 11, sample_axis="time", solver=solver)
    streampca.encode(model, tmp_path / "*.nc", tmp_path / "codes")
    xr.testing.assert_allclose(xr.open_dataset(tmp_path / "codes", engine="streampca"), data)


def test_another_quantity_or_level_is_refused():
    def field(name="t", standard_name="air_temperature", level=850, member=0, units="hPa"):
        data = cube()["t"].rename(name).assign_attrs(standard_name=standard_name)
        return data.assign_coords(level=((), level, {"units": units}), member=member)

    model = streampca.fit([field(), field(member=1)], 2)
    for other, message in [
        (field(standard_name="sea_surface_temperature"), "holds sea_surface_temperature, but"),
        (field(level=500), "level 0 is 500 in one and 850"),
    ]:
        with pytest.raises(InputError, match=message):
            streampca.fit([field(), other], 2)
        with pytest.raises(InputError, match=message):
            model.transform(other)
    assert_allclose(model.transform(field(level=85000, units="Pa")), model.transform(field()))
    assert streampca.fit([field(), field("tas", member=1)], 2).n_samples == 72


def test_times_among_the_features_are_compared_as_times():
    def year(start):
        time = ("time", np.arange(36), {"units": f"days since {start}-01-01"})
        return cube()["t"].fillna(0).assign_coords(time=time).transpose("lon", ...)

    with pytest.raises(InputError, match=r"another grid.*--sample-axis"):
        streampca.fit([year(2000), year(2001)], 2, sample_axis="lon")


def test_a_datasets_bounds_are_no_candidate():
    data = cube().assign(lat_bounds=(("lat", "side"), np.zeros((5, 2))))
    data["lat"].attrs["bounds"] = "lat_bounds"
    assert streampca.fit(data, 2).layout.name == "t"


def test_appended_times_need_the_same_calendar_under_any_name(tmp_path):
    def year(start, calendar):
        time = ("time", np.arange(36), {"units": f"days since {start}-01-01", "calendar": calendar})
        cube()["t"].assign_coords(time=time).pipe(np.add, start % 10).to_netcdf(
            path := tmp_path / f"{start}.nc"
        )
        return path

    model, codes = streampca.fit(cube(), 2), tmp_path / "codes"
    streampca.encode(model, year(2000, "noleap"), codes)
    streampca.encode(model, year(2001, "365_day"), codes, append=True)
    with pytest.raises(InputError, match="no time that can be compared"):
        streampca.encode(model, year(2002, "360_day"), codes, append=True)
    assert opened(codes).time.dt.year.values.tolist() == [2000] * 36 + [2001] * 36
