"""The matrices of single-cell files, with their names: AnnData, Cell Ranger and loom."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import Region
from streampca.core.tiles import Array
from streampca.dataset.coordinates import TEXT, Coordinate, Pieces, Queue, as_labels, as_text, mapped
from streampca.dataset.stored_array import Read, StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.sparse import describe_sparse
from streampca.readers.trees.cf_labels import read_labels
from streampca.readers.trees.tree import Tree

# For each of AnnData's matrices, the tables that name its rows and its columns.
AXIS_TABLES = {
    r"X|layers/.+": ("obs", "var"),
    r"raw/X": ("obs", "raw/var"),
    r"raw\.X": ("obs", "raw.var"),
    r"obsm/.+": ("obs", None),
}
MOST_LISTED = 20  # columns of `obs` in an error message
CELL_RANGER_MEMBERS = ("barcodes", "data", "indices", "indptr", "shape")
# Where loom's writers put the names of its rows and of its columns.
LOOM_NAMES = (
    ("row_attrs/Gene", "row_attrs/var_names", "row_attrs/Accession"),
    ("col_attrs/CellID", "col_attrs/obs_names"),
)


def axis_tables(key: str) -> tuple[str, str | None] | None:
    """Return the tables that name the rows and columns at `key`, or None if AnnData has no matrix there."""
    for pattern, tables in AXIS_TABLES.items():
        if re.fullmatch(pattern, key):
            return tables
    return None


def is_other_matrix(key: str | None) -> bool:
    """Tell whether `key` names one of AnnData's matrices, but not the default one."""
    return bool(key and key != "X" and axis_tables(key))


def is_annotated(tree: Tree) -> bool:
    """Tell whether a tree is AnnData. A NetCDF file too may have members named obs and var."""
    if any(tree.attributes(table) is None for table in ("obs", "var")):
        return False
    return tree.attributes("X") is not None or "_index" in (tree.attributes("obs") or {})


def annotated_names(tree: Tree, key: str, array: StoredArray) -> Iterator[Coordinate]:
    """Yield the names of the rows and columns of one of AnnData's matrices."""
    for axis, table in enumerate(axis_tables(key) or ()):
        if table is None:
            continue
        index = (tree.attributes(table) or {}).get("_index")
        if tree.is_array(table):  # before AnnData 0.7 a table was one array of records
            pieces = mapped(_as_names, tree.pieces(table))
        elif index is not None:
            pieces = _text_column(tree, f"{table}/{as_text(index)}")
        else:
            continue
        yield Coordinate(name=None, axes=(axis,), shape=(array.shape[axis],), dtype=TEXT, pieces=pieces)


def obs_column(tree: Tree, name: str, axis: int) -> Coordinate | None:
    """Return a column of AnnData's `obs` as labels along `axis`, or None if it has no such column."""
    key = f"obs/{name}"
    attributes = tree.attributes(key)
    if attributes is None:
        return None
    if tree.is_array(key) and "categories" not in attributes:
        return read_labels(tree, key, (axis,), name)
    shape = tree.array(_values_of(tree, key)).shape
    return Coordinate(name=name, axes=(axis,), shape=shape, dtype=TEXT, pieces=_text_column(tree, key))


def list_obs(tree: Tree) -> str:
    """Return a sentence for an error message that lists the columns of `obs`, if there are any."""
    attributes = tree.attributes("obs") or {}
    names = [as_text(each) for each in attributes.get("column-order", ())]
    return f" Its obs has {', '.join(names[:MOST_LISTED])}." if names else ""


def is_cell_ranger(tree: Tree, key: str) -> bool:
    """Tell whether the group `key` is a matrix: `matrix` since version 3, and one for each genome before."""
    return all(tree.is_array(f"{key}/{name}") for name in CELL_RANGER_MEMBERS)


def cell_ranger_shape(tree: Tree, key: str) -> tuple[int, int]:
    """Return the numbers of cells and of genes in a Cell Ranger matrix."""
    genes, cells = read_labels(tree, f"{key}/shape", (0,), None).read().tolist()
    return cells, genes


def open_cell_ranger(tree: Tree, key: str) -> StoredArray:
    """Return a Cell Ranger matrix. It is stored as CSC of genes × cells, which is CSR of cells × genes."""
    matrix = describe_sparse(
        label=f"{tree.label} ({key})",
        form="csr",
        sizes=cell_ranger_shape(tree, key),
        open_member=lambda name: tree.array(f"{key}/{name}"),
    )
    names = [read_labels(tree, f"{key}/barcodes", axes=(0,), name=None)]
    if genes_key := _first_array(tree, (f"{key}/features/name", f"{key}/gene_names")):
        names.append(read_labels(tree, genes_key, axes=(1,), name=None))
    return replace(matrix, name=key, coordinates=tuple(names))


def is_loom(tree: Tree) -> bool:
    """Tell whether a tree has the members of a loom file."""
    if not tree.is_array("matrix"):
        return False
    return all(tree.attributes(table) is not None for table in ("row_attrs", "col_attrs"))


def open_loom(tree: Tree, key: str, read_options: ReadOptions) -> StoredArray:
    """Return a loom matrix. It is stored as genes × cells, and transposed unless an axis is given."""
    array = tree.array(key)
    name_keys = [_first_array(tree, candidates) for candidates in LOOM_NAMES]
    names = [read_labels(tree, each, axes=(axis,), name=None) for axis, each in enumerate(name_keys) if each]
    if read_options.sample_axis is not None or read_options.usual_axis:
        return replace(array, coordinates=tuple(names))

    description: dict[str, Any] = {each.name: getattr(array, each.name) for each in fields(StoredArray)}
    description.update(
        shape=array.shape[::-1],
        chunks=None if array.chunks is None else array.chunks[::-1],
        coordinates=tuple(replace(each, axes=(1 - each.axes[0],)) for each in names),
    )
    return Transposed(**description, inner=array)


@dataclass(frozen=True, kw_only=True, eq=False)
class Transposed(StoredArray):
    """A matrix with its rows and columns swapped."""

    inner: StoredArray

    @contextmanager
    def open(self) -> Iterator[Read]:
        def read(region: Region) -> tuple[Array, int]:
            values, absent = read_inner(region[::-1])
            return values.T, absent

        with self.inner.open() as read_inner:
            yield read


def _first_array(tree: Tree, keys: tuple[str, ...]) -> str | None:
    """Return the first of these keys at which there is an array, or None."""
    return next(filter(tree.is_array, keys), None)


def _values_of(tree: Tree, column: str) -> str:
    """Return the key of the array that has an entry for each of a column's rows."""
    key = _first_array(tree, (column, f"{column}/codes", f"{column}/values"))
    if key is None:
        raise InputError(
            f"{tree.label} stores {column} in a form that streampca can't read. Save it as text or numbers."
        )
    return key


def _text_column(tree: Tree, column: str) -> Pieces:
    """Return a table's column as text, whether it is plain, categorical or nullable."""
    values = tree.pieces(_values_of(tree, column))
    if "categories" in (tree.attributes(column) or {}):  # as AnnData 0.7 wrote them
        table, _, name = column.rpartition("/")
        categories = f"{table}/__categories/{name}"
    elif tree.is_array(f"{column}/codes"):
        categories = f"{column}/categories"
    elif tree.is_array(f"{column}/mask"):
        return partial(_blanked, mapped(_as_names, values), tree.pieces(f"{column}/mask"))
    else:
        return mapped(_as_names, values)
    count = tree.array(_values_of(tree, categories)).shape[0]
    return partial(_categorical, values, _text_column(tree, categories), count)


def _as_names(stored: Array) -> Array:
    """Return stored values of any type as text."""
    labels = as_labels(stored)
    return labels if labels.dtype == TEXT else labels.astype(str).astype(TEXT)


def _blanked(names: Pieces, mask: Pieces, start: int, stop: int) -> Iterator[Array]:
    """Return the pieces of a nullable column, with empty text where `mask` is true."""
    is_missing = Queue(mask(start, stop))
    return (np.where(is_missing.take(len(piece)), "", piece) for piece in names(start, stop))


def _categorical(codes: Pieces, categories: Pieces, count: int, start: int, stop: int) -> Iterator[Array]:
    """Return the pieces of a column with `count` categories, with names in place of codes."""
    labels = np.concatenate([*categories(0, count), np.array([""], TEXT)])  # −1 is a missing one
    return (labels[piece] for piece in codes(start, stop))
