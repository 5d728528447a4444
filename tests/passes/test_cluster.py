"""A real cluster of worker processes, on loopback."""

import json
import os
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster, get_task_stream
from numpy.testing import assert_allclose
from scipy.sparse import csc_array
from support import (
    INPUTS,
    assert_promise,
    command,
    correlated,
    dense_svd,
    read,
    read_anywhere,
    upload,
    write_npy,
    write_zarr,
)

import streampca
from streampca.core import files

DATA = correlated(60_000, 40)


@pytest.fixture(scope="module")
def cluster(s3_environment):
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="1GB",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as cluster:
        yield cluster


@pytest.mark.parametrize(
    "form",
    [
        "hdf5 lz4",
        "h5py, open for reading",
        "zarr 3 sharded zip",
        "npz compressed",
        "numpy",
        "dask",
        "netcdf 3",
        "parquet in one row group",
        "csv",
    ],
)
def test_an_active_client_runs_every_pass(cluster, form, tmp_path):
    source = INPUTS[form](tmp_path, DATA)
    with Client(cluster), get_task_stream() as stream:
        model = streampca.fit(source, 5, solver="qr" if form == "numpy" else "auto")
        streampca.encode(model, source, tmp_path / "codes.zarr")
        written = streampca.decode(tmp_path / "codes.zarr", tmp_path / "restored.zarr")
        evaluation = streampca.evaluate(model, source)
    assert len({task["key"][0] for task in stream.data if "streampca-part" in str(task["key"])}) >= 4
    assert_promise(model, DATA)
    assert_allclose(read(written.path, written.array), model.inverse_transform(model.transform(DATA)))
    assert evaluation.explained_variance_ratio == pytest.approx(model.explained_variance_ratio.sum())


@pytest.mark.parametrize("route", ["gram", "krylov"])
@pytest.mark.parametrize("form", ["zarr 3", "dask", "csc"])
def test_wide_and_sparse_data(cluster, route, form, tmp_path):
    data = DATA.T * (abs(DATA.T - DATA.mean(axis=0)[:, None]) > 0.4)
    source = csc_array(data) if form == "csc" else INPUTS[form](tmp_path, data)
    assert_promise(streampca.fit(source, 3, solver=route, scheduler=cluster), data)


def test_masks_weights_archives_and_reports(cluster, tmp_path):
    data, counts = np.tile(DATA, (3, 1)), np.arange(3 * len(DATA)) % 3
    data[:, 0] = np.nan
    source = INPUTS["zarr 3"](tmp_path, data)
    with Client(cluster):
        model = streampca.fit(source, 3, sample_weights=counts)
        result = streampca.compress(source, tmp_path / "archive", max_error=0.01)
        streampca.decompress(tmp_path / "archive", tmp_path / "restored")
        assert streampca.verify(tmp_path / "archive", against=source).max_error == pytest.approx(
            result.max_error
        )
        assert_allclose(streampca.open(tmp_path / "archive")[::999].compute(), data[::999], atol=0.01)
        assert streampca.report(model, source, tmp_path / "report.html").figures == 5
    assert_allclose(model.explained_variance, dense_svd(np.repeat(data[:, 1:], counts, axis=0))[0][:3])
    assert_allclose(read(tmp_path / "restored", "data"), data, atol=0.01)


def test_a_persisted_dask_array(cluster):
    with Client(cluster):
        assert_promise(streampca.fit((da.from_array(DATA, chunks=(7000, 40)) + 0).persist(), 3), DATA)


def test_the_command_takes_an_address_or_a_file_and_relative_paths(cluster, tmp_path):
    write_npy(tmp_path, DATA)
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": cluster.scheduler_address}))
    for scheduler in (cluster.scheduler_address, "scheduler.json"):
        options = ("data.npy", "-k", 3, "--scheduler", scheduler)
        done = command("fit", *options, "-o", "model.zarr", "--overwrite", cwd=tmp_path)
        assert "Fitting: 100%" in done.stderr
        assert_promise(streampca.load(tmp_path / "model.zarr"), DATA)
    plan = json.loads(command("plan", *options, "--json", cwd=tmp_path).stdout)
    assert (plan["processes"], plan["threads"], plan["budget"]) == (2, 1, 5 * 10**8)


@pytest.mark.parametrize("job", ["fit", "encode"])
def test_a_worker_is_killed(cluster, job, small_parts, tmp_path):
    def second_thought(block, block_id):
        # The first worker to get here dies, with the results that it holds.
        if block_id[0] == 13 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    lazy = da.from_zarr(write_zarr(tmp_path, DATA, chunks=(3000, 40))).map_blocks(second_thought, meta=DATA)
    model = streampca.fit(DATA, 5)
    with Client(cluster) as client:
        if job == "fit":
            assert_allclose(streampca.fit(lazy, 5).components, model.components, atol=1e-10)
        else:
            streampca.encode(model, lazy, tmp_path / "codes.zarr")
            assert_allclose(read(tmp_path / "codes.zarr", "scores"), model.transform(DATA), atol=1e-12)
        client.wait_for_workers(2)
    assert (tmp_path / "killed").exists()


def test_scheduled_steps_on_s3_keep_bulk_data_off_the_client(cluster, bucket, tmp_path, monkeypatch):
    source, fetched, fetch = upload(write_zarr(tmp_path, DATA, chunks=(5000, 40)), bucket), [], files.fetch
    monkeypatch.setattr(
        files, "fetch", lambda place, part=None: fetched.append(str(place)) or fetch(place, part)
    )
    running = {"scheduler": cluster, "checkpoint_seconds": 0}
    streampca.update(bucket / "state", source, 5, **running)
    streampca.encode(bucket / "state", source, bucket / "codes", append=True, **running)
    assert streampca.verify(bucket / "codes", **running).rows == len(DATA)
    assert_promise(streampca.merge(streampca.summarize(source, **running), 5), DATA)
    assert fetched
    assert not [place for place in fetched if "data.zarr/c/" in place or "scores/c/" in place]
    assert_promise(model := streampca.load(bucket / "state"), DATA)
    assert_allclose(read_anywhere(bucket / "codes", "scores"), model.transform(DATA), atol=1e-12)


def test_a_cluster_carries_on_from_a_local_run(cluster, small_parts, tmp_path):
    def stop(label, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    source, reports = write_npy(tmp_path, DATA), []
    with pytest.raises(KeyboardInterrupt):
        streampca.fit(source, 3, tmp_path / "model", workers=1, checkpoint_seconds=0, progress=stop)
    model = streampca.fit(
        source, 3, tmp_path / "model", scheduler=cluster, progress=lambda *now: reports.append(now[1])
    )
    assert reports[0] > len(DATA) / 3
    assert_promise(model, DATA)


def test_errors_come_back_from_workers(cluster, tmp_path):
    data = DATA.copy()
    data[50_000, 3] = float("nan")
    with pytest.raises(streampca.InputError, match=r"data\.npy: row 50000, feature 3"):
        streampca.fit(write_npy(tmp_path, data), 2, scheduler=cluster.scheduler_address)


def test_progress_is_reported_while_a_part_still_runs(cluster, small_parts):
    def hold_back_the_end(block, block_id):
        if block_id[0] == 3:
            assert Event("seen").wait(60)
        return block

    def progress(label, done, total):
        reports.append(done)
        if done:
            Event("seen").set()

    reports = []
    lazy = da.from_array(DATA[:8000], chunks=(2000, 40)).map_blocks(hold_back_the_end, meta=DATA)
    with Client(cluster):
        streampca.fit(lazy, 2, progress=progress)
    assert any(0 < done < 8000 for done in reports)
    assert reports.count(8000) == 1


def test_two_parts_go_to_two_workers(cluster, tune, tmp_path):
    tune(parts_per_thread=1)
    source = write_npy(tmp_path, DATA)
    with Client(cluster), get_task_stream() as stream:
        for _ in range(5):
            streampca.fit(source, 5)
    workers = {}
    for task in (task for task in stream.data if "streampca-part" in str(task["key"])):
        workers.setdefault(task["key"][0], set()).add(task["worker"])
    assert sum(len(each) == 2 for each in workers.values()) >= 3
