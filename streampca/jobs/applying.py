"""What the jobs that apply a model share."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from streampca.blocks import Scratch, Tile
from streampca.model import Model
from streampca.passes import Passes
from streampca.planner import Cost
from streampca.projection import Decoder, Encoder
from streampca.readers import local_path, open_source
from streampca.source import Source
from streampca.stores.arrays import Leftovers, RowWriter, Target
from streampca.stores.models import load

TILE_ROWS = 256  # enough to pay for packing the weights
WIDE_TILE_ROWS = 32  # where they no longer fit in cache

ModelLike = Model | str | os.PathLike[str]


@dataclass(frozen=True)
class Written:
    """The array that `encode` or `decode` wrote."""

    path: Path  # of the store
    array: str
    shape: tuple[int, ...]
    dtype: str
    model_id: str
    absent_chunks: int


def open_model_and_source(
    model: ModelLike, inputs: Any, var: str | None, sample_axis: int | str | None
) -> tuple[Model, Source, list[Path]]:
    """Both, checked against each other, and the paths that they come from."""
    paths = [] if isinstance(model, Model) else [local_path(model).absolute()]
    model = model if isinstance(model, Model) else load(model)
    axis = model.layout.sample_axis if sample_axis is None else sample_axis
    source = open_source(inputs, var, axis, model.feature_names)
    model.check_layout(source.label, source.layout)
    return model, source, paths + source.paths


def model_cost(model: Model, steps: list[Encoder | Decoder], per_row: int, chunk_bytes: int = 0) -> Cost:
    return Cost(
        per_row=per_row,
        per_thread=4 * chunk_bytes,
        per_result=2 * chunk_bytes,
        shared=model.components.nbytes + sum(step.weights.nbytes for step in steps) + 8 * model.mean.nbytes,
        tile_rows=min(TILE_ROWS, max(WIDE_TILE_ROWS, 2**21 // model.n_features)),
    )


def write_mapped(passes: Passes, label: str, model: Model, step: Encoder | Decoder, target: Target) -> None:
    """Write `step` of every row to `target`."""
    per_value = step.weights.itemsize + (10 if model.missing != "error" else 0)
    is_sparse = (geometry := passes.geometry).density is not None
    values = 4 * geometry.row_entries if is_sparse else model.n_features
    per_row = per_value * values + 16 * model.n_components + target.row_bytes
    target.create()
    cost = model_cost(model, [step], per_row, target.chunk_rows * target.row_bytes)
    cost = replace(cost, takes_sparse=is_sparse)
    leftovers = passes.reduce(label, cost, partial(_Mapper, step, target))
    assert leftovers is not None and not leftovers.pieces  # noqa: PT018
    target.finish()


class _Mapper:
    def __init__(self, step: Encoder | Decoder, target: Target) -> None:
        self._step, self._writer, self._scratch = step, RowWriter(target), Scratch()

    def add(self, first_row: int, tile: Tile) -> None:
        self._writer.write(first_row, self._step.apply(first_row, tile, self._scratch))

    def finish(self) -> Leftovers:
        return self._writer.finish()
