"""Encoding data as scores."""

import os
from dataclasses import asdict
from typing import Any, Unpack

from streampca.jobs.applying import ModelLike, Written, open_model_and_source, write_mapped
from streampca.passes import Running, open_passes
from streampca.stores.arrays import Target
from streampca.stores.commit import publish
from streampca.stores.groups import write_group
from streampca.stores.models import write_model
from streampca.stores.names import write_names


def encode(
    model: ModelLike,
    inputs: Any,
    output: str | os.PathLike[str],
    *,
    var: str | None = None,
    sample_axis: int | str | None = None,
    overwrite: bool = False,
    **running: Unpack[Running],
) -> Written:
    """Store the scores of `inputs`, with a copy of the model. The sample axis defaults to the model's."""
    model, source, paths = open_model_and_source(model, inputs, var, sample_axis)
    layout, encoder = source.layout, model.encoder(source.dtype, source.is_sparse)
    dimensions = (layout.dimension_names()[layout.sample_axis], "component")
    with publish(output, overwrite, paths) as draft, open_passes(source, draft.scratch, **running) as passes:
        target = Target(
            draft.store / "scores", source.n_samples, (model.n_components,), encoder.dtype, dimensions
        )
        write_mapped(passes, "Encoding", model, encoder, target)
        if source.has_sample_names:
            write_names(draft.store / dimensions[0], source.n_samples, source.sample_names)
        write_model(model, draft.store / "model")
        origins = [{"input": array.label, "rows": array.shape[layout.sample_axis]} for array in source.arrays]
        attributes = {"layout": asdict(layout), "inputs": origins, "sample_names": source.has_sample_names}
        write_group(draft.store, "codes", model_id=model.id, **attributes)
    shape = (source.n_samples, model.n_components)
    return Written(draft.final, "scores", shape, encoder.dtype.name, model.id, passes.absent_chunks)
