"""What one pass learns of a data set before it is compressed: its range, and some of its rows."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streampca.core.tiles import Array

CHUNK_VALUES = 2**19
WIDE_CHUNK_VALUES = 2**21
TRIAL_VALUES = 2**20
# The basis comes from the smaller of the sample's two Gram matrices.
LARGEST_GRAM = 1024
TRAINING_VALUES = 2**23


def chunk_rows(n_samples: int, n_features: int, n_components: int = 0) -> int:
    """Small, so that a slice decodes little, but with enough rows to pay for a read of the basis."""
    most = max(1, CHUNK_VALUES // n_features, min(n_components, WIDE_CHUNK_VALUES // n_features))
    return math.ceil(n_samples / math.ceil(n_samples / most))


@dataclass(frozen=True)
class Sampling:
    """Rows to find a basis from, and runs of other rows to try recipes on."""

    training: Array
    trials: list[tuple[int, int]]

    @classmethod
    def of(cls, n_samples: int, n_features: int, most_values: int) -> "Sampling":
        length = min(n_samples, max(2, chunk_rows(n_samples, n_features)))
        count = min(math.ceil(n_samples / length), max(1, TRIAL_VALUES // (length * n_features)))
        if count * length < n_samples and length >= 64:  # more and shorter runs see more kinds of rows
            count, length = 2 * count, length // 2
        starts = [int((at + 0.5) * n_samples / count - length / 2) for at in range(count)]
        starts = range(0, n_samples, length) if count * length >= n_samples else starts  # type: ignore[assignment]
        trials = [(start, min(n_samples, start + length)) for start in starts]
        wanted = (
            LARGEST_GRAM
            if n_features > LARGEST_GRAM
            else max(LARGEST_GRAM, TRAINING_VALUES // max(256, n_features))
        )
        if n_samples <= (wanted := min(wanted, most_values // n_features)):
            return cls(np.arange(n_samples), trials)
        # One from each stretch, at random, so that no period of the data is hit every time.
        edges = np.arange(wanted + 1) * (n_samples / max(wanted, 1))
        rows = np.unique(np.random.default_rng(0).uniform(edges[:-1], edges[1:]).astype(np.int64))
        tried = np.concatenate([np.arange(*run) for run in trials])
        return cls(rows if 2 * len(tried) > n_samples else np.setdiff1d(rows, tried), trials)

    @property
    def rows(self) -> Array:
        return np.union1d(self.training, np.concatenate([np.arange(*run) for run in self.trials]))


@dataclass
class Survey:
    """Its own accumulator."""

    wanted: Array
    dtype: np.dtype[Any] | None = field(default=None, compare=False)
    by_column: bool = False  # whether to find `column_ranges`
    # The two lowest and the two highest of the tiles' finite extremes. Integers stay exact.
    extremes: tuple[float, ...] = ()
    column_ranges: Array | None = None  # a row of the lowest finite values, and one of the highest
    pieces: list[Array] = field(default_factory=list)

    def add(self, first_row: int, tile: Array) -> None:
        low, high = (each.reduce(tile, axis=None).item() for each in (np.fmin, np.fmax))
        if not (math.isfinite(low) and math.isfinite(high)):
            finite = tile[np.isfinite(tile)]
            low, high = float(finite.min(initial=math.inf)), float(finite.max(initial=-math.inf))
        if low <= high:
            self.extremes = _outermost(*self.extremes, low, high)
        if self.by_column:
            self.column_ranges = _joint_ranges(self.column_ranges, _column_ranges(tile))
        first, stop = np.searchsorted(self.wanted, (first_row, first_row + len(tile)))
        if first < stop:
            self.pieces.append(
                tile[self.wanted[first:stop] - first_row].astype(self.dtype, order="C", copy=False)
            )

    def finish(self) -> "Survey":
        return replace(self, wanted=np.empty(0), dtype=None)

    def merge(self, other: "Survey") -> "Survey":
        return replace(
            self,
            extremes=_outermost(*self.extremes, *other.extremes),
            column_ranges=_joint_ranges(self.column_ranges, other.column_ranges),
            pieces=self.pieces + other.pieces,
        )


def _outermost(*values: float) -> tuple[float, ...]:
    ordered = sorted(set(values))
    return tuple(ordered if len(ordered) <= 4 else ordered[:2] + ordered[-2:])


def _column_ranges(tile: Array) -> Array:
    values, is_finite = tile.astype(np.float64, copy=False), np.isfinite(tile)
    lows = values.min(axis=0, where=is_finite, initial=math.inf)
    highs = values.max(axis=0, where=is_finite, initial=-math.inf)
    return np.stack([lows, highs])


def _joint_ranges(left: Array | None, right: Array | None) -> Array | None:
    if left is None or right is None:
        return right if left is None else left
    return np.stack([np.minimum(left[0], right[0]), np.maximum(left[1], right[1])])


@dataclass(frozen=True)
class Sample:
    n_samples: int
    low: float
    high: float
    training: Array
    trials: list[Array]

    @classmethod
    def of(cls, n_samples: int, sampling: Sampling, survey: Survey) -> "Sample":
        """It empties `survey`, to hold the rows only once."""
        first, wanted = survey.pieces[0], sampling.rows
        training = np.empty((len(sampling.training), first.shape[1]), first.dtype)
        tried, at, filled = [], 0, 0
        is_training = np.isin(wanted, sampling.training)
        is_tried = np.any([(start <= wanted) & (wanted < stop) for start, stop in sampling.trials], axis=0)
        while survey.pieces:
            rows = slice(at, at := at + len(piece := survey.pieces.pop(0)))
            training[filled : (filled := filled + int(is_training[rows].sum()))] = piece[is_training[rows]]
            tried.append(piece[is_tried[rows]])
        joined, places = np.concatenate(tried), wanted[is_tried]
        trials = [joined[slice(*np.searchsorted(places, run))] for run in sampling.trials]
        low, high = (survey.extremes[0], survey.extremes[-1]) if survey.extremes else (0, 0)
        return cls(n_samples, low, high, training, trials)
