import pytest
from hypothesis import HealthCheck, settings

from streampca import planner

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
    monkeypatch.setattr("streampca.jobs.applying.TILE_ROWS", 8)
    monkeypatch.setattr("streampca.stores.arrays.CHUNK_BYTES", 700)


@pytest.fixture(params=["auto", "covariance", "qr"])
def solver(request):
    return request.param
