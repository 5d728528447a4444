"""What the solvers share that read every row once, into a features × features summary."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from streampca.passes.geometry import Geometry
from streampca.passes.parts import Accumulator
from streampca.solvers.base import Solver
from streampca.solvers.options import FitOptions
from streampca.solvers.problem import Problem
from streampca.solvers.spectrum import Spectrum
from streampca.solvers.timing import square_time


class OnePass(Solver):
    """A solver that accumulates a summary of the rows, and then solves that in memory."""

    single: bool  # whether it tries float32 products

    def passes(self, geometry: Geometry) -> int:
        return 1

    def time(self, fit_options: FitOptions, geometry: Geometry) -> float:
        return square_time(geometry, geometry.n_features)

    @abstractmethod
    def start(
        self, fit_options: FitOptions, n_samples: int, n_features: int
    ) -> Callable[[], Accumulator[Any]]:
        """Return what makes the accumulator of one part."""

    @abstractmethod
    def solve(self, summary: Any, fit_options: FitOptions, /) -> Spectrum | None:
        """Return the summary's spectrum, or None where it can't be shown to be within the tolerance."""

    def as_run(self, summary: Any, /) -> "OnePass":
        """Return the solver that gives this very summary, so that its pass is not repeated."""
        return self

    def run(self, problem: Problem) -> Spectrum | None:
        fit_options = problem.fit_options
        geometry = problem.passes.geometry
        start = self.start(fit_options, geometry.n_samples, problem.n_features)
        cost = self.costs(fit_options, geometry)[0]
        summary = problem.reduce("Fitting", cost, start)
        problem.check_count(summary.mean.count, summary.mean.weight)
        problem.tried.add(self.as_run(summary))
        with problem.solving():
            return self.solve(summary, fit_options)
