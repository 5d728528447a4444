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
    """A fit to be made: one data set's passes, the options, and the preparation of its tiles."""

    passes: Passes
    fit_options: FitOptions
    preparation: Preparation
    tried: set[object] = field(default_factory=set)  # the solvers whose work has been done

    @property
    def n_samples(self) -> int:
        """Return the number of samples as far as is known: a pass over rows drops some as it goes."""
        rows = self.preparation.gaps.complete_rows
        return self.passes.source.n_samples if rows is None else len(rows)

    @property
    def n_features(self) -> int:
        """Return the number of features that aren't masked."""
        gaps = self.preparation.gaps
        return self.passes.source.layout.n_features if gaps.present is None else len(gaps.features)

    @property
    def total_weight(self) -> float:
        """Return the sum of the samples' weights, for a pass over columns."""
        weights = self.preparation.column_weights
        return self.n_samples if weights is None else float(weights.sum())

    @property
    def most_components(self) -> int:
        return self.fit_options.most_components(self.n_samples, self.n_features)

    def reduce(self, label: str, cost: Cost, start: Callable[[], Accumulator[Any]]) -> Any:
        """Run a pass over the prepared tiles, and return its result. Refuse data that leave no rows."""
        summary = self.passes.reduce(label, cost, start, self.preparation)
        if summary is None:
            self.check_count(0)
        return summary

    def with_mask_confirmed(self) -> "Problem":
        """Return the problem for later passes, once a whole pass has found no value under a guessed mask."""
        gaps = replace(self.preparation.gaps, is_guess=False)
        return replace(self, preparation=replace(self.preparation, gaps=gaps))

    def check_count(self, count: int, weight: float = math.inf) -> None:
        """Refuse a fit on too few rows, or on too little weight, once what is missing is left out."""
        label = f"{self.passes.source.label} (without what is missing)"
        self.fit_options.check_shape(label, count, self.n_features)
        self.fit_options.check_weight(weight)

    @contextmanager
    def solving(self) -> Iterator[None]:
        """Set up for arithmetic between passes, which may use every thread and checks for overflow."""
        with (
            blas_threads(self.passes.resources.threads),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            yield
