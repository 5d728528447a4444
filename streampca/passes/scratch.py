"""The scratch space of one job, and the plan for copying a source to it."""

import logging
import math
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from streampca.core.errors import WriteError, writing
from streampca.core.resources import Resources
from streampca.core.tuning import tuning
from streampca.core.units import format_bytes
from streampca.dataset.source import Source
from streampca.passes.geometry import Geometry
from streampca.passes.graph import Pass
from streampca.passes.planner import INTERPRETER_BYTES, THREAD_BYTES, Cost, staging_threads
from streampca.passes.staging import Staging, run_copy, scratch_bytes

log = logging.getLogger("streampca")


@dataclass(frozen=True)
class ScratchSpace:
    """Temporary folders, which `cleanup` removes when the job ends."""

    parent: Path | None  # None for the system's temporary folder
    cleanup: ExitStack

    def plan_staging(self, source: Source, cost: Cost, resources: Resources) -> tuple[Source, list[Pass]]:
        """Return `source` as it will be in scratch space, and the passes that copy it there."""
        folder = self._new_folder(staged_bytes(source, cost))
        threads = staging_threads(Geometry.of(source), cost, resources)
        all_parts = tuning().parts_per_thread * threads * resources.processes
        free_memory = resources.memory - INTERPRETER_BYTES - cost.shared
        staging = Staging(
            folder,
            source.layout.sample_axis,
            _streamed_axis(source, cost),
            parts=math.ceil(all_parts / len(source.arrays)),
            memory=free_memory // threads - THREAD_BYTES,
        )
        staged = replace(source, arrays=tuple(map(staging.add, source.arrays)))

        steps = {"Staging": staging.decoding, "Regrouping": staging.regrouping}
        copies = [
            Pass(label, run_copy, parts, tasks={}, threads=threads) for label, parts in steps.items() if parts
        ]
        return staged, copies

    def _new_folder(self, size: int) -> Path:
        """Return a new temporary folder. Raise WriteError unless its disk has room for `size` bytes."""
        with writing(str(self.parent or tempfile.gettempdir())):
            temporary = tempfile.TemporaryDirectory(prefix="streampca-", dir=self.parent)
        folder = Path(self.cleanup.enter_context(temporary)).absolute()
        free = shutil.disk_usage(folder).free
        if size > free:
            raise WriteError(
                f"This job needs {format_bytes(size)} of scratch space, but {folder.parent} has "
                f"{format_bytes(free)} free. Choose another folder with --scratch."
            )
        log.info("Copying %s to scratch space in %s", format_bytes(size), folder)
        return folder


def staged_bytes(source: Source, cost: Cost) -> int:
    """Return the scratch space that staging would take for a pass of this cost."""
    return sum(scratch_bytes(array, _streamed_axis(source, cost)) for array in source.arrays)


def _streamed_axis(source: Source, cost: Cost) -> int:
    """Return the axis along which a pass of this cost cuts its tiles."""
    return source.feature_axis if cost.by_columns else source.layout.sample_axis
