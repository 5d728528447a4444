"""The processes that job_suites starts. Run as: job_steps NAME ARGUMENT..."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import streampca
from bench.contestants import N_COMPONENTS

WIDTH = 128


def checkpointed(job: str, path: str, output: str, seconds: str) -> None:
    from streampca.core.resources import core_limit
    from streampca.passes.checkpoints import Merger

    spent, keep = [], Merger.keep

    def timed(*arguments: Any) -> Any:
        began = time.perf_counter()
        outcome = keep(*arguments)
        spent.append(time.perf_counter() - began)
        return outcome

    Merger.keep = timed
    if job == "encode":
        arguments = (
            streampca.fit(np.load(Path(path).with_suffix(".npy"), mmap_mode="r")[:5000], N_COMPONENTS),
            path,
        )
    else:
        arguments = (path, N_COMPONENTS)
    function, began = getattr(streampca, job), time.perf_counter()
    function(*arguments, output, checkpoint_seconds=float(seconds))
    work = time.perf_counter() - began
    print(json.dumps({"work_seconds": work, "share": sum(spent) / (work * core_limit())}))


def history(folder: str, count: str) -> None:
    """A state that holds `count` files of 1 MiB, with a new one of 128 MiB beside them."""
    random, root = np.random.default_rng(0), Path(folder)
    root.mkdir(parents=True)
    for number in range(int(count)):
        np.save(root / f"{number}.npy", random.standard_normal((2**11, WIDTH), np.float32))
    streampca.update(root / "state", root / "*.npy", N_COMPONENTS)
    np.save(root / "new.npy", random.standard_normal((2**18, WIDTH), np.float32))


def partition(folder: str, number: str, rows: str, width: str, seed: str) -> None:
    """One day of embeddings with ids, as Parquet. Another seed corrects its values."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    n_rows, n_features = int(rows), int(width)
    values = np.random.default_rng([int(seed), int(number)]).standard_normal((n_rows, n_features), np.float32)
    values /= np.sqrt(np.arange(1, n_features + 1, dtype=np.float32))
    ids = int(number) * n_rows + np.arange(n_rows)
    table = pa.table({"id": ids, "embedding": pa.FixedSizeListArray.from_arrays(values.ravel(), n_features)})
    pq.write_table(table, Path(folder, f"day-{number}.parquet"), use_dictionary=False)


def lake(folder: str, count: str, rows: str, width: str) -> None:
    Path(folder).mkdir(parents=True)
    for number in range(int(count)):
        partition(folder, str(number), rows, width, "0")


def on_lake(job: str, folder: str, output: str) -> None:
    """A fit or a mirroring update. Its time leaves out the imports."""
    import dask.threaded  # noqa: F401
    import pyarrow.parquet  # noqa: F401
    import scipy.linalg  # noqa: F401

    function = getattr(streampca, job)
    began = time.perf_counter()
    if job == "fit":
        function(folder, N_COMPONENTS, output, id_column="id")
    else:
        function(output, folder, N_COMPONENTS, id_column="id", sync=True)
    print(json.dumps({"work_seconds": time.perf_counter() - began}))


def parts(folder: str, count: str) -> None:
    random = np.random.default_rng(0)
    for number in range(int(count)):
        streampca.summarize(random.standard_normal((2**10, WIDTH)), Path(folder, str(number)))


def cluster(workers: str) -> None:
    """It prints its address, and ends with its standard input."""
    from distributed import LocalCluster

    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(
        n_workers=int(workers), threads_per_worker=1, memory_limit="8GB", **loopback
    ) as running:
        print(running.scheduler_address, flush=True)
        sys.stdin.read()


def upload(path: str, url: str) -> None:
    import fsspec

    fsspec.filesystem("s3").put(path, url, recursive=True)


if __name__ == "__main__":
    STEPS = {
        step.__name__: step
        for step in (checkpointed, history, partition, lake, on_lake, parts, cluster, upload)
    }
    STEPS[sys.argv[1]](*sys.argv[2:])
