"""Decoding scores back to data."""

from typing import Unpack

from streampca.core.files import Location
from streampca.jobs.options import parse_run_options
from streampca.jobs.run import Job, run_job
from streampca.models.codes import SCORES, open_codes
from streampca.passes.options import RunKeywords
from streampca.readers.stamps import Watch, stamps_of
from streampca.stores.arrays import OutputArray
from streampca.writers.decoded import array_name, finish_decoded
from streampca.writers.projected import write_projected
from streampca.writers.written import Written


def decode(
    codes: Location, output: Location, *, overwrite: bool = False, **options: Unpack[RunKeywords]
) -> Written:
    """Store the data that `codes` stand for, in the shape and axis order of what was encoded."""
    run_options = parse_run_options(options)
    opened = open_codes(codes)
    model, source, layout = opened.model, opened.scores, opened.layout
    decoder, name, shape = model.decoder(source.dtype), array_name(layout), layout.shape(source.n_samples)
    job = Job("decode", source, SCORES, run_options, (model.id,), output, overwrite)
    with run_job(job, Watch(stamps_of(source), opened.edition.check)) as run:
        if not run.is_published:
            arrangement = (layout.feature_shape, decoder.dtype, layout.dimension_names(), layout.sample_axis)
            target = OutputArray.of(run.store / name, source.n_samples, *arrangement)
            with run.passes() as passes:
                write_projected(passes, "Decoding", model, decoder, target)
            finish_decoded(target, layout, opened.annotations, opened.coordinates, model_id=model.id)
    return Written(run.final, name, shape, decoder.dtype.name, model.id, 0, source.n_samples)
