"""Choosing a table's features among its columns, for Parquet, CSV and data frames alike."""

import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

import numpy as np

from streampca.core.errors import InputError
from streampca.dataset.coordinates import TEXT, Coordinate
from streampca.dataset.layout import respell
from streampca.readers.options import ReadOptions

MOST_LISTED = 8
# A column counts the rows if its first values, of which it takes at least the former number, rise by 1.
COUNTED_ROWS = (5, 1000)
SPARK_MEMBERS = {"type", "size", "indices", "values"}  # of the struct that holds a vector
Kind = Literal["number", "list", "index", "other"]


@dataclass(frozen=True)
class ChosenColumns:
    features: tuple[str, ...]
    is_list: bool  # then the one column holds all the features
    id_column: str | None
    id_name: str | None  # as the user or the model spells it
    weights_column: str | None
    description: str

    def fields(self, label: str, is_named: bool = True) -> dict[str, Any]:
        """Those of a StoredArray that follow from the choice, but for the ids and weights."""
        if self.is_list:
            name = self.features[0]
            return {
                "label": f"{label} ({name})",
                "name": name,
                "columns_used": self.description,
                "coordinates": (),
            }
        names = (Coordinate.of(None, (1,), np.array(self.features, TEXT)),) if is_named else ()
        return {"label": label, "columns_used": self.description, "coordinates": names}


def choose_columns(
    label: str,
    columns: list[tuple[str, Kind]],
    read_options: ReadOptions,
    first_values: Callable[[str], Sequence[Any]],
) -> ChosenColumns:
    """`first_values` gives the start of a column of whole numbers, and may give nothing for others."""
    names, kinds = [name for name, _ in columns], dict(columns)
    indexes = [name for name in names if kinds[name] == "index"]
    id_column = _find(label, names, read_options.id_column, "--id-column") or next(
        (
            name
            for name in [*respell([read_options.usual_id or ""], names), *indexes]
            if name and name in kinds
        ),
        None,
    )
    weights = _find(label, names, read_options.weights_name, "--sample-weights")
    if weights and kinds[weights] != "number":
        raise InputError(f"{label}: column {weights!r} holds no numbers, so it can't be --sample-weights.")
    barred = {id_column, weights, *_select(label, names, read_options.exclude, "--exclude")}
    numbers, lists = (
        [name for name in names if kinds[name] == kind and name not in barred] for kind in ("number", "list")
    )
    usual = respell(read_options.usual_columns or (), names)
    if read_options.var or read_options.columns:
        option, entries = (
            ("--columns", read_options.columns)
            if read_options.columns
            else ("--var", (read_options.var or "",))
        )
        features = [name for name in _select(label, names, entries, option) if name not in barred]
        if entries == ("*",):
            features = [name for name in features if kinds[name] == "number"] or features
    elif read_options.usual_var in lists:
        features = [read_options.usual_var]
    elif usual and set(usual) <= set(numbers):
        features = usual
    elif lists and read_options.usual_var and not usual:
        raise InputError(
            f"{label} has no list column {read_options.usual_var!r}, which the model was fitted on. "
            f"To use another, pass --var: {_listing(lists)}."
        )
    elif len(lists) > 1:
        raise InputError(f"{label} holds several list columns. Choose one with --var: {_listing(lists)}.")
    else:
        features = numbers if usual else lists or numbers
    if not features:
        raise InputError(f"{label} has no column of numbers to use. Its columns are {_listing(names)}.")
    is_list = len(features) == 1 and kinds[features[0]] == "list"
    if not is_list and (others := [name for name in features if kinds[name] not in ("number", "index")]):
        held = "lists, which must be the only features" if kinds[others[0]] == "list" else "no numbers"
        raise InputError(f"{label}: column {others[0]!r} holds {held}. Choose other columns.")
    counts = Counter(names)
    if repeated := [name for name in (*features, id_column, weights) if name and counts[name] > 1]:
        raise InputError(f"{label} has several columns named {repeated[0]!r}. Rename or --exclude them.")
    is_settled = (
        read_options.columns or read_options.var or usual or read_options.usual_width == len(features)
    )
    if (
        len(features) > 1
        and not (is_settled or read_options.is_quiet)
        and _counts_rows(first_values(features[0]))
    ):
        raise InputError(
            f"{label}: column {features[0]!r} rises by 1 from row to row, so it may be no feature. "
            "Pass it to --id-column or --exclude, or keep it with --columns '*'."
        )
    spellings = (
        each
        for each in (read_options.id_column, read_options.usual_id)
        if each and respell([each], names) == [id_column]
    )
    used, id_name = set(features), next(spellings, id_column)
    unused = [name for name in names if name not in used and name not in (id_column, weights)]
    subject = "the list column" if is_list else f"{len(features)} column{'s' * (len(features) > 1)}:"
    description = f"Using {subject} {_listing(features)}"
    if unused:
        description += f"; leaving out {_listing(unused)}"
    if not (is_list or read_options.columns or usual) and (ids := list(filter(_is_like_an_id, features))):
        description += f". If {ids[0]!r} is no feature, pass it to --id-column or --exclude"
    # Thousands of files may have the same names.
    return ChosenColumns(tuple(map(sys.intern, features)), is_list, id_column, id_name, weights, description)


def _counts_rows(values: Sequence[Any]) -> bool:
    if len(values) < COUNTED_ROWS[0] or not isinstance(values[0], int):
        return False
    return list(values) == list(range(values[0], values[0] + len(values)))


def _is_like_an_id(name: str) -> bool:
    return bool(re.fullmatch(r"(.*[ _.])?id|index|label|target|class", name.strip().lower()))


def _find(label: str, names: list[str], name: str | None, option: str) -> str | None:
    if name is not None and (name := respell([name], names)[0]) not in names:
        raise InputError(f"{label} has no column {name!r}, which {option} names. It has {_listing(names)}.")
    return name


def _select(label: str, names: list[str], entries: tuple[str, ...], option: str) -> list[str]:
    """An entry is a name, or else names and patterns with commas between them."""
    known, selected = set(names), []
    pieces = [piece for entry in entries for piece in ([entry] if entry in known else entry.split(","))]
    for piece in respell(pieces, names):
        matches = [piece] if piece in known else [name for name in names if fnmatchcase(name, piece.strip())]
        selected += matches or [_find(label, names, piece, option) or ""]
    return list(dict.fromkeys(selected))


def _listing(names: list[str]) -> str:
    listed = ", ".join(map(repr, names[:MOST_LISTED]))
    return listed + f" and {len(names) - MOST_LISTED} more" * (len(names) > MOST_LISTED)
