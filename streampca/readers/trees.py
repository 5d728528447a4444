"""Finding an array and its labels in a tree of arrays, by the conventions of NetCDF, xarray and AnnData."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from streampca.blocks import Array
from streampca.coding import Coding
from streampca.coordinates import TEXT, Coordinate, Pieces, as_text, label_type, plain_attributes
from streampca.errors import InputError
from streampca.marks import KIND_ATTRIBUTE
from streampca.readers.containers import choose_array
from streampca.readers.sparse import describe_sparse
from streampca.readers.wanted import Wanted
from streampca.stacking import find_axis
from streampca.stored import StoredArray

# For each of AnnData's matrices, the tables that name its rows and its columns.
AXIS_TABLES = {
    r"X|layers/.+": ("obs", "var"),
    r"raw/X": ("obs", "raw/var"),
    r"raw\.X": ("obs", "raw.var"),
    r"obsm/.+": ("obs", None),
}
# CF attributes that name a variable's coordinates, and those that name its other companions.
COORDINATE_LISTS = ("coordinates", "grid_mapping")
COMPANION_LISTS = (*COORDINATE_LISTS, "bounds", "climatology", "cell_measures", "ancillary_variables")
# What NetCDF writes where a variable without a _FillValue was never given a value.
UNWRITTEN = 9.969209968386869e36


class Tree(Protocol):
    """An HDF5 or NetCDF file, or a Zarr group."""

    @property
    def label(self) -> str: ...

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        """None where there is no such node."""

    def is_array(self, key: str) -> bool: ...

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every array and sparse group."""

    def array(self, key: str) -> StoredArray: ...

    def pieces(self, key: str) -> Pieces:
        """An array's stored values, as labels."""


def open_in_tree(tree: Tree, wanted: Wanted) -> StoredArray:
    is_anndata = is_annotated(tree)
    usual = wanted.usual_var if is_anndata and is_other_matrix(wanted.usual_var) else None
    key = _choose(tree, wanted.var or usual, is_anndata, wanted.usual_var)
    if form := sparse_form(tree.attributes(key) or {}):
        label, shape = f"{tree.label} ({key})", sparse_shape(tree.attributes(key) or {})
        matrix = describe_sparse(label, form, shape, lambda name: tree.array(f"{key}/{name}".lstrip("/")))
        array: StoredArray = replace(matrix, name=key.rpartition("/")[2] or None)
    else:
        array = tree.array(key)
    coordinates: list[Coordinate] = []
    if is_anndata and len(array.shape) == 2 and (tables := axis_tables(key)):
        indexes = ((axis, table and _index(tree, table)) for axis, table in enumerate(tables))
        coordinates = [
            Coordinate(None, (at,), array.shape[at : at + 1], TEXT, each) for at, each in indexes if each
        ]
        array = replace(array, name=key)
    elif key and array.dimensions:
        coordinates, own = list(find_coordinates(tree, key, array)), tree.attributes("") or {}
        # The rest of the attributes of streampca's stores describe the store.
        file_attributes = own.get("file_attributes", {}) if KIND_ATTRIBUTE in own else plain_attributes(own)
        array = replace(array, file_attributes=file_attributes)
    for name, option in ((wanted.id_column, "--id-column"), (wanted.weights_name, "--sample-weights")):
        if name and (column := _sample_column(tree, key, name, array, wanted)) is None:
            raise InputError(
                f"{option} {name} names nothing in {tree.label} that has one value for each sample."
                + _list_obs(tree) * is_anndata
            )
        if name and column and option == "--sample-weights":
            array = replace(array, sample_weights=column.pieces)
        elif (
            name and column and name not in (*(array.dimensions or ()), *(each.name for each in coordinates))
        ):
            coordinates.append(column)
    return replace(array, coordinates=tuple(coordinates)) if coordinates else array


def _list_obs(tree: Tree) -> str:
    names = [as_text(each) for each in (tree.attributes("obs") or {}).get("column-order", ())]
    return f" Its obs has {', '.join(names[:20])}." if names else ""


def with_default_fill(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> Mapping[str, Any]:
    """For a NetCDF variable. An integer's default could be a real value, but no float's is."""
    if dtype.kind != "f" or "_FillValue" in attributes:
        return attributes
    return {**attributes, "_FillValue": UNWRITTEN}


def axis_tables(key: str) -> tuple[str, str | None] | None:
    return next((tables for pattern, tables in AXIS_TABLES.items() if re.fullmatch(pattern, key)), None)


def is_other_matrix(key: str | None) -> bool:
    """Whether `key` names one of AnnData's matrices, but not the default one."""
    return bool(key and key != "X" and axis_tables(key))


def is_annotated(tree: Tree) -> bool:
    return all(tree.attributes(table) is not None for table in ("obs", "var"))


def sparse_form(attributes: Mapping[str, Any]) -> str | None:
    text = as_text(attributes.get("h5sparse_format", attributes.get("encoding-type")))
    return text[:3] if text in ("csr", "csc", "csr_matrix", "csc_matrix") else None


def sparse_shape(attributes: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(map(int, attributes["h5sparse_shape" if "h5sparse_shape" in attributes else "shape"]))


def _choose(tree: Tree, var: str | None, is_anndata: bool, usual: str | None) -> str:
    name = "X" if var is None and is_anndata else (var or "").strip("/")
    for key in ("", name, *[f"layers/{name}"] * is_anndata):
        if tree.is_array(key) or sparse_form(tree.attributes(key) or {}):
            return key
    shapes = tree.shapes()
    companions = {
        _beside(key, name)
        for key in shapes
        for name in listed_in(tree.attributes(key) or {}, COMPANION_LISTS)
    }
    shapes = {key: shape for key, shape in shapes.items() if key not in companions}
    if all(len(shape) < 2 for shape in shapes.values()):  # weights, beside their own coordinate
        shapes = {key: shape for key, shape in shapes.items() if not _is_index(tree, key)} or shapes
    # A file of several variables is another day of the same data, where one of arrays may be a test set.
    is_usual = var is None and usual in shapes and tree.array(usual).dimensions
    return usual if usual and is_usual else choose_array(tree.label, shapes, var)


def _is_index(tree: Tree, key: str) -> bool:
    return tree.array(key).dimensions == (key.rpartition("/")[2],)


def _beside(key: str, name: str) -> str:
    return f"{key.rpartition('/')[0]}/{name}".lstrip("/")


def listed_in(attributes: Mapping[str, Any], lists: tuple[str, ...]) -> list[str]:
    return [name for each in lists if each in attributes for name in as_text(attributes[each]).split()]


def find_coordinates(tree: Tree, key: str, array: StoredArray) -> Iterator[Coordinate]:
    dimensions = array.dimensions or ()
    for name in dict.fromkeys([*dimensions, *listed_in(tree.attributes(key) or {}, COORDINATE_LISTS)]):
        # As in NetCDF, a group sees the coordinates of the groups around it.
        if not (own := next(filter(tree.is_array, (_beside(key, name), name)), None)) or own == key:
            continue
        stored, pieces = tree.array(own), tree.pieces(own)
        shape, names = stored.shape, stored.dimensions or ((name,) if name in dimensions else ())
        if stored.dtype == "S1" and names and names[-1] not in dimensions:  # NetCDF-3's form of text
            shape, names, pieces = shape[:-1], names[:-1], partial(_joined_letters, pieces)
        axes = tuple(dimensions.index(each) for each in names if each in dimensions)
        dtype = label_type(stored.value_dtype)
        if shape == tuple(array.shape[axis] for axis in axes) and (
            len(shape) <= 1 or stored.dtype.kind in "uif"
        ):
            is_index = name in dimensions and axes == (dimensions.index(name),)
            pieces = partial(_decoded, stored.coding, pieces) if stored.coding else pieces
            yield Coordinate(None if is_index else name, axes, shape, dtype, pieces, stored.attributes)


def _sample_column(tree: Tree, key: str, name: str, array: StoredArray, wanted: Wanted) -> Coordinate | None:
    """An array beside the data, or a column of AnnData's `obs`."""
    axis = find_axis(array, wanted.axis)
    shape, own = (
        array.shape[axis : axis + 1],
        next(filter(tree.is_array, (_beside(key, name), f"obs/{name}", name)), None),
    )
    if own is None:
        is_group = tree.attributes(f"obs/{name}") is not None
        return Coordinate(name, (axis,), shape, TEXT, _text_column(tree, f"obs/{name}")) if is_group else None
    stored = tree.array(own)
    pieces = partial(_decoded, stored.coding, tree.pieces(own)) if stored.coding else tree.pieces(own)
    return (
        Coordinate(name, (axis,), shape, label_type(stored.value_dtype), pieces)
        if stored.shape == shape
        else None
    )


def _decoded(coding: Coding, pieces: Pieces, start: int, stop: int) -> Iterator[Array]:
    return map(coding.decode, pieces(start, stop))


def _joined_letters(pieces: Pieces, start: int, stop: int) -> Iterator[Array]:
    return (np.array(["".join(row).rstrip() for row in piece], TEXT) for piece in pieces(start, stop))


def _index(tree: Tree, table: str) -> Pieces | None:
    if tree.is_array(table):  # before AnnData 0.7 a table was one array of records
        return tree.pieces(table)
    if (column := (tree.attributes(table) or {}).get("_index")) is None:
        return None
    key = f"{table}/{as_text(column)}"
    return _text_column(tree, key)


def _text_column(tree: Tree, key: str) -> Pieces:
    if tree.is_array(f"{key}/codes"):
        count = tree.array(f"{key}/categories").shape[0]
        return partial(_categorical, tree.pieces(f"{key}/codes"), tree.pieces(f"{key}/categories"), count)
    # Text that may be missing is a group of values and a mask.
    names = partial(_as_names, tree.pieces(key if tree.is_array(key) else f"{key}/values"))
    return partial(_blanked, names, tree.pieces(f"{key}/mask")) if tree.is_array(f"{key}/mask") else names


def _blanked(names: Pieces, mask: Pieces, start: int, stop: int) -> Iterator[Array]:
    pairs = zip(names(start, stop), mask(start, stop), strict=True)
    return (np.where(is_missing, "", piece) for piece, is_missing in pairs)


def _as_names(pieces: Pieces, start: int, stop: int) -> Iterator[Array]:
    return (piece if piece.dtype == TEXT else piece.astype(str).astype(TEXT) for piece in pieces(start, stop))


def _categorical(codes: Pieces, categories: Pieces, count: int, start: int, stop: int) -> Iterator[Array]:
    labels = np.concatenate([*_as_names(categories, 0, count), np.array([""], TEXT)])  # −1 is a missing one
    return (labels[piece] for piece in codes(start, stop))
