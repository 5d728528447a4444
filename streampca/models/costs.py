"""The memory that a pass takes to apply a model."""

from streampca.core.tuning import tuning
from streampca.models.base import BaseModel
from streampca.models.projection import Decoder, Encoder
from streampca.passes.planner import Cost

WIDE_TILE_ROWS = 32  # where they no longer fit in cache


def model_cost(model: BaseModel, steps: list[Encoder | Decoder], per_row: int) -> Cost:
    own_bytes = sum(each.nbytes for each in model.arrays().values())
    weights_bytes = sum(step.weights.nbytes for step in steps)
    return Cost(
        per_row=per_row,
        per_thread=32 * model.n_features,
        shared=own_bytes + weights_bytes + 56 * model.n_features,
        tile_rows=min(tuning().model_tile_rows, max(WIDE_TILE_ROWS, 2**21 // model.n_features)),
    )
