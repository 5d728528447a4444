"""Decoding scores back to data."""

from dataclasses import replace
from typing import Unpack

import numpy as np

from streampca.coordinates import TEXT, Coordinate
from streampca.errors import InputError
from streampca.files import Location
from streampca.jobs.applying import Written, write_mapped
from streampca.ledger import job_key, stamps_of
from streampca.passes import Running, open_passes
from streampca.readers import open_source
from streampca.readers.wanted import Wanted
from streampca.stores.arrays import Target
from streampca.stores.codes import read_codes
from streampca.stores.commit import publish
from streampca.stores.decoded import array_name, finish_decoded
from streampca.stores.labels import open_labels, read_annotations
from streampca.stores.models import load


def decode(
    codes: Location,
    output: Location,
    *,
    overwrite: bool = False,
    **running: Unpack[Running],
) -> Written:
    """Store the data that `codes` stand for, in the shape and axis order of what was encoded."""
    stored = read_codes(codes)
    path, layout = stored.path, stored.layout
    model, source = load(path), open_source(path, Wanted("scores"))
    if (model.id, source.layout.n_features) != (stored.model_id, model.n_components):
        raise InputError(f"{path} was changed after it was written. Restore it or encode again.")
    source = source.select([(source.arrays[0], range(stored.n_samples))])  # an append may be under way
    decoder, name, shape = model.decoder(source.dtype), array_name(layout), layout.shape(source.n_samples)
    with publish(output, overwrite, source.paths, job_key(source, stamps_of(source), "decode")) as draft:
        if not draft.is_published:
            arrangement = (layout.feature_shape, decoder.dtype, layout.dimension_names(), layout.sample_axis)
            target = Target.of(draft.store / name, source.n_samples, *arrangement)
            with open_passes(source, draft.home, running) as passes:
                write_mapped(passes, "Decoding", model, decoder, target)
            annotations = read_annotations(path, stored.annotations)
            samples = [
                replace(open_labels(path, entry), shape=(source.n_samples,)) for entry in stored.labels
            ]
            if model.feature_names and len(layout.feature_shape) == 1:
                samples.append(
                    Coordinate.of(None, (1 - layout.sample_axis,), np.array(model.feature_names, TEXT))
                )
            finish_decoded(target, layout, annotations, samples, model_id=model.id)
    return Written(draft.final, name, shape, decoder.dtype.name, model.id, 0, source.n_samples)
