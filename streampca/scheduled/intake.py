"""What every stage of a scheduled run needs to read its inputs."""

from collections.abc import Callable
from dataclasses import dataclass

from streampca.core.files import AnyPath
from streampca.core.resources import WorkDirs
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.passes.options import RunOptions
from streampca.readers.options import ReadOptions
from streampca.scheduled.matching import (
    Recognise,
)
from streampca.scheduled.options import IntakeOptions
from streampca.stores.pieces import PieceFolders
from streampca.stores.workspace import Workspace


@dataclass(frozen=True)
class Intake:
    """The options and the working folders with which one run reads its inputs."""

    options: IntakeOptions
    read_options: ReadOptions
    run_options: RunOptions
    stack: Callable[[list[StoredArray]], Source]  # stacks arrays, and checks them against the store
    work_dirs: WorkDirs
    scratch: AnyPath  # the folder for the rows' hashes
    pieces: PieceFolders
    keeps_labels: bool = False  # whether the store holds the rows' labels, so that a change in them matters
    recognise: Recognise | None = None  # only codes can tell rows by their scores

    @classmethod
    def of(
        cls,
        workspace: Workspace,
        options: IntakeOptions,
        read_options: ReadOptions,
        run_options: RunOptions,
        stack: Callable[[list[StoredArray]], Source],
    ) -> "Intake":
        """Return the intake of a run that holds `workspace`, with an empty scratch folder."""
        scratch = workspace.open_scratch()
        pieces = PieceFolders(workspace.final, scratch / "pieces")
        return cls(options, read_options, run_options, stack, workspace.work_dirs(), scratch, pieces)

    @property
    def asked(self) -> str:
        """Return a text that stands for the options which pick values from a file."""
        return self.read_options.describe()
