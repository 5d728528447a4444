"""The labels and attributes that describe an array's axes and values."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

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
    "valid_range",
    "valid_min",
    "valid_max",
    "coordinates",
    *BOUNDS_ATTRIBUTES,
    # HDF5's dimension scales
    "CLASS",
    "NAME",
    "DIMENSION_LIST",
    "DIMENSION_LABELS",
    "REFERENCE_LIST",
    # AnnData
    "encoding-type",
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
        cls, name: str | None, axes: tuple[int, ...], values: ArrayLike, attributes: Attributes | None = None
    ) -> "Coordinate":
        """Return a coordinate whose values are in memory."""
        array = np.asarray(values)
        return cls(
            name=name,
            axes=axes,
            shape=array.shape,
            dtype=label_type(array.dtype),
            pieces=partial(sliced, array),
            attributes=attributes or {},
        )

    @classmethod
    def constant(cls, name: str | None, text: str, n_rows: int) -> "Coordinate":
        """Return a coordinate that gives each of `n_rows` rows the same text."""
        return cls.of(name, (), np.array(text, TEXT)).repeated(0, n_rows)

    @property
    def is_text(self) -> bool:
        return self.dtype == TEXT

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """Return the labels from `start` to `stop` along the first axis, by default all of them."""
        if stop is None:
            stop = self.shape[0] if self.shape else 1
        row_shape = self.shape[1:]
        empty = np.empty((0, *row_shape), self.dtype)  # so that even no pieces can be joined
        labels = np.concatenate([empty, *self.pieces(start, stop)])
        return labels.reshape((-1, *row_shape) if self.shape else ())

    def loaded(self) -> "Coordinate":
        """Return the same coordinate with its labels in memory."""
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
        """Tell whether these bound `coordinate`. An index goes by its axis, and any other by its name."""
        if self.owner.name != coordinate.name:
            return False
        return bool(coordinate.name) or self.owner.axes == coordinate.axes


@dataclass(frozen=True, eq=False)
class Annotations:
    """All that describes a data set apart from its samples, in memory."""

    attributes: Attributes = field(default_factory=dict)
    file_attributes: Attributes = field(default_factory=dict)
    coordinates: tuple[Coordinate, ...] = ()  # along the feature axes, or along none
    id_column: str | None = None

    def contents(self) -> list[object]:
        """Return the annotations as a list for a digest. It is empty where there are none."""
        arrays = []
        for coordinate in self.coordinates:
            labels = coordinate.read().tolist() if coordinate.is_text else coordinate.read()
            arrays.append((coordinate.name, coordinate.axes, coordinate.attributes, labels))
        found: list[object] = [self.attributes, self.file_attributes, arrays, self.id_column]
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
        """Return the next `count` rows. Raise EOFError if there are fewer."""
        taken = []
        while count > len(self._rest):
            if len(self._rest):
                taken.append(self._rest)
            count -= len(self._rest)
            piece = next(self._pieces, None)
            if piece is None:
                raise EOFError("it has fewer rows than when it was opened")
            self._rest = piece
        last = self._rest[:count]
        self._rest = self._rest[count:]
        return np.concatenate([*taken, last]) if taken else last

    def is_empty(self) -> bool:
        """Tell whether no rows are left. This may use up pieces, so it is meant for the end."""
        return not len(self._rest) and not any(map(len, self._pieces))


def label_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype of labels that are stored as `dtype`: native numbers, or text."""
    if dtype.kind in "uif":
        return dtype.newbyteorder("=")
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return TEXT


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
    """Return stored values as numbers or text. A record stands for its first field."""
    stored = stored[stored.dtype.names[0]] if stored.dtype.names else stored
    dtype = label_type(stored.dtype)
    if dtype != TEXT:
        return stored.astype(dtype, copy=False)
    texts = [as_text(value) for value in stored.ravel().tolist()]
    return np.array(texts, TEXT).reshape(stored.shape)


def sliced(values: Any, start: int, stop: int) -> Iterator[Array]:
    """Yield the `Pieces` of anything that can be sliced."""
    return map(as_labels, stored_runs(values, start, stop))


def mapped(function: Callable[[Array], Array], pieces: Pieces) -> Pieces:
    """Return pieces with `function` applied to each. Unlike a closure, the result can be pickled."""
    return partial(_mapped, function, pieces)


def _mapped(function: Callable[[Array], Array], pieces: Pieces, start: int, stop: int) -> Iterator[Array]:
    return map(function, pieces(start, stop))


def _repeated(scalar: Pieces, start: int, stop: int) -> Iterator[Array]:
    return stored_runs(np.broadcast_to(next(scalar(0, 1)), stop), start, stop)


def labels_as(dtype: np.dtype[Any], coordinate: Coordinate | None) -> Pieces:
    """Return a coordinate's pieces in `dtype`. Without a coordinate they are blank: empty text, or NaN."""
    return partial(_labels_as, dtype, coordinate.pieces if coordinate else None)


def _labels_as(dtype: np.dtype[Any], pieces: Pieces | None, start: int, stop: int) -> Iterator[Array]:
    if pieces is None:
        blank = "" if dtype == TEXT else dtype.type(np.nan)
        yield from sliced(np.broadcast_to(blank, stop), start, stop)
        return

    for piece in pieces(start, stop):
        if dtype == TEXT and piece.dtype != TEXT:
            labels = np.array([as_text(value) for value in piece], TEXT)
        else:
            labels = piece.astype(dtype, copy=False)
        if dtype.kind in "ui":
            wrong = piece[labels != piece]
            if len(wrong):
                raise InputError(
                    f"The label {wrong[0]} doesn't fit the {dtype} of those before it. Choose another output."
                )
        yield labels


def as_text(value: object) -> str:
    """Return a label as text, which is empty for a missing one."""
    if isinstance(value, float | np.floating):  # a null turns a column of whole ids into floats
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    if isinstance(value, bytes):  # escapes keep names apart that are not UTF-8
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)


def plain_attributes(attributes: Mapping[str, Any]) -> Attributes:
    """Return the attributes that describe the values and that JSON can hold."""
    plain = {}
    for name in attributes:
        if name in STORAGE_ATTRIBUTES or not isinstance(name, str) or name.startswith(("_", "streampca_")):
            continue
        value = _plain_value(attributes[name])
        if value is not None:
            plain[sys.intern(str(name))] = value
    return plain


def _plain_value(value: object) -> object:
    """Return an attribute's value in JSON's types, or None if JSON can't hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, list | tuple):
        items = [_plain_value(item) for item in value]
        return None if None in items else items
    if isinstance(value, bytes | str):
        return sys.intern(as_text(value))  # thousands of files may repeat it
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return None
