"""What every solver offers to the chooser."""

from abc import ABC, abstractmethod

from streampca.passes.geometry import Geometry
from streampca.passes.planner import Cost
from streampca.solvers.options import FitOptions
from streampca.solvers.problem import Problem
from streampca.solvers.spectrum import Spectrum


class Solver(ABC):
    """One way to find leading eigenpairs. It is a frozen value."""

    name: str  # as in --solver
    is_iterative = False  # then its time is only a guess, and an exact solver stands by

    @property
    @abstractmethod
    def description(self) -> str:
        """Return how `plan` and the log name it."""

    @abstractmethod
    def passes(self, geometry: Geometry) -> int:
        """Return how often it expects to read the data."""

    @abstractmethod
    def costs(self, fit_options: FitOptions, geometry: Geometry) -> list[Cost]:
        """Return the memory of each kind of pass that it runs."""

    @abstractmethod
    def time(self, fit_options: FitOptions, geometry: Geometry) -> float:
        """Return its expected time, in the units of `timing.py`."""

    @abstractmethod
    def run(self, problem: Problem) -> Spectrum | None:
        """Return a spectrum within the tolerance, or None to hand over to the next solver."""

    def giving_up_after(self, time: float, geometry: Geometry) -> "Solver":
        """Return a solver that hands over once it foresees taking longer than `time`."""
        return self
