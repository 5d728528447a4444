"""From a chunk's bytes to its rows."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.compression.recipe import Recipe
from streampca.compression.sections import split, unpack_exact
from streampca.core.regions import Region, boxes
from streampca.core.tiles import SINGLE_EXACT, Array

STRIP_VALUES = 2**16  # stays in cache between the steps
LEAST_STRIP_WIDTH = 1024


@dataclass(frozen=True)
class ChunkDecoder:
    recipe: Recipe

    def decode(self, data: Any, count: int) -> Array:
        recipe, sections = self.recipe, split(data)
        width, (scale,) = len(recipe.centre_values), struct.unpack("<d", next(sections))
        if not scale:
            values = unpack_exact(next(sections), count * width, recipe.dtype)
            return (
                values.reshape(width, count).T
                if recipe.residuals.by_columns
                else values.reshape(count, width)
            )
        scores = recipe.scores and recipe.scores.unpack(
            sections, count * (recipe.patches.count if recipe.patches else 1)
        )
        residuals, out = recipe.residuals.unpack(sections, count), np.empty((count, width), recipe.dtype)
        with np.errstate(all="ignore"):
            for strip, predicted in self.predictions(scores, scale, count):
                self.restore(predicted, residuals[strip], scale, out[strip])
        positions = np.cumsum(unpack_exact(next(sections), None, np.dtype(np.int64)))
        out.reshape(-1)[positions] = unpack_exact(next(sections), len(positions), recipe.dtype)
        return out

    def predictions(self, scores: Any, scale: float, count: int) -> Iterator[tuple[Region, Array]]:
        """Strip by strip, in float64. The caller may change each."""
        centre, patches = self.recipe.centre_values, self.recipe.patches
        columns = len(centre) if patches else min(len(centre), max(LEAST_STRIP_WIDTH, STRIP_VALUES // count))
        if scores is not None:
            weights = self.single_weights if self.suits_single(scores) else self.double_weights
            scores = scores.astype(weights.dtype)
        for rows, features in boxes((count, len(centre)), (max(1, STRIP_VALUES // columns), columns)):
            if scores is None:
                yield (rows, features), np.tile(centre[features], (rows.stop - rows.start, 1))
                continue
            if patches:
                predicted = patches.join(
                    scores[rows.start * patches.count : rows.stop * patches.count] @ weights
                )
            else:
                predicted = (scores[rows] @ weights[:, features]).astype(np.float64, copy=False)
            predicted *= self.recipe.unit * scale
            predicted += centre[features]
            yield (rows, features), predicted

    def restore(self, predicted: Array, residuals: Array, scale: float, out: Array) -> None:
        recipe = self.recipe
        steps = residuals.astype(np.float64)
        steps *= recipe.step * scale
        predicted += steps
        if recipe.dtype.kind != "f":
            np.rint(predicted, out=predicted)
        out[...] = predicted.clip(recipe.low, recipe.high, out=predicted)

    def suits_single(self, scores: Array) -> bool:
        sizes = np.maximum(scores.max(axis=0), -scores.min(axis=0).astype(np.float64))
        return bool(sizes @ self.reach < SINGLE_EXACT)

    @cached_property
    def reach(self) -> Array:
        """The most that each score adds to a sum, for each of its units."""
        assert self.recipe.basis is not None
        return np.abs(self.recipe.basis).max(axis=1).astype(np.float64) * self.recipe.multipliers

    @cached_property
    def single_weights(self) -> Array:
        return self.recipe.weights(np.float32)

    @cached_property
    def double_weights(self) -> Array:
        return self.recipe.weights(np.float64)
