"""Finding the features that are missing in every row, mostly without a pass of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from streampca.core.errors import GapError, InputError
from streampca.core.tiles import Array, Tile
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost, Geometry
from streampca.steps.gap_counts import NO_ROW, Census, PresentMean
from streampca.steps.gaps import Gaps, WrongGuessError

Result = TypeVar("Result")

LEAD_ROWS = 8


def around_gaps(passes: Passes, choice: str, run: Callable[[Gaps, bool], Result]) -> Result:
    """`run` with the right mask, and with whether some rows may be empty.

    A pass checks what it is told. So first assume no mask, then that of the first rows, and only then count.
    """
    n_samples, gaps = passes.source.n_samples, Gaps(choice)
    if passes.source.dtype.kind != "f" and choice != "mean":
        return run(gaps, False)
    if choice == "mean":
        start = partial(PresentMean.empty, passes.source.layout.n_features)
        means = passes.reduce("Averaging", gaps_cost(passes.geometry), start, passes.preparation(Gaps()))
        assert means is not None
        gaps = _masked(gaps, means.weights > 0)
        return run(replace(gaps, fill=gaps.compact(means.mean)), means.rows < n_samples)
    if choice == "error":
        with suppress(GapError):
            return run(gaps, False)
    lead = take_census(passes, Gaps(), min(n_samples, LEAD_ROWS))
    guess = replace(_masked(gaps, lead.gaps < lead.rows), is_guess=True)
    if lead.rows and (choice != "error" or (guess.present is not None and not _scattered(lead).any())):
        with suppress(GapError, WrongGuessError):
            return run(guess, lead.rows < min(n_samples, LEAD_ROWS))
    census = take_census(passes, Gaps())
    if choice == "error" and _scattered(census).any():
        raise _refusal(passes, Gaps(), census, _scattered(census))
    return run(_masked(gaps, census.gaps < census.rows), census.rows < n_samples)


@contextmanager
def counting_gaps(passes: Passes, gaps: Gaps) -> Iterator[None]:
    """For a pass that applies a model: on a gap, count them all."""
    try:
        yield
    except GapError:
        mask = Gaps(present=gaps.present)
        census = take_census(passes, mask)
        raise _refusal(passes, mask, census, census.gaps) from None


def gaps_cost(geometry: Geometry) -> Cost:
    vector = 8 * geometry.n_features
    return Cost(
        per_row=40 * geometry.row_entries, per_thread=8 * vector, per_result=2 * vector, takes_sparse=True
    )


def take_census(passes: Passes, mask: Gaps, rows: int | None = None) -> Census:
    start, cost = partial(_Counter, passes.source.layout.n_features, mask), gaps_cost(passes.geometry)
    census = (
        passes.reduce("Finding gaps", cost, start)
        if rows is None
        else passes.read_runs(cost, start, [(0, rows)])
    )
    assert census is not None
    return census


class _Counter:
    def __init__(self, n_features: int, mask: Gaps) -> None:
        self._features = None if mask.present is None else mask.features
        self._census = Census.empty(n_features if self._features is None else len(self._features))

    def add(self, first_row: int, tile: Tile) -> None:
        self._census.add(first_row, tile if self._features is None else tile[:, self._features])

    def finish(self) -> Census:
        return self._census


def _masked(gaps: Gaps, present: Array) -> Gaps:
    return gaps if present.all() else replace(gaps, present=present)


def _scattered(census: Census) -> Array:
    return np.where(census.gaps < census.rows, census.gaps, 0)


def _refusal(passes: Passes, mask: Gaps, census: Census, counts: Array) -> InputError:
    first = int(np.argmin(np.where(counts > 0, census.first_gaps, NO_ROW)))
    feature = first if mask.present is None else int(mask.features[first])
    place, markers = passes.describe_cell(int(census.first_gaps[first]), feature)
    return GapError(place, markers, int(counts.sum()), int(np.count_nonzero(counts)))
