"""What to take from each input."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, TypedDict

from streampca.core.errors import InputError

FORMATS = ("arrow", "csv", "hdf5", "mtx", "netcdf", "npy", "npz", "parquet", "zarr")
WHITESPACE = "whitespace"  # as a delimiter, any run of spaces and tabs


class ReadKeywords(TypedDict, total=False):
    """The options of every job that reads inputs."""

    var: str | None  # the array, variable or list column
    sample_axis: int | str | None
    columns: str | Sequence[str] | None  # names or patterns of a table's columns
    exclude: str | Sequence[str] | None
    id_column: str | None
    header: bool | None  # whether a CSV file starts with the columns' names
    decimal: str | None
    format: str | None  # one of FORMATS
    delimiter: str | None
    skip_rows: int | None  # lines at the top of a CSV file
    na: str | Sequence[str] | None  # further texts that stand for "missing" in a CSV file
    fill_value: float | Sequence[float] | None  # stored numbers that stand for "missing", in any format


@dataclass(frozen=True)
class ReadOptions:
    """Which values to take from each input, and how to read them. See also `ReadKeywords`."""

    var: str | None = None
    sample_axis: int | str | None = None
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    id_column: str | None = None
    header: bool | None = None
    decimal: str | None = None
    format: str | None = None
    delimiter: str | None = None
    skip_rows: int | None = None
    na: tuple[str, ...] = ()
    fill_value: tuple[float, ...] = ()
    weights_name: str | None = None  # the column or variable that holds the samples' weights
    # What a model was fitted on, which is taken in place of the defaults where an input has it.
    usual_axis: int = 0
    usual_dimension: str | None = None
    usual_var: str | None = None
    usual_columns: tuple[str, ...] | None = None
    usual_id: str | None = None
    usual_width: int | None = None  # its number of features
    # The folder for batches that can be read only once. It changes no value, so no job's key covers it.
    scratch: str | None = field(default=None, compare=False)
    keeps_bounds: bool = False  # whether to look for the coordinates' cell bounds
    is_alone: bool = True  # whether the job has no other input
    threads: int = 1  # for a library that parses one file on several
    # Weights and labels have their shape checked, so their columns aren't logged nor their header doubted.
    is_quiet: bool = False

    @property
    def axis(self) -> int | str:
        """The axis of samples that the user gave, or else the usual one."""
        return self.usual_axis if self.sample_axis is None else self.sample_axis

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> "ReadOptions":
        """Check and normalise some ReadKeywords."""
        given = dict(keywords)
        for name in given.keys() & {"columns", "exclude", "na"}:
            given[name] = tuple(map(str, _several(given[name])))
        given["fill_value"] = tuple(map(_fill_value, _several(given.get("fill_value"))))
        given["delimiter"] = _delimiter(given.get("delimiter"))
        given["skip_rows"] = _skip_rows(given.get("skip_rows"))

        if given.get("decimal") not in (None, ".", ","):
            raise InputError(f"--decimal is {given['decimal']!r}, but must be . or ,")
        if given.get("format") not in (None, *FORMATS):
            raise InputError(f"--format is {given['format']!r}, but must be one of {', '.join(FORMATS)}.")
        return cls(**given)

    def describe(self) -> str:
        """Return a text that is equal for options that pick the same values from a file."""
        words = [f"{self.var} {self.sample_axis}"]
        keywords = ReadKeywords.__annotations__.keys() - {"var", "sample_axis"}
        for option in fields(self):
            value = getattr(self, option.name)
            if option.name in keywords and value not in (None, ()):
                words.append(f"{option.name}={value!r}")
        return " ".join(words)


def _several(given: Any) -> tuple[Any, ...]:
    """Return the values of an option that takes none, one or several."""
    if given is None:
        return ()
    is_one = isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    return (given,) if is_one else tuple(given)


def _fill_value(given: Any) -> float:
    """Return a fill value as a number. A whole one keeps all its digits."""
    if isinstance(given, Integral) or (isinstance(given, str) and given.removeprefix("-").isdecimal()):
        return int(given)
    try:
        number = float(given)
    except (TypeError, ValueError):
        raise InputError(
            f"--fill-value is {given!r}, but must be a number. For a text in a CSV file, use --na."
        ) from None
    is_exact_integer = number.is_integer() and abs(number) < 2**53  # float64 has 53 binary digits
    return int(number) if is_exact_integer else number


def _delimiter(given: Any) -> str | None:
    """Check --delimiter, and return it as one character, WHITESPACE or None."""
    if given in (None, WHITESPACE):
        return given
    if given in ("tab", "\\t"):
        return "\t"
    if not isinstance(given, str) or len(given.encode()) != 1 or given in '"\r\n0123456789':
        raise InputError(
            f"--delimiter is {given!r}, but must be one ASCII character such as ';', tab or {WHITESPACE}."
        )
    return given


def _skip_rows(given: Any) -> int | None:
    """Check --skip-rows, and return it as a plain integer or None."""
    if given is None:
        return None
    if not isinstance(given, Integral) or int(given) < 0:
        raise InputError(f"--skip-rows is {given!r}, but must be a whole number, 0 or more.")
    return int(given)
