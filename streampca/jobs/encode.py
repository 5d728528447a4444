"""Encoding data as scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.core.tiles import float_type
from streampca.dataset.source import Source
from streampca.jobs.docstrings import INTAKE, READING, RUNNING, other_parameters
from streampca.jobs.encode_changes import update_codes
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, Run, run_job
from streampca.models.base import BaseModel
from streampca.models.inputs import open_source_for
from streampca.models.loading import ModelLike, open_model
from streampca.readers.defaults import with_defaults_from
from streampca.scheduled.options import IntakeOptions
from streampca.stats.digests import Digests
from streampca.stores.ledger import Ledger
from streampca.stores.segments import LEAD_ROWS, Cuts, Segment, describe_segments
from streampca.writers.codes import describe_input, describe_scores, encode_rows
from streampca.writers.written import Written


@other_parameters(INTAKE, READING, RUNNING)
def encode(
    model: ModelLike,
    inputs: Any,
    output: Location,
    *,
    append: bool = False,
    sync: bool = False,
    keep_model: bool = False,
    key: str | Sequence[str] | None = None,
    accept: Any = None,
    max_shrink: float | str | None = None,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Written:
    """Store the scores of some data, together with a copy of the model.

    Such a store is called codes. `decode` and `open` turn it back into data.

    Parameters
    ----------
    model : Model, Autoencoder or path
        The model, or a store that holds one: its own, codes or a state.
    inputs : path, URL, glob, array or list of them
        The data: Zarr, NetCDF, HDF5, Parquet, CSV, NumPy, AnnData or Matrix Market files, or arrays and data
        frames in Python. Several inputs are stacked along their samples.
    output : path or URL
        The Zarr store to write. Its array "scores" has a row for each sample.
    append : bool, default False
        Add only the rows that `output` doesn't hold yet, so that a rerun changes nothing. `key` and `accept`
        need this or `sync`. Give at most one of `append`, `sync` and `overwrite`.
    keep_model : bool, default False
        If `output` holds codes already, go on with their model and not with `model`, so that all their scores
        stay comparable. It needs `append` or `sync`.
    overwrite : bool, default False
        Replace a store that streampca wrote at `output`. Nothing else is ever replaced.
    **options
        The keywords under "Other Parameters".

    Returns
    -------
    Written
        The store's `path`, the name of its `array`, and that array's `shape` and `dtype`.
        `rows` counts the rows that this run added.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> model = streampca.fit(data, 2)
    >>> streampca.encode(model, data[:60], "codes.zarr", append=True).shape
    (60, 2)
    >>> result = streampca.encode(model, data[60:], "codes.zarr", append=True)
    >>> result.shape, result.rows
    ((100, 2), 40)
    """
    model, model_paths = open_model(model)
    read_options, run_options = parse_options(options)

    modes = [mode for mode in (append, sync, overwrite) if mode]
    if len(modes) > 1:
        raise InputError("--append, --sync and --overwrite contradict each other. Pass one of them.")
    intake_options = IntakeOptions.parse(sync, key, accept, max_shrink)
    if append or sync:
        return update_codes(model, inputs, output, intake_options, read_options, run_options, keep_model)
    if key is not None or accept or keep_model:
        raise InputError("--key, --accept and --keep-model are for codes that grow. Add --append or --sync.")

    read_options = with_defaults_from(model, read_options)
    source = open_source_for(model, inputs, read_options)
    job = Job(
        "encode",
        source,
        read_options,
        run_options,
        settings=(model.id,),
        output=output,
        overwrite=overwrite,
        protected=model_paths,
    )
    absent_chunks = 0
    with run_job(job) as run:
        if not run.is_published:
            absent_chunks = _write_codes(run, model, source)
    dtype = float_type(source.dtype)
    return describe_scores(run.final, model, source.n_samples, dtype, source.n_samples, absent_chunks)


def _write_codes(run: Run, model: BaseModel, source: Source) -> int:
    """Encode all of `source` into the run's store, and return the number of its absent chunks."""
    # Hashing every row would take as long as encoding it, so only each input's first rows are hashed.
    start_hasher = partial(Cuts.of(source).hasher, LEAD_ROWS)
    origins = [
        describe_input(array.label, rows.start, len(rows))
        for array, rows in zip(source.arrays, source.rows, strict=True)
    ]
    with run.passes() as passes:
        codes, leads = encode_rows(passes, run.store, model, origins, start_hasher)

    segments = _segments_without_digests(source, run.stamps, run.job.read_options.describe(), leads)
    codes.finish(Ledger(unindexed=segments))
    return passes.absent_chunks


def _segments_without_digests(
    source: Source, stamps: Sequence[str | None], asked: str, leads: Digests
) -> tuple[Segment, ...]:
    """Return the source's segments for a ledger, given only `leads`, the digests of their first rows."""
    segments = describe_segments(source, stamps, leads)
    return tuple(
        replace(segment, is_blank=False, digest=None, position=first_row, asked=asked)
        for segment, first_row in zip(segments, source.starts, strict=False)
    )
