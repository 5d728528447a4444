"""Expected failures. Each message gives the cause, the place and the remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


class StreamPCAError(Exception):
    """The base of every expected failure."""

    exit_status = 1


class InputError(StreamPCAError, ValueError):
    """An option, an input or an output path can't be used."""

    exit_status = 2


class PathNotFoundError(InputError, FileNotFoundError):
    """Nothing is at the given path."""


class OutputExistsError(InputError, FileExistsError):
    """The output path is taken."""


class BudgetError(InputError):
    """The job needs more memory than it may use."""

    def __init__(self, message: str, needed: float = 0) -> None:
        super().__init__(message)
        self.needed = needed  # in bytes


class AccuracyError(StreamPCAError, ArithmeticError):
    """No solver can show that its result is within the tolerance."""


class WriteError(StreamPCAError, OSError):
    """The output can't be written."""


class BusyError(StreamPCAError):
    """Another run holds the output."""

    exit_status = 75


class CheckError(StreamPCAError):
    """A check that the user asked for has failed."""

    exit_status = 3


class GapError(InputError):
    """A value is missing, though neither its whole row nor its whole feature is."""

    def __init__(
        self, place: str, markers: tuple[float, ...] = (), count: int = 0, features: int = 0
    ) -> None:
        super().__init__(place, markers, count, features)

    def __str__(self) -> str:
        place, markers, count, features = self.args
        declared = "".join(f" or its declared fill value {marker:g}" for marker in markers)
        amount = f", the first of {count} gaps in {features} feature{'s' * (features > 1)}"
        amount = {0: "", 1: ", the only gap"}.get(count, amount)
        return (
            f"{place} is missing (NaN{declared}){amount}. Correct the input. Or fit with "
            "--missing mean to use the feature's mean there, or --missing drop-rows to leave such rows out."
        )


class BadCellError(InputError):
    """A value that can't be used, raised where only its position is known. The pass names the file."""

    def __init__(self, row: int, feature: int, value: float) -> None:
        super().__init__(row, feature, value)
        self.row, self.feature, self.value = row, feature, value

    def explain(self, place: str, markers: tuple[float, ...] = ()) -> InputError:
        if self.value != self.value:
            return GapError(place, markers)
        if abs(self.value) == float("inf"):
            return InputError(f"{place} is {self.value}. Replace or remove infinite values.")
        return InputError(
            f"{place} is {self.value:g}, too large to compute with. Rescale or remove such values."
        )

    def __str__(self) -> str:
        return str(self.explain(f"row {self.row}, feature {self.feature}"))


def import_extra(module: str, extra: str, subject: str) -> Any:
    """`subject` is what needs the module, in the plural."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{subject} need the {module.partition('.')[0]} package. Install streampca's {extra} extra."
        ) from None


def redact(text: str) -> str:
    """`text` without the credentials that its URLs may hold: a user and password, or a query."""
    text = re.sub(r"://[^\s/@]*(:[^\s@]*)?@", "://", text)
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", text)


@contextmanager
def reading(place: str) -> Iterator[None]:
    """Name `place` in whatever a format's library raises; each has exception types of its own."""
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
        cause = " ".join(redact(str(error)).split())[:300].rstrip(".") or type(error).__name__
        raise InputError(f"{place} can't be read: {cause}. Is it damaged or incomplete?") from error


@contextmanager
def writing(place: str) -> Iterator[None]:
    """Name `place` when the file system refuses a write."""
    try:
        yield
    except StreamPCAError:
        raise
    except OSError as error:
        cause = error.strerror or redact(str(error))
        raise WriteError(f"{place} can't be written: {cause}. Fix that or choose another path.") from error
