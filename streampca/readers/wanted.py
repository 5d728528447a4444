"""What to take from each input."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from streampca.errors import InputError


class Reading(TypedDict, total=False):
    """The options of every job that reads inputs."""

    var: str | None  # the array, variable or list column
    sample_axis: int | str | None
    columns: str | Sequence[str] | None  # of a table: names or patterns
    exclude: str | Sequence[str] | None
    id_column: str | None
    header: bool | None  # of a CSV file
    decimal: str | None


@dataclass(frozen=True)
class Wanted:
    var: str | None = None
    sample_axis: int | str | None = None
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    id_column: str | None = None
    header: bool | None = None
    decimal: str | None = None
    weights_name: str | None = None  # the column or variable that holds the samples' weights
    # What a model was fitted on, which is taken in place of the defaults where an input has it.
    usual_axis: int = 0
    usual_dimension: str | None = None
    usual_var: str | None = None
    usual_columns: tuple[str, ...] | None = None
    usual_id: str | None = None
    threads: int = 1  # for a library that parses one file on several
    is_quiet: bool = False  # about the columns that it uses

    @property
    def axis(self) -> int | str:
        return self.usual_axis if self.sample_axis is None else self.sample_axis

    @classmethod
    def take(cls, options: Any) -> "Wanted":
        """Removes the Reading options from `options`."""
        given = {name: options.pop(name) for name in Reading.__annotations__ if name in options}
        for name in given.keys() & {"columns", "exclude"}:
            names = given[name]
            given[name] = (
                () if names is None else (names,) if isinstance(names, str) else tuple(map(str, names))
            )
        if given.get("decimal") not in (None, ".", ","):
            raise InputError(f"--decimal is {given['decimal']!r}, but must be . or ,")
        return cls(**given)

    def describe(self) -> str:
        """Equal for options that pick the same values from a file."""
        names = [each.name for each in fields(self) if each.name in Reading.__annotations__][2:]
        others = [f"{name}={value!r}" for name in names if (value := getattr(self, name)) not in (None, ())]
        return " ".join([f"{self.var} {self.sample_axis}", *others])
