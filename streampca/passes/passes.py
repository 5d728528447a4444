"""The one way to run over data: summarise parts as Dask tasks, and merge the results in a fixed order."""

import logging
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

from streampca.core.blas import blas_threads
from streampca.core.errors import BadCellError, BudgetError
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.passes.checkpoints import Merger, Sink, StaleCheckpointError
from streampca.passes.geometry import Geometry
from streampca.passes.graph import Executor, Pass, Progress, Work
from streampca.passes.parts import Accumulator, KeptTiles, Result, Summariser, cut_parts
from streampca.passes.planner import Cost, Sizes, choose_sizes, largest_refusal
from streampca.passes.resuming import CheckpointFolder
from streampca.passes.scratch import ScratchSpace, staged_bytes
from streampca.passes.tile_cache import TileCache
from streampca.steps.gaps import Gaps
from streampca.steps.preparation import Preparation

log = logging.getLogger("streampca")


class Passes:
    """Runs passes over one source, within one budget."""

    def __init__(
        self,
        source: Source,
        executor: Executor,
        progress: Progress | None,
        checkpoints: CheckpointFolder,
        scratch: ScratchSpace,
    ) -> None:
        self.source = source
        self.resources = executor.resources
        self.checkpoints = checkpoints
        self.count = 0  # of the reads of the data so far
        self.absent_chunks = 0
        self._executor = executor
        self._progress = progress
        self._scratch = scratch
        self._cache = TileCache()
        # The arrays that tasks read: without labels, and perhaps staged.
        self._readable = replace(source, arrays=tuple(map(_bare, source.arrays)))

    @property
    def geometry(self) -> Geometry:
        return Geometry.of(self._readable)

    def sizes(self, cost: Cost) -> Sizes:
        """Return how a pass of this cost would run. Raise BudgetError if it can't fit."""
        return choose_sizes(self.geometry, cost, self.resources)

    def try_sizes(self, cost: Cost) -> Sizes | None:
        """Return how a pass of this cost would run, or None if it can't fit."""
        with suppress(BudgetError):
            return self.sizes(cost)
        return None

    def count_parts(self, cost: Cost) -> int:
        """Return the number of parts that a pass of this cost would have."""
        sizes = self.sizes(cost)
        return sizes.parts if sizes.staged else len(cut_parts(self._readable, cost, sizes))

    def scratch_bytes(self, cost: Cost) -> int:
        """Return the scratch space that staging would take."""
        return staged_bytes(self._readable, cost)

    def stage(self, cost: Cost) -> None:
        """Copy to scratch space the arrays that can't be read in runs of any length."""
        if not self.scratch_bytes(cost):
            return
        staged, copies = self._scratch.plan_staging(self._readable, cost, self.resources)
        for copy in copies:
            self._run(copy)
        self.count += 1
        self._readable = staged

    def reduce(
        self,
        label: str,
        cost: Cost,
        start: Callable[[], Accumulator[Result]],
        preparation: Preparation | None = None,
        sink: Sink | None = None,
    ) -> Result | None:
        """Feed each part's tiles to a new accumulator from `start`, and return the merge of their results."""
        if self.sizes(cost).staged:
            self.stage(cost)

        # Checkpoints are used only by a pass that agrees in all of this.
        labels = [array.label for array in self.source.arrays]
        segments = list(zip(labels, self.source.rows, strict=True))
        chunks = [array.chunks for array in self._readable.arrays]
        work = (start, preparation, segments, chunks)

        while True:  # a stale checkpoint is removed, and the pass starts again without it
            resumed = self.checkpoints.resume(label, work, self.geometry, cost, self.resources)
            sizes = resumed.sizes
            parts = self._cache.parts(self._readable, cost, sizes)
            summarise = self._summariser(cost, sizes, start, preparation, self._cache.tiles)
            job = Pass(
                label,
                summarise,
                parts,
                tasks={},
                threads=sizes.threads,
                merger=Merger(sink, resumed.checkpoints),
                saved=resumed.saved,
            )
            try:
                result = self._run(job)
            except StaleCheckpointError:
                self._cache.clear()
            except BaseException:
                self._cache.clear()  # some parts have only their first tiles
                raise
            else:
                self.count += 1
                return result

    def read_runs(
        self, cost: Cost, start: Callable[[], Accumulator[Result]], runs: list[tuple[int, int]]
    ) -> Result | None:
        """Reduce only some short runs of rows, in the given order, with no progress and no checkpoints."""
        if self.geometry.must_stage or (self.geometry.is_lazy and self.sizes(cost).staged):
            self.stage(cost)

        parts = [
            Work((0, first), list(self._readable.spans(first, stop)), amount=stop - first)
            for first, stop in runs
        ]
        sizes = self.sizes(cost)
        summarise = self._summariser(cost, sizes, start, preparation=None, kept=None)
        job = Pass("", summarise, parts, tasks={}, threads=sizes.threads)
        return self._run(job, is_shown=False)

    def check(self, costs: Iterable[Cost]) -> None:
        """Raise BudgetError if a pass of any of these costs can't fit, quoting the largest need."""
        if error := largest_refusal(self.geometry, costs, self.resources):
            raise error

    def preparation(self, gaps: Gaps) -> Preparation:
        """Return the Preparation that treats gaps in this way and applies the source's sample weights."""
        return Preparation(gaps, self.source.sample_weights, self.source.n_samples)

    def describe_cell(self, row: int, feature: int) -> tuple[str, tuple[float, ...]]:
        """Return a cell's place in words, and the values that its file declares as missing."""
        array, row = self.source.locate(row)
        place = f"{array.label}: row {row}, {self.source.name_feature(feature)}"
        markers = array.packing.markers if array.packing else ()
        return place, markers

    def _summariser(
        self,
        cost: Cost,
        sizes: Sizes,
        start: Callable[[], Accumulator[Any]],
        preparation: Preparation | None,
        kept: KeptTiles | None,
    ) -> Summariser:
        layout = self._readable.layout
        return Summariser(
            start=start,
            preparation=preparation,
            cost=cost,
            sizes=sizes,
            axis=layout.sample_axis,
            feature_shape=layout.feature_shape,
            column_unit=self._readable.column_unit,
            kept=kept,
        )

    def _run(self, job: Pass, is_shown: bool = True) -> Any:
        """Run a pass and return its result. Unless `is_shown`, it gives no progress and no warning."""
        reads_arrays = any(part.spans for part in job.parts)
        arrays = self._readable.arrays if reads_arrays else ()
        tasks = {}
        for array in arrays:
            tasks.update(array.graph())

        progress = self._progress if is_shown else None
        reader_fills_cores = any(array.fills_cores for array in arrays)
        try:
            with blas_threads(1) if reader_fills_cores else nullcontext():
                outcome = self._executor.run(replace(job, tasks=tasks), progress)
        except BadCellError as cell:
            raise cell.explain(*self.describe_cell(cell.row, cell.feature)) from None

        if is_shown and outcome.absent > self.absent_chunks:
            self.absent_chunks = outcome.absent
            log.warning("%s: %d absent chunks were read as the fill value", self.source.label, outcome.absent)
        return outcome.result


def _bare(array: StoredArray) -> StoredArray:
    """Return `array` without its labels, so that they don't travel with each part."""
    has_labels = array.coordinates or array.attributes or array.file_attributes or array.sample_weights
    if not has_labels:
        return array
    return replace(array, coordinates=(), attributes={}, file_attributes={}, sample_weights=None)
