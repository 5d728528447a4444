"""Adding the scores of unseen rows to a store of codes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.dataset.agreement import differing_scalars
from streampca.dataset.coordinates import Pieces, labels_as
from streampca.dataset.ordering import count_repeated_times
from streampca.dataset.source import Source
from streampca.dataset.times import in_units_of, is_time
from streampca.models.base import BaseModel
from streampca.passes.passes import Passes
from streampca.readers.opening import open_path
from streampca.stores.amending import amend_group
from streampca.stores.arrays import OutputArray
from streampca.stores.codes import Codes, read_codes
from streampca.stores.groups import read_document, read_group
from streampca.stores.labels import append_labels, open_labels, read_annotations, resize_labels
from streampca.stores.ledger import Segment
from streampca.writers.codes import list_origins
from streampca.writers.projected import write_projected

log = logging.getLogger("streampca")


@dataclass(frozen=True)
class Addition:
    """Scores that lie past the end of a store of codes, where no reader sees them before `commit`."""

    codes: Codes  # as they will be
    target: OutputArray
    labels: list[Pieces]

    @classmethod
    def of(cls, codes: Codes, source: Source, segments: tuple[Segment, ...]) -> "Addition":
        """Check that the rows of `source` go with `codes`. `segments` are the ledger once they are in."""
        _check_scalars(codes, source)
        labels = _labels_for(codes, source)
        _check_times_are_new(codes, source, labels)
        scores = open_path(codes.path, "scores")
        assert scores.chunks is not None
        grown = replace(codes, inputs=codes.inputs + list_origins(source), segments=segments)
        target = OutputArray(
            codes.path / "scores",
            grown.n_samples,
            scores.shape[1:],
            scores.dtype,
            (codes.sample_dimension, "component"),
            0,
            scores.chunks[0],
            codes.n_samples,
        )
        return cls(grown, target, labels)

    def write_scores(self, passes: Passes, model: BaseModel) -> None:
        encoder = model.encoder(passes.source.dtype, passes.source.is_sparse)
        write_projected(passes, "Encoding", model, replace(encoder, dtype=self.target.dtype), self.target)

    def commit(self, old_rows: int, check_lock: Callable[[], None]) -> None:
        """Write the labels and the ledger, and then replace the scores' metadata, which is the commit."""
        new_rows = self.codes.n_samples - old_rows
        for entry, pieces in zip(self.codes.labels, self.labels, strict=True):
            append_labels(self.codes.path, entry, old_rows, new_rows, pieces(0, new_rows))
        self.codes.write_ledger(durable=True)
        check_lock()
        self.target.finish(read_document(self.target.path)["attributes"])
        _follow_scores(self.codes)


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


def open_for_append(path: AnyPath, model: BaseModel) -> Codes:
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
