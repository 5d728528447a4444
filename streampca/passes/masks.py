"""Finding the features that are missing in every row, mostly without a pass of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from streampca.core.errors import GapError, InputError
from streampca.core.tiles import Array, Tile
from streampca.passes.geometry import Geometry
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.steps.gap_counts import NO_ROW, Census, PresentMean
from streampca.steps.gaps import Gaps, WrongGuessError

Result = TypeVar("Result")

LEAD_ROWS = 8  # the mask is first guessed from so many rows


@dataclass(frozen=True)
class Mask:
    """What a job takes to be missing."""

    gaps: Gaps
    has_empty_rows: bool = False
    is_certain: bool = True  # or else a pass may meet a value that disproves it


def with_mask(passes: Passes, choice: str, run: Callable[[Mask], Result]) -> Result:
    """Call `run` with each of `likely_masks` until the data don't disprove one, and return its result.

    A pass checks the mask that it is given, and is cancelled by the first value against it.
    `choice` is the value of --missing.
    """
    for mask in likely_masks(passes, choice):
        if mask.is_certain:
            break
        with suppress(GapError, WrongGuessError):
            return run(mask)
    return run(mask)


def likely_masks(passes: Passes, choice: str) -> Iterator[Mask]:
    """Yield masks from the cheapest to find to a certain one, which may take a pass of its own."""
    if choice == "mean":
        yield _mask_with_means(passes)
        return
    gaps = Gaps(choice)
    if passes.source.dtype.kind != "f":
        yield Mask(gaps)
        return
    if choice == "error":
        yield Mask(gaps, is_certain=False)
    guess = _mask_of_first_rows(passes, gaps)
    if guess:
        yield guess
    yield _mask_of_all_rows(passes, gaps)


def _mask_with_means(passes: Passes) -> Mask:
    """Return the mask that fills gaps with their features' means, which takes a pass to find."""
    start = partial(PresentMean.empty, passes.source.layout.n_features)
    means = passes.reduce("Averaging", gaps_cost(passes.geometry), start, passes.preparation(Gaps()))
    assert means is not None
    gaps = _masked(Gaps("mean"), means.weights > 0)
    filling = replace(gaps, fill=gaps.compact(means.mean))
    return Mask(filling, has_empty_rows=means.rows < passes.source.n_samples)


def _mask_of_first_rows(passes: Passes, gaps: Gaps) -> Mask | None:
    """Guess that the features which the first rows lack are masked. Return None if that is no new guess."""
    count = min(passes.source.n_samples, LEAD_ROWS)
    lead = take_census(passes, Gaps(), count)
    guess = replace(_masked(gaps, lead.gaps < lead.rows), is_guess=True)
    if not lead.rows:
        return None
    if gaps.choice == "error" and (guess.present is None or _scattered(lead).any()):
        return None
    return Mask(guess, has_empty_rows=lead.rows < count, is_certain=False)


def _mask_of_all_rows(passes: Passes, gaps: Gaps) -> Mask:
    """Return the certain mask, from a pass that counts the gaps. Raise GapError if some aren't allowed."""
    census = take_census(passes, Gaps())
    if gaps.choice == "error" and _scattered(census).any():
        raise _refusal(passes, Gaps(), census, _scattered(census))
    masked = _masked(gaps, census.gaps < census.rows)
    return Mask(masked, has_empty_rows=census.rows < passes.source.n_samples)


@contextmanager
def counting_gaps(passes: Passes, gaps: Gaps) -> Iterator[None]:
    """Wrap a pass that applies a model. If it meets a gap, raise an error that counts all the gaps."""
    try:
        yield
    except GapError:
        mask = Gaps(present=gaps.present)
        census = take_census(passes, mask)
        raise _refusal(passes, mask, census, census.gaps) from None


def gaps_cost(geometry: Geometry) -> Cost:
    """Return the cost of a pass that counts gaps or averages around them."""
    vector_bytes = 8 * geometry.n_features
    return Cost(
        per_row=40 * geometry.row_entries,  # room for five float64 copies of a tile
        per_thread=8 * vector_bytes,
        per_result=2 * vector_bytes,
        takes_sparse=True,
    )


def take_census(passes: Passes, mask: Gaps, rows: int | None = None) -> Census:
    """Count the gaps of the unmasked features, in all rows or only in the first `rows`."""
    start = partial(_Counter, passes.source.layout.n_features, mask)
    cost = gaps_cost(passes.geometry)
    if rows is None:
        census = passes.reduce("Finding gaps", cost, start)
    else:
        census = passes.read_runs(cost, start, [(0, rows)])
    assert census is not None
    return census


class _Counter:
    """Accumulates a Census of the unmasked features."""

    def __init__(self, n_features: int, mask: Gaps) -> None:
        self._features = None if mask.present is None else mask.features
        self._census = Census.empty(n_features if self._features is None else len(self._features))

    def add(self, first_row: int, tile: Tile) -> None:
        self._census.add(first_row, tile if self._features is None else tile[:, self._features])

    def finish(self) -> Census:
        return self._census


def _masked(gaps: Gaps, present: Array) -> Gaps:
    """Return `gaps` with the features masked that are not `present`, if there are any."""
    return gaps if present.all() else replace(gaps, present=present)


def _scattered(census: Census) -> Array:
    """Return each feature's number of gaps, or 0 for a feature that is missing in every row."""
    return np.where(census.gaps < census.rows, census.gaps, 0)


def _refusal(passes: Passes, mask: Gaps, census: Census, counts: Array) -> InputError:
    """Return the error that names the first of the gaps in `counts`, and says how many there are."""
    first = int(np.argmin(np.where(counts > 0, census.first_gaps, NO_ROW)))
    feature = first if mask.present is None else int(mask.features[first])
    place, markers = passes.describe_cell(int(census.first_gaps[first]), feature)
    return GapError(place, markers, count=int(counts.sum()), features=int(np.count_nonzero(counts)))
