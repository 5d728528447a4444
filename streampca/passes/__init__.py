"""The one way to run over data: summarise parts as Dask tasks, and merge the results in a fixed order."""

import logging
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from streampca.errors import BadCellError, BudgetError, InputError, WriteError, writing
from streampca.missing import Gaps
from streampca.passes.cluster import Cluster, cluster_resources, connect
from streampca.passes.graph import Executor, Outcome, Pass, Progress, Work
from streampca.passes.parts import Accumulator, Result, Summariser, cut_parts
from streampca.passes.staging import Staging, run_job, scratch_bytes
from streampca.passes.threads import Threads
from streampca.planner import (
    INTERPRETER_BYTES,
    PARTS_PER_THREAD,
    THREAD_BYTES,
    Cost,
    Geometry,
    Sizes,
    choose_sizes,
)
from streampca.resources import Resources, core_limit, memory_limit, spare_disk
from streampca.source import Source
from streampca.units import format_bytes, parse_memory

log = logging.getLogger("streampca")


class Running(TypedDict, total=False):
    """The options of every job that reads data."""

    memory: int | str | None  # the peak for this process, or for each worker of a cluster
    workers: int | None  # threads in each process
    scheduler: Any  # a distributed Client, cluster, address or scheduler file, or "threads"
    scratch: str | os.PathLike[str] | None  # the folder for data that must be staged
    progress: Progress | None


@dataclass(frozen=True)
class _Kept:
    """The tiles of one pass, for the next of the same cost."""

    cost: Cost
    parts: list[Work]
    tiles: list[list[Any]]


class Passes:
    """Runs passes over one source, within one budget."""

    def __init__(
        self,
        source: Source,
        executor: Executor,
        progress: Progress | None,
        scratch: Path | None,
        cleanup: ExitStack,
    ) -> None:
        self.source = source
        self.executor = executor
        self.count = 0  # of the reads of the data so far
        self.absent_chunks = 0
        # Names stay here, and don't travel with each part.
        bare = (replace(array, names=()) if array.names else array for array in source.arrays)
        self._readable = replace(source, arrays=tuple(bare))
        self._kept: _Kept | None = None
        self._progress = progress
        self._scratch_parent = scratch
        self._cleanup = cleanup

    @property
    def geometry(self) -> Geometry:
        return Geometry.of(self._readable)

    def sizes(self, cost: Cost) -> Sizes:
        """Raises BudgetError where a pass of this cost can't fit."""
        return choose_sizes(self.geometry, cost, self.executor.resources)

    def try_sizes(self, cost: Cost) -> Sizes | None:
        with suppress(BudgetError):
            return self.sizes(cost)
        return None

    def scratch_bytes(self, cost: Cost) -> int:
        if not self.sizes(cost).staged:
            return 0
        return sum(scratch_bytes(array, self._streamed_axis(cost)) for array in self._readable.arrays)

    def count_parts(self, cost: Cost) -> int:
        sizes = self.sizes(cost)
        return sizes.parts if sizes.staged else len(cut_parts(self._readable, cost, sizes))

    def reduce(
        self, label: str, cost: Cost, start: Callable[[], Accumulator[Result]], gaps: Gaps | None = None
    ) -> Result | None:
        """Feed each part's tiles to a new accumulator from `start`, and merge what they give."""
        if self._kept and self._kept.cost != cost:
            self._kept = None
        if size := self.scratch_bytes(cost):
            self._stage(cost, size)
        source, sizes = self._readable, self.sizes(cost)
        parts = self._kept.parts if self._kept else cut_parts(source, cost, sizes)
        if sizes.kept and not self._kept:
            self._kept = _Kept(cost, [replace(part, spans=[]) for part in parts], [[] for _ in parts])
        axis, shape, tiles = (
            source.layout.sample_axis,
            source.layout.feature_shape,
            self._kept.tiles if self._kept else None,
        )
        summarise = Summariser(start, gaps or Gaps(), cost, sizes, axis, shape, source.column_unit, tiles)
        try:
            self.count += 1
            return self._run(label, summarise, parts, sizes.threads)
        except BadCellError as cell:
            raise self._explain(cell) from None

    def _run(self, label: str, function: Callable[..., Outcome], parts: list[Work], threads: int) -> Any:
        arrays = self._readable.arrays if any(part.spans for part in parts) else ()
        tasks = {key: task for array in arrays for key, task in array.graph().items()}
        outcome = self.executor.run(Pass(label, function, parts, tasks, threads), self._progress)
        if outcome.absent > self.absent_chunks:
            self.absent_chunks = outcome.absent
            log.warning("%s: %d absent chunks were read as the fill value", self.source.label, outcome.absent)
        return outcome.result

    def _stage(self, cost: Cost, size: int) -> None:
        with writing(str(self._scratch_parent or tempfile.gettempdir())):
            temporary = tempfile.TemporaryDirectory(prefix="streampca-", dir=self._scratch_parent)
        folder = Path(self._cleanup.enter_context(temporary)).absolute()
        if size > (free := shutil.disk_usage(folder).free):
            raise WriteError(
                f"This job needs {format_bytes(size)} of scratch space, but {folder.parent} has "
                f"{format_bytes(free)} free. Choose another folder with --scratch."
            )
        log.info("Copying %s to scratch space in %s", format_bytes(size), folder)
        resources, source = self.executor.resources, self._readable
        threads = self.sizes(cost).staging_threads
        staging = Staging(
            folder,
            source.layout.sample_axis,
            self._streamed_axis(cost),
            parts=math.ceil(PARTS_PER_THREAD * threads * resources.processes / len(source.arrays)),
            memory=(resources.memory - INTERPRETER_BYTES - cost.shared) // threads - THREAD_BYTES,
        )
        arrays = tuple(map(staging.add, source.arrays))
        for label, jobs in (("Staging", staging.decoding), ("Regrouping", staging.regrouping)):
            if jobs:
                self._run(label, run_job, jobs, threads)
        self.count += 1
        self._readable = replace(source, arrays=arrays)

    def _streamed_axis(self, cost: Cost) -> int:
        return self.source.feature_axis if cost.by_columns else self.source.layout.sample_axis

    def _explain(self, cell: BadCellError) -> Exception:
        array, row = self.source.locate(cell.row)
        place = f"{array.label}: row {row}, {self.source.name_feature(cell.feature)}"
        return cell.explain(place, array.markers)


@contextmanager
def open_passes(
    source: Source, default_scratch: Path | None = None, **running: Unpack[Running]
) -> Iterator[Passes]:
    if unknown := running.keys() - Running.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    memory, workers, scratch = running.get("memory"), running.get("workers"), running.get("scratch")
    if workers is not None and (not isinstance(workers, int | np.integer) or workers < 1):
        raise InputError(f"--workers must be a whole number, 1 or more, not {workers!r}.")
    budget = None if memory is None else parse_memory(memory)
    folder = Path(scratch).expanduser() if scratch else default_scratch
    with ExitStack() as cleanup:
        executor: Executor
        if (client := cleanup.enter_context(connect(running.get("scheduler")))) is not None:
            executor = Cluster(client, cluster_resources(client, budget, workers))
        else:
            limit = memory_limit()
            memory, threads = min(budget or limit // 2, limit), int(workers or core_limit())
            executor = Threads(
                Resources(memory, threads, limit=limit, spare_disk=spare_disk(folder), is_local=True)
            )
        yield Passes(source, executor, running.get("progress"), folder, cleanup)
