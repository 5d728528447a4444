"""Coordinates as arrays of a store, in the form that xarray knows."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from streampca.core import files
from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath
from streampca.core.tiles import Array
from streampca.core.tuning import tuning
from streampca.dataset.coordinates import TEXT, Annotations, Attributes, CellBounds, Coordinate, Queue
from streampca.dataset.layout import Layout
from streampca.stores.arrays import (
    CHECKSUM_BYTES,
    LEAST_GROWING_SHARE,
    array_document,
    checksum,
    write_metadata,
)
from streampca.stores.groups import is_node_name, read_document

CHUNK_LETTERS = 2**22  # a chunk of text is held several times over while it is encoded
RUN_LABELS = 2**8  # taken at a time, while a chunk's letters are counted

# What a group records of a coordinate: its array, its own name (None for an index), and its axes.
# For cell bounds it adds the dimension of their vertices.
Entry = dict[str, Any]


def list_entries(layout: Layout, coordinates: Iterable[Coordinate], taken: Collection[str]) -> list[Entry]:
    """Return an entry for each coordinate, whose array has a name that is valid and not `taken`."""
    dimensions = layout.dimension_names()
    entries: list[Entry] = []
    for coordinate in coordinates:
        name = dimensions[coordinate.axes[0]] if coordinate.name is None else coordinate.name
        array = name if is_node_name(name) and " " not in name else "label"

        used = {*taken, *(entry["array"] for entry in entries)}
        if coordinate.name:  # only an index may be named after a dimension
            used.update(dimensions)
        while array in used:
            array += "_"
        entries.append({"array": array, "name": coordinate.name, "axes": list(coordinate.axes)})
    return entries


def linking(entries: Iterable[Entry], dimensions: tuple[str, ...]) -> Attributes:
    """Return the attribute that makes xarray take these arrays for a variable's coordinates."""
    names = [
        entry["array"] for entry in entries if entry["array"] not in dimensions and "vertex" not in entry
    ]
    return {"coordinates": " ".join(names)} if names else {}


def write_labels(
    group: AnyPath, layout: Layout, entry: Entry, coordinate: Coordinate, may_grow: bool = False
) -> None:
    """Write a coordinate as the array of `group` that `entry` names."""
    path = group / entry["array"]
    most = max(1, tuning().chunk_labels // math.prod(coordinate.shape[1:]))
    chunk_length = min(_length(coordinate), most)
    if may_grow:
        chunk_length = max(chunk_length, int(LEAST_GROWING_SHARE * most))
    # Shorter chunks are more, so they replace all that an earlier try has written.
    while shorter := _write_chunks(path, coordinate, chunk_length):
        chunk_length = shorter

    dimensions = tuple(layout.dimension_names()[axis] for axis in coordinate.axes)
    if "vertex" in entry:
        dimensions += (entry["vertex"],)
    chunks = (chunk_length, *coordinate.shape[1:]) if coordinate.shape else ()
    data_type = "string" if coordinate.is_text else coordinate.dtype.name
    document = array_document(coordinate.shape, chunks, data_type, dimensions, coordinate.attributes)
    write_metadata(path, document)


def _length(coordinate: Coordinate) -> int:
    """Return the length of a coordinate's first axis, or 1 for a scalar."""
    return coordinate.shape[0] if coordinate.shape else 1


def _write_chunks(path: AnyPath, coordinate: Coordinate, chunk_length: int) -> int | None:
    """Write a coordinate's chunks. If one would take too much memory, stop and return a shorter length."""
    count = _length(coordinate)
    values = Queue(coordinate.pieces(0, count))
    run_length = RUN_LABELS if coordinate.is_text else chunk_length
    for start in range(0, count, chunk_length):
        stop = min(count, start + chunk_length)
        runs = []
        letters = 0
        for first in range(start, stop, run_length):
            runs.append(values.take(min(run_length, stop - first)))
            if coordinate.is_text:
                letters += sum(map(len, runs[-1]))
            if letters > CHUNK_LETTERS and chunk_length > 1:
                n_taken = sum(map(len, runs))
                return max(1, n_taken // 2)

        chunk_path = _chunk_path(path, start // chunk_length, len(coordinate.shape))
        files.make_folder(chunk_path.parent, parents=True)
        files.put(chunk_path, *_encode(np.concatenate(runs), coordinate.dtype, chunk_length))
    return None


def append_labels(group: AnyPath, entry: Entry, old_count: int, count: int, pieces: Iterator[Array]) -> None:
    """Write `count` labels after the first `old_count`. Readers see them only after `resize_labels`."""
    path = group / entry["array"]
    old = open_labels(group, entry)
    chunk_length = _chunk_length(read_document(path))

    # The last old chunk is written again if it has room for new labels.
    first = old_count - old_count % chunk_length
    total = old_count + count
    values = Queue(chain([old.read(first, old_count)], pieces))
    for start in range(first, total, chunk_length):
        chunk = values.take(min(chunk_length, total - start))
        chunk_path = _chunk_path(path, start // chunk_length, rank=1)
        files.commit(chunk_path, *_encode(chunk, old.dtype, chunk_length))


def resize_labels(group: AnyPath, entry: Entry, count: int) -> None:
    """Set the length of an array of labels that is in use."""
    path = group / entry["array"]
    write_metadata(path, read_document(path) | {"shape": [count]}, is_in_use=True)


def open_labels(group: AnyPath, entry: Entry) -> Coordinate:
    """Return the coordinate that `entry` describes. Its values are read when they are asked for."""
    path = group / entry["array"]
    with reading(str(path)):
        document = read_document(path)
    shape = tuple(document["shape"])
    dtype = TEXT if document["data_type"] == "string" else np.dtype(document["data_type"])
    pieces = partial(_read_chunks, path, shape, dtype, _chunk_length(document))
    return Coordinate(entry["name"], tuple(entry["axes"]), shape, dtype, pieces, document["attributes"])


def write_coordinates(
    group: AnyPath,
    layout: Layout,
    coordinates: Sequence[Coordinate],
    taken: Collection[str],
    may_grow: bool = False,
    cell_bounds: Sequence[CellBounds] = (),
) -> list[Entry]:
    """Write coordinates and their cell bounds under names that are not `taken`, and return their entries."""
    arrays = [*coordinates, *(each.values for each in cell_bounds)]
    entries = list_entries(layout, arrays, taken)
    for entry, bounds in zip(entries[len(coordinates) :], cell_bounds, strict=True):
        entry["vertex"] = bounds.vertex_dimension
        owner = next(at for at, coordinate in enumerate(coordinates) if bounds.belong_to(coordinate))
        attributes = arrays[owner].attributes | {bounds.attribute: entry["array"]}
        arrays[owner] = replace(arrays[owner], attributes=attributes)

    for entry, coordinate in zip(entries, arrays, strict=True):
        write_labels(group, layout, entry, coordinate, may_grow)
    return entries


def write_annotations(
    group: AnyPath, layout: Layout, annotations: Annotations, taken: Collection[str]
) -> Attributes:
    """Write the coordinates of `annotations`, and return what the group must record of them all."""
    entries = write_coordinates(group, layout, annotations.coordinates, taken)
    record = vars(annotations) | {"coordinates": entries}
    return {name: value for name, value in record.items() if value}


def read_annotations(group: AnyPath, record: Attributes) -> Annotations:
    """Return the annotations that `write_annotations` recorded, with their coordinates in memory."""
    coordinates = (open_labels(group, entry).loaded() for entry in record.get("coordinates", ()))
    return replace(Annotations(**record), coordinates=tuple(coordinates))


def write_feature_names(
    group: AnyPath, layout: Layout, names: tuple[str, ...] | None, taken: Collection[str]
) -> bool | str:
    """Write any feature names, and return what the group must record.

    That is False without names, True if their array is named after its dimension, and else the array's name.
    """
    indexes = layout.names_index(names)
    if not indexes:
        return False
    entry = _names_entry(layout)
    is_usual = entry["array"] not in taken and is_node_name(entry["array"])
    if not is_usual:
        (entry,) = list_entries(layout, indexes, taken)
    write_labels(group, layout, entry, indexes[0])
    return is_usual or entry["array"]


def read_feature_names(group: AnyPath, layout: Layout, record: bool | str | None) -> tuple[str, ...] | None:
    """Return the names that `write_feature_names` recorded, or None if there are none."""
    if not record:
        return None
    entry = _names_entry(layout)
    if isinstance(record, str):
        entry["array"] = record
    return tuple(open_labels(group, entry).read())


def arrays_of(record: Attributes) -> list[str]:
    """Return the names of the arrays that `write_annotations` wrote."""
    return [entry["array"] for entry in record.get("coordinates", ())]


def _names_entry(layout: Layout) -> Entry:
    """Return the usual entry of the feature names, which index the features' dimension."""
    axis = 1 - layout.sample_axis
    return {"array": layout.dimension_names()[axis], "name": None, "axes": [axis]}


def _chunk_length(document: dict[str, Any]) -> int:
    """Return the length of an array's chunks along its first axis, or 1 for a scalar."""
    chunk_shape = document["chunk_grid"]["configuration"]["chunk_shape"]
    return chunk_shape[0] if chunk_shape else 1


def _chunk_path(path: AnyPath, chunk: int, rank: int) -> AnyPath:
    """Return the file of a chunk, in an array that is chunked along its first axis only."""
    if rank == 0:
        return path / "c"
    other_indices = ["0"] * (rank - 1)
    return path / "/".join(["c", str(chunk), *other_indices])


def _encode(values: Array, dtype: np.dtype[Any], length: int) -> tuple[bytes, bytes]:
    """Return the bytes of a chunk that is padded to `length`, and their checksum."""
    padding = "" if dtype == TEXT else 0
    padded = np.full((length, *values.shape[1:]), padding, dtype.newbyteorder("<"))
    padded[: len(values)] = values
    if dtype == TEXT:
        from numcodecs import VLenUTF8

        data = bytes(VLenUTF8().encode(padded))
    else:
        data = padded.tobytes()
    return data, checksum(data)


def _read_chunks(
    path: AnyPath, shape: tuple[int, ...], dtype: np.dtype[Any], chunk_length: int, start: int, stop: int
) -> Iterator[Array]:
    """Yield the labels from `start` to `stop`, a chunk at a time."""
    if stop <= start:
        return
    for chunk in range(start // chunk_length, math.ceil(stop / chunk_length)):
        with reading(f"{path}: chunk c/{chunk}"):
            data = _chunk_path(path, chunk, len(shape)).read_bytes()
        stored_checksum = data[-CHECKSUM_BYTES:]
        data = data[:-CHECKSUM_BYTES]
        if checksum(data) != stored_checksum:
            raise InputError(f"{path}: chunk c/{chunk} is damaged. Restore the store or write it again.")

        if dtype == TEXT:
            from numcodecs import VLenUTF8

            values = VLenUTF8().decode(data)
        else:
            values = np.frombuffer(data, dtype.newbyteorder("<")).reshape(chunk_length, *shape[1:])
        first = chunk * chunk_length
        yield values[max(0, start - first) : stop - first]
