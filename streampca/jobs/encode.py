"""Encoding data as scores, into a new store or at the end of one."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from streampca import files
from streampca.blocks import float_type
from streampca.errors import InputError
from streampca.files import Location, Place
from streampca.jobs.applying import ModelLike, Written, open_model, open_source_for, stack_for, write_mapped
from streampca.jobs.recognise import recognise
from streampca.jobs.unseen import Intake, describe_asked, find_unseen
from streampca.ledger import LEAD_ROWS, Cuts, Shard, describe_shards, job_key, stamps_of
from streampca.model import Model
from streampca.passes import Running, open_passes
from streampca.readers import list_inputs, open_path
from streampca.resources import Home
from streampca.source import Source
from streampca.stores.arrays import Target
from streampca.stores.codes import Codes, read_codes
from streampca.stores.commit import amend, publish
from streampca.stores.groups import is_ours, read_group
from streampca.stores.models import write_model
from streampca.stores.names import append_names, resize_names, write_names
from streampca.stores.workshop import Workshop
from streampca.summaries.digests import Digests, Hasher

log = logging.getLogger("streampca")


def encode(
    model: ModelLike,
    inputs: Any,
    output: Location,
    *,
    var: str | None = None,
    sample_axis: int | str | None = None,
    append: bool = False,
    overwrite: bool = False,
    **running: Unpack[Running],
) -> Written:
    """Store the scores of `inputs`, with a copy of the model. The sample axis defaults to the model's.

    With `append`, only the rows that `output` doesn't hold yet are added to it.
    """
    model, paths = open_model(model)
    if append:
        if overwrite:
            raise InputError("--append and --overwrite contradict each other. Pass one of them.")
        items = list_inputs(inputs)
        with amend(
            output, "codes", [item.absolute() for item in items if isinstance(item, Place)]
        ) as workshop:
            return _append(workshop, model, items, var, sample_axis, running)
    source = open_source_for(model, inputs, var, sample_axis)
    key = job_key(source, stamps := stamps_of(source), "encode", model.id)
    with publish(output, overwrite, paths + source.paths, key) as draft:
        absent = 0
        if not draft.is_published:
            hashers = partial(Cuts.of(source).hasher, LEAD_ROWS)
            record = partial(_without_digests, source, stamps, describe_asked(var, sample_axis))
            absent = _create(draft.store, model, source, hashers, record, draft.home, running)
    return _describe(draft.final, model, source.n_samples, float_type(source.dtype), source.n_samples, absent)


def _without_digests(
    source: Source, stamps: list[str | None], asked: str, leads: Digests
) -> tuple[Shard, ...]:
    """Hashing every row would take as long as encoding it."""
    shards = zip(describe_shards(source, stamps, leads), source.starts, strict=False)
    return tuple(
        replace(shard, is_blank=False, digest=None, position=row, asked=asked) for shard, row in shards
    )


def _create(
    store: Place,
    model: Model,
    source: Source,
    hashers: Callable[[], Hasher] | None,
    record: Callable[[Digests], tuple[Shard, ...]],
    home: Home,
    running: Running,
) -> int:
    """Gives the number of absent chunks."""
    codes = Codes(store, model.id, source.layout, source.has_sample_names, _origins(source), None)
    encoder, dimensions = model.encoder(source.dtype, source.is_sparse), (codes.sample_dimension, "component")
    target = Target.of(
        store / "scores", source.n_samples, (model.n_components,), encoder.dtype, dimensions, may_grow=True
    )
    with open_passes(source, home, **running) as passes:
        digests = write_mapped(passes, "Encoding", model, encoder, target, hashers)
    target.finish()
    replace(codes, shards=record(digests)).write_ledger()
    if source.has_sample_names:
        write_names(store / codes.sample_dimension, source.n_samples, source.sample_names, may_grow=True)
    write_model(model, store / "model")
    codes.write_group()
    return passes.absent_chunks


def _append(
    workshop: Workshop,
    model: Model,
    items: list[Any],
    var: str | None,
    axis: int | str | None,
    running: Running,
) -> Written:
    path = workshop.final
    codes = _open_for_append(path, model) if is_ours(path) else None
    ledger = codes.shards or () if codes else ()
    compare = partial(recognise, codes, model, workshop.home(), running) if codes else None
    intake = Intake(
        var, axis, model.layout.name, partial(stack_for, model, axis), workshop.home(), running, compare
    )
    unseen = find_unseen(items, ledger, intake)
    source, old_rows = unseen.source, codes.n_samples if codes else 0
    seen = [shard.digest for shard in ledger]
    home = workshop.begin(
        job_key(source, unseen.stamps, "append", model.id, old_rows, seen) if source else None
    )
    if codes is None:
        if source is None:
            raise InputError("The inputs have 0 rows to encode.")
        absent = _create(workshop.draft, model, source, None, lambda _: unseen.shards, home, running)
        unseen.check_unchanged()
        workshop.publish()
        return _describe(path, model, source.n_samples, float_type(source.dtype), source.n_samples, absent)
    scores = open_path(path, "scores")
    if source is None:
        if unseen.shards != codes.shards:  # some were touched or moved
            replace(codes, shards=unseen.shards).write_ledger(durable=True)
        return _describe(path, model, old_rows, scores.dtype, 0, 0)

    # Until the scores' metadata is replaced, all that is written lies past their end.
    assert scores.chunks is not None
    codes = replace(codes, inputs=codes.inputs + _origins(source), shards=unseen.shards)
    dimensions = (codes.sample_dimension, "component")
    target = Target(
        path / "scores",
        codes.n_samples,
        scores.shape[1:],
        scores.dtype,
        dimensions,
        0,
        scores.chunks[0],
        old_rows,
    )
    encoder = replace(model.encoder(source.dtype, source.is_sparse), dtype=scores.dtype)
    with open_passes(source, home, **running) as passes:
        write_mapped(passes, "Encoding", model, encoder, target)
    unseen.check_unchanged()
    if codes.has_sample_names:
        append_names(path / codes.sample_dimension, old_rows, source.n_samples, source.sample_names)
    elif source.has_sample_names:
        log.warning("%s began without names of samples, so those of %s are left out", path, source.label)
    codes.write_ledger(durable=True)
    workshop.check_lock()
    target.finish()
    _follow_scores(codes)
    return _describe(path, model, codes.n_samples, scores.dtype, source.n_samples, passes.absent_chunks)


def _open_for_append(path: Place, model: Model) -> Codes:
    codes = read_codes(path)
    if codes.model_id != model.id:
        raise InputError(
            f"{path} holds scores of model {codes.model_id}, which can't be compared with those of model "
            f"{model.id}. Pass {path} itself as the model, or choose another output."
        )
    if codes.shards is None:
        raise InputError(f"{path} has no record of its rows' contents. Encode it again, with --overwrite.")
    if read_group(path, "codes")[1]["inputs"] != codes.inputs or codes.other_ledgers():
        _follow_scores(codes)
    return codes


def _follow_scores(codes: Codes) -> None:
    """The steps after an append's commit."""
    if codes.has_sample_names:
        resize_names(codes.path / codes.sample_dimension, codes.n_samples)
    codes.write_group(durable=True)
    files.remove_files(codes.other_ledgers())


def _origins(source: Source) -> list[dict[str, Any]]:
    return [
        {"input": array.label, "rows": len(rows)} | ({"first_row": rows.start} if rows.start else {})
        for array, rows in zip(source.arrays, source.rows, strict=True)
    ]


def _describe(path: Place, model: Model, total: int, dtype: np.dtype[Any], rows: int, absent: int) -> Written:
    return Written(path, "scores", (total, model.n_components), dtype.name, model.id, absent, rows)
