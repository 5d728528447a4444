"""Sorting a job's keyword options into those for reading and those for running."""

from dataclasses import replace
from typing import Any

from streampca.coordinates import Annotations
from streampca.layout import Layout
from streampca.passes.running import Running, local_resources
from streampca.readers.wanted import Reading, Wanted
from streampca.vectors import column_name


class Options(Reading, Running, total=False):
    """Those of every job that reads inputs."""


def take_running(options: Any) -> Running:
    """Removes them from `options`."""
    return {name: options.pop(name) for name in Running.__annotations__ if name in options}  # type: ignore[return-value]


def take_wanted(options: Any, sample_weights: Any = None) -> Wanted:
    """Removes the options for reading from `options`."""
    threads = local_resources(None, options.get("workers")).threads
    return replace(Wanted.take(options), threads=threads, weights_name=column_name(sample_weights))


def as_before(
    wanted: Wanted, layout: Layout, names: tuple[str, ...] | None, annotations: Annotations
) -> Wanted:
    """With defaults from the data behind a model or a state."""
    return replace(
        wanted,
        usual_axis=layout.sample_axis,
        usual_dimension=layout.dimensions[layout.sample_axis] if layout.dimensions else None,
        usual_var=layout.name,
        usual_columns=names,
        usual_id=annotations.id_column,
    )
