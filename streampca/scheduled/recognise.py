"""Telling rows by their scores, for codes that recorded no digest of them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.resources import WorkDirs
from streampca.core.tiles import Scratch, Tile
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
    """The `shards` whose stored scores `source` starts with."""
    runs = {number: (segment.position or 0, segment.stop) for number, segment in enumerate(segments)}
    encoder, scores = model.encoder(source.dtype, source.is_sparse), open_path(codes.path, "scores")
    cost = model_cost(model, [encoder], 20 * model.n_features + 64 * model.n_components)
    cost = replace(cost, per_thread=cost.per_thread + 4 * tuning().store_chunk_bytes)
    with open_passes(source, work_dirs, run_options) as passes:
        found = passes.reduce("Comparing", cost, partial(_Comparer, encoder, scores, runs))
    return [segments[number] for number in found.matches] if found else []


@dataclass(frozen=True)
class _Matches:
    matches: list[int]

    def merge(self, other: "_Matches") -> "_Matches":
        return _Matches([number for number in self.matches if number in other.matches])


class _Comparer:
    def __init__(self, encoder: Encoder, scores: StoredArray, runs: dict[int, tuple[int, int]]) -> None:
        self._encoder, self._scores, self._runs, self._scratch = encoder, scores, dict(runs), Scratch()

    def add(self, first_row: int, tile: Tile) -> None:
        found = self._encoder.apply(first_row, tile, self._scratch)
        with self._scores.open() as read:
            for number, (position, length) in list(self._runs.items()):
                if (count := min(len(found), length - first_row)) > 0:
                    start = position + first_row
                    stored, _ = read((slice(start, start + count), slice(0, found.shape[1])))
                    allowed = ROUNDING * np.linalg.norm(np.nan_to_num(stored), axis=1, keepdims=True)
                    is_close = np.abs(found[:count] - stored) <= allowed + allowed.mean() / 10
                    if not (is_close | np.isnan(stored) & np.isnan(found[:count])).all():
                        del self._runs[number]

    def finish(self) -> _Matches:
        return _Matches(list(self._runs))
