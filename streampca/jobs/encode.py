"""Encoding data as scores."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from streampca.core.errors import InputError
from streampca.core.files import AnyPath, Location
from streampca.core.tiles import float_type
from streampca.dataset.source import Source
from streampca.jobs.applying import ModelLike, Written, open_model, open_source_for, read_options_for
from streampca.jobs.options import JobKeywords
from streampca.jobs.run import Job, run_job
from streampca.readers.listing import list_inputs
from streampca.scheduled.append import append_codes
from streampca.stats.digests import Digests
from streampca.stores.ledger import LEAD_ROWS, Cuts, Segment, describe_segments
from streampca.stores.publishing import amend
from streampca.writers.codes import create_codes, describe_scores


def encode(
    model: ModelLike,
    inputs: Any,
    output: Location,
    *,
    append: bool = False,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Written:
    """Store the scores of `inputs`, with a copy of the model. The sample axis defaults to the model's.

    With `append`, only the rows that `output` doesn't hold yet are added to it.
    """
    model, paths = open_model(model)
    read_options = read_options_for(model, options)
    if append:
        if overwrite:
            raise InputError("--append and --overwrite contradict each other. Pass one of them.")
        items = list_inputs(inputs)
        with amend(
            output, "codes", [item.absolute() for item in items if isinstance(item, AnyPath)]
        ) as workspace:
            return append_codes(workspace, model, items, read_options, options)
    source = open_source_for(model, inputs, read_options)
    with run_job(Job("encode", source, read_options, (model.id,), output, overwrite, paths, options)) as run:
        absent = 0
        if not run.is_published:
            hashers = partial(Cuts.of(source).hasher, LEAD_ROWS)
            record = partial(_without_digests, source, run.stamps, read_options.describe())
            absent = create_codes(run.store, model, source, hashers, record, run.work_dirs, options)
    return describe_scores(
        run.final, model, source.n_samples, float_type(source.dtype), source.n_samples, absent
    )


def _without_digests(
    source: Source, stamps: list[str | None], asked: str, leads: Digests
) -> tuple[Segment, ...]:
    """Hashing every row would take as long as encoding it."""
    segments = zip(describe_segments(source, stamps, leads), source.starts, strict=False)
    return tuple(
        replace(segment, is_blank=False, digest=None, position=row, asked=asked) for segment, row in segments
    )
