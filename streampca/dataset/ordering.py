"""Putting the arrays of a data set in order, and finding what tells their rows apart."""

from collections.abc import Sequence
from itertools import chain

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
    """Return the arrays sorted by their samples' indexes, or as given unless those can be compared."""
    indexes = _comparable_indexes(arrays, axis)
    if not indexes:
        return arrays
    ends = [_ends(index) for index in indexes]
    some_fall = any(first > last for first, last in ends)
    some_rise = any(first < last for first, last in ends)
    is_descending = some_fall and not some_rise
    order = sorted(range(len(arrays)), key=lambda position: ends[position][0], reverse=is_descending)
    return [arrays[position] for position in order]


def varying_scalars(arrays: Sequence[StoredArray]) -> frozenset[str]:
    """Return the names of the scalar coordinates that are not the same in all arrays."""
    labelled = [array for array in arrays if array.dimensions]
    if len(labelled) < 2:
        return frozenset()
    first = [each.loaded() for each in labelled[0].coordinates if not each.axes]
    names: set[str] = set()
    for array in labelled[1:]:
        names |= differing_scalars(first, array.coordinates)
    return frozenset(names)


def check_times_come_once(source: Source) -> None:
    """Refuse arrays that share a time, unless another label tells those rows apart."""
    indexes = _comparable_indexes(source.arrays, source.layout.sample_axis)
    if not indexes or not is_time(indexes[0].attributes):
        return
    spans = [np.round(sorted(_ends(index)), TIME_DIGITS) for index in indexes]
    earliest = [span[0] for span in spans]
    latest = [span[1] for span in spans]

    # The hashes of the rows of each array that reaches the time at hand, once they are needed.
    current: dict[int, Array | None] = {}
    for position in sorted(range(len(spans)), key=lambda position: earliest[position]):
        current = {other: hashes for other, hashes in current.items() if latest[other] >= earliest[position]}
        if not current:
            current[position] = None
            continue

        own = _array_hashes(source, position)
        for other, hashes in current.items():
            if hashes is None:
                hashes = _array_hashes(source, other)
                current[other] = hashes
            if count := len(np.intersect1d(own, hashes)):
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

    new_hashes = None
    count = 0
    start = 0
    for piece in stored_times.pieces(0, stored_times.shape[0]):
        # Hashing is slow, and only rows at the same time need it.
        if np.isin(piece.round(TIME_DIGITS), arriving).any():
            if new_hashes is None:
                new_hashes = _row_hashes(new, 0, len(arriving))
            stored_hashes = _row_hashes(stored, start, start + len(piece))
            count += int(np.isin(stored_hashes, new_hashes).sum())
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
    """Return the first and the last label of an index."""
    return [index.read(row, row + 1)[0].item() for row in (0, index.shape[0] - 1)]


def _array_hashes(source: Source, position: int) -> Array:
    return _row_hashes(source.sample_coordinates, source.starts[position], source.starts[position + 1])


def _row_hashes(coordinates: Sequence[Coordinate], start: int, stop: int) -> Array:
    """Return a hash of all the labels of each of these rows."""
    hashes = np.zeros(stop - start, np.int64)
    for coordinate in coordinates:
        pieces = coordinate.pieces(start, stop)
        if not coordinate.is_text and is_time(coordinate.attributes):
            pieces = (piece.round(TIME_DIGITS) + 0 for piece in pieces)  # adding 0 turns −0 into 0
        labels = chain.from_iterable(pieces)
        label_hashes = (hash((coordinate.name, as_text(label))) for label in labels)
        hashes ^= np.fromiter(label_hashes, np.int64, stop - start)
    return hashes
