"""Merging a pass's results, and saving them now and then so that a rerun can carry on."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from streampca.core import files
from streampca.core.errors import writing
from streampca.core.files import AnyPath
from streampca.core.serialization import pack, packed_bytes, unpack
from streampca.core.units import MIB

DEFAULT_SECONDS = 2.0
# A result is saved after the set seconds of work for each so many of its bytes.
BYTES_PER_INTERVAL = 4 * MIB
# So many checkpoints are replaced by one of their merge, which bounds the space that they take.
MOST_BELOW = 8

Node = tuple[int, int]  # a run of parts in the merge tree


class StaleCheckpointError(Exception):
    """One that was listed is gone or damaged, and has been removed."""


class Sink(Protocol):
    """For a pass whose results stand for files that it wrote."""

    def merge(self, left: Any, right: Any) -> Any: ...

    def settle(self, result: Any) -> Any:
        """Flush those files, and give the result to keep."""


@dataclass(frozen=True)
class Outcome:
    """The result of a run of parts."""

    result: Any
    absent: int  # chunks
    seconds: float = 0  # of work that no checkpoint holds
    saved: tuple[Node, ...] = ()  # the checkpoints that hold the rest


@dataclass(frozen=True)
class Checkpoints:
    """Those of one pass. Their names are KEY.TILE_ROWS.PARTS.FIRST.STOP."""

    folder: AnyPath
    prefix: str
    seconds: float

    def place(self, node: Node) -> AnyPath:
        return self.folder / f"{self.prefix}.{node[0]}.{node[1]}"


@dataclass(frozen=True)
class Merger:
    sink: Sink | None = None
    checkpoints: Checkpoints | None = None

    def merge(self, node: Node, left: Outcome, right: Outcome) -> Outcome:
        if left.result is None or right.result is None:
            result = left.result or right.result
        elif self.sink:
            result = self.sink.merge(left.result, right.result)
        else:
            with np.errstate(all="ignore"):
                result = left.result.merge(right.result)
        outcome = Outcome(
            result, left.absent + right.absent, left.seconds + right.seconds, left.saved + right.saved
        )
        return self.keep(node, outcome)

    def keep(self, node: Node, outcome: Outcome) -> Outcome:
        """Save `outcome` if enough work would be lost without it."""
        if not (checkpoints := self.checkpoints) or not (
            outcome.saved or outcome.seconds >= checkpoints.seconds
        ):
            return outcome
        due = checkpoints.seconds * max(1, packed_bytes(outcome.result) / BYTES_PER_INTERVAL)
        if outcome.seconds < due and len(outcome.saved) < MOST_BELOW:
            return outcome
        with writing(str(checkpoints.folder)):
            result = self.sink.settle(outcome.result) if self.sink else outcome.result
            # It needs no flush: one that a crash has damaged fails its checksum.
            files.put(checkpoints.place(node), *pack((result, outcome.absent)))
            files.remove_files(map(checkpoints.place, outcome.saved))
        return replace(outcome, result=result, seconds=0, saved=(node,))

    def load(self, node: Node) -> Outcome:
        assert self.checkpoints is not None
        place = self.checkpoints.place(node)
        if (data := files.fetch(place)) is not None:
            with suppress(ValueError):
                result, absent = unpack(data)
                return Outcome(result, absent, saved=(node,))
        files.remove(place)
        raise StaleCheckpointError


def find_saved(folder: AnyPath, key: str) -> dict[tuple[int, int], set[Node]]:
    """The saved nodes of one pass, for each tile length and number of parts that it has run with."""
    saved: dict[tuple[int, int], set[Node]] = {}
    for name in files.names_in(folder):
        if name.startswith(f"{key}."):
            tile_rows, parts, first, stop = map(int, name.split(".")[1:])
            saved.setdefault((tile_rows, parts), set()).add((first, stop))
    return saved
