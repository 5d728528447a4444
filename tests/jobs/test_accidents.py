"""Ordinary accidents around a job give the right result or an error, and never a wrong result."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import assert_promise, command, correlated, once, write_npy

import streampca
from streampca import InputError

DATA = correlated(180, 6)


@pytest.mark.parametrize("change", ["rename", "write in place"])
@pytest.mark.parametrize(
    "job", ["fit", "fit in memory", "summarize", "encode", "compress", "evaluate", "report"]
)
def test_an_input_that_changes_during_a_job_is_an_error(job, change, tmp_path):
    source, model, output = write_npy(tmp_path, DATA), streampca.fit(DATA, 2), tmp_path / "output"
    other = write_npy(tmp_path, 15 * DATA, "other.npy")
    changes = {"rename": lambda: other.rename(source), "write in place": lambda: np.save(source, 15 * DATA)}
    run = {
        "fit": lambda **options: streampca.fit(source, 2, output, **options),
        "fit in memory": lambda **options: streampca.fit(source, 2, **options),
        "summarize": lambda **options: streampca.summarize(source, output, **options),
        "encode": lambda **options: streampca.encode(model, source, output, **options),
        "compress": lambda **options: streampca.compress(source, output, max_error=0.1, **options),
        "evaluate": lambda **options: streampca.evaluate(model, source, **options),
        "report": lambda **options: streampca.report(model, source, output, **options),
    }[job]
    with pytest.raises(InputError, match="changed while it was read"):
        run(progress=once(changes[change]))
    assert not output.exists()


def test_a_file_that_is_replaced_while_later_ones_are_opened_is_an_error(tmp_path):
    source = write_npy(tmp_path, DATA)

    class SlowToOpen:
        def __array__(self, *arguments, **options):
            write_npy(tmp_path, np.c_[DATA, DATA], "wider.npy").rename(source)
            return DATA

    with pytest.raises(InputError, match="changed while it was read"):
        streampca.fit([source, SlowToOpen()], 2)


def test_inputs_that_share_times_are_refused(tmp_path):
    for day in range(2):
        times = pd.date_range(f"2020-01-0{1 + day}", periods=60)
        rows = xr.DataArray(DATA[60 * day : 60 * day + 60], {"time": times}, ("time", "x"), "value")
        rows.to_netcdf(tmp_path / f"{day}.nc")
    with pytest.raises(InputError, match=r"has other values than row .* which has the same key"):
        streampca.update(tmp_path / "state", tmp_path / "*.nc", 2)
    model, codes = streampca.fit(tmp_path / "0.nc", 2), tmp_path / "codes"
    with pytest.raises(InputError, match="share 59 of their times"):
        streampca.evaluate(model, tmp_path / "*.nc")
    with pytest.raises(InputError, match="share 59 of their times"):
        streampca.encode(model, tmp_path / "*.nc", codes)
    streampca.encode(model, tmp_path / "0.nc", codes)
    with pytest.raises(InputError, match="has 59 of the times"):
        streampca.encode(model, tmp_path / "1.nc", codes, append=True)
    assert streampca.verify(codes).rows == 60


def test_sample_weights_that_change_during_a_fit_are_an_error(tmp_path):
    weights = write_npy(tmp_path, np.ones(len(DATA)))
    with pytest.raises(InputError, match="changed while it was read"):
        streampca.fit(
            DATA, 2, sample_weights=weights, progress=once(lambda: np.save(weights, 2 + DATA[:, 0] ** 2))
        )


def test_misspelt_keywords_and_impossible_counts_are_errors(tmp_path):
    model = streampca.fit(DATA, 2, tmp_path / "model")
    with pytest.raises(TypeError, match="memroy"):
        streampca.report(model, output=tmp_path / "report.html", memroy="1GB")
    with pytest.raises(TypeError, match="memroy"):
        streampca.verify(tmp_path / "model", memroy="1GB")
    for count in (0, -1, 0.5):
        with pytest.raises(InputError, match="can't keep"):
            model.truncated(count)


@pytest.mark.parametrize("index", [0, 10**12 - 1])
def test_one_shard_of_very_many_is_refused_at_once(index, tmp_path):
    streampca.summarize(write_npy(tmp_path, DATA), tmp_path / "part", shard=(index, 10**12))
    done = command("merge", tmp_path / "part", "-k", 2, "-o", tmp_path / "model", status=2, timeout=60)
    assert "999999999999 of the 1000000000000 parts are missing" in done.stderr


def test_a_shard_that_is_submitted_again_with_another_count_spoils_no_model(tmp_path):
    source = write_npy(tmp_path, DATA)
    parts = [tmp_path / f"part-{index}" for index in range(3)]
    for index, part in enumerate(parts):
        streampca.summarize(source, part, shard=(index, 3))
    with pytest.raises(InputError, match="--shard"):
        streampca.summarize(source, parts[2], shard=(2, 1), overwrite=True)
    assert_promise(streampca.merge(parts, 2), DATA)
    streampca.summarize(source, parts[0], shard=(0, 1), overwrite=True)
    with pytest.raises(InputError, match="both hold rows"):
        streampca.merge(parts, 2)
