"""Summarising rows, for a later merge."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.core.serialization import digest
from streampca.dataset.stored_array import StoredArray
from streampca.jobs.docstrings import MISSING, READING, RUNNING, SAMPLE_WEIGHTS, TOLERANCE, other_parameters
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.models.loading import load_summary
from streampca.models.summary import ShardSet, Summary
from streampca.readers.opening import open_source
from streampca.solvers.options import FitOptions
from streampca.solvers.summarizing import summarize_source
from streampca.steps.sample_weights import with_sample_weights
from streampca.stores.summaries import write_summary


@other_parameters(MISSING, TOLERANCE, SAMPLE_WEIGHTS, READING, RUNNING)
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
    """Read some data once, and return a summary from which `merge` fits a model without them.

    A summary of d features takes 8 d² bytes, whatever the number of rows. `missing` can't be "mean".

    Parameters
    ----------
    inputs : path, URL, glob, array or list of them
        The data: Zarr, NetCDF, HDF5, Parquet, CSV, NumPy, AnnData or Matrix Market files, or arrays and data
        frames in Python. Several inputs are stacked along their samples.
    output : path or URL, optional
        The Zarr store to write the summary to. By default it is only returned.
    shard : str or (int, int), optional
        Read only one task's share of the rows: "3/10" or ``(3, 10)`` is share 3 of 10, counted from 0. Every
        task must be given the same inputs.
    overwrite : bool, default False
        Replace a store that streampca wrote at `output`. Nothing else is ever replaced.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Summary
        The rows' count, mean and R factor. `merge` and `fit` take it.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> np.save("data.npy", data)
    >>> for task in range(2):
    ...     _ = streampca.summarize("data.npy", f"part-{task}.zarr", shard=(task, 2))
    >>> streampca.merge("part-*.zarr", 2).n_samples
    100
    """
    fit_options = FitOptions(tolerance=tolerance, missing=missing)
    position = None if shard is None else _parse_shard(shard)
    read_options, run_options = parse_options(options, sample_weights)
    source, weights_key = with_sample_weights(open_source(inputs, read_options), sample_weights)

    settings = (fit_options, position, weights_key)
    job = Job("summarize", source, read_options, run_options, settings, output, overwrite)
    with run_job(job) as run:
        if run.is_published:
            return load_summary(run.final)

        stamps = dict(zip(source.arrays, run.stamps, strict=True))
        own = source
        shard_sets: tuple[ShardSet, ...] = ()
        if position:
            index, count = position
            own = source.shard(index, count)
            shard_sets = (ShardSet(_digest_of_inputs(stamps, weights_key), count, (index,)),)

        own_stamps = [stamps[array] for array in own.arrays]
        summary = summarize_source(own, fit_options, own_stamps, run.work_dirs, run_options)
        summary = replace(summary, shard_sets=shard_sets, annotations=source.annotations)
        if output is not None:
            write_summary(summary.to_record(), run.store)
    return summary


def _digest_of_inputs(stamps: dict[StoredArray, str | None], weights_key: str | None) -> str:
    """Return what all shards of one job array share, wherever each node mounts the inputs."""
    arrays = [
        (array.origin.member if array.origin else "", array.shape, stamp) for array, stamp in stamps.items()
    ]
    return digest(arrays, weights_key) if weights_key else digest(arrays)


def _parse_shard(shard: str | Iterable[int]) -> tuple[int, int]:
    """Return the index and the count that --shard stands for."""
    text = shard if isinstance(shard, str) else "/".join(map(str, shard))
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard is {text!r}, but must be I/N with I from 0 to N − 1, such as 0/10.")
    return int(match[1]), int(match[2])
