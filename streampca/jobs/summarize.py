"""Summarising rows, for a later merge."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.core.serialization import digest
from streampca.dataset.stored_array import StoredArray
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.models.loading import load_summary
from streampca.models.summary import ShardSet, Summary
from streampca.readers.opening import open_source
from streampca.solvers.options import FitOptions
from streampca.solvers.summarizing import summarize_source
from streampca.steps.sample_weights import with_sample_weights
from streampca.stores.summaries import write_summary


def summarize(
    inputs: Any,
    output: Location | None = None,
    *,
    shard: str | tuple[int, int] | None = None,
    sample_weights: Any = None,
    missing: str = FitOptions.missing,
    tolerance: float = FitOptions.tolerance,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Summary:
    """Read `inputs` once, or only the share `shard`, such as "3/10", counted from 0."""
    fit_options = FitOptions(tolerance=tolerance, missing=missing)
    position = None if shard is None else _parse_shard(shard)
    read_options, run_options = parse_options(options, sample_weights)
    source, weighing = with_sample_weights(open_source(inputs, read_options), sample_weights)
    settings = (fit_options, position, weighing)
    with run_job(Job("summarize", source, read_options, run_options, settings, output, overwrite)) as run:
        if run.is_published:
            return load_summary(run.final)
        stamps = dict(zip(source.arrays, run.stamps, strict=True))
        own = source
        shard_sets: tuple[ShardSet, ...] = ()
        if position:
            index, count = position
            own = source.shard(index, count)
            shard_sets = (ShardSet(_digest_of_inputs(stamps, weighing), count, (index,)),)
        own_stamps = [stamps[array] for array in own.arrays]
        summary = summarize_source(own, fit_options, own_stamps, run.work_dirs, run_options)
        summary = replace(summary, shard_sets=shard_sets, annotations=source.annotations)
        if output is not None:
            write_summary(summary.to_record(), run.store)
    return summary


def _digest_of_inputs(stamps: dict[StoredArray, str | None], weighing: Any) -> str:
    """Return what all shards of one job array share, wherever each node mounts the inputs."""
    arrays = [
        (array.origin.member if array.origin else "", array.shape, stamp) for array, stamp in stamps.items()
    ]
    return digest(arrays, weighing) if weighing else digest(arrays)


def _parse_shard(shard: str | Iterable[int]) -> tuple[int, int]:
    text = shard if isinstance(shard, str) else "/".join(map(str, shard))
    if not (match := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)) or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard is {text!r}, but must be I/N with I from 0 to N − 1, such as 0/10.")
    return int(match[1]), int(match[2])
