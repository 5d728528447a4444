"""What the conventions of NetCDF, HDF5, Zarr and single-cell files mean for a whole job."""

import ctypes
import json
import shutil
import sys

import anndata
import fsspec
import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import assert_promise, correlated, dense_svd, peak, read, real_file

import streampca
from streampca import InputError
from streampca.dataset.physical_units import normalised

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DATA = correlated(20, 12)


def field(start=0, name="t", **attributes):
    coordinates = {
        "time": ("time", np.arange(start, start + 20), {"units": "days since 2000-01-01"}),
        "lat": [-60.0, 0, 30],
        "lon": np.arange(4.0),
    }
    return xr.DataArray(DATA.reshape(20, 3, 4) + start, coordinates, name=name, attrs=attributes)


def saved(data, path, **options):
    data.to_netcdf(path, **options)
    return path


def opened(path):
    return xr.open_zarr(path, consolidated=False).load()


def encoded(model, inputs, folder, **options):
    streampca.encode(model, inputs, folder / "codes", overwrite=True, **options)
    return opened(folder / "codes")


def new_variable(file, rows, dtype, **options):
    file.createDimension("time", rows)
    file.createDimension("x", 12)
    return file.createVariable("v", dtype, ("time", "x"), **options)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_masked_row_in_no_fill_mode(dtype, tmp_path):
    with netCDF4.Dataset(path := tmp_path / "data.nc", "w") as file:
        variable = new_variable(file, 21, dtype, fill_value=False, zlib=True)
        variable[:] = np.ma.concatenate([DATA, np.ma.array(np.zeros((1, 12)), mask=True)])
    with xr.open_dataset(path) as lazy, h5py.File(path) as file:
        for source in (path, lazy, file["v"]):
            assert_promise(streampca.fit(source, 3), DATA.astype(dtype))


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_packed_steps_that_were_never_written(form, tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w", format=form) as file:
        variable = new_variable(file, 25, "i2")
        variable.scale_factor = 0.01
        variable[:20] = DATA
        expected = variable[:20]
    assert_promise(streampca.fit(tmp_path / "data.nc", 3), expected)


def test_long_integers_stay_exact_and_unwritten_ones_are_refused(tmp_path):
    values = 2**60 + np.arange(240).reshape(20, 12) ** 2
    for rows in (20, 21):
        with netCDF4.Dataset(tmp_path / f"{rows}.nc", "w") as file:
            new_variable(file, rows, "i8")[:20] = values
    streampca.compress(tmp_path / "20.nc", tmp_path / "archive", max_error=0)
    assert_array_equal(xr.open_dataset(tmp_path / "archive", engine="streampca")["v"], values)
    with pytest.raises(InputError, match=r"never written.*--fill-value"):
        streampca.fit(tmp_path / "21.nc", 2)


def test_a_valid_range_in_physical_units_masks_no_packed_value(tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w") as file:
        variable = new_variable(file, 20, "i2")
        variable.setncatts({"scale_factor": 0.01, "valid_range": np.float32([-50, 50])})
        variable[:] = DATA
    assert_promise(streampca.fit(tmp_path / "data.nc", 3), xr.load_dataset(tmp_path / "data.nc")["v"])


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4_CLASSIC"])
def test_text_in_rows_of_letters(form, tmp_path):
    labels = {"station": ["北京", "上海", "Zürich"], "basin": "atlantic"}
    data = xr.DataArray(DATA[:, :3], labels, ("time", "station"), "rain")
    model = streampca.fit(saved(data, tmp_path / "a.nc", format=form), 2)
    assert (list(model.feature_names), model.coordinates["basin"]) == tuple(labels.values())
    swapped = saved(data[:, [1, 0, 2]], tmp_path / "b.nc", format=form)
    assert_allclose(encoded(model, swapped, tmp_path)["scores"], model.transform(data))


@pytest.mark.parametrize("write", ["to_netcdf", "to_zarr"])
def test_the_mean_of_booleans_is_a_share(write, tmp_path):
    data = field() > field().median("time")
    getattr(data, write)(path := tmp_path / "data")
    streampca.fit(path, 2, tmp_path / "model")
    assert_allclose(opened(tmp_path / "model")["mean"], data.mean("time"))
    streampca.compress(path, tmp_path / "archive", max_error=0)
    assert_array_equal(xr.open_dataset(tmp_path / "archive", engine="streampca")["t"], data, strict=True)


def test_an_array_has_its_labels_by_any_route(tmp_path):
    model = streampca.fit(field(), 2)
    flipped = field()[:, ::-1]
    flipped.to_zarr(group := tmp_path / "group.zarr")
    path = saved(flipped, tmp_path / "flipped.nc")
    with h5py.File(path) as file, netCDF4.Dataset(path) as dataset:
        for source in (
            group / "t",
            zarr.open_array(group / "t", mode="r"),
            file,
            file["t"],
            dataset,
            dataset["t"],
        ):
            with pytest.raises(InputError, match="lat labels in another order"):
                streampca.evaluate(model, source)


@pytest.mark.parametrize("decodes", [True, False])
def test_an_open_netcdf4_variable_keeps_its_mask(decodes, tmp_path):
    with netCDF4.Dataset(tmp_path / "data.nc", "w", diskless=True) as file:
        variable = new_variable(file, 21, "f8", fill_value=-999)
        variable[:20] = DATA
        variable.set_auto_mask(decodes)
        model = streampca.fit(variable, 3)
        assert_promise(model, DATA)
        assert np.isnan(model.transform(variable)[20]).all()
        assert variable.mask == decodes


def with_dates(start, calendar, since="0001-01-01"):
    dates = xr.date_range(start, periods=20, calendar=calendar, use_cftime=True)
    data = field().assign_coords(time=dates)
    data.time.encoding = {"units": f"days since {since}", "calendar": calendar}
    return data


@pytest.mark.parametrize("order", [1, -1])
def test_the_two_gregorian_calendars_give_the_same_dates(order, tmp_path):
    calendars = ["standard", "proleptic_gregorian"][::order]
    for start, calendar in zip(["2000-01-01", "2000-01-21"], calendars, strict=True):
        saved(with_dates(start, calendar), tmp_path / f"{calendar}.nc")
    codes = encoded(streampca.fit(field(), 2), tmp_path / "*.nc", tmp_path)
    assert_array_equal(codes.time.dt.strftime("%F"), pd.date_range("2000-01-01", periods=40).strftime("%F"))


def test_labels_without_common_units_are_kept_as_text(tmp_path):
    inputs = [
        with_dates("2000-02-20", "360_day").assign_coords(run=("time", range(20))),
        with_dates("2001-02-20", "noleap"),
    ]
    codes = encoded(streampca.fit(field(), 2), inputs, tmp_path)
    assert codes.time.values[[10, 30]].tolist() == ["2000-02-30T00:00:00", "2001-03-02T00:00:00"]
    assert codes.run.values[[10, 30]].tolist() == ["10", ""]


@pytest.mark.parametrize("has_gap", [False, True])
def test_long_ids_with_a_fill_value_keep_their_digits(has_gap, tmp_path):
    ids = np.ma.masked_array(2 * 10**16 + np.arange(20), [has_gap] + [False] * 19)
    with netCDF4.Dataset(path := tmp_path / "data.nc", "w") as file:
        new_variable(file, 20, "f8")[:] = DATA
        file.createVariable("id", "i8", "time", fill_value=-1)[:] = ids
    found = encoded(streampca.fit(path, 2), path, tmp_path, id_column="id")["id"].values.tolist()
    assert list(map(str, found)) == ["" if each is None else str(each) for each in ids.tolist()]


def cells():
    names = {"obs": pd.DataFrame(index=[f"c{at}" for at in range(20)])}
    return anndata.AnnData(DATA, **names, var=pd.DataFrame(index=[f"g{at}" for at in range(12)]))


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
@pytest.mark.parametrize("codes", [[0, 1], [1, -1]])
def test_a_categorical_of_anndata_0_7(codes, tmp_path):
    cells().write_h5ad(path := tmp_path / "cells.h5ad")
    with h5py.File(path, "r+") as file:
        file["obs"].attrs.update({"encoding-version": "0.1.0", "column-order": ["kind"]})
        del file["obs/_index"]  # newer versions write a group there
        file["obs/_index"] = list(cells().obs_names)
        categories = file.create_dataset("obs/__categories/kind", data=["B", "T"])
        categories.attrs["ordered"] = False
        file.create_dataset("obs/kind", data=np.int8(codes * 10)).attrs["categories"] = categories.ref
    expected = anndata.read_h5ad(path).obs["kind"].astype(object).fillna("")
    assert_array_equal(encoded(streampca.fit(path, 2), path, tmp_path, id_column="kind")["kind"], expected)


@pytest.mark.parametrize("write", ["write_h5ad", "write_zarr"])
def test_anndata_without_x_needs_var(write, tmp_path):
    getattr(anndata.AnnData(obs=cells().obs, obsm={"X_umap": DATA[:, :2]}), write)(tmp_path / "cells")
    with pytest.raises(InputError, match=r"no array named 'X'.*--var: obsm/X_umap"):
        streampca.fit(tmp_path / "cells", 1)
    assert_promise(streampca.fit(tmp_path / "cells", 1, var="obsm/X_umap"), DATA[:, :2])


def test_loom_is_cells_by_genes(tmp_path):
    data = cells()
    with h5py.File(path := tmp_path / "cells.loom", "w") as file:
        file.create_dataset("matrix", data=DATA.T, chunks=(5, 7), compression="gzip")
        file["layers/spliced"] = 2 * DATA.T
        file["row_attrs/Gene"] = data.var_names.to_numpy("S")
        file["col_attrs/CellID"] = data.obs_names.to_numpy("S")
    for solver in ("auto", "gram"):
        assert_promise(model := streampca.fit(path, 3, solver=solver), DATA)
    assert_array_equal(encoded(model, path, tmp_path)["sample"], data.obs_names)
    assert_allclose(model.transform(data[:, ::-1].copy()), read(tmp_path / "codes", "scores"))
    for options in ({}, {"sample_axis": 1}):
        layer = streampca.fit(path, 3, var="spliced", **options)
        assert_allclose(encoded(layer, path, tmp_path)["scores"], 2 * model.transform(DATA))


def test_cell_ranger_3(tmp_path):
    path = real_file("cellranger/filtered_feature_bc_matrix.h5")
    model = streampca.fit(path, 3)
    assert_allclose(model.explained_variance, [38.5840309, 8.32735082, 3.19589333], rtol=1e-6)
    with h5py.File(path) as file:
        assert_array_equal(model.feature_names, file["matrix/features/name"].asstr()[:])
        assert_array_equal(encoded(model, path, tmp_path)["sample"], file["matrix/barcodes"].asstr()[:])


def test_cell_ranger_2_has_a_matrix_for_each_genome(tmp_path):
    matrix = sparse.csc_matrix(DATA.T)
    with h5py.File(path := tmp_path / "cells.h5", "w") as file:
        for genome in ("hg19", "mm10"):
            group = file.create_group(genome)
            group.update({name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")})
            group.update(barcodes=cells().obs_names.to_numpy("S"), gene_names=cells().var_names.to_numpy("S"))
    with pytest.raises(InputError, match=r"--var: hg19 \(20, 12\), mm10"):
        streampca.fit(path, 2)
    assert_promise(model := streampca.fit(path, 2, var="mm10"), DATA)
    assert model.feature_names == tuple(cells().var_names)


@pytest.mark.parametrize(
    ("one", "other", "are_same"),
    [
        ("mW", "MW", False),
        ("mPa s", "MPa s", False),
        ("1.0", "10", False),
        ("0.1 K", "1 K", False),
        ("1e-3", "0.001", True),
        ("10^-3 kg/kg", "0.001 kg kg-1", True),
        ("M/S", "meters second**-1", True),
        ("degrees_Celsius", "°C", True),
        ("deg K", "Kelvin", True),
        ("W/m^2", "W.m-2", True),
        ("mbar", "hPa", True),
    ],
)
def test_units(one, other, are_same):
    assert (normalised(one) == normalised(other)) == are_same
    inputs = [field(units=one), field(20, units=other)]
    if are_same:
        assert streampca.fit(inputs, 2).n_samples == 40
    else:
        with pytest.raises(InputError, match="same units attribute"):
            streampca.fit(inputs, 2)


def wrf(moves=0):
    latitudes = field().lat.broadcast_like(field()) + moves * field().time
    dimensions = ("Time", "south_north", "west_east")
    return xr.Dataset(
        {"T2": (dimensions, field().values)},
        {"XLAT": (dimensions, latitudes.transpose(*field().dims).values)},
    )


def unlisted_latitude(name, **attributes):
    data = xr.Dataset({"t": (("time", "latitude", "longitude"), field().values)})
    return data.assign({name: ("latitude", field().lat.values, attributes)})


@pytest.mark.parametrize(
    "data", [wrf(), unlisted_latitude("lat"), unlisted_latitude("phi", units="degrees_north")]
)
def test_latitudes_are_found(data, tmp_path):
    expected = streampca.fit(field(), 3, weights="coslat").explained_variance
    data.to_zarr(tmp_path / "data.zarr")
    for source in (data, saved(data, tmp_path / "data.nc"), tmp_path / "data.zarr"):
        assert_allclose(streampca.fit(source, 3, weights="coslat").explained_variance, expected)


def test_latitudes_that_move_give_no_weights():
    with pytest.raises(InputError, match="needs a latitude"):
        streampca.fit(wrf(moves=1), 3, weights="coslat")


@pytest.mark.parametrize("area", [1, 1e10])
def test_a_weight_that_rounding_made_negative_is_0(area):
    weights = area * np.cos(np.radians(np.float32([[90], [0], [60]])))
    assert weights.min() < 0
    expected = dense_svd(field().values * np.sqrt(weights.clip(0).astype("f8")))[0]
    assert_allclose(streampca.fit(field(), 3, weights=weights).explained_variance, expected[:3], rtol=1e-6)
    with pytest.raises(InputError, match="0 or more"):
        streampca.fit(field(), 3, weights=weights - area / 1000)


@pytest.mark.parametrize("members", [[3, 7], ["control", "wet"]])
def test_each_row_gets_its_own_files_scalar(members, tmp_path):
    for at, member in enumerate(members):
        saved(field().assign_coords(realization=member, height=2.0), tmp_path / f"{at}.nc")
    model = streampca.fit(tmp_path / "*.nc", 2)
    assert "realization" not in model.coordinates
    codes = encoded(model, tmp_path / "*.nc", tmp_path)
    assert codes.realization.values.tolist() == np.repeat(members, 20).tolist()
    assert codes.height.shape == ()
    streampca.decode(tmp_path / "codes", tmp_path / "restored")
    assert_array_equal(opened(tmp_path / "restored").realization, codes.realization)


def test_times_that_would_count_twice_are_refused(tmp_path):
    for start in (0, 15):
        saved(field(start).to_dataset().assign_attrs(variant=f"r{start}"), tmp_path / f"{start}.nc")
    with pytest.raises(InputError, match=r"0.nc \(t\) and .*15.nc \(t\) share 5 of their times.*--id-column"):
        streampca.fit(tmp_path / "*.nc", 2)
    model = streampca.fit(tmp_path / "*.nc", 2, id_column="file")
    assert model.n_samples == 40
    assert encoded(model, tmp_path / "*.nc", tmp_path, id_column="variant").variant[20] == "r15"
    assert streampca.fit([field()[::2], field()[1::2]], 2).n_samples == 20


@pytest.mark.parametrize("dimensions", [("lat", "lon", "time"), ("lon", "time", "lat")])
def test_time_is_the_samples_wherever_it_stands(dimensions, tmp_path):
    turned = field().transpose(*dimensions)
    model = streampca.fit(path := saved(turned, tmp_path / "turned.nc"), 3)
    assert_promise(model, DATA if dimensions[0] == "lat" else field().transpose("time", "lon", "lat").values)
    first = saved(turned.transpose("time", ...), tmp_path / "first.nc")
    for source in (path, first):
        assert_allclose(encoded(model, source, tmp_path)["scores"], model.transform(turned))
    with pytest.raises(InputError, match="samples along axis"):
        streampca.fit([path, first], 3, sample_axis="time")


@pytest.mark.parametrize("name", ["time", "station"])
def test_a_model_remembers_its_dimension_of_samples(name, tmp_path):
    data = xr.DataArray(DATA[:12], dims=(name, "x"), name="v")  # square, so that either axis would fit
    model = streampca.fit(saved(data.T, tmp_path / "last.nc"), 3, sample_axis=name)
    scores = encoded(model, saved(data, tmp_path / "first.nc"), tmp_path)["scores"]
    assert_allclose(scores, streampca.fit(DATA[:12], 3).transform(DATA[:12]), atol=1e-10)


def test_time_after_another_kind_of_axis_is_ambiguous():
    members = field().rename(lat="member").transpose("member", ...)
    with pytest.raises(InputError, match="--sample-axis time or --sample-axis member"):
        streampca.fit(members, 2)
    assert streampca.evaluate(streampca.fit(members, 2, sample_axis="member"), members).n_samples == 3


@pytest.mark.parametrize("genes", [[f"g{at}" for at in range(12)], list(range(7000, 7012))])
def test_genes_in_rows_are_matched_by_name(genes, tmp_path):
    table = pd.DataFrame(DATA.T, pd.Index(genes, name="gene"), cells().obs_names)
    table.to_csv(tmp_path / "a.csv")
    table[::-1].to_csv(tmp_path / "b.csv")
    table[1:].to_csv(tmp_path / "c.csv")
    streampca.fit(tmp_path / "a.csv", 3, tmp_path / "model", sample_axis=1, id_column="gene")
    model = streampca.load(tmp_path / "model")
    assert_allclose(encoded(model, tmp_path / "b.csv", tmp_path)["scores"], model.transform(DATA.T))
    with pytest.raises(InputError, match="lacks 1 of the features"):
        encoded(model, tmp_path / "c.csv", tmp_path)


def test_different_variables_are_not_stacked(tmp_path):
    xr.merge([field(name="u"), field(name="v")]).to_zarr(group := tmp_path / "wind.zarr")
    files = [saved(field(start, name), tmp_path / f"{name}.nc") for start, name in ((0, "u"), (20, "v"))]
    for inputs in (files, [group / "u", group / "v"]):
        with pytest.raises(InputError, match=r"holds the variable v, but .* holds u.*--var"):
            streampca.fit(inputs, 2)


def test_unnamed_features_beside_two_orders_of_names_are_refused():
    with pytest.raises(InputError, match="input 2 has no names of features"):
        streampca.fit([cells(), cells()[:, ::-1].copy(), DATA], 2)


@pytest.mark.parametrize("form", ["hdf5", "zarr"])
def test_a_model_remembers_its_array(form, tmp_path):
    path = tmp_path / "data"
    group = h5py.File(path, "w") if form == "hdf5" else zarr.open_group(path)
    for key in ("a/train", "a/test", "b/test"):
        group[key] = DATA * len(key)
    del group
    model = streampca.fit(path, 2, var="a/train")
    assert_allclose(encoded(model, path, tmp_path)["scores"], model.transform(7 * DATA))
    with pytest.raises(InputError, match="--var"):
        encoded(streampca.fit(path, 2, var="a/test"), path, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="finds h5py's own HDF5 library through its module")
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_hdf5_edge_chunks_that_skip_their_filters(compression, tmp_path):
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_chunk((7, 5))
    # h5py has no call for H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS.
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(settings.id), 2) == 0
    settings.set_shuffle()
    if compression:
        settings.set_deflate(1)
    with h5py.File(tmp_path / "data.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(DATA.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_DOUBLE, space, settings))[...] = DATA
    assert_promise(streampca.fit(tmp_path / "data.h5", 3), DATA)


@pytest.mark.parametrize(
    "codec", [hdf5plugin.Blosc("snappy"), hdf5plugin.Blosc2(), hdf5plugin.Bitshuffle(), hdf5plugin.BZip2()]
)
def test_hdf5_with_a_codec_that_only_its_plugin_has(codec, tmp_path):
    data = np.tile(DATA, (20, 1))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("x", data=data.round(), chunks=(200, 12), **codec)
    assert_promise(streampca.fit(tmp_path / "data.h5", 3), data.round())


@pytest.mark.parametrize("is_numbered", [False, True])
def test_a_virtual_data_set_without_a_limit(is_numbered, tmp_path):
    for at, rows in enumerate(np.split(DATA, 2 if is_numbered else 1)):
        with h5py.File(tmp_path / f"{at}.h5", "w") as file:
            file.create_dataset("x", data=rows, maxshape=(None, 12))
    endless = h5py.h5s.create_simple((10, 12), (h5py.h5s.UNLIMITED, 12))
    endless.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (10, 1), (10, 12))
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if is_numbered:
        settings.set_virtual(endless, b"%b.h5", b"x", h5py.h5s.create_simple((10, 12)))
    else:
        settings.set_virtual(endless, b"0.h5", b"x", endless)
    with h5py.File(tmp_path / "virtual.h5", "w", libver="latest") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_DOUBLE, endless, settings)
    assert_promise(model := streampca.fit(tmp_path / "virtual.h5", 3), DATA)
    assert model.absent_chunks == 0


@pytest.mark.parametrize("var", ["raw", "alias", "outside/data"])
def test_an_external_link_is_followed_only_on_disk(var, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["data"] = DATA
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file["data"] = 2 * DATA
        file["raw"] = h5py.ExternalLink("other.h5", "/data")
        file["outside"] = h5py.ExternalLink("other.h5", "/")
        file["alias"] = h5py.SoftLink("/raw")
    assert_promise(streampca.fit(path, 2, var=var), DATA)
    url = f"memory://{tmp_path.name}/data.h5"
    fsspec.filesystem("memory").pipe(url, path.read_bytes())
    with pytest.raises(InputError, match=r"is a link to .* in other.h5.*--var"):
        streampca.fit(url, 2, var=var)
    assert_promise(streampca.fit(url, 2, var="data"), 2 * DATA)


@pytest.mark.parametrize(("zarr_format", "name"), [(2, ".zarray"), (3, "zarr.json")])
def test_a_zarr_chunk_length_of_0(zarr_format, name, tmp_path):
    zarr.create_array(path := tmp_path / "data.zarr", data=DATA, chunks=(7, 12), zarr_format=zarr_format)
    text = json.dumps(json.loads((path / name).read_text()))
    (path / name).write_text(text.replace("[7, 12]", "[0, 12]"))
    with pytest.raises(InputError, match=r"data\.zarr"):
        streampca.fit(path, 2)


@pytest.mark.parametrize(
    "name", ["scale", "origin", "r", "explained_variance", "summary", "model", "zarr.json"]
)
def test_a_dimension_may_be_named_like_a_stores_member(name, tmp_path):
    data = xr.DataArray(DATA, {name: cells().var_names.to_numpy()}, ("time", name))
    model = streampca.fit(data, 2, tmp_path / "model", standardize=True)
    streampca.summarize(data, tmp_path / "summary")
    streampca.update(tmp_path / "state", data, 2, standardize=True)
    streampca.encode(model, data, tmp_path / "codes")
    for store in ("model", "summary", "state", "codes"):
        streampca.verify(tmp_path / store)
    for store in ("model", "state", "codes"):
        assert streampca.load(tmp_path / store).feature_names == tuple(cells().var_names)
    assert streampca.load(tmp_path / "model").id == model.id


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes on Linux only")
@pytest.mark.parametrize("short", [0, 9000])
def test_long_ids_stay_within_the_budget(short, tmp_path):
    ids = [str(at).zfill(2000 * (at >= short)) for at in range(70_000)]
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file["x"] = correlated(len(ids), 3)
        file["id"] = ids
    streampca.fit(path, 2, tmp_path / "model")
    codes, restored = tmp_path / "codes", tmp_path / "restored"
    assert (
        peak("encode", tmp_path / "model", path, "--id-column", "id", "-o", codes, "--memory", "300MB")
        < 300e6
    )
    assert peak("decode", codes, "-o", restored, "--memory", "200MB") < 200e6
    assert read(restored, "id").tolist() == ids
    shutil.rmtree(tmp_path)


def test_an_appended_member_gets_its_own_scalar_or_is_refused(tmp_path):
    members = [saved(field(at).assign_coords(realization=at), tmp_path / f"{at}.nc") for at in range(3)]
    model = streampca.fit(members, 2)
    for count in (2, 3):
        streampca.encode(model, members[:count], tmp_path / "codes", append=True)
    assert_array_equal(opened(tmp_path / "codes").realization, np.repeat(range(3), 20))
    streampca.encode(model, members[0], tmp_path / "one")
    with pytest.raises(InputError, match="another realization"):
        streampca.encode(model, members[1], tmp_path / "one", append=True)


def test_an_update_skips_a_copy_and_refuses_another_variable(tmp_path):
    copies = [saved(field(name="u"), tmp_path / name) for name in ("a.nc", "b.nc")]
    streampca.update(tmp_path / "state", copies, 2)
    assert streampca.load(tmp_path / "state").n_samples == 20
    with pytest.raises(InputError, match="holds the variable v"):
        streampca.update(tmp_path / "state", field(20, "v"), 2)


def test_transform_finds_the_samples_by_name():
    model = streampca.fit(turned := field().transpose(..., "time"), 2)
    assert_allclose(model.transform(field()), model.transform(turned))


@pytest.mark.parametrize("write", ["to_netcdf", "to_zarr"])
def test_a_model_takes_another_variable_only_by_name(write, tmp_path):
    for name in "uv":
        getattr(field(name=name), write)(tmp_path / name)
    model, other = streampca.fit(tmp_path / "u", 2), tmp_path / "v"
    for apply in (
        lambda: streampca.encode(model, other, tmp_path / "codes"),
        lambda: streampca.encode(model, other, tmp_path / "codes", append=True),
        lambda: streampca.evaluate(model, field(name="v").to_dataset()),
        lambda: model.transform(field(name="v")),
    ):
        with pytest.raises(InputError, match=r"holds the variable v, but .* fitted on u.*--var v"):
            apply()
    expected = model.transform(field(name=None))
    assert_allclose(encoded(model, other, tmp_path, var="v")["scores"], expected)
    assert_allclose(model.transform(field(name="v"), var="v"), expected)
    named = streampca.fit(field(name="u", standard_name="eastward_wind"), 2)
    assert_allclose(named.transform(field(name="ua", standard_name="eastward_wind")), expected)


@pytest.mark.parametrize("append", [False, True])
def test_naming_the_variable_appends_no_row_twice(append, tmp_path):
    model = streampca.fit(path := saved(field(), tmp_path / "data.nc"), 2)
    for options in ({"append": append}, {"append": True, "var": "t"}):
        assert streampca.encode(model, path, tmp_path / "codes", **options).shape == (20, 2)


def test_the_name_of_a_plain_array_is_no_variables(tmp_path):
    for name in ("train", "test"):
        zarr.create_array(tmp_path / name, data=DATA, dimension_names=("row", "column"))
    assert streampca.evaluate(streampca.fit(tmp_path / "train", 2), tmp_path / "test").n_samples == 20
