"""From a chunk's bytes to its rows."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.compression.recipe import Recipe
from streampca.compression.sections import split, unpack_exact
from streampca.core.regions import Region, boxes
from streampca.core.tiles import SINGLE_EXACT, Array

STRIP_VALUES = 2**16  # a strip stays in cache between the steps
LEAST_STRIP_WIDTH = 1024


@dataclass(frozen=True)
class ChunkDecoder:
    """The decoder of the chunks that share a recipe. The encoder predicts with it too, to the same bits."""

    recipe: Recipe

    def decode(self, data: bytes | Array, n_rows: int) -> Array:
        """Return the flat rows that a chunk holds."""
        recipe = self.recipe
        n_features = len(recipe.centre_values)
        sections = split(data)

        (scale,) = struct.unpack("<d", next(sections))
        if not scale:  # the whole chunk is stored exactly
            values = unpack_exact(next(sections), n_rows * n_features, recipe.dtype)
            if recipe.residuals.by_columns:
                return values.reshape(n_features, n_rows).T
            return values.reshape(n_rows, n_features)

        scores = None
        if recipe.scores is not None:
            scores = recipe.scores.unpack(sections, n_rows * recipe.patches_per_row)
        residuals = recipe.residuals.unpack(sections, n_rows)
        rows = np.empty((n_rows, n_features), recipe.dtype)
        with np.errstate(all="ignore"):
            for strip, predicted in self.predictions(scores, scale, n_rows):
                self.restore(predicted, residuals[strip], scale, out=rows[strip])

        exceptions = np.cumsum(unpack_exact(next(sections), None, np.dtype(np.int64)))
        rows.reshape(-1)[exceptions] = unpack_exact(next(sections), len(exceptions), recipe.dtype)
        return rows

    def predictions(self, scores: Array | None, scale: float, n_rows: int) -> Iterator[tuple[Region, Array]]:
        """Yield each strip of a chunk and its predicted values in float64, which the caller may change."""
        centre = self.recipe.centre_values
        patches = self.recipe.patches
        n_features = len(centre)
        strip_width = n_features
        if not patches:
            strip_width = min(n_features, max(LEAST_STRIP_WIDTH, STRIP_VALUES // n_rows))
        strip_height = max(1, STRIP_VALUES // strip_width)
        strips = boxes((n_rows, n_features), (strip_height, strip_width))

        if scores is None:
            for rows, features in strips:
                yield (rows, features), np.tile(centre[features], (rows.stop - rows.start, 1))
            return

        weights = self.single_weights if self._is_exact_in_single(scores) else self.double_weights
        scores = scores.astype(weights.dtype)
        for rows, features in strips:
            if patches:
                patch_rows = slice(rows.start * patches.count, rows.stop * patches.count)
                predicted = patches.join(scores[patch_rows] @ weights)
            else:
                predicted = (scores[rows] @ weights[:, features]).astype(np.float64, copy=False)
            predicted *= self.recipe.unit * scale
            predicted += centre[features]
            yield (rows, features), predicted

    def restore(self, predicted: Array, residuals: Array, scale: float, out: Array) -> None:
        """Write the prediction plus the residuals, which are in steps, to `out`. This changes `predicted`."""
        recipe = self.recipe
        corrections = residuals.astype(np.float64)
        corrections *= recipe.step * scale
        predicted += corrections
        if recipe.dtype.kind != "f":
            np.rint(predicted, out=predicted)
        out[...] = predicted.clip(recipe.low, recipe.high, out=predicted)

    def _is_exact_in_single(self, scores: Array) -> bool:
        """Tell whether every sum in the product of `scores` and the weights is exact in float32."""
        largest_scores = np.maximum(scores.max(axis=0), -scores.min(axis=0).astype(np.float64))
        return bool(largest_scores @ self.largest_weights < SINGLE_EXACT)

    @cached_property
    def largest_weights(self) -> Array:
        """For each component, the most that one unit of its score adds to a sum."""
        assert self.recipe.basis is not None
        return np.abs(self.recipe.basis).max(axis=1).astype(np.float64) * self.recipe.multipliers

    @cached_property
    def single_weights(self) -> Array:
        return self.recipe.weights(np.float32)

    @cached_property
    def double_weights(self) -> Array:
        return self.recipe.weights(np.float64)
