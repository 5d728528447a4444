"""Which files and batches an input stands for, and which of their values are missing."""

import gc
import http.server
import io
import subprocess
import sys
import threading
import zipfile
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.sparse import csc_array, csr_array
from support import assert_promise, correlated, read, upload, write_hdf5, write_npy, write_parquet, write_zarr

import streampca
from streampca import InputError
from streampca.readers.options import ReadOptions

pytestmark = [pytest.mark.quick_cases(8), pytest.mark.usefixtures("small_parts")]

DATA = correlated(60, 4)
FRAME = pd.DataFrame(DATA, columns=list("abcd"))


@pytest.mark.parametrize("name", ["000000_0", "part-1.snappy", "_day=2/part-0.parquet"])
def test_a_folder_stands_for_all_its_parquet_files(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    write_parquet(tmp_path, DATA[:25], "part-0.parquet")
    write_parquet(tmp_path, DATA[25:], name)
    write_parquet(tmp_path, DATA, "part-2.parquet.tmp")
    (tmp_path / "README").write_text("PAR1 and PAR2 are in metres.")
    assert_promise(streampca.fit(tmp_path), DATA)
    write_parquet(tmp_path, DATA[:25], "part-0.parquet.bak")
    with pytest.raises(InputError, match="may be a backup"):
        streampca.fit(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "rows"), [("**/*.npy", 20), ("*/*", 20), (".old/*.npy", 30), ("*/.*", 10)]
)
def test_globs_treat_hidden_names_alike_on_disk_and_on_s3(pattern, rows, tmp_path, bucket):
    for name, count in (("new/a.npy", 20), (".old/a.npy", 30), ("new/.b.npy", 10)):
        (tmp_path / "d" / name).parent.mkdir(exist_ok=True, parents=True)
        np.save(tmp_path / "d" / name, DATA[:count])
        (bucket / "d" / name).call("pipe_file", (tmp_path / "d" / name).read_bytes())
    for root in (tmp_path, bucket):
        assert streampca.fit(f"{root}/d/{pattern}", 1).n_samples == rows


@pytest.mark.parametrize("member", ["d.npy", "*.npy"])
def test_members_of_one_name_in_two_archives(member, tmp_path):
    for day, rows in enumerate((DATA[:30], DATA[30:])):
        stream = io.BytesIO()
        np.save(stream, rows)
        with zipfile.ZipFile(tmp_path / f"day{day}.zip", "w") as archive:
            archive.writestr("d.npy", stream.getvalue())
    urls = [f"zip://{member}::{tmp_path}/day{day}.zip" for day in (0, 1, 0)]
    assert_promise(streampca.fit(urls), DATA)
    for count in (1, 2):
        streampca.update(tmp_path / "state", urls[:count], 4)
    assert_promise(streampca.load(tmp_path / "state"), DATA)


@pytest.mark.slow
@pytest.mark.parametrize("has_listings", [True, False])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_zarr_folder_over_http(zarr_format, has_listings, tmp_path, monkeypatch):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, path):
            return super().list_directory(path) if has_listings else self.send_error(404)

    def write(rows):
        group = xr.Dataset({"v": (("step", "site"), rows)}, {"site": list("abcd")})
        group.to_zarr(tmp_path / "g.zarr", mode="w", zarr_format=zarr_format, consolidated=False)

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/g.zarr"
        try:
            for count in (30, 60):  # no stamp may hide that it grew
                write(DATA[:count])
                streampca.update(tmp_path / "state", url, 4, var=None if has_listings else "v")
            assert_promise(streampca.fit(f"{url}/v/", 4, tmp_path / "model"), DATA)
            with pytest.raises(InputError, match="does not exist"):
                streampca.fit(f"{url}/other")
        finally:
            server.shutdown()
    model = streampca.load(tmp_path / "state")
    assert_promise(model, DATA)
    assert model.feature_names == tuple("abcd")


FORKING = """
import multiprocessing, sys, streampca

def count(url):
    return streampca.fit(url, 1).n_samples

before = count(sys.argv[1])
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(before, pool.apply_async(count, sys.argv[1:]).get(60), count(sys.argv[1]))
"""


@pytest.mark.parametrize("write", [write_npy, write_zarr])
def test_s3_in_a_forked_child(write, tmp_path, bucket):
    url = str(upload(write(tmp_path, DATA), bucket))
    done = subprocess.run([sys.executable, "-c", FORKING, url], capture_output=True, text=True)
    assert done.stdout.split() == ["60"] * 3, done.stderr


def with_gaps(dtype, marker):
    values = (DATA * 100).astype(dtype)
    marked = values.copy()
    marked[:, 1] = marker
    marked[7] = marker
    return marked, np.delete(np.delete(values, 1, axis=1), 7, axis=0)


@pytest.mark.parametrize(
    "convert",
    [
        write_npy,
        write_hdf5,
        write_zarr,
        write_parquet,
        lambda folder, data: data,
        lambda folder, data: da.from_array(data, chunks=(25, 3)),
        lambda folder, data: csr_array(data),
        lambda folder, data: csc_array(data),
        lambda folder, data: iter([data[:25], data[25:]]),
    ],
)
@pytest.mark.parametrize(("dtype", "marker"), [("i2", -9999), ("f4", 1e20), ("f8", np.float32(1e20))])
def test_a_fill_value_in_any_format(convert, dtype, marker, tmp_path):
    marked, clean = with_gaps(dtype, marker)
    model = streampca.fit(convert(tmp_path, marked), 3, fill_value=[1e20, -9999])
    assert_allclose(model.explained_variance, streampca.fit(clean).explained_variance, rtol=1e-6)
    assert model.n_samples == 59


def test_a_fill_value_adds_to_those_of_a_packed_file(tmp_path):
    marked, clean = with_gaps("i2", -9999)
    marked[7] = 32767
    packed = xr.DataArray(marked, attrs={"scale_factor": 0.5, "_FillValue": np.int16(32767)})
    packed.to_netcdf(tmp_path / "data.nc")
    model = streampca.fit(tmp_path / "data.nc", 3, fill_value=-9999)
    assert_allclose(model.explained_variance, streampca.fit(clean / 2).explained_variance, rtol=1e-6)
    with pytest.raises(InputError, match="as it is stored"):
        streampca.fit(tmp_path / "data.nc", fill_value=-4999.5)
    with pytest.raises(InputError, match="can't be 0"):
        streampca.fit(csr_array(DATA), fill_value=0)


def test_ledgers_tell_options_apart_only_where_they_are_given():
    assert ReadOptions.parse({"var": "x", "na": (), "fill_value": None}).describe() == "x None"
    assert ReadOptions.parse({"fill_value": "-1.0"}).describe() == "None None fill_value=(-1,)"


def refilled(size):
    buffer = np.empty((size, 4))
    for start in range(0, 60, size):
        buffer[:] = DATA[start : start + size]
        yield buffer if size > 1 else buffer[0]


@pytest.mark.parametrize(
    "stream",
    [
        lambda: refilled(20),
        lambda: refilled(1),
        lambda: iter(DATA.tolist()),
        lambda: (np.asfortranarray(rows) for rows in (DATA[:25], DATA[:0], DATA[25:])),
        lambda: map(csr_array, (DATA[:25], DATA[25:])),
        lambda: iter([FRAME[:25], FRAME[25:][list("dcba")]]),
        lambda: dd.from_pandas(FRAME, npartitions=3),
    ],
)
def test_batches(stream, tmp_path):
    (tmp_path / "scratch").mkdir()
    model = streampca.fit(stream(), scratch=tmp_path / "scratch")
    assert_promise(model, DATA)
    streampca.encode(model, stream(), tmp_path / "codes")
    assert_allclose(read(tmp_path / "codes", "scores"), model.transform(DATA))
    assert_allclose(streampca.PCA(2).fit(stream()).transform(stream()), model.transform(DATA)[:, :2])
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())


def test_batches_keep_their_labels_and_weights(tmp_path):
    frame = FRAME.assign(key=[f"k{at}" for at in range(60)], w=np.arange(60) % 3 + 1)
    batches = [frame[:10], frame[10:]]
    model = streampca.fit(iter(batches), id_column="key", sample_weights="w")
    assert_allclose(model.mean, np.average(DATA, axis=0, weights=frame["w"]))
    streampca.encode(model, iter(batches), tmp_path / "codes")
    assert list(read(tmp_path / "codes", "key")) == list(frame["key"])


def test_a_generator_that_yields_none():
    with pytest.raises(InputError, match="yields None"):
        streampca.fit(iter([np.eye(3), None, np.eye(3)]), 1)


def test_a_generator_that_was_read_already():
    with pytest.raises(InputError, match="read already"):
        streampca.PCA(2).fit_transform(refilled(20))


STREAMING = """
import re, sys, numpy as np, streampca

def batch(seed):
    return np.tile(np.random.default_rng(seed).random((200, 50)), (100, 1))  # 8MB

if sys.argv[1] == "generator":
    model = streampca.fit(map(batch, range(60)), 2, memory="300MB")
else:
    import dask.dataframe as dd, pandas as pd
    frame = dd.from_map(lambda seed: pd.DataFrame(batch(seed)), range(60))
    model = streampca.PCA(2, memory="300MB").fit(frame).model_
print(model.n_samples, re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("kind", ["generator", "Dask DataFrame"])
def test_batches_are_not_held(kind):
    done = subprocess.run([sys.executable, "-c", STREAMING, kind], capture_output=True, text=True, check=True)
    rows, kibibytes = map(int, done.stdout.split())
    assert rows == 1_200_000
    assert 1024 * kibibytes < 300e6
