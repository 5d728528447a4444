"""Checking that a store is whole."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from streampca.archiving.opening import open_archive_source
from streampca.core.errors import AccessError, BudgetError, CheckError, InputError, reading
from streampca.core.files import AnyPath, Location
from streampca.core.marks import KIND_ATTRIBUTE
from streampca.core.resources import WorkDirs
from streampca.core.tiles import Tile
from streampca.jobs.info import describe_archive
from streampca.jobs.options import JobKeywords, parse_options
from streampca.jobs.run import Job, run_job
from streampca.models.loading import load, load_summary
from streampca.passes.options import RunOptions, open_passes
from streampca.passes.planner import Cost
from streampca.readers.defaults import with_defaults_from
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions
from streampca.stores.arrays import read_array
from streampca.stores.codes import read_codes
from streampca.stores.groups import KINDS, read_document, read_group
from streampca.stores.labels import open_labels, read_annotations
from streampca.stores.ledger import Ledger
from streampca.stores.pieces import PIECES
from streampca.stores.row_index import read_run
from streampca.stores.states import VERSIONS, newest_path, newest_versions, read_ledger, version_path


@dataclass(frozen=True)
class Verified:
    path: AnyPath
    kind: str
    rows: int  # that it holds, or was fitted on
    model_id: str | None
    max_error: float | None = None  # these three where an archive was compared with its inputs
    rmse: float | None = None
    ratio: float | None = None


def verify(store: Location, against: Any = None, **options: Unpack[JobKeywords]) -> Verified:
    """Read all of `store`, and compare an archive with the inputs `against`.

    A missing or damaged piece, or a breach of the archive's bound, is a CheckError that names it.
    """
    read_options, run_options = parse_options(options)
    path, attributes = read_group(store, *(KINDS if against is None else ["archive"]))
    kind = attributes[KIND_ATTRIBUTE]
    try:
        with reading(str(path)):
            rows, model_id = _verify(path, kind, attributes, run_options)
    except (AccessError, BudgetError):  # neither is damage
        raise
    except InputError as error:
        raise CheckError(str(error)) from error
    if against is None:
        return Verified(path, kind, rows, model_id)
    errors = _compare_archive(path, attributes["settings"], against, read_options, run_options)
    return Verified(path, kind, rows, model_id, **errors, ratio=describe_archive(path)["ratio"])


def _compare_archive(
    path: AnyPath, settings: dict[str, Any], inputs: Any, read_options: ReadOptions, run_options: RunOptions
) -> dict[str, float]:
    from streampca.archiving.compare import compare  # loads the compression
    from streampca.compression.bounds import Bound

    own = open_archive_source(path)
    bound = Bound(settings["bound"], settings["bound_kind"] == "rmse")
    read_options = with_defaults_from(own, read_options)
    source = open_source(inputs, read_options)
    with run_job(Job("verify", source, read_options, run_options)) as run, run.passes() as passes:
        return compare(passes, path, own, bound)


def _verify(
    path: AnyPath, kind: str, attributes: dict[str, Any], run_options: RunOptions
) -> tuple[int, str | None]:
    if kind == "summary":
        return load_summary(path).n_samples, None
    if kind in ("model", "autoencoder"):
        model = load(path)
        for name, values in model.derived_arrays().items():
            if not np.allclose(read_array(path, name), values, rtol=1e-12, atol=0):
                raise InputError(f"{path / name} does not agree with the model's variances. Restore it.")
        if "request" in attributes:  # a state's version
            load_summary(path / "summary")
        return model.n_samples, model.id
    if kind == "state":
        return _verify_state(path, run_options)
    labels = attributes.get("labels", [])
    if kind == "codes":
        codes = read_codes(path)
        model_path, model_attributes = read_group(path / "model", "model", "autoencoder")
        if (
            _verify(model_path, model_attributes[KIND_ATTRIBUTE], model_attributes, run_options)[1]
            != codes.model_id
        ):
            raise InputError(f"{model_path} is not the model of these scores. Restore it.")
        if codes.ledger is None and "labels" in attributes:
            raise InputError(f"{path / 'scores'} has lost its ledger. Restore it.")
        read_annotations(path, codes.annotations)
        _verify_pieces(path, codes.ledger or Ledger())
    for coordinate in (open_labels(path, entry) for entry in labels):
        for _ in coordinate.pieces(0, (coordinate.shape or (1,))[0]):
            pass
    axis = attributes.get("settings", {}).get("layout", attributes).get("sample_axis")
    source = open_source(path, ReadOptions(attributes.get("array", "scores"), axis))
    if list(source.arrays[0].shape) != attributes.get("shape", list(source.arrays[0].shape)):
        raise InputError(f"{path} was changed after it was written. Restore it or write it again.")
    with open_passes(source, WorkDirs(), run_options) as passes:
        passes.reduce("Verifying", Cost(per_row=0), _Reader)
    return source.n_samples, attributes.get("model_id")


def _verify_state(path: AnyPath, run_options: RunOptions) -> tuple[int, str | None]:
    """Check every version, and describe the newest. Other runs may add and prune versions meanwhile."""
    while True:
        newest_path(path)
        read_document(path / VERSIONS)
        numbers = list(newest_versions(path))
        found = []
        checked: set[str] = set()
        for number in range(max(numbers, default=0), min(numbers, default=1) - 1, -1):
            version = version_path(path, number)
            try:
                found.append(_verify(version, "model", read_group(version, "model")[1], run_options))
                ledger = read_ledger(path, number)
                _verify_pieces(path, ledger, skipped=checked)
                checked |= ledger.pieces
            except (InputError, OSError):
                # Pruning goes from the oldest up, so it never leaves a version below one that it removed.
                if any(other <= number for other in newest_versions(path)):
                    raise
                break
        if found:
            return found[0]


def _verify_pieces(store: AnyPath, ledger: Ledger, skipped: Collection[str] = ()) -> None:
    if ledger.pieces:
        read_document(store / PIECES)
    for name in sorted(ledger.pieces.difference(skipped)):
        if name in ledger.index:
            for _ in read_run(store / PIECES / name):
                pass
        else:
            load_summary(store / PIECES / name)


class _Reader:
    """Reading a chunk checks it."""

    def add(self, first_row: int, tile: Tile) -> None:
        pass

    def finish(self) -> None:
        return None
