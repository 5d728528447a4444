"""Checking that a store is whole."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from streampca.core.errors import BudgetError, CheckError, InputError, reading
from streampca.core.files import AnyPath, Location
from streampca.core.marks import KIND_ATTRIBUTE
from streampca.core.tiles import Tile
from streampca.jobs.info import describe_archive
from streampca.jobs.options import JobKeywords, check_keywords, take_running
from streampca.passes.options import RunKeywords, open_passes
from streampca.passes.planner import Cost
from streampca.readers.opening import open_source
from streampca.readers.options import ReadOptions
from streampca.stores.arrays import read_array
from streampca.stores.codes import read_codes
from streampca.stores.groups import KINDS, read_document, read_group
from streampca.stores.labels import open_labels, read_annotations
from streampca.stores.models import DERIVED_ARRAYS, load
from streampca.stores.states import VERSIONS, newest_path, newest_versions, version_path
from streampca.stores.summaries import load_summary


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
    check_keywords(options)
    path, attributes = read_group(store, *(KINDS if against is None else ["archive"]))
    kind, running = attributes[KIND_ATTRIBUTE], take_running(dict(options))
    try:
        with reading(str(path)):
            rows, model_id = _verify(path, kind, attributes, running)
    except BudgetError:
        raise
    except InputError as error:
        raise CheckError(str(error)) from error
    if against is None:
        return Verified(path, kind, rows, model_id)
    from streampca.archiving.compare import compare

    errors = compare(path, attributes["settings"], against, options)
    return Verified(path, kind, rows, model_id, **errors, ratio=describe_archive(path)["ratio"])


def _verify(
    path: AnyPath, kind: str, attributes: dict[str, Any], running: RunKeywords
) -> tuple[int, str | None]:
    if kind == "summary":
        return load_summary(path).n_samples, None
    if kind in ("model", "autoencoder"):
        model = load(path)
        for name in DERIVED_ARRAYS if kind == "model" else ():
            if not np.allclose(read_array(path, name), getattr(model, name), rtol=1e-12, atol=0):
                raise InputError(f"{path / name} does not agree with the model's variances. Restore it.")
        if "request" in attributes:  # a state's version
            load_summary(path / "summary")
        return model.n_samples, model.id
    if kind == "state":
        return _verify_state(path, running)
    labels = attributes.get("labels", [])
    if kind == "codes":
        codes = read_codes(path)
        model_path, model_attributes = read_group(path / "model", "model", "autoencoder")
        if (
            _verify(model_path, model_attributes[KIND_ATTRIBUTE], model_attributes, running)[1]
            != codes.model_id
        ):
            raise InputError(f"{model_path} is not the model of these scores. Restore it.")
        if codes.segments is None and "labels" in attributes:
            raise InputError(f"{path / 'scores'} has lost its ledger. Restore it.")
        read_annotations(path, codes.annotations)
    for coordinate in (open_labels(path, entry) for entry in labels):
        for _ in coordinate.pieces(0, (coordinate.shape or (1,))[0]):
            pass
    axis = attributes.get("settings", {}).get("layout", attributes).get("sample_axis")
    source = open_source(path, ReadOptions(attributes.get("array", "scores"), axis))
    if list(source.arrays[0].shape) != attributes.get("shape", list(source.arrays[0].shape)):
        raise InputError(f"{path} was changed after it was written. Restore it or write it again.")
    with open_passes(source, None, running) as passes:
        passes.reduce("Verifying", Cost(per_row=0), _Reader)
    return source.n_samples, attributes.get("model_id")


def _verify_state(path: AnyPath, running: RunKeywords) -> tuple[int, str | None]:
    """Check every version, and describe the newest. Other runs may add and prune versions meanwhile."""
    while True:
        newest_path(path)
        read_document(path / VERSIONS)
        numbers = list(newest_versions(path))
        found = []
        for number in range(max(numbers, default=0), min(numbers, default=1) - 1, -1):
            version = version_path(path, number)
            try:
                found.append(_verify(version, "model", read_group(version, "model")[1], running))
            except (InputError, OSError):
                # Pruning goes from the oldest up, so it never leaves a version below one that it removed.
                if any(other <= number for other in newest_versions(path)):
                    raise
                break
        if found:
            return found[0]


class _Reader:
    """Reading a chunk checks it."""

    def add(self, first_row: int, tile: Tile) -> None:
        pass

    def finish(self) -> None:
        return None
