"""Spectra that are hard for an iterative solver. test_solvers.py holds the contract."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from support import assert_promise, command, dense_svd, write_npy, write_zarr

import streampca
from streampca.passes.planner import Cost
from streampca.readers.zarr import chunks as zarr_chunks

pytestmark = pytest.mark.quick_cases(2)

RANKS = np.arange(1.0, 240)
SPECTRA = {
    "1/j": 1 / RANKS,
    "all equal": np.ones_like(RANKS),
    "nearly flat": 1 - RANKS / 1000,
    "repeated within k": np.where(RANKS <= 28, 1, 1 / RANKS),
    "repeated across k": np.where((RANKS > 20) & (RANKS <= 120), 1 / 20, 1 / RANKS),
    "repeated just past k": np.where((RANKS > 34) & (RANKS <= 78), 1 / 35, 1 / RANKS),
    "tight cluster": np.where(RANKS <= 90, 1 - 1e-6 * RANKS, 0.01 / RANKS),
    "steep": 0.2**RANKS,
    "rank 5": (RANKS <= 5) / RANKS,
    "a cliff": np.where(RANKS <= 3, 1, 1e-13 / RANKS),
}


def with_spectrum(variances, shape=(300, 240)):
    random = np.random.default_rng(0)
    left, right = (random.standard_normal((size, len(variances))) for size in shape)
    left, right = np.linalg.qr(left - left.mean(axis=0))[0], np.linalg.qr(right)[0]
    data = (left * np.sqrt(variances)) @ right.T
    return data + 2 * data.std() * random.standard_normal(shape[1])


@pytest.fixture(autouse=True)
def float32_first(tune):
    tune(single_least_krylov_entries=0)


@pytest.mark.parametrize("solver", ["krylov", "krylov over columns"], indirect=True)
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_hard_spectra(fit, spectrum):
    data = with_spectrum(SPECTRA[spectrum])
    assert_promise(fit(data, 32), data)


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("spectrum", ["1/j", "nearly flat", "repeated across k"])
def test_restarts_with_the_least_memory(convert, spectrum, tune):
    tune(krylov_depths=(2,))
    data = with_spectrum(SPECTRA[spectrum])
    assert_promise(streampca.fit(convert(data), 22, solver="krylov"), data)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["krylov", "krylov over columns"], indirect=True)
@pytest.mark.parametrize(
    ("spectrum", "share"), [("1/j", 0.4), ("1/j", 0.9), ("repeated across k", 0.7), ("rank 5", 0.999)]
)
def test_a_share(fit, spectrum, share):
    data = with_spectrum(SPECTRA[spectrum])
    model, variances = fit(data, share), dense_svd(data)[0]
    assert model.n_components == 1 + np.searchsorted(np.cumsum(variances), share * variances.sum())
    assert_promise(model, data)


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_an_outlier_that_makes_float32_drop_terms(convert):
    data = (np.random.default_rng(0).random((4000, 60)) < 0.3).astype("f4")
    data[0, 7] = 6000
    for k in (1, 5):
        assert_promise(streampca.fit(convert(data), k, solver="krylov"), data)


@pytest.mark.slow
def test_the_model_records_passes_and_true_residuals(tmp_path):
    data, labels = with_spectrum(1 / np.arange(1, 900), (1000, 900)), set()
    streampca.fit(
        data, 10, tmp_path / "model.zarr", solver="krylov", progress=lambda label, *_: labels.add(label)
    )
    model = streampca.load(tmp_path / "model.zarr")
    assert (model.solver, model.passes) == ("krylov", len(labels))
    variances = model.explained_variance
    residuals = model.components @ np.cov(data, rowvar=False) - variances[:, None] * model.components
    assert model.residuals == pytest.approx(np.linalg.norm(residuals, axis=1) / variances, abs=3e-6)
    assert model.residuals.max() > 1e-5


@pytest.mark.parametrize("solver", ["krylov over columns"], indirect=True)
@pytest.mark.parametrize("has_room", [True, False])
def test_the_check_in_float64_gives_the_components_too(fit, has_room, monkeypatch):
    if not has_room:
        monkeypatch.setattr("streampca.solvers.krylov.search.loadings_cost", lambda *_: Cost(per_row=2**60))
    data = with_spectrum(SPECTRA["1/j"])
    labels = set()
    model = fit(data, 8, progress=lambda label, *_: labels.add(label))
    assert_promise(model, data)
    assert ("Projecting" in labels) != has_room


def test_non_convergence_is_an_error_with_a_remedy(tmp_path):
    source = write_npy(tmp_path, np.random.default_rng(0).random((400, 400)))
    options = ("-k", 5, "--solver", "krylov", "--max-passes", 4, "-o", tmp_path / "model.zarr")
    assert "in 4 passes" in (error := command("fit", source, *options, status=1).stderr)
    assert "Raise --max-passes" in error
    assert list(tmp_path.iterdir()) == [source]


def test_auto_hands_a_slow_search_to_an_exact_solver(tune):
    tune(preferred_solver="block Krylov", eigenvector_time=0)
    data = np.random.default_rng(0).random((500, 400))
    assert streampca.plan(data, 5).solver == "krylov"
    assert_promise(model := streampca.fit(data, 5), data)
    assert model.solver == "covariance"


def test_chunks_are_decoded_once_where_memory_allows(small_parts, tmp_path, monkeypatch, tune):
    data = with_spectrum(SPECTRA["1/j"])
    source, decoded, decode = write_zarr(tmp_path, data, chunks=(50, 240)), [], zarr_chunks.Encoding.decode
    monkeypatch.setattr(zarr_chunks.Encoding, "decode", lambda *both: decoded.append(1) or decode(*both))
    kept = streampca.fit(source, 3, solver="krylov")
    assert len(decoded) == 6
    tune(kept_growth=10**12)
    assert streampca.fit(source, 3, solver="krylov").id == kept.id
    assert len(decoded) == 6 * (1 + kept.passes)
