import re
from dataclasses import replace

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

import streampca
from streampca.core.resources import Resources, core_limit, memory_limit
from streampca.core.units import parse_memory
from streampca.passes.geometry import Geometry
from streampca.passes.planner import MOST_PARTS, choose_sizes
from streampca.solvers.choice import choose_solvers
from streampca.solvers.options import FitOptions


def sizes_up_to(power):
    return st.floats(0.31, power).map(lambda exponent: int(10**exponent))


@settings(max_examples=300)
@given(
    shape=st.tuples(sizes_up_to(10), sizes_up_to(7)),
    chunk=st.none() | st.tuples(sizes_up_to(6), sizes_up_to(7)),
    density=st.none() | st.floats(1e-5, 1),
    k=st.integers(1, 500) | st.sampled_from([None, 0.5, 0.95]),
    solver=st.sampled_from(["auto", "auto", "covariance", "qr", "gram", "krylov"]),
    memory=sizes_up_to(3).map(lambda size: size * 10**8),
    threads=st.integers(1, 32),
    processes=st.integers(1, 1000),
)
def test_a_plan_fits_or_quotes_an_amount_that_does(
    shape, chunk, density, k, solver, memory, threads, processes
):
    rows, columns = np.minimum(chunk, shape).tolist() if chunk and not density else (0, 0)
    geometry = Geometry(*shape, 4, 4 * rows * columns, 4 * rows * shape[1], 4 * columns * shape[0], density)
    request = FitOptions(min(k, *shape) if isinstance(k, int) else k, solver)
    resources = Resources(memory, threads, processes, is_local=processes == 1)
    try:
        solvers = choose_solvers(request, geometry, resources)
    except streampca.BudgetError as error:
        needed = parse_memory(re.search(r"--memory (\w+)", str(error))[1])
        assert needed > memory
        solvers = choose_solvers(request, geometry, resources := replace(resources, memory=needed))
    for cost in solvers[0].costs(request, geometry):
        sizes = choose_sizes(geometry, cost, resources)
        assert sizes.memory <= resources.memory
        assert 1 <= sizes.threads <= threads
        assert 1 <= sizes.parts <= max(MOST_PARTS, threads * processes)
        assert 1 <= sizes.tile_rows <= shape[cost.by_columns]


@pytest.mark.parametrize(
    ("shape", "density", "k", "memory", "expected"),
    [
        ((10**10, 128), None, 32, 1e9, "covariance"),
        ((10**6, 2000), None, 32, 1e9, "covariance"),
        ((30, 200), None, 5, 1e9, "covariance"),
        ((1000, 10**6), None, 20, 1e9, "gram"),
        ((100, 10**7), None, 5, 4e9, "gram"),
        ((20_000, 20_000), None, 32, 1e11, "block Krylov"),
        ((20_000, 20_000), None, 0.95, 1e11, "covariance"),
        ((10**6, 5000), None, 10, 3e8, "block Krylov"),
        ((50_000, 10**7), None, 10, 8e9, "block Krylov over columns"),
        ((10**6, 200), 0.1, 32, 1e9, "covariance"),
        ((10**10, 10**7), 1e-5, 10, 1e11, "block Krylov"),
        ((200_000, 20_000), 0.02, 32, 1e11, "block Krylov"),
    ],
)
def test_what_auto_chooses(shape, density, k, memory, expected):
    solvers = choose_solvers(FitOptions(k), Geometry(*shape, 4, density=density), Resources(int(memory), 4))
    assert (solvers[0].description if solvers[0].name == "krylov" else solvers[0].name) == expected


@pytest.mark.parametrize(
    ("shape", "chunks"), [((10**10, 3000), (1000, 3000)), ((2000, 1000, 10**4), (2000, 10, 10))]
)
def test_plan_reads_no_data_and_a_job_too_large_is_refused_at_once(shape, chunks, tmp_path):
    zarr.create_array(tmp_path / "huge.zarr", shape=shape, chunks=chunks, dtype="f4")
    plan = streampca.plan(tmp_path / "huge.zarr", 10, memory="5GB", workers=2)
    assert (plan.n_samples, plan.threads, plan.scratch) == (shape[0], 2, 0)
    assert plan.parts <= 2 * MOST_PARTS
    assert plan.memory <= plan.budget == 5 * 10**9
    with pytest.raises(streampca.BudgetError, match=r"000 features .* needs \d+MB .* may use 140MB"):
        streampca.fit(tmp_path / "huge.zarr", 10, memory="140MB")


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
    streampca.fit(np.random.default_rng(0).random((200, 4)), 2, solver=solver, workers=2)
    assert threadpool_info() == before
