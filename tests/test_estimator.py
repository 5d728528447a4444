"""`streampca.PCA` against scikit-learn's, and models that go elsewhere."""

import pickle

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from support import assert_promise, correlated, write_npy, write_parquet

import streampca
from streampca import PCA, IncrementalPCA, InputError

DATA = correlated(300, 12)
ATTRIBUTES = [
    *("components_", "mean_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
    *("noise_variance_", "n_components_", "n_samples_", "n_features_in_"),
]


def assert_same(ours, theirs):
    for name in ATTRIBUTES:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)


@pytest.mark.parametrize("estimator", [PCA(), PCA(1, whiten=True), IncrementalPCA()], ids=repr)
def test_scikit_learns_own_checks(estimator):
    if estimator.n_components:  # fit, then partial_fit, needs all components or IncrementalPCA
        estimator = IncrementalPCA(**estimator.get_params())
    estimator_checks.check_estimator(estimator)
    for name in (
        "dataframe_column_names_consistency",
        "set_output_transform_pandas",
        "transformer_get_feature_names_out",
    ):
        getattr(estimator_checks, f"check_{name}")("PCA", estimator)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "k"),
    [
        ((300, 12), 4),
        ((300, 12), None),
        ((300, 12), 0.8),
        ((300, 12), "mle"),
        ((20, 50), 5),
        ((9000, 300), 7),
    ],
)
def test_it_is_the_full_solver_with_its_signs(shape, k, whiten):
    data = correlated(*shape)
    ours, theirs = PCA(k, whiten=whiten), decomposition.PCA(k, whiten=whiten, svd_solver="full")
    assert_allclose(ours.fit_transform(data), scores := theirs.fit_transform(data), atol=1e-8)
    assert_same(ours, theirs)
    assert_allclose(ours.transform(data[:1]), scores[:1], atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-8)
    theirs.whiten = False  # with it, scikit-learn's covariance is not the data's
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-6)
    assert_allclose(
        ours.score_samples(data), multivariate_normal(ours.mean_, ours.get_covariance()).logpdf(data)
    )
    assert ours.score(data) == pytest.approx(theirs.score(data))


@pytest.mark.parametrize("name", ["full", "covariance_eigh", "arpack", "randomized", "tsqr", "qr", "krylov"])
def test_every_solver_name_keeps_the_promise(name):
    data = (DATA + 1e4).astype("f4")
    pca = PCA(3, svd_solver=name, random_state=0, iterated_power=2, copy=False).fit(data)
    assert_promise(pca.model_, data)
    assert pca.transform(data).dtype == "f4"
    assert PCA(3).fit_transform(csr_matrix(DATA.astype("u1"))).dtype == "f8"


@settings(max_examples=25)
@given(
    cuts=st.lists(st.integers(1, 899), unique=True, max_size=30),
    looks=st.booleans(),
    width=st.sampled_from([5, 400]),
)
def test_partial_fit_is_one_fit(cuts, looks, width):
    data, pca = correlated(900, width, offset=1e5), PCA(3)
    for rows in np.split(data, sorted(cuts)):
        pca.partial_fit(batch := rows.copy())
        batch[:] = 0
        if looks and pca.n_samples_seen_ > 600:
            pca = pickle.loads(pickle.dumps(pca))
            assert pca.n_samples_ == pca.n_samples_seen_
    assert_promise(pca.model_, data)


def test_partial_fit_after_fit_is_exact_or_refused(tmp_path):
    for pca in (PCA(), IncrementalPCA(3, batch_size=10)):
        pca.fit(DATA[:100]).partial_fit(write_npy(tmp_path, DATA[100:200])).partial_fit(
            da.from_array(DATA[200:])
        )
        assert_promise(pca.model_, DATA)
    with pytest.raises(InputError, match="too few components"):
        PCA(3).fit(DATA).partial_fit(DATA)


def test_a_refused_batch_changes_nothing():
    pca = PCA(3).partial_fit(DATA[:100])
    with pytest.raises(ValueError, match="NaN"):
        pca.partial_fit(np.full((5, 12), np.nan))
    assert_promise(pca.partial_fit(DATA[100:]).model_, DATA)
    with pytest.raises(ValueError, match="NaN"):
        pca.fit(np.where(np.arange(12) == 3, np.nan, DATA))
    with pytest.raises(NotFittedError):
        pca.transform(DATA)


def test_paths_and_dask_arrays(tmp_path):
    expected = decomposition.PCA(3, svd_solver="full").fit(DATA)
    for source in (write_npy(tmp_path, DATA), str(write_parquet(tmp_path, DATA)), da.from_array(DATA, 70)):
        scores = (pca := PCA(3, memory="1GB")).fit_transform(source)
        assert_same(pca, expected)
        assert isinstance(scores, type(source) if isinstance(source, da.Array) else np.ndarray)
        assert_allclose(pca.inverse_transform(scores), expected.inverse_transform(expected.transform(DATA)))
    assert pca.score(source) == pytest.approx(expected.score(DATA))


def test_edited_attributes_take_effect():
    pca, many = PCA(3).fit(DATA), np.tile(DATA, (30, 1))
    expected = pca.transform(many)[:, :2] * [-1, 1]
    pca.components_[0] *= -1
    pca.components_ = pca.components_[:2]
    assert_allclose(pca.transform(many), expected)
    assert_allclose(pca.transform(many[:1]), expected[:1])


def test_pipelines_and_frames():
    frame = pd.DataFrame(DATA).add_prefix("f")
    pipeline = make_pipeline(PCA().set_output(transform="pandas"), LinearRegression())
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 12]}).fit(frame, DATA.sum(axis=1))
    assert search.best_params_ == {"pca__n_components": 12}
    assert list(search.best_estimator_[0].transform(frame).columns[:2]) == ["pca0", "pca1"]


@pytest.mark.parametrize(
    "options", [{}, {"whiten": True}, {"standardize": True, "center": False}, {"weights": np.arange(1, 13)}]
)
def test_models_go_elsewhere(options):
    frame = pd.DataFrame(DATA).add_prefix("f")
    model = streampca.fit(frame, 4, **options)
    (matrix, offset), exported = model.affine(), pickle.loads(pickle.dumps(model.to_sklearn()))
    assert b"streampca" not in pickle.dumps(exported)
    assert_allclose(DATA @ matrix.T + offset, scores := model.transform(DATA), atol=1e-12)
    assert_allclose(exported.transform(frame), scores, atol=1e-12)
    assert_allclose(exported.inverse_transform(scores), model.inverse_transform(scores))
    assert "4 components" in model._repr_html_()


def test_a_masked_model_has_an_affine_map_only():
    model = streampca.fit(data := np.where(np.arange(12) == 3, np.nan, DATA), 2)
    matrix, offset = model.affine()
    assert_allclose(np.nan_to_num(data) @ matrix.T + offset, model.transform(data))
    with pytest.raises(InputError, match="affine"):
        model.to_sklearn()


@pytest.mark.parametrize("offset", [30.4, 300.4, 2964.4])
def test_repeated_values_far_from_zero(offset):
    data = (np.random.default_rng(86).random((400_000, 2)) < 0.5) + offset
    assert_promise(PCA(1).fit(data).model_, data)


def test_files_are_matched_by_name_and_masks_hold(tmp_path):
    frame = pd.DataFrame(DATA).add_prefix("f")
    frame.iloc[:, ::-1].to_parquet(path := tmp_path / "reversed.parquet")
    for pca in (PCA(2).fit(frame), IncrementalPCA(2).fit(frame)):
        assert_allclose(pca.transform(path), pca.transform(frame), atol=1e-12)
    pca = PCA(2).fit(path := write_npy(tmp_path, np.where(np.arange(12) == 3, np.nan, DATA)))
    assert_allclose(pca.transform(DATA), pca.transform(path))


def test_anndata_is_an_input():
    data = correlated(60, 5)
    cells = anndata.AnnData(csr_matrix(data))
    assert_allclose(PCA(3).fit_transform(cells), decomposition.PCA(3).fit_transform(data), atol=1e-9)
    assert PCA(3).fit(cells).score(cells) == pytest.approx(decomposition.PCA(3).fit(data).score(data))


@pytest.mark.parametrize("data", [correlated(10, 30), correlated(180, 6)[:, [*range(6), 0]], np.ones((5, 3))])
def test_the_likelihood_of_degenerate_data_is_a_number(data):
    assert np.isfinite(streampca.PCA().fit(data).score(data))
