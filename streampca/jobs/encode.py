"""Encoding data as scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.core.tiles import float_type
from streampca.dataset.source import Source
from streampca.jobs.encode_changes import update_codes
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.models.inputs import open_source_for
from streampca.models.loading import ModelLike, open_model
from streampca.readers.defaults import with_defaults_from
from streampca.scheduled.options import IntakeOptions
from streampca.stats.digests import Digests
from streampca.stores.ledger import Ledger
from streampca.stores.segments import LEAD_ROWS, Cuts, Segment, describe_segments
from streampca.writers.codes import describe_input, describe_scores, encode_rows
from streampca.writers.written import Written


def encode(
    model: ModelLike,
    inputs: Any,
    output: Location,
    *,
    append: bool = False,
    sync: bool = False,
    key: str | Sequence[str] | None = None,
    accept: Any = None,
    max_shrink: float | str | None = None,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Written:
    """Store the scores of `inputs`, with a copy of the model. The sample axis defaults to the model's.

    With `append`, only the rows that `output` doesn't hold yet are added to it.
    """
    model, paths = open_model(model)
    read_options, run_options = parse_options(options)
    read_options = with_defaults_from(model, read_options)
    if sum(map(bool, (append, sync, overwrite))) > 1:
        raise InputError("--append, --sync and --overwrite contradict each other. Pass one of them.")
    intake_options = IntakeOptions.parse(sync, key, accept, max_shrink)
    if append or sync:
        return update_codes(model, inputs, output, intake_options, read_options, run_options)
    if key is not None or accept:
        raise InputError("--key and --accept tell which rows are new. Add --append or --sync.")
    source = open_source_for(model, inputs, read_options)
    job = Job("encode", source, read_options, run_options, (model.id,), output, overwrite, paths)
    absent = 0
    with run_job(job) as run:
        if not run.is_published:
            hashers = partial(Cuts.of(source).hasher, LEAD_ROWS)
            runs = zip(source.arrays, source.rows, strict=True)
            origins = [describe_input(array.label, rows.start, len(rows)) for array, rows in runs]
            with run.passes() as passes:
                codes, leads = encode_rows(passes, run.store, model, origins, hashers)
            codes.finish(
                Ledger(unindexed=_without_digests(source, run.stamps, read_options.describe(), leads))
            )
            absent = passes.absent_chunks
    dtype = float_type(source.dtype)
    return describe_scores(run.final, model, source.n_samples, dtype, source.n_samples, absent)


def _without_digests(
    source: Source, stamps: Sequence[str | None], asked: str, leads: Digests
) -> tuple[Segment, ...]:
    """Hashing every row would take as long as encoding it."""
    segments = zip(describe_segments(source, stamps, leads), source.starts, strict=False)
    return tuple(
        replace(segment, is_blank=False, digest=None, position=row, asked=asked) for segment, row in segments
    )
