"""Removing the old versions of a state."""

from dataclasses import dataclass

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.stores.groups import read_group
from streampca.stores.publishing import amend
from streampca.stores.states import remove_versions


@dataclass(frozen=True)
class Pruned:
    path: str
    removed: list[int]


def prune(state: Location, keep: int) -> Pruned:
    """Remove all but the newest `keep` versions. The rows that they took in stay counted."""
    if not isinstance(keep, int) or keep < 1:
        raise InputError(f"--keep must be a whole number, 1 or more, not {keep!r}.")
    path, _ = read_group(state, "state")
    with amend(path, "state") as workspace:
        return Pruned(str(path), remove_versions(workspace.final, keep))
