"""Sorting a job's keyword options into those for reading and those for running."""

from dataclasses import replace
from typing import Any

from streampca.dataset.coordinates import Annotations
from streampca.dataset.layout import Layout
from streampca.passes.options import RunKeywords, local_resources
from streampca.readers.fill_values import remembered_fill_values
from streampca.readers.options import ReadKeywords, ReadOptions
from streampca.steps.sample_weights import column_name


class JobKeywords(ReadKeywords, RunKeywords, total=False):
    """Those of every job that reads inputs."""


def check_keywords(options: Any) -> None:
    """For a job that may have no use for them, and so would never notice a misspelt one."""
    if unknown := options.keys() - JobKeywords.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")


def take_running(options: Any) -> RunKeywords:
    """Removes them from `options`."""
    return {name: options.pop(name) for name in RunKeywords.__annotations__ if name in options}  # type: ignore[return-value]


def take_read_options(options: Any, sample_weights: Any = None) -> ReadOptions:
    """Removes the options for reading from `options`."""
    threads = local_resources(None, options.get("workers")).threads
    return replace(ReadOptions.take(options), threads=threads, weights_name=column_name(sample_weights))


def as_before(
    read_options: ReadOptions, layout: Layout, names: tuple[str, ...] | None, annotations: Annotations
) -> ReadOptions:
    """With defaults from the data behind a model or a state."""
    return replace(
        read_options,
        usual_axis=layout.sample_axis,
        usual_dimension=layout.dimensions[layout.sample_axis] if layout.dimensions else None,
        usual_var=layout.name,
        usual_columns=names,
        usual_id=annotations.id_column,
        usual_width=layout.n_features,
        fill_value=read_options.fill_value or remembered_fill_values(annotations.attributes),
    )
