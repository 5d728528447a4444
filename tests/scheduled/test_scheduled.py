"""Steps that a scheduler repeats: update, and encode with append."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import anndata
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.sparse import csr_array
from support import (
    COMMAND,
    assert_promise,
    command,
    correlated,
    files_in,
    read,
    read_anywhere,
    write_hdf5,
    write_npy,
    write_zarr,
)

import streampca
from streampca import InputError
from streampca.core.tuning import tuned
from streampca.readers import npy
from streampca.readers.zarr import chunks as zarr_chunks

pytestmark = [pytest.mark.quick_cases(3), pytest.mark.usefixtures("small_parts")]

DATA = correlated(900, 6)
MODEL = streampca.fit(DATA, 3)


@pytest.fixture(params=["update", "append", "append after encode"])
def step(request, tmp_path):
    """Runs the step on some inputs, and checks that its store then holds exactly the rows `expected`."""
    store = tmp_path / "store"

    def step(inputs, expected):
        if request.param == "update":
            rows = streampca.update(store, inputs, 3).rows
            assert_promise(streampca.load(store), expected)
        else:
            rows = streampca.encode(
                MODEL, inputs, store, append=request.param == "append" or store.exists()
            ).rows
            assert_allclose(read(store, "scores"), MODEL.transform(expected), atol=1e-5)
        return rows

    return step


@pytest.mark.slow
def test_thirty_days_with_replays_and_overlapping_runs(outputs, tmp_path):
    days, state, codes = np.split(DATA, 30), outputs / "state", outputs / "codes"
    statuses = []

    def nightly(_):
        try:
            streampca.update(state, tmp_path / "day-*.npy", 6)
            if isinstance(outputs, os.PathLike):
                streampca.encode(MODEL, tmp_path / "day-*.npy", codes, append=True)
        except streampca.BusyError as error:
            return error.exit_status
        return 0

    for number, rows in enumerate(days):
        write_npy(tmp_path, rows, f"day-{number}.npy")
        (tmp_path / f"day-{number - 3}.npy").unlink(missing_ok=True)
        if number % 5 == 4:
            with ThreadPoolExecutor(3) as pool:
                statuses += pool.map(nightly, range(3))
        for _ in range(1 + (number % 7 == 0)):
            assert nightly(None) == 0
    assert set(statuses) == {0, 75}
    assert_promise(streampca.load(state), DATA)
    assert streampca.info(state)["versions"] == list(range(1, 31))
    assert_promise(streampca.load(state / "versions" / "10"), DATA[:300])
    if isinstance(outputs, os.PathLike):
        assert_allclose(read(codes, "scores"), MODEL.transform(DATA), atol=1e-12)


def test_a_rerun_changes_nothing_and_opens_no_old_input(step, tmp_path, monkeypatch):
    inputs = [write_npy(tmp_path, rows, f"{at}.npy") for at, rows in enumerate(np.split(DATA, 3))]
    step(inputs[:2], DATA[:600])
    step(inputs[:2], DATA[:600])  # the first append after a plain encode makes the index
    before = files_in(tmp_path)
    assert step(inputs[:2], DATA[:600]) == 0
    assert files_in(tmp_path) == before
    opened, open_array = [], npy.open_array
    monkeypatch.setattr(npy, "open_array", lambda path, var: opened.append(path) or open_array(path, var))
    assert step(inputs, DATA) == 300
    assert opened == inputs[2:]


@pytest.mark.parametrize(
    "event", ["touched", "moved", "copied", "downloaded again", "converted", "in memory", "rotated"]
)
def test_an_input_is_never_counted_twice(step, event, tmp_path):
    first, new = DATA[:400].astype("f4"), write_npy(tmp_path, DATA[400:], "new.npy")
    old = write_npy(tmp_path, first)
    step(old, first)
    inputs = [old, new]
    if event == "touched":
        old.touch()
    elif event == "downloaded again":
        old.unlink()
        write_npy(tmp_path, first)
    elif event in ("moved", "rotated"):
        inputs[0] = old.rename(tmp_path / "elsewhere.npy")
        inputs[1] = new.rename(old) if event == "rotated" else new
    elif event == "copied":
        inputs += [shutil.copy(old, tmp_path / "copy.npy"), shutil.copy(new, tmp_path / "twin.npy")]
    else:
        inputs[0] = csr_array(first) if event == "in memory" else write_zarr(tmp_path, first.astype("f8"))
    expected = np.concatenate([first, DATA[400:]])
    assert step(inputs, expected) == 500
    assert step(inputs, expected) == 0


@pytest.mark.parametrize("change", ["one value", "one sign", "every value"])
def test_a_changed_input_is_named_and_nothing_is_published(step, change, tmp_path):
    data = DATA.copy()
    step(path := write_npy(tmp_path, data), DATA)
    before = files_in(tmp_path / "store")
    data[41] = {"one value": data[41] + np.eye(6)[3] / 10, "one sign": -data[41]}.get(change, 0)
    write_npy(tmp_path, 2 * DATA if change == "every value" else data)
    with pytest.raises(InputError, match=r"data\.npy (has changed|may hold rows that count already).*--sync"):
        step([write_npy(tmp_path, DATA + 1, "new.npy"), path], None)
    assert files_in(tmp_path / "store") == before


@pytest.mark.parametrize("form", ["npy", "hdf5", "zarr", "moved"])
def test_a_growing_array(step, form, tmp_path):
    array = zarr.create_array(tmp_path / "data.zarr", shape=(0, 6), chunks=(64, 4), dtype="f8")
    for start, stop in [(0, 30), (30, 31), (31, 256), (256, 700), (700, 900)]:
        array.append(DATA[start:stop])
        path = {
            "npy": lambda rows: write_npy(tmp_path, rows),
            "hdf5": lambda rows: write_hdf5(tmp_path, rows, chunks=(7, 6)),
            "zarr": lambda rows: tmp_path / "data.zarr",
            "moved": lambda rows: write_npy(tmp_path, rows, f"{len(rows)}.npy"),
        }[form](DATA[:stop])
        assert step(path, DATA[:stop]) == stop - start


def test_old_chunks_of_a_grown_store_are_not_read_unless_they_change(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path / "data.zarr", data=DATA[:805], chunks=(10, 6))
    streampca.update(tmp_path / "state", tmp_path / "data.zarr", 3)
    array.append(DATA[805:820])
    decoded, decode = [], zarr_chunks.Encoding.decode
    monkeypatch.setattr(
        zarr_chunks.Encoding,
        "decode",
        lambda self, data: decoded.append(tuple(self.shape)) or decode(self, data),
    )
    assert streampca.update(tmp_path / "state", tmp_path / "data.zarr", 3).rows == 15
    assert decoded.count((10, 6)) == 4
    array[401, 2] += 1e-9
    with pytest.raises(InputError, match=r"data\.zarr may hold rows that count already: 819 of its 820"):
        streampca.update(tmp_path / "state", tmp_path / "data.zarr", 3)


def test_a_name_counts_however_it_is_spelt_and_wherever_it_moves(step, tmp_path):
    (tmp_path / "folder").mkdir()
    step(path := write_npy(tmp_path, DATA[:500]), DATA[:500])
    moved = path.rename(tmp_path / "moved.npy")
    assert step(moved, DATA[:500]) == 0
    assert step(write_npy(tmp_path, DATA[500:]), DATA) == 400  # its old name is free
    np.save(moved, DATA[:500] + 1)
    (tmp_path / "link.npy").symlink_to(moved)
    for name in ("folder/../moved.npy", "link.npy"):
        with pytest.raises(InputError, match=f"{name} has changed"):
            step(tmp_path / name, None)


def test_a_partial_copy_with_other_rows_is_refused(step, tmp_path):
    step(write_npy(tmp_path, DATA), DATA)
    with pytest.raises(InputError, match=r"copy\.npy may hold rows that count already"):
        step(write_npy(tmp_path, np.concatenate([DATA[:100], DATA[100:] + 1]), "copy.npy"), None)


def test_inputs_that_are_blank_or_start_blank_all_count(step, tmp_path):
    inputs = [DATA[:100], np.zeros((50, 6)), np.pad(DATA[100:120], ((40, 0), (0, 0)))]
    inputs += [np.zeros((50, 6)), np.zeros((60, 6)), np.pad(DATA[120:140], ((40, 0), (0, 0)))]
    paths = [write_npy(tmp_path, rows, f"{at}.npy") for at, rows in enumerate(inputs)]
    step(paths[:3], np.concatenate(inputs[:3]))
    paths[1].touch()
    assert step(paths, np.concatenate(inputs)) == 170


def test_each_array_of_a_file_is_an_input(tmp_path):
    np.savez(path := tmp_path / "data.npz", **{"11": DATA[:450], "1": DATA[450:]})
    assert [streampca.update(tmp_path / "state", path, 3, var=var).rows for var in ("11", "1", "11")] == [
        450,
        450,
        0,
    ]
    assert_promise(streampca.merge([streampca.summarize(path, var=var) for var in ("11", "1")], 3), DATA)
    with pytest.raises(InputError, match="different job arrays"):
        streampca.summarize(path, var="11", shard="0/2").merge(
            streampca.summarize(path, var="1", shard="1/2")
        )


def test_prune_spares_what_others_wrote(tmp_path):
    for k in (1, 2):
        streampca.update(tmp_path / "state", DATA, k)
    (tmp_path / "state" / "versions" / "1" / "notes.txt").write_text("precious")
    with pytest.raises(InputError, match=r"did not write .*notes\.txt"):
        streampca.prune(tmp_path / "state", 1)
    assert streampca.info(tmp_path / "state")["versions"] == [1, 2]


def test_an_input_that_is_still_being_written(tmp_path):
    path = write_npy(tmp_path, DATA)

    def rewrite(label, done, total):
        if label == "Summarizing" and not done:
            write_npy(tmp_path, DATA + 1)

    with pytest.raises(InputError, match="changed while it was read"):
        streampca.update(tmp_path / "state", path, 3, progress=rewrite)
    assert not (tmp_path / "state").exists()


@settings(max_examples=20)
@given(cuts=st.sets(st.integers(1, 199), max_size=5), is_first_plain=st.booleans())
def test_appends_of_any_length_keep_names_and_rows_together(tmp_path_factory, cuts, is_first_plain):
    folder, cells = tmp_path_factory.mktemp("codes"), anndata.AnnData(DATA[:200])
    cells.obs_names = [f"cell {row}" for row in range(200)]
    with tuned(chunk_labels=32):
        for at, rows in enumerate(np.split(np.arange(200), sorted(cuts))):
            streampca.encode(MODEL, cells[rows].copy(), folder / "codes", append=at > 0 or not is_first_plain)
    scores = xr.open_zarr(folder / "codes", consolidated=False)["scores"]
    assert list(scores.indexes["sample"]) == list(cells.obs_names)
    assert_allclose(scores, MODEL.transform(DATA[:200]), atol=1e-12)
    streampca.decode(folder / "codes", folder / "restored")
    assert streampca.verify(folder / "restored").rows == 200
    streampca.encode(MODEL, DATA, folder / "codes", overwrite=True)


def test_append_refuses_another_model_and_another_kind_of_store(tmp_path):
    streampca.encode(MODEL, DATA[:100], tmp_path / "codes", append=True)
    with pytest.raises(InputError, match=f"scores of model {MODEL.id}.* Pass --keep-model"):
        streampca.encode(streampca.fit(DATA[:500], 3), DATA[100:], tmp_path / "codes", append=True)
    assert streampca.encode(tmp_path / "codes", DATA[100:], tmp_path / "codes", append=True).shape == (900, 3)
    streampca.update(tmp_path / "state", DATA, 2)
    for call, message in [
        (lambda: streampca.encode(MODEL, DATA, tmp_path / "state", append=True), "holds a state, not codes"),
        (lambda: streampca.update(tmp_path / "codes", DATA, 2), "holds codes, not a state"),
        (lambda: streampca.update(write_zarr(tmp_path, DATA), DATA, 2), "did not write"),
        (lambda: MODEL.save(tmp_path / "state", overwrite=True), "is a state"),
        (lambda: streampca.update(tmp_path / "state", DATA[:, :4], 2), "4 features"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_signs_follow_the_previous_version(tmp_path):
    random = np.random.default_rng(0)
    first, second = (
        np.outer(random.standard_normal(size), axis) for size, axis in ((50, [1, -0.9]), (500, [0.9, -1]))
    )
    streampca.update(tmp_path / "state", first, 1)
    streampca.update(tmp_path / "state", second, 1)
    assert_allclose(
        streampca.load(tmp_path / "state").components, -streampca.fit([first, second], 1).components
    )


@pytest.mark.parametrize("standardize", [False, True])
def test_drift_and_alignment(standardize, tmp_path):
    new, state = correlated(300, 6, seed=1) * 0.7, tmp_path / "state"
    assert streampca.update(state, DATA, 3, standardize=standardize).drift_angle is None
    previous, plain = streampca.load(state), streampca.fit([DATA, new], 3, standardize=standardize)
    result = streampca.update(state, new, 3, align=True, standardize=standardize)
    angle = np.degrees(subspace_angles(previous.components.T, plain.components.T).max())
    rows = (new - previous.mean) / (previous.scale if standardize else 1)
    missed = 1 - np.sum((rows @ previous.components.T) ** 2) / np.sum(rows**2)
    assert (result.drift_angle, result.missed_variance) == pytest.approx((angle, missed))
    aligned, everything = streampca.load(state), np.concatenate([DATA, new])
    overlap = aligned.components @ previous.components.T  # symmetric and positive for the closest rotation
    assert_allclose(overlap, overlap.T, atol=1e-12)
    assert np.linalg.eigvalsh(overlap).min() > 0
    assert_allclose(*(each.inverse_transform(each.transform(new)) for each in (aligned, plain)))
    assert_allclose(aligned.transform(everything).var(axis=0, ddof=1), aligned.explained_variance)


def test_the_commands(outputs, tmp_path):
    state, codes = outputs / "state", outputs / "codes"
    old, new = (
        write_npy(tmp_path, DATA, "old.npy"),
        write_npy(tmp_path, correlated(300, 6, seed=1), "new.npy"),
    )
    assert "Took in 900 rows" in command("update", state, old, "-k", 3).stdout
    command("encode", state, old, "-o", codes, "--append")
    before = files_in(state)
    for limit, message in (("1", "degrees"), ("5%", "new rows' variance")):
        limits = ("--max-drift", limit, "--max-shift", 99)
        refusal = command("update", state, new, "-k", 3, *limits, "--dry-run", status=3)
        assert message in refusal.stderr
    assert files_in(state) == before
    facts = json.loads(
        command("update", state, old, new, "-k", 3, "--max-drift", 90, "--max-shift", 99, "--json").stdout
    )
    assert (facts["version"], facts["rows"], facts["model_id"]) == (2, 300, streampca.load(state).id)
    assert min(facts[key] for key in ("bytes", "seconds", "peak_memory")) > 0
    assert (
        "Added 300 rows"
        in command("encode", state / "versions" / "1", old, new, "-o", codes, "--append").stdout
    )
    assert len(read_anywhere(codes, "scores")) == 1200
    assert streampca.update(state, old, 2).version == 3  # another k, from the summary alone
    assert "Removed 2 versions" in command("prune", state, "--keep", 1).stdout
    assert not streampca.update(state, [old, new], 2).is_new
    assert streampca.info(state)["versions"] == [3]
    assert "is complete" in command("verify", state).stdout


@pytest.mark.slow
def test_of_two_real_runs_one_wins_and_the_other_exits_with_75(outputs, tmp_path):
    source = write_npy(tmp_path, DATA)
    rival = [COMMAND, "update", str(outputs / "state"), source, "-k", "3"]
    statuses = []

    def start_rival(label, done, total):
        if label == "Summarizing" and not done:
            statuses.append(subprocess.run(rival, capture_output=True).returncode)

    streampca.update(outputs / "state", source, 3, progress=start_rival)
    assert statuses == [75]
    assert_array_equal(streampca.info(outputs / "state")["versions"], [1])


def test_a_state_can_change_to_dropping_rows_but_not_back(tmp_path, caplog):
    state, spoilt = tmp_path / "state", DATA[500:].copy()
    spoilt[7, 2] = np.nan
    streampca.update(state, DATA[:500], 3)
    with pytest.raises(InputError, match="Correct the input"):
        streampca.update(state, spoilt, 3)
    assert streampca.update(state, spoilt, 3, missing="drop-rows").rows == 399
    assert "differ from those of version 1 in: missing" in caplog.text
    assert_promise(streampca.load(state), np.delete(DATA, 507, axis=0))
    with pytest.raises(InputError, match=r"with --missing drop-rows\. Pass the same"):
        streampca.update(state, DATA[:500], 3)


def test_an_input_without_the_mask_cannot_drop_the_states_rows(tmp_path):
    state, masked = tmp_path / "state", DATA[:500].copy()
    masked[:, 1] = np.nan
    streampca.update(state, masked, 3, missing="drop-rows")
    with pytest.raises(InputError, match="none of its 500 rows would count"):
        streampca.update(state, DATA[500:], 3, missing="drop-rows")
    assert streampca.load(state).n_samples == 500
