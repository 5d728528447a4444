"""Decoding scores back to data."""

from dataclasses import dataclass, replace
from typing import Unpack

from streampca.coder import Coder
from streampca.coordinates import Annotations, Coordinate
from streampca.errors import InputError
from streampca.files import Location
from streampca.jobs.applying import Written, write_mapped
from streampca.layout import Layout
from streampca.ledger import job_key, stamps_of
from streampca.passes.running import Running, open_passes
from streampca.readers import open_source
from streampca.readers.wanted import Wanted
from streampca.source import Source
from streampca.stores.arrays import Target
from streampca.stores.codes import read_codes
from streampca.stores.commit import publish
from streampca.stores.decoded import array_name, finish_decoded
from streampca.stores.labels import open_labels, read_annotations
from streampca.stores.models import load


@dataclass(frozen=True)
class OpenCodes:
    model: Coder
    scores: Source
    layout: Layout  # this and the rest are of the data that were encoded
    annotations: Annotations
    coordinates: list[Coordinate]


def decode(
    codes: Location, output: Location, *, overwrite: bool = False, **running: Unpack[Running]
) -> Written:
    """Store the data that `codes` stand for, in the shape and axis order of what was encoded."""
    opened = open_codes(codes)
    model, source, layout = opened.model, opened.scores, opened.layout
    decoder, name, shape = model.decoder(source.dtype), array_name(layout), layout.shape(source.n_samples)
    with publish(output, overwrite, source.paths, job_key(source, stamps_of(source), "decode")) as draft:
        if not draft.is_published:
            arrangement = (layout.feature_shape, decoder.dtype, layout.dimension_names(), layout.sample_axis)
            target = Target.of(draft.store / name, source.n_samples, *arrangement)
            with open_passes(source, draft.home, running) as passes:
                write_mapped(passes, "Decoding", model, decoder, target)
            finish_decoded(target, layout, opened.annotations, opened.coordinates, model_id=model.id)
    return Written(draft.final, name, shape, decoder.dtype.name, model.id, 0, source.n_samples)


def open_codes(location: Location) -> OpenCodes:
    codes = read_codes(location)
    path, layout = codes.path, codes.layout
    model, source = load(path), open_source(path, Wanted("scores"))
    if (model.id, source.layout.n_features) != (codes.model_id, model.n_components):
        raise InputError(f"{path} was changed after it was written. Restore it or encode again.")
    source = source.select([(source.arrays[0], range(codes.n_samples))])  # an append may be under way
    annotations = read_annotations(path, codes.annotations)
    samples = [replace(open_labels(path, entry), shape=(codes.n_samples,)) for entry in codes.labels]
    coordinates = [*samples, *layout.names_index(model.feature_names), *annotations.coordinates]
    return OpenCodes(model, source, layout, annotations, coordinates)
