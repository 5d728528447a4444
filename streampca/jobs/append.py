"""Adding the scores of unseen rows to a store of codes."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from streampca import files
from streampca.agreement import differing_scalars
from streampca.blocks import float_type
from streampca.coder import Coder
from streampca.coordinates import Pieces, labels_as
from streampca.errors import InputError
from streampca.files import Place
from streampca.jobs.applying import Written, stack_for, write_mapped
from streampca.jobs.recognise import recognise
from streampca.jobs.scoring import create_codes, describe_scores, list_origins
from streampca.jobs.unseen import Intake, find_unseen
from streampca.ledger import job_key
from streampca.ordering import count_repeated_times
from streampca.passes.running import Running, open_passes
from streampca.readers import open_path
from streampca.readers.wanted import Wanted
from streampca.source import Source
from streampca.stores.amending import amend_group
from streampca.stores.arrays import Target
from streampca.stores.codes import Codes, read_codes
from streampca.stores.groups import is_ours, read_document, read_group
from streampca.stores.labels import append_labels, open_labels, read_annotations, resize_labels
from streampca.stores.workshop import Workshop
from streampca.times import in_units_of, is_time

log = logging.getLogger("streampca")


def append_codes(
    workshop: Workshop,
    model: Coder,
    items: list[Any],
    wanted: Wanted,
    running: Running,
) -> Written:
    path = workshop.final
    codes = _open_for_append(path, model) if is_ours(path) else None
    ledger = codes.shards or () if codes else ()
    compare = partial(recognise, codes, model, workshop.home(), running) if codes else None
    intake = Intake(wanted, partial(stack_for, model, wanted), workshop.home(), running, compare)
    unseen = find_unseen(items, ledger, intake)
    source, old_rows = unseen.source, codes.n_samples if codes else 0
    seen = [shard.digest for shard in ledger]
    home = workshop.begin(
        job_key(source, unseen.stamps, wanted, "append", model.id, old_rows, seen) if source else None
    )
    if codes is None:
        if source is None:
            raise InputError("The inputs have 0 rows to encode.")
        absent = create_codes(workshop.draft, model, source, None, lambda _: unseen.shards, home, running)
        unseen.check_unchanged()
        workshop.publish()
        return describe_scores(
            path, model, source.n_samples, float_type(source.dtype), source.n_samples, absent
        )
    scores = open_path(path, "scores")
    if source is None:
        if unseen.shards != codes.shards:  # some were touched or moved
            replace(codes, shards=unseen.shards).write_ledger(durable=True)
        return describe_scores(path, model, old_rows, scores.dtype, 0, 0)

    # Until the scores' metadata is replaced, all that is written lies past their end.
    assert scores.chunks is not None
    _check_scalars(codes, source)
    labels = _labels_for(codes, source)
    _check_times_are_new(codes, source, labels)
    codes = replace(codes, inputs=codes.inputs + list_origins(source), shards=unseen.shards)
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
    with open_passes(source, home, running) as passes:
        write_mapped(passes, "Encoding", model, encoder, target)
    unseen.check_unchanged()
    for entry, pieces in zip(codes.labels, labels, strict=True):
        append_labels(path, entry, old_rows, source.n_samples, pieces(0, source.n_samples))
    codes.write_ledger(durable=True)
    workshop.check_lock()
    target.finish(read_document(target.path)["attributes"])
    _follow_scores(codes)
    return describe_scores(path, model, codes.n_samples, scores.dtype, source.n_samples, passes.absent_chunks)


def _check_scalars(codes: Codes, source: Source) -> None:
    """A scalar coordinate that the codes hold once stands for all their rows, and so for the new ones."""
    shared = read_annotations(codes.path, codes.annotations).coordinates
    for array in source.arrays:
        in_both = {each.name for each in shared} & {each.name for each in array.coordinates}
        if names := differing_scalars(shared, array.coordinates) & in_both:
            raise InputError(
                f"{array.label} has another {min(names)} than all rows of {codes.path}. "
                "Encode all inputs together, with --overwrite, so that each row gets its own."
            )


def _check_times_are_new(codes: Codes, source: Source, labels: list[Pieces]) -> None:
    stored = [open_labels(codes.path, entry) for entry in codes.labels]
    new = [
        replace(each, shape=(source.n_samples,), pieces=pieces)
        for each, pieces in zip(stored, labels, strict=True)
    ]
    if count := count_repeated_times(stored, new):
        raise InputError(
            f"{source.label} has {count} of the times that {codes.path} holds already, which would count "
            "twice. Leave those out. To replace them, or to tell them apart with --id-column, encode all "
            "inputs together, with --overwrite."
        )


def _labels_for(codes: Codes, source: Source) -> list[Pieces]:
    """The new rows' labels, in the order, units and dtypes of those stored."""
    source = replace(source, row_scalars=source.row_scalars | {entry["name"] for entry in codes.labels})
    own, found = {each.name: each for each in source.sample_coordinates}, []
    for entry in codes.labels:
        stored, new = open_labels(codes.path, entry), own.pop(entry["name"], None)
        new = new and in_units_of(new, stored.attributes)
        if not new and is_time(stored.attributes):
            raise InputError(
                f"{source.label} has no {entry['array']} that can be compared with those of {codes.path}. "
                "Check its units and calendar, or choose another output."
            )
        if (
            not new
            and stored.is_text
            and entry["name"]
            and entry["name"] == codes.annotations.get("id_column")
        ):
            raise InputError(
                f"{codes.path} labels its rows with {entry['name']!r}, but {source.label} has no such "
                "column. Add or rename it, or choose another output."
            )
        kinds = "uif" if stored.dtype.kind == "f" else "ui"
        if not (stored.is_text or (new.dtype.kind in kinds if new else stored.dtype.kind == "f")):
            raise InputError(
                f"{codes.path} labels its rows with numbers as {entry['array']!r}, but {source.label} has no "
                "such number for every row: they are absent, null or of another dtype. Correct that."
            )
        if not new:
            log.warning("%s has no %s that can be compared with those stored", source.label, entry["array"])
        found.append(labels_as(stored.dtype, new))
    for name in own:
        log.warning(
            "%s began without %s, so those of %s are left out",
            codes.path,
            name or "names of samples",
            source.label,
        )
    return found


def _open_for_append(path: Place, model: Coder) -> Codes:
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
    for entry in codes.labels:
        resize_labels(codes.path, entry, codes.n_samples)
    amend_group(codes.path, inputs=codes.inputs)
    files.remove_files(codes.other_ledgers())
