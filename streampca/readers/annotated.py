"""AnnData's conventions in a tree of arrays: sparse groups, the default matrix, and the names of its axes."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from streampca.readers.containers import choose_array
from streampca.readers.sparse import describe_sparse
from streampca.stored import Names, StoredArray

# For each kind of matrix, the tables that name its rows and its columns.
AXIS_TABLES = {
    r"X|layers/.+": ("obs", "var"),
    r"raw/X": ("obs", "raw/var"),
    r"raw\.X": ("obs", "raw.var"),
    r"obsm/.+": ("obs", None),
}


class Tree(Protocol):
    """An HDF5 file or a Zarr group."""

    @property
    def label(self) -> str: ...

    def attributes(self, key: str) -> Mapping[str, Any] | None:
        """None where there is no such node."""

    def is_array(self, key: str) -> bool: ...

    def is_text(self, key: str) -> bool: ...

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every array and sparse group."""

    def array(self, key: str) -> StoredArray: ...

    def names(self, key: str) -> Names:
        """From an array of text, or from the first field of an array of records."""


def open_in_tree(tree: Tree, var: str | None) -> StoredArray:
    is_anndata = is_annotated(tree)
    key = _choose(tree, var, is_anndata)
    if form := sparse_form(tree.attributes(key) or {}):
        label, shape = f"{tree.label} ({key})", sparse_shape(tree.attributes(key) or {})
        matrix = describe_sparse(label, form, shape, lambda name: tree.array(f"{key}/{name}".lstrip("/")))
        array: StoredArray = replace(matrix, name=key.rpartition("/")[2] or None)
    else:
        array = tree.array(key)
    if len(array.shape) != 2:
        return array
    if is_anndata and (tables := axis_tables(key)):
        return replace(
            array, name=key, names=tuple(_index(tree, table) if table else None for table in tables)
        )
    # As in xarray, an array of text that is named after a dimension holds its labels.
    coordinates = [f"{key.rpartition('/')[0]}/{name}".lstrip("/") for name in array.dimensions or ()]
    names = tuple(tree.names(each) if key and tree.is_text(each) else None for each in coordinates)
    return replace(array, names=names) if any(names) else array


def axis_tables(key: str) -> tuple[str, str | None] | None:
    return next((tables for pattern, tables in AXIS_TABLES.items() if re.fullmatch(pattern, key)), None)


def is_other_matrix(key: str | None) -> bool:
    """Whether `key` names one of AnnData's matrices, but not the default one."""
    return bool(key and key != "X" and axis_tables(key))


def is_annotated(tree: Tree) -> bool:
    return all(tree.attributes(table) is not None for table in ("obs", "var"))


def sparse_form(attributes: Mapping[str, Any]) -> str | None:
    text = _as_text(attributes.get("h5sparse_format", attributes.get("encoding-type")))
    return text[:3] if text in ("csr", "csc", "csr_matrix", "csc_matrix") else None


def sparse_shape(attributes: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(map(int, attributes["h5sparse_shape" if "h5sparse_shape" in attributes else "shape"]))


def list_names(values: Any) -> list[str]:
    return list(map(_as_text, (values[values.dtype.names[0]] if values.dtype.names else values).tolist()))


def _as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _choose(tree: Tree, var: str | None, is_anndata: bool) -> str:
    name = "X" if var is None and is_anndata else (var or "").strip("/")
    for key in ("", name, *[f"layers/{name}"] * is_anndata):
        if tree.is_array(key) or sparse_form(tree.attributes(key) or {}):
            return key
    return choose_array(tree.label, tree.shapes(), var)


def _index(tree: Tree, table: str) -> Names | None:
    if tree.is_array(table):  # before AnnData 0.7 a table was one array of records
        return tree.names(table)
    if (column := (tree.attributes(table) or {}).get("_index")) is None:
        return None
    key = f"{table}/{_as_text(column)}"
    if tree.is_array(f"{key}/codes"):
        return partial(_categorical, tree.names(f"{key}/codes"), tree.names(f"{key}/categories"))
    # Text that may be missing is a group of values and a mask.
    return tree.names(key if tree.is_array(key) else f"{key}/values")


def _categorical(codes: Names, categories: Names, start: int, stop: int) -> list[str]:
    labels = [*categories(0, sys.maxsize), ""]  # a missing one has the code −1
    return [labels[int(code)] for code in codes(start, stop)]
