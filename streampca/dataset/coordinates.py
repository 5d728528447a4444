"""The labels and attributes that describe an array's axes and values."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.dataset.packing import CODING_ATTRIBUTES

# Gives the values from `start` to `stop` along the first axis, in runs of any length.
Pieces = Callable[[int, int], Iterator[Array]]
Attributes = dict[str, Any]  # JSON values

TEXT = np.dtype(object)
PIECE_ROWS = 2**18
PIECE_BYTES = 2**21
TEXT_BYTES = 2**9  # assumed for a label whose length is not known before it is read
BOUNDS_ATTRIBUTES = ("bounds", "climatology")
# These describe how a file stores an array, or name arrays that don't travel with it.
STORAGE_ATTRIBUTES = (
    *CODING_ATTRIBUTES,
    *("valid_range", "valid_min", "valid_max", "coordinates", *BOUNDS_ATTRIBUTES),
    *("CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "encoding-type"),
    "encoding-version",
)


@dataclass(frozen=True, eq=False)
class Coordinate:
    """Labels along some of an array's axes. They are read only when they are needed."""

    name: str | None  # None for the index of an axis, which is named after its dimension
    axes: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Pieces
    attributes: Attributes = field(default_factory=dict)

    @classmethod
    def of(
        cls, name: str | None, axes: tuple[int, ...], values: Any, attributes: Attributes | None = None
    ) -> "Coordinate":
        """From values in memory."""
        values = np.asarray(values)
        return cls(
            name, axes, values.shape, label_type(values.dtype), partial(sliced, values), attributes or {}
        )

    @property
    def is_text(self) -> bool:
        return self.dtype == TEXT

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        stop = (self.shape or (1,))[0] if stop is None else stop
        pieces = [np.empty((0, *self.shape[1:]), self.dtype), *self.pieces(start, stop)]
        return np.concatenate(pieces).reshape(self.shape and (-1, *self.shape[1:]))

    def loaded(self) -> "Coordinate":
        return replace(self, pieces=partial(sliced, self.read()))

    def repeated(self, axis: int, count: int) -> "Coordinate":
        """Return a scalar coordinate as the label of each of `count` positions along `axis`."""
        pieces = partial(_repeated, self.pieces)
        return replace(self, axes=(axis,), shape=(count,), pieces=pieces)


@dataclass(frozen=True, eq=False)
class CellBounds:
    """The edges of a coordinate's cells, by the CF conventions."""

    owner: Coordinate
    attribute: str  # of the owner, that names them: one of BOUNDS_ATTRIBUTES
    values: Coordinate  # with one more axis than the owner, for the vertices
    vertex_dimension: str

    def belong_to(self, coordinate: Coordinate) -> bool:
        """An index goes by its axis, and any other coordinate by its name."""
        return self.owner.name == coordinate.name and bool(
            coordinate.name or self.owner.axes == coordinate.axes
        )


@dataclass(frozen=True, eq=False)
class Annotations:
    """All that describes a data set apart from its samples, in memory."""

    attributes: Attributes = field(default_factory=dict)
    file_attributes: Attributes = field(default_factory=dict)
    coordinates: tuple[Coordinate, ...] = ()  # along the feature axes, or along none
    id_column: str | None = None

    def contents(self) -> list[Any]:
        """For a digest. It is empty where there are no annotations."""
        arrays = [
            (each.name, each.axes, each.attributes, each.read().tolist() if each.is_text else each.read())
            for each in self.coordinates
        ]
        found = [self.attributes, self.file_attributes, arrays, self.id_column]
        return found if any(found) else []

    def describe_derived(self, title: str, has_units: bool) -> Attributes:
        """Return the attributes of an array that is made from the data, such as the scores."""
        subject = self.attributes.get("long_name") or self.attributes.get("standard_name")
        attributes = {"long_name": f"{title} of {subject}"} if subject else {}
        if has_units and "units" in self.attributes:
            attributes["units"] = self.attributes["units"]
        return attributes


class Queue:
    """Hands out runs of rows, whatever the lengths of the pieces that they come in."""

    def __init__(self, pieces: Iterable[Array]) -> None:
        self._pieces = iter(pieces)
        self._rest: Array = np.empty(0)

    def take(self, count: int) -> Array:
        taken = []
        while count > len(self._rest):
            taken += [self._rest] * bool(len(self._rest))
            count -= len(self._rest)
            if (piece := next(self._pieces, None)) is None:
                raise EOFError("it has fewer rows than when it was opened")
            self._rest = piece
        last, self._rest = self._rest[:count], self._rest[count:]
        return np.concatenate([*taken, last]) if taken else last

    def is_empty(self) -> bool:
        return not len(self._rest) and not any(map(len, self._pieces))


def label_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Labels are numbers or text."""
    return (
        dtype.newbyteorder("=") if dtype.kind in "uif" else np.dtype(np.uint8) if dtype.kind == "b" else TEXT
    )


def stored_runs(values: Any, start: int, stop: int, least: int = 1) -> Iterator[Array]:
    """Yield runs of the rows of anything that can be sliced, in multiples of `least`. A scalar is one row."""
    dtype = np.dtype(values.dtype)
    cell_bytes = TEXT_BYTES if dtype.kind in "OT" else max(8, dtype.itemsize)
    row_bytes = cell_bytes * max(1, math.prod(values.shape[1:]))
    step = least * max(1, PIECE_BYTES // (least * row_bytes))
    for first in range(start, stop, step):
        rows = slice(first, min(stop, first + step)) if values.shape else ()
        yield np.atleast_1d(values[rows])


def as_labels(stored: Array) -> Array:
    """Return numbers or text. A record stands for its first field."""
    stored = stored[stored.dtype.names[0]] if stored.dtype.names else stored
    dtype = label_type(stored.dtype)
    if dtype != TEXT:
        return stored.astype(dtype, copy=False)
    return np.array(list(map(as_text, stored.ravel().tolist())), TEXT).reshape(stored.shape)


def sliced(values: Any, start: int, stop: int) -> Iterator[Array]:
    """Yield the `Pieces` of anything that can be sliced."""
    return map(as_labels, stored_runs(values, start, stop))


def mapped(function: Callable[[Array], Array], pieces: Pieces) -> Pieces:
    return partial(_mapped, function, pieces)


def _mapped(function: Callable[[Array], Array], pieces: Pieces, start: int, stop: int) -> Iterator[Array]:
    return map(function, pieces(start, stop))


def _repeated(scalar: Pieces, start: int, stop: int) -> Iterator[Array]:
    return stored_runs(np.broadcast_to(next(scalar(0, 1)), stop), start, stop)


def labels_as(dtype: np.dtype[Any], coordinate: Coordinate | None) -> Pieces:
    """Without a coordinate they are blank: empty text, or NaN."""
    return partial(_labels_as, dtype, coordinate.pieces if coordinate else None)


def _labels_as(dtype: np.dtype[Any], pieces: Pieces | None, start: int, stop: int) -> Iterator[Array]:
    if pieces is None:
        yield from sliced(np.broadcast_to("" if dtype == TEXT else dtype.type(np.nan), stop), start, stop)
        return
    for piece in pieces(start, stop):
        is_spelled = dtype == TEXT != piece.dtype
        labels = np.array(list(map(as_text, piece)), TEXT) if is_spelled else piece.astype(dtype, copy=False)
        if dtype.kind in "ui" and len(wrong := piece[labels != piece]):
            raise InputError(
                f"The label {wrong[0]} doesn't fit the {dtype} of those before it. Choose another output."
            )
        yield labels


def as_text(value: Any) -> str:
    if isinstance(value, float | np.floating):  # a null turns a column of whole ids into floats
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, bytes):  # escapes keep names apart that are not UTF-8
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def plain_attributes(attributes: Mapping[str, Any]) -> Attributes:
    """Those that describe the values and that JSON can hold."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            value = value.item() if value.size == 1 else value.tolist()
        if isinstance(value, list | tuple):
            items = list(map(plain, value))
            return None if None in items else items
        if isinstance(value, bytes | str):
            return sys.intern(as_text(value))  # thousands of files may repeat it
        return (
            value if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else None
        )

    names = (name for name in attributes if name not in STORAGE_ATTRIBUTES)
    return {
        sys.intern(str(name)): value
        for name in names
        if isinstance(name, str) and not name.startswith(("_", "streampca_"))
        if (value := plain(attributes[name])) is not None
    }
