"""A pass as a Dask graph, and what running one takes."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from streampca.resources import Resources
from streampca.stored import Span

Progress = Callable[[str, int, int], None]  # the pass's name, the amount done and the total
Report = Callable[[int], None]  # a further amount done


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


@dataclass(frozen=True)
class Work:
    """One part."""

    argument: Any
    spans: list[Any]  # Spans, or Dask tasks that give them
    amount: int


@dataclass(frozen=True)
class Pass:
    label: str
    function: Callable[[Any, list[Span], Report], Outcome]  # of a part's argument and spans
    parts: list[Work]
    tasks: dict[Any, Any]  # that the spans refer to
    threads: int  # the most parts at once in each process


class Executor(Protocol):
    @property
    def resources(self) -> Resources: ...

    def run(self, job: Pass, progress: Progress | None) -> Outcome: ...


def build_graph(job: Pass, run_part: Callable[..., Any]) -> tuple[dict[Any, Any], list[Any], Any]:
    """The graph, the parts' keys and the key of the merged result."""
    from dask.task_spec import DataNode, List, Task, TaskRef

    token, graph = uuid.uuid4().hex, dict(job.tasks)
    # One node for all parts, so that a model or a basis reaches each worker once.
    function = f"streampca-function-{token}"
    graph[function] = DataNode(function, job.function)
    level = keys = [(f"streampca-part-{token}", index) for index in range(len(job.parts))]
    for key, part in zip(keys, job.parts, strict=True):
        spans = (DataNode(None, span) if isinstance(span, Span) else span for span in part.spans)
        graph[key] = Task(key, run_part, TaskRef(function), DataNode(None, part.argument), List(*spans))
    while len(level) > 1:
        merged = []
        for left, right in zip(level[::2], level[1::2], strict=False):
            key = (f"streampca-merge-{token}", len(graph))
            graph[key] = Task(key, Outcome.merge, TaskRef(left), TaskRef(right))
            merged.append(key)
        level = merged + level[2 * len(merged) :]
    return graph, keys, level[0]
