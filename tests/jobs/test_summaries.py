"""Job arrays: summarize, then merge."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from support import assert_promise, command, correlated, write_npy, write_zarr

import streampca
from streampca import InputError

pytestmark = pytest.mark.usefixtures("small_parts")

DATA = correlated(600, 8, deviations=np.logspace(0, -8, 8), offset=1)


@pytest.fixture
def inputs(tmp_path):
    return [write_zarr(tmp_path, DATA[:400], chunks=(90, 5)), write_npy(tmp_path, DATA[400:])]


def shards(inputs, folder, count, name="part", **options):
    paths = [folder / f"{name}-{index}.zarr" for index in range(count)]
    for index, path in enumerate(paths):
        streampca.summarize(inputs, path, shard=f"{index}/{count}", **options)
    return paths


@pytest.mark.parametrize("count", [1, 3, 20])
def test_stored_parts_keep_the_promise_for_any_later_request(count, inputs, tmp_path):
    parts = shards(inputs, tmp_path, count)
    shutil.rmtree(inputs[0])
    inputs[1].unlink()
    for k, options in [(8, {}), (2, {"standardize": True}), (8, {"center": False, "ddof": 0})]:
        assert_promise(streampca.merge(tmp_path / "part-*", k, **options), DATA, **options)
    assert streampca.merge(parts, 3).id == streampca.merge(parts[::-1], 3).id
    assert xr.open_zarr(parts[-1], consolidated=False)["r"].shape == (8, 8)


@settings(max_examples=30)
@given(cuts=st.sets(st.integers(1, 599), max_size=5), seed=st.integers(0, 9))
def test_summaries_in_memory_merge_in_any_order(cuts, seed):
    pieces = np.split(DATA, sorted(cuts))
    summaries = [
        streampca.summarize(csr_array(piece) if at % 2 else piece) for at, piece in enumerate(pieces)
    ]
    first, *others = (summaries[at] for at in np.random.default_rng(seed).permutation(len(pieces)))
    for other in others:
        first = first.merge(other)
    assert_promise(streampca.fit(first, n_components=8), DATA)


def test_the_commands(inputs, outputs):
    for index in range(2):
        done = command(
            "summarize", *inputs, "--shard", f"{index}/2", "-o", outputs / f"part-{index}", "--json"
        )
    assert json.loads(done.stdout)["shards"] == ["1/2"]
    assert "shard 1/2" in command("info", outputs / "part-1").stdout
    merged = command("merge", outputs / "part-*", "-k", 8, "-o", outputs / "model", "--json")
    assert json.loads(merged.stdout)["rows"] == 600
    assert_promise(streampca.load(outputs / "model"), DATA)
    assert (
        "parts are missing: 0/2"
        in command("merge", outputs / "part-1", "-k", 1, "-o", outputs / "m", status=2).stderr
    )


def test_parts_that_do_not_add_up_are_named(inputs, tmp_path):
    parts = shards(inputs, tmp_path, 4)
    shutil.copytree(parts[1], tmp_path / "again.zarr")
    halves = shards(inputs, tmp_path, 2, "half")
    whole, copy, narrow, lenient = (
        tmp_path / f"{name}.zarr" for name in ("whole", "copy", "narrow", "lenient")
    )
    streampca.summarize(inputs[1], whole)
    streampca.summarize(write_zarr(tmp_path, DATA[400:], "copied.zarr"), copy)
    streampca.summarize(DATA[:, :5], narrow)
    streampca.summarize(DATA + 1, lenient, missing="drop-rows")
    for given_parts, message in [
        (parts[:1] + parts[3:], "2 of the 4 parts are missing: 1/4, 2/4"),
        ([*parts, tmp_path / "again.zarr"], "part-1.zarr and .*again.zarr are both shard 1/4"),
        ([whole, whole], "whole.zarr and .*whole.zarr both hold rows 0 to 199"),
        ([*parts, whole], r"both hold rows \d+ to \d+ of .*data.npy"),
        ([whole, copy], "both hold rows 0 to 199 of .*copied.zarr, which .*data.npy holds too"),
        ([parts[0], halves[1]], "part-0.zarr and .*half-1.zarr are shards of different job arrays"),
        ([whole, narrow], "narrow.zarr does not go with .*whole.zarr: it has 5 features"),
        ([whole, lenient], "--missing drop-rows"),
    ]:
        with pytest.raises(InputError, match=message):
            streampca.merge(given_parts, 2, tmp_path / "model.zarr")
    assert not (tmp_path / "model.zarr").exists()
    with pytest.raises(InputError, match="both hold rows"):
        streampca.summarize(DATA).merge(streampca.summarize(DATA))


def test_an_input_that_changes_during_the_job_array(inputs, tmp_path):
    first = streampca.summarize(inputs, shard=(0, 2))
    write_npy(tmp_path, DATA[400:] + 1)
    with pytest.raises(InputError, match="an input changed between them"):
        first.merge(streampca.summarize(inputs, shard=(1, 2)))


def test_incomplete_rows_can_be_dropped(tmp_path):
    data = DATA.copy()
    data[:250, 2] = np.nan
    assert_promise(
        streampca.merge(shards(write_npy(tmp_path, data), tmp_path, 3, missing="drop-rows"), 8), DATA[250:]
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones((3, 10**5)), {}, "features × features .* Or use fit"),
        (DATA, {"shard": "2/2"}, "I from 0"),
        (DATA, {"missing": "mean"}, "Use drop-rows, or fit"),
    ],
)
def test_refusals_give_the_alternative(data, options, message):
    with pytest.raises(InputError, match=message):
        streampca.summarize(data, **options)


def test_a_summary_serves_no_tighter_tolerance_than_its_own():
    with pytest.raises(InputError, match="summarized for 1e-06"):
        streampca.fit(streampca.summarize(DATA), 1, tolerance=1e-9)


def test_a_file_and_its_concatenation_with_another_are_refused(tmp_path):
    data = correlated(100, 4)
    for name, rows in (("first", data[:40]), ("all", data)):
        np.save(tmp_path / f"{name}.npy", rows)
        streampca.summarize(tmp_path / f"{name}.npy", tmp_path / "parts" / name)
    with pytest.raises(streampca.InputError, match="both hold rows 0 to 15"):
        streampca.merge(tmp_path / "parts" / "*", 2)
    with pytest.raises(streampca.InputError, match=r"For the summaries in it, pass '.*parts/\*'"):
        streampca.merge(tmp_path / "parts", 2)
