"""Measuring how well a model reconstructs data."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from streampca.core.errors import InputError
from streampca.core.tiles import Array, Scratch
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.models.costs import model_cost
from streampca.models.inputs import open_source_for
from streampca.models.loading import ModelLike, open_model
from streampca.models.round_trip import RoundTrip, Sums
from streampca.passes.masks import counting_gaps
from streampca.readers.defaults import with_defaults_from


@dataclass(frozen=True)
class Evaluation:
    """Errors in the data's own units. Variances are about the model's mean, summed over features."""

    n_samples: int
    mean_squared_error: float  # for one value
    root_mean_squared_error: float
    max_error: float
    residual_variance: float
    total_variance: float
    explained_variance_ratio: float
    absent_chunks: int
    model_id: str


def evaluate(
    model: ModelLike,
    inputs: Any,
    **options: Unpack[JobKeywords],
) -> Evaluation:
    """Compare `inputs` with their encoded and decoded form, in float64. Missing values are not compared."""
    model, _ = open_model(model)
    read_options, run_options = parse_options(options)
    read_options = with_defaults_from(model, read_options)
    source = open_source_for(model, inputs, read_options)
    trip = RoundTrip.of(model)
    cost = model_cost(model, [trip.encoder, trip.decoder], 28 * model.n_features)
    job = Job("evaluate", source, read_options, run_options)
    with run_job(job) as run, run.passes() as passes, counting_gaps(passes, model.gaps):
        sums = passes.reduce("Evaluating", cost, partial(_Comparer, trip))
    if sums is None or not sums.values:
        raise InputError(f"{source.label} has no complete row to evaluate.")
    degrees = max(1, sums.rows - model.ddof)
    return Evaluation(
        n_samples=sums.rows,
        mean_squared_error=sums.residual / sums.values,
        root_mean_squared_error=math.sqrt(sums.residual / sums.values),
        max_error=sums.worst,
        residual_variance=sums.residual / degrees,
        total_variance=sums.total / degrees,
        explained_variance_ratio=1 - sums.residual / sums.total if sums.total else 0.0,
        absent_chunks=passes.absent_chunks,
        model_id=model.id,
    )


class _Comparer:
    def __init__(self, trip: RoundTrip) -> None:
        self._trip, self._scratch, self._sums = trip, (Scratch(), Scratch()), Sums()

    def add(self, first_row: int, tile: Array) -> None:
        self._sums = self._sums.merge(self._trip.take(first_row, tile, *self._scratch).sums)

    def finish(self) -> Sums:
        return self._sums
