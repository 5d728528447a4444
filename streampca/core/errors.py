"""Expected failures. Each message gives the cause, the place and the remedy."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

LONGEST_CAUSE = 300  # characters of a library's message that are quoted


class StreamPCAError(Exception):
    """The base class of every expected failure.

    It is raised as such where no subclass fits, as when a cluster's scheduler can't be reached.

    Attributes
    ----------
    exit_status : int
        The status with which the command exits. It is 1 unless a subclass says otherwise.
    figures : dict
        The numbers behind the failure, as JSON values. It is empty for most errors.

    Examples
    --------
    >>> import streampca
    >>> try:
    ...     streampca.fit("absent.npy", 2)
    ... except streampca.StreamPCAError as error:
    ...     print(error.exit_status)
    2
    """

    exit_status = 1

    def __init__(self, *arguments: object, **figures: Any) -> None:
        super().__init__(*arguments)
        self.figures = figures  # JSON values that explain the failure


class InputError(StreamPCAError, ValueError):
    """An option, an input or an output path can't be used.

    It is also a `ValueError`. The command exits with status 2, and running it again won't help.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> try:
    ...     streampca.fit(np.eye(5), 2, workers=0)
    ... except streampca.InputError as error:
    ...     print(error)
    --workers must be a whole number, 1 or more, not 0.
    """

    exit_status = 2


class PathNotFoundError(InputError, FileNotFoundError):
    """Nothing is at the given path."""


class OutputExistsError(InputError, FileExistsError):
    """The output path is taken."""


class AccessError(InputError, PermissionError):
    """The credentials for an object store are missing, or the store has refused them."""


class BudgetError(InputError):
    """The job needs more memory than it may use, or was allowed more than a cluster's workers have.

    It is an `InputError`, so the command exits with status 2.

    Parameters
    ----------
    message : str
        The cause and the remedy.
    needed : float, default 0
        The bytes of memory that the job needs, or 0 if that is not the issue. It is kept as an attribute,
        and in `figures` as `needed_bytes`.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> try:
    ...     streampca.fit(np.eye(5), 2, memory="10MB")
    ... except streampca.BudgetError as error:
    ...     print(error.needed > 10e6)
    True
    """

    def __init__(self, message: str, needed: float = 0) -> None:
        super().__init__(message)
        self.needed = needed  # in bytes
        if 0 < needed < math.inf:
            self.figures["needed_bytes"] = math.ceil(needed)


class AccuracyError(StreamPCAError, ArithmeticError):
    """No solver can show that its result is within the tolerance, or `krylov` did not converge.

    It is also an `ArithmeticError`. The command exits with status 1.

    Examples
    --------
    >>> import streampca
    >>> streampca.AccuracyError.exit_status
    1
    """


class WriteError(StreamPCAError, OSError):
    """The file system refused a write to the output or to scratch space, as on a full disk.

    It is also an `OSError`. The command exits with status 1.

    Examples
    --------
    >>> import streampca
    >>> streampca.WriteError.exit_status
    1
    """


class BusyError(StreamPCAError):
    """Another run is writing the same output.

    The command exits with status 75, which tells a scheduler to try again later.

    Examples
    --------
    >>> import streampca
    >>> streampca.BusyError.exit_status
    75
    """

    exit_status = 75


class CheckError(StreamPCAError):
    """A check that the user asked for has failed.

    Either `verify` found damage or a breach of an archive's bound, or `update` found a drift past
    `max_drift`. The command exits with status 3.

    Examples
    --------
    >>> import streampca
    >>> streampca.CheckError.exit_status
    3
    """

    exit_status = 3


class GapError(InputError):
    """A value is missing, though neither its whole row nor its whole feature is."""

    def __init__(
        self, place: str, markers: tuple[float, ...] = (), count: int = 0, features: int = 0
    ) -> None:
        super().__init__(place, markers, count, features)
        if count:
            self.figures.update(gaps=count, features_with_gaps=features)

    def __str__(self) -> str:
        place, markers, count, features = self.args
        declared = "".join(f" or its declared fill value {marker:g}" for marker in markers)
        if count == 0:  # the gaps were not counted
            amount = ""
        elif count == 1:
            amount = ", the only gap"
        else:
            noun = "features" if features > 1 else "feature"
            amount = f", the first of {count} gaps in {features} {noun}"
        return (
            f"{place} is missing (NaN{declared}){amount}. Correct the input. Or fit with "
            "--missing mean to use the feature's mean there, or --missing drop-rows to leave such rows out."
        )


class BadCellError(InputError):
    """A value can't be used, and only its position is known. The pass catches this and names the file."""

    def __init__(self, row: int, feature: int, value: float) -> None:
        super().__init__(row, feature, value)
        self.row = row
        self.feature = feature
        self.value = value

    def explain(self, place: str, markers: tuple[float, ...] = ()) -> InputError:
        """Return the error to show to the user, in which `place` describes the cell."""
        if math.isnan(self.value):
            return GapError(place, markers)
        if math.isinf(self.value):
            return InputError(f"{place} is {self.value}. Replace or remove infinite values.")
        return InputError(
            f"{place} is {self.value:g}, too large to compute with. Rescale or remove such values."
        )

    def __str__(self) -> str:
        return str(self.explain(f"row {self.row}, feature {self.feature}"))


def import_extra(module: str, extra: str, subject: str) -> Any:
    """Import an optional module, or raise an InputError that names the extra to install.

    `subject` is what needs the module, in the plural, such as "CSV files".
    """
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(
            f"{subject} need the {package} package. Install streampca's {extra} extra."
        ) from None


def redact(text: str) -> str:
    """Return `text` without the credentials that its URLs may hold: a user and password, or a query."""
    text = re.sub(r"://[^\s/@]*(:[^\s@]*)?@", "://", text)
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", text)


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Turn whatever a format's library raises into an InputError that names `place`."""
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except BlockingIOError as error:
        raise InputError(
            f"{place} is locked by a program that has it open for writing. Close it there."
        ) from error
    except NotImplementedError as error:
        raise InputError(f"{place} is in a form that streampca can't read: {error}") from error
    except PermissionError as error:
        raise InputError(f"{place} can't be read: {error.strerror or redact(str(error))}.") from error
    except Exception as error:
        # Each library has exception types of its own.
        one_line = " ".join(redact(str(error)).split())
        cause = one_line[:LONGEST_CAUSE].rstrip(".") or type(error).__name__
        raise InputError(f"{place} can't be read: {cause}. Is it damaged or incomplete?") from error


@contextmanager
def writing(place: str) -> Iterator[None]:
    """Turn the file system's refusal of a write into a WriteError that names `place`."""
    try:
        yield
    except StreamPCAError:
        raise
    except OSError as error:
        cause = error.strerror or redact(str(error))
        raise WriteError(f"{place} can't be written: {cause}. Fix that or choose another path.") from error
