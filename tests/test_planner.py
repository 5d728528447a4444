import re

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

import streampca
from streampca.planner import MOST_PARTS, Geometry, choose_sizes
from streampca.resources import Resources, core_limit, memory_limit
from streampca.solvers.spectrum import Request
from streampca.units import parse_memory


@given(
    n_samples=st.integers(2, 10**10),
    n_features=st.integers(1, 20_000),
    chunk=st.tuples(st.integers(0, 10**6), st.integers(1, 20_000)),
    memory=st.integers(10**8, 10**11),
    threads=st.integers(1, 128),
    processes=st.integers(1, 1000),
    solver=st.sampled_from([QR(), Covariance(single=True)]),
)
def test_a_plan_fits_or_quotes_an_amount_that_does(
    n_samples, n_features, chunk, memory, threads, processes, solver
):
    rows = min(chunk[0], n_samples)
    geometry = Geometry(n_samples, n_features, 4, 4 * rows * min(chunk[1], n_features), 4 * rows * n_features)
    cost = solver.cost(Request(1), n_samples, n_features)
    try:
        sizes = choose_sizes(geometry, cost, Resources(memory, threads, processes))
    except streampca.BudgetError as error:
        needed = parse_memory(re.search(r"--memory (\w+)", str(error))[1])
        assert needed > memory
        sizes = choose_sizes(geometry, cost, Resources(memory := needed, threads, processes))
    assert sizes.memory <= memory
    assert 1 <= sizes.threads <= threads
    assert 1 <= sizes.parts <= max(MOST_PARTS, threads * processes)
    assert 1 <= sizes.tile_rows <= n_samples


def test_plan_reads_no_data_and_a_job_too_large_is_refused_at_once(tmp_path):
    zarr.create_array(tmp_path / "huge.zarr", shape=(10**10, 3000), chunks=(1000, 3000), dtype="f4")
    plan = streampca.plan(tmp_path / "huge.zarr", 10, memory="1GB", workers=2)
    assert (plan.n_samples, plan.solver, plan.passes, plan.threads) == (10**10, "covariance", 1, 2)
    assert plan.memory <= plan.budget == 10**9
    with pytest.raises(streampca.BudgetError, match=r"3000 features .* needs \d+MB .* may use 200MB"):
        streampca.fit(tmp_path / "huge.zarr", 10, memory="200MB")


def test_the_default_budget_is_half_the_limit(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    assert streampca.plan(np.ones((9, 3)), 2).budget == 500 * 2**20


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/slurm/job/step",
            "sys/fs/cgroup/slurm/job/step/memory.max": "max",
            "sys/fs/cgroup/slurm/job/memory.max": "300000000",
            "sys/fs/cgroup/slurm/job/cpu.max": "max 100000",
            "sys/fs/cgroup/slurm/cpu.max": "50000 100000",
        },
        {
            "proc/self/cgroup": "4:memory:/job/step\n3:cpu,cpuacct:/job",
            "sys/fs/cgroup/memory/job/step/memory.limit_in_bytes": "9223372036854771712",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "300000000",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
            "sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_limits_of_enclosing_cgroups(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (memory_limit(tmp_path, {}), core_limit(tmp_path, {})) == (300_000_000, 1)


def test_slurm_limits(tmp_path):
    assert memory_limit(tmp_path, {"SLURM_MEM_PER_CPU": "100", "SLURM_CPUS_PER_TASK": "4"}) == 400 * 2**20
    assert memory_limit(tmp_path, {"SLURM_MEM_PER_NODE": "0"}) == memory_limit(tmp_path, {})
    assert core_limit(tmp_path, {"SLURM_CPUS_PER_TASK": "1"}) == 1


def test_blas_threads_are_restored(solver, small_parts):
    import scipy.linalg  # noqa: F401

    before = threadpool_info()
    streampca.fit(np.random.default_rng(0).random((2000, 4)), 2, solver=solver, workers=2)
    assert threadpool_info() == before
