"""Making recipes from a sample: its centre and principal components, quantised."""

import math
from collections.abc import Iterator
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
LARGEST_MULTIPLIER = 2**9
MOST_BASIS_ROWS = 2**13
LARGEST_SCORE = 8  # in standard deviations
FEW_VALUES = 2**17  # of each piece of the sample, to estimate quantiles from
MEDIAN_ROWS = 256  # to estimate the features' medians from
# Values this many times further out than 99.8% of them count as outliers.
FENCE = 4
STRIP_VALUES = 2**19
PATCH_TRAINING_VALUES = 2**22
# Rounding to a step leaves an error whose standard deviation is the step divided by this.
STEP_PER_DEVIATION = math.sqrt(12)


@dataclass(frozen=True)
class Prediction:
    """The choices that decide which integers are stored."""

    k: int = 0  # the number of components
    centring: str = "none"  # or "mean" or "median"
    score_step: float = 1  # this and the next are factors on the steps that theory suggests
    basis_step: float = 1
    dead_zone: float = 0
    patch: Shape = ()
    is_single: bool = False  # whether the basis is coarse enough for exact products in float32


@dataclass(frozen=True)
class Components:
    """The principal components of the training rows or of their patches, in steps of the residual."""

    variances: Array
    vectors: Array
    total_variance: float
    count: int  # the number of rows or patches that they come from

    def noise(self, k: int) -> float:
        """Return the standard deviation that a value keeps after k components."""
        variance = (self.total_variance - self.variances[:k].sum()) / self.vectors.shape[1]
        return math.sqrt(max(variance, 0.01))  # below a tenth of a step, less gains nothing


class Fitter:
    """A maker of encoders for one sample. `plain` is the recipe with neither a centre nor a basis.

    It works in steps of the residual, from an origin, so that no magnitude of data overflows.
    """

    def __init__(self, sample: Sample, shape: Shape, bound: Bound, most_components: int) -> None:
        self._sample = sample
        self._bound = bound
        self._most_components = most_components
        self._components = cache(self._find_components)

        dtype = sample.trials[0].dtype
        pieces = [sample.training, *sample.trials]
        usual_low, median, usual_high = _quantiles(pieces, (0.001, 0.5, 0.999))
        step = _residual_step(bound, dtype, size=max(abs(usual_low), abs(usual_high)))
        origin = 0 if usual_low <= 0 <= usual_high else median  # zeros stay exact
        margin = min(FENCE * (usual_high - usual_low) + step, LARGEST_INTEGER * step)
        self._fences = (
            max(usual_low - margin, origin - LARGEST_INTEGER * step),
            min(usual_high + margin, origin + LARGEST_INTEGER * step),
        )

        mask = np.logical_and.reduce([np.isnan(piece).all(axis=0) for piece in pieces])
        low, high = _float_range(sample)
        self.plain = Recipe(
            dtype=dtype,
            low=low,
            high=high,
            step=step if low <= high else 0,
            origin=origin,
            residuals=Arrangement(shape),
            mask=mask if mask.any() else None,
        )

    def most_components(self, patch: Shape) -> int:
        """Return how many components a basis can have for this patch, or for whole rows if it is empty."""
        is_allowed = bool(patch or self._most_components)
        if not (self.plain.step and is_allowed and len(self._sample.training) > 1):
            return 0
        return len(self._components(patch).variances)

    def encoder(self, prediction: Prediction) -> ChunkEncoder:
        """Return an encoder that predicts in this way, and doesn't rearrange its integers."""
        recipe = self.plain
        components = self._components(prediction.patch) if prediction.k else None
        if prediction.centring != "none":
            recipe = self._with_centre(recipe, prediction, components)
        if components:
            recipe = self._with_basis(recipe, prediction, components)
        return ChunkEncoder(recipe, self._bound, fences=self._fences, dead_zone=prediction.dead_zone)

    def _with_centre(self, recipe: Recipe, prediction: Prediction, components: Components | None) -> Recipe:
        """Return `recipe` with the quantised mean or median as its centre."""
        centre = self._mean if prediction.centring == "mean" else self._median

        # The centre's own step is measured in steps of the residual.
        if components:
            noise = components.noise(prediction.k)
            step = max(2.0**-6, math.sqrt(12 / self._sample.n_samples) * noise * prediction.basis_step)
        else:
            step = 0.25
            if recipe.dtype.kind != "f":  # the prediction of an integer should be one
                step = max(1, round(step * recipe.step)) / recipe.step
        step = max(step, float(np.abs(centre).max()) / LARGEST_INTEGER)
        return replace(recipe, centre=np.rint(centre / step).astype(np.int32), centre_step=step * recipe.step)

    def _with_basis(self, recipe: Recipe, prediction: Prediction, components: Components) -> Recipe:
        """Return `recipe` with the leading components, quantised, as its basis."""
        variances = components.variances[: prediction.k]
        vectors = components.vectors[: prediction.k]

        # At these steps, a finer one would cost more bits than it saves in the residual.
        noise_step = STEP_PER_DEVIATION * components.noise(prediction.k)
        score_step = noise_step * prediction.score_step
        # The basis is no better than its sample, and small integers multiply faster.
        rows_per_training_row = self._sample.n_samples / len(self._sample.training)
        n_rows = min(MOST_BASIS_ROWS, components.count * min(4, rows_per_training_row))
        steps = noise_step * prediction.basis_step / np.sqrt(n_rows * variances)

        largest_loadings = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
        finest_steps = largest_loadings / LARGEST_LOADING
        if prediction.is_single:
            largest_sum = LARGEST_SCORE * np.sqrt(variances) @ largest_loadings / score_step
            finest_steps = np.maximum(finest_steps, largest_sum / SINGLE_EXACT)
        steps = np.minimum(np.maximum(steps, finest_steps), largest_loadings)

        # Each vector's step is a whole multiple of the least, so that the weights are integers.
        least_step = steps.min()
        multipliers = np.ceil(steps / least_step - 0.5).clip(1, LARGEST_MULTIPLIER).astype(np.int32)
        return replace(
            recipe,
            basis=_quantise_vectors(vectors, multipliers * least_step),
            multipliers=multipliers,
            unit=score_step * least_step * recipe.step,
            scores=Arrangement((prediction.k,)),
            patch=prediction.patch,
        )

    def _strips(self, by_columns: bool = True, row_stride: int = 1) -> Iterator[tuple[slice, Array]]:
        """Yield strips of the training rows, in steps from the origin, with NaN for outliers and gaps."""
        rows = self._sample.training[::row_stride]
        low, high = self._fences
        length = rows.shape[1] if by_columns else rows.shape[0]
        strip_length = max(1, STRIP_VALUES * length // max(1, rows.size))
        for start in range(0, length, strip_length):
            strip = slice(start, start + strip_length)
            values = (rows[:, strip] if by_columns else rows[strip]).astype(np.float64)
            values[(values < low) | (values > high) | np.isinf(values)] = np.nan
            yield strip, (values - self.plain.origin) / self.plain.step

    @cached_property
    def _mean(self) -> Array:
        means = []
        for _, values in self._strips():
            counts = np.isfinite(values).sum(axis=0)
            means.append(np.nansum(values, axis=0) / np.maximum(counts, 1))
        return np.nan_to_num(np.concatenate(means))

    @cached_property
    def _median(self) -> Array:
        if not len(self._sample.training):
            return self._mean
        medians = []
        for _, values in self._strips():
            ordered = np.sort(values[:: 1 + len(values) // MEDIAN_ROWS], axis=0)  # NaN goes last
            middles = np.isfinite(ordered).sum(axis=0) // 2
            medians.append(ordered[middles, range(ordered.shape[1])])
        return np.nan_to_num(np.concatenate(medians))

    def _find_components(self, patch: Shape) -> Components:
        """Return the components of patches, or of whole rows from the smaller of their two Gram matrices."""
        rows = self._sample.training
        n_rows, n_features = rows.shape
        patches = Patches(self.plain.shape, patch) if patch else None
        is_wide = n_rows < n_features and not patch
        row_stride = 1 + rows.size // PATCH_TRAINING_VALUES if patch else 1
        count = len(rows[::row_stride]) * (patches.count if patches else 1)

        def centred_strips() -> Iterator[tuple[slice, Array]]:
            for strip, values in self._strips(by_columns=is_wide, row_stride=row_stride):
                values -= self._mean[strip] if is_wide else self._mean
                np.copyto(values, 0, where=np.isnan(values))
                yield strip, patches.cut(values) if patches else values

        products = (values @ values.T if is_wide else values.T @ values for _, values in centred_strips())
        gram = np.asarray(sum(products))
        eigenvalues, eigenvectors = (ascending[..., ::-1] for ascending in np.linalg.eigh(gram))
        rank = int(np.count_nonzero(eigenvalues > 1e-14 * eigenvalues[0]))  # the others are rounding
        k = min(len(gram) // 2 if patch else self._most_components, rank)

        if is_wide:
            left = (eigenvectors[:, :k] / np.sqrt(eigenvalues[:k])).T.copy()
            vectors = np.empty((k, n_features), np.float32)
            for strip, values in centred_strips():
                vectors[:, strip] = left @ values
        else:
            vectors = eigenvectors[:, :k].T.astype(np.float32, order="C")
        total_variance = float(np.trace(gram)) / count
        return Components(eigenvalues[:k] / count, vectors, total_variance, count)


def _quantiles(pieces: list[Array], shares: tuple[float, ...]) -> list[float]:
    """Estimate quantiles of the finite values of `pieces` from a few of them. They are 0 without any."""
    thinned = []
    for piece in pieces:
        stride = (1 + piece.size // FEW_VALUES) | 1  # an even one might meet only some of the columns
        thinned.append(piece.reshape(-1)[::stride])
    values = np.concatenate(thinned).astype(np.float64)
    del thinned  # its views may hold whole copies of the pieces

    values = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
    return [float(values[round(share * (len(values) - 1))]) for share in shares]


def _float_range(sample: Sample) -> tuple[float, float]:
    """Return the sample's range rounded inwards, since float64 holds only some large integers."""
    low = float(sample.low)
    if low < sample.low:
        low = math.nextafter(low, math.inf)
    high = float(sample.high)
    if high > sample.high:
        high = math.nextafter(high, -math.inf)
    return low, high


def _residual_step(bound: Bound, dtype: np.dtype[Any], size: float) -> float:
    """Return the step to round residuals to, among values of this size. It is 0 if they must be exact."""
    error = min(bound.value, 1e300)  # so that its multiples stay finite
    if dtype.kind != "f":
        return max(1.0, STEP_PER_DEVIATION * error) if bound.is_rmse else 2.0 * math.floor(error) + 1
    if bound.is_rmse:
        return STEP_PER_DEVIATION * error
    # Rounding to the dtype adds up to half its spacing.
    spacing = max(size * float(np.finfo(dtype).eps), float(np.finfo(dtype).smallest_subnormal))
    return max(2 * error - spacing, error) * (1 - 1e-6)


def _quantise_vectors(vectors: Array, steps: Array) -> Array:
    """Return each vector in whole multiples of its own step, as int16."""
    limit = 2 * LARGEST_LOADING - 1
    basis = np.empty(vectors.shape, np.int16)
    for out, vector, step in zip(basis, vectors, steps, strict=True):
        out[:] = np.rint(vector / np.float32(step)).clip(-limit, limit)
    return basis
