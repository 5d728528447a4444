"""Object storage, on a real S3 server on loopback."""

import errno
import fcntl
import http.server
import itertools
import json
import os
import threading
import time
from functools import partial

import anndata
import numpy as np
import pytest
import s3fs
from numpy.testing import assert_allclose
from scipy.sparse import csc_matrix
from support import (
    FILES,
    INPUTS,
    assert_promise,
    command,
    correlated,
    files_in,
    fitting,
    read_anywhere,
    upload,
    write_npy,
    write_zarr,
)

import streampca
from streampca import InputError
from streampca.core import files
from streampca.stores.publishing import publish

pytestmark = [pytest.mark.usefixtures("small_parts"), pytest.mark.filterwarnings("ignore:Numcodecs codecs")]

DATA = correlated(120, 12).reshape(120, 3, 4)


@pytest.mark.parametrize("form", [form for form in FILES if form != "hdf5 virtual"])
def test_every_format_reads_from_a_bucket(form, bucket, tmp_path, tune):
    tune(request_bytes=3000)
    data = DATA.reshape(fitting(form, DATA.shape))
    source = upload(FILES[form](tmp_path, data), bucket)
    assert_promise(streampca.fit(str(source), 3, solver="gram" if len(form) % 2 else "auto", workers=2), data)


def test_sparse_data_and_globs(bucket, tmp_path):
    rows = DATA.reshape(120, 12).clip(0)
    cells = anndata.AnnData(csc_matrix(rows))
    cells.write_h5ad(tmp_path / "cells.h5ad")
    anndata.AnnData(cells.X.tocsr()).write_zarr(tmp_path / "cells.zarr")
    INPUTS["glob"](tmp_path, rows)
    for path in tmp_path.iterdir():
        upload(path, bucket)
    for name in ("cells.h5ad", "cells.zarr", "part-*.npy"):
        model = streampca.fit(str(bucket / name), 3)
        streampca.encode(model, str(bucket / name), tmp_path / "codes", overwrite=True)
        assert_allclose(read_anywhere(tmp_path / "codes", "scores"), model.transform(rows), atol=1e-12)


@pytest.mark.parametrize("root", ["s3", "memory://streampca-test"])
def test_the_whole_job(root, bucket, tmp_path):
    root = bucket if root == "s3" else files.locate(root)
    source = str(upload(write_zarr(tmp_path, DATA), bucket))
    for _ in range(2):
        model = streampca.fit(source, 12, f"{root}/model", overwrite=True)
    streampca.encode(f"{root}/model", source, f"{root}/codes")
    streampca.decode(f"{root}/codes", f"{root}/restored")
    assert_allclose(read_anywhere(root / "restored", "data"), DATA)
    assert streampca.verify(f"{root}/codes").model_id == model.id
    assert not any("partial" in name for name in files_in(root))


def test_many_stores_share_one_client(bucket, tmp_path):
    for number, rows in enumerate(np.split(DATA, 12)):
        upload(write_zarr(tmp_path, rows, f"{number}.zarr", chunks=rows.shape), bucket)
    before = len(s3fs.S3FileSystem._cache)
    assert_promise(streampca.fit(str(bucket / "*.zarr"), 3), DATA)
    assert len(s3fs.S3FileSystem._cache) == before


def test_outputs_are_as_safe_as_on_disk(bucket, tmp_path):
    source, model = upload(write_zarr(tmp_path, DATA), bucket), streampca.fit(DATA, 2, bucket / "model")
    files.put(bucket / "notes" / "precious.txt", b"!")
    files.put(bucket / "model" / "precious.txt", b"!")
    before = files_in(bucket)
    for output in (
        source,
        source / "inner",
        bucket,
        bucket / "notes",
        bucket / "model",
        bucket / "model" / "inner",
    ):
        with pytest.raises(InputError):
            streampca.encode(model, source, output, overwrite=True)
    assert files_in(bucket) == before


def test_failed_requests_are_tried_again_and_never_taken_for_absent_chunks(
    bucket, tmp_path, monkeypatch, tune
):
    source, count, request = (
        upload(write_zarr(tmp_path, DATA), bucket),
        itertools.count(),
        s3fs.S3FileSystem._cat_file,
    )
    failing = [3]

    async def flaky(self, path, *arguments, **options):
        if "/c/" in path and next(count) % failing[0] == 0:
            raise ConnectionResetError("reset")
        return await request(self, path, *arguments, **options)

    tune(retry_seconds=(0,) * 9)
    monkeypatch.setattr(
        source.system,
        "cat_file",
        lambda *a, **k: s3fs.core.sync(source.system.loop, flaky, source.system, *a, **k),
    )
    assert_promise(streampca.fit(source, 3), DATA)
    failing[0] = 1
    with pytest.raises(InputError, match=r"chunk c/\d.* reset"):
        streampca.fit(source, 3)


def test_reads_overlap_with_each_other_and_with_arithmetic(bucket, tmp_path, monkeypatch, tune):
    tune(request_bytes=1, parts_per_thread=1)
    source = upload(write_zarr(tmp_path, np.tile(DATA, (4, 1, 1)), chunks=(120, 3, 4)), bucket)
    together, computed, fetch = threading.Barrier(3, timeout=30), threading.Event(), files.fetch

    def waiting(place, part=None):
        if "/c/3" in str(place):
            assert computed.wait(30)
        elif "/c/" in str(place):
            together.wait()
        return fetch(place, part)

    monkeypatch.setattr(files, "fetch", waiting)
    model = streampca.fit(source, 3, workers=1, progress=lambda label, done, total: done and computed.set())
    assert model.n_samples == 480


@pytest.mark.slow
def test_credentials_reach_no_store_and_no_message(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            data = (tmp_path / "data.npy").read_bytes()
            if "data.npy" not in self.path:
                return self.send_error(403)
            first, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
            data = data[int(first) : int(last or len(data)) + 1]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data)

    write_npy(tmp_path, DATA)
    model, quiet = streampca.fit(DATA, 2, tmp_path / "model"), {"env": os.environ | {"NO_PROXY": "127.0.0.1"}}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://user:secret@127.0.0.1:{server.server_port}"
        runs = [
            command(
                "encode",
                tmp_path / "model",
                f"{url}/data.npy?signature=secret",
                "-o",
                tmp_path / "codes",
                "--json",
                **quiet,
            ),
            command("update", tmp_path / "state", f"{url}/data.npy?signature=secret", "-k", 2, **quiet),
            command("plan", f"{url}/other.npy?signature=secret", "-k", 2, status=2, **quiet),
            command("plan", "s3://key:sec/ret-secret@bucket/data.npy", "-k", 2, status=2),
        ]
        server.shutdown()
    assert_allclose(read_anywhere(tmp_path / "codes", "scores"), model.transform(DATA))
    assert not any("secret" in done.stdout + done.stderr for done in runs)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.fixture
def leased(outputs, monkeypatch):
    """A folder where locks are leases: on S3, or on a disk without flock."""

    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    return outputs


def test_another_machines_lease_holds_until_it_is_old(leased, tune):
    files.make_folder(workshop := leased / ".model.streampca-partial")
    files.put(workshop / "lock.1", json.dumps(["token", "another machine", os.getpid()]).encode())
    with pytest.raises(streampca.BusyError):
        streampca.fit(DATA, 2, leased / "model")
    tune(lease_seconds=0)
    streampca.fit(DATA, 2, leased / "model")
    assert files.names_in(leased) == ["model"]


def test_a_lease_is_renewed_and_a_run_that_lost_it_publishes_nothing(leased, tune):
    tune(renew_seconds=0.05)
    lease = leased / ".model.streampca-partial" / "lock.1"
    with pytest.raises(streampca.BusyError), publish(leased / "model", overwrite=False) as draft:  # noqa: PT012
        first, deadline = files.modified(lease), time.monotonic() + 30
        while files.modified(lease) == first:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        files.put(draft.store / "zarr.json", b"{}")
        files.put(lease.parent / "lock.2", b"a successor")
    assert not (leased / "model").exists()
    assert (lease.parent / "lock.2").exists()
