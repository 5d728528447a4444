"""Training with PyTorch, and using the result like any model."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from support import INPUTS, command, correlated, dense_svd, peak, read, real_file, require, write_npy

import streampca
from streampca import InputError
from streampca.core.resources import WorkDirs
from streampca.passes.options import RunOptions, open_passes
from streampca.passes.planner import Cost
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions
from streampca.training.shuffling import shuffled_batches


@pytest.fixture
def torch():
    require(find_spec("torch"), "PyTorch")


def helix(n_samples=3000):
    turn = np.random.default_rng(0).uniform(0, 5, (n_samples, 1))
    return 1000 + np.hstack([np.cos(turn), np.sin(turn), np.cos(2 * turn), turn / 4, 0 * turn, turn * np.nan])


@pytest.mark.slow
def test_a_curve_takes_one_nonlinear_score(torch, tmp_path):
    source, stored, codes = write_npy(tmp_path, data := helix()), tmp_path / "model", tmp_path / "codes"
    assert (
        "5→32→16→1→16→32→5"
        in command("autoencoder", source, "-k", 1, "--hidden", "32,16", "--epochs", 150, "-o", stored).stdout
    )
    error = json.loads(command("evaluate", stored, source, "--json").stdout)["mean_squared_error"]
    assert error < streampca.evaluate(streampca.fit(data, 1), data).mean_squared_error / 5
    model = streampca.load(stored)
    assert error / 5 < model.held_out_error < 5 * error
    streampca.encode(stored, source, codes)
    streampca.decode(codes, tmp_path / "restored")
    assert np.nanmean((read(tmp_path / "restored", "data") - data) ** 2) == pytest.approx(error)
    assert_allclose(model.transform(data), read(codes, "scores"), atol=1e-9)
    assert streampca.verify(codes).model_id == model.id
    assert "Network" in command("info", codes).stdout
    page = streampca.report(streampca.fit(data, 1), source, tmp_path / "page.html", compare=stored).path
    assert "Autoencoder, k = 1" in page.read_text()

    # By hand, as docs/stores.md says.
    group = xr.open_zarr(stored, consolidated=False)
    values = ((data - group["mean"].values) / group.attrs["settings"]["spread"])[:, :5]
    for at in range(3):
        values = (values.clip(0) if at else values) @ group[f"weights_{at}"].values + group[
            f"biases_{at}"
        ].values
    assert_allclose(values, read(codes, "scores"), atol=1e-9)


@pytest.mark.slow
def test_a_linear_network_finds_the_principal_subspace(torch):
    data = correlated(20_000, 12, deviations=np.r_[4, 3, 2, np.full(9, 0.5)])
    model = streampca.autoencoder(data, 3, hidden=())
    directions = model.inverse_transform(np.eye(3)) - model.inverse_transform(np.zeros((1, 3)))
    assert np.degrees(subspace_angles(directions.T, dense_svd(data)[1][:3].T)).max() < 0.5


def test_a_seed_decides_the_result(torch):
    ids = [
        streampca.autoencoder(helix(300), 2, epochs=3, seed=seed, standardize=True).id for seed in (1, 1, 2)
    ]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("form", ["npy", "zarr 3", "csv", "dask", "npz compressed"])
def test_batches_mix_sorted_rows_and_hold_each_once(form, small_parts, tmp_path):
    data = np.arange(4000.0)[:, None] * [1, 2] + 0.5
    with open_passes(
        open_source(INPUTS[form](tmp_path, data), ReadOptions()), WorkDirs(), RunOptions()
    ) as passes:
        batches = shuffled_batches(
            passes, Cost(0), lambda _, tile: tile.copy(), 640, 100, np.random.default_rng(0)
        )
        rows = [next(batches)[:, 0]]
        while sum(map(len, rows)) < 4000:
            rows.append(next(batches)[:, 0])
    assert_array_equal(np.sort(np.concatenate(rows)), data[:, 0])
    assert min(map(np.std, rows)) > 0.6 * data[:, 0].std()


@pytest.mark.slow
def test_training_stays_under_the_budget(torch, tmp_path):
    source = write_npy(tmp_path, np.tile(correlated(10_000, 200).astype("f4"), (60, 1)))  # 480MB
    assert (
        peak("autoencoder", source, "-k", 2, "--epochs", 0.3, "-o", tmp_path / "m", "--memory", "600MB")
        < 600e6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0.5}, "needs a count"),
        ({"hidden": "a"}, "--hidden"),
        ({"n_components": 9}, "k up to 5"),
    ],
)
def test_bad_options(torch, options, message):
    with pytest.raises(InputError, match=message):
        streampca.autoencoder(helix(), **{"n_components": 1} | options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="autoencoder extra"):
        streampca.autoencoder(helix(), 1)


@pytest.mark.slow
def test_the_mnist_study(torch, tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "mnist"
    lines = subprocess.check_output(
        [sys.executable, script, real_file("mnist.npz"), "-o", tmp_path], text=True
    )
    *_, error, _, _, _, _, _, accuracy = lines.splitlines()[-1].replace(",", "").split()
    assert float(error) <= 0.042
    assert float(accuracy) >= 0.70
    assert "PCA at k = 2: mean squared error 0.0557" in lines
    assert len(list(tmp_path.glob("*.png"))) == 5
