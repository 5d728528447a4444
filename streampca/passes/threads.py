"""Running a pass on this process's threads."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass

from streampca.core.blas import blas_threads
from streampca.core.resources import Resources
from streampca.passes.checkpoints import Outcome
from streampca.passes.graph import Pass, Progress, build_graph


@dataclass(frozen=True)
class Threads:
    """The Executor that runs a pass on a pool of threads."""

    resources: Resources

    def run(self, job: Pass, progress: Progress | None) -> Outcome:
        from dask.threaded import get

        def launch(function: Callable[..., Outcome], *arguments: object) -> Outcome:
            return function(*arguments, report)

        graph, amounts, root = build_graph(job, launch)
        total = job.amount
        done = total - sum(amounts.values())  # what checkpoints hold
        lock = threading.Lock()
        stopped = threading.Event()

        def report(amount: int) -> None:
            nonlocal done
            if stopped.is_set():
                raise CancelledError
            if progress:
                with lock:
                    done += amount
                    progress(job.label, done, total)

        report(0)
        # BLAS gets only the cores that parts leave idle.
        spare = self.resources.threads // min(job.threads, len(job.parts))
        with blas_threads(spare), ThreadPoolExecutor(job.threads, "streampca") as pool:
            try:
                return get(graph, root, pool=pool)
            finally:
                stopped.set()  # after a failure, the other parts end at their next tile
