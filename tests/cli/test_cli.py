"""The real command, as a process."""

import json
import os
import pty
import re
import resource
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress

import click
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from support import COMMAND, assert_promise, command, correlated, read, snapshot, write_npy

import streampca
from streampca.cli import main

pytestmark = pytest.mark.quick_cases(4)

DATA = correlated(2000, 8)


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_npy(tmp_path, DATA)


def facts(*arguments):
    return json.loads(command(*arguments, "--json").stdout)


def test_the_whole_job_as_text():
    assert re.search(r"Passes +1", command("plan", "data.npy", "-k", 3).stdout)
    done = command("fit", "data.npy", "-k", 3, "-o", "model.zarr")
    assert "3 components keep" in done.stdout
    assert re.fullmatch(r"Fitting: 100% \(2000 of 2000\) in [\d.]+ s\n", done.stderr)
    assert "2000 × 3 float64" in command("encode", "model.zarr", "data.npy", "-o", "codes.zarr").stdout
    assert command("decode", "codes.zarr", "-o", "restored.zarr", "-q").stderr == ""
    peer = PCA(3).fit(DATA)
    restored = peer.inverse_transform(peer.transform(DATA))
    assert_allclose(read("restored.zarr", "data"), restored)
    assert f"{np.mean((restored - DATA) ** 2):.6g}" in command("evaluate", "model.zarr", "data.npy").stdout
    for store in ("model.zarr", "codes.zarr", "restored.zarr"):
        assert streampca.load("model.zarr").id in command("info", store).stdout


def test_options_reach_the_fit():
    np.save("turned.npy", DATA.T)
    options = "--no-center --standardize --whiten --ddof 0 --sample-axis -1 --solver QR --tolerance 1e-8"
    result = facts("fit", "turned.npy", "-k", "99%", "-o", "model.zarr", "--workers", 1, *options.split())
    model = streampca.load("model.zarr")
    assert_promise(model, DATA, center=False, standardize=True, ddof=0)
    assert (model.whiten, model.solver, model.tolerance) == (True, "qr", 1e-8)
    assert model.explained_variance_ratio[:-1].sum() < 0.99 <= model.explained_variance_ratio.sum()
    assert result["explained_variance"] == facts("info", "model.zarr")["explained_variance"]
    assert (
        facts("encode", "model.zarr", "data.npy", "--sample-axis", 0, "-o", "codes.zarr")["shape"][0] == 2000
    )


def test_demo():
    digits = load_digits().data
    peer = PCA(0.95).fit(digits)
    result = facts("demo", "-o", "demo")
    assert result["n_components"] == peer.n_components_
    restored = peer.inverse_transform(peer.transform(digits))
    assert_allclose(read("demo/restored.zarr", "images").reshape(digits.shape), restored, atol=1e-4)
    assert result["root_mean_squared_error"] == pytest.approx(np.sqrt(np.mean((restored - digits) ** 2)))
    assert "--overwrite" in command("demo", "-o", "demo", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit typo.npy -k 2 -o out", "typo.npy does not exist"),
        ("fit data.npy -k 9 -o out", "up to 8"),
        ("fit data.npy -k 2 -o out --memory 50MB", "Run it with --memory"),
        ("fit data.npy -k 2 -o out --scheduler typo.json", "neither a file nor an address"),
        ("fit data.npy -k 2 -o data.npy --overwrite", "is or contains the input"),
        ("encode data.npy data.npy -o out", "Pass a model"),
        ("info .", "not a finished store"),
    ],
)
def test_expected_errors_are_one_line_and_leave_nothing(arguments, message, tmp_path):
    before = snapshot(tmp_path)
    done = command(*arguments.split(), status=2)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert snapshot(tmp_path) == before


def test_a_full_disk_leaves_the_earlier_output(tmp_path):
    streampca.encode(streampca.fit(DATA, 8, "model.zarr"), DATA[:10], "codes.zarr")
    before = snapshot(tmp_path)
    done = command(
        *["encode", "model.zarr", "data.npy", "-o", "codes.zarr", "--overwrite"],
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert "codes.zarr can't be written: File too large" in done.stderr
    assert snapshot(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_the_earlier_output_and_no_lock(stop, tmp_path):
    earlier = streampca.fit(DATA, 2, "model.zarr")
    zarr.create_array("endless.zarr", shape=(10**11, 8), chunks=(10**5, 8), dtype="f4")
    arguments = ["fit", "endless.zarr", "-k", "2", "-o", "model.zarr", "--overwrite"]
    with subprocess.Popen([COMMAND, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None and not list(tmp_path.glob(".model*/*/")):
                time.sleep(0.05)
            assert "Another run" in command(*arguments, status=75).stderr
            process.send_signal(stop)
            assert process.wait(120) != 0
        finally:
            process.kill()
    assert streampca.load("model.zarr").id == earlier.id
    if stop == signal.SIGKILL:
        command("fit", "data.npy", "-k", 3, "-o", "model.zarr", "--overwrite")
    assert not list(tmp_path.glob(".*"))


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.run([COMMAND, "fit", "data.npy", "-k", "2", "-o", "model.zarr"], stderr=theirs, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        shown = terminal.read(4096)
    assert re.search(rb"Fitting: +0%\|", shown)


def test_help_imports_no_numerical_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streampca", "--help"], capture_output=True
    )
    assert b"encode" in done.stdout
    assert not re.search(rb"\| +(numpy|dask|zarr|scipy|h5py)\n", done.stderr)


@pytest.mark.parametrize("name", main.commands)
def test_no_option_loses_a_value_by_being_given_twice(name):
    options = [each for each in main.commands[name].params if isinstance(each, click.Option)]
    strict = main.commands[name]
    for option in options:
        if option.secondary_opts:
            arguments = [option.opts[0], option.secondary_opts[0]]
        elif option.is_flag or option.multiple:
            continue
        else:
            arguments = [option.opts[0], "1", f"{option.opts[-1]}=2"]
        result = CliRunner().invoke(strict, arguments)
        assert result.exit_code == 2
        assert re.search(f"{option.opts[-1]}.* is given 2 times", result.output)
    assert "times" not in CliRunner().invoke(strict, ["-q", "-q"]).output
