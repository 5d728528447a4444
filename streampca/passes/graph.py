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
Key = tuple[str, int, int]  # of the task that gives a node's outcome: a name, and the node


@dataclass(frozen=True)
class Work:
    """One part of a pass, which is one task."""

    argument: Any
    spans: list[Any]  # Spans, or Dask tasks that give them
    amount: int  # its share of the pass's progress


@dataclass(frozen=True)
class Pass:
    """One run over the data: a function to call on each part, and how to merge what it returns."""

    label: str
    function: Function
    parts: list[Work]
    tasks: dict[Any, Any]  # that the spans refer to
    threads: int  # the most parts at once in each process
    merger: Merger = field(default_factory=Merger)
    saved: Collection[Node] = ()  # these are loaded instead of computed

    @property
    def amount(self) -> int:
        return sum(part.amount for part in self.parts)


class Executor(Protocol):
    """Runs passes, on threads or on a cluster."""

    @property
    def resources(self) -> Resources: ...

    def run(self, job: Pass, progress: Progress | None) -> Outcome: ...


def build_graph(
    job: Pass, launch: Callable[..., Outcome], copies: int = 1
) -> tuple[dict[Any, Any], dict[Key, int], Key]:
    """Return the graph, the amount of each part that it runs, and the key of the merged result.

    `launch(function, *arguments)` must call the function with one more argument, a Report.
    The parts take turns at using `copies` copies of the pass's function.
    """
    from dask.task_spec import DataNode, List, Task, TaskRef

    token = uuid.uuid4().hex
    graph = dict(job.tasks)
    amounts: dict[Key, int] = {}
    # Parts share these nodes, so that a model or a basis reaches each worker once.
    function_keys = [(f"streampca-function-{token}", copy) for copy in range(copies)]
    graph |= {key: DataNode(key, job.function) for key in function_keys}

    def add(first: int, stop: int) -> Key:
        """Add the tasks that give the outcome of a run of parts, and return the key of that outcome."""
        node = DataNode(None, (first, stop))
        if (first, stop) in job.saved:
            key = (f"streampca-load-{token}", first, stop)
            graph[key] = Task(key, job.merger.load, node)
        elif stop - first == 1:
            key = (f"streampca-part-{token}", first, stop)
            part = job.parts[first]
            spans = List(*(DataNode(None, span) if isinstance(span, Span) else span for span in part.spans))
            argument = DataNode(None, part.argument)
            function = TaskRef(function_keys[first % copies])
            graph[key] = Task(key, launch, _run_part, job.merger, node, function, argument, spans)
            amounts[key] = part.amount
        else:
            key = (f"streampca-merge-{token}", first, stop)
            middle = first + _power_of_two_below(stop - first)
            left = TaskRef(add(first, middle))
            right = TaskRef(add(middle, stop))
            graph[key] = Task(key, job.merger.merge, node, left, right)
        return key

    root = add(0, len(job.parts))
    return graph, amounts, root


def _power_of_two_below(count: int) -> int:
    """Return the largest power of two that is less than `count`."""
    return 2 ** ((count - 1).bit_length() - 1)


def _run_part(
    merger: Merger, node: Node, function: Function, argument: Any, spans: list[Span], report: Report
) -> Outcome:
    """Return the outcome of one part with the time that it took, and save it if that is due."""
    began = time.monotonic()
    outcome = function(argument, spans, report)
    return merger.keep(node, replace(outcome, seconds=time.monotonic() - began))
