"""Choosing how to compress a source, from a sample that fits the budget."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streampca.archiving.fidelity import has_own_units, settle_bound
from streampca.compression.bounds import Bound
from streampca.compression.encoding import ChunkEncoder
from streampca.compression.sample import Sample, Sampling, Survey, chunk_rows
from streampca.compression.search import choose_encoder
from streampca.core.tuning import tuning
from streampca.core.units import MIB
from streampca.dataset.source import Source
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.writers.rows import writing_cost

LEAST_SAMPLE_VALUES = 2**16
MOST_SAMPLE_VALUES = 2**25
MOST_COMPONENTS = 512
# For each value of the basis: the principal components, and two recipes made from them.
TUNING_BYTES = 24
ENCODING_BYTES = 28  # for each value of a chunk, with its check


@dataclass(frozen=True)
class _Plan:
    """A sample, the most components that it allows, and what the two passes would take with them."""

    sampling: Sampling
    most_components: int
    surveying: Cost
    encoding: Cost


def sample_and_choose(passes: Passes, bound: Bound) -> ChunkEncoder:
    """Find the data's range and take a sample in one pass, and return the encoder that suits them.

    A larger budget allows more components.
    """
    source = passes.source
    plan = _plan_within_budget(passes)
    passes.check([plan.surveying, plan.encoding])

    by_column = bound.is_share and has_own_units(source)
    start = partial(Survey, plan.sampling.rows, np.dtype(source.dtype.name), by_column)
    survey = passes.reduce("Sampling", plan.surveying, start)
    assert survey is not None

    sample = Sample.of(source.n_samples, plan.sampling, survey)
    bound = settle_bound(bound, source, survey, sample)
    shape = source.layout.feature_shape
    return choose_encoder(sample, shape, bound, plan.most_components, passes.resources.threads)


def _plan_within_budget(passes: Passes) -> _Plan:
    """Halve the sample until both passes fit the budget, or it is as small as it may be."""
    source = passes.source
    # It starts at no more than a sixth of the budget, with at least four bytes for a value.
    value_bytes = max(4, source.dtype.itemsize)
    most_values = min(MOST_SAMPLE_VALUES, passes.resources.memory // (6 * value_bytes))
    plan = _plan(source, most_values)
    while most_values > LEAST_SAMPLE_VALUES:
        if passes.try_sizes(plan.surveying) and passes.try_sizes(plan.encoding):
            break
        most_values //= 2
        plan = _plan(source, most_values)
    return plan


def _plan(source: Source, most_values: int) -> _Plan:
    """Return the plan for a sample of at most so many values."""
    n_samples = source.n_samples
    n_features = source.layout.n_features
    row_bytes = n_features * source.dtype.itemsize
    sampling = Sampling.of(n_samples, n_features, most_values)
    most_rank = min(len(sampling.training), n_features)
    most_components = min(MOST_COMPONENTS, most_rank, most_values // (3 * n_features))

    sample_bytes = len(sampling.rows) * row_bytes
    trial_rows = sum(stop - start for start, stop in sampling.trials)
    basis_bytes = TUNING_BYTES * most_components * n_features
    # The trials and the decomposition each take about five float64 copies.
    trial_bytes = 40 * trial_rows * n_features
    decomposition_bytes = 40 * most_rank**2
    tuning_bytes = basis_bytes + trial_bytes + decomposition_bytes
    surveying = Cost(per_row=2 * row_bytes, shared=sample_bytes, finish=max(sample_bytes, tuning_bytes))

    rows = chunk_rows(n_samples, n_features, most_components)
    zarr_shard_rows = min(n_samples, max(rows, tuning().archive_shard_values // n_features))
    encoding = writing_cost(encoding_cost(source, most_components, rows), zarr_shard_rows, row_bytes)
    return _Plan(sampling, most_components, surveying, encoding)


def encoding_cost(source: Source, n_components: int, rows: int) -> Cost:
    """Return the memory that it takes to encode chunks of so many `rows`, apart from writing them."""
    n_features = source.layout.n_features
    per_thread = (ENCODING_BYTES + source.dtype.itemsize) * rows * n_features + 4 * MIB
    recipe_bytes = (14 * n_components + 48) * n_features  # the basis in several precisions, and some vectors
    return Cost(per_row=0, per_thread=per_thread, shared=recipe_bytes)
