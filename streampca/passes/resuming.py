"""Finding the checkpoints that an earlier run of the same pass left."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from streampca.core.errors import BudgetError
from streampca.core.files import names_in, remove_files
from streampca.core.resources import Resources, WorkDirs
from streampca.core.serialization import digest
from streampca.passes.checkpoints import Checkpoints, Node, find_saved
from streampca.passes.geometry import Geometry
from streampca.passes.planner import Cost, Sizes, choose_sizes

log = logging.getLogger("streampca")


@dataclass(frozen=True)
class Resumed:
    """How a pass runs, and what it need not compute again."""

    sizes: Sizes
    checkpoints: Checkpoints | None  # where it saves; None for a job that can't be resumed
    saved: set[Node]


class CheckpointFolder:
    """The checkpoints of all passes of one job."""

    def __init__(self, work_dirs: WorkDirs, seconds: float) -> None:
        self.is_resumed = work_dirs.is_resumed
        self._folder = work_dirs.checkpoints
        self._seconds = seconds

    def resume(
        self, label: str, work: object, geometry: Geometry, cost: Cost, resources: Resources
    ) -> Resumed:
        """Plan the pass that computes `work`. If some of it was saved, it keeps the same parts."""
        sizes = choose_sizes(geometry, cost, resources)
        if self._folder is None:
            return Resumed(sizes, None, set())

        key = digest(label, work)
        earlier = find_saved(self._folder, key) if self.is_resumed else {}
        saved: set[Node] = set()
        for fixed, nodes in earlier.items():
            with suppress(BudgetError):
                sizes = choose_sizes(geometry, cost, resources, fixed)
                saved = nodes
                log.info("%s: carrying on from %d checkpoints", label, len(saved))
                break

        prefix = f"{key}.{sizes.tile_rows}.{sizes.parts}"
        return Resumed(sizes, Checkpoints(self._folder, prefix, self._seconds), saved)

    def forget(self) -> None:
        """Remove every checkpoint, so that the job starts afresh."""
        assert self._folder is not None
        remove_files(self._folder / name for name in names_in(self._folder))
        self.is_resumed = False
