"""A cluster that starts its workers on demand, on loopback."""

import dask.array as da
import pytest
from distributed import LocalCluster
from support import assert_promise, correlated

import streampca

pytestmark = pytest.mark.slow

DATA = correlated(180, 6)


@pytest.mark.parametrize("is_named", [True, False])
def test_an_adaptive_cluster_starts_from_no_worker(is_named):
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=0, threads_per_worker=1, memory_limit="1GB", **loopback) as cluster:
        cluster.adapt(maximum=2)
        if is_named:
            assert_promise(streampca.fit(DATA, 2, scheduler=cluster), DATA)
        else:
            with cluster.get_client():
                assert_promise(streampca.fit(da.from_array(DATA, (60, 6)), 2), DATA)
