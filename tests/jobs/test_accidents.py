"""Ordinary accidents around a job give the right result or an error, and never a wrong result."""

import fcntl
import json
import os
import tracemalloc
from fractions import Fraction

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import assert_promise, command, correlated, read, write_npy

import streampca
from streampca import BusyError, InputError
from streampca.core import files
from streampca.jobs import verify
from streampca.scheduled import versions
from streampca.stores import locks

DATA = correlated(180, 6)


def once(action):
    """A progress function that acts when the first pass begins."""
    pending = [action]
    return lambda *_: pending and pending.pop()()


@pytest.mark.parametrize("run", [streampca.fit, streampca.summarize])
@pytest.mark.parametrize(
    "options", [({"columns": "0,1"}, {"columns": "2,3"}), ({"exclude": "0"}, {"exclude": "3"})]
)
def test_a_job_with_other_columns_does_not_resume(run, options, small_parts, tmp_path):
    data = correlated(4000, 4) * [1, 2, 30, 100]
    np.savetxt(source := tmp_path / "table.csv", data, delimiter=",")
    running = {"output": tmp_path / "output", "workers": 1, "checkpoint_seconds": 0}

    def interrupt(label, done, total):
        if done > 0.6 * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(source, progress=interrupt, **running, **options[0])
    found = run(source, **running, **options[1])
    model = found if run is streampca.fit else streampca.fit(found)
    assert_promise(model, data[:, 2:] if "columns" in options[1] else data[:, :3])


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
    with pytest.raises(InputError, match="share 59 of their times"):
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


@pytest.mark.parametrize("kind", ["codes", "archive"])
def test_a_store_that_was_replaced_after_it_was_opened_is_an_error(kind, outputs):
    def write(rows):
        if kind == "codes":
            streampca.encode(streampca.fit(rows, 2), rows, outputs / "store", overwrite=True)
        else:
            streampca.compress(rows, outputs / "store", max_error=0.01, overwrite=True)

    write(DATA)
    lazy = streampca.open(outputs / "store")
    write(3 * DATA)
    with pytest.raises(InputError, match="was replaced or removed after it was opened"):
        lazy.compute()


def test_codes_may_grow_while_they_are_decoded_but_not_be_replaced(tmp_path):
    model, codes = streampca.fit(DATA), tmp_path / "codes"
    streampca.encode(model, DATA[:100], codes, append=True)
    lazy = streampca.open(codes)
    append = once(lambda: streampca.encode(model, DATA[100:], codes, append=True))
    streampca.decode(codes, tmp_path / "restored", progress=append)
    assert_allclose(read(tmp_path / "restored", "data"), DATA[:100])
    assert_allclose(lazy.compute(), DATA[:100])
    replace = once(lambda: streampca.encode(model, 2 * DATA, codes, overwrite=True))
    with pytest.raises(InputError, match="was replaced"):
        streampca.decode(codes, tmp_path / "blend", progress=replace)


def test_two_updates_on_nodes_that_do_not_share_flocks(monkeypatch, tmp_path):
    state = tmp_path / "state"
    streampca.update(state, DATA[:60], 2)
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)

    def on_another_node():
        monkeypatch.setattr(locks, "_node", lambda: "another node")
        with pytest.raises(BusyError):
            streampca.update(state, DATA[120:], 2)

    streampca.update(state, DATA[60:120], 2, progress=once(on_another_node))
    streampca.update(state, DATA[120:], 2)
    assert_promise(streampca.load(state), DATA)


def test_two_appends_on_nodes_that_do_not_share_flocks(monkeypatch, tmp_path):
    model, codes = streampca.fit(DATA, 2), tmp_path / "codes"
    streampca.encode(model, DATA[:60], codes, append=True)
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)

    def on_another_node():
        monkeypatch.setattr(locks, "_node", lambda: "another node")
        with pytest.raises(BusyError):
            streampca.encode(model, DATA[120:], codes, append=True)

    streampca.encode(model, DATA[60:120], codes, append=True, progress=once(on_another_node))
    streampca.encode(model, DATA[120:], codes, append=True)
    assert_allclose(read(codes, "scores"), model.transform(DATA))


@pytest.mark.parametrize("moment", ["prepare_version", "publish_version"])
def test_a_version_is_not_replaced_even_where_no_lock_holds(moment, outputs, monkeypatch):
    """The other run works on a copy, and its version appears just before this step."""
    for state in (outputs / "state", outputs / "copy"):
        streampca.update(state, DATA[:60], 2)
    other = streampca.update(outputs / "copy", DATA[120:], 2)
    step = getattr(versions, moment)

    def overtaken(*arguments):
        for name, *_ in files.survey(version := outputs / "copy" / "versions" / "2"):
            files.make_folder((target := outputs / "state" / "versions" / "2" / name).parent, parents=True)
            files.put(target, (version / name).read_bytes())
        return step(*arguments)

    monkeypatch.setattr(versions, moment, overtaken)
    with pytest.raises(BusyError, match="Another run has added a version"):
        streampca.update(outputs / "state", DATA[60:120], 2)
    assert streampca.verify(outputs / "state").model_id == other.model_id


@pytest.mark.parametrize("number", [524, 22])
def test_any_failure_of_flock_leaves_a_lease(number, monkeypatch, tmp_path):
    def fail(*_):
        raise OSError(number, "no locks")

    def second_run():
        with pytest.raises(BusyError):
            streampca.fit(DATA, 2, tmp_path / "model")

    monkeypatch.setattr(fcntl, "flock", fail)
    streampca.fit(DATA, 2, tmp_path / "model", progress=once(second_run))
    assert os.listdir(tmp_path) == ["model"]


def test_a_run_that_died_in_another_container_holds_nothing(tmp_path):
    (workshop := tmp_path / ".model.streampca-partial").mkdir()
    (workshop / "lock.1").write_text(json.dumps(["token", "another container", 1, locks._node()]))
    assert_promise(streampca.fit(DATA, 2, tmp_path / "model"), DATA)


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Object at")
@pytest.mark.parametrize("kind", ["codes", "state"])
def test_a_users_attributes_and_consolidated_metadata_survive(kind, tmp_path):
    store, model = tmp_path / "store", streampca.fit(DATA, 2)

    def take_in(rows, name):
        write_npy(tmp_path, rows, name)
        if kind == "codes":
            streampca.encode(model, tmp_path / "*.npy", store, append=True)
        else:
            streampca.update(store, tmp_path / "*.npy", 2)

    take_in(DATA[:60], "0.npy")
    zarr.open_group(store).attrs["owner"] = "analytics"
    zarr.consolidate_metadata(store)
    take_in(DATA[60:], "1.npy")
    take_in(DATA[60:], "1.npy")  # which only touches it
    group = zarr.open_consolidated(store, mode="r")
    assert group.attrs["owner"] == "analytics"
    if kind == "codes":
        assert_allclose(group["scores"][...], model.transform(DATA))
        assert xr.open_zarr(store, consolidated=True)["scores"].shape == (180, 2)
    else:
        assert_allclose(group["versions/2/components"][...], model.components, atol=1e-9)
        streampca.prune(store, 1)
        assert list(zarr.open_consolidated(store, mode="r")["versions"]) == ["2"]


@pytest.mark.parametrize("keep", [1, 3])
def test_verify_passes_while_a_state_is_updated_and_pruned(keep, monkeypatch, tmp_path):
    state, shards = tmp_path / "state", np.split(DATA, 4)
    for shard in shards[:3]:
        streampca.update(state, shard, 2)
    meanwhile = once(lambda: (streampca.update(state, shards[3], 2), streampca.prune(state, keep)))
    monkeypatch.setattr(verify, "load", lambda path: (meanwhile(), streampca.load(path))[1])
    assert streampca.verify(state).rows == (180 if keep == 1 else 135)


@pytest.mark.parametrize(
    ("dtype", "offset"), [("i8", 17 * 10**17), ("i8", -(2**63) + 10**5), ("u8", 2**64 - 10**5)]
)
@pytest.mark.parametrize("fit", ["dense"], indirect=True)
def test_integers_beyond_float64(fit, small_parts, dtype, offset):
    spread = np.rint(2000 * correlated(150, 5, offset=0)).astype("i8")
    spread[:, 3] = 77
    data = (spread.astype(object) + offset).astype(dtype)
    model = fit(data, 4)
    assert_promise(model, spread)
    exact = np.array(
        [
            [float(int(value) - Fraction(mean)) for value, mean in zip(row, model.mean, strict=True)]
            for row in data
        ]
    )
    assert_allclose(model.transform(data), exact @ model.components.T, atol=1e-6)


@pytest.mark.parametrize("form", ["parquet", "bare parquet", "csv", "frame", "nullable frame", "batches"])
@pytest.mark.parametrize("offset", [17 * 10**17, -(2**55)])
def test_a_column_of_integers_that_float64_would_round_is_refused(form, offset, tmp_path):
    def table(spread=2000):
        frame = pd.DataFrame({"a": DATA[:, 0], "moment": offset + (spread * DATA[:, 1]).astype("i8")})
        frame = frame.assign(b=DATA[:, 2], count=np.arange(180) % 7, mass=1e30)
        if form == "csv":
            frame.to_csv(tmp_path / "table", index=False)
        elif "parquet" in form:
            frame.to_parquet(tmp_path / "table", write_statistics=form == "parquet")
        elif form == "batches":
            return iter([frame[:90], frame[90:]])
        else:
            return frame if form == "frame" else frame.astype({"moment": "Int64"})
        return tmp_path / "table"

    for job in (
        lambda: streampca.fit(table(), 1),
        lambda: streampca.summarize(table()),
        lambda: streampca.update(tmp_path / "state", table(), 1),
    ):
        with pytest.raises(InputError, match=r"column 'moment'.*--columns, --exclude or --id-column"):
            job()
    assert_promise(streampca.fit(table(), 2, id_column="moment", columns="a,b"), DATA[:, [0, 2]])
    model = streampca.fit(table(1e10), 1, exclude="mass")
    assert model.explained_variance[0] == pytest.approx(1e20 * DATA[:, 1].var(ddof=1), rel=1e-6)


def test_other_ways_to_round_long_integers_are_refused(tmp_path):
    values = 17 * 10**17 + (2000 * DATA).astype("i8")
    pd.DataFrame({"v": list(values)}).to_parquet(tmp_path / "lists")
    xr.DataArray(values, name="v").to_netcdf(tmp_path / "filled", encoding={"v": {"_FillValue": -1}})
    for inputs in (tmp_path / "lists", tmp_path / "filled", [values, values.astype("f8")]):
        with pytest.raises(InputError, match=r"feature 0 is near 1\.7e\+18"):
            streampca.fit(inputs, 1)
    pd.DataFrame(values, columns=[*"abcdef"]).to_parquet(tmp_path / "whole")
    assert_promise(streampca.fit(tmp_path / "whole", 2), values - 17 * 10**17)


def test_sparse_integers_beyond_float64_are_refused():
    with pytest.raises(InputError, match="which float64 would round"):
        streampca.fit(sparse.csr_array(17 * 10**17 + np.arange(12).reshape(4, 3)), 1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, da.from_array])
def test_a_model_remembers_its_fill_values(form, tmp_path):
    marked, blank = DATA.copy(), DATA.copy()
    marked[[5, 90], [1, 4]] = -9999, 1e20
    blank[[5, 90], [1, 4]] = np.nan
    streampca.fit(marked, 2, tmp_path / "model", missing="mean", fill_value=[-9999, 1e20])
    expected = streampca.fit(blank, 2, missing="mean").transform(blank)
    streampca.encode(tmp_path / "model", form(marked), tmp_path / "codes")
    assert_allclose(read(tmp_path / "codes", "scores"), expected, atol=1e-10)
    assert_allclose(streampca.load(tmp_path / "model").transform(form(marked)), expected, atol=1e-10)


@pytest.mark.parametrize(("n_features", "lead"), [(20_000, 1e-5), (5000, 3e-6)])
def test_a_slightly_larger_variance_above_many_equal_ones(n_features, lead):
    variances = np.ones(n_features)
    variances[[17, 4000]] += lead
    half = sparse.diags_array(np.sqrt(variances * n_features))
    model = streampca.fit(sparse.vstack([half, -half], format="csr"), 1, ddof=0, solver="krylov")
    assert model.explained_variance[0] == pytest.approx(1 + lead, rel=1e-6)


@pytest.mark.parametrize(("shape", "block"), [((400,), (20,)), ((20, 20), (4, 5))])
def test_a_lazy_transform_does_not_join_column_blocks(shape, block):
    model = streampca.fit(correlated(500, 400).reshape(500, *shape), 3)
    data = da.random.default_rng(0).standard_normal((20_000, *shape), chunks=(-1, *block))
    tracemalloc.start()
    scores = model.transform(data).compute(scheduler="sync")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 3
    assert_allclose(scores, model.transform(data.compute()), atol=1e-10)


@pytest.mark.parametrize("missing", ["error", "mean", "drop-rows"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_column_blocks_treat_gaps_as_whole_rows_do(missing, dtype):
    data = correlated(40, 12).astype(dtype).reshape(40, 3, 4)
    data[:, 0, :2] = data[9] = np.nan
    model = streampca.fit(data, 3, missing=missing)
    if missing != "error":
        data[20, 2, 1] = np.nan
    scores = model.transform(da.from_array(data, (15, 1, 2))).compute()
    assert scores.dtype == dtype
    assert_allclose(scores, model.transform(data), atol=1e-5)
    data[33, 1, 3] = np.nan if missing == "error" else np.inf
    with pytest.raises(InputError, match=r"row 33 is (missing|infinite)"):
        model.transform(da.from_array(data, (15, 1, 2))).compute()


@pytest.mark.parametrize("is_named", [True, False])
def test_an_adaptive_cluster_starts_from_no_worker(is_named):
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=0, threads_per_worker=1, memory_limit="1GB", **loopback) as cluster:
        cluster.adapt(maximum=2)
        if is_named:
            assert_promise(streampca.fit(DATA, 2, scheduler=cluster), DATA)
        else:
            with cluster.get_client():
                assert_promise(streampca.fit(da.from_array(DATA, (60, 6)), 2), DATA)


@pytest.mark.parametrize("data", [correlated(10, 30), np.c_[DATA, DATA[:, 0]], np.ones((5, 3))])
def test_the_likelihood_of_degenerate_data_is_a_number(data):
    assert np.isfinite(streampca.PCA().fit(data).score(data))


@pytest.mark.parametrize("name", ["scores.parquet", "scores.CSV", "scores.nc", "scores.zarr.zip"])
@pytest.mark.parametrize("append", [False, True])
def test_an_output_named_like_another_format_is_refused(name, append, tmp_path):
    with pytest.raises(InputError, match=r"only Zarr folders\. Name it scores\.zarr\."):
        streampca.encode(streampca.fit(DATA, 2), DATA, tmp_path / name, append=append)
    assert not os.listdir(tmp_path)


def test_a_store_with_such_a_name_can_still_grow(tmp_path):
    model = streampca.fit(DATA, 2)
    streampca.encode(model, DATA[:60], tmp_path / "codes").path.rename(tmp_path / "codes.csv")
    assert streampca.encode(model, DATA[60:], tmp_path / "codes.csv", append=True).rows == 120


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


@pytest.mark.parametrize("fill", [1e20, -9999, 0])
@pytest.mark.parametrize("land", [np.s_[:, :20], np.s_[777, 5]])
def test_a_share_of_a_range_that_a_fill_value_widens_is_refused(fill, land, small_parts, tmp_path):
    sea = np.random.default_rng(0).uniform(275, 295, (2000, 60)).astype("f4")
    sea[land] = fill
    with pytest.raises(InputError) as error:
        streampca.compress(sea, tmp_path / "archive", max_error="0.1%")
    assert f"--fill-value {fill:g}." in str(error.value)
    assert streampca.compress(sea, tmp_path / "archive", max_error=0.02).max_error <= 0.02


@pytest.mark.parametrize("option", ["max_error", "rmse"])
def test_a_share_holds_for_each_column_of_a_table(option, small_parts, tmp_path):
    values = correlated(500, 4) * [1, 5, 1e6, 0]
    values[7, 0] = np.nan
    streampca.compress(pd.DataFrame(values, columns=[*"abcd"]), tmp_path / "archive", **{option: "0.1%"})
    errors = np.abs(streampca.open(tmp_path / "archive").compute() - values)[:, :3]
    ranges = (np.nanmax(values, axis=0) - np.nanmin(values, axis=0))[:3]
    assert (np.nanmax(errors, axis=0) <= (0.001 if option == "max_error" else 0.004) * ranges).all()


def test_integers_that_would_be_rounded_before_compressing_are_refused(tmp_path):
    nanoseconds = 17 * 10**17 + 7 * np.arange(1000)
    pd.DataFrame({"moment": nanoseconds, "value": np.sin(np.arange(1000))}).to_parquet(
        tmp_path / "table.parquet"
    )
    filled = xr.DataArray(nanoseconds.reshape(100, 10), name="moment")
    filled.to_netcdf(tmp_path / "filled.nc", encoding={"moment": {"_FillValue": -1}})
    for source in ("table.parquet", "filled.nc"):
        with pytest.raises(InputError, match="would round 64-bit integers"):
            streampca.compress(tmp_path / source, tmp_path / "archive", max_error=0)
    streampca.compress(filled.values, tmp_path / "archive", max_error=0)
    assert_array_equal(streampca.open(tmp_path / "archive"), filled.values)


def test_only_an_exact_archive_may_be_compressed_again(tmp_path):
    for name, bound in (("lossy", 0.1), ("exact", 0)):
        streampca.compress(DATA[:100], tmp_path / name, max_error=bound)
    with pytest.raises(InputError, match="its errors would add"):
        streampca.compress([tmp_path / "lossy", DATA[100:]], tmp_path / "both", max_error=0.1)
    streampca.compress([tmp_path / "exact", DATA[100:]], tmp_path / "both", max_error=0.1)
    assert streampca.verify(tmp_path / "both", against=DATA).max_error <= 0.1
