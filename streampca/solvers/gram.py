"""Few samples: solve the transpose, whose scatter is the samples × samples matrix. Exact, in two passes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array, Scratch, worst_cell
from streampca.passes.geometry import Geometry
from streampca.passes.parts import Accumulator
from streampca.passes.planner import Cost
from streampca.solvers.base import Solver
from streampca.solvers.loadings import FEATURE_BYTES, find_loadings, loadings_cost
from streampca.solvers.one_pass import OnePass
from streampca.solvers.options import FitOptions
from streampca.solvers.problem import Problem
from streampca.solvers.spectrum import Spectrum
from streampca.solvers.timing import TRANSPOSE_VALUE, pieces_time, square_time
from streampca.stats.moments import Columns, Moments, measure


@dataclass(frozen=True)
class Gram(Solver):
    """Runs a one-pass solver on the transposed data, then projects the data to get the components."""

    inner: OnePass

    name = "gram"

    @property
    def description(self) -> str:
        return f"gram, by {self.inner.description}"

    def passes(self, geometry: Geometry) -> int:
        return 2

    def costs(self, fit_options: FitOptions, geometry: Geometry) -> list[Cost]:
        n_samples = geometry.n_samples
        transposed = _transposed(fit_options, n_samples, geometry.n_features)
        (cost,) = self.inner.costs(transposed, geometry.turned())
        first = replace(
            cost,
            per_row=cost.per_row + 8 * n_samples,
            per_thread=cost.per_thread + 512 * n_samples,
            shared=FEATURE_BYTES * geometry.n_features,
            by_columns=True,
        )
        # How many components a share takes is known only after the first pass.
        count = 1 if fit_options.share else fit_options.most_components(n_samples, geometry.n_features)
        return [first, loadings_cost(geometry, count)]

    def time(self, fit_options: FitOptions, geometry: Geometry) -> float:
        transposing = geometry.n_samples * geometry.n_features * TRANSPOSE_VALUE
        return square_time(geometry, geometry.n_samples) + transposing + 2 * pieces_time(geometry)

    def run(self, problem: Problem) -> Spectrum | None:
        fit_options = problem.fit_options
        n_samples = problem.n_samples
        n_features = problem.n_features

        transposed = _transposed(fit_options, n_samples, n_features)
        start_inner = self.inner.start(transposed, n_samples=n_features, n_features=n_samples)
        cost = self.costs(fit_options, problem.passes.geometry)[0]
        summary = problem.reduce("Fitting", cost, partial(_Transposer, start_inner, fit_options))
        problem.tried.add(Gram(self.inner.as_run(summary.inner)))
        with problem.solving():
            left = self.inner.solve(summary.inner, transposed)  # its vectors are the left singular vectors
        if left is None:
            return None
        moments = Moments.from_rows(n_samples, problem.total_weight, summary.moments.assemble())
        del summary

        vectors = find_loadings(problem, moments, left.values, left.vectors, self.inner.single)
        count = len(left.values) if fit_options.share else fit_options.most_components(n_samples, n_features)
        values = np.pad(left.values, (0, count - len(left.values)))
        scale = fit_options.scaling.scale(moments.squares, moments.mean.weight)
        return Spectrum(moments.mean, scale, values, vectors, left.total)


def _transposed(fit_options: FitOptions, n_samples: int, n_features: int) -> FitOptions:
    """Return the options for the inner solver, whose tiles arrive centred and scaled."""
    wanted = fit_options.n_components
    if fit_options.share in (None, 1):
        # Centring leaves n − 1 directions, so the last needs no solving.
        n_directions = n_samples - 1 if fit_options.center else n_samples
        wanted = min(fit_options.most_components(n_samples, n_features), n_directions)
    return replace(fit_options, n_components=wanted, center=False, standardize=False, weights=None)


@dataclass(frozen=True)
class _Summary:
    """The inner solver's summary of some columns, with the moments of those columns."""

    inner: Any
    moments: Columns

    def merge(self, other: "_Summary") -> "_Summary":
        return _Summary(self.inner.merge(other.inner), self.moments.merge(other.moments))


class _Transposer:
    """Centres and scales tiles of columns, and feeds them as rows to the inner solver's accumulator."""

    def __init__(self, start: Callable[[], Accumulator[Any]], fit_options: FitOptions) -> None:
        self._inner = start()
        self._fit_options = fit_options
        self._scratch = Scratch()
        self._pieces: list[tuple[Array, Array]] = []

    def add(self, features: Array, tile: Array, weights: Array | None = None) -> None:
        rows = self._scratch.take((tile.shape[1], tile.shape[0]), np.float64)
        moments = measure(0, tile, weights, centred=rows)
        self._pieces.append((features, moments.as_rows()))
        if not self._fit_options.center:
            rows += moments.mean.value[:, None]
        if self._fit_options.standardize or self._fit_options.weights is not None:
            rows *= self._fit_options.scaling.multipliers(moments, features)[:, None]
        if weights is not None:
            rows *= np.sqrt(weights)
        if not self._fit_options.center and not np.isfinite(np.vdot(rows, rows)):
            raise worst_cell(0, tile)
        self._inner.add(int(features[0]), rows)

    def finish(self) -> _Summary | None:
        return _Summary(self._inner.finish(), Columns(tuple(self._pieces))) if self._pieces else None
