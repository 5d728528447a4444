"""Public data sets, against figures from a float64 SVD."""

import json

import anndata
import numpy as np
import pytest
import xarray as xr
import xeofs
from numpy.testing import assert_allclose
from support import command, dense_svd, read, real_file, write_hdf5, write_npy, write_zarr

import streampca

pytestmark = pytest.mark.slow

TEST_ERRORS = {2: 0.055669, 5: 0.044526, 15: 0.027878, 30: 0.017687, 100: 0.005616}
WRITERS = {
    "npy": write_npy,
    "hdf5": lambda folder, data: write_hdf5(
        folder, data, chunks=(1000, 28, 28), compression="gzip", compression_opts=1
    ),
    "zarr": lambda folder, data: write_zarr(folder, data, chunks=(5000, 28, 28)),
}


@pytest.fixture(scope="module", params=WRITERS)
def mnist(request, tmp_path_factory):
    with np.load(real_file("mnist.npz")) as arrays:
        write = WRITERS[request.param]
        return [write(tmp_path_factory.mktemp(name), arrays[name]) for name in ("x_train", "x_test")]


@pytest.mark.parametrize("solver", ["auto", "qr"])
def test_mnist(mnist, solver, tmp_path):
    train, test = mnist
    assert [streampca.fit(train, share, solver=solver).n_components for share in (0.9, 0.95)] == [87, 154]
    for k, error in TEST_ERRORS.items():
        model = streampca.fit(train, k, solver=solver)
        assert (model.solver, model.passes) == ("qr" if solver == "qr" else "covariance", 1)
        assert round(streampca.evaluate(model, test).mean_squared_error / 255**2, 6) == error
        if k == 30:
            assert round(100 * model.explained_variance_ratio.sum(), 2) == 73.05
    streampca.encode(model, test, tmp_path / "codes.zarr")
    written = streampca.decode(tmp_path / "codes.zarr", tmp_path / "restored.zarr")
    difference = read(written.path, written.array) - np.load(real_file("mnist.npz"))["x_test"]
    assert round(np.mean(difference**2, dtype="f8") / 255**2, 6) == TEST_ERRORS[100]


@pytest.mark.parametrize(
    ("name", "var", "variances", "total"),
    [
        ("mnist.npz", "x_train", [332724.667, 243283.939, 211507.367], 3428502.57),
        ("A1B_north_america.nc", None, [6295.49189, 196.612453, 156.311719], 7136.88906),
        ("ostia_monthly.nc", None, [4221.75381, 1581.76312, 505.419423], 7270.13979),
        (
            "city_wikipedia_summaries_with_embeddings.parquet",
            None,
            [0.0474360417, 0.0343908754, 0.0297381186],
            0.841370945,
        ),
        ("10x_pbmc68k_reduced.h5ad", None, [40.3511986, 26.196982, 18.6041109], 767.464861),
        ("10x_pbmc68k_reduced.zarr.zip", None, [40.3511986, 26.196982, 18.6041109], 767.464861),
        ("10x_pbmc68k_reduced.zarr.zip", "counts", [3037.87452, 819.164114, 328.939893], 5695.20003),
        ("cellranger/filtered_feature_bc_matrix", None, [38.5840309, 8.32735082, 3.19589333], 88.2708426),
        ("cellranger/filtered_feature_bc_matrix.h5", None, [38.5840309, 8.32735082, 3.19589333], 88.2708426),
        ("regress_test_small.npy", None, [10.9105282, 4.80092506, 3.73347918], 104.797695),
    ],
)
def test_known_variances(name, var, variances, total, tmp_path):
    options = ["--var", var] if var else []
    facts = json.loads(
        command("fit", real_file(name), "-k", 3, "-o", tmp_path / "m", "--json", *options).stdout
    )
    assert_allclose([*facts["explained_variance"], facts["total_variance"]], [*variances, total], rtol=1e-6)
    streampca.encode(tmp_path / "m", real_file(name), tmp_path / "codes")
    assert_allclose(read(tmp_path / "codes", "scores").var(axis=0, ddof=1, dtype="f8"), variances, rtol=1e-5)
    written = streampca.decode(tmp_path / "codes", tmp_path / "restored")
    restored = read(written.path, written.array)
    assert np.nansum(restored.var(axis=0, ddof=1, dtype="f8")) == pytest.approx(sum(variances), rel=1e-4)


def test_two_months_of_an_ocean_model(tmp_path):
    months = [real_file(f"nemo_1m_20150{month}01-20150{month + 1}01_grid-T.nc") for month in (1, 2)]
    expected = np.concatenate([xr.open_dataset(each, decode_times=False)["tos"] for each in months])
    streampca.encode(streampca.fit(months, 1), months, tmp_path / "codes")
    written = streampca.decode(tmp_path / "codes", tmp_path / "restored")
    assert_allclose(read(written.path, written.array), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::Warning:anndata")
@pytest.mark.parametrize("name", ["10x_pbmc68k_reduced.h5ad", "10x_pbmc68k_reduced.zarr.zip"])
def test_single_cells_through_every_solver(name, solver, tmp_path):
    data, path = anndata.read_h5ad(real_file("10x_pbmc68k_reduced.h5ad")), real_file(name)
    is_old = name.endswith("h5ad")
    model = streampca.fit(path, 3, var="raw.X" if is_old else "layers/counts", solver=solver)
    expected = dense_svd(data.raw.X.toarray())[0][:3] if is_old else [3037.87452, 819.164114, 328.939893]
    assert_allclose(model.explained_variance, expected, rtol=1e-6)
    assert model.feature_names == tuple(data.var_names)
    streampca.encode(model, path, tmp_path / "codes.zarr")
    assert list(read(tmp_path / "codes.zarr", "sample")) == list(data.obs_names)


def test_the_sea_surface_keeps_its_land_and_its_coordinates(tmp_path):
    path, name = real_file("ostia_monthly.nc"), "surface_temperature"
    model, codes, restored = (tmp_path / f"{each}.zarr" for each in ("model", "codes", "restored"))
    assert "2055 are missing" in command("fit", path, "-k", 53, "--weights", "coslat", "-o", model).stdout
    command("encode", model, path, "-o", codes)
    command("decode", codes, "-o", restored)
    original = xr.open_dataset(path).set_coords("latitude_longitude")[name]
    found = xr.open_zarr(restored, consolidated=False)[name]
    xr.testing.assert_allclose(found, original, rtol=1e-6)
    assert found.attrs == original.attrs
    assert (xr.open_zarr(model, consolidated=False)["components"].isnull() == original[0].isnull()).all()
    assert (xr.open_zarr(codes, consolidated=False)["scores"].time == original.time).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_area_weighted_components_are_those_of_xeofs(solver):
    path = real_file("ostia_monthly.nc")
    data = xr.open_dataset(path)["surface_temperature"].astype("f8").reset_coords(drop=True)
    data["latitude"] = data["latitude"].astype("f8")
    # With this many modes its randomized solver spans all 54 samples, so it is exact.
    reference = xeofs.single.EOF(50, use_coslat=True, solver="randomized").fit(data, "time")
    model = streampca.fit(path, 5, weights="coslat", solver=solver)
    assert_allclose(model.explained_variance, reference.explained_variance()[:5], rtol=1e-6)
    cosines = np.nansum(model.components * reference.components().values[:5], axis=(1, 2))
    assert_allclose(np.abs(cosines), 1, atol=1e-6)


def test_a_store_with_dtypes_that_zarr_does_not_know_still_lists_its_arrays():
    with pytest.raises(streampca.InputError, match=r"--var: X \(700, 765\)"):
        streampca.fit(real_file("10x_pbmc68k_reduced.zarr.zip"), 3, var="typo")
