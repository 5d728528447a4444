"""Running a pass on a `distributed` cluster."""

import logging
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from streampca.core.blas import blas_threads
from streampca.core.errors import BudgetError, InputError, StreamPCAError
from streampca.core.resources import Resources, memory_limit
from streampca.passes.checkpoints import Outcome
from streampca.passes.graph import Pass, Progress, build_graph

log = logging.getLogger("streampca")

_SLOTS_LOCK = threading.Lock()


@dataclass(frozen=True)
class Cluster:
    client: Any
    resources: Resources

    def run(self, job: Pass, progress: Progress | None) -> Outcome:
        from distributed import KilledWorker

        run_part = partial(_run_on_worker, uuid.uuid4().hex, job.threads)
        # The scheduler spreads tasks only where there are over two for each thread. Fewer all go to the
        # worker that holds what they depend on, so each worker then gets a copy of that.
        are_few = len(job.parts) <= 2 * sum(self.client.nthreads().values())
        copies = min(len(job.parts), self.resources.processes) if are_few else 1
        graph, amounts, root = build_graph(job, run_part, copies)
        future = self.client.get(graph, root, sync=False)
        try:
            if progress:
                self._follow(future, amounts, job.amount, partial(progress, job.label))
            return future.result()
        except KilledWorker as error:
            raise StreamPCAError(
                "Several workers died on the same part. See their logs; "
                "if they ran out of memory, lower --memory."
            ) from error
        finally:
            future.cancel()

    def _follow(
        self, future: Any, amounts: dict[Any, int], total: int, progress: Callable[[int, int], None]
    ) -> None:
        """Ask the scheduler, since a future for each part would keep every result in memory."""
        saved = total - sum(amounts.values())
        progress(min(total - 1, saved), total)
        while not future.done():
            try:
                future.exception(timeout=1)
            except TimeoutError:
                finished = self.client.run_on_scheduler(_finished_keys(), list(amounts))
                # Merges remain after the last part.
                progress(min(total - 1, saved + sum(map(amounts.__getitem__, finished))), total)
        if future.status == "finished":
            progress(total, total)


def _finished_keys() -> Callable[..., list[Any]]:
    # A closure is pickled whole, so the scheduler need not import anything for it.
    def finished(keys: list[Any], dask_scheduler: Any) -> list[Any]:
        tasks = dask_scheduler.tasks
        return [key for key in keys if key in tasks and tasks[key].state in ("memory", "released")]

    return finished


def _run_on_worker(token: str, threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with _SLOTS_LOCK:
        slots = _slots(token, threads)
    with slots, blas_threads(1):
        return function(*arguments, lambda amount: None)


@lru_cache(maxsize=64)
def _slots(token: str, threads: int) -> threading.Semaphore:
    """Keeps a worker within the budget where it has more threads than the plan uses."""
    return threading.Semaphore(threads)


@contextmanager
def connect(scheduler: Any) -> Iterator[Any]:
    """The client to use, or None for threads."""
    if scheduler == "threads" or (scheduler is None and "distributed" not in sys.modules):
        yield None
        return
    try:
        import distributed
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask's distributed package: install streampca's cluster extra."
        ) from error
    if scheduler is None:
        try:
            scheduler = distributed.default_client()
        except ValueError:
            scheduler = None
    if scheduler is None or isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    is_file = isinstance(scheduler, str | os.PathLike) and os.path.isfile(scheduler)
    if isinstance(scheduler, str | os.PathLike) and not is_file and ":" not in os.fspath(scheduler):
        raise InputError(f"--scheduler {scheduler} is neither a file nor an address such as tcp://host:8786.")
    place = {"scheduler_file": os.fspath(scheduler)} if is_file else {"address": scheduler}
    try:
        client = distributed.Client(**place, set_as_default=False)
    except (OSError, ValueError, KeyError) as error:
        raise StreamPCAError(f"The scheduler can't be reached: {error}. Check --scheduler.") from error
    with client:
        yield client


def cluster_resources(client: Any, budget: int | None, workers: int | None) -> Resources:
    while not (found := client.scheduler_info(n_workers=-1)["workers"].values()):
        log.warning("Waiting for the cluster's first worker")
        client.submit(int, pure=False).result()  # an adaptive cluster starts workers only for tasks
    limit = min(worker["memory_limit"] or memory_limit() for worker in found)
    if budget and budget > limit:
        raise BudgetError(f"--memory is per worker, and the smallest has {limit // 10**6}MB. Lower --memory.")
    threads = min(worker["nthreads"] for worker in found)
    return Resources(budget or limit // 2, min(threads, workers or threads), len(found), limit)
