"""The data as a symmetric operator, XᵀX or XXᵀ, that one pass applies to a block of vectors."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import DOUBLE_ROUNDING, SINGLE_ROUNDING, Array
from streampca.passes.planner import Cost
from streampca.solvers.problem import Problem
from streampca.solvers.spectrum import check_total
from streampca.stats.centring import Centring
from streampca.stats.images import ColumnSketcher, ImageAccumulator, RowSketcher, SquareAccumulator
from streampca.stats.moments import Moments


@dataclass(frozen=True)
class Operator:
    """Divided by the total sum of squares, so that no scale of data overflows in the solver."""

    problem: Problem
    by_columns: bool
    moments: Moments
    centring: Centring
    weights: Array
    total: float

    @classmethod
    def sketch(cls, problem: Problem, cost: Cost, vectors: Array, single: bool) -> tuple["Operator", Array]:
        """The first pass: the operator, and rough images of `vectors` that only serve as a start."""
        fit_options, block = problem.fit_options, _as_block(vectors, single)
        sketcher: Any = ColumnSketcher if cost.by_columns else RowSketcher
        sketch = problem.reduce(
            "Sketching", cost, partial(sketcher, block, fit_options.center, fit_options.scaling.multipliers)
        )
        if cost.by_columns:
            moments = Moments.from_rows(problem.n_samples, problem.total_weight, sketch.moments.assemble())
            images = sketch.images.block.T
        else:
            moments, images = sketch.moments, sketch.images.T
            problem.check_count(moments.mean.count, moments.mean.weight)
        weights = fit_options.scaling.multipliers(moments)
        total = check_total(float((fit_options.scaling.squares(moments) * weights * weights).sum()))
        images = np.nan_to_num(images if cost.by_columns else images * weights, posinf=0, neginf=0)
        images /= np.abs(images).max() or 1
        centring = Centring.of(moments, fit_options.center)
        return cls(problem.with_mask_confirmed(), cost.by_columns, moments, centring, weights, total), images

    @property
    def live(self) -> Array:
        """The coordinates where an eigenvector with variance can be other than 0."""
        return np.ones(self.moments.mean.count, bool) if self.by_columns else self.weights > 0

    def norm(self, largest_value: float) -> float:
        """Of the data as they are multiplied, with the means that are taken off afterwards."""
        late = (self.centring.origin + self.centring.offset) * self.weights * ~self.centring.heavy
        return math.sqrt(largest_value + self.moments.mean.weight * float(late @ late) / self.total)

    def rounding(self, single: bool) -> float:
        return (
            SINGLE_ROUNDING * self.centring.relaxed(self.moments, self.weights)[1]
            if single
            else DOUBLE_ROUNDING
        )

    def apply(self, label: str, cost: Cost, vectors: Array, single: bool) -> Array:
        images = self._reduce(label, cost, ImageAccumulator, vectors, single).T
        return np.multiply(images, (1 if self.by_columns else self.weights) / self.total, order="C")

    def variances(self, label: str, cost: Cost, vectors: Array) -> Array:
        """vᵀAv for each vector, in float64."""
        return self._reduce(label, cost, SquareAccumulator, vectors, single=False) / self.total

    def _reduce(self, label: str, cost: Cost, accumulator: Any, vectors: Array, single: bool) -> Array:
        centring = self.centring.relaxed(self.moments, self.weights)[0] if single else self.centring
        if self.by_columns:
            start = partial(accumulator, _as_block(vectors, single), centring, self.weights)
        else:
            start = partial(accumulator, _as_block(vectors * self.weights, single), centring)
        return self.problem.reduce(label, cost, start).block


def _as_block(vectors: Array, single: bool) -> Array:
    return np.ascontiguousarray(vectors.T, np.float32 if single else np.float64)
