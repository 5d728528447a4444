"""What a report shows of the data: one pass that keeps errors, a sample of scores and a few rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.tiles import Array, Scratch
from streampca.models.base import BaseModel
from streampca.models.costs import model_cost
from streampca.models.round_trip import RoundTrip, Sums
from streampca.passes.masks import counting_gaps
from streampca.passes.passes import Passes
from streampca.stats.digests import scramble

MOST_POINTS, EXAMPLES, WORST = 10_000, 5, 5
# Figures and their library.
DRAWING_BYTES = 120 * 2**20


@dataclass(frozen=True)
class Kept:
    """Some rows, each with a key. The highest keys stay."""

    rows: Array
    keys: Array
    values: Array

    def merge(self, other: "Kept", count: int) -> "Kept":
        rows, keys, values = (
            np.concatenate([getattr(self, name), getattr(other, name)]) for name in vars(self)
        )
        order = np.lexsort((rows, -keys))[:count]
        return Kept(rows[order], keys[order], values[order])


@dataclass(frozen=True)
class Glance:
    sums: tuple[Sums, ...]  # for each model
    points: Kept  # the first two scores of each model
    examples: Kept
    worst: Kept  # by the first model's mean squared error

    def merge(self, other: "Glance") -> "Glance":
        return Glance(
            tuple(own.merge(theirs) for own, theirs in zip(self.sums, other.sums, strict=True)),
            self.points.merge(other.points, MOST_POINTS),
            self.examples.merge(other.examples, EXAMPLES),
            self.worst.merge(other.worst, WORST),
        )


def take_glance(passes: Passes, models: list[BaseModel]) -> Glance | None:
    trips, n_features = list(map(RoundTrip.of, models)), models[0].n_features
    cost = model_cost(
        models[0], [step for trip in trips for step in (trip.encoder, trip.decoder)], 28 * n_features + 200
    )
    kept = 8 * (EXAMPLES + WORST) * n_features + 64 * MOST_POINTS
    cost = replace(
        cost, per_thread=cost.per_thread + 4 * kept, per_result=kept, finish=12 * kept + DRAWING_BYTES
    )
    with counting_gaps(passes, models[0].gaps):
        return passes.reduce("Measuring", cost, partial(_Glancer, trips))


class _Glancer:
    def __init__(self, trips: list[RoundTrip]) -> None:
        self._trips, self._scratch = trips, (Scratch(), Scratch())
        self._found: Glance | None = None

    def add(self, first_row: int, tile: Array) -> None:
        sums, points, errors = (
            [],
            np.full((len(tile), 2 * len(self._trips)), np.nan),
            np.full(len(tile), np.nan),
        )
        for at, trip in enumerate(each.take(first_row, tile, *self._scratch) for each in self._trips):
            sums.append(trip.sums)
            points[trip.positions, 2 * at : 2 * at + 2] = trip.scores[
                :, [0, min(1, trip.scores.shape[1] - 1)]
            ]
            if not at:
                errors[trip.positions] = (
                    np.einsum("ij,ij->i", trip.residuals, trip.residuals) / trip.residuals.shape[1]
                )
        usable = np.flatnonzero(~np.isnan(points).any(axis=1))
        # A key that depends on the row alone gives the same sample however the rows are cut.
        chance = (scramble((first_row + usable).astype(np.uint64)) >> np.uint64(11)).astype(np.float64)

        def keep(keys: Array, values: Array, count: int, earlier: Kept | None) -> Kept:
            places = (
                np.flatnonzero(keys > earlier.keys[-1])
                if earlier and len(earlier.keys) == count
                else np.arange(len(keys))
            )
            places = places[np.argsort(-keys[places], kind="stable")[:count]]
            return Kept(first_row + usable[places], keys[places], values[usable[places]].astype(np.float64))

        found = self._found
        glance = Glance(
            tuple(sums),
            keep(chance, points, MOST_POINTS, found.points if found else None),
            keep(chance, tile, EXAMPLES, found.examples if found else None),
            keep(errors[usable], tile, WORST, found.worst if found else None),
        )
        self._found = found.merge(glance) if found else glance

    def finish(self) -> Glance | None:
        return self._found
