"""What every job does around its own work: its key, its lock, the check of its inputs, and publishing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from streampca.core.files import AnyPath, Location
from streampca.core.resources import WorkDirs
from streampca.dataset.source import Source
from streampca.passes.options import RunKeywords, open_passes
from streampca.passes.passes import Passes
from streampca.readers.options import ReadOptions
from streampca.stores.ledger import changed_while_read, job_key, stamp_files, stamps_of
from streampca.stores.publishing import Draft, publish


@dataclass(frozen=True)
class Job:
    """What to run, and where its result goes. Its key covers `command`, `source`, `read_options` and `settings`."""

    command: str
    source: Source
    read_options: ReadOptions  # the options that `source` was opened with
    settings: tuple[Any, ...] = ()  # the command's own options
    output: Location | None = None
    overwrite: bool = False
    protected: Sequence[AnyPath] = ()  # what it has read already, such as a model, and may not write over
    running: RunKeywords = field(default_factory=RunKeywords)


@dataclass(frozen=True)
class Run:
    """A job that has begun."""

    job: Job
    stamps: list[str | None]  # of the source's arrays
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
        return self.draft.work_dirs if self.draft else WorkDirs()

    def passes(self) -> AbstractContextManager[Passes]:
        return open_passes(self.job.source, self.work_dirs, self.job.running)


@contextmanager
def run_job(job: Job, check_unchanged: Callable[[], None] | None = None) -> Iterator[Run]:
    """Hold the job's output, and publish it if the block succeeds and the inputs have not changed.

    `check_unchanged` replaces the comparison of stamps, for an input that may safely grow.
    """
    source = job.source
    stamps = stamps_of(source)
    other_stamps = list(map(stamp_files, source.other_paths))

    def check_stamps() -> None:
        labels = [*(array.label for array in source.arrays), *map(str, source.other_paths)]
        now = [*stamps_of(source), *map(stamp_files, source.other_paths)]
        for label, before, after in zip(labels, stamps + other_stamps, now, strict=True):
            if before != after:
                raise changed_while_read(label)

    publishing: AbstractContextManager[Draft | None] = nullcontext()
    if job.output is not None:
        key = job_key(source, stamps, job.read_options, job.command, *job.settings)
        publishing = publish(job.output, job.overwrite, [*job.protected, *source.paths], key)
    with publishing as draft:
        yield Run(job, stamps, draft)
        (check_unchanged or check_stamps)()
