"""What the jobs that apply a model share."""

from dataclasses import dataclass, replace
from typing import Any

from streampca.core.files import AnyPath, Location, locate
from streampca.dataset.ordering import check_times_come_once
from streampca.dataset.source import Source
from streampca.dataset.stacking import stack
from streampca.dataset.stored_array import StoredArray
from streampca.jobs.options import as_before, take_read_options
from streampca.models.base import BaseModel
from streampca.models.projection import Decoder, Encoder
from streampca.passes.masks import counting_gaps
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.readers.listing import list_inputs
from streampca.readers.opening import open_inputs
from streampca.readers.options import ReadOptions
from streampca.stats.digests import Digests
from streampca.stores.arrays import OutputArray
from streampca.stores.models import load
from streampca.writers.rows import Hashers, write_rows

TILE_ROWS = 256  # enough to pay for packing the weights
WIDE_TILE_ROWS = 32  # where they no longer fit in cache

ModelLike = BaseModel | Location


@dataclass(frozen=True)
class Written:
    """The array that `encode`, `decode` or `decompress` wrote."""

    path: AnyPath  # of the store
    array: str
    shape: tuple[int, ...]
    dtype: str
    model_id: str | None
    absent_chunks: int
    rows: int  # that this run added


def open_model(model: ModelLike) -> tuple[BaseModel, list[AnyPath]]:
    """With the path that it comes from, if any."""
    return (model, []) if isinstance(model, BaseModel) else (load(model), [locate(model).absolute()])


def read_options_for(model: BaseModel, options: Any) -> ReadOptions:
    """Removes the options for reading from `options`."""
    return as_before(take_read_options(options), model.layout, model.feature_names, model.annotations)


def open_source_for(model: BaseModel, inputs: Any, read_options: ReadOptions) -> Source:
    source = stack_for(model, read_options, open_inputs(list_inputs(inputs), read_options))
    check_times_come_once(source)
    return source


def stack_for(model: BaseModel, read_options: ReadOptions, arrays: list[StoredArray]) -> Source:
    """Checked against the model, and with their features in its order."""
    source = stack(arrays, read_options.axis, model.feature_names, may_repeat=True)
    model.check_input(source.arrays[0], source.layout)
    return source


def model_cost(model: BaseModel, steps: list[Encoder | Decoder], per_row: int) -> Cost:
    return Cost(
        per_row=per_row,
        per_thread=32 * model.n_features,
        shared=sum(each.nbytes for each in model.arrays().values())
        + sum(step.weights.nbytes for step in steps)
        + 56 * model.n_features,
        tile_rows=min(TILE_ROWS, max(WIDE_TILE_ROWS, 2**21 // model.n_features)),
    )


def write_mapped(
    passes: Passes,
    label: str,
    model: BaseModel,
    step: Encoder | Decoder,
    target: OutputArray,
    hashers: Hashers = None,
) -> Digests:
    """Write `step` of every row to `target`'s chunks. The caller finishes it."""
    has_gaps = model.missing != "error" or model.gaps.present is not None
    is_sparse = (geometry := passes.geometry).density is not None
    values = 4 * geometry.row_entries if is_sparse else model.n_features
    per_row = (
        (step.weights.itemsize + 10 * has_gaps) * values
        + 16 * max([model.n_components, *(max(each.shape) for each, _ in step.layers)])
        + 48
    )
    cost = replace(model_cost(model, [step], per_row), takes_sparse=is_sparse)
    with counting_gaps(passes, model.gaps):
        return write_rows(passes, label, cost, target, step.apply, hashers).digests
