"""Removing the old versions of a state."""

from dataclasses import dataclass

from streampca.core.errors import InputError
from streampca.core.files import Location
from streampca.stores.groups import read_group
from streampca.stores.publishing import amend
from streampca.stores.states import remove_versions


@dataclass(frozen=True)
class Pruned:
    """What `prune` removed.

    Attributes
    ----------
    path : str
        Where the state is.
    removed : list of int
        The numbers of the versions that were removed.
    """

    path: str
    removed: list[int]


def prune(state: Location, keep: int) -> Pruned:
    """Remove a state's old versions. The rows that they took in stay counted.

    Parameters
    ----------
    state : path or URL
        A store that `update` wrote.
    keep : int
        How many of the newest versions to keep, 1 or more.

    Returns
    -------
    Pruned
        The state's `path`, and the numbers of the `removed` versions.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> data = np.random.default_rng(0).normal(size=(100, 5))
    >>> _ = streampca.update("state.zarr", data[:60], 2)
    >>> _ = streampca.update("state.zarr", data[60:], 2)
    >>> streampca.prune("state.zarr", keep=1).removed
    [1]
    """
    if not isinstance(keep, int) or keep < 1:
        raise InputError(f"--keep must be a whole number, 1 or more, not {keep!r}.")
    path, _ = read_group(state, "state")
    with amend(path, "state") as workspace:
        return Pruned(str(path), remove_versions(workspace.final, keep))
