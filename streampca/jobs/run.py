"""What every job does around its own work: its key, its lock, the check of its inputs, and publishing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from streampca.files import Location, Place
from streampca.ledger import changed_while_read, job_key, stamp_files, stamps_of
from streampca.passes import Passes
from streampca.passes.running import Running, open_passes
from streampca.readers.wanted import Wanted
from streampca.resources import Home
from streampca.source import Source
from streampca.stores.commit import Draft, publish


@dataclass(frozen=True)
class Job:
    """What to run, and where its result goes. Its key covers `command`, `source`, `wanted` and `settings`."""

    command: str
    source: Source
    wanted: Wanted  # the options that `source` was opened with
    settings: tuple[Any, ...] = ()  # the command's own options
    output: Location | None = None
    overwrite: bool = False
    protected: Sequence[Place] = ()  # what it has read already, such as a model, and may not write over
    running: Running = field(default_factory=Running)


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
    def store(self) -> Place:
        """Where to write the output."""
        assert self.draft is not None
        return self.draft.store

    @property
    def final(self) -> Place:
        """Where the output will be published."""
        assert self.draft is not None
        return self.draft.final

    @property
    def home(self) -> Home:
        return self.draft.home if self.draft else Home()

    def passes(self) -> AbstractContextManager[Passes]:
        return open_passes(self.job.source, self.home, self.job.running)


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
        key = job_key(source, stamps, job.wanted, job.command, *job.settings)
        publishing = publish(job.output, job.overwrite, [*job.protected, *source.paths], key)
    with publishing as draft:
        yield Run(job, stamps, draft)
        (check_unchanged or check_stamps)()
