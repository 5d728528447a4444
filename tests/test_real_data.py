"""Public data sets, against figures from a float64 SVD."""

import anndata
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import dense_svd, read, real_file, write_hdf5, write_npy, write_zarr

import streampca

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
        ("A1B_north_america.nc", "air_temperature", [6295.49189, 196.612453, 156.311719], 7136.88906),
        ("10x_pbmc68k_reduced.h5ad", None, [40.3511986, 26.196982, 18.6041109], 767.464861),
        ("10x_pbmc68k_reduced.zarr.zip", None, [40.3511986, 26.196982, 18.6041109], 767.464861),
        ("10x_pbmc68k_reduced.zarr.zip", "counts", [3037.87452, 819.164114, 328.939893], 5695.20003),
        ("regress_test_small.npy", None, [10.9105282, 4.80092506, 3.73347918], 104.797695),
    ],
)
def test_known_variances(name, var, variances, total):
    model = streampca.fit(real_file(name), 3, var=var)
    assert_allclose([*model.explained_variance, model.total_variance], [*variances, total], rtol=1e-6)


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


def test_land_cells_are_not_taken_for_temperatures():
    with pytest.raises(streampca.InputError, match=r"declared fill value 1e\+20"):
        streampca.fit(real_file("ostia_monthly.nc"), 3, var="surface_temperature")


def test_a_store_with_dtypes_that_zarr_does_not_know_still_lists_its_arrays():
    with pytest.raises(streampca.InputError, match=r"--var: X \(700, 765\)"):
        streampca.fit(real_file("10x_pbmc68k_reduced.zarr.zip"), 3, var="typo")
