"""Choosing a table's features among its columns, for Parquet, CSV and data frames alike."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np

from streampca.core.errors import InputError
from streampca.dataset.coordinates import TEXT, Coordinate
from streampca.dataset.layout import respell
from streampca.readers.options import ReadOptions
from streampca.readers.tables.partitions import as_number

MOST_LISTED = 8  # names in a message
# The least and the most first values that must rise by 1 to show that a column counts the rows.
COUNTED_ROWS = (5, 1000)
SPARK_MEMBERS = {"type", "size", "indices", "values"}  # of the struct that holds a vector

Kind = Literal["number", "list", "index", "other"]  # what a column holds


@dataclass(frozen=True)
class ChosenColumns:
    """The columns of a table that serve as features, as ids and as sample weights."""

    features: tuple[str, ...]  # the stored columns among them
    is_list: bool  # whether the one column holds a list of all the features in each row
    id_column: str | None  # as the table spells it
    id_name: str | None  # the same name as the user or the model spells it
    weights_column: str | None
    description: str  # tells the user which columns are used
    partition_keys: dict[str, str] = field(default_factory=dict)
    key_features: dict[int, str] = field(default_factory=dict)  # the keys among the features, by position
    is_id_a_key: bool = False

    @property
    def stored_id_column(self) -> str | None:
        """The id column, unless the ids come from a partition key."""
        return None if self.is_id_a_key else self.id_column

    def fields(self, label: str, is_named: bool = True) -> dict[str, Any]:
        """Return the fields of a StoredArray that follow from this choice, except for ids and weights."""
        if self.is_list:
            name = self.features[0]
            return {
                "label": f"{label} ({name})",
                "name": name,
                "columns_used": self.description,
                "coordinates": (),
            }
        coordinates: tuple[Coordinate, ...] = ()
        if is_named:
            coordinates = (Coordinate.of(None, (1,), np.array(self.features, TEXT)),)
        return {"label": label, "columns_used": self.description, "coordinates": coordinates}


def choose_columns(
    label: str,
    columns: list[tuple[str, Kind]],
    read_options: ReadOptions,
    first_values: Callable[[str], Sequence[object]],
    partition_keys: dict[str, str] | None = None,
) -> ChosenColumns:
    """Choose among `columns`, each a name and a kind. Raise InputError where the choice is in doubt.

    `first_values` returns the start of a column of integers, and may return nothing for other columns.
    `partition_keys` count as further columns only where the user or the model names them.
    """
    partition_keys = partition_keys or {}
    named_keys = _named_keys(partition_keys, [name for name, _ in columns], read_options)
    columns = [*columns, *named_keys.items()]
    table = _Table(label, names=[name for name, _ in columns], kinds=dict(columns))
    id_column = _choose_id_column(table, read_options)
    weights_column = _choose_weights_column(table, read_options)
    barred = {id_column, weights_column, *table.select(read_options.exclude, "--exclude")}
    fitted = respell(read_options.usual_columns or (), table.names)  # the columns of the model, if any

    if read_options.var or read_options.columns:
        features = _requested_features(table, barred, read_options)
    else:
        features = _default_features(table, barred, fitted, read_options.usual_var)
    is_list = len(features) == 1 and table.kinds[features[0]] == "list"
    _check_features(table, features, is_list)
    _check_unique(table, [*features, id_column, weights_column])
    stored_features = [name for name in features if name not in named_keys]
    if not stored_features or weights_column in named_keys:
        raise InputError(
            f"{label}: partition keys can't be the only features, nor --sample-weights. Choose other columns."
        )

    is_settled = (
        read_options.columns or read_options.var or fitted or read_options.usual_width == len(features)
    )
    if len(features) > 1 and not is_settled and not read_options.is_quiet:
        _check_not_row_numbers(label, features[0], first_values(features[0]))

    used = {*features, id_column, weights_column}
    description = _describe(features, is_list, unused=[name for name in table.names if name not in used])
    if not (is_list or read_options.columns or fitted):
        description += _hint_about_ids(features)

    return ChosenColumns(
        features=tuple(map(sys.intern, stored_features)),  # thousands of files may have the same names
        is_list=is_list,
        id_column=id_column,
        id_name=_id_name(table, id_column, read_options),
        weights_column=weights_column,
        description=description,
        partition_keys=partition_keys,
        key_features={position: name for position, name in enumerate(features) if name in named_keys},
        is_id_a_key=id_column in named_keys,
    )


def _named_keys(keys: dict[str, str], stored: list[str], read_options: ReadOptions) -> dict[str, Kind]:
    """Return the kind of each partition key that an option names in full, and that no stored column hides."""
    if not keys:
        return {}

    def names_in(*entries: str | None) -> set[str]:
        names = [name for entry in filter(None, entries) for name in (entry, *entry.split(","))]
        return set(respell([name.strip() for name in names], [*stored, *keys]))

    as_numbers = names_in(
        *read_options.columns, *(read_options.usual_columns or ()), read_options.weights_name
    )
    as_labels = names_in(*read_options.exclude, read_options.id_column, read_options.usual_id)
    kinds: dict[str, Kind] = {}
    for (name, value), spelling in zip(keys.items(), respell(list(keys), stored), strict=True):
        if spelling in stored:
            continue
        if name in as_numbers:
            kinds[name] = "other" if as_number(value) is None else "number"
        elif name in as_labels:
            kinds[name] = "other"
    return kinds


@dataclass(frozen=True)
class _Table:
    """A table's columns, in which the names that a user gives are looked up."""

    label: str
    names: list[str]  # in order, with any repeats
    kinds: dict[str, Kind]

    def names_of(self, kind: Kind) -> list[str]:
        """Return the names of the columns of one kind."""
        return [name for name in self.names if self.kinds[name] == kind]

    def find(self, name: str, option: str) -> str:
        """Return `name` as the table spells it. If there is no such column, blame `option` in an error."""
        (name,) = respell([name], self.names)
        if name not in self.names:
            raise InputError(
                f"{self.label} has no column {name!r}, which {option} names. It has {_listing(self.names)}."
            )
        return name

    def select(self, entries: tuple[str, ...], option: str) -> list[str]:
        """Return the columns that `entries` match, each once.

        An entry is a column's name, or else names and patterns with commas between them.
        """
        known = set(self.names)
        patterns: list[str] = []
        for entry in entries:
            patterns += [entry] if entry in known else entry.split(",")

        selected = []
        for pattern in respell(patterns, self.names):
            if pattern in known:
                selected.append(pattern)
            else:
                matches = [name for name in self.names if fnmatchcase(name, pattern.strip())]
                selected += matches or [self.find(pattern, option)]
        return list(dict.fromkeys(selected))


def _choose_id_column(table: _Table, read_options: ReadOptions) -> str | None:
    """Return the column that the user names, or else the model's, or else the table's index."""
    if read_options.id_column is not None:
        requested = table.find(read_options.id_column, "--id-column")
        if requested:
            return requested
    candidates = [*respell([read_options.usual_id or ""], table.names), *table.names_of("index")]
    return next((name for name in candidates if name and name in table.kinds), None)


def _id_name(table: _Table, id_column: str | None, read_options: ReadOptions) -> str | None:
    """Return the name of the id column as the user spells it, or else the model, or else the table."""
    for spelling in (read_options.id_column, read_options.usual_id):
        if spelling and respell([spelling], table.names) == [id_column]:
            return spelling
    return id_column


def _choose_weights_column(table: _Table, read_options: ReadOptions) -> str | None:
    """Return the column of sample weights, if the user names one."""
    if read_options.weights_name is None:
        return None
    name = table.find(read_options.weights_name, "--sample-weights")
    if name and table.kinds[name] != "number":
        raise InputError(f"{table.label}: column {name!r} holds no numbers, so it can't be --sample-weights.")
    return name


def _requested_features(table: _Table, barred: set[str | None], read_options: ReadOptions) -> list[str]:
    """Return the columns that --columns or --var selects. A lone * selects only those of numbers."""
    option = "--columns" if read_options.columns else "--var"
    entries = read_options.columns or (read_options.var or "",)
    features = [name for name in table.select(entries, option) if name not in barred]
    if entries == ("*",):
        numbers = [name for name in features if table.kinds[name] == "number"]
        return numbers or features
    return features


def _default_features(
    table: _Table, barred: set[str | None], fitted: list[str], fitted_list: str | None
) -> list[str]:
    """Return the model's columns, or else the only column of lists, or else all columns of numbers.

    The model, if there is one, was fitted on the columns `fitted` or on the list column `fitted_list`.
    """
    numbers = [name for name in table.names_of("number") if name not in barred]
    lists = [name for name in table.names_of("list") if name not in barred]
    if fitted_list in lists:
        return [fitted_list]
    if fitted and set(fitted) <= set(numbers):
        return fitted

    if lists and fitted_list and not fitted:
        raise InputError(
            f"{table.label} has no list column {fitted_list!r}, which the model was fitted on. "
            f"To use another, pass --var: {_listing(lists)}."
        )
    if len(lists) > 1:
        raise InputError(
            f"{table.label} holds several list columns. Choose one with --var: {_listing(lists)}."
        )
    return lists if lists and not fitted else numbers


def _check_features(table: _Table, features: list[str], is_list: bool) -> None:
    """Refuse features that are neither columns of numbers nor a single column of lists."""
    if not features:
        raise InputError(
            f"{table.label} has no column of numbers to use. Its columns are {_listing(table.names)}."
        )
    if is_list:
        return
    for name in features:
        kind = table.kinds[name]
        if kind not in ("number", "index"):
            held = "lists, which must be the only features" if kind == "list" else "no numbers"
            raise InputError(f"{table.label}: column {name!r} holds {held}. Choose other columns.")


def _check_unique(table: _Table, chosen: list[str | None]) -> None:
    """Refuse a chosen name that several columns have."""
    counts = Counter(table.names)
    for name in chosen:
        if name and counts[name] > 1:
            raise InputError(f"{table.label} has several columns named {name!r}. Rename or --exclude them.")


def _check_not_row_numbers(label: str, name: str, values: Sequence[object]) -> None:
    """Refuse a feature whose first `values` count the rows."""
    least_rows, _ = COUNTED_ROWS
    if len(values) < least_rows or not isinstance(values[0], int):
        return
    if list(values) == list(range(values[0], values[0] + len(values))):
        raise InputError(
            f"{label}: column {name!r} rises by 1 from row to row, so it may be no feature. "
            "Pass it to --id-column or --exclude, or keep it with --columns '*'."
        )


def _describe(features: list[str], is_list: bool, unused: list[str]) -> str:
    """Return a sentence, without its full stop, that says which columns are used and which are not."""
    if is_list:
        subject = "the list column"
    elif len(features) == 1:
        subject = "1 column:"
    else:
        subject = f"{len(features)} columns:"
    description = f"Using {subject} {_listing(features)}"
    if unused:
        description += f"; leaving out {_listing(unused)}"
    return description


def _hint_about_ids(features: list[str]) -> str:
    """Return a sentence to add to the description if a feature is named like an id, and otherwise ""."""
    for name in features:
        if re.fullmatch(r"(.*[ _.])?id|index|label|target|class", name.strip().lower()):
            return f". If {name!r} is no feature, pass it to --id-column or --exclude"
    return ""


def _listing(names: list[str]) -> str:
    """Return the first few names for a message, and how many more there are."""
    listed = ", ".join(map(repr, names[:MOST_LISTED]))
    if len(names) > MOST_LISTED:
        listed += f" and {len(names) - MOST_LISTED} more"
    return listed
