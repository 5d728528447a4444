"""A state's versions: reading the newest, making the next from it, and publishing that."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath, Location
from streampca.core.serialization import digest
from streampca.models.loading import load, load_summary
from streampca.models.pca import Model
from streampca.models.summary import Summary, joint_mask
from streampca.scheduled.drift import Drift
from streampca.solvers.options import FitOptions
from streampca.stores.groups import read_group
from streampca.stores.ledger import Segment
from streampca.stores.models import write_model_arrays
from streampca.stores.states import newest_versions, prepare_version, publish_version, read_seen, version_path
from streampca.stores.summaries import write_summary
from streampca.stores.workspace import Workspace

log = logging.getLogger("streampca")

Settings = dict[str, Any]  # the options of an update, as JSON values


@dataclass(frozen=True)
class Version:
    """One published version of a state."""

    path: AnyPath
    number: int
    model: Model
    summary: Summary
    settings: Settings
    ledger: tuple[Segment, ...]

    def check_can_continue(self, state: Location, missing: str, sample_weights: str | None) -> None:
        """Refuse options under which new rows would count otherwise than the old ones did."""
        before = self.settings.get("sample_weights")
        if before != sample_weights:
            option = f"--sample-weights {before}" if before else "no --sample-weights"
            raise InputError(f"The state {state} took in its rows with {option}. Pass the same.")
        # Rows that had no gap are the same under drop-rows, so a state can change to that, but not back.
        if missing == "error" and self.summary.missing != "error":
            raise InputError(
                f"The state {state} took in its rows with --missing {self.summary.missing}. Pass the same."
            )

    def differs_from(self, settings: Settings) -> bool:
        """Tell whether `settings` differ from this version's, and log which do."""
        changed = [name for name in self.settings | settings if self.settings.get(name) != settings.get(name)]
        if changed:
            log.warning(
                "This run's options differ from those of version %d in: %s", self.number, ", ".join(changed)
            )
        return bool(changed)


def read_newest(state: AnyPath) -> Version | None:
    number = next(newest_versions(state), None)
    if number is None:
        return None
    path = version_path(state, number)
    summary = load_summary(path / "summary")
    _, attributes = read_group(path, "model")
    ledger = read_seen(state, number) or summary.segments
    return Version(path, number, load(path), summary, attributes["request"], ledger)


def describe_settings(fit_options: FitOptions, align: bool, sample_weights: str | None) -> Settings:
    settings = asdict(fit_options)
    count = fit_options.n_components and (fit_options.share or int(fit_options.n_components))
    settings["n_components"] = repr(count)
    settings["align"] = bool(align)
    if fit_options.weights is None:
        del settings["weights"]
    else:
        settings["weights"] = digest(fit_options.weights)
    if sample_weights:
        settings["sample_weights"] = sample_weights
    return settings


def fold(old: Summary | None, new: Summary | None) -> Summary:
    if old and new:
        if old.factor and (count := np.count_nonzero(new.mask & ~old.mask)):
            raise InputError(
                f"The new input has values in {count} features that the state lacks in every row, so none of "
                f"its {old.n_samples} rows would count. Mask those features, or start a new state."
            )
        return replace(
            old,
            present=joint_mask([("the state", old), ("the new input", new)]),
            tolerance=max(old.tolerance, new.tolerance),
            absent_chunks=old.absent_chunks + new.absent_chunks,
        ).with_rows_of([old, new])
    if not (summary := old or new):
        raise InputError("The inputs have 0 rows to fit on, but a variance needs 2 or more.")
    return summary


def add_version(
    workspace: Workspace, number: int, model: Model, summary: Summary, settings: Settings, drift: Drift | None
) -> AnyPath:
    """Write and publish version `number`, and return its path."""
    workspace.check_lock()
    draft = prepare_version(workspace.final, number, workspace.draft)
    files.make_folder(draft / "summary")
    write_summary(summary.to_record(), draft / "summary")
    attributes = write_model_arrays(model.to_record(), draft)
    attributes |= {"request": settings, "drift": asdict(drift) if drift else None}
    workspace.check_lock()
    return publish_version(workspace.final, number, draft, attributes)
