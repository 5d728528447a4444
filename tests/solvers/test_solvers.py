"""The contract that every solver passes."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from support import assert_promise, correlated, dense_svd, write_zarr

import streampca
from streampca import InputError

pytestmark = pytest.mark.quick_cases(6)

# The samples × samples matrix of thousands of rows takes too long to test with.
TALL = pytest.mark.parametrize("solver", ["auto", "covariance", "qr", "krylov"], indirect=True)


@pytest.mark.quick_cases(2)
@settings(max_examples=30)
@given(
    shape=st.tuples(st.integers(2, 200), st.integers(1, 12))
    | st.tuples(st.integers(2, 12), st.integers(1, 60)),
    share=st.sampled_from([None, 0.3]),
    cuts=st.lists(st.integers(0, 200), max_size=4),
    decades=st.sampled_from([0, 2, 5, 8]),
    offset=st.sampled_from([0, 1, 1e6]),
    dtype=st.sampled_from(["f4", "f8"]),
    options=st.fixed_dictionaries(
        {"center": st.booleans(), "standardize": st.booleans(), "ddof": st.integers(0, 1)}
    ),
    workers=st.integers(1, 5),
    seed=st.integers(0, 99),
)
def test_any_partition_matches_the_svd(
    fit, small_parts, shape, share, cuts, decades, offset, dtype, options, workers, seed
):
    data = correlated(*shape, seed, np.logspace(0, -decades, shape[1]), offset).astype(dtype)
    model = fit(
        np.split(data, sorted(cuts)), share and int(1 + share * min(shape)), workers=workers, **options
    )
    assert_promise(model, data, **options)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"ddof": 0}])
def test_scores_are_uncorrelated_with_the_eigenvalues_as_variances(fit, solver, options):
    data = correlated(200 if solver == "gram" else 1000, 100)
    model = fit(data, 5, **options)
    assert_promise(model, data, **options)
    covariance = np.cov(model.transform(data), rowvar=False, ddof=model.ddof)
    assert_allclose(covariance, np.diag(model.explained_variance), atol=1e-6 if solver == "krylov" else 1e-11)


@pytest.mark.parametrize("k", [1, 7, 20])
@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"ddof": 0}, {"center": False}])
def test_kept_variance_and_reconstruction_error_make_the_total(fit, k, options):
    data = correlated(80, 20)
    model = fit(data, k, **options)
    residual = np.sum((model.inverse_transform(model.transform(data)) - data) ** 2) / (80 - model.ddof)
    total = np.sum((data - model.center * data.mean(axis=0)) ** 2) / (80 - model.ddof)
    assert model.explained_variance.sum() + residual == pytest.approx(total, rel=1e-7)
    evaluation = streampca.evaluate(model, data)
    assert (evaluation.residual_variance, evaluation.total_variance) == pytest.approx((residual, total))


@pytest.mark.parametrize("whiten", [False, True])
def test_agrees_with_scikit_learn_signs_included(fit, whiten):
    data = correlated(300, 15)
    model = fit(data, 6, whiten=whiten)
    peer = PCA(6, svd_solver="full", whiten=whiten).fit(data)
    for name in ("components", "mean", "explained_variance", "explained_variance_ratio", "singular_values"):
        assert_allclose(getattr(model, name), getattr(peer, f"{name}_"), atol=1e-10)
    assert_allclose(model.transform(data), peer.transform(data), atol=1e-10)


def test_two_float32_rows_with_a_large_offset(fit):
    model = fit(np.array([[10001, 10000], [10000, 10001]], "f4"), 2)
    assert model.explained_variance[0] == pytest.approx(1)
    assert model.explained_variance[1] == 0


@pytest.mark.parametrize("batches", [1, 333])
def test_tiny_spread_around_a_large_mean(fit, small_parts, batches):
    data = np.random.default_rng(0).normal([1e5, 2e5], [9e-6, 2e-6], (1000, 2))
    model = fit(np.array_split(data, batches), 2)
    assert_promise(model, data)
    assert_allclose(model.explained_variance, [8e-11, 4e-12], rtol=0.15)


@pytest.mark.parametrize("k", [3, 0.9])
@TALL
def test_a_million_equal_rows(fit, k):
    model = fit(np.tile(np.array([180, 220, 241], "f4"), (10**6, 1)), k)
    assert_array_equal(model.mean, [180, 220, 241])
    assert_array_equal(model.explained_variance, 0)
    assert_array_equal(model.explained_variance_ratio, 0)


@pytest.mark.parametrize("dtype", ["u1", "i2", "?", "f2", ">f4", ">f8", ">i4", "i8", "u8", "g"])
def test_any_real_dtype_gives_the_float64_result(fit, dtype):
    data = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 256, (300, 6)).astype(dtype)
    model = fit(data)
    assert_promise(model, data)
    assert_allclose(model.transform(data), model.transform(data.astype("f8")), atol=1e-4)


@pytest.mark.parametrize("shape", [(200, 9), (200, 80), (200, 150)])
def test_singular_values_down_to_1e_8(fit, solver, small_parts, shape):
    data = correlated(*shape, deviations=np.logspace(0, -8, shape[1]) * 1.0, offset=0)
    model = fit(data)
    assert_allclose(model.explained_variance, dense_svd(data)[0], rtol=1e-6)
    if solver in ("auto", "covariance", "qr"):
        assert (model.solver, model.passes) == ("qr", 1 if solver == "qr" else 2)


@pytest.mark.parametrize("solver", ["auto", "covariance", "qr"], indirect=True)
def test_well_conditioned_data_take_one_pass(fit, solver):
    data = correlated(500, 20)
    data[:, 3] = 0.1
    model = fit(data)
    assert (model.solver, model.passes) == ("qr" if solver == "qr" else "covariance", 1)
    assert_promise(model, data)


@pytest.mark.parametrize("change", ["huge rank one", "late variance", "drift"])
@pytest.mark.parametrize("order", [1, -1])
@TALL
def test_conditioning_that_changes_along_the_rows(fit, small_parts, change, order):
    data = correlated(6000, 10)
    if change == "huge rank one":
        data[4000:] += 1e7 * np.outer(np.sin(np.arange(2000)), np.arange(1, 11))
    elif change == "late variance":
        data[:4000, 5:] = 0.1
    else:
        data[4000:] += 1e7
    assert_promise(fit(data[::order], workers=1), data)


@pytest.mark.parametrize("option", ["whiten", "standardize"])
@pytest.mark.parametrize("defect", ["rank 3", "constant column"])
def test_degenerate_data_stay_finite(fit, option, defect):
    data = correlated(200, 10, deviations=[1, 2, 3] + [0 if defect == "rank 3" else 0.5] * 7)
    if defect == "constant column":
        data[:, 4] = 0.1
    model = fit(data, 10, **{option: True})
    scores, rank = model.transform(data), 3 if defect == "rank 3" else 9
    assert np.count_nonzero(model.explained_variance) == rank
    assert_allclose(model.inverse_transform(scores), data, atol=1e-9)
    if option == "whiten":
        assert_allclose(scores[:, :rank].var(axis=0, ddof=1), 1)
        assert_array_equal(scores[:, rank:], 0)


@pytest.mark.parametrize("chunks", [(120, 4), (60, 4), (7, 4), (1, 4), (120, 1), (50, 3), (119, 2), (13, 1)])
def test_signs_do_not_depend_on_chunking(fit, small_parts, tmp_path, chunks):
    data = np.random.default_rng(0).dirichlet(np.ones(4), 120)
    model = fit(write_zarr(tmp_path, data, chunks=chunks), 4)
    assert_allclose(model.components[:3], PCA(3, svd_solver="full").fit(data).components_, atol=1e-9)
    assert_allclose(model.components[3], 0.5)


def test_a_tie_for_the_largest_loading_goes_to_the_first_feature(fit):
    for seed in range(20):
        column = np.random.default_rng(seed).standard_normal(50)
        model = fit(np.stack([column + 0.1, 0.7 - column], axis=1), 1)
        assert_allclose(model.components, [[0.5**0.5, -(0.5**0.5)]])


def test_inputs_in_reverse_give_the_same_model_null_space_included(fit, small_parts):
    inputs = np.split(correlated(200, 8, deviations=[3, 2, 1, 0, 0, 0, 0, 0]), [1, 90, 90, 199])
    forward, backward = (fit(each) for each in (inputs, inputs[::-1]))
    assert_allclose(backward.components, forward.components, atol=1e-9)
    assert_allclose(backward.explained_variance, forward.explained_variance)


def test_the_same_call_gives_the_same_bits(fit, small_parts):
    data = correlated(150, 12)
    assert len({fit(data, 4, workers=4).id for _ in range(4)}) == 1


@pytest.mark.parametrize(("shape", "chunks"), [((10, 4), (5, 2)), ((4, 10), (2, 10))])
def test_small_dask_chunks(fit, shape, chunks):
    data = correlated(*shape)
    assert_promise(fit(da.from_array(data, chunks=chunks), 4), data)


def test_wide_enough_for_the_partial_eigensolver():
    data = correlated(1300, 1030)
    assert_promise(streampca.fit(data, 5, solver="covariance"), data)


@pytest.mark.parametrize(("share", "count"), [(0.5, 1), (0.95, 2), (0.99999, 3), (1.0, 3)])
def test_a_share_keeps_the_fewest_components_that_reach_it(fit, share, count):
    data = np.random.default_rng(0).normal(0, [10, 3, 0.1, 0], (100, 4))
    assert fit(data, share).n_components == count


@pytest.mark.parametrize("shape", [(30, 150), (130, 110)])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
@pytest.mark.parametrize("kind", ["offset", "rank 4", "steep", "mixed scales", "counts", "tiny", "huge"])
def test_a_few_components_of_many(fit, shape, options, kind):
    random = np.random.default_rng(0)
    rank = 4 if kind == "rank 4" else min(shape)
    deviations = 0.12 ** np.arange(rank) if kind == "steep" else np.arange(1, rank + 1) ** -0.5
    data = (random.standard_normal((shape[0], rank)) * deviations) @ random.standard_normal((rank, shape[1]))
    if kind == "offset":
        data[:, ::2] += 1e6
    elif kind == "mixed scales":
        data *= np.logspace(-6, 6, shape[1])
    elif kind == "counts":
        data = random.poisson(np.exp(data / 2 - 3) * (np.arange(shape[1]) % 7))
    elif kind in ("tiny", "huge"):
        data *= 1e-100 if kind == "tiny" else 1e100
    assert_promise(fit(data, 9, **options), data, **options)


@pytest.mark.parametrize("missing", ["mean", "drop-rows"])
def test_missing_values(fit, small_parts, missing):
    data = correlated(60, 90) * (np.random.default_rng(0).random((60, 90)) < 0.5)
    data[[3, 3, 40, 59], [0, 50, 7, 89]] = np.nan
    gaps = np.isnan(data)
    expected = (
        np.where(gaps, np.nanmean(data, axis=0), data) if missing == "mean" else data[~gaps.any(axis=1)]
    )
    assert_promise(fit(data, 5, missing=missing), expected)
    data[3] = 0
    data[59] = 0
    with pytest.raises(InputError, match="row 40, feature 7 is missing"):
        fit(data, 5)
    data[50, 80] = np.inf
    with pytest.raises(InputError, match="row 50, feature 80 is inf"):
        fit(data, 5, missing=missing)


def test_a_tolerance_beyond_float64_fails(fit):
    data = correlated(200, 5, deviations=np.logspace(0, -7, 5))
    with pytest.raises(streampca.AccuracyError, match="tolerance 1e-12"):
        fit(data, tolerance=1e-12)


@pytest.mark.parametrize(
    ("shape", "k", "message"),
    [
        ((0, 4), 1, r"shape \(0, 4\)"),
        ((5, 0), 1, r"shape \(5, 0\)"),
        ((1, 4), 1, "1 row .* 2 or more"),
        ((10, 4), 5, "k is 5, .* 10 samples and 4 features.* up to 4"),
        ((3, 8), 4, "k is 4, .* 3 samples and 8 features.* up to 3"),
        ((10,), 1, r"shape \(10,\)"),
    ],
)
def test_impossible_shapes_give_the_numbers(shape, k, message):
    with pytest.raises(InputError, match=message):
        streampca.fit(np.ones(shape), k)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("n_components", k) for k in (0, -1, 2.0, 0.0, np.nan, True, "2")),
        ("solver", "fast"),
        ("tolerance", 0),
        ("ddof", 2),
        ("missing", "zero"),
        ("sample_axis", 2),
        ("sample_axis", "time"),
        ("workers", 0),
        ("memory", "lots"),
        ("memory", "512"),
    ],
)
def test_bad_options_are_quoted(name, value):
    with pytest.raises(InputError, match=str(value)):
        streampca.fit(correlated(10, 3), **{name: value})


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="standardise"):
        streampca.fit(correlated(10, 3), standardise=True)
