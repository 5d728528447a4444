import os
import uuid
import zlib
from collections import defaultdict
from contextlib import ExitStack

import hdf5plugin  # noqa: F401 (if netCDF4 is loaded first, h5py fails to write with these filters)
import numpy as np
import pytest
from bench.s3 import BUCKET, s3_server
from hypothesis import HealthCheck, settings
from scipy.sparse import csr_array

import streampca
from streampca.core.files import locate
from streampca.core.tuning import tuned

# Tests share the cores, and OpenMP threads that spin while they wait would slow PyTorch down tenfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    """Mark as slow what needs the S3 server, and the cases of a test beyond its `quick_cases`."""
    cases_by_test = defaultdict(list)
    for item in items:
        if "s3_environment" in item.fixturenames:
            item.add_marker("slow")
        if item.get_closest_marker("quick_cases") and not item.get_closest_marker("slow"):
            cases_by_test[item.path, item.originalname].append(item)
    for cases in cases_by_test.values():
        count = cases[0].get_closest_marker("quick_cases").args[0]
        # A hash spreads the choice over all parameters, and is the same in every run.
        cases.sort(key=lambda case: zlib.crc32(case.name.encode()))
        for case in cases[count:]:
            case.add_marker("slow")


@pytest.fixture
def tune():
    """Changes fields of `Tuning` until the end of the test: `tune(tile_bytes=2048)`."""
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(tuned(**changes))


@pytest.fixture
def small_parts(tune):
    """Plan small inputs like large ones: many parts, tiles and output chunks."""
    tune(
        smallest_part_bytes=64,
        tile_bytes=2048,
        shortest_scatter_tile=8,
        loadings_tile_cells=64,
        model_tile_rows=8,
        at_once_values=0,
        batch_values=100,
        least_batch_rows=5,
        store_chunk_bytes=700,
    )


@pytest.fixture(params=["auto", "covariance", "qr", "gram", "krylov", "krylov over columns"])
def solver(request, tune):
    if request.param.startswith("krylov"):
        tune(preferred_solver=request.param.replace("krylov", "block Krylov"))
    return request.param.split()[0]


@pytest.fixture(params=["dense", "sparse"])
def fit(request, solver):
    """`streampca.fit` through each solver, with NumPy arrays as they are or as CSR."""

    def convert(data):
        if isinstance(data, list):
            return list(map(convert, data))
        is_convertible = isinstance(data, np.ndarray) and data.dtype.isnative and data.dtype != "f2"
        return csr_array(data) if request.param == "sparse" and is_convertible else data

    def fit(data, *arguments, **options):
        return streampca.fit(convert(data), *arguments, solver=solver, **options)

    return fit


@pytest.fixture(scope="session")
def s3_environment():
    with s3_server() as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        yield environment


@pytest.fixture
def bucket(s3_environment):
    """An empty prefix on a real S3 server."""
    return locate(f"s3://{BUCKET}/{uuid.uuid4().hex}")


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def outputs(request, tmp_path):
    """An empty folder of either kind."""
    if request.param == "s3":
        return request.getfixturevalue("bucket")
    (tmp_path / "outputs").mkdir()
    return tmp_path / "outputs"
