"""Finding an array and its labels in a tree of arrays: an HDF5 or NetCDF file, or a Zarr group."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streampca.core.errors import InputError
from streampca.core.marks import KIND_ATTRIBUTE
from streampca.dataset.coordinates import Coordinate, as_text, plain_attributes
from streampca.dataset.stacking import find_axis
from streampca.dataset.stored_array import StoredArray
from streampca.readers.members import choose_array
from streampca.readers.options import ReadOptions
from streampca.readers.snapshots import sample_axis_of
from streampca.readers.storage.sparse import describe_sparse
from streampca.readers.trees import single_cell
from streampca.readers.trees.cf_labels import (
    COMPANION_LISTS,
    beside,
    find_cell_bounds,
    find_coordinates,
    find_nearest,
    listed_in,
    read_labels,
)
from streampca.readers.trees.single_cell import is_other_matrix
from streampca.readers.trees.tree import Tree

# As --id-column, it labels each row with the name of its file.
FILE_COLUMN = "file"


def open_in_tree(tree: Tree, read_options: ReadOptions) -> StoredArray:
    """Return the array that holds a tree's data, with its labels."""
    key = _choose(tree, read_options)
    attributes = tree.attributes(key) or {}
    array: StoredArray
    if form := sparse_form(attributes):
        matrix = describe_sparse(
            label=f"{tree.label} ({key})",
            form=form,
            sizes=sparse_shape(attributes),
            open_member=lambda name: tree.array(f"{key}/{name}".lstrip("/")),
        )
        array = replace(matrix, name=key.rpartition("/")[2] or None)
    elif not tree.is_array(key):
        array = single_cell.open_cell_ranger(tree, key)
    elif (key == "matrix" or key.startswith("layers/")) and single_cell.is_loom(tree):
        array = single_cell.open_loom(tree, key, read_options)
    else:
        array = tree.array(key)
    return with_labels(tree, key, array, read_options)


def with_labels(tree: Tree, key: str, array: StoredArray, read_options: ReadOptions) -> StoredArray:
    """Add what the rest of the tree says about the array at `key`."""
    if len(array.shape) == 2 and single_cell.axis_tables(key) and single_cell.is_annotated(tree):
        names = tuple(single_cell.annotated_names(tree, key, array))
        array = replace(array, name=key, coordinates=names)
    elif key and array.dimensions:
        file_attributes = _file_attributes(tree)
        coordinates = tuple(find_coordinates(tree, key, array))
        array = replace(array, file_attributes=file_attributes, coordinates=coordinates)
        if read_options.keeps_bounds:
            array = replace(array, cell_bounds=tuple(find_cell_bounds(tree, key, array)))

    id_column = read_options.id_column
    known_names = (*(array.dimensions or ()), *(each.name for each in array.coordinates))
    if id_column and id_column not in known_names:
        ids = _sample_column(tree, key, id_column, array, read_options)
        if ids is None:
            ids = _file_label(tree, id_column, array, read_options)
        array = replace(array, coordinates=(*array.coordinates, ids))

    if read_options.weights_name:
        weights = _sample_column(tree, key, read_options.weights_name, array, read_options)
        if weights is None:
            raise _no_column(tree, "--sample-weights", read_options.weights_name)
        array = replace(array, sample_weights=weights.pieces)
    return array


def sparse_form(attributes: Mapping[str, Any]) -> str | None:
    """Return "csr" or "csc" if a group's attributes mark it as a sparse matrix, and otherwise None."""
    text = as_text(attributes.get("h5sparse_format", attributes.get("encoding-type")))
    return text[:3] if text in ("csr", "csc", "csr_matrix", "csc_matrix") else None


def sparse_shape(attributes: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the shape that a sparse group's attributes give."""
    name = "h5sparse_shape" if "h5sparse_shape" in attributes else "shape"
    return tuple(map(int, attributes[name]))


def _file_attributes(tree: Tree) -> dict[str, Any]:
    """Return the attributes of the file that the data come from."""
    attributes = tree.attributes("") or {}
    if KIND_ATTRIBUTE in attributes:  # the other attributes of streampca's stores describe the store
        return attributes.get("file_attributes", {})
    return plain_attributes(attributes)


def _is_matrix(tree: Tree, key: str) -> bool:
    """Tell whether there is an array or a sparse group at `key`."""
    attributes = tree.attributes(key)
    return attributes is not None and (tree.is_array(key) or bool(sparse_form(attributes)))


def _choose(tree: Tree, read_options: ReadOptions) -> str:
    """Return the key of the array that holds the data."""
    if _is_matrix(tree, ""):
        return ""

    usual = read_options.usual_var
    var = read_options.var
    is_anndata = single_cell.is_annotated(tree)
    is_loom = not is_anndata and single_cell.is_loom(tree)
    if is_anndata and not var:
        var = usual if is_other_matrix(usual) else "X"
    elif is_loom and not var:
        layer = (usual or "").removeprefix("layers/")
        var = layer if layer and tree.is_array(f"layers/{layer}") else "matrix"

    if var:
        keys = [var.strip("/")]
        if is_anndata or is_loom:
            keys.append(f"layers/{var}")
        if key := next((key for key in keys if _is_matrix(tree, key)), None):
            return key
    return choose_array(tree.label, _candidates(tree), var, usual)


def _candidates(tree: Tree) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the arrays that could be the data, by their keys."""
    shapes = tree.shapes()
    groups = [key.removesuffix("/barcodes") for key in shapes if key.endswith("/barcodes")]
    for group in groups:
        if single_cell.is_cell_ranger(tree, group):
            shapes[group] = single_cell.cell_ranger_shape(tree, group)

    companions = set()
    for key in shapes:
        for name in listed_in(tree.attributes(key) or {}, COMPANION_LISTS):
            companions.add(beside(key, name))
    shapes = {key: shape for key, shape in shapes.items() if key not in companions}

    if all(len(shape) < 2 for shape in shapes.values()):  # weights, beside their own coordinate
        shapes = {key: shape for key, shape in shapes.items() if not _is_index(tree, key)} or shapes
    return shapes


def _is_index(tree: Tree, key: str) -> bool:
    """Tell whether an array is the coordinate of its only dimension."""
    return tree.array(key).dimensions == (key.rpartition("/")[2],)


def _sample_column(
    tree: Tree, key: str, name: str, array: StoredArray, read_options: ReadOptions
) -> Coordinate | None:
    """Return a column of AnnData's `obs` or of loom's cells, or an array beside the data."""
    axis = find_axis(array, sample_axis_of(array, read_options))
    column = single_cell.obs_column(tree, name, axis)
    if column is None:
        column_key = find_nearest(tree, key, name) or find_nearest(tree, "", f"col_attrs/{name}")
        column = read_labels(tree, column_key, (axis,), name) if column_key else None
    return column if column and column.shape == (array.shape[axis],) else None


def _file_label(tree: Tree, name: str, array: StoredArray, read_options: ReadOptions) -> Coordinate:
    """Return one label for all of the file's rows: one of its attributes, or its own name."""
    labels = {FILE_COLUMN: tree.label, **array.file_attributes, **array.attributes}
    label = labels.get(name)
    if not isinstance(label, str | int | float):
        raise _no_column(tree, "--id-column", name)
    axis = find_axis(array, sample_axis_of(array, read_options))
    return Coordinate.of(name, (), label).repeated(axis, array.shape[axis])


def _no_column(tree: Tree, option: str, name: str) -> InputError:
    return InputError(
        f"{option} {name} names nothing in {tree.label} that has one value for each sample."
        + single_cell.list_obs(tree)
    )
