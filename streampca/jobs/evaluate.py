"""Measuring how well a model reconstructs data."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np

from streampca.blocks import Array, Scratch, subtract_row, worst_cell
from streampca.errors import InputError
from streampca.jobs.applying import ModelLike, model_cost, open_model, open_source_for, wanted_for
from streampca.jobs.options import Options
from streampca.passes import open_passes
from streampca.passes.masks import counting_gaps
from streampca.projection import Decoder, Encoder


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
    **options: Unpack[Options],
) -> Evaluation:
    """Compare `inputs` with their encoded and decoded form, in float64. Missing values are not compared."""
    model, _ = open_model(model)
    source = open_source_for(model, inputs, wanted_for(model, options))
    encoder, decoder = model.encoder(np.float64), model.decoder(np.float64)
    cost = model_cost(model, [encoder, decoder], 28 * model.n_features)
    with open_passes(source, None, options) as passes, counting_gaps(passes, model.gaps):
        sums = passes.reduce("Evaluating", cost, partial(_Comparer, encoder, decoder))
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


@dataclass(frozen=True)
class _Sums:
    rows: int = 0
    values: int = 0
    total: float = 0
    residual: float = 0
    worst: float = 0

    def merge(self, other: "_Sums") -> "_Sums":
        return _Sums(
            self.rows + other.rows,
            self.values + other.values,
            self.total + other.total,
            self.residual + other.residual,
            max(self.worst, other.worst),
        )


class _Comparer:
    def __init__(self, encoder: Encoder, decoder: Decoder) -> None:
        self._encoder, self._back = encoder, encoder.gaps.compact(decoder.weights)
        self._centred, self._residual = Scratch(), Scratch()
        self._sums = _Sums()

    def add(self, first_row: int, tile: Array) -> None:
        gaps = self._encoder.gaps
        rows, positions = gaps.mend(first_row, tile)
        if not len(rows):
            return
        # The mean is never added back, so a large one costs no digits.
        centred = subtract_row(rows, self._encoder.shift, self._centred.take(rows.shape, np.float64))
        residual = self._residual.take(rows.shape, np.float64)
        np.matmul(centred @ self._encoder.weights, self._back, out=residual)
        residual -= centred
        values = rows.size
        if gaps.fill is not None and rows is not tile:
            filled = np.isnan(gaps.compact(tile[positions]))
            residual[filled] = centred[filled] = 0
            values -= int(filled.sum())
        total = float(np.vdot(centred, centred))
        if not math.isfinite(total):
            raise gaps.locate(worst_cell(first_row, rows), first_row, positions)
        worst = float(max(residual.max(), -residual.min()))
        self._sums = self._sums.merge(
            _Sums(len(rows), values, total, float(np.vdot(residual, residual)), worst)
        )

    def finish(self) -> _Sums:
        return self._sums
