"""Telling rows by their scores, for codes that recorded no digest of them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.resources import WorkDirs
from streampca.core.tiles import Array, Scratch, Tile
from streampca.core.tuning import tuning
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.models.base import BaseModel
from streampca.models.costs import model_cost
from streampca.models.projection import Encoder
from streampca.passes.options import RunOptions, open_passes
from streampca.readers.opening import open_path
from streampca.stores.codes import Codes
from streampca.stores.segments import Segment

# Scores of equal rows differ by less than this share of the row's length, even in float32.
ROUNDING = 1e-4


def recognise(
    codes: Codes,
    model: BaseModel,
    work_dirs: WorkDirs,
    run_options: RunOptions,
    source: Source,
    segments: list[Segment],
) -> list[Segment]:
    """Return the segments whose stored scores equal those of the source's first rows."""
    runs = {number: (segment.position or 0, segment.stop) for number, segment in enumerate(segments)}
    encoder = model.encoder(source.dtype, source.is_sparse)
    scores = open_path(codes.path, "scores")

    # The comparison needs room for temporary arrays, and for reading chunks of the stored scores.
    cost = model_cost(model, [encoder], 20 * model.n_features + 64 * model.n_components)
    cost = replace(cost, per_thread=cost.per_thread + 4 * tuning().store_chunk_bytes)
    with open_passes(source, work_dirs, run_options) as passes:
        found = passes.reduce("Comparing", cost, partial(_Comparer, encoder, scores, runs))
    return [segments[number] for number in found.matches] if found else []


@dataclass(frozen=True)
class _Matches:
    """The numbers of the segments that agree with all rows so far."""

    matches: list[int]

    def merge(self, other: "_Matches") -> "_Matches":
        return _Matches([number for number in self.matches if number in other.matches])


class _Comparer:
    """Encodes tiles, and drops each run of stored scores that differs from them."""

    def __init__(self, encoder: Encoder, scores: StoredArray, runs: dict[int, tuple[int, int]]) -> None:
        self._encoder = encoder
        self._scores = scores
        self._runs = dict(runs)  # each segment's first row in the codes and its length, by its number
        self._scratch = Scratch()

    def add(self, first_row: int, tile: Tile) -> None:
        found = self._encoder.apply(first_row, tile, self._scratch)
        with self._scores.open() as read:
            for number, (position, length) in list(self._runs.items()):
                count = min(len(found), length - first_row)
                if count <= 0:
                    continue
                start = position + first_row
                stored, _ = read((slice(start, start + count), slice(0, found.shape[1])))
                if not _agree(found[:count], stored):
                    del self._runs[number]

    def finish(self) -> _Matches:
        return _Matches(list(self._runs))


def _agree(found: Array, stored: Array) -> bool:
    """Tell whether two blocks of scores differ only by rounding."""
    allowed = ROUNDING * np.linalg.norm(np.nan_to_num(stored), axis=1, keepdims=True)
    # A row near the mean has tiny scores, so each row also gets a share of the average allowance.
    is_close = np.abs(found - stored) <= allowed + allowed.mean() / 10
    are_both_missing = np.isnan(stored) & np.isnan(found)
    return bool((is_close | are_both_missing).all())
