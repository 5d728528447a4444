"""Decoding scores back to data."""

from dataclasses import dataclass, replace
from typing import Unpack

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.dataset.coordinates import Annotations, Coordinate
from streampca.dataset.layout import Layout
from streampca.dataset.source import Source
from streampca.jobs.applying import Written, write_mapped
from streampca.jobs.run import Job, run_job
from streampca.models.base import BaseModel
from streampca.passes.options import RunKeywords
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions
from streampca.stores.arrays import OutputArray
from streampca.stores.codes import read_codes
from streampca.stores.groups import read_group
from streampca.stores.labels import open_labels, read_annotations
from streampca.stores.models import load
from streampca.stores.publishing import Edition
from streampca.writers.decoded import array_name, finish_decoded

SCORES = ReadOptions("scores")


@dataclass(frozen=True)
class OpenCodes:
    model: BaseModel
    scores: Source
    layout: Layout  # this and the rest are of the data that were encoded
    annotations: Annotations
    coordinates: list[Coordinate]
    edition: Edition


def decode(
    codes: Location, output: Location, *, overwrite: bool = False, **running: Unpack[RunKeywords]
) -> Written:
    """Store the data that `codes` stand for, in the shape and axis order of what was encoded."""
    opened = open_codes(codes)
    model, source, layout = opened.model, opened.scores, opened.layout
    decoder, name, shape = model.decoder(source.dtype), array_name(layout), layout.shape(source.n_samples)
    job = Job("decode", source, SCORES, (model.id,), output, overwrite, running=running)
    with run_job(job, opened.edition.check) as run:
        if not run.is_published:
            arrangement = (layout.feature_shape, decoder.dtype, layout.dimension_names(), layout.sample_axis)
            target = OutputArray.of(run.store / name, source.n_samples, *arrangement)
            with run.passes() as passes:
                write_mapped(passes, "Decoding", model, decoder, target)
            finish_decoded(target, layout, opened.annotations, opened.coordinates, model_id=model.id)
    return Written(run.final, name, shape, decoder.dtype.name, model.id, 0, source.n_samples)


def open_codes(location: Location) -> OpenCodes:
    # An append never touches the codes' copy of their model.
    edition = Edition.of(read_group(location, "codes")[0], "model")
    codes = read_codes(location)
    path, layout = codes.path, codes.layout
    model, source = load(path), open_source(path, SCORES)
    if (model.id, source.layout.n_features) != (codes.model_id, model.n_components):
        raise InputError(f"{path} was changed after it was written. Restore it or encode again.")
    source = source.select([(source.arrays[0], range(codes.n_samples))])  # an append may be under way
    annotations = read_annotations(path, codes.annotations)
    samples = [replace(open_labels(path, entry), shape=(codes.n_samples,)) for entry in codes.labels]
    coordinates = [*samples, *layout.names_index(model.feature_names), *annotations.coordinates]
    return OpenCodes(model, source, layout, annotations, coordinates, edition)
