"""The steps of one update, from a state's newest version to the next."""

from dataclasses import asdict, dataclass, replace

from streampca.core.resources import WorkDirs
from streampca.models.pca import Model
from streampca.models.summary import Summary
from streampca.scheduled.changes import Changes
from streampca.scheduled.drift import Drift
from streampca.scheduled.groups import Grouper, Regrouped, intact_groups
from streampca.scheduled.indexing import extend_index
from streampca.scheduled.intake import Intake
from streampca.scheduled.modelling import Modelling
from streampca.scheduled.versions import Version, add_version
from streampca.stores.ledger import Ledger
from streampca.stores.states import replace_ledger, version_path
from streampca.stores.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class Updater:
    """One update of a locked state, once its changes are known. A dry run leaves the state as it is."""

    workspace: Workspace
    modelling: Modelling
    intake: Intake
    last: Version | None  # None for a new state
    old: Summary | None  # that of `last`, under this run's --missing
    changes: Changes
    is_dry_run: bool

    @property
    def loses_rows(self) -> bool:
        """Tell whether any of the state's groups must be built again."""
        groups = self.changes.ledger.groups
        return len(intact_groups(groups, self.changes, self.intake.options.sync)) < len(groups)

    def is_current(self, version: Version) -> bool:
        """Tell whether `version` has this run's options and rows already."""
        if version.differs_from(self.modelling.settings(version.summary)):
            return False
        return not (self.changes.additions or self.loses_rows)

    def record_inputs(self, last: Version) -> None:
        """Record the inputs that were touched, moved, copied or indexed, without a new version."""
        if not self.is_dry_run:
            self._replace_ledger(last, extend_index(self.changes, self.intake.pieces))

    def summarize(self, work_dirs: WorkDirs) -> Regrouped:
        """Summarise what must be read. Raise if the gate rejects an input, or too many rows are lost."""
        gate = self.modelling.open_gate(self.last, self.old)
        grouper = Grouper(self.changes, self.intake, self.modelling.fit_options, work_dirs, self.old)
        regrouped = grouper.regroup(self.changes.ledger.groups, gate)

        if self.last and gate and gate.rejections:
            if not self.is_dry_run:
                rejected = (*self.last.ledger.rejected, *(each.entry for each in gate.rejections))
                self._replace_ledger(self.last, replace(self.last.ledger, rejected=rejected))
            raise gate.refusal(is_recorded=not self.is_dry_run)
        if self.old and self.loses_rows:
            self.intake.options.check_shrink(
                self.old.n_samples, regrouped.total.n_samples if regrouped.total else 0
            )
        return regrouped

    def solve(self, regrouped: Regrouped) -> tuple[Model, Drift | None]:
        """Return the new model, and how far it has drifted from the last one if there is one."""
        model = self.modelling.solve(regrouped.total)
        if self.last is None:
            return model, None
        # An accepted input may well turn the subspace.
        is_judged = not any(addition.is_accepted for addition in self.changes.additions)
        return self.modelling.follow(self.last.model, model, regrouped.new_rows, is_judged)

    def index_rows(self, regrouped: Regrouped) -> Ledger:
        """Add the new rows to the row index, and return the next version's ledger."""
        ledger = extend_index(self.changes, self.intake.pieces)
        return replace(ledger, groups=regrouped.groups, bundles=regrouped.bundles)

    def publish(self, model: Model, regrouped: Regrouped, ledger: Ledger, drift: Drift | None) -> Version:
        """Publish the next version, unless this is a dry run, and return it."""
        assert regrouped.total is not None
        number = self.last.number + 1 if self.last else 1
        version = Version(
            path=version_path(self.workspace.final, number),
            number=number,
            model=model,
            summary=regrouped.total,
            settings=self.modelling.settings(regrouped.total),
            ledger=ledger,
        )
        if not self.is_dry_run:
            add_version(self.workspace, version, self.intake.pieces, drift=asdict(drift) if drift else None)
        return version

    def _replace_ledger(self, last: Version, ledger: Ledger) -> None:
        """Give the last version another ledger, after the pieces that it needs."""
        if ledger != last.ledger:
            self.workspace.check_lock()
            self.intake.pieces.install(ledger.pieces, self.workspace.final)
            replace_ledger(self.workspace.final, last.number, ledger)
