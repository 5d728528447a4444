"""Few samples: solve the transpose, whose scatter is the samples × samples matrix. Exact, in two passes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array, Scratch, worst_cell
from streampca.passes.parts import Accumulator
from streampca.passes.planner import Cost, Geometry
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
    inner: OnePass

    name = "gram"

    @property
    def description(self) -> str:
        return f"gram, by {self.inner.description}"

    def passes(self, geometry: Geometry) -> int:
        return 2

    def costs(self, fit_options: FitOptions, geometry: Geometry) -> list[Cost]:
        n_samples = geometry.n_samples
        (cost,) = self.inner.costs(
            _transposed(fit_options, n_samples, geometry.n_features), geometry.turned()
        )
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
        fit_options, geometry = problem.fit_options, problem.passes.geometry
        n_samples, n_features = problem.n_samples, problem.n_features
        transposed = _transposed(fit_options, n_samples, n_features)
        start = partial(_Transposer, self.inner.start(transposed, n_features, n_samples), fit_options)
        summary = problem.reduce("Fitting", self.costs(fit_options, geometry)[0], start)
        problem.tried.add(Gram(self.inner.as_run(summary.inner)))
        with problem.solving():
            left = self.inner.solve(summary.inner, transposed)
        if left is None:
            return None
        moments = Moments.from_rows(n_samples, problem.total_weight, summary.moments.assemble())
        del summary
        vectors = find_loadings(problem, moments, left.values, left.vectors, self.inner.single)
        count = len(left.values) if fit_options.share else fit_options.most_components(n_samples, n_features)
        values = np.pad(left.values, (0, count - len(left.values)))
        return Spectrum(
            moments.mean,
            fit_options.scaling.scale(moments.squares, moments.mean.weight),
            values,
            vectors,
            left.total,
        )


def _transposed(fit_options: FitOptions, n_samples: int, n_features: int) -> FitOptions:
    """Tiles arrive centred and scaled. Centring leaves n − 1 directions, so the last needs no solving."""
    wanted: Any = fit_options.n_components
    if (fit_options.share or 1) == 1:
        wanted = min(fit_options.most_components(n_samples, n_features), n_samples - fit_options.center)
    return replace(fit_options, n_components=wanted, center=False, standardize=False, weights=None)


@dataclass(frozen=True)
class _Summary:
    inner: Any
    moments: Columns

    def merge(self, other: "_Summary") -> "_Summary":
        return _Summary(self.inner.merge(other.inner), self.moments.merge(other.moments))


class _Transposer:
    def __init__(self, start: Any, fit_options: FitOptions) -> None:
        self._inner: Accumulator[Any] = start()
        self._fit_options, self._scratch = fit_options, Scratch()
        self._pieces: list[tuple[Array, Array]] = []

    def add(self, features: Array, tile: Array, weights: Array | None = None) -> None:
        rows = self._scratch.take((tile.shape[1], tile.shape[0]), np.float64)
        moments = measure(0, tile, weights, rows)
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
