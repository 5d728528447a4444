"""Encoding data as scores."""

from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from streampca.blocks import float_type
from streampca.errors import InputError
from streampca.files import Location, Place
from streampca.jobs.append import append_codes
from streampca.jobs.applying import ModelLike, Written, open_model, open_source_for, wanted_for
from streampca.jobs.options import Options
from streampca.jobs.run import Job, run_job
from streampca.jobs.scoring import create_codes, describe_scores
from streampca.ledger import LEAD_ROWS, Cuts, Shard, describe_shards
from streampca.readers.listing import list_inputs
from streampca.source import Source
from streampca.stores.commit import amend
from streampca.summaries.digests import Digests


def encode(
    model: ModelLike,
    inputs: Any,
    output: Location,
    *,
    append: bool = False,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Written:
    """Store the scores of `inputs`, with a copy of the model. The sample axis defaults to the model's.

    With `append`, only the rows that `output` doesn't hold yet are added to it.
    """
    model, paths = open_model(model)
    wanted = wanted_for(model, options)
    if append:
        if overwrite:
            raise InputError("--append and --overwrite contradict each other. Pass one of them.")
        items = list_inputs(inputs)
        with amend(
            output, "codes", [item.absolute() for item in items if isinstance(item, Place)]
        ) as workshop:
            return append_codes(workshop, model, items, wanted, options)
    source = open_source_for(model, inputs, wanted)
    with run_job(Job("encode", source, wanted, (model.id,), output, overwrite, paths, options)) as run:
        absent = 0
        if not run.is_published:
            hashers = partial(Cuts.of(source).hasher, LEAD_ROWS)
            record = partial(_without_digests, source, run.stamps, wanted.describe())
            absent = create_codes(run.store, model, source, hashers, record, run.home, options)
    return describe_scores(
        run.final, model, source.n_samples, float_type(source.dtype), source.n_samples, absent
    )


def _without_digests(
    source: Source, stamps: list[str | None], asked: str, leads: Digests
) -> tuple[Shard, ...]:
    """Hashing every row would take as long as encoding it."""
    shards = zip(describe_shards(source, stamps, leads), source.starts, strict=False)
    return tuple(
        replace(shard, is_blank=False, digest=None, position=row, asked=asked) for shard, row in shards
    )
