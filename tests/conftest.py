import uuid

import hdf5plugin  # noqa: F401 (if netCDF4 is loaded first, h5py fails to write with these filters)
import numpy as np
import pytest
from bench.s3 import BUCKET, s3_server
from hypothesis import HealthCheck, settings
from scipy.sparse import csr_array

import streampca
from streampca.core.files import locate
from streampca.passes import planner
from streampca.solvers import choice

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def small_parts(monkeypatch):
    """Plan small inputs like large ones: many parts, tiles and output chunks."""
    monkeypatch.setattr(planner, "SMALLEST_PART_BYTES", 64)
    monkeypatch.setattr(planner, "TILE_BYTES", 2048)
    monkeypatch.setattr("streampca.solvers.covariance.SHORTEST_TILE", 8)
    monkeypatch.setattr("streampca.solvers.loadings.TILE_CELLS", 64)
    monkeypatch.setattr("streampca.models.costs.TILE_ROWS", 8)
    monkeypatch.setattr("streampca.solvers.at_once.MOST_VALUES", 0)
    monkeypatch.setattr("streampca.readers.tables.batches.BATCH_VALUES", 100)
    monkeypatch.setattr("streampca.readers.tables.batches.LEAST_BATCH_ROWS", 5)
    monkeypatch.setattr("streampca.stores.arrays.CHUNK_BYTES", 700)


@pytest.fixture(params=["auto", "covariance", "qr", "gram", "krylov", "krylov over columns"])
def solver(request, monkeypatch):
    if request.param.startswith("krylov"):
        by_columns = request.param != "krylov"
        monkeypatch.setattr(
            choice,
            "_handicapped_time",
            lambda solver, *_: getattr(solver, "by_columns", by_columns) != by_columns,
        )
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


@pytest.fixture(params=["disk", "s3"])
def outputs(request, tmp_path):
    """An empty folder of either kind."""
    if request.param == "s3":
        return request.getfixturevalue("bucket")
    (tmp_path / "outputs").mkdir()
    return tmp_path / "outputs"
