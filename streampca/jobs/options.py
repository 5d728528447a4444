"""From a job's keyword arguments to its frozen options."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from streampca.passes.options import RunKeywords, RunOptions
from streampca.readers.options import ReadKeywords, ReadOptions
from streampca.solvers.options import FitOptions
from streampca.steps.sample_weights import column_name

Keywords = Mapping[str, Any]


class JobKeywords(ReadKeywords, RunKeywords, total=False):
    """The options of every job that reads inputs."""


def parse_options(keywords: Keywords, sample_weights: Any = None) -> tuple[ReadOptions, RunOptions]:
    """Return the options for reading and for running. Any other keyword is a TypeError."""
    for_reading, others = _split(keywords, ReadKeywords.__annotations__)
    run_options = parse_run_options(others)
    read_options = replace(
        ReadOptions.parse(for_reading),
        weights_name=column_name(sample_weights),
        scratch=str(run_options.scratch) if run_options.scratch else None,
        threads=run_options.local_resources().threads,
    )
    return read_options, run_options


def parse_run_options(keywords: Keywords) -> RunOptions:
    """Return the options for running. Any other keyword is a TypeError."""
    for_running, unknown = _split(keywords, RunKeywords.__annotations__)
    if unknown:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return RunOptions.parse(**for_running)


def split_fit_keywords(keywords: Keywords) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keywords that are fields of FitOptions, and the others."""
    return _split(keywords, [field.name for field in fields(FitOptions)])


def _split(keywords: Keywords, names: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keywords that have one of these names, and the others."""
    named = {name: value for name, value in keywords.items() if name in names}
    others = {name: value for name, value in keywords.items() if name not in names}
    return named, others
