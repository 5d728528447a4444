"""Writing the scores of some rows, or the rows that some scores stand for."""

from dataclasses import replace

from streampca.dataset.row_filter import RowFilter
from streampca.models.base import BaseModel
from streampca.models.costs import model_cost
from streampca.models.projection import Decoder, Encoder
from streampca.passes.masks import counting_gaps
from streampca.passes.passes import Passes
from streampca.passes.planner import Cost
from streampca.stats.digests import Digests
from streampca.stores.arrays import OutputArray
from streampca.writers.rows import Hashers, write_rows


def write_projected(
    passes: Passes,
    label: str,
    model: BaseModel,
    step: Encoder | Decoder,
    target: OutputArray,
    hashers: Hashers = None,
    kept: RowFilter | None = None,
) -> Digests:
    """Encode or decode every row into `target`'s chunks, and return the digests that `hashers` take.

    The caller finishes `target`.
    """
    cost = _step_cost(passes, model, step)
    with counting_gaps(passes, model.gaps):
        return write_rows(passes, label, cost, target, step=step.apply, hashers=hashers, kept=kept).digests


def _step_cost(passes: Passes, model: BaseModel, step: Encoder | Decoder) -> Cost:
    """Return the memory that applying `step` takes, apart from writing its results."""
    geometry = passes.geometry
    is_sparse = geometry.density is not None
    values_per_row = 4 * geometry.row_entries if is_sparse else model.n_features

    bytes_per_value = step.weights.itemsize
    has_gaps = model.missing != "error" or model.gaps.present is not None
    if has_gaps:
        bytes_per_value += 10  # for a mended copy and its masks

    layer_widths = [max(weights.shape) for weights, _ in step.layers]
    widest = max([model.n_components, *layer_widths])
    layer_bytes = 16 * widest  # a layer's input and output, in float64
    per_row = bytes_per_value * values_per_row + layer_bytes + 48  # and a few numbers for the row itself
    return replace(model_cost(model, [step], per_row), takes_sparse=is_sparse)
