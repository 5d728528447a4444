"""Measured peak memory of the real command, on inputs larger than the budget."""

import json
import re
import shutil
import sys
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from support import (
    command,
    correlated,
    dense_svd,
    peak,
    read,
    write_csv,
    write_hdf5,
    write_netcdf,
    write_npy,
    write_npz,
    write_parquet,
    write_zarr,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes on Linux only"),
]

REPEATS = 100


@pytest.mark.parametrize(
    "write",
    [
        write_npy,
        lambda folder, data: write_npy(folder, np.asfortranarray(data)),
        write_npz,
        lambda folder, data: write_hdf5(folder, data, chunks=(4000, 64), compression="lzf"),
        lambda folder, data: write_zarr(folder, data, chunks=(20_000, 64)),
        lambda folder, data: write_zarr(folder, data, chunks=(len(data), 1)),
    ],
    ids=["npy", "npy Fortran", "npz", "hdf5", "zarr", "zarr whole columns"],
)
def test_every_job_stays_under_the_budget(write, tmp_path):
    rows = correlated(10_000, 64).astype("f4")
    source = write(tmp_path, np.tile(rows, (REPEATS, 1)))  # 256MB
    model, codes, restored = (tmp_path / f"{name}.zarr" for name in ("model", "codes", "restored"))
    for arguments in (
        ("fit", source, "-k", 4, "--ddof", 0, "-o", model),
        ("encode", model, source, "-o", codes),
        ("evaluate", model, source),
        ("decode", codes, "-o", restored),
    ):
        assert peak(*arguments, "--memory", "200MB") < 200e6
    assert_allclose(read(model, "explained_variance"), dense_svd(rows, ddof=0)[0][:4], rtol=1e-6)
    expected = (rows - read(model, "mean")) @ read(model, "components").T
    assert_allclose(read(codes, "scores"), np.tile(expected, (REPEATS, 1)), atol=1e-5)
    assert set(tmp_path.iterdir()) == {source, model, codes, restored}


@pytest.mark.parametrize(
    ("solver", "k", "width"),
    [
        ("covariance", 10, 1500),
        ("covariance", 120, 2600),
        ("covariance", 0.99, 1700),
        ("qr", 9, 1700),
        ("qr", 1100, 1100),
    ],
)
def test_the_amount_quoted_in_a_refusal_is_enough(solver, k, width, tmp_path):
    source = write_zarr(tmp_path, correlated(8000, width).astype("f4"), chunks=(1000, width))
    assert_quotes_hold(tmp_path, source, "-k", k, "--solver", solver)


@pytest.mark.parametrize(
    ("solver", "shape", "chunks"),
    [
        ("gram", (100, 500_000), (2, 500_000)),
        ("krylov", (1500, 30_000), (1500, 500)),
        ("krylov", (6000, 6000), (200, 6000)),
        ("auto", (1_000_000, 50), (1_000_000, 50)),
    ],
)
def test_quotes_hold_for_any_shape(solver, shape, chunks, tmp_path):
    random = np.random.default_rng(0)
    data = (random.random((shape[0], 40), "f4") / np.arange(1, 41, dtype="f4")) @ random.random(
        (40, shape[1]), "f4"
    )
    assert_quotes_hold(tmp_path, write_zarr(tmp_path, data, chunks=chunks), "-k", 20, "--solver", solver)


@pytest.mark.parametrize("form", ["csr", "coo"])
def test_quotes_hold_for_sparse_rows_of_uneven_length(form, tmp_path):
    random = np.random.default_rng(0)
    rows, columns = ((size * random.random(8_000_000) ** 3).astype("i4") for size in (200_000, 20_000))
    matrix = scipy.sparse.coo_array((np.ones(len(rows), "f4"), (rows, columns)), shape=(200_000, 20_000))
    scipy.sparse.save_npz(tmp_path / "data.npz", matrix.asformat(form), compressed=False)
    assert_quotes_hold(tmp_path, tmp_path / "data.npz", "-k", 2)
    encode = ("encode", tmp_path / "a.zarr", tmp_path / "data.npz", "-o", tmp_path / "codes.zarr")
    assert peak(*encode, "--memory", "200MB") < 200e6


def assert_quotes_hold(tmp_path, *arguments):
    amount = re.search(
        r"--memory (\d+)MB", command("plan", *arguments, "--memory", "120MB", status=2).stderr
    )[1]
    assert peak("fit", *arguments, "-o", tmp_path / "a.zarr", "--memory", f"{amount}MB") < int(amount) * 1e6
    projected = json.loads(command("plan", *arguments, "--json").stdout)["memory"]
    assert peak("fit", *arguments, "-o", tmp_path / "b.zarr") < projected


@pytest.mark.parametrize(
    ("write", "shape"),
    [
        (partial(write_parquet, row_group_size=None), (1_000_000, 64)),
        (partial(write_parquet, row_group_size=None, lists=pa.list_), (200_000, 400)),
        (write_csv, (6000, 500)),
        (partial(write_netcdf, form="NETCDF3_CLASSIC", fill_value=0), (300, 200_000)),
    ],
    ids=["parquet", "parquet lists", "csv", "netcdf with a mask"],
)
def test_quotes_hold_for_tables_and_masks(write, shape, tmp_path):
    data = np.random.default_rng(0).random(shape, "f4") + 1
    data[:, ::3] = 0
    assert_quotes_hold(tmp_path, write(tmp_path, data), "-k", 3)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((400_000, 100), "f4"), ((40, 1000, 1000), "f4"), ((600, 200, 200), "f8")]
)
def test_archives_and_reports_stay_under_the_quoted_budget(shape, dtype, tmp_path):
    random = np.random.default_rng(0)
    source = write_npy(tmp_path, random.standard_normal(shape, dtype).cumsum(axis=-1))
    command("fit", source, "-k", 3, "--tolerance", 0.1, "-o", tmp_path / "model")
    for arguments in (
        ("compress", source, "--max-error", "0.1%", "-o", tmp_path / "archive"),
        ("decompress", tmp_path / "archive", "-o", tmp_path / "restored"),
        ("report", tmp_path / "model", source, "-o", tmp_path / "report.html"),
    ):
        amount = re.search(r"--memory (\d+)MB", command(*arguments, "--memory", "120MB", status=2).stderr)[1]
        assert peak(*arguments, "--memory", f"{amount}MB") < int(amount) * 1e6, arguments[0]
    assert peak("compress", source, "--rmse", 1, "-o", tmp_path / "other", "--memory", "512MB") < 512e6


@pytest.mark.parametrize(
    ("write", "count"), [(write_npy, 20_000), (write_parquet, 1200)], ids=["npy", "parquet"]
)
def test_quotes_hold_for_many_files(write, count, tmp_path):
    first = write(tmp_path, correlated(4, 200).astype("f4"))
    for number in range(count):
        shutil.copy(first, tmp_path / f"input-{number}")
    command("fit", first, "-k", 2, "-o", tmp_path / "model")
    arguments = ("encode", tmp_path / "model", tmp_path / "input-*", "-o", tmp_path / "codes")
    amount = re.search(r"--memory (\d+)MB", command(*arguments, "--memory", "120MB", status=2).stderr)[1]
    assert peak(*arguments, "--memory", f"{amount}MB") < int(amount) * 1e6
