"""Adding the scores of unseen rows to a store of codes."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.tiles import float_type
from streampca.dataset.agreement import differing_scalars
from streampca.dataset.coordinates import Pieces, labels_as
from streampca.dataset.ordering import count_repeated_times
from streampca.dataset.source import Source
from streampca.dataset.times import in_units_of, is_time
from streampca.jobs.applying import Written, stack_for, write_mapped
from streampca.models.base import BaseModel
from streampca.passes.options import RunKeywords, open_passes
from streampca.readers.opening import open_path
from streampca.readers.options import ReadOptions
from streampca.scheduled.recognise import recognise
from streampca.scheduled.unseen import Intake, find_unseen
from streampca.stores.amending import amend_group
from streampca.stores.arrays import OutputArray
from streampca.stores.codes import Codes, read_codes
from streampca.stores.groups import is_ours, read_document, read_group
from streampca.stores.labels import append_labels, open_labels, read_annotations, resize_labels
from streampca.stores.ledger import job_key
from streampca.stores.workspace import Workspace
from streampca.writers.codes import create_codes, describe_scores, list_origins

log = logging.getLogger("streampca")


def append_codes(
    workspace: Workspace,
    model: BaseModel,
    items: list[Any],
    read_options: ReadOptions,
    running: RunKeywords,
) -> Written:
    path = workspace.final
    codes = _open_for_append(path, model) if is_ours(path) else None
    ledger = codes.segments or () if codes else ()
    compare = partial(recognise, codes, model, workspace.work_dirs(), running) if codes else None
    intake = Intake(
        read_options, partial(stack_for, model, read_options), workspace.work_dirs(), running, compare
    )
    unseen = find_unseen(items, ledger, intake)
    source, old_rows = unseen.source, codes.n_samples if codes else 0
    seen = [segment.digest for segment in ledger]
    work_dirs = workspace.begin(
        job_key(source, unseen.stamps, read_options, "append", model.id, old_rows, seen) if source else None
    )
    if codes is None:
        if source is None:
            raise InputError("The inputs have 0 rows to encode.")
        absent = create_codes(
            workspace.draft, model, source, None, lambda _: unseen.segments, work_dirs, running
        )
        unseen.check_unchanged()
        workspace.publish()
        return describe_scores(
            path, model, source.n_samples, float_type(source.dtype), source.n_samples, absent
        )
    scores = open_path(path, "scores")
    if source is None:
        if unseen.segments != codes.segments:  # some were touched or moved
            replace(codes, segments=unseen.segments).write_ledger(durable=True)
        return describe_scores(path, model, old_rows, scores.dtype, 0, 0)

    # Until the scores' metadata is replaced, all that is written lies past their end.
    assert scores.chunks is not None
    _check_scalars(codes, source)
    labels = _labels_for(codes, source)
    _check_times_are_new(codes, source, labels)
    codes = replace(codes, inputs=codes.inputs + list_origins(source), segments=unseen.segments)
    dimensions = (codes.sample_dimension, "component")
    target = OutputArray(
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
    with open_passes(source, work_dirs, running) as passes:
        write_mapped(passes, "Encoding", model, encoder, target)
    unseen.check_unchanged()
    for entry, pieces in zip(codes.labels, labels, strict=True):
        append_labels(path, entry, old_rows, source.n_samples, pieces(0, source.n_samples))
    codes.write_ledger(durable=True)
    workspace.check_lock()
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


def _open_for_append(path: AnyPath, model: BaseModel) -> Codes:
    codes = read_codes(path)
    if codes.model_id != model.id:
        raise InputError(
            f"{path} holds scores of model {codes.model_id}, which can't be compared with those of model "
            f"{model.id}. Pass {path} itself as the model, or choose another output."
        )
    if codes.segments is None:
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
