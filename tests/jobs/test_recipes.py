"""The manual's shell scripts run as they stand."""

import io
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import COMMAND, assert_promise, correlated, read_anywhere, write_npy

import streampca
from streampca.core import files

pytestmark = pytest.mark.slow

DATA = correlated(600, 12)


def scripts_of(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(r"```sh\n(.*?)```", text, re.DOTALL)


def run(script, folder, **variables):
    path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | {"PATH": path} | variables, check=True)


def test_the_job_array(tmp_path):
    array, merge = scripts_of("jobs.md")
    (tmp_path / "data").mkdir()
    for day, rows in enumerate(np.split(DATA, 2)):
        write_npy(tmp_path / "data", rows, f"{day}.npy")
    for task in range(16):
        run(array, tmp_path, SLURM_ARRAY_TASK_ID=str(task), SLURM_ARRAY_TASK_COUNT="16")
    # As when one task is submitted again alone.
    run(array, tmp_path, SLURM_ARRAY_TASK_ID="2", SLURM_ARRAY_TASK_COUNT="1")
    run(merge, tmp_path)
    assert_promise(streampca.load(tmp_path / "model.zarr"), DATA)


def test_the_nightly_step_over_a_rolling_window(outputs, tmp_path):
    (nightly,) = scripts_of("scheduled.md")
    for day, ids in enumerate(np.split(np.arange(600), 3)):
        table = io.BytesIO()
        pd.DataFrame({"id": ids, "vector": list(DATA[ids])}).to_parquet(table)
        files.make_folder(outputs / "embeddings" / f"day={day}", parents=True)
        files.put(outputs / "embeddings" / f"day={day}" / "0.parquet", table.getvalue())
        files.remove(outputs / "embeddings" / f"day={day - 2}")
        run(nightly, tmp_path, ROOT=str(outputs))

    assert_promise(streampca.load(outputs / "state.zarr"), DATA[200:])
    first = streampca.load(outputs / "state.zarr" / "versions" / "1")
    assert_allclose(read_anywhere(outputs / "codes.zarr", "scores"), first.transform(DATA[200:]), atol=1e-12)
