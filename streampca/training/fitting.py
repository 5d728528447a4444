"""From a source to a trained autoencoder: measuring the rows, holding some out, and training."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from streampca.core.errors import BadCellError, InputError
from streampca.core.tiles import Array
from streampca.core.units import MIB
from streampca.models.autoencoder import Autoencoder
from streampca.passes.graph import Progress
from streampca.passes.masks import with_mask
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.solvers.options import FitOptions
from streampca.stats.moments import Moments, measure
from streampca.steps.gaps import Gaps, Positions
from streampca.training.layers import BATCH_ROWS, train
from streampca.training.shuffling import shuffled_batches

TORCH_BYTES = 320 * MIB  # its CPU build
# A weight, its gradient and Adam's two averages, and the best so far in float64, twice.
PARAMETER_BYTES = 40
ACTIVATION_BYTES = 16  # for each unit of the network and each row of a batch
HELD_OUT_VALUE_BYTES = 20  # for each held-out value, with the copies that normalising it takes

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 5000
HELD_OUT_BYTES = 32 * MIB
LEAST_ROWS = 20
LEAST_BUFFER_ROWS = 4 * BATCH_ROWS


def train_autoencoder(
    passes: Passes,
    fit_options: FitOptions,
    inner_widths: list[int],
    epochs: float,
    seed: int,
    progress: Progress | None,
) -> Autoencoder:
    """Return an autoencoder with these widths between its input and its output, trained on the source."""
    source = passes.source
    random = np.random.default_rng(seed)
    held_rows = _choose_held_rows(source.n_samples, source.layout.n_features, random)
    cost, buffer_rows = _plan(passes, _fixed_bytes(source.layout.n_features, inner_widths, len(held_rows)))

    gaps, moments, held_out_pieces = _survey(passes, cost, fit_options.missing, held_rows)
    n_samples = moments.mean.count
    n_present = len(moments.squares)
    fit_options.check_shape(source.label, max(n_samples, n_present), n_present)

    # The network sees values whose mean square is 1.
    scale = fit_options.scaling.scale(moments.squares, n_samples)
    scaled_squares = moments.squares if scale is None else moments.squares / scale**2
    spread = math.sqrt(np.mean(scaled_squares) / n_samples) or 1
    divisors = spread * (np.ones(n_present) if scale is None else scale)
    normaliser = _Normaliser(gaps, held_rows, moments.mean.value, divisors)
    held_out = normaliser.normalise(np.concatenate(held_out_pieces))
    del held_out_pieces

    trained = train(
        widths=[n_present, *inner_widths, n_present],
        batches=shuffled_batches(passes, cost, normaliser.training_rows, buffer_rows, BATCH_ROWS, random),
        held_out=held_out,
        n_rows=n_samples - len(held_out),
        most_epochs=epochs,
        random=random,
        threads=passes.resources.threads,
        report=partial(progress or _ignore_progress, "Training"),
    )
    in_feature_shape = partial(gaps.shaped, shape=source.layout.feature_shape)
    return Autoencoder(
        layers=trained.layers,
        spread=spread,
        held_out_error=float(np.mean(trained.held_out_errors * divisors**2)),
        epochs=trained.epochs,
        seed=seed,
        mean=in_feature_shape(moments.mean.value),
        scale=in_feature_shape(scale),
        fill=in_feature_shape(gaps.fill),
        n_samples=n_samples,
        layout=source.layout,
        feature_names=source.feature_names,
        annotations=source.annotations,
        ddof=fit_options.ddof,
        missing=fit_options.missing,
        absent_chunks=passes.absent_chunks,
    )


def _ignore_progress(label: str, done: int, total: int) -> None:
    pass


def _choose_held_rows(n_samples: int, n_features: int, random: np.random.Generator) -> Array:
    """Return the numbers of the rows to hold out, in order."""
    n_affordable = max(16, HELD_OUT_BYTES // (8 * n_features))  # some are needed, however wide they are
    count = min(MOST_HELD_OUT, int(HELD_OUT_SHARE * n_samples), n_affordable)
    return np.sort(random.choice(n_samples, count, replace=False))


def _fixed_bytes(n_features: int, inner_widths: list[int], n_held_out: int) -> int:
    """Return the memory for PyTorch, the network and the held-out rows."""
    widths = np.array([n_features, *inner_widths, n_features])
    parameter_bytes = PARAMETER_BYTES * int(widths[:-1] @ widths[1:])
    activation_bytes = ACTIVATION_BYTES * BATCH_ROWS * int(widths.sum())
    held_out_bytes = HELD_OUT_VALUE_BYTES * n_held_out * n_features
    return TORCH_BYTES + parameter_bytes + activation_bytes + held_out_bytes


def _plan(passes: Passes, fixed_bytes: int) -> tuple[Cost, int]:
    """Return the cost of reading, and the most rows that the budget leaves for the shuffling buffer."""
    n_features = passes.source.layout.n_features

    def cost_with(buffer_rows: int) -> Cost:
        buffer_bytes = 10 * buffer_rows * n_features  # it is float32, and there twice while it is joined
        return Cost(per_row=32 * n_features, per_thread=64 * n_features, shared=fixed_bytes + buffer_bytes)

    buffer_rows = passes.source.n_samples
    while buffer_rows > LEAST_BUFFER_ROWS and not passes.try_sizes(cost_with(buffer_rows)):
        buffer_rows = max(LEAST_BUFFER_ROWS, 3 * buffer_rows // 4)
    cost = cost_with(buffer_rows)
    passes.sizes(cost)  # this raises BudgetError if even the least buffer doesn't fit
    return cost, buffer_rows


def _survey(passes: Passes, cost: Cost, missing: str, held_rows: Array) -> tuple[Gaps, Moments, list[Array]]:
    """Run the first pass. Return how to mend gaps, the features' moments and the held-out rows in pieces."""
    gaps, survey = with_mask(
        passes,
        missing,
        lambda mask: (mask.gaps, passes.reduce("Measuring", cost, partial(_Survey, mask.gaps, held_rows))),
    )
    if survey and survey.moments:
        has_held_out = any(len(piece) for piece in survey.held_out)
        if survey.moments.mean.count >= LEAST_ROWS and has_held_out:
            return gaps, survey.moments, survey.held_out
    raise InputError(
        f"{passes.source.label} has too few rows to hold some out. It takes {LEAST_ROWS} or more."
    )


def _is_held(held_rows: Array, first_row: int, tile: Array, positions: Positions) -> Array:
    """Tell for each row at these positions of `tile` whether it is held out."""
    row_numbers = first_row + np.arange(len(tile))[positions]
    return np.isin(row_numbers, held_rows)


@dataclass
class _Survey:
    """The accumulator, and also the result, of the pass that finds the moments and the held-out rows."""

    gaps: Gaps
    held_rows: Array
    moments: Moments | None = None
    held_out: list[Array] = field(default_factory=list)

    def add(self, first_row: int, tile: Array) -> None:
        rows, positions = self.gaps.mend(first_row, tile)
        if not len(rows):
            return
        try:
            moments = measure(first_row, rows)
        except BadCellError as cell:
            raise self.gaps.locate(cell, first_row, positions) from None
        self.moments = self.moments.merge(moments) if self.moments else moments
        self.held_out.append(rows[_is_held(self.held_rows, first_row, tile, positions)])

    def finish(self) -> "_Survey | None":
        return self if self.moments else None

    def merge(self, other: "_Survey") -> "_Survey":
        assert self.moments
        assert other.moments
        return replace(
            self, moments=self.moments.merge(other.moments), held_out=self.held_out + other.held_out
        )


@dataclass(frozen=True)
class _Normaliser:
    """The step from the data's rows to those that the network sees."""

    gaps: Gaps
    held_rows: Array
    mean: Array
    divisors: Array

    def training_rows(self, first_row: int, tile: Array) -> Array:
        """Return the rows of `tile` that aren't held out, mended and normalised."""
        rows, positions = self.gaps.mend(first_row, tile)
        return self.normalise(rows[~_is_held(self.held_rows, first_row, tile, positions)])

    def normalise(self, rows: Array) -> Array:
        """Return `rows` centred and scaled, in float32."""
        return ((rows - self.mean) / self.divisors).astype(np.float32, order="C")
