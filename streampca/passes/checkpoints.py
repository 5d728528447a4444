"""Merging a pass's results, and saving them now and then so that a rerun can carry on."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from streampca.core import files
from streampca.core.errors import writing
from streampca.core.files import AnyPath
from streampca.core.serialization import pack, packed_bytes, unpack
from streampca.core.tuning import tuning
from streampca.core.units import MIB

DEFAULT_SECONDS = 2.0
# A result is saved after the set seconds of work for each so many of its bytes.
BYTES_PER_INTERVAL = 4 * MIB

Node = tuple[int, int]  # a run of parts in the merge tree: its first part, and the one after its last


class StaleCheckpointError(Exception):
    """A checkpoint that was listed is gone or damaged, and has been removed."""


class Sink(Protocol):
    """Merges and flushes the results of a pass whose results stand for files that it wrote."""

    def merge(self, left: Any, right: Any) -> Any:
        """Return the result of two neighbouring runs of parts together."""

    def settle(self, result: Any) -> Any:
        """Flush the files that `result` stands for, and return the result to save."""


@dataclass(frozen=True)
class Outcome:
    """The result of a run of parts."""

    result: Any
    absent: int  # the number of absent chunks that were read as the fill value
    seconds: float = 0  # of work that no checkpoint holds
    saved: tuple[Node, ...] = ()  # the checkpoints that hold the rest


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one pass. Their files are named KEY.TILE_ROWS.PARTS.FIRST.STOP."""

    folder: AnyPath
    prefix: str  # KEY.TILE_ROWS.PARTS
    seconds: float  # the least work between two checkpoints

    def place(self, node: Node) -> AnyPath:
        """Return the path of a node's checkpoint."""
        first, stop = node
        return self.folder / f"{self.prefix}.{first}.{stop}"

    def is_due(self, outcome: Outcome) -> bool:
        """Tell whether `outcome` holds enough unsaved work, or replaces enough checkpoints, to be saved."""
        if not outcome.saved and outcome.seconds < self.seconds:
            return False
        interval = self.seconds * max(1, packed_bytes(outcome.result) / BYTES_PER_INTERVAL)
        return outcome.seconds >= interval or len(outcome.saved) >= tuning().merged_checkpoints


@dataclass(frozen=True)
class Merger:
    """Merges, saves and loads the outcomes of one pass."""

    sink: Sink | None = None
    checkpoints: Checkpoints | None = None

    def merge(self, node: Node, left: Outcome, right: Outcome) -> Outcome:
        """Return the outcome of `node` from those of its two children, and save it if that is due."""
        if left.result is None or right.result is None:
            result = left.result or right.result
        elif self.sink:
            result = self.sink.merge(left.result, right.result)
        else:
            with np.errstate(all="ignore"):
                result = left.result.merge(right.result)
        outcome = Outcome(
            result,
            absent=left.absent + right.absent,
            seconds=left.seconds + right.seconds,
            saved=left.saved + right.saved,
        )
        return self.keep(node, outcome)

    def keep(self, node: Node, outcome: Outcome) -> Outcome:
        """Save `outcome` if enough work would be lost without it."""
        checkpoints = self.checkpoints
        if checkpoints is None or not checkpoints.is_due(outcome):
            return outcome
        with writing(str(checkpoints.folder)):
            result = self.sink.settle(outcome.result) if self.sink else outcome.result
            # It needs no flush: one that a crash has damaged fails its checksum.
            files.put(checkpoints.place(node), *pack((result, outcome.absent)))
            files.remove_files(map(checkpoints.place, outcome.saved))
        return replace(outcome, result=result, seconds=0, saved=(node,))

    def load(self, node: Node) -> Outcome:
        """Return the saved outcome of `node`. Raise StaleCheckpointError if it can't be read."""
        assert self.checkpoints is not None
        place = self.checkpoints.place(node)
        data = files.fetch(place)
        if data is not None:
            with suppress(ValueError):
                result, absent = unpack(data)
                return Outcome(result, absent, saved=(node,))
        files.remove(place)
        raise StaleCheckpointError


def find_saved(folder: AnyPath, key: str) -> dict[tuple[int, int], set[Node]]:
    """Return the saved nodes of one pass, for each tile length and number of parts that it has run with."""
    saved: dict[tuple[int, int], set[Node]] = {}
    for name in files.names_in(folder):
        if name.startswith(f"{key}."):
            tile_rows, parts, first, stop = map(int, name.split(".")[1:])
            saved.setdefault((tile_rows, parts), set()).add((first, stop))
    return saved
