"""What the jobs that apply a model share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from streampca.blocks import Scratch, Tile
from streampca.files import Location, Place, locate
from streampca.jobs.options import as_before, take_wanted
from streampca.model import Model
from streampca.passes import Passes
from streampca.passes.masks import counting_gaps
from streampca.planner import Cost
from streampca.projection import Decoder, Encoder
from streampca.readers import list_inputs, open_inputs
from streampca.readers.wanted import Wanted
from streampca.source import Source
from streampca.stacking import stack
from streampca.stored import StoredArray
from streampca.stores.arrays import Leftovers, RowWriter, Target
from streampca.stores.models import load
from streampca.summaries.digests import Digests, Hasher

TILE_ROWS = 256  # enough to pay for packing the weights
WIDE_TILE_ROWS = 32  # where they no longer fit in cache

ModelLike = Model | Location


@dataclass(frozen=True)
class Written:
    """The array that `encode` or `decode` wrote."""

    path: Place  # of the store
    array: str
    shape: tuple[int, ...]
    dtype: str
    model_id: str
    absent_chunks: int
    rows: int  # that this run added


def open_model(model: ModelLike) -> tuple[Model, list[Place]]:
    """With the path that it comes from, if any."""
    return (model, []) if isinstance(model, Model) else (load(model), [locate(model).absolute()])


def wanted_for(model: Model, options: Any) -> Wanted:
    """Removes the options for reading from `options`."""
    return as_before(take_wanted(options), model.layout, model.feature_names, model.annotations)


def open_source_for(model: Model, inputs: Any, wanted: Wanted) -> Source:
    return stack_for(model, wanted, open_inputs(list_inputs(inputs), wanted))


def stack_for(model: Model, wanted: Wanted, arrays: list[StoredArray]) -> Source:
    """Checked against the model, and with their features in its order."""
    source = stack(arrays, wanted.axis, model.feature_names)
    model.check_input(source.arrays[0], source.layout)
    return source


def model_cost(model: Model, steps: list[Encoder | Decoder], per_row: int, chunk_bytes: int = 0) -> Cost:
    return Cost(
        per_row=per_row,
        per_thread=4 * chunk_bytes + 32 * model.n_features,
        per_result=2 * chunk_bytes,
        shared=model.components.nbytes + sum(step.weights.nbytes for step in steps) + 8 * model.mean.nbytes,
        tile_rows=min(TILE_ROWS, max(WIDE_TILE_ROWS, 2**21 // model.n_features)),
    )


def write_mapped(
    passes: Passes,
    label: str,
    model: Model,
    step: Encoder | Decoder,
    target: Target,
    hashers: Callable[[], Hasher] | None = None,
) -> Digests:
    """Write `step` of every row to `target`'s chunks. The caller finishes it."""
    per_value = step.weights.itemsize + (
        10 if model.missing != "error" or model.gaps.present is not None else 0
    )
    is_sparse = (geometry := passes.geometry).density is not None
    values = 4 * geometry.row_entries if is_sparse else model.n_features
    per_row = per_value * values + 16 * model.n_components + target.row_bytes + 48
    target.create()
    cost = replace(
        model_cost(model, [step], per_row, target.chunk_rows * target.row_bytes), takes_sparse=is_sparse
    )
    with counting_gaps(passes, model.gaps):
        mapped = passes.reduce(label, cost, partial(_Mapper, step, target, hashers), sink=_Sink(target))
    assert mapped is not None
    target.complete(mapped.leftovers)
    if (
        passes.is_resumed and target.lacks_chunks()
    ):  # a purge or a restore has removed what checkpoints vouch for
        passes.forget_checkpoints()
        return write_mapped(passes, label, model, step, target, hashers)
    return mapped.digests


@dataclass(frozen=True)
class _Mapped:
    leftovers: Leftovers
    digests: Digests


@dataclass(frozen=True)
class _Sink:
    target: Target

    def merge(self, left: _Mapped, right: _Mapped) -> _Mapped:
        return _Mapped(self.target.join(left.leftovers, right.leftovers), left.digests.merge(right.digests))

    def settle(self, result: _Mapped) -> _Mapped:
        return replace(result, leftovers=self.target.flush(result.leftovers))


class _Mapper:
    def __init__(self, step: Encoder | Decoder, target: Target, hashers: Callable[[], Hasher] | None) -> None:
        self._step, self._writer, self._scratch = step, RowWriter(target), Scratch()
        self._hasher = hashers() if hashers else None

    def add(self, first_row: int, tile: Tile) -> None:
        self._writer.write(first_row, self._step.apply(first_row, tile, self._scratch))
        if self._hasher:
            self._hasher.add(first_row, tile)

    def finish(self) -> Any:
        return _Mapped(self._writer.finish(), self._hasher.finish() if self._hasher else Digests({}))
