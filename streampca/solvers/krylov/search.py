"""The Krylov iteration: each pass adds the Ritz pairs' residuals to the basis, as block Lanczos does."""

import math
from dataclasses import replace

import numpy as np

from streampca.core.errors import AccuracyError, BudgetError
from streampca.core.tiles import DOUBLE_ROUNDING, Array
from streampca.solvers.krylov.convergence import Verdict, judge
from streampca.solvers.krylov.operator import Operator
from streampca.solvers.krylov.sizes import DEPTHS, SearchSizes, first_count
from streampca.solvers.loadings import loadings_cost, project
from streampca.solvers.problem import Problem
from streampca.solvers.spectrum import RESOLUTION
from streampca.solvers.subspace import RitzPairs, Subspace

# Every direction has at least this random share in the first block, whatever rounding did to the sketch.
START_NOISE = 0.01
# A pair no longer steers the next block once its error is this far below what is allowed.
CONVERGED_EXCESS = 0.25
# The verdicts it takes before Ritz values and their progress can be extrapolated.
WARM_PASSES = 4
# This close to the end, a block of only the unconverged pairs and their neighbours is enough.
LAST_PASS_EXCESS = 10
MOST_RECHECKS = 4  # in a row

# Values as shares of the total, their vectors, and their relative residuals.
Found = tuple[Array, Array, Array]


class Search:
    def __init__(self, problem: Problem, by_columns: bool, single: bool, patience: float) -> None:
        self._problem, self._fit_options = problem, problem.fit_options
        self._by_columns, self._patience = by_columns, patience
        self._random = np.random.default_rng(0)
        self._length = problem.n_samples if by_columns else problem.n_features
        self._choose_sizes(first_count(self._fit_options, problem.passes.geometry), is_wide=False)
        start = self._random.standard_normal((min(self._sizes.width, self._length), self._length), np.float32)
        self.operator, sketch = Operator.sketch(problem, self._cost, start, single)
        self._sketch: Array | None = sketch
        self._live = self.operator.live
        self._room = int(self._live.sum())
        self._single = single and self._fit_options.scaling.suits_single(self.operator.moments)
        self._passes, self._products = 1, 0
        self._excesses: list[float] = []
        self._previous: Array | None = None  # the leading Ritz vectors of the pass before
        self.loadings: Array | None = None  # of the vectors found, if their last check gave them

    def run(self) -> Found | None:
        """None where the next solver would be faster, or rounding allows no result."""
        if not self.operator.total:
            return np.zeros(0), np.zeros((0, self._length)), np.zeros(0)
        self._begin()
        tolerance, rechecks = self._fit_options.tolerance, 0
        while True:
            pairs = self._space.ritz_pairs(self._sizes.tracked, tolerance)
            if len(pairs.values) < min(self._sizes.count + 1, self._room):
                self._expand(pairs, np.zeros(0))
                continue
            wanted = self._fit_options.count_kept(pairs.values[: self._sizes.count], 1)
            verdict = judge(pairs, wanted, self._sizes.width, self.operator.norm(pairs.values[0]), tolerance)
            self._excesses.append(float(verdict.excess.max()))
            if count := self._larger_count(pairs, verdict):
                del pairs
                if not self._start_again(count):
                    return None
            elif found := self._accept(pairs, verdict):
                return found
            elif self._is_too_slow():
                return None
            elif not verdict.is_settled and self._expand(pairs, verdict.excess):
                rechecks = 0
            elif (rechecks := rechecks + 1) > MOST_RECHECKS:
                return None
            else:
                self._recheck(pairs)

    def _choose_sizes(self, count: int, is_wide: bool) -> None:
        """The deepest basis that costs the passes neither a thread nor their kept tiles."""
        passes, geometry = self._problem.passes, self._problem.passes.geometry
        leanest = passes.sizes(SearchSizes.leanest(count, geometry, is_wide).cost(geometry, self._by_columns))
        for depth in DEPTHS:
            self._sizes = SearchSizes.of(count, geometry, depth, is_wide)
            self._cost = self._sizes.cost(geometry, self._by_columns)
            if (sizes := passes.try_sizes(self._cost)) and (sizes.threads, sizes.kept) == (
                leanest.threads,
                leanest.kept,
            ):
                return

    def _begin(self) -> None:
        self._space = Subspace(self._length, min(self._sizes.capacity, self._length))
        self._previous, self._excesses = None, []
        start = self._random_vectors(min(self._sizes.width, self._room))
        if self._sketch is not None and len(start) < self._room:
            sketched = self._space.new_directions(self._sketch)[: len(start)]
            start[: len(sketched)] *= START_NOISE
            start[: len(sketched)] += sketched
        self._sketch = None
        start = self._space.new_directions(start)
        self._extend(start)

    def _random_vectors(self, count: int) -> Array:
        vectors = self._random.standard_normal((count, self._length))
        vectors *= self._live / math.sqrt(self._room)
        return vectors

    def _expand(self, pairs: RitzPairs, excess: Array) -> bool:
        """Whether there was a direction to add."""
        space, sizes = self._space, self._sizes
        is_active = np.pad(excess > CONVERGED_EXCESS, (0, len(pairs.values) - len(excess)), constant_values=1)
        if sizes.width > sizes.count and len(excess) and excess.max() < LAST_PASS_EXCESS:
            is_active[sizes.width :] = False
        # All residuals lie in one block's span, up to rounding, and a few more than its width show it well.
        vectors = space.new_directions(pairs.residuals[np.flatnonzero(is_active)[: 3 * sizes.width // 2]])
        if not len(vectors) and not len(excess):
            vectors = space.new_directions(self._random_vectors(sizes.width))
        if not len(vectors := vectors[: min(sizes.width, self._room - len(space.basis))]):
            return False
        current = pairs.coefficients[: sizes.width]
        if len(space.basis) + len(vectors) > space.capacity:
            kept = [pairs.coefficients[: max(sizes.tracked, 2 * space.capacity // 3 - sizes.width)]]
            # The step from the last Ritz vectors makes up for most of what a restart drops.
            if self._previous is not None and sizes.width > sizes.count:
                kept.append(np.pad(self._previous, ((0, 0), (0, current.shape[1] - self._previous.shape[1]))))
            rotation = np.linalg.qr(np.concatenate(kept).T)[0].T[: space.capacity - len(vectors)]
            space.rotate(rotation)
            current = current @ rotation.T
        self._previous = current
        self._extend(vectors)
        return True

    def _accept(self, pairs: RitzPairs, verdict: Verdict) -> Found | None:
        if not (verdict.is_converged and (verdict.is_quiet if self._single else not verdict.is_noisy.any())):
            return None
        values = pairs.values[: len(verdict.excess)].copy()
        vectors = pairs.coefficients[: len(values)] @ self._space.basis
        if self._single:
            # The residuals stand, but each variance must be confirmed in float64.
            exact, loadings = self._measure(vectors)
            if not np.allclose(values, exact, rtol=min(self._fit_options.tolerance, 1e-6) / 4, atol=0):
                return None
            values = np.sort(exact)[::-1]
            self.loadings = loadings
        values[verdict.is_null | (values < RESOLUTION * values[0])] = 0
        return (
            values,
            vectors,
            np.divide(verdict.residuals, values, out=np.zeros_like(values), where=values > 0),
        )

    def _measure(self, vectors: Array) -> tuple[Array, Array | None]:
        """Return the vectors' variances in float64, and their loadings if the same pass can give them.

        Over columns, the variances are the loadings' squared lengths. Keeping those saves the last pass.
        """
        operator = self.operator
        passes = self._problem.passes
        label = self._next_pass(len(vectors))
        cost = loadings_cost(passes.geometry, len(vectors))
        cost = replace(cost, shared=cost.shared + self._cost.shared)  # the search may have to go on
        sizes = passes.try_sizes(cost) if self._by_columns else None
        if not sizes or sizes.staged or sizes.threads < passes.sizes(self._cost).threads:
            return operator.variances(label, self._cost, vectors), None
        loadings = project(operator.problem, label, cost, operator.moments, vectors, single=False)
        return np.einsum("ij,ij->i", loadings, loadings) / operator.total, loadings

    def _recheck(self, pairs: RitzPairs) -> None:
        """Multiply the Ritz vectors themselves in float64, which rounds less than combining images."""
        space, sizes = self._space, self._sizes
        space.rotate(pairs.coefficients[: max(sizes.width, sizes.count + sizes.width // 2)][: sizes.tracked])
        self._single, self._previous = False, None
        for first in range(0, len(space.basis), sizes.width):
            space.set_images(first, self._apply(space.basis[first : first + sizes.width]), DOUBLE_ROUNDING)

    def _larger_count(self, pairs: RitzPairs, verdict: Verdict) -> int | None:
        """The count to start again with, where the block is too narrow for a share or a repeated value."""
        count, share = self._sizes.count, self._fit_options.share
        most, values = min(self._problem.most_components, self._room), pairs.values[:count]
        if share and count < most and values.sum() < share * (1 - 1e-12) and not verdict.is_null.any():
            is_warm = len(self._excesses) >= WARM_PASSES
            if verdict.is_settled or (is_warm and values.sum() + verdict.residuals.sum() < share):
                # No later value is above the last one found.
                least = count + (share - values.sum()) / max(values[-1], RESOLUTION)
                return int(min(most, max(2 * count, 1.25 * least)))
        could_miss = self._sizes.width < len(verdict.excess) and len(self._space.basis) < self._room
        return count if verdict.is_crowded and could_miss and verdict.is_settled else None

    def _start_again(self, count: int) -> bool:
        """From new random vectors, since the old basis holds no more copies of a value than its width."""
        if self._products + 6 * count > self._patience:
            return False
        del self._space
        try:
            self._choose_sizes(count, is_wide=count == self._sizes.count)
        except BudgetError as error:
            if self._patience < math.inf:
                return False
            raise BudgetError(
                f"These data take a search for {count} components. {error}", error.needed
            ) from None
        self._begin()
        return True

    def _is_too_slow(self) -> bool:
        is_last = self._passes + MOST_RECHECKS >= self._fit_options.max_passes
        if self._products > self._patience or (is_last and self._patience < math.inf):
            return True
        if len(self._excesses) <= 2 * WARM_PASSES or self._excesses[-1] <= 1:
            return False
        # The error falls ever faster, so the last four passes' gain is taken for one pass's.
        rate = math.log(max(self._excesses[-5] / self._excesses[-1], 1.5))
        return self._sizes.width * math.log(self._excesses[-1]) / rate > self._patience

    def _extend(self, vectors: Array) -> None:
        self._space.extend(vectors, self._apply(vectors), self.operator.rounding(self._single))

    def _apply(self, vectors: Array) -> Array:
        return self.operator.apply(self._next_pass(len(vectors)), self._cost, vectors, self._single)

    def _next_pass(self, vectors: int) -> str:
        """Its label."""
        if self._passes >= self._fit_options.max_passes:
            raise AccuracyError(
                f"The Krylov solver did not converge in {self._passes} passes: the variances around "
                f"component {self._sizes.count} are close together. Raise --max-passes or --memory, or ask "
                "for fewer components."
            )
        self._passes, self._products = self._passes + 1, self._products + vectors
        return f"Krylov pass {self._passes}"
