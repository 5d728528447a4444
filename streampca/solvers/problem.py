"""What a solver is asked."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streampca.core.blas import blas_threads
from streampca.passes.parts import Accumulator
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.solvers.options import FitOptions
from streampca.steps.preparation import Preparation


@dataclass(frozen=True)
class Problem:
    """A request on one data set."""

    passes: Passes
    fit_options: FitOptions
    preparation: Preparation
    tried: set[Any] = field(default_factory=set)  # the solvers whose work has been done

    @property
    def n_samples(self) -> int:
        """As far as is known: a pass over rows drops incomplete ones as it goes."""
        rows = self.preparation.gaps.complete_rows
        return self.passes.source.n_samples if rows is None else len(rows)

    @property
    def n_features(self) -> int:
        """Without the masked ones."""
        gaps = self.preparation.gaps
        return self.passes.source.layout.n_features if gaps.present is None else len(gaps.features)

    @property
    def total_weight(self) -> float:
        """For a pass over columns."""
        weights = self.preparation.column_weights
        return self.n_samples if weights is None else float(weights.sum())

    @property
    def most_components(self) -> int:
        return self.fit_options.most_components(self.n_samples, self.n_features)

    def reduce(self, label: str, cost: Cost, start: Callable[[], Accumulator[Any]]) -> Any:
        if (summary := self.passes.reduce(label, cost, start, self.preparation)) is None:
            self.check_count(0)
        return summary

    def with_mask_confirmed(self) -> "Problem":
        """Return the problem for later passes, once a whole pass has found no value under a guessed mask."""
        gaps = replace(self.preparation.gaps, is_guess=False)
        return replace(self, preparation=replace(self.preparation, gaps=gaps))

    def check_count(self, count: int, weight: float = math.inf) -> None:
        label = f"{self.passes.source.label} (without what is missing)"
        self.fit_options.check_shape(label, count, self.n_features)
        self.fit_options.check_weight(weight)

    @contextmanager
    def solving(self) -> Iterator[None]:
        """For arithmetic between passes, which may use every thread, and checks for overflow itself."""
        with (
            blas_threads(self.passes.resources.threads),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            yield
