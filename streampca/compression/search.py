"""Choosing a recipe by the bytes that it gives on a sample, with the basis counted."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from streampca.compression.arranging import Arrangement, group_by_size
from streampca.compression.bounds import Bound
from streampca.compression.encoding import ChunkEncoder, Quantised
from streampca.compression.fitting import Fitter, Prediction
from streampca.compression.patches import patch_shapes
from streampca.compression.sample import Sample, chunk_rows
from streampca.compression.sections import CODERS
from streampca.core.blas import blas_threads
from streampca.core.regions import Shape

# Each component, and each rearrangement, slows decoding a little, so it must save this share.
COMPONENT_TOLL, ARRANGEMENT_TOLL = 5e-4, 1e-2
SMALL_DATA_VALUES = 2**24  # these decode at once anyway
MEASURED_LOADINGS = 2**18  # a larger basis is measured on some of its vectors
MOST_THREADS = 4


@dataclass(frozen=True)
class Choice:
    prediction: Prediction = Prediction()  # noqa: RUF009
    is_exact: bool = False
    differences: tuple[int, ...] = ()
    is_grouped: bool = False
    by_columns: bool = False
    coder: str = "pcodec"


def choose_encoder(
    sample: Sample, shape: Shape, bound: Bound, most_components: int, threads: int
) -> ChunkEncoder:
    with np.errstate(all="ignore"), blas_threads(1), ThreadPoolExecutor(min(threads, MOST_THREADS)) as pool:
        return _Tuner(sample, shape, bound, most_components, pool).run()


class _Tuner:
    """Changes one choice at a time, from three starts: no basis, one for whole rows and one for patches."""

    def __init__(
        self, sample: Sample, shape: Shape, bound: Bound, most_components: int, pool: Executor
    ) -> None:
        self._sample, self._shape, self._bound, self._pool = sample, shape, bound, pool
        self._fitter, self._width = Fitter(sample, shape, bound, most_components), int(np.prod(shape))
        self._size: Callable[[Choice], float] = cache(self._measure)
        self._quantised = lru_cache(1)(self._quantise)
        self._feature_axes = tuple(axis + 1 for axis, size in enumerate(shape) if size > 1)[-3:]

    def run(self) -> ChunkEncoder:
        found = [Choice(is_exact=True)]
        if self._fitter.plain.step:
            plain = self._vary_prediction(Choice(), "centring", ("mean", "median"))
            found += [self._arrange(each) for each in {Choice(), plain}]
            plain = min(found[1:], key=self._size)
            # Patches are for smooth data, on which differences pay.
            whole: list[Shape] = [()]
            for patches in (whole, patch_shapes(self._shape) if any(plain.differences) else []):
                found += self._with_basis(patches, plain, min(map(self._size, found)))
        if self._size(found[0]) < 8 * min(map(self._size, found)):
            found[0] = self._vary(self._vary(found[0], "by_columns", [True]), "coder", CODERS)
        best = min(found, key=self._size)
        if self._bound.is_rmse:
            best = self._vary_prediction(best, "dead_zone", (0, 0.06, 0.12, 0.2))
        return self._build(best)[0]

    def _with_basis(self, patches: list[Shape], plain: Choice, least: float) -> list[Choice]:
        found = []
        for patch in filter(self._fitter.most_components, patches):
            start, most = (
                Prediction(1, "mean", dead_zone=0.1 * self._bound.is_rmse, patch=patch),
                self._fitter.most_components(patch),
            )
            ladder = sorted({min(most, 4**power) for power in range(bool(patch), 6)})
            # Differences suit a smooth residual, which a small k leaves, so each start has its own best k.
            for differences in {(), () if patch else plain.differences}:
                found.append(
                    self._vary_prediction(
                        Choice(replace(start, k=ladder[0]), differences=differences), "k", ladder
                    )
                )
        if not found or self._size(best := min(found, key=self._size)) > 1.4 * least:
            return []
        most = self._fitter.most_components(best.prediction.patch)
        best = self._vary_prediction(best, "is_single", [True])
        for name, factor in (("k", 2), ("score_step", 0.5), ("basis_step", 0.5)):
            best = self._climb(best, name, factor, most)
        best = self._arrange(best)
        for name, factor in (("k", 2**0.5), ("score_step", 0.7), ("basis_step", 0.7)):
            best = self._climb(best, name, factor, most)
        return [best]

    def _climb(self, best: Choice, name: str, factor: float, most: int) -> Choice:
        for each in (factor, 1 / factor):
            start = best
            for _ in range(4):
                value: Any = getattr(best.prediction, name) * each
                value = min(most, max(1, round(value))) if name == "k" else round(value, 3)
                if (better := self._vary_prediction(best, name, [value])) is best:
                    break
                best = better
            if best is not start:
                break
        return best

    def _arrange(self, best: Choice) -> Choice:
        axes = (0, *self._feature_axes)
        singles = sorted(axes, key=lambda axis: self._size(replace(best, differences=(axis,))))
        several = [each for count in (2, 3) for each in combinations(sorted(singles[:3]), count)]
        options = [(), (singles[0],)]
        if self._size(replace(best, differences=options[1])) < self._size(replace(best, differences=())):
            options += several
        best = self._vary(self._vary(best, "differences", options), "is_grouped", [True])
        repeats = replace(best, differences=(), is_grouped=False, coder=CODERS[1])
        if self._size(repeats) < 1.15 * self._size(best):
            repeats = self._vary(self._vary(repeats, "by_columns", [True]), "differences", [best.differences])
            repeats = self._vary(self._vary(repeats, "is_grouped", [True]), "coder", CODERS)
        return min(best, repeats, key=self._size)

    def _vary(self, best: Choice, name: str, values: Iterable[Any]) -> Choice:
        return min(best, *(replace(best, **{name: value}) for value in values), key=self._size)

    def _vary_prediction(self, best: Choice, name: str, values: Iterable[Any]) -> Choice:
        return self._vary(best, "prediction", (replace(best.prediction, **{name: value}) for value in values))

    def _measure(self, choice: Choice) -> float:
        encoder, found, shared = self._build(choice)
        trials, n_samples = self._sample.trials, self._sample.n_samples
        size = sum(map(len, self._pool.map(encoder.pack, trials, found)))
        steps = len(choice.differences) + choice.is_grouped + choice.by_columns + (choice.coder == CODERS[2])
        toll = (
            COMPONENT_TOLL * choice.prediction.k * (2 - choice.prediction.is_single)
            + ARRANGEMENT_TOLL * steps
        )
        toll *= min(1, n_samples * self._width / SMALL_DATA_VALUES)
        return (size * n_samples / sum(map(len, trials)) + shared) * (1 + toll)

    def _build(self, choice: Choice) -> tuple[ChunkEncoder, list[Any], float]:
        """With the quantised trials, and the bytes of its recipe."""
        arrangement = Arrangement(self._shape, choice.differences, None, choice.by_columns, choice.coder)
        if choice.is_exact:
            recipe = replace(self._fitter.plain, step=0, mask=None, residuals=arrangement)
            return (
                ChunkEncoder(recipe, self._bound),
                [None] * len(self._sample.trials),
                len(recipe.to_bytes()),
            )
        encoder, found, shared = self._quantised(choice.prediction)
        if choice.is_grouped and any(found):
            arrangement = self._grouped(
                arrangement, [each.residuals for each in found if each], self._chunk_rows(choice.prediction)
            )
            shared += len(replace(self._fitter.plain, residuals=arrangement).to_bytes()) - len(
                self._fitter.plain.to_bytes()
            )
        return replace(encoder, recipe=replace(encoder.recipe, residuals=arrangement)), found, shared

    def _quantise(self, prediction: Prediction) -> tuple[ChunkEncoder, list[Quantised | None], float]:
        """The scores and the basis are arranged here, since that depends on no other choice."""
        encoder = self._fitter.encoder(prediction)
        found, recipe = list(self._pool.map(encoder.quantise, self._sample.trials)), encoder.recipe
        if scores := [each.scores for each in found if each and each.scores is not None]:
            rows = self._chunk_rows(prediction) * (recipe.patches.count if recipe.patches else 1)
            options = [self._grouped(Arrangement((prediction.k,), each), scores, rows) for each in ((), (0,))]
            sizes = self._pool.map(lambda option: len(b"".join(option.pack(scores[0]))), options)
            recipe = replace(recipe, scores=options[int(np.argmin(list(sizes)))])
        some = recipe
        if recipe.basis is not None and (every := recipe.basis.size // MEASURED_LOADINGS) > 1:
            some = replace(recipe, basis=recipe.basis[min(every, prediction.k) // 2 :: every])
        axes = list(dict.fromkeys([(), self._feature_axes[-1:], self._feature_axes[-2:]]))
        lengths = list(
            self._pool.map(lambda each: len(replace(some, basis_differences=each).to_bytes()), axes)
        )
        recipe = replace(recipe, basis_differences=axes[int(np.argmin(lengths))])
        return (
            replace(encoder, recipe=recipe),
            found,
            min(lengths) * max(1, prediction.k / max(1, some.n_components)),
        )

    def _chunk_rows(self, prediction: Prediction) -> int:
        return chunk_rows(self._sample.n_samples, self._width, 0 if prediction.patch else prediction.k)

    def _grouped(self, arrangement: Arrangement, matrices: list[Any], rows: int) -> Arrangement:
        symbols = np.concatenate([arrangement.symbols(each) for each in matrices])
        if len(symbols) < min(16, self._sample.n_samples) and arrangement.shape == self._shape:
            return arrangement  # groups would fit these few rows, not the data
        return replace(arrangement, groups=group_by_size(symbols, rows))
