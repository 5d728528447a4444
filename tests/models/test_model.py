import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_promise, correlated, read, write_npy

import streampca
from streampca import InputError

pytestmark = pytest.mark.quick_cases(6)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("whiten", [True, False])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_decoding_undoes_every_option(center, standardize, whiten, dtype, small_parts, tmp_path):
    data = (correlated(200, 6) * [1, 10, 100, 1, 0.1, 5]).astype(dtype).T
    options = {"center": center, "standardize": standardize, "whiten": whiten}
    streampca.fit(data, 6, tmp_path / "model.zarr", sample_axis=1, ddof=0, **options)
    streampca.encode(tmp_path / "model.zarr", data, tmp_path / "codes.zarr")
    streampca.decode(tmp_path / "codes.zarr", tmp_path / "restored.zarr")
    model, scores = streampca.load(tmp_path / "model.zarr"), read(tmp_path / "codes.zarr", "scores")
    for restored in (
        read(tmp_path / "restored.zarr", "data"),
        model.inverse_transform(model.transform(data)),
    ):
        assert restored.dtype == scores.dtype == dtype
        assert_allclose(restored, data, atol=1e-3 if dtype == "f4" else 1e-9)
    assert_allclose(np.mean(scores**2, axis=0), 1 if whiten else model.explained_variance, rtol=1e-5)


def test_new_data_are_centred_on_the_models_mean():
    data, other = correlated(100, 5), correlated(30, 5, seed=1) + 50
    model = streampca.fit(data, 3)
    assert_allclose(model.transform(other), (other - data.mean(axis=0)) @ model.components.T)
    error = model.inverse_transform(model.transform(other)) - other
    evaluation = streampca.evaluate(model, other)
    assert evaluation.mean_squared_error == pytest.approx(np.mean(error**2))
    assert evaluation.max_error == pytest.approx(np.abs(error).max())


@pytest.mark.parametrize(("offset", "decades", "unit"), [(1e4, 1, 1), (0, 6, 1), (0, 1, 1e-30), (0, 1, 1e30)])
def test_float32_scores_keep_their_digits(offset, decades, unit):
    data = (unit * correlated(2000, 8, deviations=np.logspace(0, -decades, 8), offset=offset)).astype("f4")
    model = streampca.fit(data, whiten=True)
    assert_allclose(model.transform(data), model.transform(data.astype("f8")), atol=1e-5)


@pytest.mark.parametrize("axis", [0, 2])
def test_dask_in_lazy_dask_out(axis):
    data, computed = np.moveaxis(correlated(90, 12).reshape(90, 3, 4), 0, axis), []
    model = streampca.fit(data, 5, sample_axis=axis)
    lazy = da.from_array(data, chunks=(2, 2, 3)).map_blocks(
        lambda block: computed.append(1) or block, meta=data
    )
    scores = model.transform(lazy)
    restored = model.inverse_transform(scores.rechunk((20, 2)))
    assert not computed
    assert_allclose(scores.compute(), model.transform(data))
    assert_allclose(restored.compute(), model.inverse_transform(model.transform(data)))


def test_shapes_at_transform(tmp_path):
    images = correlated(40, 12).reshape(40, 3, 4)
    model = streampca.fit(images, 2)
    assert_array_equal(model.transform(images.reshape(40, 12)), model.transform(images))
    assert model.transform(images[:0]).shape == (0, 2)
    with pytest.raises(InputError, match=r"12 features \(4 × 3\), but the model has 12 features \(3 × 4\)"):
        model.transform(images.reshape(40, 4, 3))
    with pytest.raises(InputError, match="has 11 features, but the model has 12"):
        streampca.encode(model, np.ones((5, 11)), tmp_path / "codes.zarr")
    with pytest.raises(InputError, match=r"\(5, 3\), but must be \(samples, 2\)"):
        model.inverse_transform(np.ones((5, 3)))
    with pytest.raises(InputError, match="complex"):
        model.transform(images + 1j)


@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "missing"), (-np.inf, "-inf"), (1e200, "1e.200, too large")]
)
def test_bad_cells_are_named_in_every_job(value, word, solver, small_parts, tmp_path):
    data = correlated(300, 4)
    data[:, 2] = 0  # its weight is 0, which must not hide the value
    model = streampca.fit(data, 1)
    data[211, 2] = value
    path = write_npy(tmp_path, data)
    jobs = [lambda: streampca.fit(path, 2, solver=solver), lambda: streampca.evaluate(model, path)]
    if not np.isfinite(value):
        jobs += [
            lambda: streampca.encode(model, path, tmp_path / "codes.zarr"),
            lambda: model.transform(data),
        ]
    for job in jobs:
        with pytest.raises(InputError, match=f"row 211, feature 2 is {word}"):
            job()


@pytest.mark.parametrize("missing", ["mean", "drop-rows"])
def test_missing_values(missing, solver, small_parts, tmp_path):
    data = correlated(400, 5)
    data[np.random.default_rng(0).random(data.shape) < 0.05] = np.nan
    data[100:220, 1] = np.nan
    complete = ~np.isnan(data).any(axis=1)
    mended = np.where(np.isnan(data), np.nanmean(data, axis=0), data)
    model = streampca.fit(data, 5, tmp_path / "model.zarr", solver=solver, missing=missing, workers=4)
    assert_promise(model, mended if missing == "mean" else data[complete])

    streampca.encode(tmp_path / "model.zarr", data, tmp_path / "codes.zarr")
    streampca.decode(tmp_path / "codes.zarr", tmp_path / "restored.zarr")
    expected = mended if missing == "mean" else np.where(complete[:, None], data, np.nan)
    assert_allclose(read(tmp_path / "restored.zarr", "data"), expected)
    assert streampca.evaluate(model, data).max_error < 1e-9

    data[399, 4] = np.inf
    with pytest.raises(InputError, match="row 399, feature 4 is inf"):
        streampca.fit(data, 2, missing=missing)


def test_dask_arrays_of_unknown_or_no_length():
    data = correlated(40, 4)
    model, lazy = streampca.fit(data), da.from_array(data, chunks=(9, 4))
    chosen = data[:, 0] > np.median(data[:, 0])
    restored = model.inverse_transform(model.transform(lazy[da.from_array(chosen, chunks=9)]))
    assert_allclose(restored.compute(), data[chosen])
    assert model.transform(lazy[:0]).compute().shape == (0, 4)
