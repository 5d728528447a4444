"""Choosing a recipe by the bytes that it gives on a sample, with the basis counted."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from streampca.compression.arranging import Arrangement, group_by_size
from streampca.compression.bounds import Bound
from streampca.compression.encoding import ChunkEncoder, Quantised
from streampca.compression.fitting import Fitter, Prediction
from streampca.compression.patches import patch_shapes
from streampca.compression.recipe import Recipe
from streampca.compression.sample import Sample, chunk_rows
from streampca.compression.sections import CODERS, FAST_ZSTD, THOROUGH_ZSTD
from streampca.core.blas import blas_threads
from streampca.core.regions import Shape
from streampca.core.tiles import Array

# Each component, and each rearrangement, slows decoding a little, so it must save this share.
COMPONENT_TOLL = 5e-4
ARRANGEMENT_TOLL = 1e-2
SMALL_DATA_VALUES = 2**24  # these decode at once anyway
MEASURED_LOADINGS = 2**18  # a larger basis is measured on some of its vectors
MOST_THREADS = 4
MOST_CLIMBING_STEPS = 4
LEAST_GROUPING_ROWS = 16

# A first try of each of these kinds is tuned only if its size is within this factor of the best so far.
PROMISING_EXACT = 8
PROMISING_BASIS = 1.4
PROMISING_ZSTD = 1.15


@dataclass(frozen=True)
class Choice:
    """A point of the search: how values are predicted, and how the residuals are arranged and coded."""

    prediction: Prediction = Prediction()  # noqa: RUF009
    is_exact: bool = False
    differences: tuple[int, ...] = ()
    is_grouped: bool = False
    by_columns: bool = False
    coder: str = "pcodec"


class _Candidate(NamedTuple):
    """An encoder, and what it takes to measure it."""

    encoder: ChunkEncoder
    quantised: list[Quantised | None]  # for each trial
    recipe_bytes: float


def choose_encoder(
    sample: Sample, shape: Shape, bound: Bound, most_components: int, threads: int
) -> ChunkEncoder:
    """Return the encoder that promises the smallest archive of the data that `sample` comes from."""
    with np.errstate(all="ignore"), blas_threads(1), ThreadPoolExecutor(min(threads, MOST_THREADS)) as pool:
        return _Tuner(sample, shape, bound, most_components, pool).run()


class _Tuner:
    """A search that changes one choice at a time.

    It has three starts: no basis, a basis for whole rows, and a basis for patches.
    """

    def __init__(
        self, sample: Sample, shape: Shape, bound: Bound, most_components: int, pool: Executor
    ) -> None:
        self._sample = sample
        self._shape = shape
        self._bound = bound
        self._pool = pool
        self._fitter = Fitter(sample, shape, bound, most_components)
        self._n_features = int(np.prod(shape))
        self._size: Callable[[Choice], float] = cache(self._measure)
        self._quantised = lru_cache(1)(self._quantise)
        # Differences are tried along the last three axes that are longer than 1. Axis 0 is that of the rows.
        self._feature_axes = tuple(axis + 1 for axis, size in enumerate(shape) if size > 1)[-3:]

    def run(self) -> ChunkEncoder:
        """Return the encoder of the best choice."""
        exact = Choice(is_exact=True)
        lossy = self._lossy_choices(exact) if self._fitter.plain.step else []
        if self._size(exact) < PROMISING_EXACT * self._least_size([exact, *lossy]):
            exact = self._vary(exact, "by_columns", [True])
            exact = self._vary(exact, "coder", CODERS)

        best = min([exact, *lossy], key=self._size)
        if self._bound.is_rmse:
            best = self._vary_prediction(best, "dead_zone", (0, 0.06, 0.12, 0.2))
        return self._build(best).encoder

    def _lossy_choices(self, exact: Choice) -> list[Choice]:
        """Return the tuned choices without a basis, and those with one that may beat them and `exact`."""
        centred = self._vary_prediction(Choice(), "centring", ("mean", "median"))
        choices = [self._arrange(start) for start in dict.fromkeys([Choice(), centred])]
        plain = min(choices, key=self._size)

        whole_rows: list[Shape] = [()]
        # Patches are for smooth data, on which differences pay.
        small_patches = patch_shapes(self._shape) if any(plain.differences) else []
        for patches in (whole_rows, small_patches):
            size_to_beat = self._least_size([exact, *choices])
            starts = self._basis_starts(patches, plain)
            if not starts or self._least_size(starts) > PROMISING_BASIS * size_to_beat:
                continue
            choices.append(self._tune_basis(min(starts, key=self._size)))
        return choices

    def _basis_starts(self, patches: list[Shape], plain: Choice) -> list[Choice]:
        """Return first tries of a basis for each of `patches`, with the best k among the powers of 4."""
        dead_zone = 0.1 if self._bound.is_rmse else 0.0
        starts = []
        for patch in patches:
            most_components = self._fitter.most_components(patch)
            if not most_components:
                continue
            powers = range(1, 6) if patch else range(6)
            counts = sorted({min(most_components, 4**power) for power in powers})
            prediction = Prediction(k=counts[0], centring="mean", dead_zone=dead_zone, patch=patch)
            # Differences suit a smooth residual, which a small k leaves, so each start has its own best k.
            for differences in {(), () if patch else plain.differences}:
                start = Choice(prediction, differences=differences)
                starts.append(self._vary_prediction(start, "k", counts))
        return starts

    def _tune_basis(self, best: Choice) -> Choice:
        """Tune k and the steps coarsely, then the arrangement, and then k and the steps finely."""
        most_components = self._fitter.most_components(best.prediction.patch)
        best = self._vary_prediction(best, "is_single", [True])
        for name, factor in (("k", 2), ("score_step", 0.5), ("basis_step", 0.5)):
            best = self._climb(best, name, factor, most_components)
        best = self._arrange(best)
        for name, factor in (("k", 2**0.5), ("score_step", 0.7), ("basis_step", 0.7)):
            best = self._climb(best, name, factor, most_components)
        return best

    def _climb(self, start: Choice, name: str, factor: float, most_components: int) -> Choice:
        """Multiply a field of the prediction by `factor` while that helps. If it never does, divide it."""
        best = start
        for multiplier in (factor, 1 / factor):
            for _ in range(MOST_CLIMBING_STEPS):
                value = getattr(best.prediction, name) * multiplier
                value = min(most_components, max(1, round(value))) if name == "k" else round(value, 3)
                better = self._vary_prediction(best, name, [value])
                if better is best:
                    break
                best = better
            if best is not start:
                break
        return best

    def _arrange(self, best: Choice) -> Choice:
        """Return `best` with the arrangement and the coder that suit its residuals."""
        best = self._vary(best, "differences", self._promising_differences(best))
        best = self._vary(best, "is_grouped", [True])

        by_zstd = replace(best, differences=(), is_grouped=False, coder=FAST_ZSTD)
        if self._size(by_zstd) < PROMISING_ZSTD * self._size(best):
            by_zstd = self._vary(by_zstd, "by_columns", [True])
            by_zstd = self._vary(by_zstd, "differences", [best.differences])
            by_zstd = self._vary(by_zstd, "is_grouped", [True])
            by_zstd = self._vary(by_zstd, "coder", CODERS)
        return min(best, by_zstd, key=self._size)

    def _promising_differences(self, choice: Choice) -> list[tuple[int, ...]]:
        """Return the sets of axes to try: none, the best single one, and several if that one pays."""

        def size_with(*axes: int) -> float:
            return self._size(replace(choice, differences=axes))

        ranked_axes = sorted((0, *self._feature_axes), key=size_with)
        options: list[tuple[int, ...]] = [(), (ranked_axes[0],)]
        if size_with(ranked_axes[0]) < size_with():
            best_axes = sorted(ranked_axes[:3])
            options += combinations(best_axes, 2)
            options += combinations(best_axes, 3)
        return options

    def _vary(self, best: Choice, name: str, values: Iterable[Any]) -> Choice:
        """Return the smallest of `best` and its variants with these values of a field. `best` wins a tie."""
        variants = [replace(best, **{name: value}) for value in values]
        return min([best, *variants], key=self._size)

    def _vary_prediction(self, best: Choice, name: str, values: Iterable[Any]) -> Choice:
        """Return the smallest of `best` and its variants with these values of a field of its prediction."""
        predictions = [replace(best.prediction, **{name: value}) for value in values]
        return self._vary(best, "prediction", predictions)

    def _least_size(self, choices: list[Choice]) -> float:
        return min(map(self._size, choices))

    def _measure(self, choice: Choice) -> float:
        """Estimate the bytes of the whole archive, with the toll for slower decoding."""
        encoder, quantised, recipe_bytes = self._build(choice)
        trials = self._sample.trials
        trial_bytes = sum(map(len, self._pool.map(encoder.pack, trials, quantised)))
        chunk_bytes = trial_bytes * self._sample.n_samples / sum(map(len, trials))
        return (chunk_bytes + recipe_bytes) * (1 + self._toll(choice))

    def _toll(self, choice: Choice) -> float:
        """Return the share of the bytes that `choice` must save to make up for its time to decode."""
        slow_options = [choice.is_grouped, choice.by_columns, choice.coder == THOROUGH_ZSTD]
        n_rearrangements = len(choice.differences) + slow_options.count(True)
        precision_factor = 1 if choice.prediction.is_single else 2
        toll = COMPONENT_TOLL * choice.prediction.k * precision_factor + ARRANGEMENT_TOLL * n_rearrangements
        return toll * min(1, self._sample.n_samples * self._n_features / SMALL_DATA_VALUES)

    def _build(self, choice: Choice) -> _Candidate:
        """Return the encoder for `choice`, with its quantised trials and the size of its recipe."""
        plain = self._fitter.plain
        arrangement = Arrangement(
            self._shape, differences=choice.differences, by_columns=choice.by_columns, coder=choice.coder
        )
        if choice.is_exact:
            recipe = replace(plain, step=0, mask=None, residuals=arrangement)
            encoder = ChunkEncoder(recipe, self._bound)
            return _Candidate(encoder, [None] * len(self._sample.trials), len(recipe.to_bytes()))

        encoder, quantised, recipe_bytes = self._quantised(choice.prediction)
        if choice.is_grouped and any(quantised):
            residuals = [trial.residuals for trial in quantised if trial]
            arrangement = self._grouped(arrangement, residuals, self._chunk_rows(choice.prediction))
            recipe_bytes += len(replace(plain, residuals=arrangement).to_bytes()) - len(plain.to_bytes())
        recipe = replace(encoder.recipe, residuals=arrangement)
        return _Candidate(replace(encoder, recipe=recipe), quantised, recipe_bytes)

    def _quantise(self, prediction: Prediction) -> _Candidate:
        """Quantise the trials, and arrange the scores and the basis, which depend on no other choice."""
        encoder = self._fitter.encoder(prediction)
        quantised = list(self._pool.map(encoder.quantise, self._sample.trials))

        recipe = encoder.recipe
        scores = [trial.scores for trial in quantised if trial and trial.scores is not None]
        if scores:
            n_rows = self._chunk_rows(prediction) * recipe.patches_per_row
            recipe = replace(recipe, scores=self._arrange_scores(scores, prediction.k, n_rows))
        recipe, recipe_bytes = self._arrange_basis(recipe, prediction.k)
        return _Candidate(replace(encoder, recipe=recipe), quantised, recipe_bytes)

    def _arrange_scores(self, scores: list[Array], k: int, n_rows: int) -> Arrangement:
        """Return the arrangement of the trials' scores, with differences between rows if they pay."""
        options = [
            self._grouped(Arrangement((k,), differences), scores, n_rows) for differences in ((), (0,))
        ]
        sizes = list(self._pool.map(lambda option: len(b"".join(option.pack(scores[0]))), options))
        return options[int(np.argmin(sizes))]

    def _arrange_basis(self, recipe: Recipe, k: int) -> tuple[Recipe, float]:
        """Return `recipe` with the best differences for its basis and centre, and about its size in bytes."""
        measured = recipe
        if recipe.basis is not None:
            stride = recipe.basis.size // MEASURED_LOADINGS
            if stride > 1:
                measured = replace(recipe, basis=recipe.basis[min(stride, k) // 2 :: stride])

        def size_with(axes: tuple[int, ...]) -> int:
            return len(replace(measured, basis_differences=axes).to_bytes())

        options = list(dict.fromkeys([(), self._feature_axes[-1:], self._feature_axes[-2:]]))
        sizes = list(self._pool.map(size_with, options))
        recipe_bytes = min(sizes) * max(1, k / max(1, measured.n_components))
        return replace(recipe, basis_differences=options[int(np.argmin(sizes))]), recipe_bytes

    def _chunk_rows(self, prediction: Prediction) -> int:
        row_components = 0 if prediction.patch else prediction.k
        return chunk_rows(self._sample.n_samples, self._n_features, row_components)

    def _grouped(self, arrangement: Arrangement, matrices: list[Array], n_rows: int) -> Arrangement:
        """Return `arrangement` with its columns grouped by their size in `matrices`, for so many rows."""
        symbols = np.concatenate([arrangement.symbols(matrix) for matrix in matrices])
        has_few_rows = len(symbols) < min(LEAST_GROUPING_ROWS, self._sample.n_samples)
        if has_few_rows and arrangement.shape == self._shape:
            return arrangement  # groups would fit these few rows, not the data
        return replace(arrangement, groups=group_by_size(symbols, n_rows))
