"""Writing the scores of some rows, or the rows that some scores stand for."""

from dataclasses import replace

from streampca.dataset.row_filter import RowFilter
from streampca.models.base import BaseModel
from streampca.models.costs import model_cost
from streampca.models.projection import Decoder, Encoder
from streampca.passes.masks import counting_gaps
from streampca.passes.passes import Passes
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
    """Write `step` of every row to `target`'s chunks. The caller finishes it."""
    has_gaps = model.missing != "error" or model.gaps.present is not None
    geometry = passes.geometry
    is_sparse = geometry.density is not None
    values = 4 * geometry.row_entries if is_sparse else model.n_features
    widest = max([model.n_components, *(max(weights.shape) for weights, _ in step.layers)])
    per_row = (step.weights.itemsize + 10 * has_gaps) * values + 16 * widest + 48
    cost = replace(model_cost(model, [step], per_row), takes_sparse=is_sparse)
    with counting_gaps(passes, model.gaps):
        return write_rows(passes, label, cost, target, step.apply, hashers, kept).digests
