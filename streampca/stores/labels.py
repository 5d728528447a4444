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
from streampca.stores.arrays import LEAST_GROWING_SHARE, array_document, checksum, write_metadata
from streampca.stores.groups import is_node_name, read_document

CHUNK_LETTERS = 2**22  # a chunk of text is held several times over while it is encoded
RUN_LABELS = 2**8  # taken at a time, while a chunk's letters are counted

# What a group records of a coordinate: its array, its own name (None for an index), and its axes.
# For cell bounds it adds the dimension of their vertices.
Entry = dict[str, Any]


def list_entries(layout: Layout, coordinates: Iterable[Coordinate], taken: Collection[str]) -> list[Entry]:
    """`taken` are the names of the group's other members."""
    dimensions, entries = layout.dimension_names(), list[Entry]()
    for each in coordinates:
        own = dimensions[each.axes[0]] if each.name is None else each.name
        array = own if is_node_name(own) and " " not in own else "label"
        used = {*taken, *(entry["array"] for entry in entries), *(dimensions if each.name else ())}
        while array in used:
            array += "_"
        entries.append({"array": array, "name": each.name, "axes": list(each.axes)})
    return entries


def linking(entries: Iterable[Entry], dimensions: tuple[str, ...]) -> Attributes:
    """The attribute that makes xarray take these arrays for a variable's coordinates."""
    names = [
        entry["array"] for entry in entries if entry["array"] not in dimensions and "vertex" not in entry
    ]
    return {"coordinates": " ".join(names)} if names else {}


def write_labels(
    group: AnyPath, layout: Layout, entry: Entry, coordinate: Coordinate, may_grow: bool = False
) -> None:
    path = group / entry["array"]
    count = (coordinate.shape or (1,))[0]
    most = max(1, tuning().chunk_labels // math.prod(coordinate.shape[1:]))
    step = max(min(count, most), int(may_grow * LEAST_GROWING_SHARE * most))
    # Shorter chunks are more, so they replace all that an earlier try has written.
    while shorter := _write_chunks(path, coordinate, step):
        step = shorter
    dimensions = tuple(layout.dimension_names()[axis] for axis in coordinate.axes)
    if "vertex" in entry:
        dimensions += (entry["vertex"],)
    chunks = coordinate.shape and (step, *coordinate.shape[1:])
    kind = "string" if coordinate.is_text else coordinate.dtype.name
    write_metadata(path, array_document(coordinate.shape, chunks, kind, dimensions, coordinate.attributes))


def _write_chunks(path: AnyPath, coordinate: Coordinate, step: int) -> int | None:
    """Write chunks of `step` labels. If one would take too much memory, stop and return a shorter step."""
    count = (coordinate.shape or (1,))[0]
    values = Queue(coordinate.pieces(0, count))
    run_length = RUN_LABELS if coordinate.is_text else step
    for start in range(0, count, step):
        stop = min(count, start + step)
        runs = []
        letters = 0
        for first in range(start, stop, run_length):
            runs.append(values.take(min(run_length, stop - first)))
            letters += sum(map(len, runs[-1])) if coordinate.is_text else 0
            if letters > CHUNK_LETTERS and step > 1:
                return max(1, sum(map(len, runs)) // 2)
        place = _chunk_place(path, start // step, len(coordinate.shape))
        files.make_folder(place.parent, parents=True)
        files.put(place, *_encode(np.concatenate(runs), coordinate.dtype, step))
    return None


def append_labels(group: AnyPath, entry: Entry, old_count: int, count: int, pieces: Iterator[Array]) -> None:
    """They show once the array is resized."""
    path, old = group / entry["array"], open_labels(group, entry)
    step = _chunk_length(read_document(path))
    first = old_count - old_count % step
    values = Queue(chain([old.read(first, old_count)], pieces))
    for start in range(first, old_count + count, step):
        chunk = values.take(min(step, old_count + count - start))
        files.commit(_chunk_place(path, start // step, 1), *_encode(chunk, old.dtype, step))


def resize_labels(group: AnyPath, entry: Entry, count: int) -> None:
    path = group / entry["array"]
    write_metadata(path, read_document(path) | {"shape": [count]}, is_in_use=True)


def open_labels(group: AnyPath, entry: Entry) -> Coordinate:
    with reading(str(path := group / entry["array"])):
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
    arrays = [*coordinates, *(each.values for each in cell_bounds)]
    entries = list_entries(layout, arrays, taken)
    for entry, bounds in zip(entries[len(coordinates) :], cell_bounds, strict=True):
        entry["vertex"] = bounds.vertex_dimension
        at = next(at for at, each in enumerate(coordinates) if bounds.belong_to(each))
        arrays[at] = replace(
            arrays[at], attributes=arrays[at].attributes | {bounds.attribute: entry["array"]}
        )
    for entry, coordinate in zip(entries, arrays, strict=True):
        write_labels(group, layout, entry, coordinate, may_grow)
    return entries


def write_annotations(
    group: AnyPath, layout: Layout, annotations: Annotations, taken: Collection[str]
) -> Attributes:
    """Gives what the group must record."""
    entries = write_coordinates(group, layout, annotations.coordinates, taken)
    return {name: value for name, value in (vars(annotations) | {"coordinates": entries}).items() if value}


def read_annotations(group: AnyPath, record: Attributes) -> Annotations:
    coordinates = (open_labels(group, entry).loaded() for entry in record.get("coordinates", ()))
    return replace(Annotations(**record), coordinates=tuple(coordinates))


def write_feature_names(
    group: AnyPath, layout: Layout, names: tuple[str, ...] | None, taken: Collection[str]
) -> bool | str:
    """Return what the group must record: whether there are names, or their array if it is not the usual."""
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
    if not record:
        return None
    entry = _names_entry(layout) | ({"array": record} if isinstance(record, str) else {})
    return tuple(open_labels(group, entry).read())


def arrays_of(record: Attributes) -> list[str]:
    """Return the names of the arrays that `write_annotations` wrote."""
    return [entry["array"] for entry in record.get("coordinates", ())]


def _names_entry(layout: Layout) -> Entry:
    axis = 1 - layout.sample_axis
    return {"array": layout.dimension_names()[axis], "name": None, "axes": [axis]}


def _chunk_length(document: dict[str, Any]) -> int:
    return (document["chunk_grid"]["configuration"]["chunk_shape"] or [1])[0]


def _chunk_place(path: AnyPath, chunk: int, rank: int) -> AnyPath:
    return path / "/".join(["c", str(chunk), *"0" * rank][: rank + 1])


def _encode(values: Array, dtype: np.dtype[Any], length: int) -> tuple[bytes, bytes]:
    padded = np.full((length, *values.shape[1:]), "" if dtype == TEXT else 0, dtype.newbyteorder("<"))
    padded[: len(values)] = values
    if dtype == TEXT:
        from numcodecs import VLenUTF8

        data = bytes(VLenUTF8().encode(padded))
    else:
        data = padded.tobytes()
    return data, checksum(data)


def _read_chunks(
    path: AnyPath, shape: tuple[int, ...], dtype: np.dtype[Any], step: int, start: int, stop: int
) -> Iterator[Array]:
    for chunk in range(start // step, -(-stop // step) if stop > start else 0):
        with reading(f"{path}: chunk c/{chunk}"):
            data = _chunk_place(path, chunk, len(shape)).read_bytes()
        if checksum(data[:-4]) != data[-4:]:
            raise InputError(f"{path}: chunk c/{chunk} is damaged. Restore the store or write it again.")
        if dtype == TEXT:
            from numcodecs import VLenUTF8

            values = VLenUTF8().decode(data[:-4])
        else:
            values = np.frombuffer(data[:-4], dtype.newbyteorder("<")).reshape(step, *shape[1:])
        yield values[max(0, start - chunk * step) : stop - chunk * step]
