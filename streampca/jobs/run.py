"""What every job does around its own work: its key, its lock, the check of its inputs, and publishing."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from streampca.core.files import AnyPath, Location
from streampca.core.resources import WorkDirs
from streampca.dataset.source import Source
from streampca.passes.options import RunOptions, open_passes
from streampca.passes.passes import Passes
from streampca.readers.options import ReadOptions
from streampca.readers.stamps import Watch, job_key
from streampca.stores.publishing import Draft, publish
from streampca.stores.workspace import Workspace


@dataclass(frozen=True)
class Job:
    """What to run, and where its result goes.

    Its key covers the command, the source, the options for reading and the settings. A rerun with the same
    key carries on from the checkpoints.
    """

    command: str
    source: Source | None  # None for a job that reads no rows
    read_options: ReadOptions  # that `source` was opened with
    run_options: RunOptions
    settings: tuple[Any, ...] = ()  # the command's own options
    output: Location | None = None
    overwrite: bool = False
    protected: Sequence[AnyPath] = ()  # what else it reads, such as a model, and may not write over


@dataclass(frozen=True)
class Run:
    """A job that has begun."""

    job: Job
    stamps: Sequence[str | None]  # of the source's arrays
    draft: Draft | None  # None without an output

    @property
    def is_published(self) -> bool:
        """Whether an earlier run of this very job wrote the output, and died before it could say so."""
        return self.draft is not None and self.draft.is_published

    @property
    def store(self) -> AnyPath:
        """Where to write the output."""
        assert self.draft is not None
        return self.draft.store

    @property
    def final(self) -> AnyPath:
        """Where the output will be published."""
        assert self.draft is not None
        return self.draft.final

    @property
    def work_dirs(self) -> WorkDirs:
        """The places for checkpoints and scratch files. Without an output there are no checkpoints."""
        return self.draft.work_dirs if self.draft else WorkDirs()

    def passes(self) -> AbstractContextManager[Passes]:
        """Open the passes over the job's source."""
        assert self.job.source is not None
        return open_passes(self.job.source, self.work_dirs, self.job.run_options)


@contextmanager
def run_job(job: Job, watch: Watch | None = None, held: Workspace | None = None) -> Iterator[Run]:
    """Lock the job's output, and publish it if the block succeeds and the inputs have not changed.

    `watch` replaces the usual check of the source, as for an input that may safely grow.

    A job that adds to a store must lock it before it can tell which rows are new. It passes that lock as
    `held`, and commits its addition itself, right after the block.
    """
    watch = watch or Watch.of_source(job.source)
    with _open_draft(job, watch, held) as draft:
        yield Run(job, watch.stamps, draft)
        watch.check_unchanged()


def _open_draft(job: Job, watch: Watch, held: Workspace | None) -> AbstractContextManager[Draft | None]:
    """Return the context of the draft that the job writes to, or of None if it has no output."""
    if job.output is None and held is None:
        return nullcontext()

    key = None
    inputs = list(job.protected)
    if job.source is not None:
        key = job_key(job.source, watch.stamps, job.read_options, job.command, *job.settings)
        inputs += job.source.paths

    if held is not None:
        work_dirs = held.begin(key)
        return nullcontext(Draft(held.draft, work_dirs, held.final))
    assert job.output is not None
    return publish(job.output, job.overwrite, inputs, key)
