"""Sorting a job's keyword options into those for reading and those for running."""

from dataclasses import replace
from typing import Any

from streampca.coordinates import Annotations
from streampca.layout import Layout
from streampca.passes.running import Running, local_resources
from streampca.readers.fill_values import remembered_fill_values
from streampca.readers.wanted import Reading, Wanted
from streampca.vectors import column_name


class Options(Reading, Running, total=False):
    """Those of every job that reads inputs."""


def check_keywords(options: Any) -> None:
    """For a job that may have no use for them, and so would never notice a misspelt one."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")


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
        usual_width=layout.n_features,
        fill_value=wanted.fill_value or remembered_fill_values(annotations.attributes),
    )
