"""Masked features, empty rows and weights, through every solver."""

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from support import correlated, dense_svd, read, write_npy, write_zarr

import streampca
from streampca import InputError

pytestmark = [pytest.mark.quick_cases(5), pytest.mark.usefixtures("small_parts")]

LAND = [0, 3, 4, 17]


def with_holes(empty_rows=(), shape=(90, 20)):
    data = correlated(*shape)
    data[:, LAND] = data[list(empty_rows)] = np.nan
    return data


def present(data):
    return np.delete(data, LAND, axis=1)[~np.isnan(data).all(axis=1)]


def assert_same_fit(model, reference):
    assert_allclose(model.explained_variance, reference[0][: model.n_components], rtol=1e-6)
    assert_allclose(model.total_variance, reference[0].sum(), rtol=1e-6)
    found = model.components[:, ~np.isnan(model.mean)]
    assert_allclose(np.abs(np.sum(found * reference[1][: len(found)], axis=1)), 1, atol=1e-6)


@pytest.mark.parametrize("missing", ["error", "mean", "drop-rows"])
@pytest.mark.parametrize("empty_rows", [(), (50, 89), tuple(range(12))])
def test_masked_features_and_empty_rows_are_left_out(fit, missing, empty_rows):
    data = with_holes(empty_rows)
    model = fit(data, 4, missing=missing, workers=3)
    assert_same_fit(model, dense_svd(present(data)))
    assert model.n_samples == 90 - len(empty_rows)
    assert_array_equal(np.flatnonzero(np.isnan(model.components).any(axis=0)), LAND)
    assert_array_equal(np.isnan(model.inverse_transform(model.transform(data))), np.isnan(data))


def test_a_mask_costs_no_pass():
    assert streampca.fit(with_holes([40]), 3).passes == 1
    assert streampca.fit(with_holes(), 3, solver="gram").passes == 2


def test_all_components_span_only_the_present_features(fit):
    model = fit(data := with_holes())
    assert model.n_components == 16
    assert_allclose(model.inverse_transform(model.transform(data)), data)
    with pytest.raises(InputError, match=r"k is 17.*16 features"):
        fit(data, 17)


def test_stores_keep_holes_in_place(tmp_path):
    source = write_zarr(tmp_path, data := with_holes([0, 44]), chunks=(16, 7))
    streampca.fit(source, None, tmp_path / "model.zarr")
    streampca.encode(tmp_path / "model.zarr", source, tmp_path / "codes.zarr")
    streampca.decode(tmp_path / "codes.zarr", tmp_path / "restored.zarr")
    assert_array_equal(np.flatnonzero(np.isnan(read(tmp_path / "codes.zarr", "scores")[:, 0])), [0, 44])
    assert_allclose(read(tmp_path / "restored.zarr", "data"), data)
    evaluation = streampca.evaluate(tmp_path / "model.zarr", source)
    assert (evaluation.n_samples, round(evaluation.max_error, 9)) == (88, 0)


def test_scattered_gaps_are_placed_and_counted(fit, tmp_path):
    model = fit(data := with_holes([5]), 3)
    data[[30, 31, 70], [9, 9, 2]] = np.nan
    message = "row 30, feature 9 is missing.*first of 3 gaps in 2 features"
    with pytest.raises(InputError, match=message):
        fit(data, 3)
    with pytest.raises(InputError, match=message):
        streampca.encode(model, data, tmp_path / "codes.zarr")


def test_a_feature_that_starts_late_is_no_mask(fit):
    data = with_holes()
    data[:20, 8] = np.nan
    with pytest.raises(InputError, match=r"row 0, feature 8 is missing.*first of 20 gaps"):
        fit(data, 3)
    assert_same_fit(fit(data, 3, missing="drop-rows"), dense_svd(present(data)[20:]))


def test_an_infinity_beside_a_mask_is_placed(fit):
    data = with_holes([5])
    data[6, 9] = np.inf
    with pytest.raises(InputError, match="row 6, feature 9 is inf"):
        fit(data, 3)


@pytest.mark.parametrize("missing", ["error", "mean", "drop-rows"])
def test_data_without_a_value(missing):
    with pytest.raises(InputError, match="0 rows"):
        streampca.fit(np.full((30, 4), np.nan), 1, missing=missing)


def test_summaries_and_updates_agree_on_the_mask(tmp_path):
    data = with_holes(range(30, 60))
    for day, rows in enumerate(np.split(data, 3)):
        streampca.summarize(write_npy(tmp_path, rows, f"{day}.npy"), tmp_path / f"part{day}.zarr")
        streampca.update(tmp_path / "state.zarr", tmp_path / "*.npy", 3, align=False)
    for model in (streampca.merge(tmp_path / "part*.zarr", 3), streampca.load(tmp_path / "state.zarr")):
        assert_same_fit(model, dense_svd(present(data)))
    data[:30, 9] = np.nan
    with pytest.raises(InputError, match="summary 0 lacks 1 features in every row, such as feature 9"):
        streampca.summarize(data[:30]).merge(streampca.summarize(data[30:]))
    first, second = (streampca.summarize(rows, missing="drop-rows") for rows in (data[:30], data[30:]))
    assert_same_fit(streampca.fit(first.merge(second), 3), dense_svd(present(data)[30:]))


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False, "whiten": True}])
def test_features_are_scaled_by_the_roots_of_their_weights(fit, options):
    data, weights = with_holes(), np.random.default_rng(0).random(20) * 50
    weights[[5, 6]], weights[LAND] = 0, np.nan
    rows = present(data) / (present(data).std(axis=0, ddof=1) if "standardize" in options else 1)
    model = fit(data, 14, weights=weights, **options)
    reference = dense_svd(rows * np.sqrt(np.delete(weights, LAND)), center=options.get("center", True))
    assert_allclose(model.explained_variance, reference[0][:14], rtol=1e-6)
    expected = data.copy()
    expected[:, [5, 6]] = model.mean[[5, 6]]
    assert_allclose(model.inverse_transform(model.transform(data)), expected, atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}, {"missing": "mean"}])
def test_sample_weights_count_as_repeats(fit, options):
    data, counts = with_holes([7]) + 1e4, np.random.default_rng(0).integers(0, 5, 90)
    counts[32:64] = 0
    if "missing" in options:
        data[[3, 80], 9] = np.nan
    model = fit(data, 4, sample_weights=counts, workers=3, **options)
    rows = present(np.repeat(data, counts, axis=0))
    rows = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)
    reference = dense_svd(rows, options.get("center", True), "standardize" in options)
    assert_same_fit(model, reference)
    assert model.total_weight == len(rows)
    assert_allclose(model.singular_values**2, reference[0][:4] * (len(rows) - 1), rtol=1e-6)


def test_sample_weights_of_any_size_with_ddof_0(fit):
    data, weights = correlated(200, 9), 10.0 ** np.random.default_rng(0).uniform(-14, -6, 200)
    expected = np.linalg.eigvalsh(np.cov(data.T, aweights=weights, ddof=0))[::-1]
    assert_allclose(fit(data, 4, sample_weights=weights, ddof=0).explained_variance, expected[:4], rtol=1e-6)
    with pytest.raises(InputError, match="--ddof 0"):
        fit(data, 4, sample_weights=weights)


def test_sample_weights_from_files_and_columns(tmp_path):
    data, weights = correlated(120, 5), np.random.default_rng(0).random(120) * 3
    expected = streampca.fit(data, 3, sample_weights=weights).explained_variance
    frame = pd.DataFrame(data, columns=list("abcde")).assign(w=weights)
    for name, rows in (("1", frame[:50]), ("2", frame[50:])):
        rows.to_parquet(tmp_path / f"{name}.parquet", row_group_size=20)
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        streampca.update(tmp_path / "state.zarr", tmp_path / "*.csv", 3, sample_weights="w")
    cube = xr.DataArray(data, dims=("time", "x"), coords={"w": ("time", weights)}, name="rain")
    cube.to_netcdf(tmp_path / "cube.nc")
    file = write_npy(tmp_path, weights)
    for part in range(3):
        streampca.summarize(
            tmp_path / "*.parquet", tmp_path / f"part{part}", shard=(part, 3), sample_weights="w"
        )
    models = [
        streampca.fit(tmp_path / "*.parquet", 3, sample_weights=str(file), exclude="w"),
        *(streampca.fit(each, 3, sample_weights="w") for each in (frame, cube, tmp_path / "cube.nc")),
        streampca.merge(tmp_path / "part*", 3),
        streampca.load(tmp_path / "state.zarr"),
    ]
    for model in models:
        assert_allclose(model.explained_variance, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "coslat"}, "needs a latitude"),
        ({"weights": np.ones(3)}, r"shape \(3,\), but the features have \(3, 3\)"),
        ({"weights": -np.ones((3, 3))}, "0 or more"),
        ({"weights": np.where(np.eye(3), np.nan, 1)}, "missing for some features"),
        ({"sample_weights": np.ones(19)}, "20 samples"),
        ({"sample_weights": np.where(np.arange(20) == 7, -1, 1)}, "row 7 has the weight -1"),
        ({"sample_weights": "typo.npy"}, "neither a file nor a column"),
    ],
)
def test_bad_weights(options, message):
    with pytest.raises(InputError, match=message):
        streampca.fit(correlated(20, 9).reshape(20, 3, 3), 2, **options)


def test_parts_and_updates_must_be_of_one_matrix_and_weighed_alike(tmp_path):
    cells = anndata.AnnData(data := correlated(40, 3), layers={"counts": data * 9})
    cells.obs["n"] = pd.array([1, 2] * 20, "Int64")
    cells.obs["age"] = pd.array([None, 0] * 20, "Int64")
    cells.write_h5ad(path := tmp_path / "cells.h5ad")
    parts = [
        streampca.summarize(path, shard=(0, 2), sample_weights="n"),
        streampca.summarize(path, shard=(1, 2)),
    ]
    with pytest.raises(InputError, match="different job arrays"):
        streampca.merge(parts, 2)
    with pytest.raises(InputError, match="of layers/counts and the other of X"):
        streampca.summarize(path).merge(streampca.summarize(path, var="counts"))
    streampca.update(tmp_path / "state", path, 2, sample_weights="n")
    assert streampca.load(tmp_path / "state").total_weight == 60
    with pytest.raises(InputError, match="with --sample-weights n"):
        streampca.update(tmp_path / "state", path, 2)
    streampca.encode(tmp_path / "state", path, tmp_path / "codes", id_column="age")
    assert list(read(tmp_path / "codes", "age")[:2]) == ["", "0"]


def test_labelled_weights_are_never_taken_out_of_order():
    frame = pd.DataFrame(correlated(20, 3), columns=list("abc"))
    weights = pd.Series([3.0, 2, 1], list("cba"))
    assert list(streampca.fit(frame, 2, weights=weights).weights) == [1, 2, 3]
    for options in ({"weights": weights.to_xarray()}, {"sample_weights": frame.a.abs()[::-1]}):
        with pytest.raises(InputError, match="another order"):
            streampca.fit(frame, 2, **options)
