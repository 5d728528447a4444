"""The options that say how a job runs, and the passes that keep to them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import locate
from streampca.core.resources import Resources, WorkDirs, machine_limits, spare_disk
from streampca.core.units import parse_memory
from streampca.dataset.source import Source
from streampca.passes.checkpoints import DEFAULT_SECONDS
from streampca.passes.cluster import Cluster, cluster_resources, connect
from streampca.passes.graph import Executor, Progress
from streampca.passes.passes import Passes
from streampca.passes.resuming import CheckpointFolder
from streampca.passes.scratch import ScratchSpace
from streampca.passes.threads import Threads


class RunKeywords(TypedDict, total=False):
    """The options of every job that reads data."""

    memory: int | str | None  # the peak for this process, or for each worker of a cluster
    workers: int | None  # threads in each process
    scheduler: Any  # a distributed Client, cluster, address or scheduler file, or "threads"
    scratch: str | os.PathLike[str] | None  # the folder for data that must be staged
    checkpoint_seconds: float | None  # the work between two checkpoints; infinity for none
    progress: Progress | None


@dataclass(frozen=True)
class RunOptions:
    """The RunKeywords of one job, checked. None leaves the choice to streampca."""

    memory: int | None = None
    workers: int | None = None
    scheduler: Any = None
    scratch: Path | None = None
    checkpoint_seconds: float = DEFAULT_SECONDS
    progress: Progress | None = None

    @classmethod
    def parse(
        cls,
        memory: int | str | None = None,
        workers: int | None = None,
        scheduler: Any = None,
        scratch: str | os.PathLike[str] | None = None,
        checkpoint_seconds: float | None = None,
        progress: Progress | None = None,
    ) -> "RunOptions":
        """Return the options for these keywords. Raise InputError if one can't be used."""
        if workers is not None and (not isinstance(workers, int | np.integer) or workers < 1):
            raise InputError(f"--workers must be a whole number, 1 or more, not {workers!r}.")
        seconds = DEFAULT_SECONDS if checkpoint_seconds is None else checkpoint_seconds
        if not seconds >= 0:  # NaN fails too
            raise InputError(f"--checkpoint-seconds must be 0 or more, not {seconds!r}.")
        folder = locate(scratch) if scratch else None
        if folder is not None and not isinstance(folder, Path):
            raise InputError("--scratch must be a folder on a local or mounted disk.")
        return cls(
            memory=None if memory is None else parse_memory(memory),
            workers=None if workers is None else int(workers),
            scheduler=scheduler,
            scratch=folder,
            checkpoint_seconds=seconds,
            progress=progress,
        )

    def local_resources(self) -> Resources:
        """Return what the job may use in this process."""
        limit, cores = machine_limits()
        budget = limit // 2 if self.memory is None else min(self.memory, limit)
        return Resources(memory=budget, threads=self.workers or cores, limit=limit, is_local=True)


@contextmanager
def open_passes(source: Source, work_dirs: WorkDirs, options: RunOptions) -> Iterator[Passes]:
    """Yield the Passes over `source`, which run on a cluster if there is one, and otherwise on threads."""
    work_dirs = replace(work_dirs, scratch=options.scratch or work_dirs.scratch)
    with ExitStack() as cleanup:
        client = cleanup.enter_context(connect(options.scheduler))
        executor: Executor
        if client is not None:
            executor = Cluster(client, cluster_resources(client, options.memory, options.workers))
        else:
            resources = replace(
                options.local_resources(),
                spare_disk=spare_disk(work_dirs.scratch),
                writes_remotely=work_dirs.is_remote,
            )
            executor = Threads(resources)

        checkpoints = CheckpointFolder(work_dirs, options.checkpoint_seconds)
        scratch = ScratchSpace(work_dirs.scratch, cleanup)
        yield Passes(source, executor, options.progress, checkpoints, scratch)
