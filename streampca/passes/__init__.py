"""The one way to run over data: summarise parts as Dask tasks, and merge the results in a fixed order."""

import logging
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol, TypedDict, TypeVar, Unpack

import numpy as np

from streampca.blocks import Array
from streampca.errors import BadCellError, InputError, writing
from streampca.missing import Gaps
from streampca.passes.cluster import Cluster, cluster_resources, connect
from streampca.passes.graph import Executor, Progress, Report, Work
from streampca.passes.threads import Threads
from streampca.passes.tiles import TileReader
from streampca.planner import Cost, Geometry, Sizes, choose_sizes
from streampca.readers.staged import StagedArray
from streampca.resources import Resources, core_limit, memory_limit
from streampca.source import Source, Span, StoredArray
from streampca.units import format_bytes, parse_memory

log = logging.getLogger("streampca")


class Running(TypedDict, total=False):
    """The options of every job that reads data."""

    memory: int | str | None  # the peak for this process, or for each worker of a cluster
    workers: int | None  # threads in each process
    scheduler: Any  # a distributed Client, cluster, address or scheduler file, or "threads"
    scratch: str | os.PathLike[str] | None  # the folder for data that must be staged
    progress: Progress | None


class Mergeable(Protocol):
    def merge(self, other: Any) -> Any:
        """The result for these rows followed by `other`'s. It changes neither, since tasks may run twice."""


Result = TypeVar("Result", bound=Mergeable, covariant=True)


class Accumulator(Protocol[Result]):
    def add(self, first_row: int, tile: Array) -> None:
        """Take the next rows of a part. `tile` is read-only and may be in any real dtype."""

    def finish(self) -> Result | None: ...


@dataclass(frozen=True)
class Outcome:
    """A part's result, with the number of absent chunks that it met."""

    result: Any
    absent: int

    def merge(self, other: "Outcome") -> "Outcome":
        if self.result is None or other.result is None:
            return Outcome(self.result or other.result, self.absent + other.absent)
        with np.errstate(all="ignore"):
            return Outcome(self.result.merge(other.result), self.absent + other.absent)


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
        self._readable = source
        self._progress = progress
        self._scratch_parent = scratch
        self._cleanup = cleanup

    def sizes(self, cost: Cost) -> Sizes:
        """Raises BudgetError where a pass of this cost can't fit."""
        return choose_sizes(Geometry.of(self._readable), cost, self.executor.resources)

    def scratch_bytes(self, sizes: Sizes) -> int:
        return sum(array.nbytes for array in self._readable.arrays if _needs_scratch(array, sizes))

    def reduce(
        self, label: str, cost: Cost, start: Callable[[], Accumulator[Result]], gaps: Gaps | None = None
    ) -> Result | None:
        """Feed each part's tiles to a new accumulator from `start`, and merge what they give."""
        sizes = self.sizes(cost)
        if self.scratch_bytes(sizes):
            self._stage(sizes)
            sizes = self.sizes(cost)
        source = self._readable
        summarise = partial(_summarise, start, gaps or Gaps(), source.layout.sample_axis, sizes.tile_rows)
        parts = [
            Work(partial(summarise, first), list(source.spans(first, stop)), stop - first)
            for first, stop in pairwise(source.split(sizes.parts))
        ]
        graph = {key: task for array in source.arrays for key, task in array.graph().items()}
        try:
            self.count += 1
            return self._run(label, parts, graph, sizes)
        except BadCellError as cell:
            raise self._explain(cell) from None

    def _run(self, label: str, parts: list[Work], graph: dict[Any, Any], sizes: Sizes) -> Any:
        outcome = self.executor.run(parts, Outcome.merge, graph, sizes.threads, label, self._progress)
        if outcome.absent > self.absent_chunks:
            self.absent_chunks = outcome.absent
            log.warning("%s: %d absent chunks were read as the fill value", self.source.label, outcome.absent)
        return outcome.result

    def _stage(self, sizes: Sizes) -> None:
        with writing(str(self._scratch_parent or tempfile.gettempdir())):
            temporary = tempfile.TemporaryDirectory(prefix="streampca-", dir=self._scratch_parent)
        folder = Path(self._cleanup.enter_context(temporary)).absolute()
        log.info("Decoding %s to scratch space in %s", format_bytes(self.scratch_bytes(sizes)), folder)
        arrays, parts = list(self._readable.arrays), []
        for position, array in enumerate(arrays):
            file = folder / str(position)
            if array.is_packed:
                arrays[position] = array.unpack(file)
            elif _needs_scratch(array, sizes):
                file.touch()
                arrays[position] = staged = StagedArray.of(array, self.source.layout.sample_axis, file)
                chunks = range(math.prod(staged.grid))
                step = -(-len(chunks) // sizes.parts)
                for run in (chunks[first : first + step] for first in chunks[::step]):
                    parts.append(Work(partial(_stage_chunks, staged.write, run), [], len(run)))
        if parts:
            self._run("Staging", parts, {}, sizes)
        self.count += 1
        self._readable = Source(tuple(arrays), self.source.layout)

    def _explain(self, cell: BadCellError) -> Exception:
        array, row = self.source.locate(cell.row)
        place = f"{array.label}: row {row}, {self.source.layout.name_feature(cell.feature)}"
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
    with ExitStack() as cleanup:
        executor: Executor
        if (client := cleanup.enter_context(connect(running.get("scheduler")))) is not None:
            executor = Cluster(client, cluster_resources(client, budget, workers))
        else:
            limit = memory_limit()
            executor = Threads(
                Resources(min(budget or limit // 2, limit), int(workers or core_limit()), limit=limit)
            )
        folder = Path(scratch).expanduser() if scratch else default_scratch
        yield Passes(source, executor, running.get("progress"), folder, cleanup)


def _needs_scratch(array: StoredArray, sizes: Sizes) -> bool:
    return array.is_packed or (sizes.staged and array.chunks is not None)


def _stage_chunks(write: Callable[[range], int], chunks: range, spans: list[Span], report: Report) -> Outcome:
    absent = write(chunks)
    report(len(chunks))
    return Outcome(None, absent)


def _summarise(
    start: Callable[[], Accumulator[Any]],
    gaps: Gaps,
    axis: int,
    tile_rows: int,
    row: int,
    spans: list[Span],
    report: Report,
) -> Outcome:
    accumulator = start()

    def take(tile: Array) -> None:
        nonlocal row
        rows, _ = gaps.mend(row, tile)
        if len(rows):
            accumulator.add(row, rows)
        row += len(tile)
        report(len(tile))

    reader = TileReader(axis, tile_rows, take)
    # Accumulators check their results for NaN and overflow, and name the cell.
    with np.errstate(all="ignore"):
        reader.read(spans)
        return Outcome(accumulator.finish(), reader.absent)
