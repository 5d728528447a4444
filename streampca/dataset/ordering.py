"""Putting the arrays of a data set in order, and finding what tells their rows apart."""

from collections.abc import Sequence

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.dataset.agreement import differing_scalars
from streampca.dataset.coordinates import Coordinate, as_text
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray
from streampca.dataset.times import in_units_of, is_time

TIME_DIGITS = 6  # of a unit; a conversion between units may change those beyond


def in_coordinate_order(arrays: list[StoredArray], axis: int) -> list[StoredArray]:
    """Keep the order given, unless all have numeric indexes along their samples that can be compared."""
    indexes = _comparable_indexes(arrays, axis)
    if not indexes:
        return arrays
    ends = list(map(_ends, indexes))
    falls = any(first > last for first, last in ends) and not any(first < last for first, last in ends)
    order = sorted(range(len(arrays)), key=lambda position: ends[position][0], reverse=falls)
    return [arrays[position] for position in order]


def varying_scalars(arrays: Sequence[StoredArray]) -> frozenset[str]:
    """Return the names of the scalar coordinates that are not the same in all arrays."""
    labelled = [array for array in arrays if array.dimensions]
    if len(labelled) < 2:
        return frozenset()
    first = [each.loaded() for each in labelled[0].coordinates if not each.axes]
    return frozenset(name for array in labelled[1:] for name in differing_scalars(first, array.coordinates))


def check_times_come_once(source: Source) -> None:
    """Refuse arrays that share a time, unless another label tells those rows apart."""
    indexes = _comparable_indexes(source.arrays, source.layout.sample_axis)
    if not indexes or not is_time(indexes[0].attributes):
        return
    spans = [np.round(sorted(_ends(index)), TIME_DIGITS) for index in indexes]
    # The hashes of the rows of each array that reaches the time at hand, once they are needed.
    current: dict[int, Array | None] = {}
    for position in sorted(range(len(spans)), key=lambda position: spans[position][0]):
        current = {other: rows for other, rows in current.items() if spans[other][1] >= spans[position][0]}
        own = _array_hashes(source, position) if current else None
        for other, rows in current.items():
            current[other] = rows = _array_hashes(source, other) if rows is None else rows
            if own is not None and (count := len(np.intersect1d(own, rows))):
                raise InputError(
                    f"{source.arrays[other].label} and {source.arrays[position].label} share {count} of "
                    "their times, which would count twice. Leave one out. If they are different samples, "
                    "such as an ensemble's members, pass --id-column with an attribute or a coordinate that "
                    "tells them apart, or --id-column file."
                )
        current[position] = own


def count_repeated_times(stored: Sequence[Coordinate], new: Sequence[Coordinate]) -> int:
    """Count the stored rows whose time and other labels a new row has too.

    Both list the same labels of samples, in the same order, units and dtypes.
    """
    pairs = zip(stored, new, strict=True)
    times = [pair for pair in pairs if pair[0].name is None and is_time(pair[0].attributes)]
    if not times or times[0][0].is_text:
        return 0
    stored_times, new_times = times[0]
    arriving = new_times.read().round(TIME_DIGITS)
    new_rows = None
    count = start = 0
    for piece in stored_times.pieces(0, stored_times.shape[0]):
        # Hashing is slow, and only rows at the same time need it.
        if np.isin(piece.round(TIME_DIGITS), arriving).any():
            new_rows = _row_hashes(new, 0, len(arriving)) if new_rows is None else new_rows
            count += int(np.isin(_row_hashes(stored, start, start + len(piece)), new_rows).sum())
        start += len(piece)
    return count


def _comparable_indexes(arrays: Sequence[StoredArray], axis: int) -> list[Coordinate]:
    """Return each array's index in the first one's units, or none at all."""
    indexes = [array.index(axis) for array in arrays]
    numeric = [index for index in indexes if index and not index.is_text]
    if len(arrays) < 2 or len(numeric) < len(arrays):
        return []
    converted = [in_units_of(index, numeric[0].attributes) for index in numeric]
    return list(filter(None, converted)) if all(converted) else []


def _ends(index: Coordinate) -> list[float]:
    return [index.read(row, row + 1)[0].item() for row in (0, index.shape[0] - 1)]


def _array_hashes(source: Source, position: int) -> Array:
    return _row_hashes(source.sample_coordinates, *source.starts[position : position + 2])


def _row_hashes(coordinates: Sequence[Coordinate], start: int, stop: int) -> Array:
    """Return a hash of all the labels of each of these rows."""
    hashes = np.zeros(stop - start, np.int64)
    for coordinate in coordinates:
        pieces = coordinate.pieces(start, stop)
        if not coordinate.is_text and is_time(coordinate.attributes):
            pieces = (piece.round(TIME_DIGITS) + 0 for piece in pieces)  # adding 0 turns −0 into 0
        labels = (hash((coordinate.name, as_text(label))) for piece in pieces for label in piece)
        hashes ^= np.fromiter(labels, np.int64, stop - start)
    return hashes
