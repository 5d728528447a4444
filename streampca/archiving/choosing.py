"""Choosing how to compress a source, from a sample that fits the budget."""

from functools import partial

import numpy as np

from streampca.archiving.fidelity import has_own_units, settle_bound
from streampca.compression.bounds import Bound
from streampca.compression.encoding import ChunkEncoder
from streampca.compression.sample import Sample, Sampling, Survey, chunk_rows
from streampca.compression.search import choose_encoder
from streampca.core.units import MIB
from streampca.dataset.source import Source
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.writers.rows import writing_cost

LEAST_SAMPLE_VALUES, MOST_SAMPLE_VALUES = 2**16, 2**25
MOST_COMPONENTS = 512
# For each value of the basis: the principal components, and two recipes made from them.
TUNING_BYTES = 24
ENCODING_BYTES = 28  # for each value of a chunk, with its check


def sample_and_choose(passes: Passes, bound: Bound) -> ChunkEncoder:
    """From a pass that finds the range and takes a sample. A larger budget allows more components."""
    source, resources = passes.source, passes.resources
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
    shard = min(n_samples, max(rows, tuning().archive_shard_values // n_features))
    return (
        sampling,
        most,
        surveying,
        writing_cost(encoding_cost(source, most, rows), shard, n_features * itemsize),
    )


def encoding_cost(source: Source, n_components: int, rows: int) -> Cost:
    n_features = source.layout.n_features
    per_thread = (ENCODING_BYTES + source.dtype.itemsize) * rows * n_features + 4 * MIB
    return Cost(per_row=0, per_thread=per_thread, shared=(14 * n_components + 48) * n_features)
