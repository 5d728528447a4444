"""From a source to a trained autoencoder: measuring the rows, holding some out, and training."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import BadCellError, InputError
from streampca.core.tiles import Array
from streampca.core.units import MIB
from streampca.models.autoencoder import Autoencoder
from streampca.passes.masks import with_mask
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.solvers.options import FitOptions
from streampca.stats.moments import Moments, measure
from streampca.steps.gaps import Gaps
from streampca.training.layers import BATCH_ROWS, train
from streampca.training.shuffling import shuffled_batches

TORCH_BYTES = 320 * MIB  # its CPU build
# A weight, its gradient and Adam's two averages, and the best so far in float64, twice.
PARAMETER_BYTES = 40
HELD_OUT_SHARE, MOST_HELD_OUT, HELD_OUT_BYTES = 0.1, 5000, 32 * MIB
LEAST_ROWS, LEAST_BUFFER_ROWS = 20, 4 * BATCH_ROWS


def train_autoencoder(
    passes: Passes, fit_options: FitOptions, inner: list[int], epochs: float, seed: int, progress: Any
) -> Autoencoder:
    source, random = passes.source, np.random.default_rng(seed)
    n_samples, n_features = source.n_samples, source.layout.n_features
    count = min(MOST_HELD_OUT, int(HELD_OUT_SHARE * n_samples), max(16, HELD_OUT_BYTES // (8 * n_features)))
    held = np.sort(random.choice(n_samples, count, replace=False))
    widths = np.array([n_features, *inner, n_features])
    fixed = (
        TORCH_BYTES + PARAMETER_BYTES * int(widths[:-1] @ widths[1:]) + 16 * BATCH_ROWS * int(widths.sum())
    )
    cost, buffer_rows = _plan(passes, fixed + 20 * count * n_features)
    gaps, look = with_mask(
        passes,
        fit_options.missing,
        lambda mask: (mask.gaps, passes.reduce("Measuring", cost, partial(_Look, mask.gaps, held))),
    )
    if not (look and look.moments and look.moments.mean.count >= LEAST_ROWS and any(map(len, look.held_out))):
        raise InputError(f"{source.label} has too few rows to hold some out. It takes {LEAST_ROWS} or more.")
    mean, squares = look.moments.mean, look.moments.squares
    fit_options.check_shape(source.label, max(mean.count, len(squares)), len(squares))
    scale = fit_options.scaling.scale(squares, mean.count)
    spread = math.sqrt(np.mean(squares / (1 if scale is None else scale**2)) / mean.count) or 1
    prepare = _Prepare(gaps, held, mean.value, spread * (np.ones(len(squares)) if scale is None else scale))
    held_out = prepare.normalise(np.concatenate(look.held_out))
    del look
    trained = train(
        [len(squares), *inner, len(squares)],
        shuffled_batches(passes, cost, prepare.keep, buffer_rows, BATCH_ROWS, random),
        held_out,
        mean.count - len(held_out),
        epochs,
        random,
        passes.resources.threads,
        partial(progress or (lambda *_: None), "Training"),
    )
    spread_out = partial(gaps.shaped, shape=source.layout.feature_shape)
    return Autoencoder(
        layers=trained.layers,
        spread=spread,
        held_out_error=float(np.mean(trained.held_out_errors * prepare.divisors**2)),
        epochs=trained.epochs,
        seed=seed,
        mean=spread_out(mean.value),
        scale=spread_out(scale),
        fill=spread_out(gaps.fill),
        n_samples=mean.count,
        layout=source.layout,
        feature_names=source.feature_names,
        annotations=source.annotations,
        ddof=fit_options.ddof,
        missing=fit_options.missing,
        absent_chunks=passes.absent_chunks,
    )


def _plan(passes: Passes, fixed: int) -> tuple[Cost, int]:
    """The cost of reading, and the most rows for a buffer, which is there twice while it is joined."""
    n_features, rows = passes.source.layout.n_features, passes.source.n_samples

    def cost() -> Cost:
        return Cost(
            per_row=32 * n_features, per_thread=64 * n_features, shared=fixed + 10 * rows * n_features
        )

    while rows > LEAST_BUFFER_ROWS and not passes.try_sizes(cost()):
        rows = max(LEAST_BUFFER_ROWS, 3 * rows // 4)
    passes.sizes(cost())
    return cost(), rows


@dataclass
class _Look:
    """The features' moments, and the rows that are held out. It is its own accumulator."""

    gaps: Gaps
    held: Array
    moments: Moments | None = None
    held_out: list[Array] = field(default_factory=list)

    def add(self, first_row: int, tile: Array) -> None:
        rows, positions = self.gaps.mend(first_row, tile)
        if len(rows):
            try:
                moments = measure(first_row, rows)
            except BadCellError as cell:
                raise self.gaps.locate(cell, first_row, positions) from None
            self.moments = self.moments.merge(moments) if self.moments else moments
            self.held_out.append(rows[np.isin(first_row + np.arange(len(tile))[positions], self.held)])

    def finish(self) -> "_Look | None":
        return self if self.moments else None

    def merge(self, other: "_Look") -> "_Look":
        assert self.moments and other.moments  # noqa: PT018
        return replace(
            self, moments=self.moments.merge(other.moments), held_out=self.held_out + other.held_out
        )


@dataclass(frozen=True)
class _Prepare:
    gaps: Gaps
    held: Array
    mean: Array
    divisors: Array

    def keep(self, first_row: int, tile: Array) -> Array:
        rows, positions = self.gaps.mend(first_row, tile)
        return self.normalise(rows[~np.isin(first_row + np.arange(len(tile))[positions], self.held)])

    def normalise(self, rows: Array) -> Array:
        return ((rows - self.mean) / self.divisors).astype(np.float32, order="C")
