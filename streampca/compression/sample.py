"""What one pass learns of a data set before it is compressed: its range, and some of its rows."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.core.tuning import tuning

# A trial of at least so many rows is split in two, since more and shorter runs see more kinds of rows.
LONG_TRIAL_ROWS = 64
# The basis comes from the smaller of the sample's two Gram matrices.
LARGEST_GRAM = 1024
TRAINING_VALUES = 2**23


def chunk_rows(n_samples: int, n_features: int, n_components: int = 0) -> int:
    """Return the rows of a chunk: few, so that a slice decodes little, but enough to pay for the basis."""
    rows_for_basis = min(n_components, tuning().wide_archive_chunk_values // n_features)
    most_rows = max(1, tuning().archive_chunk_values // n_features, rows_for_basis)
    n_chunks = math.ceil(n_samples / most_rows)
    return math.ceil(n_samples / n_chunks)


@dataclass(frozen=True)
class Sampling:
    """The numbers of the rows to find a basis from, and the runs of rows to try recipes on."""

    training: Array
    trials: list[tuple[int, int]]  # the start and stop of each run

    @classmethod
    def of(cls, n_samples: int, n_features: int, most_values: int) -> "Sampling":
        """Choose the rows for data of this shape. The training rows hold at most `most_values` values."""
        trials = _choose_trials(n_samples, n_features)

        n_training = LARGEST_GRAM
        if n_features <= LARGEST_GRAM:  # more rows then don't enlarge the Gram matrix
            n_training = max(LARGEST_GRAM, TRAINING_VALUES // max(256, n_features))
        n_training = min(n_training, most_values // n_features)
        if n_samples <= n_training:
            return cls(np.arange(n_samples), trials)

        # One row comes from each stretch, at random, so that no period of the data is hit every time.
        edges = np.arange(n_training + 1) * (n_samples / max(n_training, 1))
        training = np.unique(np.random.default_rng(0).uniform(edges[:-1], edges[1:]).astype(np.int64))

        # A trial is fairer on rows that the basis hasn't seen, if the data can spare them.
        trial_rows = _rows_of(trials)
        if 2 * len(trial_rows) <= n_samples:
            training = np.setdiff1d(training, trial_rows)
        return cls(training, trials)

    @property
    def rows(self) -> Array:
        """The numbers of all rows to read, in order."""
        return np.union1d(self.training, _rows_of(self.trials))


def _choose_trials(n_samples: int, n_features: int) -> list[tuple[int, int]]:
    """Return runs of about a chunk's length, spread evenly over the rows."""
    length = min(n_samples, max(2, chunk_rows(n_samples, n_features)))
    n_affordable = max(1, tuning().trial_values // (length * n_features))
    count = min(math.ceil(n_samples / length), n_affordable)
    if count * length < n_samples and length >= LONG_TRIAL_ROWS:
        count *= 2
        length //= 2

    if count * length >= n_samples:
        starts = list(range(0, n_samples, length))
    else:
        starts = [int((trial + 0.5) * n_samples / count - length / 2) for trial in range(count)]
    return [(start, min(n_samples, start + length)) for start in starts]


def _rows_of(runs: list[tuple[int, int]]) -> Array:
    return np.concatenate([np.arange(start, stop) for start, stop in runs])


@dataclass
class Survey:
    """The accumulator, and also the result, of the pass that finds the range and collects some rows."""

    wanted: Array  # the numbers of the rows to collect, in order
    dtype: np.dtype[Any] | None = field(default=None, compare=False)
    by_column: bool = False  # whether to find `column_ranges`
    # The two lowest and the two highest of the tiles' finite extremes. Integers stay exact.
    extremes: tuple[float, ...] = ()
    column_ranges: Array | None = None  # a row of the lowest finite values, and one of the highest
    pieces: list[Array] = field(default_factory=list)  # the collected rows of each tile

    def add(self, first_row: int, tile: Array) -> None:
        """Note the range of `tile`, and keep those of its rows that are wanted."""
        low, high = _finite_range(tile)
        if low <= high:
            self.extremes = _outermost(*self.extremes, low, high)
        if self.by_column:
            self.column_ranges = _joint_ranges(self.column_ranges, _column_ranges(tile))

        start, stop = np.searchsorted(self.wanted, (first_row, first_row + len(tile)))
        if start < stop:
            positions = self.wanted[start:stop] - first_row
            self.pieces.append(tile[positions].astype(self.dtype, order="C", copy=False))

    def finish(self) -> "Survey":
        """Return the findings, without what only `add` needs."""
        return replace(self, wanted=np.empty(0), dtype=None)

    def merge(self, other: "Survey") -> "Survey":
        """Return the survey of these rows followed by those of `other`."""
        return replace(
            self,
            extremes=_outermost(*self.extremes, *other.extremes),
            column_ranges=_joint_ranges(self.column_ranges, other.column_ranges),
            pieces=self.pieces + other.pieces,
        )


def _finite_range(tile: Array) -> tuple[float, float]:
    """Return the lowest and the highest finite value. Without any, the first is above the second."""
    low = np.fmin.reduce(tile, axis=None).item()
    high = np.fmax.reduce(tile, axis=None).item()
    if math.isfinite(low) and math.isfinite(high):
        return low, high
    finite = tile[np.isfinite(tile)]
    return float(finite.min(initial=math.inf)), float(finite.max(initial=-math.inf))


def _outermost(*values: float) -> tuple[float, ...]:
    """Return the two lowest and the two highest of the distinct `values`, in order."""
    ordered = sorted(set(values))
    return tuple(ordered if len(ordered) <= 4 else ordered[:2] + ordered[-2:])


def _column_ranges(tile: Array) -> Array:
    """Return a row of each column's lowest finite value, and a row of the highest."""
    values = tile.astype(np.float64, copy=False)
    is_finite = np.isfinite(tile)
    lows = values.min(axis=0, where=is_finite, initial=math.inf)
    highs = values.max(axis=0, where=is_finite, initial=-math.inf)
    return np.stack([lows, highs])


def _joint_ranges(left: Array | None, right: Array | None) -> Array | None:
    """Return the column ranges that cover both of these."""
    if left is None:
        return right
    if right is None:
        return left
    return np.stack([np.minimum(left[0], right[0]), np.maximum(left[1], right[1])])


@dataclass(frozen=True)
class Sample:
    """The size and the finite range of a data set, and the rows that a `Sampling` chose from it."""

    n_samples: int
    low: float
    high: float
    training: Array
    trials: list[Array]

    @classmethod
    def of(cls, n_samples: int, sampling: Sampling, survey: Survey) -> "Sample":
        """Sort the collected rows into training rows and trials. This empties `survey`, to hold them once."""
        row_numbers = sampling.rows
        is_training = np.isin(row_numbers, sampling.training)
        is_in_each_trial = [(start <= row_numbers) & (row_numbers < stop) for start, stop in sampling.trials]
        is_trial = np.any(is_in_each_trial, axis=0)

        n_features = survey.pieces[0].shape[1]
        training = np.empty((len(sampling.training), n_features), survey.pieces[0].dtype)
        trial_pieces = []
        n_seen = 0
        n_filled = 0
        while survey.pieces:
            piece = survey.pieces.pop(0)
            rows = slice(n_seen, n_seen + len(piece))
            n_training = int(is_training[rows].sum())
            training[n_filled : n_filled + n_training] = piece[is_training[rows]]
            trial_pieces.append(piece[is_trial[rows]])
            n_seen += len(piece)
            n_filled += n_training

        trial_rows = np.concatenate(trial_pieces)
        trial_numbers = row_numbers[is_trial]
        trials = [trial_rows[slice(*np.searchsorted(trial_numbers, run))] for run in sampling.trials]

        extremes = survey.extremes or (0,)
        return cls(n_samples, low=extremes[0], high=extremes[-1], training=training, trials=trials)
