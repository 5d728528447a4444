"""Running a pass on a `distributed` cluster."""

import logging
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from streampca.core.blas import blas_threads
from streampca.core.errors import BudgetError, InputError, StreamPCAError
from streampca.core.resources import Resources, memory_limit
from streampca.passes.checkpoints import Outcome
from streampca.passes.graph import Key, Pass, Progress, build_graph

if TYPE_CHECKING:
    from distributed import Client, Future, Scheduler

log = logging.getLogger("streampca")

_SLOTS_LOCK = threading.Lock()


@dataclass(frozen=True)
class Cluster:
    """The Executor that runs a pass on a cluster's workers."""

    client: "Client"
    resources: Resources

    def run(self, job: Pass, progress: Progress | None) -> Outcome:
        from distributed import KilledWorker

        run_part = partial(_run_on_worker, uuid.uuid4().hex, job.threads)
        # The scheduler spreads tasks only where there are over two for each thread. Fewer all go to the
        # worker that holds what they depend on, so each worker then gets a copy of that.
        cluster_threads = sum(self.client.nthreads().values())
        are_few = len(job.parts) <= 2 * cluster_threads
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
        self,
        future: "Future[Outcome]",
        amounts: dict[Key, int],
        total: int,
        progress: Callable[[int, int], None],
    ) -> None:
        """Report progress each second until `future` is done.

        The scheduler is asked, since a future for each part would keep every result in memory.
        """
        saved = total - sum(amounts.values())
        progress(min(total - 1, saved), total)
        while not future.done():
            try:
                future.exception(timeout=1)
            except TimeoutError:
                finished = self.client.run_on_scheduler(_finished_keys(), list(amounts))
                done = saved + sum(amounts[key] for key in finished)
                progress(min(total - 1, done), total)  # merges remain after the last part
        if future.status == "finished":
            progress(total, total)


def _finished_keys() -> Callable[..., list[Key]]:
    """Return a function for the scheduler to run, which picks the keys of the tasks that have finished."""

    # A closure is pickled whole, so the scheduler need not import anything for it.
    def finished(keys: list[Key], dask_scheduler: "Scheduler") -> list[Key]:
        tasks = dask_scheduler.tasks
        return [key for key in keys if key in tasks and tasks[key].state in ("memory", "released")]

    return finished


def _run_on_worker(token: str, threads: int, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """Run one part once the worker has a free slot. Its reports of progress are ignored."""
    with _SLOTS_LOCK:
        slots = _slots(token, threads)
    with slots, blas_threads(1):
        return function(*arguments, lambda amount: None)


@lru_cache(maxsize=64)
def _slots(token: str, threads: int) -> threading.Semaphore:
    """Return one pass's semaphore, which keeps a worker with spare threads within the budget."""
    return threading.Semaphore(threads)


@contextmanager
def connect(scheduler: Any) -> Iterator["Client | None"]:
    """Yield the client for the `scheduler` option, or None to run on threads."""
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
        with suppress(ValueError):  # there is no default client
            scheduler = distributed.default_client()
    if scheduler is None or isinstance(scheduler, distributed.Client):
        yield scheduler
        return

    arguments = _client_arguments(scheduler)
    try:
        client = distributed.Client(**arguments, set_as_default=False)
    except (OSError, ValueError, KeyError) as error:
        raise StreamPCAError(f"The scheduler can't be reached: {error}. Check --scheduler.") from error
    with client:
        yield client


def _client_arguments(scheduler: Any) -> dict[str, Any]:
    """Return the keyword that points a Client at a scheduler file, an address or a cluster object."""
    if isinstance(scheduler, str | os.PathLike):
        if os.path.isfile(scheduler):
            return {"scheduler_file": os.fspath(scheduler)}
        if ":" not in os.fspath(scheduler):
            raise InputError(
                f"--scheduler {scheduler} is neither a file nor an address such as tcp://host:8786."
            )
    return {"address": scheduler}


def cluster_resources(client: "Client", budget: int | None, workers: int | None) -> Resources:
    """Return what a job may use on each worker, going by the smallest. `workers` limits the threads."""
    found = _wait_for_workers(client)
    limit = min(worker["memory_limit"] or memory_limit() for worker in found)
    if budget and budget > limit:
        raise BudgetError(f"--memory is per worker, and the smallest has {limit // 10**6}MB. Lower --memory.")
    threads = min(worker["nthreads"] for worker in found)
    return Resources(
        memory=budget or limit // 2,
        threads=min(threads, workers or threads),
        processes=len(found),
        limit=limit,
    )


def _wait_for_workers(client: "Client") -> list[dict[str, Any]]:
    """Return the scheduler's description of each worker, once it has at least one."""
    while True:
        workers = client.scheduler_info(n_workers=-1)["workers"]
        if workers:
            return list(workers.values())
        log.warning("Waiting for the cluster's first worker")
        client.submit(int, pure=False).result()  # an adaptive cluster starts workers only for tasks
