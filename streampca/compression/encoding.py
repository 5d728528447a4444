"""From rows to a chunk's bytes, within a bound on the error."""

import math
import struct
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.compression.bounds import Bound, Errors
from streampca.compression.decoding import LEAST_STRIP_WIDTH, STRIP_VALUES, ChunkDecoder
from streampca.compression.recipe import Recipe
from streampca.compression.sections import join, pack_exact
from streampca.core.tiles import DOUBLE_EXACT, Array, float_type

# Differences of such integers along several axes still fit in int32.
LARGEST_INTEGER = 2**26
# With this share of values stored exactly, storing all of them so may be smaller.
MANY_EXCEPTIONS = 0.1
MOST_TRIES = 12
LARGEST_FACTOR = 4
AIM, CLOSE_ENOUGH = 0.997, 0.993  # of the allowed root-mean-square error


@dataclass(frozen=True)
class Quantised:
    scale: float  # of both steps, by which a chunk meets a root-mean-square error
    scores: Array | None
    residuals: Array
    exceptions: Array  # the flat positions of the values that are stored exactly
    error: float  # the root-mean-square error, over the bound


@dataclass(frozen=True, eq=False)
class ChunkEncoder:
    recipe: Recipe
    bound: Bound
    fences: tuple[float, float] = (
        -math.inf,
        math.inf,
    )  # values beyond these don't sway the scores
    dead_zone: float = 0  # a share of a step by which values are rounded towards 0

    def encode_checked(self, rows: Array) -> tuple[bytes, Errors]:
        """With the errors of what the decoder makes of it. Each way is surer than the one before."""
        for way in ("quick", "careful", "exact")[self.bound.is_rmse :]:
            data = self.pack(rows, None if way == "exact" else self.quantise(rows, way == "careful"))
            if self.bound.allows(
                errors := Errors.of(rows, self._decoder.decode(data, len(rows)), self.bound)
            ):
                return data, errors
        raise AssertionError("a lossless chunk does not decode to its values")

    def pack(self, rows: Array, found: Quantised | None) -> bytes:
        if found is None:
            return self._exactly(rows)
        recipe, positions = self.recipe, found.exceptions
        scores = [] if recipe.scores is None or found.scores is None else recipe.scores.pack(found.scores)
        exceptions = pack_exact(np.diff(positions, prepend=0)), pack_exact(rows.flat[positions])
        data = join(
            [struct.pack("<d", found.scale), *scores, *recipe.residuals.pack(found.residuals), *exceptions]
        )
        return (
            min(data, self._exactly(rows), key=len) if len(positions) > MANY_EXCEPTIONS * rows.size else data
        )

    def quantise(self, rows: Array, is_careful: bool = True) -> Quantised | None:
        """None where the rows must be stored exactly. Without care, rounding to the dtype is overlooked."""
        if not self.recipe.step:
            return None
        with np.errstate(all="ignore"):
            scores = None if self.recipe.basis is None else self._project(rows)
            if not self.bound.is_rmse:
                return self._quantise_at(rows, scores, 1, is_careful)
            best, scale, too_coarse, last = None, 1.0, math.inf, None
            for _ in range(MOST_TRIES):
                found = self._quantise_at(rows, scores, scale)
                best, too_coarse = (found, too_coarse) if found.error < 1 - 1e-7 else (best, scale)
                if best and (
                    best.error > CLOSE_ENOUGH or too_coarse < 1.005 * best.scale or best.scale > 100
                ):
                    break
                scale *= _next_factor(found, last)
                if best and not best.scale < scale < too_coarse:
                    scale = math.sqrt(best.scale * min(too_coarse, LARGEST_FACTOR * best.scale))
                last = found
            return best

    def _project(self, rows: Array) -> Array:
        """The scores that fit best, by least squares, since the quantised basis is not orthonormal."""
        (weights, inverse), patches = self._projection, self.recipe.patches
        if patches:
            blocks = np.array_split(rows, min(len(rows), 1 + rows.size // STRIP_VALUES))
            deviations = (
                patches.cut(self._deviations(block, slice(None), weights.dtype)) for block in blocks
            )
            products = np.concatenate([each @ weights.T for each in deviations])
        else:
            step = max(LEAST_STRIP_WIDTH, 2 * STRIP_VALUES // len(rows))
            strips = (slice(start, start + step) for start in range(0, rows.shape[1], step))
            products = np.sum(
                [self._deviations(rows, each, weights.dtype) @ weights[:, each].T for each in strips], axis=0
            )
        return np.nan_to_num(products @ inverse)

    def _deviations(self, rows: Array, features: slice, dtype: np.dtype[Any]) -> Array:
        """From the centre, in the scores' unit. They are 0 for outliers and for what isn't finite."""
        values, (low, high) = rows[:, features], self.fences
        deviations = np.subtract(
            values, self.recipe.centre_values[features].astype(dtype), dtype=dtype, casting="unsafe"
        )
        deviations /= self.recipe.unit
        if not (low <= float(values.min()) and float(values.max()) <= high and np.isfinite(deviations.sum())):
            is_usable = (values >= np.float64(low)) & (values <= np.float64(high)) & np.isfinite(deviations)
            np.copyto(deviations, 0, where=~is_usable)
        return deviations

    def _quantise_at(
        self, rows: Array, scores: Array | None, scale: float, is_careful: bool = True
    ) -> Quantised:
        recipe, decoder, bound = self.recipe, self._decoder, self.bound
        if scores is not None:
            limits = np.minimum(
                LARGEST_INTEGER, DOUBLE_EXACT / (2 * len(decoder.reach) * np.maximum(decoder.reach, 1))
            )
            scores = self._round(scores / scale).clip(-limits, limits).astype(np.int32)
        residuals, is_exception, squares, count = (
            np.empty(rows.shape, np.int32),
            np.zeros(rows.shape, bool),
            0.0,
            0,
        )
        for strip, predicted in decoder.predictions(scores, scale, len(rows)):
            steps = (values := rows[strip]).astype(np.float64)
            steps -= predicted
            steps /= recipe.step * scale
            self._round(steps)
            is_unreachable: Any = False
            if not -LARGEST_INTEGER <= steps.min() <= steps.max() <= LARGEST_INTEGER:
                np.copyto(steps, 0, where=(is_unreachable := ~(np.abs(steps) <= LARGEST_INTEGER)))
            residuals[strip] = steps
            if not is_careful:
                if is_unreachable is not False:
                    is_exception[strip] = is_unreachable & ~(np.isnan(values) & np.isnan(predicted))
                continue
            restored = np.empty(values.shape, values.dtype)
            decoder.restore(predicted, steps, scale, restored)
            if bound.is_rmse:
                errors = bound.relative_errors(values, restored)
                # One error this large would cost more, in finer steps for the rest, than its exact value.
                is_exception[strip] = wrong = ~(errors < 100) | (is_unreachable & (errors > 0))
                np.copyto(errors, 0, where=wrong)
                squares, count = (
                    squares + float(np.vdot(errors, errors)),
                    count + int(np.count_nonzero(np.isfinite(values))),
                )
            else:
                is_exception[strip] = ~bound.holds(values, restored)
        return Quantised(
            scale, scores, residuals, np.flatnonzero(is_exception), math.sqrt(squares / max(count, 1))
        )

    def _round(self, values: Array) -> Array:
        if self.dead_zone:
            values -= np.copysign(self.dead_zone, values)
        return np.rint(values, out=values)

    def _exactly(self, rows: Array) -> bytes:
        arrangement = self.recipe.residuals
        return join(
            [struct.pack("<d", 0), pack_exact(rows.T if arrangement.by_columns else rows, arrangement.coder)]
        )

    @cached_property
    def _decoder(self) -> ChunkDecoder:
        return ChunkDecoder(self.recipe)

    @cached_property
    def _projection(self) -> tuple[Array, Array]:
        """The weights, and the inverse of their Gram matrix."""
        is_single = float_type(self.recipe.dtype) == np.float32 and 1e-20 < self.recipe.unit < 1e20
        weights: Any = self._decoder.single_weights if is_single else self._decoder.double_weights
        gram = (weights @ weights.T).astype(np.float64)
        return weights, np.linalg.inv(gram + np.diag(1e-6 * gram.diagonal() + 1e-9))


def _next_factor(found: Quantised, last: Quantised | None) -> float:
    """On the scale, by a secant step through the logarithms of the last two tries."""
    if not found.error:
        return LARGEST_FACTOR
    slope = 1.0
    if last and last.error and last.scale != found.scale:
        slope = (math.log(found.error) - math.log(last.error)) / math.log(found.scale / last.scale)
    change, most = (math.log(AIM) - math.log(found.error)) / max(slope, 0.1), math.log(LARGEST_FACTOR)
    return math.exp(min(most, max(-most, change)))
