"""Block Krylov: leading eigenpairs from a few passes, without a square matrix of either side."""

import math
from dataclasses import dataclass

import numpy as np

from streampca.blocks import DOUBLE_ROUNDING, SINGLE_ROUNDING, Array
from streampca.errors import AccuracyError, BudgetError
from streampca.planner import Cost, Geometry
from streampca.solvers.convergence import Verdict, judge
from streampca.solvers.loadings import (
    FEATURE_BYTES,
    column_tile_costs,
    find_loadings,
    loadings_cost,
    tile_costs,
)
from streampca.solvers.operator import Operator
from streampca.solvers.spectrum import RESOLUTION, Problem, Request, Spectrum
from streampca.solvers.subspace import RitzPairs, Subspace

USUAL_PASSES = 8
FIRST_GUESS = 32  # of the components that a share takes
# The basis holds so many blocks, by what memory allows. Three keep the last step's direction.
DEPTHS = (10, 6, 4, 3)
# Every direction has at least this random share in the first block, whatever rounding did to the sketch.
START_NOISE = 0.01
# A pair is left out of the next block once its error is this far below what is allowed.
CONVERGED_EXCESS = 0.25
# The passes it takes before Ritz values and their progress can be extrapolated.
WARM_PASSES = 3


@dataclass(frozen=True)
class Krylov:
    by_columns: bool  # iterate on XXᵀ, whose vectors are the shorter for wide data
    single: bool  # use float32 products until the last check
    patience: float = math.inf  # as many products with a vector as the next solver costs

    name = "krylov"

    @property
    def passes(self) -> int:
        return USUAL_PASSES + self.by_columns

    @property
    def description(self) -> str:
        return "block Krylov" + " over columns" * self.by_columns

    def costs(self, request: Request, geometry: Geometry) -> list[Cost]:
        count = first_count(request, geometry)
        iterating = self.cost(geometry, block_size(count, geometry), DEPTHS[-1])
        return [iterating, loadings_cost(geometry, count)] if self.by_columns else [iterating]

    def cost(self, geometry: Geometry, block: int, depth: int) -> Cost:
        dimension = geometry.n_samples if self.by_columns else geometry.n_features
        per_row, rows = (column_tile_costs if self.by_columns else tile_costs)(geometry, block)
        size, capacity = 8 * block * dimension, min(dimension, depth * block)
        return Cost(
            per_row=per_row,
            per_thread=4 * size + 64 * dimension,
            per_result=size,
            shared=16 * capacity * (dimension + capacity) + 3 * size + FEATURE_BYTES * geometry.n_features,
            finish=3 * size + 48 * capacity**2,
            tile_rows=rows,
            part_rows=8 * rows,
            by_columns=self.by_columns,
            takes_sparse=True,
            reads=USUAL_PASSES,
        )

    def run(self, problem: Problem) -> Spectrum | None:
        """None where the next solver would be faster."""
        with problem.solving():
            search = _Search(self, problem)
            if not (found := search.run()):
                return None
        values, vectors, residuals = found
        operator, request = search.operator, problem.request
        del search
        values, moments = values * operator.total, operator.moments
        if self.by_columns:
            vectors = find_loadings(problem, moments, values, vectors, single=False)
        most = request.most_components(moments.mean.count, problem.n_features)
        length = max(len(values), 1) if request.share else most
        values, residuals = (np.pad(each, (0, length))[:length] for each in (values, residuals))
        scale = request.scale(moments.squares, moments.mean.count)
        return Spectrum(moments.mean, scale, values, vectors, operator.total, residuals)


def first_count(request: Request, geometry: Geometry) -> int:
    most = request.most_components(geometry.n_samples, geometry.n_features)
    return min(most, FIRST_GUESS) if (request.share or 1) < 1 else most


def block_size(count: int, geometry: Geometry) -> int:
    """Wider than `count`, so that no copy of a repeated eigenvalue is missed and gaps can be seen."""
    spare = max(16, count // 2) if geometry.density is None else max(8, count // 4)
    return 8 * math.ceil((count + spare) / 8)


class _Search:
    """Each pass adds the residuals of the leading Ritz pairs to the basis, as block Lanczos would."""

    def __init__(self, solver: Krylov, problem: Problem) -> None:
        self._solver, self._problem, self._request = solver, problem, problem.request
        self._random = np.random.default_rng(0)
        self._dimension = problem.n_samples if solver.by_columns else problem.n_features
        self._set_count(first_count(self._request, problem.passes.geometry), self._dimension)
        start = self._random.standard_normal((self._block, self._dimension), np.float32)
        self.operator, self._sketch = Operator.sketch(problem, self._cost, start, solver.single)
        self._live = self.operator.live
        self._single = solver.single and self._request.suits_single(self.operator.moments)
        self._passes, self._products = 1, 0
        self._previous: Array | None = None  # the Ritz vectors of the pass before

    def run(self) -> tuple[Array, Array, Array] | None:
        """Values as shares of the total, their vectors, and their relative residuals."""
        if not self.operator.total:
            return np.zeros(0), np.zeros((0, self._dimension)), np.zeros(0)
        self._begin()
        excesses: list[float] = []
        rechecks = 0
        while True:
            pairs = self._space.ritz_pairs(self._block, self._request.tolerance)
            wanted = self._request.count_kept(pairs.values[: self._count], 1)
            verdict = judge(pairs, wanted, self.operator.norm(pairs.values[0]), self._request.tolerance)
            excesses.append(float(verdict.excess.max()))
            if self._falls_short(pairs, verdict, len(excesses)):
                if not self._widen(pairs):
                    return None
                excesses.clear()
            elif verdict.is_met:
                return self._result(pairs, verdict)
            elif self._is_too_slow(excesses):
                return None
            elif not verdict.is_settled and self._expand(pairs, verdict):
                rechecks = 0
            elif (rechecks := rechecks + 1) > 4:
                return None
            else:
                self._recheck(pairs, wanted)

    def _set_count(self, count: int, room: int) -> None:
        """Size the block, and the deepest basis that costs the passes no thread."""
        passes, geometry = self._problem.passes, self._problem.passes.geometry
        self._count, self._block = min(count, room), min(block_size(count, geometry), room)
        threads = passes.sizes(self._solver.cost(geometry, self._block, DEPTHS[-1])).threads
        for depth in DEPTHS:
            self._cost, self._capacity = self._solver.cost(geometry, self._block, depth), depth * self._block
            if (sizes := passes.try_sizes(self._cost)) and sizes.threads == threads:
                return

    def _begin(self) -> None:
        self._set_count(self._count, int(self._live.sum()))
        self._space = Subspace(self._dimension, min(self._capacity, self._dimension))
        start, sketched = self._random_vectors(self._block), self._space.new_directions(self._sketch)
        del self._sketch
        if self._block < self._live.sum():
            start[: len(sketched)] = START_NOISE * start[: len(sketched)] + sketched[: self._block]
        self._extend(self._space.new_directions(start))

    def _random_vectors(self, count: int) -> Array:
        vectors = self._random.standard_normal((count, self._dimension))
        vectors *= self._live / math.sqrt(self._live.sum())
        return vectors

    def _expand(self, pairs: RitzPairs, verdict: Verdict) -> bool:
        is_active = np.ones(len(pairs.values), bool)
        is_active[: len(verdict.excess)] = verdict.excess > CONVERGED_EXCESS
        room = int(self._live.sum()) - len(self._space.basis)
        vectors = self._space.new_directions(pairs.residuals[is_active])[:room]
        if not len(vectors):
            return False
        current = pairs.coefficients[: self._block]
        if len(self._space.basis) + len(vectors) > self._space.capacity:
            # Keeping the step from the last Ritz vectors makes up for most of what a restart drops.
            kept = [pairs.coefficients[: max(self._block, self._space.capacity // 2 - self._block)]]
            if self._previous is not None:
                kept.append(np.pad(self._previous, ((0, 0), (0, current.shape[1] - self._previous.shape[1]))))
            rotation = np.linalg.qr(np.concatenate(kept).T)[0].T[: self._space.capacity - len(vectors)]
            self._space.rotate(rotation)
            current = current @ rotation.T
        self._previous = current
        self._extend(vectors)
        return True

    def _recheck(self, pairs: RitzPairs, wanted: int) -> None:
        """Multiply the Ritz vectors themselves in float64, which rounds less than combining images."""
        # After float32 the rest of the basis is kept, since it still shows the gaps.
        self._space.rotate(pairs.coefficients if self._single else pairs.coefficients[: self._block])
        count = wanted if self._single else self._block
        self._single, self._previous = False, None
        self._space.set_images(0, self._apply(self._space.basis[:count]), DOUBLE_ROUNDING)

    def _falls_short(self, pairs: RitzPairs, verdict: Verdict, passes: int) -> bool:
        """Whether a share needs more components than the block is sized for."""
        share = self._request.share
        if not share or self._count >= min(self._problem.most_components, self._live.sum()):
            return False
        reached = pairs.values[: self._count].sum()
        if reached >= share * (1 - 1e-12) or verdict.is_null.any():
            return False
        return verdict.is_settled or (passes >= WARM_PASSES and reached + verdict.residuals.sum() < share)

    def _widen(self, pairs: RitzPairs) -> bool:
        """Start again from the Ritz vectors, with new random ones to find further copies of a value."""
        values = pairs.values[: self._count]
        # No later value is above the last one found.
        least = self._count + ((self._request.share or 1) - values.sum()) / max(values[-1], RESOLUTION)
        count = int(min(self._problem.most_components, max(2 * self._count, 1.25 * least)))
        if self._products + USUAL_PASSES * count > self._solver.patience:
            return False
        vectors = pairs.coefficients[: self._block] @ self._space.basis
        del self._space
        try:
            self._set_count(count, int(self._live.sum()))
        except BudgetError as error:
            if self._solver.patience < math.inf:
                return False
            message = f"This share of the variance takes about {count} components. {error}"
            raise BudgetError(message, error.needed) from None
        self._space, self._previous = Subspace(self._dimension, min(self._capacity, self._dimension)), None
        start = np.concatenate([vectors, self._random_vectors(self._block - len(vectors))])
        self._extend(self._space.new_directions(start))
        return True

    def _is_too_slow(self, excesses: list[float]) -> bool:
        if self._products > self._solver.patience:
            return True
        if len(excesses) <= WARM_PASSES or excesses[-1] <= 1:
            return False
        # The error falls ever faster, so the last passes' rate is doubled.
        rate = math.log(max(excesses[-3] / excesses[-1], 1.01))
        return self._block * math.log(excesses[-1]) / rate > self._solver.patience

    def _extend(self, vectors: Array) -> None:
        self._space.extend(
            vectors, self._apply(vectors), SINGLE_ROUNDING if self._single else DOUBLE_ROUNDING
        )

    def _apply(self, vectors: Array) -> Array:
        if self._passes >= self._request.max_passes:
            raise AccuracyError(
                f"The Krylov solver did not converge in {self._passes} passes: the variances around "
                f"component {self._count} are close together. Raise --max-passes or --memory, or ask for "
                "fewer components."
            )
        self._passes, self._products = self._passes + 1, self._products + len(vectors)
        return self.operator.apply(f"Krylov pass {self._passes}", self._cost, vectors, self._single)

    def _result(self, pairs: RitzPairs, verdict: Verdict) -> tuple[Array, Array, Array]:
        values = pairs.values[: len(verdict.excess)].copy()
        values[verdict.is_null | (values < RESOLUTION * values[0])] = 0
        residuals = np.divide(verdict.residuals, values, out=np.zeros_like(values), where=values > 0)
        return values, pairs.coefficients[: len(values)] @ self._space.basis, residuals
