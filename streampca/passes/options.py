"""From a job's options for running to the passes that keep to them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import locate
from streampca.core.remote import RemotePath
from streampca.core.resources import Resources, WorkDirs, machine_limits, spare_disk
from streampca.core.units import parse_memory
from streampca.dataset.source import Source
from streampca.passes.checkpoints import DEFAULT_SECONDS
from streampca.passes.cluster import Cluster, cluster_resources, connect
from streampca.passes.graph import Executor, Progress
from streampca.passes.passes import Passes
from streampca.passes.threads import Threads


class RunKeywords(TypedDict, total=False):
    """The options of every job that reads data."""

    memory: int | str | None  # the peak for this process, or for each worker of a cluster
    workers: int | None  # threads in each process
    scheduler: Any  # a distributed Client, cluster, address or scheduler file, or "threads"
    scratch: str | os.PathLike[str] | None  # the folder for data that must be staged
    checkpoint_seconds: float | None  # the work between two checkpoints; infinity for none
    progress: Progress | None


def local_resources(memory: int | str | None, workers: int | None) -> Resources:
    if workers is not None and (not isinstance(workers, int | np.integer) or workers < 1):
        raise InputError(f"--workers must be a whole number, 1 or more, not {workers!r}.")
    limit, cores = machine_limits()
    budget = limit // 2 if memory is None else min(parse_memory(memory), limit)
    return Resources(budget, int(workers or cores), limit=limit, is_local=True)


@contextmanager
def open_passes(source: Source, work_dirs: WorkDirs | None, running: Any) -> Iterator[Passes]:
    if unknown := running.keys() - RunKeywords.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    memory, workers, scratch = running.get("memory"), running.get("workers"), running.get("scratch")
    resources = local_resources(memory, workers)
    seconds, work_dirs = running.get("checkpoint_seconds"), work_dirs or WorkDirs()
    if not (seconds := DEFAULT_SECONDS if seconds is None else seconds) >= 0:
        raise InputError(f"--checkpoint-seconds must be 0 or more, not {seconds!r}.")
    if scratch and not isinstance(folder := locate(scratch), RemotePath):
        work_dirs = replace(work_dirs, scratch=folder)
    elif scratch:
        raise InputError("--scratch must be a folder on a local or mounted disk.")
    with ExitStack() as cleanup:
        executor: Executor
        if (client := cleanup.enter_context(connect(running.get("scheduler")))) is not None:
            executor = Cluster(
                client, cluster_resources(client, None if memory is None else parse_memory(memory), workers)
            )
        else:
            executor = Threads(
                replace(
                    resources, spare_disk=spare_disk(work_dirs.scratch), writes_remotely=work_dirs.is_remote
                )
            )
        yield Passes(source, executor, running.get("progress"), work_dirs, seconds, cleanup)
