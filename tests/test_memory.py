"""Measured peak memory of the real command, on inputs larger than the budget."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import (
    COMMAND,
    command,
    correlated,
    dense_svd,
    read,
    write_hdf5,
    write_npy,
    write_npz,
    write_zarr,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes on Linux only")

# A child's peak starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""
REPEATS = 100


def peak(*arguments):
    return int(subprocess.check_output([sys.executable, "-c", MEASURE, COMMAND, *map(str, arguments)]))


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
    [("auto", 10, 1500), ("auto", 0.99, 1000), ("auto", 0.99, 1700), ("qr", 9, 1700), ("qr", 1100, 1100)],
)
def test_the_amount_quoted_in_a_refusal_is_enough(solver, k, width, tmp_path):
    source = write_zarr(tmp_path, correlated(8000, width).astype("f4"), chunks=(1000, width))
    arguments = (source, "-k", k, "--solver", solver)
    amount = re.search(
        r"--memory (\d+)MB", command("plan", *arguments, "--memory", "140MB", status=2).stderr
    )[1]
    assert peak("fit", *arguments, "-o", tmp_path / "a.zarr", "--memory", f"{amount}MB") < int(amount) * 1e6
    projected = json.loads(command("plan", *arguments, "--json").stdout)["memory"]
    assert peak("fit", *arguments, "-o", tmp_path / "b.zarr") < projected
