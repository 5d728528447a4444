"""Tables that are corrected, compacted, sorted and expired, under update and encode."""

import json
import shlex
import shutil
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_promise, command, correlated, files_in, flip_bit, read, write_npy

import streampca
from streampca import CheckError, InputError

pytestmark = pytest.mark.quick_cases(2)

DATA = correlated(900, 6)
MODEL = streampca.fit(DATA, 3)
FEATURES = [str(number) + "x" for number in range(6)]


def table(rows, values=DATA):
    return pd.DataFrame(values[rows], columns=FEATURES).assign(id=np.arange(len(values))[rows] + 1000)


def days(values, first=0, **scalars):
    times = pd.date_range("2000-01-01", periods=first + len(values))[first:]
    return xr.DataArray(values, {"time": times, **scalars}, ("time", "x"), "v")


@pytest.fixture
def lake(tmp_path):
    (tmp_path / "lake").mkdir()
    return tmp_path / "lake"


@pytest.fixture(params=["update", "encode"])
def step(request, tmp_path):
    """Runs the step, checks that its store holds the rows `expected`, and gives the rows added."""
    store = tmp_path / "store"

    def step(inputs, expected=None, sync=False, **options):
        if request.param == "update":
            rows = streampca.update(store, inputs, 3, sync=sync, **options).rows
            assert streampca.load(store).n_samples == len(expected)
            assert_promise(streampca.load(store), expected)
        else:
            rows = streampca.encode(MODEL, inputs, store, append=not sync, sync=sync, **options).rows
            found, wanted = (
                np.sort(each, axis=0) for each in (read(store, "scores"), MODEL.transform(expected))
            )
            assert_allclose(found, wanted, atol=1e-5)
        streampca.verify(store)
        return rows

    return step


@pytest.fixture(params=[{"id_column": "id"}, {"exclude": "id"}], ids=["ids", "no ids"])
def keys(request):
    return request.param


def test_days_of_zeros_count_by_their_times(step, lake):
    values = np.where(np.arange(30)[:, None] < 20, 0, DATA[:30])[::-1]
    for day in range(30):
        days(values[day : day + 1], day).to_netcdf(lake / f"{day}.nc")
        if day in (9, 14, 15, 29):
            step(lake / "*.nc", values[: day + 1])
    parts = [streampca.summarize(lake / f"{day}.nc") for day in range(30)]
    assert_promise(streampca.merge(parts, 3), values)
    with pytest.raises(InputError, match="both hold"):
        streampca.merge([*parts, streampca.summarize(shutil.copy(lake / "29.nc", lake / "copy.nc"))], 3)


@pytest.mark.parametrize("sync", [False, True])
def test_a_compaction_into_the_first_name(step, lake, keys, sync):
    for number, rows in enumerate(np.split(np.arange(900), 3)):
        table(rows).to_parquet(lake / f"part-{number}.parquet")
    step(lake, DATA, **keys)
    table(np.s_[:]).to_parquet(lake / "part-0.parquet")
    for number in (1, 2):
        (lake / f"part-{number}.parquet").unlink()
    assert step(lake, DATA, sync, **keys) == (600 if sync else 0)


def test_days_joined_into_a_month_in_other_units(step, lake):
    for day in range(31):
        days(DATA[day : day + 1], day).to_netcdf(lake / f"{day}.nc")
    step(lake / "*.nc", DATA[:31])
    days(DATA[:33]).to_netcdf(lake / "month.nc", encoding={"time": {"units": "hours since 1990-01-01"}})
    assert step(lake / "month.nc", DATA[:33]) == 2


def test_parts_beside_their_compaction(step, lake, keys):
    for number, rows in enumerate([np.s_[:600], np.s_[:300], np.s_[300:600], np.s_[600:]]):
        table(rows).to_parquet(lake / f"part-{number}.parquet")
    assert step(lake, DATA, **keys) == 900
    with pytest.raises(InputError, match="If a compaction or a copy is under way"):
        step(lake, sync=True, **keys)


@pytest.mark.parametrize("deleted", [0, 1])
def test_rows_shuffled_into_new_files(step, lake, keys, deleted):
    table(np.s_[:]).to_parquet(lake / "all.parquet")
    step(lake, DATA, **keys)
    (lake / "all.parquet").unlink()
    order = np.random.default_rng(0).permutation(900)[deleted:]
    for number, rows in enumerate(np.array_split(order, 4)):
        table(rows).to_parquet(lake / f"{number}.parquet")
    assert step(lake, DATA, **keys) == 0
    step(lake, DATA[order], sync=True, **keys)


def test_new_rows_among_known_ones_need_keys(step, lake, keys):
    table(np.s_[::2]).to_parquet(lake / "even.parquet")
    step(lake, DATA[::2], **keys)
    (lake / "even.parquet").unlink()
    table(np.s_[::-1]).to_parquet(lake / "all.parquet")
    if "id_column" in keys:
        assert step(lake, DATA, **keys) == 450
        return
    with pytest.raises(InputError, match=r"450 of its 900 rows equal earlier rows.*--sync.*--accept"):
        step(lake, **keys)
    assert step(lake, np.concatenate([DATA[::2], DATA]), accept=lake / "all.parquet", **keys) == 900


def test_a_corrected_day_under_a_new_name(step, lake, tmp_path):
    corrected = np.concatenate([DATA[:600], DATA[600:] + 1])
    table(np.s_[:600]).to_parquet(lake / "1.parquet")
    table(np.s_[600:]).to_parquet(lake / "2.parquet")
    step(lake, DATA, id_column="id")
    (lake / "2.parquet").unlink()
    table(np.s_[600:], corrected).to_parquet(lake / "2-fixed.parquet")
    before = files_in(tmp_path / "store")
    with pytest.raises(
        InputError, match=r"2-fixed\.parquet: row \d+, with id 1\d+, has other values.*--sync"
    ):
        step(lake, id_column="id")
    assert files_in(tmp_path / "store") == before
    assert step(lake, corrected, sync=True, id_column="id") == 300


def test_times_that_overlap(step):
    step(days(DATA[:100]), DATA[:100])
    assert step(days(DATA[90:200], 90), DATA[:200]) == 100
    with pytest.raises(InputError, match=r"with time 0 \(days since 2000-07-18.*\), has other values"):
        step(days(DATA[300:310], 199))


def test_runs_that_share_their_times_need_their_label_in_the_key(step):
    members = [days(DATA[:50], run=1), days(DATA[50:100], run=2)]
    with pytest.raises(InputError, match="pass --key with labels that tell them apart"):
        step(members)
    step(members, DATA[:100], key="time,run")
    assert step([*members, days(DATA[100:150], run=3)], DATA[:150]) == 50
    with pytest.raises(InputError, match="tells its rows by --key run,time"):
        step(members, key="none")
    step(members, DATA[:100], key="none", sync=True)


def test_labels_that_start_again_in_each_file_are_no_keys(step):
    step(anndata.AnnData(DATA[:100]), DATA[:100])
    assert step(anndata.AnnData(DATA[100:300]), DATA[:300]) == 200


def test_a_table_converted_to_csv(step, lake, keys):
    single = DATA.astype("f4")
    table(np.s_[:], single).to_parquet(lake / "data.parquet")
    step(lake, single, **keys)
    table(np.s_[:], single).to_csv(lake / "data.csv", index=False)
    with pytest.raises(InputError, match=r"has other values|equals .*data\.parquet in float32"):
        step(lake / "data.csv", **keys)


def test_ids_are_the_same_in_parquet_and_in_csv(step, lake):
    exact = DATA.round(3)
    table(np.s_[:500], exact).to_csv(lake / "data.csv", index=False)
    step(lake / "data.csv", exact[:500], id_column="id")
    table(np.s_[::-1], exact).to_parquet(lake / "data.parquet")
    assert step(lake, exact, id_column="id") == 400


def test_a_row_without_its_id_is_refused(step):
    with pytest.raises(InputError, match="row 2 has no id"):
        step(table(np.s_[:4]).assign(id=["a", "b", None, "d"]), id_column="id")


def test_a_renamed_folder_with_a_file_of_zeros(step, lake):
    values = np.concatenate([DATA, np.zeros((50, 6))])
    write_npy(lake, DATA, "a.npy")
    write_npy(lake, values[900:], "zeros.npy")
    step(lake / "*.npy", values)
    moved = lake.rename(lake.with_name("moved"))
    with pytest.raises(InputError, match=r"zeros\.npy may hold rows that count already"):
        step(moved / "*.npy")
    step(moved / "*.npy", values, sync=True)


def test_rows_that_repeat_by_nature_all_count(step):
    counts = np.random.default_rng(0).poisson(4, (10_000, 6)).astype(float)
    assert len(np.unique(counts, axis=0)) < 9_900
    for stop in range(2000, 10_001, 2000):
        assert step(counts[stop - 2000 : stop], counts[:stop]) == 2000
    assert step(counts[::-1][:5000], counts) == 0


def test_a_rolling_window_reads_only_what_changed(outputs, lake, tune):
    tune(group_rows_per_feature=10)
    read_rows = []

    def progress(label, done, total):
        read_rows.extend([total] if done == total and label != "Copying" else [])

    for day, rows in enumerate(np.split(DATA[:630], 7)):
        write_npy(lake, rows, f"{day}.npy")
        (lake / f"{day - 4}.npy").unlink(missing_ok=True)
        read_rows.clear()
        result = streampca.update(outputs / "state", lake / "*.npy", 3, sync=True, progress=progress)
        streampca.encode(MODEL, lake / "*.npy", outputs / "codes", sync=True, progress=progress)
        assert set(read_rows) == {90}
    assert (result.rows, result.removed_rows, result.removed) == (90, 90, [str(lake / "2.npy")])
    streampca.prune(outputs / "state", 2)
    assert_promise(streampca.load(outputs / "state"), DATA[270:630])
    assert streampca.verify(outputs / "state").rows == streampca.verify(outputs / "codes").rows == 360
    assert sum(name.endswith("/r/zarr.json") for name in files_in(outputs / "state" / "pieces")) == 5


def test_many_small_files_share_few_summaries(lake, tmp_path):
    for number, rows in enumerate(np.split(DATA, 300)):
        write_npy(lake, rows, f"{number}.npy")
    streampca.update(tmp_path / "state", lake / "*.npy", 3)
    assert len(list((tmp_path / "state" / "pieces").glob("summary-*"))) == 10
    (lake / "7.npy").unlink()
    assert streampca.update(tmp_path / "state", lake / "*.npy", 3, sync=True).removed_rows == 3
    assert_promise(streampca.load(tmp_path / "state"), np.delete(DATA, np.s_[21:24], axis=0))


def test_a_mirror_unmasks_the_features_that_only_removed_rows_had(lake, tmp_path, tune):
    tune(group_rows_per_feature=10)
    write_npy(lake, DATA[:300], "full.npy")
    write_npy(lake, np.where(np.arange(6) == 2, np.nan, DATA[300:]), "masked.npy")
    options = {"missing": "drop-rows", "sync": True}
    assert streampca.update(tmp_path / "state", lake / "*.npy", 3, **options).n_samples == 300
    (lake / "full.npy").unlink()
    streampca.update(tmp_path / "state", lake / "*.npy", 3, **options)
    expected = streampca.fit(lake / "masked.npy", 3).explained_variance
    assert_allclose(streampca.load(tmp_path / "state").explained_variance, expected)


def test_a_half_written_listing_is_not_mirrored(step, lake, tmp_path):
    paths = [write_npy(lake, rows, f"{number}.npy") for number, rows in enumerate(np.split(DATA, 3))]
    step(paths, DATA)
    before = files_in(tmp_path / "store")
    with pytest.raises(CheckError, match="300 rows, where the store has 900"):
        step(paths[:1], sync=True)
    with pytest.raises(InputError, match="0 rows"):
        step(write_npy(lake, DATA[:0], "empty.npy"), sync=True, max_shrink="100%")
    assert files_in(tmp_path / "store") == before
    step(paths[:1], DATA[:300], sync=True, max_shrink="70%")


def test_mirrored_codes_keep_times_in_order_and_the_users_attributes(lake, tmp_path):
    codes = tmp_path / "codes"
    for name, first in (("z", 0), ("b", 200)):
        days(DATA[first : first + 100], first).to_netcdf(lake / f"{name}.nc")
    streampca.encode(MODEL, lake / "*.nc", codes, sync=True)
    zarr.open_group(codes).attrs["owner"] = "lab"
    days(DATA[100:200], 100).to_netcdf(lake / "a.nc")
    assert streampca.encode(MODEL, lake / "*.nc", codes, sync=True).rows == 100
    found = xr.open_zarr(codes, consolidated=False)
    assert_array_equal(found["time"], days(DATA[:300])["time"])
    assert_allclose(found["scores"], MODEL.transform(DATA[:300]), atol=1e-12)
    assert found.attrs["owner"] == "lab"

    other = streampca.fit(DATA[:100], 2)
    (codes / "notes.txt").write_text("precious")
    with pytest.raises(InputError, match=r"holds notes\.txt"):
        streampca.encode(other, lake / "*.nc", codes, sync=True)
    (codes / "notes.txt").unlink()
    assert streampca.encode(other, lake / "*.nc", codes, sync=True).shape == (300, 2)


def test_a_grown_store_whose_last_old_row_changed(step, tmp_path):
    array = zarr.create_array(tmp_path / "data.zarr", data=DATA[:805], chunks=(10, 6))
    step(tmp_path / "data.zarr", DATA[:805])
    array.append(DATA[805:])
    array[803] += 1
    with pytest.raises(InputError, match="--sync"):
        step(tmp_path / "data.zarr")
    step(tmp_path / "data.zarr", array[:], sync=True)


BAD_DAYS = {
    "another subspace": (correlated(100, 6, seed=1) - correlated(100, 6, seed=1).mean(axis=0), "misses"),
    "thirty times the spread": (30 * (DATA[600:700] - MODEL.mean), "--max-scale 3"),
    "a thirtieth of it": (
        (DATA[600:700] - MODEL.mean) / 30 + DATA[:300].mean(axis=0) - MODEL.mean,
        "--max-scale 3",
    ),
    "a shift along a component": (DATA[600:700] - MODEL.mean + 9 * MODEL.components[0], "--max-shift 1"),
}


@pytest.mark.parametrize("kind", BAD_DAYS)
@pytest.mark.parametrize("sync", [False, True])
def test_a_rejected_day_stays_out_until_it_is_accepted(kind, sync, lake, tmp_path):
    def night(**options):
        return streampca.update(tmp_path / "state", lake / "*.npy", 3, sync=sync, **options)

    bad, message = BAD_DAYS[kind]
    write_npy(lake, DATA[:300], "1.npy")
    night(max_drift="40%")
    write_npy(lake, bad + MODEL.mean, "2.npy")
    write_npy(lake, DATA[300:600], "3.npy")  # which would hide it, if both were judged together
    with pytest.raises(CheckError, match=rf"rejects .*2\.npy: .*{message}") as error:
        night(max_drift="40%")
    assert [each["input"] for each in error.value.figures["rejected"]] == [str(lake / "2.npy")]

    assert night(max_drift="40%").rows == 300
    moved = (lake / "2.npy").rename(lake / "moved.npy")
    assert (night().is_new, night().rejected) == (False, [str(moved)])
    assert_promise(streampca.load(tmp_path / "state"), DATA[:600])
    result = night(max_drift="40%", accept=moved)
    assert (result.rows, result.rejected) == (100, [])


def test_a_corrected_day_is_judged_again(lake, tmp_path):
    streampca.update(tmp_path / "state", write_npy(lake, DATA[:600], "1.npy"), 3)
    with pytest.raises(CheckError):
        streampca.update(tmp_path / "state", write_npy(lake, 30 * DATA[600:], "2.npy"), 3, max_scale=3)
    result = streampca.update(tmp_path / "state", write_npy(lake, DATA[600:], "2.npy"), 3, max_scale=3)
    assert (result.rows, result.rejected) == (300, [])


def test_a_dry_run_and_a_rollback(outputs, lake):
    state = outputs / "state"
    first, second = write_npy(lake, DATA[:600], "1.npy"), write_npy(lake, DATA[600:], "2.npy")
    assert streampca.update(state, first, 3, dry_run=True).rows == 600
    assert not state.exists()
    one = streampca.update(state, first, 3)
    before = files_in(state)
    shown = command("update", state, second, "-k", 3, "--sync", "--max-shrink", "60%", "--dry-run").stdout
    assert "Would take in 300 rows, remove 600" in shown
    assert f"taken: {second}\nremoved: {first}" in shown
    assert files_in(state) == before

    streampca.update(state, [first, second], 3)
    facts = json.loads(command("rollback", state, "--to", 1, "--json").stdout)
    assert (facts["version"], facts["model_id"]) == (3, one.model_id)
    assert streampca.rollback(state, 1).version == 3
    with pytest.raises(InputError, match="has the versions 1, 2, 3"):
        streampca.rollback(state, 7)
    streampca.prune(state, 1)
    assert streampca.update(state, [first, second], 3).rows == 300
    assert_promise(streampca.load(state), DATA)


def test_a_damaged_index_is_an_error(step, tmp_path):
    step(DATA[:300], DATA[:300])
    flip_bit(next((tmp_path / "store" / "pieces").glob("rows-*/c/0/0")), 9)
    with pytest.raises(CheckError, match="rows-"):
        streampca.verify(tmp_path / "store")
    with pytest.raises(InputError, match="rows-"):
        step(DATA[300:])


@pytest.mark.parametrize(
    ("units", "dtype"),
    [("seconds since 1970-01-01", "i8"), ("days since 0001-01-01", "f8"), ("hours since 1999-12-31", "f4")],
)
def test_times_are_the_same_in_any_units(tmp_path, lake, units, dtype):
    hours = xr.DataArray(
        DATA[:50], {"time": pd.date_range("2000-01-01", periods=50, freq="h", unit="ns")}, ("time", "x"), "v"
    )
    hours[:40].to_netcdf(
        lake / "a.nc", encoding={"time": {"units": "nanoseconds since 1970-01-01", "dtype": "i8"}}
    )
    streampca.update(tmp_path / "state", lake / "a.nc", 3)
    hours[::-1].to_netcdf(lake / "b.nc", encoding={"time": {"units": units, "dtype": dtype}})
    assert streampca.update(tmp_path / "state", lake / "b.nc", 3).rows == 10


def test_a_mirror_follows_corrected_weights_and_labels(lake, tmp_path):
    for weights in (np.ones(900), np.arange(900) % 3 + 1):
        table(np.s_[:]).assign(w=weights).to_parquet(lake / "data.parquet")
        streampca.update(tmp_path / "state", lake, 3, sync=True, id_column="id", sample_weights="w")
        streampca.encode(MODEL, lake, tmp_path / "codes", sync=True, exclude="id", id_column="w", key="none")
    assert_allclose(streampca.load(tmp_path / "state").mean, np.average(DATA, axis=0, weights=weights))
    assert_array_equal(xr.open_zarr(tmp_path / "codes", consolidated=False)["w"], weights)


def test_a_mirror_follows_corrected_times_of_a_grown_store(tmp_path):
    data, codes = tmp_path / "data.zarr", tmp_path / "codes"
    days(DATA[:105], 10).to_zarr(data, encoding={"v": {"chunks": (10, 6)}}, consolidated=False)
    streampca.encode(MODEL, data, codes, sync=True)
    zarr.open_array(data / "time")[0] = -5
    days(DATA[105:110], 115).to_zarr(data, append_dim="time", consolidated=False)
    streampca.encode(MODEL, data, codes, sync=True)
    assert_array_equal(*(xr.open_zarr(each, consolidated=False)["time"] for each in (data, codes)))


def test_a_new_feature_cannot_push_a_mirrors_rows_out(lake, tmp_path):
    masked = np.where(np.arange(6) == 2, np.nan, DATA)
    for number in range(4):
        write_npy(lake, masked[200 * number : 200 * number + 200], f"{number}.npy")
    streampca.update(tmp_path / "state", lake / "*.npy", 3, sync=True, missing="drop-rows")
    write_npy(lake, DATA[800:], "0.npy")
    with pytest.raises(CheckError, match="give 100 rows, where the store has 800"):
        streampca.update(tmp_path / "state", lake / "*.npy", 3, sync=True, missing="drop-rows")


def test_a_compaction_of_rows_that_all_repeat_is_refused(step):
    twice = np.repeat(DATA[:300], 2, axis=0)
    step(twice, twice)
    with pytest.raises(InputError, match="most of its rows equal earlier rows"):
        step(np.concatenate([twice[::-1], DATA[300:301]]))


def test_a_label_of_a_few_classes_is_refused_as_a_key_at_once(step):
    with pytest.raises(InputError, match=r"shares its key with over 4096 others.*--key none"):
        step(table(np.arange(9000) % 900).assign(id=np.arange(9000) % 2), id_column="id")


def test_stores_of_format_2_carry_on_through_a_rejection_and_a_mirror(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "data" / "format-2.zip", tmp_path)
    labels = {"cell": [f"c{at}" for at in range(80)], "gene": list("abc")}
    data = xr.DataArray((np.arange(240.0).reshape(80, 3) ** 2 % 97) / 8, labels)  # the stores hold 40 rows
    state, codes = tmp_path / "state", tmp_path / "codes"
    for call in (
        partial(streampca.update, state),
        partial(streampca.encode, codes, output=codes, append=True),
    ):
        with pytest.raises(InputError, match="it has the first row that"):
            call(data[::-1])

    spoilt = xr.concat([data[:40], 30 * data[40:60]], "cell")
    with pytest.raises(CheckError):
        streampca.update(state, spoilt, 3, max_scale=3)
    assert not streampca.update(state, spoilt, 3).is_new
    assert streampca.update(state, spoilt, 3, accept=True).rows == 20
    assert_promise(streampca.load(state), spoilt.values)

    streampca.update(state, data[20:], 3, sync=True)
    assert_promise(streampca.load(state), data.values[20:])
    streampca.encode(codes, data[20:], codes, sync=True)
    assert list(xr.open_zarr(codes, consolidated=False)["cell"]) == labels["cell"][20:]
    assert streampca.verify(state).rows == streampca.verify(codes).rows == 60


def test_the_remedy_for_a_rejection_can_be_pasted(lake, tmp_path):
    state = tmp_path / "state"
    pd.DataFrame({"vector": list(DATA[:600])}).to_parquet(lake / "day 1.parquet")
    streampca.update(state, lake, 3)
    pd.DataFrame({"vector": list(30 * DATA[600:])}).to_parquet(lake / "day 2.parquet")
    with pytest.raises(CheckError) as error:
        streampca.update(state, lake, 3, max_scale=3)
    (accepted,) = shlex.split(str(error.value).partition("--accept")[2].removesuffix("."))
    assert streampca.update(state, lake, 3, max_scale=3, accept=accepted).rows == 300


def test_a_mirror_does_not_resume_a_run_that_left_known_rows_out(lake, tmp_path, small_parts):
    def interrupt(label, done, total):
        if label == "Summarizing" and done > total // 2:
            raise KeyboardInterrupt

    options = {"id_column": "id", "workers": 1, "checkpoint_seconds": 0}
    table(np.s_[::2]).to_parquet(lake / "even.parquet")
    streampca.update(tmp_path / "state", lake, 3, **options)
    (lake / "even.parquet").unlink()
    table(np.s_[::-1]).to_parquet(lake / "all.parquet", row_group_size=50)
    with pytest.raises(KeyboardInterrupt):
        streampca.update(tmp_path / "state", lake, 3, progress=interrupt, **options)
    assert streampca.update(tmp_path / "state", lake, 3, sync=True, **options).n_samples == 900
