"""A pass as a Dask graph, and what running one takes."""

import time
import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from streampca.core.resources import Resources
from streampca.dataset.stored_array import Span
from streampca.passes.checkpoints import Merger, Node, Outcome

Progress = Callable[[str, int, int], None]  # the pass's name, the amount done and the total
Report = Callable[[int], None]  # a further amount done
Function = Callable[[Any, list[Span], Report], Outcome]  # of a part's argument and spans


@dataclass(frozen=True)
class Work:
    """One part."""

    argument: Any
    spans: list[Any]  # Spans, or Dask tasks that give them
    amount: int


@dataclass(frozen=True)
class Pass:
    label: str
    function: Function
    parts: list[Work]
    tasks: dict[Any, Any]  # that the spans refer to
    threads: int  # the most parts at once in each process
    merger: Merger = field(default_factory=Merger)
    saved: Collection[Node] = ()

    @property
    def amount(self) -> int:
        return sum(part.amount for part in self.parts)


class Executor(Protocol):
    @property
    def resources(self) -> Resources: ...

    def run(self, job: Pass, progress: Progress | None) -> Outcome: ...


def build_graph(
    job: Pass, launch: Callable[..., Any], copies: int = 1
) -> tuple[dict[Any, Any], dict[Any, int], Any]:
    """The graph, the amount of each part that it runs, and the key of the merged result.

    `launch(function, *arguments)` must call the function with one more argument, a Report.
    """
    from dask.task_spec import DataNode, List, Task, TaskRef

    token, graph, amounts = uuid.uuid4().hex, dict(job.tasks), {}
    # Parts share these nodes, so that a model or a basis reaches each worker once.
    functions = [(f"streampca-function-{token}", copy) for copy in range(copies)]
    graph |= {key: DataNode(key, job.function) for key in functions}

    def add(first: int, stop: int) -> Any:
        node = DataNode(None, (first, stop))
        if (first, stop) in job.saved:
            key = (f"streampca-load-{token}", first, stop)
            graph[key] = Task(key, job.merger.load, node)
        elif stop - first == 1:
            key, part = (f"streampca-part-{token}", first, stop), job.parts[first]
            spans = List(*(DataNode(None, span) if isinstance(span, Span) else span for span in part.spans))
            argument, function = DataNode(None, part.argument), functions[first % copies]
            graph[key] = Task(key, launch, _run_part, job.merger, node, TaskRef(function), argument, spans)
            amounts[key] = part.amount
        else:
            key, middle = (
                (f"streampca-merge-{token}", first, stop),
                first + 2 ** ((stop - first - 1).bit_length() - 1),
            )
            graph[key] = Task(
                key, job.merger.merge, node, TaskRef(add(first, middle)), TaskRef(add(middle, stop))
            )
        return key

    return graph, amounts, add(0, len(job.parts))


def _run_part(
    merger: Merger, node: Node, function: Function, argument: Any, spans: list[Span], report: Report
) -> Outcome:
    began = time.monotonic()
    outcome = function(argument, spans, report)
    return merger.keep(node, replace(outcome, seconds=time.monotonic() - began))
