"""Compressing data within a bound on the error, and getting them back."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np

from streampca.archiving.fidelity import check_inputs, has_own_units, settle_bound
from streampca.compression.bounds import Bound
from streampca.compression.encoding import ChunkEncoder
from streampca.compression.sample import Sample, Sampling, Survey, chunk_rows
from streampca.compression.search import choose_encoder
from streampca.core.errors import InputError
from streampca.core.files import AnyPath, Location
from streampca.core.units import MIB
from streampca.dataset.source import Source
from streampca.jobs.applying import Written
from streampca.jobs.info import describe_archive
from streampca.jobs.options import JobKeywords, take_read_options
from streampca.jobs.run import Job, run_job
from streampca.passes.options import RunKeywords
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions
from streampca.stores.arrays import OutputArray
from streampca.stores.groups import read_group
from streampca.writers.archive import SHARD_VALUES, ZarrShards, finish_archive
from streampca.writers.decoded import array_name, finish_decoded
from streampca.writers.rows import write_rows, writing_cost

LEAST_SAMPLE_VALUES, MOST_SAMPLE_VALUES = 2**16, 2**25
MOST_COMPONENTS = 512
# For each value of the basis: the principal components, and two recipes made from them.
TUNING_BYTES = 24
ENCODING_BYTES = 28  # for each value of a chunk, with its check


@dataclass(frozen=True)
class Compressed:
    """Errors are in the data's units, as measured on every decoded value."""

    path: AnyPath
    shape: list[int]
    dtype: str
    n_samples: int
    n_components: int
    bound: float
    bound_kind: str  # "max_error" or "rmse"
    max_error: float
    rmse: float
    bytes: int  # of all the archive's files
    ratio: float  # of the values' size in memory to that


def compress(
    inputs: Any,
    output: Location,
    *,
    max_error: float | str | None = None,
    rmse: float | str | None = None,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Compressed:
    """Store `inputs` so that each value, or the root-mean-square error, is within a bound.

    The bound is in the data's units, or a share of their range such as "0.1%".
    """
    bound, read_options = Bound.parse(max_error, rmse), take_read_options(options)
    source = open_source(inputs, read_options)
    if source.dtype.itemsize > 8:
        raise InputError(f"{source.label} has dtype {source.dtype}, but archives hold up to 64 bits.")
    check_inputs(source)
    with run_job(Job("compress", source, read_options, (bound,), output, overwrite, running=options)) as run:
        if not run.is_published:
            with run.passes() as passes:
                encoder = _choose(passes, bound)
                shards = ZarrShards.for_source(run.store, source, encoder)
                cost = _encoding_cost(source, encoder.recipe.row_components, shards.inner_rows)
                errors = write_rows(passes, "Compressing", cost, shards).leftovers.findings
            finish_archive(shards, source, errors)
    return Compressed(run.final, **describe_archive(run.final))


def decompress(
    archive: Location, output: Location, *, overwrite: bool = False, **running: Unpack[RunKeywords]
) -> Written:
    """Store an archive's values as a plain array, in their original dtype."""
    source = open_archive_source(archive)
    layout, name = source.layout, array_name(source.layout)
    with run_job(Job("decompress", source, ReadOptions(), (), output, overwrite, running=running)) as run:
        if not run.is_published:
            arrangement = (layout.feature_shape, source.dtype, layout.dimension_names(), layout.sample_axis)
            target = OutputArray.of(run.store / name, source.n_samples, *arrangement)
            with run.passes() as passes:
                write_rows(passes, "Decompressing", Cost(per_row=0), target)
            finish_decoded(target, layout, source.annotations, source.coordinates)
    return Written(
        run.final, name, layout.shape(source.n_samples), source.dtype.name, None, 0, source.n_samples
    )


def open_archive_source(archive: Location) -> Source:
    path, attributes = read_group(archive, "archive")
    return open_source(path, ReadOptions(sample_axis=attributes["settings"]["layout"]["sample_axis"]))


def _choose(passes: Passes, bound: Bound) -> ChunkEncoder:
    """From a pass that finds the range and takes a sample. A larger budget allows more components."""
    source, resources = passes.source, passes.executor.resources
    most_values = min(MOST_SAMPLE_VALUES, resources.memory // (6 * max(4, source.dtype.itemsize)))
    while most_values > LEAST_SAMPLE_VALUES and not all(
        map(passes.try_sizes, _costs(source, most_values)[2:])
    ):
        most_values //= 2
    sampling, most_components, surveying, encoding = _costs(source, most_values)
    passes.check([surveying, encoding])
    by_column = bound.is_share and has_own_units(source)
    start = partial(Survey, sampling.rows, np.dtype(source.dtype.name), by_column)
    survey = passes.reduce("Sampling", surveying, start)
    assert survey is not None
    sample, shape = Sample.of(source.n_samples, sampling, survey), source.layout.feature_shape
    bound = settle_bound(bound, source, survey, sample)
    return choose_encoder(sample, shape, bound, most_components, resources.threads)


def _costs(source: Source, most_values: int) -> tuple[Sampling, int, Cost, Cost]:
    """For a sample of this size: the most components, and what the two passes would take with them."""
    n_samples, n_features, itemsize = source.n_samples, source.layout.n_features, source.dtype.itemsize
    sampling = Sampling.of(n_samples, n_features, most_values)
    side = min(len(sampling.training), n_features)
    most = min(MOST_COMPONENTS, side, most_values // (3 * n_features))
    held = len(sampling.rows) * n_features * itemsize
    tried = sum(stop - start for start, stop in sampling.trials)
    tuning = (TUNING_BYTES * most + 40 * tried) * n_features + 40 * side**2
    surveying = Cost(per_row=2 * itemsize * n_features, shared=held, finish=max(held, tuning))
    rows = chunk_rows(n_samples, n_features, most)
    shard = min(n_samples, max(rows, SHARD_VALUES // n_features))
    return (
        sampling,
        most,
        surveying,
        writing_cost(_encoding_cost(source, most, rows), shard, n_features * itemsize),
    )


def _encoding_cost(source: Source, n_components: int, rows: int) -> Cost:
    n_features = source.layout.n_features
    per_thread = (ENCODING_BYTES + source.dtype.itemsize) * rows * n_features + 4 * MIB
    return Cost(per_row=0, per_thread=per_thread, shared=(14 * n_components + 48) * n_features)
