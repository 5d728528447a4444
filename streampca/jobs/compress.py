"""Compressing data within a bound on the error, and getting them back."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np

from streampca.blas import blas_threads
from streampca.codec.bounds import Bound
from streampca.codec.encoding import ChunkEncoder
from streampca.codec.sample import CHUNK_VALUES, TRIAL_VALUES, WIDE_CHUNK_VALUES, Sample, Sampling, Survey
from streampca.codec.tuning import choose_encoder
from streampca.errors import InputError
from streampca.files import Location, Place
from streampca.jobs.applying import Written
from streampca.jobs.info import describe_archive
from streampca.jobs.options import Options, take_wanted
from streampca.jobs.writing import write_rows
from streampca.ledger import job_key, stamps_of
from streampca.passes import Passes, Running, open_passes
from streampca.planner import Cost
from streampca.readers import open_source
from streampca.readers.wanted import Wanted
from streampca.source import Source
from streampca.stores.archives import SHARD_VALUES, Shards, finish_archive
from streampca.stores.arrays import Target
from streampca.stores.commit import publish
from streampca.stores.decoded import array_name, finish_decoded
from streampca.stores.groups import read_group
from streampca.units import MIB

MOST_SAMPLE_VALUES, MOST_COMPONENTS = 2**25, 512
# For each value of the basis: the principal components, and two recipes made from them.
TUNING_BYTES = 24
ENCODING_BYTES = 28  # for each value of a chunk, with its check


@dataclass(frozen=True)
class Compressed:
    """Errors are in the data's units, as measured on every decoded value."""

    path: Place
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
    **options: Unpack[Options],
) -> Compressed:
    """Store `inputs` so that each value, or the root-mean-square error, is within a bound.

    The bound is in the data's units, or a share of their range such as "0.1%".
    """
    bound, wanted = Bound.parse(max_error, rmse), take_wanted(options)
    source = open_source(inputs, wanted)
    if source.dtype.itemsize > 8:
        raise InputError(f"{source.label} has dtype {source.dtype}, but archives hold up to 64 bits.")
    _check_common_dtype(source)
    key = job_key(source, stamps_of(source), "compress", bound, wanted.describe())
    with publish(output, overwrite, source.paths, key) as draft:
        if not draft.is_published:
            with open_passes(source, draft.home, options) as passes:
                encoder = _choose(passes, bound)
                shards = Shards.for_source(draft.store, source, encoder)
                cost = _encoding_cost(source, encoder.recipe.row_components, shards.inner_rows)
                errors = write_rows(passes, "Compressing", cost, shards).leftovers.findings
            finish_archive(shards, source, encoder.bound, errors)
    return Compressed(draft.final, **describe_archive(draft.final))


def decompress(
    archive: Location, output: Location, *, overwrite: bool = False, **running: Unpack[Running]
) -> Written:
    """Store an archive's values as a plain array, in their original dtype."""
    source = open_archive_source(archive)
    layout, name = source.layout, array_name(source.layout)
    with publish(output, overwrite, source.paths, job_key(source, stamps_of(source), "decompress")) as draft:
        if not draft.is_published:
            arrangement = (layout.feature_shape, source.dtype, layout.dimension_names(), layout.sample_axis)
            target = Target.of(draft.store / name, source.n_samples, *arrangement)
            with open_passes(source, draft.home, running) as passes:
                write_rows(passes, "Decompressing", Cost(per_row=0), target)
            finish_decoded(target, layout, source.annotations, source.coordinates)
    return Written(
        draft.final, name, layout.shape(source.n_samples), source.dtype.name, None, 0, source.n_samples
    )


def open_archive_source(archive: Location) -> Source:
    path, attributes = read_group(archive, "archive")
    return open_source(path, Wanted(sample_axis=attributes["settings"]["layout"]["sample_axis"]))


def _check_common_dtype(source: Source) -> None:
    """float64 can't hold every 64-bit integer, so mixing them would lose digits before any check."""
    for array in source.arrays:
        if array.value_dtype.kind in "ui" and array.value_dtype.itemsize == 8 and source.dtype.kind == "f":
            raise InputError(
                f"{array.label} holds {array.value_dtype}, which the other inputs would turn into "
                f"{source.dtype}. Compress them apart."
            )


def _choose(passes: Passes, bound: Bound) -> ChunkEncoder:
    """From a pass that finds the range and takes a sample. A larger budget allows more components."""
    source, memory = passes.source, passes.executor.resources.memory
    n_samples, n_features, itemsize = source.n_samples, source.layout.n_features, source.dtype.itemsize
    most_values = min(MOST_SAMPLE_VALUES, memory // (6 * max(4, itemsize)))
    while True:
        sampling = Sampling.of(n_samples, n_features, most_values)
        most = min(MOST_COMPONENTS, len(sampling.training), n_features, most_values // (3 * n_features))
        sample_bytes, trial_values = (
            len(sampling.rows) * n_features * itemsize,
            sum(stop - start for start, stop in sampling.trials) * n_features,
        )
        tuning = (
            TUNING_BYTES * most * n_features
            + 40 * trial_values
            + 40 * min(len(sampling.training), n_features) ** 2
        )
        survey_cost = Cost(
            per_row=2 * itemsize * n_features, shared=sample_bytes, finish=max(sample_bytes, tuning)
        )
        chunk_values = min(
            n_samples * n_features, max(CHUNK_VALUES, n_features, min(most * n_features, WIDE_CHUNK_VALUES))
        )
        shard_bytes = min(n_samples * n_features, max(SHARD_VALUES, n_features)) * itemsize
        later = _encoding_cost(source, most, math.ceil(chunk_values / n_features))
        costs = (
            survey_cost,
            Cost(later.per_row, later.per_thread + 4 * shard_bytes, 2 * shard_bytes, later.shared),
        )
        if most_values < TRIAL_VALUES // 16 or all(map(passes.try_sizes, costs)):
            break
        most_values //= 2
    passes.sizes(costs[1])
    survey = passes.reduce(
        "Sampling", survey_cost, partial(Survey, sampling.rows, np.dtype(source.dtype.name))
    )
    assert survey is not None
    sample = Sample.of(n_samples, sampling, survey)
    with blas_threads(passes.executor.resources.threads):
        return choose_encoder(
            sample, source.layout.feature_shape, bound.within(sample.low, sample.high), most
        )


def _encoding_cost(source: Source, n_components: int, rows: int) -> Cost:
    n_features = source.layout.n_features
    per_thread = (ENCODING_BYTES + source.dtype.itemsize) * rows * n_features + 4 * MIB
    return Cost(per_row=0, per_thread=per_thread, shared=(14 * n_components + 48) * n_features)
