"""The one way to run over data: summarise parts as Dask tasks, and merge the results in a fixed order."""

import logging
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from streampca.core.blas import blas_threads
from streampca.core.errors import BadCellError, BudgetError, WriteError, writing
from streampca.core.files import names_in, remove_files
from streampca.core.resources import WorkDirs
from streampca.core.serialization import digest
from streampca.core.units import format_bytes
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.passes.checkpoints import Checkpoints, Merger, Node, Sink, StaleCheckpointError, find_saved
from streampca.passes.graph import Executor, Pass, Progress, Work
from streampca.passes.parts import Accumulator, Result, Summariser, cut_parts
from streampca.passes.planner import (
    INTERPRETER_BYTES,
    PARTS_PER_THREAD,
    THREAD_BYTES,
    Cost,
    Geometry,
    Sizes,
    choose_sizes,
    largest_refusal,
    staging_threads,
)
from streampca.passes.staging import Staging, run_copy, scratch_bytes
from streampca.steps.gaps import Gaps
from streampca.steps.preparation import Preparation

log = logging.getLogger("streampca")


@dataclass(frozen=True)
class _Kept:
    """The tiles of one pass, for the next with the same plan."""

    plan: tuple[Cost, Sizes]
    parts: list[Work]
    tiles: list[list[Any]]


class Passes:
    """Runs passes over one source, within one budget."""

    def __init__(
        self,
        source: Source,
        executor: Executor,
        progress: Progress | None,
        work_dirs: WorkDirs,
        checkpoint_seconds: float,
        cleanup: ExitStack,
    ) -> None:
        self.source = source
        self.executor = executor
        self.count = 0  # of the reads of the data so far
        self.absent_chunks = 0
        self._readable = replace(source, arrays=tuple(map(_bare, source.arrays)))
        self._kept: _Kept | None = None
        self._progress = progress
        self._work_dirs, self._checkpoint_seconds = work_dirs, checkpoint_seconds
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
        """What staging would take."""
        return sum(scratch_bytes(array, self._streamed_axis(cost)) for array in self._readable.arrays)

    def count_parts(self, cost: Cost) -> int:
        sizes = self.sizes(cost)
        return sizes.parts if sizes.staged else len(cut_parts(self._readable, cost, sizes))

    def reduce(
        self,
        label: str,
        cost: Cost,
        start: Callable[[], Accumulator[Result]],
        preparation: Preparation | None = None,
        sink: Sink | None = None,
    ) -> Result | None:
        """Feed each part's tiles to a new accumulator from `start`, and merge what they give."""
        if self.sizes(cost).staged:
            self.stage(cost)
        while True:
            sizes, checkpoints, saved = self._resume(label, cost, (start, preparation))
            parts = self._parts(cost, sizes)
            summarise = self._summariser(
                cost, sizes, start, preparation, self._kept.tiles if self._kept else None
            )
            try:
                result = self._run(
                    Pass(label, summarise, parts, {}, sizes.threads, Merger(sink, checkpoints), saved)
                )
            except StaleCheckpointError:
                self._kept = None
            except BaseException:
                self._kept = None  # some parts have only their first tiles
                raise
            else:
                self.count += 1
                return result

    def read_runs(
        self, cost: Cost, start: Callable[[], Accumulator[Result]], runs: list[tuple[int, int]]
    ) -> Result | None:
        """The same for some short runs of rows, in this order, with no progress and no checkpoints."""
        if self.geometry.must_stage or (self.geometry.is_lazy and self.sizes(cost).staged):
            self.stage(cost)
        parts = [
            Work((0, first), list(self._readable.spans(first, stop)), stop - first) for first, stop in runs
        ]
        sizes = self.sizes(cost)
        return self._run(
            Pass("", self._summariser(cost, sizes, start, None, None), parts, {}, sizes.threads), False
        )

    def check(self, costs: Iterable[Cost]) -> None:
        """Raises the BudgetError of the one that needs most, if any can't fit."""
        if error := largest_refusal(self.geometry, costs, self.executor.resources):
            raise error

    def preparation(self, gaps: Gaps) -> Preparation:
        return Preparation(gaps, self.source.sample_weights, self.source.n_samples)

    def describe_cell(self, row: int, feature: int) -> tuple[str, tuple[float, ...]]:
        """Its place, and the values that its file declares as missing."""
        array, row = self.source.locate(row)
        place = f"{array.label}: row {row}, {self.source.name_feature(feature)}"
        return place, array.packing.markers if array.packing else ()

    def _summariser(
        self, cost: Cost, sizes: Sizes, start: Any, preparation: Preparation | None, kept: Any
    ) -> Summariser:
        layout, unit = self._readable.layout, self._readable.column_unit
        return Summariser(
            start, preparation, cost, sizes, layout.sample_axis, layout.feature_shape, unit, kept
        )

    @property
    def is_resumed(self) -> bool:
        return self._work_dirs.is_resumed

    def forget_checkpoints(self) -> None:
        folder = self._work_dirs.checkpoints
        assert folder is not None
        remove_files(folder / name for name in names_in(folder))
        self._work_dirs = replace(self._work_dirs, is_resumed=False)

    def _resume(self, label: str, cost: Cost, work: Any) -> tuple[Sizes, Checkpoints | None, set[Node]]:
        """Where an earlier run saved some of this very pass, keep its parts, even with other workers."""
        sizes, saved = self.sizes(cost), set()
        if not (folder := self._work_dirs.checkpoints):
            return sizes, None, set()
        runs = [(array.label, rows) for array, rows in zip(self.source.arrays, self.source.rows, strict=True)]
        key = digest(label, work, runs, [array.chunks for array in self._readable.arrays])
        for fixed, nodes in find_saved(folder, key).items() if self._work_dirs.is_resumed else ():
            with suppress(BudgetError):
                sizes, saved = choose_sizes(self.geometry, cost, self.executor.resources, fixed), nodes
                log.info("%s: carrying on from %d checkpoints", label, len(saved))
                break
        return (
            sizes,
            Checkpoints(folder, f"{key}.{sizes.tile_rows}.{sizes.parts}", self._checkpoint_seconds),
            saved,
        )

    def _parts(self, cost: Cost, sizes: Sizes) -> list[Work]:
        """Those whose tiles are kept need no spans."""
        if not self._kept or self._kept.plan != (cost, sizes):
            self._kept = None
            parts = cut_parts(self._readable, cost, sizes)
            if not sizes.kept:
                return parts
            self._kept = _Kept((cost, sizes), parts, [[] for _ in parts])
        pairs = zip(self._kept.parts, self._kept.tiles, strict=True)
        return [replace(part, spans=[]) if tiles else part for part, tiles in pairs]

    def _run(self, job: Pass, is_shown: bool = True) -> Any:
        arrays = self._readable.arrays if any(part.spans for part in job.parts) else ()
        tasks = {key: task for array in arrays for key, task in array.graph().items()}
        try:
            with blas_threads(1) if any(array.fills_cores for array in arrays) else nullcontext():
                outcome = self.executor.run(replace(job, tasks=tasks), self._progress if is_shown else None)
        except BadCellError as cell:
            raise cell.explain(*self.describe_cell(cell.row, cell.feature)) from None
        if is_shown and outcome.absent > self.absent_chunks:
            self.absent_chunks = outcome.absent
            log.warning("%s: %d absent chunks were read as the fill value", self.source.label, outcome.absent)
        return outcome.result

    def stage(self, cost: Cost) -> None:
        """Copy to scratch space the arrays that can't be read in runs of any length."""
        if not (size := self.scratch_bytes(cost)):
            return
        with writing(str(self._work_dirs.scratch or tempfile.gettempdir())):
            temporary = tempfile.TemporaryDirectory(prefix="streampca-", dir=self._work_dirs.scratch)
        folder = Path(self._cleanup.enter_context(temporary)).absolute()
        if size > (free := shutil.disk_usage(folder).free):
            raise WriteError(
                f"This job needs {format_bytes(size)} of scratch space, but {folder.parent} has "
                f"{format_bytes(free)} free. Choose another folder with --scratch."
            )
        log.info("Copying %s to scratch space in %s", format_bytes(size), folder)
        resources, source = self.executor.resources, self._readable
        threads = staging_threads(self.geometry, cost, resources)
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
                self._run(Pass(label, run_copy, jobs, {}, threads))
        self.count += 1
        self._readable = replace(source, arrays=arrays)

    def _streamed_axis(self, cost: Cost) -> int:
        return self.source.feature_axis if cost.by_columns else self.source.layout.sample_axis


def _bare(array: StoredArray) -> StoredArray:
    """Labels don't travel with each part."""
    has_labels = array.coordinates or array.attributes or array.file_attributes or array.sample_weights
    if not has_labels:
        return array
    return replace(array, coordinates=(), attributes={}, file_attributes={}, sample_weights=None)
