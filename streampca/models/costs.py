"""The memory that a pass takes to apply a model."""

from streampca.core.tuning import tuning
from streampca.models.base import BaseModel
from streampca.models.projection import Decoder, Encoder
from streampca.passes.planner import Cost

WIDE_TILE_ROWS = 32  # where they no longer fit in cache
TILE_VALUES = 2**21  # what a tile aims for between those two


def model_cost(model: BaseModel, steps: list[Encoder | Decoder], per_row: int) -> Cost:
    """Return the cost of a pass that holds `model` and its `steps`, and takes `per_row` bytes a row."""
    own_bytes = sum(each.nbytes for each in model.arrays().values())
    weights_bytes = sum(step.weights.nbytes for step in steps)
    vector_bytes = 8 * model.n_features  # a float64 for each feature, as in a mean or a temporary row
    return Cost(
        per_row=per_row,
        per_thread=4 * vector_bytes,
        shared=own_bytes + weights_bytes + 7 * vector_bytes,
        tile_rows=min(tuning().model_tile_rows, max(WIDE_TILE_ROWS, TILE_VALUES // model.n_features)),
    )
