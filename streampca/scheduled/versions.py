"""A state's versions: reading the newest, making the next from it, and publishing that."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

from streampca.core import files
from streampca.core.errors import InputError
from streampca.core.files import AnyPath, Location
from streampca.core.serialization import digest
from streampca.models.loading import load, load_summary
from streampca.models.pca import Model
from streampca.models.summary import Summary
from streampca.solvers.options import FitOptions
from streampca.stores.groups import LEDGER, read_group
from streampca.stores.ledger import Ledger, seal
from streampca.stores.models import write_model_arrays
from streampca.stores.pieces import PieceFolders
from streampca.stores.states import (
    newest_versions,
    prepare_version,
    publish_version,
    read_ledger,
    version_path,
)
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
    ledger: Ledger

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
    """Return a state's newest version, or None if it has none."""
    number = next(newest_versions(state), None)
    return None if number is None else read_version(state, number)


def read_version(state: AnyPath, number: int) -> Version:
    """Return one version of a state, with its summary and its ledger."""
    path = version_path(state, number)
    _, attributes = read_group(path, "model")
    summary = replace(load_summary(path / "summary"), segments=())
    return Version(
        path, number, cast(Model, load(path)), summary, attributes["request"], read_ledger(state, number)
    )


def describe_settings(fit_options: FitOptions, align: bool, sample_weights: str | None) -> Settings:
    """Return an update's options as JSON values, which are equal for equal options."""
    settings = asdict(fit_options)
    count = fit_options.n_components
    if count:
        count = fit_options.share or int(count)
    settings["n_components"] = repr(count)
    settings["align"] = bool(align)
    if fit_options.weights is None:
        del settings["weights"]
    else:
        settings["weights"] = digest(fit_options.weights)
    if sample_weights:
        settings["sample_weights"] = sample_weights
    return settings


def add_version(workspace: Workspace, version: Version, pieces: PieceFolders, **attributes: Any) -> None:
    """Write and publish a version, after the pieces that its ledger needs."""
    workspace.check_lock()
    draft = prepare_version(workspace.final, version.number, workspace.draft)
    pieces.install(version.ledger.pieces, workspace.final)

    files.make_folder(draft / "summary")
    write_summary(version.summary.to_record(), draft / "summary")
    files.put(draft / LEDGER, seal(version.ledger.to_json()))
    attributes |= write_model_arrays(version.model.to_record(), draft)

    workspace.check_lock()
    publish_version(workspace.final, version.number, draft, attributes | {"request": version.settings})
