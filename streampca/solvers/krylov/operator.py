"""The data as a symmetric operator, XᵀX or XXᵀ, that one pass applies to a block of vectors."""

import math
from dataclasses import dataclass
from functools import partial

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
    """The scatter matrix of the rows or of the columns, which is never formed.

    It is divided by the total sum of squares, so that no scale of data overflows in the solver.
    """

    problem: Problem
    by_columns: bool
    moments: Moments
    centring: Centring
    weights: Array
    total: float

    @classmethod
    def sketch(cls, problem: Problem, cost: Cost, vectors: Array, single: bool) -> tuple["Operator", Array]:
        """Run the first pass. Return the operator, and rough images of `vectors` that serve as a start."""
        center = problem.fit_options.center
        scaling = problem.fit_options.scaling
        block = _as_block(vectors, single)
        if cost.by_columns:
            sketch = problem.reduce(
                "Sketching", cost, partial(ColumnSketcher, block, center, scaling.multipliers)
            )
            moments = Moments.from_rows(problem.n_samples, problem.total_weight, sketch.moments.assemble())
            images = sketch.images.block.T
        else:
            sketch = problem.reduce(
                "Sketching", cost, partial(RowSketcher, block, center, scaling.multipliers)
            )
            moments = sketch.moments
            images = sketch.images.T
            problem.check_count(moments.mean.count, moments.mean.weight)

        weights = scaling.multipliers(moments)
        total = check_total(float((scaling.squares(moments) * weights * weights).sum()))
        if not cost.by_columns:
            images = images * weights
        images = np.nan_to_num(images, posinf=0, neginf=0)
        images /= np.abs(images).max() or 1

        operator = cls(
            problem=problem.with_mask_confirmed(),
            by_columns=cost.by_columns,
            moments=moments,
            centring=Centring.of(moments, center),
            weights=weights,
            total=total,
        )
        return operator, images

    @property
    def live(self) -> Array:
        """Return a mask of the coordinates where an eigenvector with variance can be other than 0."""
        return np.ones(self.moments.mean.count, bool) if self.by_columns else self.weights > 0

    def norm(self, largest_value: float) -> float:
        """Return the norm of the data as they are multiplied, with the means that come off afterwards."""
        late = (self.centring.origin + self.centring.offset) * self.weights * ~self.centring.heavy
        return math.sqrt(largest_value + self.moments.mean.weight * float(late @ late) / self.total)

    def rounding(self, single: bool) -> float:
        """Return the relative rounding error of a product, in float32 if `single`."""
        if not single:
            return DOUBLE_ROUNDING
        _, growth = self.centring.relaxed(self.moments, self.weights)
        return SINGLE_ROUNDING * growth

    def apply(self, label: str, cost: Cost, vectors: Array, single: bool) -> Array:
        """Return the image Av of each vector, in one pass."""
        images = self._reduce(label, cost, ImageAccumulator, vectors, single).T
        weights = 1 if self.by_columns else self.weights
        return np.multiply(images, weights / self.total, order="C")

    def variances(self, label: str, cost: Cost, vectors: Array) -> Array:
        """Return vᵀAv for each vector, in one pass in float64."""
        return self._reduce(label, cost, SquareAccumulator, vectors, single=False) / self.total

    def _reduce(
        self,
        label: str,
        cost: Cost,
        accumulator: type[ImageAccumulator | SquareAccumulator],
        vectors: Array,
        single: bool,
    ) -> Array:
        """Run a pass that multiplies the data by `vectors`, and return what the accumulators sum."""
        centring = self.centring
        if single:
            centring, _ = centring.relaxed(self.moments, self.weights)
        if self.by_columns:
            start = partial(accumulator, _as_block(vectors, single), centring, self.weights)
        else:
            start = partial(accumulator, _as_block(vectors * self.weights, single), centring)
        return self.problem.reduce(label, cost, start).block


def _as_block(vectors: Array, single: bool) -> Array:
    """Return the vectors as the columns of a contiguous block, in the precision of the products."""
    return np.ascontiguousarray(vectors.T, np.float32 if single else np.float64)
