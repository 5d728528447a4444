"""A variable's coordinates, by the CF conventions that NetCDF and xarray follow."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.marks import KIND_ATTRIBUTE
from streampca.core.tiles import Array
from streampca.dataset.axes import is_horizontal, is_in_time, is_latitude
from streampca.dataset.coordinates import (
    BOUNDS_ATTRIBUTES,
    TEXT,
    CellBounds,
    Coordinate,
    Pieces,
    as_labels,
    as_text,
    label_type,
    mapped,
    plain_attributes,
)
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import StoredArray
from streampca.dataset.times import is_time
from streampca.readers.trees.tree import Tree

# CF attributes that name a variable's coordinates, and those that name its other companions.
COORDINATE_LISTS = ("coordinates", "grid_mapping")
COMPANION_LISTS = (*COORDINATE_LISTS, *BOUNDS_ATTRIBUTES, "cell_measures", "ancillary_variables")


def listed_in(attributes: Mapping[str, Any], lists: tuple[str, ...]) -> list[str]:
    return [name for each in lists if each in attributes for name in as_text(attributes[each]).split()]


def beside(key: str, name: str) -> str:
    return f"{key.rpartition('/')[0]}/{name}".lstrip("/")


def find_nearest(tree: Tree, key: str, name: str) -> str | None:
    """Return the key of the array `name`. As in NetCDF, a group sees those of the groups around it."""
    groups = key.split("/")[:-1]
    keys = ("/".join([*groups[:depth], name]).lstrip("/") for depth in range(len(groups), -1, -1))
    return next(filter(tree.is_array, keys), None)


def find_coordinates(tree: Tree, key: str, array: StoredArray) -> list[Coordinate]:
    dimensions = array.dimensions or ()
    names = dict.fromkeys([*dimensions, *listed_in(tree.attributes(key) or {}, COORDINATE_LISTS)])
    found = {name: _coordinate(tree, key, name, array) for name in names}
    has_latitude = any(each and is_latitude(name, each.attributes) for name, each in found.items())
    if not has_latitude and KIND_ATTRIBUTE not in (tree.attributes("") or {}):
        for name in _unlisted_positions(tree, key):
            each = _coordinate(tree, key, name, array)
            # A track through time is data.
            if each and not all(is_in_time(dimensions[axis], {}) for axis in each.axes):
                found.setdefault(name, each)
    return [each for each in found.values() if each]


def find_cell_bounds(tree: Tree, key: str, array: StoredArray) -> Iterator[CellBounds]:
    """Yield those of the array's coordinates."""
    for owner in array.coordinates:
        owner_key = find_nearest(tree, key, owner.name or (array.dimensions or ())[owner.axes[0]])
        attributes = tree.attributes(owner_key or "") or {}
        for attribute in (each for each in BOUNDS_ATTRIBUTES if each in attributes):
            name = as_text(attributes[attribute]).strip()
            own = find_nearest(tree, owner_key or "", name)
            if own is None:  # a subset of a file often keeps the attribute alone
                continue
            values = read_labels(tree, own, owner.axes, name)
            if values.shape and values.shape[:-1] == owner.shape and not values.is_text:
                yield CellBounds(owner, attribute, values, (tree.array(own).dimensions or ("vertex",))[-1])


def read_labels(tree: Tree, key: str, axes: tuple[int, ...], name: str | None) -> Coordinate:
    """Return an array's physical values as labels. Rows of letters beyond `axes` are joined into text."""
    stored = tree.array(key)
    labels = Coordinate(name, axes, stored.shape, TEXT, tree.pieces(key), stored.attributes)
    if stored.dtype == "S1" and len(stored.shape) == len(axes) + 1:
        encoding = as_text((tree.attributes(key) or {}).get("_Encoding", "utf-8"))
        if not axes:
            letters = np.concatenate([np.empty(0, "S1"), *labels.pieces(0, stored.shape[0])])
            return Coordinate.of(name, (), _joined(encoding, letters), stored.attributes)
        pieces = mapped(partial(_joined, encoding), labels.pieces)
        return replace(labels, shape=stored.shape[:-1], pieces=pieces)
    dtype, pieces = _decoded(stored, labels.pieces)
    return replace(labels, dtype=label_type(dtype), pieces=mapped(as_labels, pieces))


def _coordinate(tree: Tree, key: str, name: str, array: StoredArray) -> Coordinate | None:
    dimensions = array.dimensions or ()
    own = find_nearest(tree, key, name)
    if own is None or own == key:
        return None
    stored = tree.array(own)
    shape = stored.shape
    names = stored.dimensions or ((name,) if name in dimensions else ())
    if stored.dtype == "S1" and names and names[-1] not in dimensions:  # NetCDF-3's form of text
        shape = shape[:-1]
    axes = tuple(dimensions.index(each) for each in names if each in dimensions)
    if shape != tuple(array.shape[axis] for axis in axes):
        return None
    if len(shape) > 1 and stored.dtype.kind not in "uif":
        return None
    is_index = name in dimensions and axes == (dimensions.index(name),)
    return read_labels(tree, own, axes, None if is_index else name)


def _unlisted_positions(tree: Tree, key: str) -> Iterator[str]:
    """Yield the names of latitudes and longitudes that lie beside the variable."""
    for name in tree.names_in(key.rpartition("/")[0]):
        if is_horizontal(name, plain_attributes(tree.attributes(beside(key, name)) or {})):
            yield name


def _decoded(stored: StoredArray, pieces: Pieces) -> tuple[np.dtype[Any], Pieces]:
    """Integer labels keep all their digits, though a fill value would turn data into floats."""
    packing = stored.packing
    if packing is None:
        return stored.dtype, pieces
    if stored.dtype.kind == "f" or packing.is_packed or packing.dtype.kind == "b":
        return packing.dtype, mapped(packing.decode, pieces)
    if not any(map(packing.gaps, pieces(0, (stored.shape or (1,))[0]))):
        return packing.integers or stored.dtype, mapped(packing.as_declared, pieces)
    if stored.dtype.itemsize == 8 and len(stored.shape) == 1 and not is_time(stored.attributes):
        return TEXT, mapped(partial(_digits, packing), pieces)
    packing = replace(packing, dtype=np.dtype(np.float64))
    return packing.dtype, mapped(packing.decode, pieces)


def _digits(packing: Packing, stored: Array) -> Array:
    labels = packing.as_declared(stored).astype(str)
    for mask in packing.gaps(stored):
        labels[mask] = ""
    return labels


def _joined(encoding: str, letters: Array) -> Array:
    """A letter may take several bytes, so they are joined before they are decoded."""
    rows = np.atleast_2d(letters)
    words = [row.tobytes().rstrip(b"\0").decode(encoding, "backslashreplace").rstrip() for row in rows]
    return np.array(words, TEXT).reshape(letters.shape[:-1])
