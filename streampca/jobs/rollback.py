"""Publishing an earlier version of a state again."""

from dataclasses import dataclass, replace

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.scheduled.versions import add_version, read_version
from streampca.stores.groups import read_group
from streampca.stores.pieces import PieceFolders
from streampca.stores.publishing import amend
from streampca.stores.states import newest_versions, version_path


@dataclass(frozen=True)
class RolledBack:
    """The version that `rollback` published."""

    path: str
    version: int
    copy_of: int
    model_id: str
    n_samples: int


def rollback(state: Location, to: int) -> RolledBack:
    """Publish version `to` of `state` again, as its newest. Inputs taken in since then count as unseen."""
    path, _ = read_group(state, "state")
    with amend(path, "state") as workspace:
        numbers = list(newest_versions(workspace.final))
        if to not in numbers:
            raise InputError(
                f"--to is {to!r}, but {state} has the versions {', '.join(map(str, numbers[::-1]))}."
            )
        earlier = read_version(workspace.final, to)
        newest = read_version(workspace.final, numbers[0])
        # What the gate has rejected since stays out.
        ledger = replace(earlier.ledger, rejected=newest.ledger.rejected)
        version = newest
        if (newest.model.id, newest.ledger) != (earlier.model.id, ledger):  # or else this is a rerun
            number = newest.number + 1
            version = replace(
                earlier, path=version_path(workspace.final, number), number=number, ledger=ledger
            )
            workspace.begin(None)
            pieces = PieceFolders(workspace.final, workspace.draft)
            add_version(workspace, version, pieces, drift=None, copy_of=to)
    return RolledBack(str(version.path), version.number, to, version.model.id, version.model.n_samples)
