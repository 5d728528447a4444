"""Decoding scores back to data."""

from typing import Unpack

from streampca.core.files import Location
from streampca.jobs.docstrings import RUNNING, other_parameters
from streampca.jobs.options import parse_run_options
from streampca.jobs.run import Job, run_job
from streampca.models.codes import SCORES, open_codes
from streampca.passes.options import RunKeywords
from streampca.readers.stamps import Watch, stamps_of
from streampca.stores.arrays import OutputArray
from streampca.writers.decoded import array_name, finish_decoded
from streampca.writers.projected import write_projected
from streampca.writers.written import Written


@other_parameters(RUNNING)
def decode(
    codes: Location, output: Location, *, overwrite: bool = False, **options: Unpack[RunKeywords]
) -> Written:
    """Store the data that some codes stand for, in the shape and axis order of what was encoded.

    Parameters
    ----------
    codes : path or URL
        A store that `encode` wrote. It holds its own copy of the model.
    output : path or URL
        The Zarr store to write the data to.
    overwrite : bool, default False
        Replace a store that streampca wrote at `output`. Nothing else is ever replaced.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Written
        The store's `path`, the name of its `array`, and that array's `shape` and `dtype`.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> _ = streampca.encode(streampca.fit(data, 2), data, "codes.zarr")
    >>> streampca.decode("codes.zarr", "restored.zarr").shape
    (100, 5)
    """
    run_options = parse_run_options(options)
    opened = open_codes(codes)
    model = opened.model
    source = opened.scores
    layout = opened.layout
    decoder = model.decoder(source.dtype)
    name = array_name(layout)

    job = Job("decode", source, SCORES, run_options, (model.id,), output, overwrite)
    watch = Watch(stamps_of(source), opened.edition.check)  # codes may grow meanwhile, but not be replaced
    with run_job(job, watch) as run:
        if not run.is_published:
            array = OutputArray.of(
                run.store / name,
                n_rows=source.n_samples,
                row_shape=layout.feature_shape,
                dtype=decoder.dtype,
                dimensions=layout.dimension_names(),
                axis=layout.sample_axis,
            )
            with run.passes() as passes:
                write_projected(passes, "Decoding", model, decoder, array)
            finish_decoded(array, layout, opened.annotations, opened.coordinates, model_id=model.id)

    return Written(
        path=run.final,
        array=name,
        shape=layout.shape(source.n_samples),
        dtype=decoder.dtype.name,
        model_id=model.id,
        absent_chunks=0,
        rows=source.n_samples,
    )
