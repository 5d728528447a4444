"""Making recipes from a sample: its centre and principal components, quantised."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from streampca.compression.arranging import Arrangement
from streampca.compression.bounds import Bound
from streampca.compression.encoding import LARGEST_INTEGER, ChunkEncoder
from streampca.compression.patches import Patches
from streampca.compression.recipe import Recipe
from streampca.compression.sample import Sample
from streampca.core.regions import Shape
from streampca.core.tiles import SINGLE_EXACT, Array

LARGEST_LOADING = 2**14
MOST_BASIS_ROWS = 2**13
LARGEST_SCORE = 8  # in standard deviations
FEW_VALUES = 2**17
# Values this many times further out than 99.8% of them count as outliers.
FENCE = 4
STRIP_VALUES = 2**19
PATCH_TRAINING_VALUES = 2**22


@dataclass(frozen=True)
class Prediction:
    """The choices that decide which integers are stored."""

    k: int = 0
    centring: str = "none"  # or "mean" or "median"
    score_step: float = 1  # these two are factors on what theory suggests
    basis_step: float = 1
    dead_zone: float = 0
    patch: Shape = ()
    is_single: bool = False  # the basis is coarse enough for exact products in float32


@dataclass(frozen=True)
class Components:
    variances: Array
    vectors: Array
    total: float
    count: int  # of the rows or patches that they come from

    def noise(self, k: int) -> float:
        """The deviation that a value keeps after k of them. Below a tenth of a step, less gains nothing."""
        return math.sqrt(max((self.total - self.variances[:k].sum()) / self.vectors.shape[1], 0.01))


class Fitter:
    """It works in steps of the residual, from an origin, so that no magnitude of data overflows."""

    def __init__(self, sample: Sample, shape: Shape, bound: Bound, most_components: int) -> None:
        self._sample, self._bound, self._most = sample, bound, most_components
        dtype, rows = sample.trials[0].dtype, [sample.training, *sample.trials]
        few = np.concatenate([each.reshape(-1)[:: 1 + each.size // FEW_VALUES | 1] for each in rows]).astype(
            np.float64
        )
        few = np.sort(few[np.isfinite(few)]) if np.isfinite(few).any() else np.zeros(1)
        low, middle, high = (float(few[round(share * (len(few) - 1))]) for share in (0.001, 0.5, 0.999))
        step = _step(bound, dtype, max(abs(low), abs(high)))
        origin = 0 if low <= 0 <= high else middle  # zeros stay exact
        reach = min(FENCE * (high - low) + step, LARGEST_INTEGER * step)
        self._fences = (
            max(low - reach, origin - LARGEST_INTEGER * step),
            min(high + reach, origin + LARGEST_INTEGER * step),
        )
        mask = np.logical_and.reduce([np.isnan(each).all(axis=0) for each in rows])
        # Rounded inwards, since float64 holds only some large integers.
        low, high = float(sample.low), float(sample.high)
        low = math.nextafter(low, math.inf) if low < sample.low else low
        high = math.nextafter(high, -math.inf) if high > sample.high else high
        step = step if low <= high else 0
        self.plain = Recipe(
            dtype=dtype,
            low=low,
            high=high,
            step=step,
            origin=origin,
            residuals=Arrangement(shape),
            mask=mask if mask.any() else None,
        )
        self._components = cache(self._find_components)

    def most_components(self, patch: Shape) -> int:
        is_possible = self.plain.step and (patch or self._most) and len(self._sample.training) > 1
        return len(self._components(patch).variances) if is_possible else 0

    def encoder(self, choice: Prediction) -> ChunkEncoder:
        recipe, n_samples = self.plain, self._sample.n_samples
        components = self._components(choice.patch) if choice.k else None
        noise = components.noise(choice.k) if components else 0
        if choice.centring != "none":
            centre = self._mean if choice.centring == "mean" else self._median
            unit = max(2.0**-6, math.sqrt(12 / n_samples) * noise * choice.basis_step) if choice.k else 0.25
            if recipe.dtype.kind != "f" and not choice.k:
                unit = max(1, round(unit * recipe.step)) / recipe.step
            unit = max(unit, float(np.abs(centre).max()) / LARGEST_INTEGER)
            recipe = replace(
                recipe, centre=np.rint(centre / unit).astype(np.int32), centre_step=unit * recipe.step
            )
        if components:
            variances, vectors = components.variances[: choice.k], components.vectors[: choice.k]
            # At these steps, a finer one would cost more bits than it saves in the residual.
            score_step = math.sqrt(12) * noise * choice.score_step
            # The basis is no better than its sample, and small integers multiply faster.
            rows = min(MOST_BASIS_ROWS, components.count * min(4, n_samples / len(self._sample.training)))
            steps = math.sqrt(12) * noise * choice.basis_step / np.sqrt(rows * variances)
            sizes = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
            reach = LARGEST_SCORE * np.sqrt(variances) @ sizes / score_step
            finest = np.maximum(sizes / LARGEST_LOADING, choice.is_single * reach / SINGLE_EXACT)
            steps = np.minimum(np.maximum(steps, finest), sizes)
            multipliers = np.ceil(steps / (least := steps.min()) - 0.5).clip(1, 2**9).astype(np.int32)
            basis = np.empty(vectors.shape, np.int16)
            for out, vector, step in zip(basis, vectors, multipliers * least, strict=True):
                out[:] = np.rint(vector / np.float32(step)).clip(
                    -2 * LARGEST_LOADING + 1, 2 * LARGEST_LOADING - 1
                )
            unit = score_step * least * recipe.step
            recipe = replace(
                recipe,
                basis=basis,
                multipliers=multipliers,
                unit=unit,
                scores=Arrangement((choice.k,)),
                patch=choice.patch,
            )
        return ChunkEncoder(recipe, self._bound, self._fences, choice.dead_zone)

    def _strips(self, by_columns: bool = True, every: int = 1) -> Any:
        """Of the training rows, in steps, with NaN for outliers and for what isn't finite."""
        rows, recipe = self._sample.training[::every], self.plain
        length = rows.shape[by_columns]
        for start in range(0, length, step := max(1, STRIP_VALUES * length // max(1, rows.size))):
            strip = slice(start, start + step)
            values = (rows[:, strip] if by_columns else rows[strip]).astype(np.float64)
            values[(values < self._fences[0]) | (values > self._fences[1]) | np.isinf(values)] = np.nan
            yield strip, (values - recipe.origin) / recipe.step

    @cached_property
    def _mean(self) -> Array:
        means = [
            np.nansum(each, axis=0) / np.maximum(np.isfinite(each).sum(axis=0), 1)
            for _, each in self._strips()
        ]
        return np.nan_to_num(np.concatenate(means))

    @cached_property
    def _median(self) -> Array:
        if not len(self._sample.training):
            return self._mean
        ordered = (np.sort(each[:: 1 + len(each) // 256], axis=0) for _, each in self._strips())
        return np.nan_to_num(
            np.concatenate(
                [each[np.isfinite(each).sum(axis=0) // 2, range(each.shape[1])] for each in ordered]
            )
        )

    def _find_components(self, patch: Shape) -> Components:
        """Of whole rows, from the smaller of their two Gram matrices, or else of patches."""
        rows, patches = self._sample.training, Patches(self.plain.shape, patch) if patch else None
        count, width = rows.shape
        is_wide, every = count < width and not patch, 1 + rows.size // PATCH_TRAINING_VALUES if patch else 1

        def centred() -> Any:
            for strip, values in self._strips(is_wide, every):
                values -= self._mean[strip] if is_wide else self._mean
                np.copyto(values, 0, where=np.isnan(values))
                yield strip, patches.cut(values) if patches else values

        gram: Any = sum(each @ each.T if is_wide else each.T @ each for _, each in centred())
        count = len(rows[::every]) * (patches.count if patches else 1)
        values, found = (each[..., ::-1] for each in np.linalg.eigh(gram))
        kept = min(len(gram) // 2 if patch else self._most, int(np.count_nonzero(values > 1e-14 * values[0])))
        if is_wide:
            left = (found[:, :kept] / np.sqrt(values[:kept])).T.copy()
            vectors = np.empty((kept, width), np.float32)
            for strip, each in centred():
                vectors[:, strip] = left @ each
        else:
            vectors = found[:, :kept].T.astype(np.float32, order="C")
        return Components(values[:kept] / count, vectors, float(np.trace(gram)) / count, count)


def _step(bound: Bound, dtype: np.dtype[Any], size: float) -> float:
    """Between the values that a residual can reach, among values of this size. 0 for exact ones."""
    value = min(bound.value, 1e300)
    if dtype.kind != "f":
        return max(1.0, math.sqrt(12) * value) if bound.is_rmse else 2.0 * math.floor(value) + 1
    # Rounding to the dtype adds up to half its spacing.
    spacing = max(size * float(np.finfo(dtype).eps), float(np.finfo(dtype).smallest_subnormal))
    if bound.is_rmse:
        return math.sqrt(12) * value
    return max(2 * value - spacing, value) * (1 - 1e-6)
