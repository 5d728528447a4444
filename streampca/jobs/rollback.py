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
    """The version that `rollback` published.

    Attributes
    ----------
    path : str
        Where the version is. It serves as a model.
    version : int
        Its number, which is the state's highest.
    copy_of : int
        The number of the version that it repeats.
    model_id : str
        Its model's id.
    n_samples : int
        The number of rows that its model was fitted on.
    """

    path: str
    version: int
    copy_of: int
    model_id: str
    n_samples: int


def rollback(state: Location, to: int) -> RolledBack:
    """Publish an earlier version of a state again, as its newest.

    No version is removed, and a rerun changes nothing. The inputs that were taken in since that version
    count as unseen, so the next `update` that is given them takes them in again. Rejected inputs stay out.

    Parameters
    ----------
    state : path or URL
        A store that `update` wrote.
    to : int
        The number of the version to go back to. `info` lists those that the state has.

    Returns
    -------
    RolledBack
        The new `version`, its `path`, `model_id` and `n_samples`, and the version that it is a `copy_of`.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> _ = streampca.update("state.zarr", data[:60], 2)
    >>> _ = streampca.update("state.zarr", data[60:], 2)
    >>> result = streampca.rollback("state.zarr", to=1)
    >>> result.version, result.n_samples
    (3, 60)
    """
    path, _ = read_group(state, "state")
    with amend(path, "state") as workspace:
        numbers = list(newest_versions(workspace.final))
        if to not in numbers:
            choices = ", ".join(map(str, reversed(numbers)))
            raise InputError(f"--to is {to!r}, but {state} has the versions {choices}.")

        earlier = read_version(workspace.final, to)
        newest = read_version(workspace.final, numbers[0])
        # What the gate has rejected since stays out.
        ledger = replace(earlier.ledger, rejected=newest.ledger.rejected)

        is_rerun = newest.model.id == earlier.model.id and newest.ledger == ledger
        version = newest
        if not is_rerun:
            number = newest.number + 1
            version = replace(
                earlier, path=version_path(workspace.final, number), number=number, ledger=ledger
            )
            workspace.begin(None)
            pieces = PieceFolders(workspace.final, workspace.draft)
            add_version(workspace, version, pieces, drift=None, copy_of=to)

    return RolledBack(
        path=str(version.path),
        version=version.number,
        copy_of=to,
        model_id=version.model.id,
        n_samples=version.model.n_samples,
    )
