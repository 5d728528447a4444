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
    """Return the names of the variables that the attributes `lists` mention."""
    names = []
    for attribute in lists:
        if attribute in attributes:
            names += as_text(attributes[attribute]).split()
    return names


def beside(key: str, name: str) -> str:
    """Return the key of `name` in the group that holds `key`."""
    return f"{key.rpartition('/')[0]}/{name}".lstrip("/")


def find_nearest(tree: Tree, key: str, name: str) -> str | None:
    """Return the key of the array `name`. As in NetCDF, a group sees those of the groups around it."""
    groups = key.split("/")[:-1]
    for depth in range(len(groups), -1, -1):
        candidate = "/".join([*groups[:depth], name]).lstrip("/")
        if tree.is_array(candidate):
            return candidate
    return None


def find_coordinates(tree: Tree, key: str, array: StoredArray) -> list[Coordinate]:
    """Return the coordinates of the array at `key`: its dimensions' own, and those that it lists.

    If they include no latitude, any latitudes and longitudes beside the array count too.
    """
    dimensions = array.dimensions or ()
    listed = listed_in(tree.attributes(key) or {}, COORDINATE_LISTS)
    names = dict.fromkeys([*dimensions, *listed])
    found = {name: _coordinate(tree, key, name, array) for name in names}

    has_latitude = any(each and is_latitude(name, each.attributes) for name, each in found.items())
    if not has_latitude and KIND_ATTRIBUTE not in (tree.attributes("") or {}):
        for name in _unlisted_positions(tree, key):
            position = _coordinate(tree, key, name, array)
            # A track through time is data.
            if position and not all(is_in_time(dimensions[axis], {}) for axis in position.axes):
                found.setdefault(name, position)
    return [each for each in found.values() if each]


def find_cell_bounds(tree: Tree, key: str, array: StoredArray) -> Iterator[CellBounds]:
    """Yield the cell bounds of the array's coordinates."""
    dimensions = array.dimensions or ()
    for owner in array.coordinates:
        owner_name = owner.name or dimensions[owner.axes[0]]
        owner_key = find_nearest(tree, key, owner_name) or ""
        attributes = tree.attributes(owner_key) or {}
        for attribute in BOUNDS_ATTRIBUTES:
            if attribute not in attributes:
                continue
            name = as_text(attributes[attribute]).strip()
            bounds_key = find_nearest(tree, owner_key, name)
            if bounds_key is None:  # a subset of a file often keeps the attribute alone
                continue
            values = read_labels(tree, bounds_key, owner.axes, name)
            if values.shape and values.shape[:-1] == owner.shape and not values.is_text:
                bounds_dimensions = tree.array(bounds_key).dimensions or ("vertex",)
                yield CellBounds(owner, attribute, values, bounds_dimensions[-1])


def read_labels(tree: Tree, key: str, axes: tuple[int, ...], name: str | None) -> Coordinate:
    """Return an array's physical values as labels. Rows of letters beyond `axes` are joined into text."""
    stored = tree.array(key)
    labels = Coordinate(
        name=name,
        axes=axes,
        shape=stored.shape,
        dtype=TEXT,
        pieces=tree.pieces(key),
        attributes=stored.attributes,
    )

    if stored.dtype == "S1" and len(stored.shape) == len(axes) + 1:
        attributes = tree.attributes(key) or {}
        encoding = as_text(attributes.get("_Encoding", "utf-8"))
        if not axes:
            letters = np.concatenate([np.empty(0, "S1"), *labels.pieces(0, stored.shape[0])])
            return Coordinate.of(name, (), _joined(encoding, letters), stored.attributes)
        pieces = mapped(partial(_joined, encoding), labels.pieces)
        return replace(labels, shape=stored.shape[:-1], pieces=pieces)

    dtype, pieces = _decoded(stored, labels.pieces)
    return replace(labels, dtype=label_type(dtype), pieces=mapped(as_labels, pieces))


def _coordinate(tree: Tree, key: str, name: str, array: StoredArray) -> Coordinate | None:
    """Return the variable `name` as a coordinate of the array at `key`, or None if it doesn't fit."""
    dimensions = array.dimensions or ()
    own_key = find_nearest(tree, key, name)
    if own_key is None or own_key == key:
        return None

    stored = tree.array(own_key)
    shape = stored.shape
    own_dimensions = stored.dimensions or ()
    if not own_dimensions and name in dimensions:
        own_dimensions = (name,)
    if stored.dtype == "S1" and own_dimensions and own_dimensions[-1] not in dimensions:
        shape = shape[:-1]  # NetCDF-3 keeps text as rows of letters

    axes = tuple(dimensions.index(each) for each in own_dimensions if each in dimensions)
    if shape != tuple(array.shape[axis] for axis in axes):
        return None
    if len(shape) > 1 and stored.dtype.kind not in "uif":
        return None
    is_index = name in dimensions and axes == (dimensions.index(name),)
    return read_labels(tree, own_key, axes, None if is_index else name)


def _unlisted_positions(tree: Tree, key: str) -> Iterator[str]:
    """Yield the names of latitudes and longitudes that lie beside the variable."""
    group = key.rpartition("/")[0]
    for name in tree.names_in(group):
        attributes = tree.attributes(beside(key, name)) or {}
        if is_horizontal(name, plain_attributes(attributes)):
            yield name


def _decoded(stored: StoredArray, pieces: Pieces) -> tuple[np.dtype[Any], Pieces]:
    """Return the dtype and the pieces of an array's physical values.

    Integer labels keep all their digits, though a fill value would turn data into floats.
    """
    packing = stored.packing
    if packing is None:
        return stored.dtype, pieces
    if stored.dtype.kind == "f" or packing.is_packed or packing.dtype.kind == "b":
        return packing.dtype, mapped(packing.decode, pieces)

    n_rows = stored.shape[0] if stored.shape else 1
    has_gaps = any(map(packing.gaps, pieces(0, n_rows)))
    if not has_gaps:
        return packing.integers or stored.dtype, mapped(packing.as_declared, pieces)
    # float64 would round 64-bit ids, so they become text.
    if stored.dtype.itemsize == 8 and len(stored.shape) == 1 and not is_time(stored.attributes):
        return TEXT, mapped(partial(_digits, packing), pieces)
    packing = replace(packing, dtype=np.dtype(np.float64))
    return packing.dtype, mapped(packing.decode, pieces)


def _digits(packing: Packing, stored: Array) -> Array:
    """Return integers as text, which is empty where one is missing."""
    labels = packing.as_declared(stored).astype(str)
    for mask in packing.gaps(stored):
        labels[mask] = ""
    return labels


def _joined(encoding: str, letters: Array) -> Array:
    """Return rows of letters as words. A letter may take several bytes, so they are decoded together."""
    rows = np.atleast_2d(letters)
    words = [row.tobytes().rstrip(b"\0").decode(encoding, "backslashreplace").rstrip() for row in rows]
    return np.array(words, TEXT).reshape(letters.shape[:-1])
