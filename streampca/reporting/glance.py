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
from streampca.passes.planner import Cost
from streampca.stats.digests import scramble

# The rows to keep: for the plot of the scores, as random examples, and as the worst reconstructed.
MOST_POINTS = 10_000
EXAMPLES = 5
WORST = 5
# The memory for the figures and their library.
DRAWING_BYTES = 120 * 2**20


@dataclass(frozen=True)
class Kept:
    """The rows with the highest keys so far, in falling order of their keys."""

    rows: Array  # their numbers
    keys: Array
    values: Array

    def merge(self, other: "Kept", count: int) -> "Kept":
        """Return the `count` rows of both with the highest keys. The earlier row wins a tie."""
        rows = np.concatenate([self.rows, other.rows])
        keys = np.concatenate([self.keys, other.keys])
        values = np.concatenate([self.values, other.values])
        order = np.lexsort((rows, -keys))[:count]
        return Kept(rows[order], keys[order], values[order])


@dataclass(frozen=True)
class Glance:
    """All that a report needs of some rows."""

    sums: tuple[Sums, ...]  # for each model
    points: Kept  # random rows, with the first two scores of each model as their values
    examples: Kept  # random rows
    worst: Kept  # their keys are the first model's mean squared errors

    def merge(self, other: "Glance") -> "Glance":
        """Return the glance at the rows of both."""
        return Glance(
            sums=tuple(own.merge(theirs) for own, theirs in zip(self.sums, other.sums, strict=True)),
            points=self.points.merge(other.points, MOST_POINTS),
            examples=self.examples.merge(other.examples, EXAMPLES),
            worst=self.worst.merge(other.worst, WORST),
        )


def take_glance(passes: Passes, models: list[BaseModel]) -> Glance | None:
    """Apply `models` to the source in one pass. Return None if it has no rows."""
    round_trips = [RoundTrip.of(model) for model in models]
    cost = _glance_cost(models[0], round_trips)
    with counting_gaps(passes, models[0].gaps):
        return passes.reduce("Measuring", cost, partial(_Glancer, round_trips))


def _glance_cost(model: BaseModel, round_trips: list[RoundTrip]) -> Cost:
    """Return the memory for the round trips, for the kept rows with their copies, and for drawing."""
    steps = [step for trip in round_trips for step in (trip.encoder, trip.decoder)]
    row_bytes = 28 * model.n_features + 200
    cost = model_cost(model, steps, row_bytes)
    kept_bytes = 8 * (EXAMPLES + WORST) * model.n_features + 64 * MOST_POINTS
    return replace(
        cost,
        per_thread=cost.per_thread + 4 * kept_bytes,
        per_result=kept_bytes,
        finish=12 * kept_bytes + DRAWING_BYTES,
    )


class _Glancer:
    """The accumulator of a `Glance`."""

    def __init__(self, round_trips: list[RoundTrip]) -> None:
        self._round_trips = round_trips
        self._scratch = (Scratch(), Scratch())
        self._glance: Glance | None = None

    def add(self, first_row: int, tile: Array) -> None:
        sums, points, errors = self._apply_models(first_row, tile)
        usable = np.flatnonzero(~np.isnan(points).any(axis=1))
        random_keys = _random_keys(first_row + usable)

        def keep(keys: Array, values: Array, count: int, earlier: Kept | None) -> Kept:
            best = _highest(keys, count, earlier)
            positions = usable[best]
            return Kept(first_row + positions, keys[best], values[positions].astype(np.float64))

        so_far = self._glance
        glance = Glance(
            sums=sums,
            points=keep(random_keys, points, MOST_POINTS, so_far.points if so_far else None),
            examples=keep(random_keys, tile, EXAMPLES, so_far.examples if so_far else None),
            worst=keep(errors[usable], tile, WORST, so_far.worst if so_far else None),
        )
        self._glance = so_far.merge(glance) if so_far else glance

    def finish(self) -> Glance | None:
        return self._glance

    def _apply_models(self, first_row: int, tile: Array) -> tuple[tuple[Sums, ...], Array, Array]:
        """Return each model's sums and first two scores, and each row's mean squared error by the first.

        A row that a model leaves out has NaN for that model.
        """
        sums = []
        points = np.full((len(tile), 2 * len(self._round_trips)), np.nan)
        errors = np.full(len(tile), np.nan)
        for number, round_trip in enumerate(self._round_trips):
            trip = round_trip.take(first_row, tile, *self._scratch)
            sums.append(trip.sums)
            second_score = min(1, trip.scores.shape[1] - 1)  # a single score fills both columns
            points[trip.positions, 2 * number : 2 * number + 2] = trip.scores[:, [0, second_score]]
            if number == 0:
                squares = np.einsum("ij,ij->i", trip.residuals, trip.residuals)
                errors[trip.positions] = squares / trip.residuals.shape[1]
        return tuple(sums), points, errors


def _random_keys(rows: Array) -> Array:
    """Return keys that depend on the row's number alone, so the sample is the same however rows are cut."""
    top_bits = scramble(rows.astype(np.uint64)) >> np.uint64(11)  # the 53 that float64 holds
    return top_bits.astype(np.float64)


def _highest(keys: Array, count: int, earlier: Kept | None) -> Array:
    """Return the positions of the `count` highest `keys`, without those that can't displace `earlier`."""
    if earlier and len(earlier.keys) == count:
        candidates = np.flatnonzero(keys > earlier.keys[-1])
    else:
        candidates = np.arange(len(keys))
    return candidates[np.argsort(-keys[candidates], kind="stable")[:count]]
