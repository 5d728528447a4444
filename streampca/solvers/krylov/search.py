"""The Krylov iteration: each pass adds the Ritz pairs' residuals to the basis, as block Lanczos does."""

import math
from dataclasses import replace

import numpy as np

from streampca.core.errors import AccuracyError, BudgetError
from streampca.core.tiles import DOUBLE_ROUNDING, Array
from streampca.core.tuning import tuning
from streampca.solvers.krylov.convergence import Verdict, judge
from streampca.solvers.krylov.operator import Operator
from streampca.solvers.krylov.sizes import SearchSizes, first_count
from streampca.solvers.loadings import loadings_cost, project
from streampca.solvers.options import SHARE_ROUNDING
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
    """One search for the leading eigenpairs. Making it runs the first pass, and `run` the others."""

    def __init__(self, problem: Problem, by_columns: bool, single: bool, patience: float) -> None:
        self._problem = problem
        self._fit_options = problem.fit_options
        self._by_columns = by_columns
        self._patience = patience
        self._random = np.random.default_rng(0)
        self._length = problem.n_samples if by_columns else problem.n_features  # of each vector
        self._choose_sizes(first_count(self._fit_options, problem.passes.geometry), is_wide=False)

        width = min(self._sizes.width, self._length)
        start = self._random.standard_normal((width, self._length), np.float32)
        self.operator, sketch = Operator.sketch(problem, self._cost, start, single)
        self._sketch: Array | None = sketch
        self._live = self.operator.live
        self._room = int(self._live.sum())  # the most vectors that a basis can have
        self._single = single and self._fit_options.scaling.suits_single(self.operator.moments)

        self._passes = 1
        self._products = 0
        self._excesses: list[float] = []  # the worst of each verdict
        self._previous: Array | None = None  # the leading Ritz vectors of the pass before
        self.loadings: Array | None = None  # of the vectors found, if their last check gave them

    def run(self) -> Found | None:
        """Return the eigenpairs, or None if the next solver would be faster or rounding allows no result."""
        if not self.operator.total:
            return np.zeros(0), np.zeros((0, self._length)), np.zeros(0)

        self._begin()
        tolerance = self._fit_options.tolerance
        rechecks = 0
        while True:
            pairs = self._space.ritz_pairs(self._sizes.tracked, tolerance)
            if len(pairs.values) < min(self._sizes.count + 1, self._room):
                self._expand(pairs, np.zeros(0))
                continue

            wanted = self._fit_options.count_kept(pairs.values[: self._sizes.count], total=1)
            norm = self.operator.norm(pairs.values[0])
            verdict = judge(pairs, wanted, self._sizes.width, norm, tolerance)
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
            elif rechecks >= MOST_RECHECKS:
                return None
            else:
                rechecks += 1
                self._recheck(pairs)

    def _choose_sizes(self, count: int, is_wide: bool) -> None:
        """Choose the deepest basis that costs the passes neither a thread nor their kept tiles."""
        passes = self._problem.passes
        geometry = passes.geometry
        least_cost = SearchSizes.leanest(count, geometry, is_wide).cost(geometry, self._by_columns)
        leanest = passes.sizes(least_cost)
        for depth in tuning().krylov_depths:
            self._sizes = SearchSizes.of(count, geometry, depth, is_wide)
            self._cost = self._sizes.cost(geometry, self._by_columns)
            sizes = passes.try_sizes(self._cost)
            if sizes and sizes.threads == leanest.threads and sizes.kept == leanest.kept:
                return

    def _begin(self) -> None:
        """Start a new basis from random vectors, mixed with the sketch if that is still unused."""
        self._space = Subspace(self._length, min(self._sizes.capacity, self._length))
        self._previous = None
        self._excesses = []
        start = self._random_vectors(min(self._sizes.width, self._room))
        if self._sketch is not None and len(start) < self._room:
            sketched = self._space.new_directions(self._sketch)[: len(start)]
            start[: len(sketched)] *= START_NOISE
            start[: len(sketched)] += sketched
        self._sketch = None
        start = self._space.new_directions(start)
        self._extend(start)

    def _random_vectors(self, count: int) -> Array:
        """Return random vectors of about unit length, within the live coordinates."""
        vectors = self._random.standard_normal((count, self._length))
        vectors *= self._live / math.sqrt(self._room)
        return vectors

    def _expand(self, pairs: RitzPairs, excess: Array) -> bool:
        """Add a block of residuals to the basis, in one pass. Tell whether there was a direction to add.

        `excess` is that of the verdict, or empty while there are too few pairs for one.
        """
        vectors = self._next_block(pairs, excess)
        if not len(vectors):
            return False

        current = pairs.coefficients[: self._sizes.width]
        if len(self._space.basis) + len(vectors) > self._space.capacity:
            current = current @ self._make_room(pairs, len(vectors)).T
        self._previous = current
        self._extend(vectors)
        return True

    def _next_block(self, pairs: RitzPairs, excess: Array) -> Array:
        """Return new orthonormal directions from the residuals of the pairs that have not converged."""
        space = self._space
        width = self._sizes.width
        n_unjudged = len(pairs.values) - len(excess)
        is_active = np.pad(excess > CONVERGED_EXCESS, (0, n_unjudged), constant_values=True)
        if width > self._sizes.count and len(excess) and excess.max() < LAST_PASS_EXCESS:
            is_active[width:] = False

        # All residuals lie in one block's span, up to rounding, and a few more than its width show it well.
        active = np.flatnonzero(is_active)[: 3 * width // 2]
        vectors = space.new_directions(pairs.residuals[active])
        if not len(vectors) and not len(excess):
            vectors = space.new_directions(self._random_vectors(width))
        return vectors[: min(width, self._room - len(space.basis))]

    def _make_room(self, pairs: RitzPairs, n_new: int) -> Array:
        """Shrink the basis to its best vectors, to fit `n_new` more, and return the rotation that did it."""
        space = self._space
        sizes = self._sizes
        n_kept = max(sizes.tracked, 2 * space.capacity // 3 - sizes.width)
        kept = [pairs.coefficients[:n_kept]]
        # The step from the last Ritz vectors makes up for most of what a restart drops.
        if self._previous is not None and sizes.width > sizes.count:
            n_added = pairs.coefficients.shape[1] - self._previous.shape[1]
            kept.append(np.pad(self._previous, ((0, 0), (0, n_added))))

        orthonormal, _ = np.linalg.qr(np.concatenate(kept).T)
        rotation = orthonormal.T[: space.capacity - n_new]
        space.rotate(rotation)
        return rotation

    def _accept(self, pairs: RitzPairs, verdict: Verdict) -> Found | None:
        """Return the wanted pairs if they are shown to be within the tolerance, and None otherwise."""
        is_precise = verdict.is_quiet if self._single else not verdict.is_noisy.any()
        if not (verdict.is_converged and is_precise):
            return None

        values = pairs.values[: len(verdict.excess)].copy()
        vectors = pairs.coefficients[: len(values)] @ self._space.basis
        if self._single:
            # The residuals stand, but each variance must be confirmed in float64.
            exact, loadings = self._measure(vectors)
            allowed = min(self._fit_options.tolerance, 1e-6) / 4
            if not np.allclose(values, exact, rtol=allowed, atol=0):
                return None
            values = np.sort(exact)[::-1]
            self.loadings = loadings

        values[verdict.is_null | (values < RESOLUTION * values[0])] = 0
        residuals = np.divide(verdict.residuals, values, out=np.zeros_like(values), where=values > 0)
        return values, vectors, residuals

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
        space = self._space
        sizes = self._sizes
        n_useful = max(sizes.width, sizes.count + sizes.width // 2)
        space.rotate(pairs.coefficients[: min(n_useful, sizes.tracked)])

        self._single = False
        self._previous = None
        for first in range(0, len(space.basis), sizes.width):
            block = space.basis[first : first + sizes.width]
            space.set_images(first, self._apply(block), DOUBLE_ROUNDING)

    def _larger_count(self, pairs: RitzPairs, verdict: Verdict) -> int | None:
        """Return the count to restart with, if the block is too narrow for a share or a repeated value."""
        count = self._sizes.count
        share = self._fit_options.share
        most = min(self._problem.most_components, self._room)
        values = pairs.values[:count]
        reached = values.sum()

        if share and count < most and reached < share * (1 - SHARE_ROUNDING) and not verdict.is_null.any():
            is_warm = len(self._excesses) >= WARM_PASSES
            is_out_of_reach = is_warm and reached + verdict.residuals.sum() < share
            if verdict.is_settled or is_out_of_reach:
                # No later value is above the last one found.
                least = count + (share - reached) / max(values[-1], RESOLUTION)
                return int(min(most, max(2 * count, 1.25 * least)))

        could_miss = self._sizes.width < len(verdict.excess) and len(self._space.basis) < self._room
        return count if verdict.is_crowded and could_miss and verdict.is_settled else None

    def _start_again(self, count: int) -> bool:
        """Start a search for `count` pairs, and tell whether time and memory allowed that.

        It starts from new random vectors, since the old basis holds no more copies of a value than its width.
        """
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
        """Tell whether the next solver would likely finish sooner than this search."""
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
        """Count a pass that multiplies so many vectors, and return its label."""
        if self._passes >= self._fit_options.max_passes:
            raise AccuracyError(
                f"The Krylov solver did not converge in {self._passes} passes: the variances around "
                f"component {self._sizes.count} are close together. Raise --max-passes or --memory, or ask "
                "for fewer components."
            )
        self._passes += 1
        self._products += vectors
        return f"Krylov pass {self._passes}"
