"""Restored data as a Zarr group: one array with its coordinates."""

from collections.abc import Sequence
from typing import Any

from streampca.dataset.coordinates import Annotations, CellBounds, Coordinate
from streampca.dataset.layout import Layout
from streampca.readers.trees.single_cell import is_other_matrix
from streampca.stores.arrays import OutputArray
from streampca.stores.groups import is_node_name, write_group
from streampca.stores.labels import linking, write_coordinates


def array_name(layout: Layout) -> str:
    """Return the input's name if both Zarr and xarray allow it for the restored array, and else `data`."""
    name = layout.name or ""
    if is_other_matrix(layout.name):
        name = name.rpartition("/")[2]
    is_allowed = is_node_name(name) and name not in layout.dimension_names()
    return name if is_allowed else "data"


def finish_decoded(
    target: OutputArray,
    layout: Layout,
    annotations: Annotations,
    coordinates: Sequence[Coordinate],
    cell_bounds: Sequence[CellBounds] = (),
    **facts: Any,
) -> None:
    """Write the coordinates and the metadata, with `facts`, once all of `target`'s chunks are written."""
    store = target.path.parent
    entries = write_coordinates(store, layout, coordinates, [target.path.name], cell_bounds=cell_bounds)
    target.finish(annotations.attributes | linking(entries, target.dimensions))
    contents: dict[str, Any] = {
        "array": target.path.name,
        "shape": layout.shape(target.n_rows),
        "sample_axis": layout.sample_axis,
        "labels": entries,
        "file_attributes": annotations.file_attributes,
    }
    write_group(store, "decoded", **contents | facts)
