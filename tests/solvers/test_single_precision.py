"""float32 products, on data chosen to make their rounding errors add up."""

import numpy as np
import pytest
from support import assert_promise, correlated, dense_svd

import streampca
from streampca.solvers import covariance
from streampca.solvers.options import FitOptions
from streampca.solvers.single import single_errors
from streampca.stats.scatter import ScatterAccumulator

pytestmark = pytest.mark.quick_cases(2)

SHAPE = (40_000, 64)


def awkward(kind, seed=0, shape=SHAPE):
    random = np.random.default_rng(seed)
    data = correlated(*shape, seed)
    match kind:
        case "binary":
            data = 0.1 * (data > data.mean(axis=0) + 0.3)
        case "one-hot":
            data = np.eye(shape[1])[random.zipf(1.5, shape[0]) % shape[1]]
        case "sparse":
            data = 0.7 * (random.random(shape) < np.geomspace(0.2, 1e-3, shape[1]))
        case "twin features":
            data = np.repeat(data[:, : shape[1] // 16], 16, axis=1)
            data[::100] += 0.3 * random.standard_normal(data[::100].shape)
        case "repeated rows":
            data = np.repeat(data[: shape[0] // 500], 500, axis=0)
        case "one dominant direction":
            data += 30 * random.standard_normal((shape[0], 1))
        case "outlying row":
            data[shape[0] // 2] = -9999
        case "heavy tails":
            data *= random.standard_t(2, (shape[0], 1))
        case "sorted":
            data += np.linspace(0, 50, shape[0])[:, None]
        case "large offset":
            data += 1e4
        case "mixed scales":
            data *= np.logspace(-6, 6, shape[1])
        case "tiny":
            data *= 1e-25
        case "huge":
            data *= 1e25
        case "faint late feature":
            data[:, 7] *= 1e-28 * (np.arange(shape[0]) > shape[0] // 2)
    return data.astype(np.float32)


KINDS = [
    *("plain", "binary", "one-hot", "sparse", "twin features", "repeated rows", "one dominant direction"),
    *("outlying row", "heavy tails", "sorted", "large offset", "mixed scales", "tiny", "huge"),
    "faint late feature",
]


@pytest.fixture(autouse=True)
def _every_job_is_large(tune):
    tune(single_least_products=0, at_once_values=0)


def in_float32(data, tile_rows=2000):
    accumulator = ScatterAccumulator(data.shape[1], allow=lambda tile: 1e6)
    with np.errstate(all="ignore"):
        for start in range(0, len(data), tile_rows):
            accumulator.add(start, data[start : start + tile_rows])
    return accumulator.finish()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
def test_whatever_the_check_accepts_is_within_the_tolerance(kind, options):
    data = awkward(kind)
    scatter, exact = in_float32(data), dense_svd(data, **options)[0]
    for k in (1, 4, 16, 64):
        for tolerance in (2e-7, 1e-6, 1e-5):
            if spectrum := covariance.Covariance(single=True).solve(
                scatter, FitOptions(k, tolerance=tolerance, **options)
            ):
                assert spectrum.values / (len(data) - 1) == pytest.approx(exact[:k], rel=tolerance, abs=0)
    assert_promise(streampca.fit(data, 16, workers=2, **options), data, **options)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_ordinary_data_take_float32_in_one_pass(dtype):
    data = (2000 * awkward("plain")).astype(dtype)
    model = streampca.fit(data, 2, workers=2)
    error = np.abs(model.explained_variance / dense_svd(data)[0][:2] - 1).max()
    assert 1e-12 < error < 1e-7
    assert model.passes == 1


def test_a_steep_spectrum_is_foreseen_and_takes_one_pass():
    data = correlated(*SHAPE, deviations=np.logspace(0, -3, 64)).astype("f4")
    model = streampca.fit(data)
    assert_promise(model, data)
    assert model.passes == 1


@pytest.mark.parametrize("kind", ["binary", "sparse", "one-hot", "large offset", "repeated rows"])
def test_coarse_values_take_one_pass(kind):
    assert streampca.fit(awkward(kind), 8, workers=2).passes == 1


def test_a_misleading_start_costs_a_pass_not_accuracy(tune):
    tune(parts_per_thread=1)
    data = correlated(*SHAPE)
    data += np.maximum(0, np.linspace(-10, 30, SHAPE[0]))[:, None] * np.cos(np.arange(SHAPE[0]))[:, None]
    data = data.astype("f4")
    model = streampca.fit(data, 2, workers=1)
    assert_promise(model, data)
    assert (model.solver, model.passes) == ("covariance", 2)


@pytest.mark.parametrize("kind", ["repeated rows", "one dominant direction", "outlying row", "twin features"])
def test_the_estimate_covers_crowded_eigenvalues(kind):
    data = awkward(kind, shape=(12_000, 384))
    scatter = in_float32(data)
    exact = np.linalg.eigvalsh(np.cov(data, rowvar=False)) * (len(data) - 1)
    values, vectors = np.linalg.eigh(scatter.matrix)
    with np.errstate(over="ignore"):
        estimate = single_errors(values, vectors.T, np.sqrt(scatter.rounding))
    assert (np.abs(values - exact) <= estimate).all()


def test_nan_is_still_named():
    data = awkward("plain")
    data[30_001, 5] = np.nan
    with pytest.raises(streampca.InputError, match="row 30001, feature 5 is missing"):
        streampca.fit(data, 8)


@pytest.mark.parametrize("solver", ["auto", "qr"])
@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "?"])
def test_small_integers_multiply_exactly(dtype, solver):
    data = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 20, (30_000, 40)).astype(dtype)
    if dtype != "?":  # a sample of the rows misses these, whose squares add up to far more than 2²⁴
        data[1::2, 3], data[1::64, 4] = np.iinfo(dtype).max, np.iinfo(dtype).min
    found = streampca.fit(data, 5, solver=solver, workers=2).explained_variance
    assert found == pytest.approx(dense_svd(data)[0][:5], rel=1e-9 if dtype == ">i2" else 1e-13)


def test_a_pass_that_took_only_float64_is_not_repeated():
    data = awkward("mixed scales")
    model = streampca.fit(data, 40)
    assert_promise(model, data)
    assert (model.solver, model.passes) == ("qr", 2)
