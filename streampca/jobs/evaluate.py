"""Measuring how well a model reconstructs data."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from streampca.core.errors import InputError
from streampca.core.tiles import Array, Scratch
from streampca.jobs.docstrings import READING, RUNNING, other_parameters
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
    """How well a model reconstructs some data, in their own units.

    Attributes
    ----------
    n_samples : int
        The number of rows that were compared.
    mean_squared_error : float
        The mean of the squared errors of all values.
    root_mean_squared_error : float
        Its square root.
    max_error : float
        The largest error of any value.
    residual_variance : float
        The sum of the squared errors, over the number of samples less the model's ddof.
    total_variance : float
        The sum of squares about the model's mean, over the same number.
    explained_variance_ratio : float
        One less the ratio of these two variances.
    absent_chunks : int
        The number of the inputs' chunks that were never written, and were read as their fill value.
    model_id : str
        The model's id.
    """

    n_samples: int
    mean_squared_error: float
    root_mean_squared_error: float
    max_error: float
    residual_variance: float
    total_variance: float
    explained_variance_ratio: float
    absent_chunks: int
    model_id: str


@other_parameters(READING, RUNNING)
def evaluate(
    model: ModelLike,
    inputs: Any,
    **options: Unpack[JobKeywords],
) -> Evaluation:
    """Compare some data with their encoded and decoded form, in one pass and in float64.

    Missing values are not compared.

    Parameters
    ----------
    model : Model, Autoencoder or path
        The model, or a store that holds one: its own, codes or a state.
    inputs : path, URL, glob, array or list of them
        The data: Zarr, NetCDF, HDF5, Parquet, CSV, NumPy, AnnData or Matrix Market files, or arrays and data
        frames in Python. Several inputs are stacked along their samples.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Evaluation
        The `root_mean_squared_error`, `max_error`, `explained_variance_ratio` and more.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> model = streampca.fit(data[:80], 2)
    >>> result = streampca.evaluate(model, data[80:])
    >>> result.n_samples
    20
    >>> 0 < result.explained_variance_ratio < 1
    True
    """
    model, _ = open_model(model)
    read_options, run_options = parse_options(options)
    read_options = with_defaults_from(model, read_options)
    source = open_source_for(model, inputs, read_options)

    round_trip = RoundTrip.of(model)
    row_bytes = 28 * model.n_features  # the centred row and its residuals in float64, and temporaries
    cost = model_cost(model, [round_trip.encoder, round_trip.decoder], row_bytes)
    job = Job("evaluate", source, read_options, run_options)
    with run_job(job) as run, run.passes() as passes, counting_gaps(passes, model.gaps):
        sums = passes.reduce("Evaluating", cost, partial(_ErrorAccumulator, round_trip))
    if sums is None or not sums.values:
        raise InputError(f"{source.label} has no complete row to evaluate.")

    degrees_of_freedom = max(1, sums.rows - model.ddof)
    return Evaluation(
        n_samples=sums.rows,
        mean_squared_error=sums.residual / sums.values,
        root_mean_squared_error=math.sqrt(sums.residual / sums.values),
        max_error=sums.worst,
        residual_variance=sums.residual / degrees_of_freedom,
        total_variance=sums.total / degrees_of_freedom,
        explained_variance_ratio=1 - sums.residual / sums.total if sums.total else 0.0,
        absent_chunks=passes.absent_chunks,
        model_id=model.id,
    )


class _ErrorAccumulator:
    """Adds up the reconstruction errors of the tiles of one part."""

    def __init__(self, round_trip: RoundTrip) -> None:
        self._round_trip = round_trip
        self._centred = Scratch()
        self._residuals = Scratch()
        self._sums = Sums()

    def add(self, first_row: int, tile: Array) -> None:
        trip = self._round_trip.take(first_row, tile, self._centred, self._residuals)
        self._sums = self._sums.merge(trip.sums)

    def finish(self) -> Sums:
        return self._sums
