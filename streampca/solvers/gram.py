"""Few samples: solve the transpose, whose scatter is the samples × samples matrix. Exact, in two passes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.blocks import Array, Scratch, worst_cell
from streampca.passes.parts import Accumulator
from streampca.planner import Cost, Geometry
from streampca.solvers.loadings import FEATURE_BYTES, find_loadings, loadings_cost
from streampca.solvers.one_pass import OnePass
from streampca.solvers.spectrum import Problem, Request, Spectrum
from streampca.summaries.moments import Columns, Moments, measure


@dataclass(frozen=True)
class Gram:
    inner: OnePass

    name = "gram"

    @property
    def description(self) -> str:
        return f"gram, by {self.inner.description}"

    def passes(self, geometry: Geometry) -> int:
        return 2

    def costs(self, request: Request, geometry: Geometry) -> list[Cost]:
        n_samples = geometry.n_samples
        (cost,) = self.inner.costs(_transposed(request, n_samples, geometry.n_features), geometry.turned())
        first = replace(
            cost,
            per_row=cost.per_row + 8 * n_samples,
            per_thread=cost.per_thread + 512 * n_samples,
            shared=FEATURE_BYTES * geometry.n_features,
            by_columns=True,
        )
        # How many components a share takes is known only after the first pass.
        count = 1 if request.share else request.most_components(n_samples, geometry.n_features)
        return [first, loadings_cost(geometry, count)]

    def run(self, problem: Problem) -> Spectrum | None:
        request, geometry = problem.request, problem.passes.geometry
        n_samples, n_features = problem.n_samples, problem.n_features
        transposed = _transposed(request, n_samples, n_features)
        start = partial(_Transposer, self.inner.start(transposed, n_features, n_samples), request)
        summary = problem.reduce("Fitting", self.costs(request, geometry)[0], start)
        problem.tried.add(Gram(self.inner.as_run(summary.inner)))
        with problem.solving():
            left = self.inner.solve(summary.inner, transposed)
        if left is None:
            return None
        moments = Moments.from_rows(n_samples, problem.total_weight, summary.moments.assemble())
        del summary
        vectors = find_loadings(problem, moments, left.values, left.vectors, self.inner.single)
        count = len(left.values) if request.share else request.most_components(n_samples, n_features)
        values = np.pad(left.values, (0, count - len(left.values)))
        return Spectrum(
            moments.mean, request.scale(moments.squares, moments.mean.weight), values, vectors, left.total
        )


def _transposed(request: Request, n_samples: int, n_features: int) -> Request:
    """Tiles arrive centred and scaled. Centring leaves n − 1 directions, so the last needs no solving."""
    wanted: Any = request.n_components
    if (request.share or 1) == 1:
        wanted = min(request.most_components(n_samples, n_features), n_samples - request.center)
    return replace(request, n_components=wanted, center=False, standardize=False, weights=None)


@dataclass(frozen=True)
class _Summary:
    inner: Any
    moments: Columns

    def merge(self, other: "_Summary") -> "_Summary":
        return _Summary(self.inner.merge(other.inner), self.moments.merge(other.moments))


class _Transposer:
    def __init__(self, start: Any, request: Request) -> None:
        self._inner: Accumulator[Any] = start()
        self._request, self._scratch = request, Scratch()
        self._pieces: list[tuple[Array, Array]] = []

    def add(self, features: Array, tile: Array, weights: Array | None = None) -> None:
        rows = self._scratch.take((tile.shape[1], tile.shape[0]), np.float64)
        moments = measure(0, tile, weights, rows)
        self._pieces.append((features, moments.as_rows()))
        if not self._request.center:
            rows += moments.mean.value[:, None]
        if self._request.standardize or self._request.weights is not None:
            rows *= self._request.multipliers(moments, features)[:, None]
        if weights is not None:
            rows *= np.sqrt(weights)
        if not self._request.center and not np.isfinite(np.vdot(rows, rows)):
            raise worst_cell(0, tile)
        self._inner.add(int(features[0]), rows)

    def finish(self) -> _Summary | None:
        return _Summary(self._inner.finish(), Columns(tuple(self._pieces))) if self._pieces else None
