"""Adding the scores of unseen rows to a store of codes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.dataset.agreement import differing_scalars
from streampca.dataset.coordinates import Coordinate, Pieces, labels_as
from streampca.dataset.ordering import count_repeated_times
from streampca.dataset.row_filter import RowFilter
from streampca.dataset.source import Source
from streampca.dataset.times import in_units_of, is_time
from streampca.models.base import BaseModel
from streampca.passes.passes import Passes
from streampca.readers.opening import open_path
from streampca.scheduled.changes import Changes
from streampca.stores.amending import amend_group
from streampca.stores.arrays import OutputArray
from streampca.stores.codes import Codes, read_codes
from streampca.stores.groups import is_ours, read_document, read_group
from streampca.stores.labels import Entry, append_labels, open_labels, read_annotations, resize_labels
from streampca.stores.ledger import Ledger
from streampca.writers.codes import describe_input
from streampca.writers.projected import write_projected

log = logging.getLogger("streampca")


@dataclass(frozen=True)
class NewRows:
    """The rows that a run adds to codes."""

    source: Source
    kept: RowFilter | None  # None where all rows of `source` are new
    inputs: list[dict[str, Any]]  # as codes record them

    @classmethod
    def of(cls, changes: Changes) -> "NewRows | None":
        """Return the rows that `changes` add, or None if there are none."""
        source = changes.source
        if source is None:
            return None
        additions = changes.additions
        kept = None
        if any(each.kept for each in additions):
            kept = RowFilter.of(flags for each in additions for flags in each.flags())
        inputs = [describe_input(each.entry.label, each.rows.start, each.entry.counted) for each in additions]
        return cls(source, kept, inputs)


@dataclass(frozen=True)
class Tail:
    """Scores that lie past the end of a store of codes, where no reader sees them before `commit`."""

    codes: Codes  # as they were before this run
    new: NewRows
    target: OutputArray
    labels: list[Pieces]  # of the new rows, one for each of `codes.labels`

    @classmethod
    def of(cls, codes: Codes, new: NewRows, has_unindexed: bool) -> "Tail":
        """Check that the new rows go with `codes`, and return the place for their scores."""
        check_scalars(codes, new.source)
        labels = _labels_for(codes, new)
        n_rows = sum(each["rows"] for each in new.inputs)
        if has_unindexed:
            _check_times_are_new(codes, new.source.label, n_rows, labels)

        scores = open_path(codes.path, "scores")
        assert scores.chunks is not None
        target = OutputArray(
            path=codes.path / "scores",
            n_rows=codes.n_samples + n_rows,
            row_shape=scores.shape[1:],
            dtype=scores.dtype,
            dimensions=(codes.sample_dimension, "component"),
            axis=0,
            chunk_rows=scores.chunks[0],
            old_rows=codes.n_samples,
        )
        return cls(codes, new, target, labels)

    def write_scores(self, passes: Passes, model: BaseModel) -> None:
        """Encode the new rows, in the dtype of the stored scores."""
        encoder = model.encoder(passes.source.dtype, passes.source.is_sparse)
        encoder = replace(encoder, dtype=self.target.dtype)
        write_projected(passes, "Encoding", model, encoder, self.target, kept=self.new.kept)

    def commit(self, ledger: Ledger, check_lock: Callable[[], None]) -> Codes:
        """Write the labels and the ledger, and then replace the scores' metadata, which is the commit."""
        codes = replace(self.codes, inputs=self.codes.inputs + self.new.inputs, ledger=ledger)
        old_rows = self.target.old_rows
        new_rows = codes.n_samples - old_rows
        for entry, pieces in zip(codes.labels, self.labels, strict=True):
            append_labels(codes.path, entry, old_rows, new_rows, pieces(0, new_rows))
        codes.write_ledger(durable=True)

        check_lock()
        self.target.finish(read_document(self.target.path)["attributes"])
        _complete_append(codes)
        return codes


def open_for_adding(path: AnyPath, model: BaseModel, is_sync: bool) -> Codes | None:
    """Return the codes to go on from, or None if there are none or a mirror must replace them."""
    if not is_ours(path):
        return None
    codes = read_codes(path)
    if is_sync and (codes.model_id != model.id or codes.ledger is None):
        return None
    if codes.model_id != model.id:
        raise InputError(
            f"{path} holds scores of model {codes.model_id}, which can't be compared with those of model "
            f"{model.id}. Pass --keep-model, or choose another output."
        )
    if codes.ledger is None:
        raise InputError(f"{path} has no record of its rows' contents. Encode it again, with --overwrite.")

    # A killed run may have committed its scores and got no further.
    _, attributes = read_group(path, "codes")
    if attributes["inputs"] != codes.inputs or codes.other_ledgers():
        _complete_append(codes)
    return codes


def check_scalars(codes: Codes, source: Source) -> None:
    """Refuse inputs that differ in a scalar coordinate which the codes hold once for all their rows."""
    shared = read_annotations(codes.path, codes.annotations).coordinates
    for array in source.arrays:
        in_both = {each.name for each in shared} & {each.name for each in array.coordinates}
        if names := differing_scalars(shared, array.coordinates) & in_both:
            raise InputError(
                f"{array.label} has another {min(names)} than all rows of {codes.path}. "
                "Encode all inputs together, with --overwrite, so that each row gets its own."
            )


def _check_times_are_new(codes: Codes, label: str, n_rows: int, labels: list[Pieces]) -> None:
    """Refuse times that the stored labels have. Of unindexed rows, nothing else shows that they are known."""
    stored = [open_labels(codes.path, entry) for entry in codes.labels]
    new = [replace(each, shape=(n_rows,), pieces=pieces) for each, pieces in zip(stored, labels, strict=True)]
    if count := count_repeated_times(stored, new):
        raise InputError(
            f"{label} has {count} of the times that {codes.path} holds already, which would count "
            "twice. Leave those out. To replace them, pass --sync."
        )


def _labels_for(codes: Codes, rows: NewRows) -> list[Pieces]:
    """Return the new rows' labels, in the order, units and dtypes of those stored."""
    stored_names = {entry["name"] for entry in codes.labels}
    source = replace(rows.source, row_scalars=rows.source.row_scalars | stored_names)
    unused = {each.name: rows.kept.labels(each) if rows.kept else each for each in source.sample_coordinates}

    found = []
    for entry in codes.labels:
        stored = open_labels(codes.path, entry)
        new = unused.pop(entry["name"], None)
        if new:
            new = in_units_of(new, stored.attributes)
        _check_labels(codes, entry, stored, new, source.label)
        found.append(labels_as(stored.dtype, new))

    for name in unused:
        title = name or "names of samples"
        log.warning("%s began without %s, so those of %s are left out", codes.path, title, source.label)
    return found


def _check_labels(codes: Codes, entry: Entry, stored: Coordinate, new: Coordinate | None, label: str) -> None:
    """Refuse `new` labels that can't follow the `stored` ones, and warn of any that will be left blank."""
    if not new and is_time(stored.attributes):
        raise InputError(
            f"{label} has no {entry['array']} that can be compared with those of {codes.path}. "
            "Check its units and calendar, or choose another output."
        )

    is_id = entry["name"] and entry["name"] == codes.annotations.get("id_column")
    if not new and stored.is_text and is_id:
        raise InputError(
            f"{codes.path} labels its rows with {entry['name']!r}, but {label} has no such "
            "column. Add or rename it, or choose another output."
        )

    # Stored floats can take any number, or a blank. Stored integers can take only integers.
    has_floats = stored.dtype.kind == "f"
    kinds = "uif" if has_floats else "ui"
    fits = new.dtype.kind in kinds if new else has_floats
    if not (stored.is_text or fits):
        raise InputError(
            f"{codes.path} labels its rows with numbers as {entry['array']!r}, but {label} has no "
            "such number for every row: they are absent, null or of another dtype. Correct that."
        )
    if not new:
        log.warning("%s has no %s that can be compared with those stored", label, entry["array"])


def _complete_append(codes: Codes) -> None:
    """Bring the labels and the group in line with the committed scores, and remove older ledgers."""
    for entry in codes.labels:
        resize_labels(codes.path, entry, codes.n_samples)
    amend_group(codes.path, inputs=codes.inputs)
    files.remove_files(codes.other_ledgers())
