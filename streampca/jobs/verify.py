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
from streampca.jobs.docstrings import READING, RUNNING, other_parameters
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
    """A store that `verify` found whole.

    Attributes
    ----------
    path : path
        Where the store is.
    kind : str
        What it holds, such as "model", "codes", "state" or "archive".
    rows : int
        The number of rows that it holds, or was fitted on.
    model_id : str or None
        The id of its model, if it has one.
    max_error : float or None
        An archive's largest error. This and the next two are None unless it was compared with its inputs.
    rmse : float or None
        Its root-mean-square error.
    ratio : float or None
        Its compression ratio.
    """

    path: AnyPath
    kind: str
    rows: int
    model_id: str | None
    max_error: float | None = None
    rmse: float | None = None
    ratio: float | None = None


@other_parameters(READING, RUNNING)
def verify(store: Location, against: Any = None, **options: Unpack[JobKeywords]) -> Verified:
    """Read all of a store to check that it is whole, and optionally compare an archive with its inputs.

    Parameters
    ----------
    store : path or URL
        Any store that streampca wrote.
    against : path, URL, glob, array or list of them, optional
        The inputs that the archive `store` was made from. Their values are compared in order.
    **options
        The keywords under "Other Parameters". Those for reading apply to `against`.

    Returns
    -------
    Verified
        The store's `kind`, `rows` and `model_id`. With `against`, also `max_error`, `rmse` and `ratio`.

    Raises
    ------
    CheckError
        If a piece is missing or damaged, or the archive breaches its bound. The message names the place.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> _ = streampca.encode(streampca.fit(data, 2), data, "codes.zarr")
    >>> result = streampca.verify("codes.zarr")
    >>> result.kind, result.rows
    ('codes', 100)
    """
    read_options, run_options = parse_options(options)
    kinds = KINDS if against is None else ["archive"]
    path, attributes = read_group(store, *kinds)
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
    """Return an archive's largest and RMS error against `inputs`. A breach of its bound is a CheckError."""
    from streampca.archiving.compare import compare  # loads the compression
    from streampca.compression.bounds import Bound

    archive = open_archive_source(path)
    bound = Bound(settings["bound"], settings["bound_kind"] == "rmse")
    read_options = with_defaults_from(archive, read_options)
    source = open_source(inputs, read_options)
    with run_job(Job("verify", source, read_options, run_options)) as run, run.passes() as passes:
        return compare(passes, path, archive, bound)


def _verify(
    path: AnyPath, kind: str, attributes: dict[str, Any], run_options: RunOptions
) -> tuple[int, str | None]:
    """Read all of a store, and return its number of rows and its model's id. Damage is an InputError."""
    if kind == "summary":
        return load_summary(path).n_samples, None
    if kind in ("model", "autoencoder"):
        return _verify_model(path, attributes)
    if kind == "state":
        return _verify_state(path)

    if kind == "codes":
        _verify_codes(path, attributes)
    _verify_labels(path, attributes)
    n_rows = _verify_array(path, attributes, run_options)
    return n_rows, attributes.get("model_id")


def _verify_model(path: AnyPath, attributes: dict[str, Any]) -> tuple[int, str]:
    """Check a model, and return its number of samples and its id."""
    model = load(path)  # checks the arrays that its id covers
    for name, values in model.derived_arrays().items():
        if not np.allclose(read_array(path, name), values, rtol=1e-12, atol=0):
            raise InputError(f"{path / name} does not agree with the model's variances. Restore it.")
    if "request" in attributes:  # a state's version
        load_summary(path / "summary")
    return model.n_samples, model.id


def _verify_codes(path: AnyPath, attributes: dict[str, Any]) -> None:
    """Check what codes hold beside their scores and labels: the model, the ledger and the annotations."""
    codes = read_codes(path)
    model_path, model_attributes = read_group(path / "model", "model", "autoencoder")
    _, model_id = _verify_model(model_path, model_attributes)
    if model_id != codes.model_id:
        raise InputError(f"{model_path} is not the model of these scores. Restore it.")
    if codes.ledger is None and "labels" in attributes:  # format 1 has neither
        raise InputError(f"{path / 'scores'} has lost its ledger. Restore it.")
    read_annotations(path, codes.annotations)
    _verify_pieces(path, codes.ledger or Ledger())


def _verify_labels(path: AnyPath, attributes: dict[str, Any]) -> None:
    """Read all of a store's names, ids and coordinates."""
    for entry in attributes.get("labels", []):
        coordinate = open_labels(path, entry)
        length = coordinate.shape[0] if coordinate.shape else 1
        for _ in coordinate.pieces(0, length):
            pass


def _verify_array(path: AnyPath, attributes: dict[str, Any], run_options: RunOptions) -> int:
    """Read every chunk of a store's main array, and return its number of rows."""
    # An archive has its sample axis in its settings, and decoded data have it among their attributes.
    layout = attributes.get("settings", {}).get("layout", attributes)
    read_options = ReadOptions(var=attributes.get("array", "scores"), sample_axis=layout.get("sample_axis"))
    source = open_source(path, read_options)
    shape = list(source.arrays[0].shape)
    if shape != attributes.get("shape", shape):
        raise InputError(f"{path} was changed after it was written. Restore it or write it again.")

    with open_passes(source, WorkDirs(), run_options) as passes:
        passes.reduce("Verifying", Cost(per_row=0), _Reader)
    return source.n_samples


def _verify_state(path: AnyPath) -> tuple[int, str]:
    """Check every version of a state, and return the newest one's number of samples and id.

    Other runs may add and prune versions meanwhile. If the newest is pruned under it, the check starts again.
    """
    while True:
        newest_path(path)  # refuses a state without a version
        read_document(path / VERSIONS)
        numbers = list(newest_versions(path))
        newest = max(numbers, default=0)
        oldest = min(numbers, default=1)

        found = []
        checked: set[str] = set()
        for number in range(newest, oldest - 1, -1):
            version = version_path(path, number)
            try:
                _, attributes = read_group(version, "model")
                found.append(_verify_model(version, attributes))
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
    """Read the summaries and the runs of the row index that `ledger` names, but for those in `skipped`."""
    if ledger.pieces:
        read_document(store / PIECES)
    for name in sorted(ledger.pieces.difference(skipped)):
        if name in ledger.index:
            for _ in read_run(store / PIECES / name):
                pass
        else:
            load_summary(store / PIECES / name)


class _Reader:
    """An accumulator that keeps nothing, since reading a chunk is what checks it."""

    def add(self, first_row: int, tile: Tile) -> None:
        pass

    def finish(self) -> None:
        return None
