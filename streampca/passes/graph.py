"""A pass as a Dask graph, and what running one takes."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from streampca.resources import Resources
from streampca.source import Span

Progress = Callable[[str, int, int], None]  # the pass's name, the amount done and the total
Report = Callable[[int], None]  # a further amount done
Merge = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Work:
    """One part: `function(spans, report)`."""

    function: Callable[[list[Span], Report], Any]
    spans: list[Any]  # Spans, or Dask tasks that give them
    amount: int


class Executor(Protocol):
    @property
    def resources(self) -> Resources: ...

    def run(
        self, parts: list[Work], merge: Merge, graph: Any, threads: int, label: str, progress: Progress | None
    ) -> Any:
        """Merge the parts' results, running at most `threads` parts at once in each process."""


def build_graph(
    parts: list[Work], merge: Merge, graph: Any, run_part: Callable[..., Any]
) -> tuple[dict[Any, Any], list[Any], Any]:
    """The graph, the parts' keys and the key of the merged result."""
    from dask.task_spec import DataNode, List, Task, TaskRef

    token, graph = uuid.uuid4().hex, dict(graph)
    level = keys = [(f"streampca-part-{token}", index) for index in range(len(parts))]
    for key, part in zip(keys, parts, strict=True):
        spans = (DataNode(None, span) if isinstance(span, Span) else span for span in part.spans)
        graph[key] = Task(key, run_part, part.function, List(*spans))
    while len(level) > 1:
        merged = []
        for left, right in zip(level[::2], level[1::2], strict=False):
            key = (f"streampca-merge-{token}", len(graph))
            graph[key] = Task(key, merge, TaskRef(left), TaskRef(right))
            merged.append(key)
        level = merged + level[2 * len(merged) :]
    return graph, keys, level[0]
