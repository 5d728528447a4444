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
# An error of so many bounds would cost more, in finer steps for the rest, than storing its value exactly.
LARGEST_RELATIVE_ERROR = 100

# The search for the scale at which a chunk just meets a root-mean-square error.
MOST_TRIES = 12
LARGEST_FACTOR = 4  # between one try's scale and the next
LARGEST_SCALE = 100
NARROW_BRACKET = 1.005  # the ratio of a scale that fails to one that passes
# These three are shares of the allowed error.
AIM = 0.997
CLOSE_ENOUGH = 0.993
SURELY_WITHIN = 1 - 1e-7


@dataclass(frozen=True)
class Quantised:
    """The integers that stand for a chunk's rows."""

    scale: float  # a factor on the steps of scores and residuals, to meet a root-mean-square error
    scores: Array | None
    residuals: Array
    exceptions: Array  # the flat positions of the values that are stored exactly
    error: float  # the root-mean-square error, over the bound


@dataclass(frozen=True, eq=False)
class ChunkEncoder:
    """The encoder of the chunks that share a recipe and a bound."""

    recipe: Recipe
    bound: Bound
    fences: tuple[float, float] = (-math.inf, math.inf)  # values beyond these don't sway the scores
    dead_zone: float = 0  # a share of a step by which values are rounded towards 0

    def encode_checked(self, rows: Array) -> tuple[bytes, Errors]:
        """Return the chunk for `rows`, and the errors of what the decoder makes of it.

        Ever surer ways to encode are tried, until one keeps the bound.
        """
        ways = ("careful", "exact") if self.bound.is_rmse else ("quick", "careful", "exact")
        for way in ways:
            quantised = None if way == "exact" else self.quantise(rows, is_careful=way == "careful")
            data = self.pack(rows, quantised)
            del quantised  # decoding needs the room
            errors = Errors.of(rows, self._decoder.decode(data, len(rows)), self.bound)
            if self.bound.allows(errors):
                return data, errors
        raise AssertionError("a lossless chunk does not decode to its values")

    def pack(self, rows: Array, quantised: Quantised | None) -> bytes:
        """Return the chunk that holds `quantised`, or the exact `rows` if that is None or takes more room."""
        if quantised is None:
            return self._pack_exactly(rows)

        recipe = self.recipe
        exceptions = quantised.exceptions
        sections = [struct.pack("<d", quantised.scale)]
        if recipe.scores is not None and quantised.scores is not None:
            sections += recipe.scores.pack(quantised.scores)
        exception_sections = [pack_exact(np.diff(exceptions, prepend=0)), pack_exact(rows.flat[exceptions])]
        data = join([*sections, *recipe.residuals.pack(quantised.residuals), *exception_sections])

        if len(exceptions) > MANY_EXCEPTIONS * rows.size:
            return min(data, self._pack_exactly(rows), key=len)
        return data

    def quantise(self, rows: Array, is_careful: bool = True) -> Quantised | None:
        """Return the integers for `rows`, or None if the rows must be stored exactly.

        Unless `is_careful`, the error that rounding to the data's dtype adds is overlooked.
        """
        if not self.recipe.step:
            return None
        with np.errstate(all="ignore"):
            scores = None if self.recipe.basis is None else self._project(rows)
            if self.bound.is_rmse:
                return self._quantise_to_rmse(rows, scores)
            return self._quantise_at(rows, scores, scale=1, is_careful=is_careful)

    def _quantise_to_rmse(self, rows: Array, scores: Array | None) -> Quantised | None:
        """Search for the coarsest scale that keeps the root-mean-square error. Return None if none does."""
        best = None
        previous = None
        scale = 1.0
        too_coarse = math.inf
        for _ in range(MOST_TRIES):
            latest = self._quantise_at(rows, scores, scale)
            if latest.error < SURELY_WITHIN:
                best = latest
            else:
                too_coarse = scale
            if best and _is_search_over(best, too_coarse):
                break

            scale *= _next_factor(latest, previous)
            if best and not best.scale < scale < too_coarse:  # the step left the bracket, so bisect it
                scale = math.sqrt(best.scale * min(too_coarse, LARGEST_FACTOR * best.scale))
            previous = latest
        return best

    def _project(self, rows: Array) -> Array:
        """Return the scores that fit best by least squares, since the quantised basis is not orthonormal."""
        weights, inverse_gram = self._projection
        patches = self.recipe.patches
        if patches:
            blocks = np.array_split(rows, min(len(rows), 1 + rows.size // STRIP_VALUES))
            centred = (patches.cut(self._centre(block, slice(None), weights.dtype)) for block in blocks)
            products = np.concatenate([block @ weights.T for block in centred])
        else:
            width = max(LEAST_STRIP_WIDTH, 2 * STRIP_VALUES // len(rows))
            strips = (slice(start, start + width) for start in range(0, rows.shape[1], width))
            products = np.sum(
                [self._centre(rows, strip, weights.dtype) @ weights[:, strip].T for strip in strips], axis=0
            )
        return np.nan_to_num(products @ inverse_gram)

    def _centre(self, rows: Array, features: slice, dtype: np.dtype[Any]) -> Array:
        """Return the deviations from the centre in the scores' unit, with 0 for outliers and gaps."""
        values = rows[:, features]
        centre = self.recipe.centre_values[features].astype(dtype)
        deviations = np.subtract(values, centre, dtype=dtype, casting="unsafe")
        deviations /= self.recipe.unit

        low, high = self.fences
        is_within_fences = low <= float(values.min()) and float(values.max()) <= high
        if not (is_within_fences and np.isfinite(deviations.sum())):
            is_usable = (values >= np.float64(low)) & (values <= np.float64(high)) & np.isfinite(deviations)
            np.copyto(deviations, 0, where=~is_usable)
        return deviations

    def _quantise_at(
        self, rows: Array, scores: Array | None, scale: float, is_careful: bool = True
    ) -> Quantised:
        """Round the scores and the residuals at this scale, and find the values to store exactly."""
        if scores is not None:
            scores = self._round_scores(scores, scale)
        residuals = np.empty(rows.shape, np.int32)
        is_exception = np.zeros(rows.shape, bool)
        squares = 0.0
        n_finite = 0

        for strip, predicted in self._decoder.predictions(scores, scale, len(rows)):
            values = rows[strip]
            steps, is_unreachable = self._round_residuals(values, predicted, scale)
            residuals[strip] = steps
            if not is_careful:
                if is_unreachable is not None:
                    is_exception[strip] = is_unreachable & ~(np.isnan(values) & np.isnan(predicted))
                continue

            restored = np.empty(values.shape, values.dtype)
            self._decoder.restore(predicted, steps, scale, out=restored)
            if not self.bound.is_rmse:
                is_exception[strip] = ~self.bound.holds(values, restored)
                continue

            errors = self.bound.relative_errors(values, restored)
            is_far_off = ~(errors < LARGEST_RELATIVE_ERROR)
            if is_unreachable is not None:
                is_far_off |= is_unreachable & (errors > 0)
            is_exception[strip] = is_far_off
            np.copyto(errors, 0, where=is_far_off)
            squares += float(np.vdot(errors, errors))
            n_finite += int(np.count_nonzero(np.isfinite(values)))

        error = math.sqrt(squares / max(n_finite, 1))
        return Quantised(scale, scores, residuals, exceptions=np.flatnonzero(is_exception), error=error)

    def _round_scores(self, scores: Array, scale: float) -> Array:
        """Return the scores as integers, small enough for an exact product with the weights in float64."""
        largest_weights = self._decoder.largest_weights
        exact_limits = DOUBLE_EXACT / (2 * len(largest_weights) * np.maximum(largest_weights, 1))
        limits = np.minimum(LARGEST_INTEGER, exact_limits)
        return self._round(scores / scale).clip(-limits, limits).astype(np.int32)

    def _round_residuals(self, values: Array, predicted: Array, scale: float) -> tuple[Array, Array | None]:
        """Return the residuals in whole steps, and a mask of the values that no such integer reaches.

        The residual of such a value is 0. The mask is None if there is no such value.
        """
        steps = values.astype(np.float64)
        steps -= predicted
        steps /= self.recipe.step * scale
        self._round(steps)
        if -LARGEST_INTEGER <= steps.min() <= steps.max() <= LARGEST_INTEGER:
            return steps, None
        is_unreachable = ~(np.abs(steps) <= LARGEST_INTEGER)  # true for NaN too
        np.copyto(steps, 0, where=is_unreachable)
        return steps, is_unreachable

    def _round(self, values: Array) -> Array:
        """Round `values` in place, after moving them towards 0 by the dead zone."""
        if self.dead_zone:
            values -= np.copysign(self.dead_zone, values)
        return np.rint(values, out=values)

    def _pack_exactly(self, rows: Array) -> bytes:
        """Return a lossless chunk, which a scale of 0 marks."""
        arrangement = self.recipe.residuals
        values = rows.T if arrangement.by_columns else rows
        return join([struct.pack("<d", 0), pack_exact(values, arrangement.coder)])

    @cached_property
    def _decoder(self) -> ChunkDecoder:
        return ChunkDecoder(self.recipe)

    @cached_property
    def _projection(self) -> tuple[Array, Array]:
        """The weights, and the inverse of their Gram matrix."""
        is_moderate = 1e-20 < self.recipe.unit < 1e20  # so dividing by it stays in float32's range
        is_single = float_type(self.recipe.dtype) == np.float32 and is_moderate
        weights = self._decoder.single_weights if is_single else self._decoder.double_weights
        gram = (weights @ weights.T).astype(np.float64)
        ridge = 1e-6 * gram.diagonal() + 1e-9  # rounding may have made the basis dependent
        return weights, np.linalg.inv(gram + np.diag(ridge))


def _is_search_over(best: Quantised, too_coarse: float) -> bool:
    """Tell whether a coarser scale than that of `best` would gain too little to try."""
    return best.error > CLOSE_ENOUGH or too_coarse < NARROW_BRACKET * best.scale or best.scale > LARGEST_SCALE


def _next_factor(latest: Quantised, previous: Quantised | None) -> float:
    """Return the next factor on the scale, by a secant step through the logarithms of the last two tries."""
    if not latest.error:
        return LARGEST_FACTOR
    slope = 1.0
    if previous and previous.error and previous.scale != latest.scale:
        rise = math.log(latest.error) - math.log(previous.error)
        slope = rise / math.log(latest.scale / previous.scale)
    # A flat or falling slope would send the step far off, or the wrong way.
    log_factor = (math.log(AIM) - math.log(latest.error)) / max(slope, 0.1)
    limit = math.log(LARGEST_FACTOR)
    return math.exp(min(limit, max(-limit, log_factor)))
