"""The labels that only archives keep: cell bounds, and coordinates that span both samples and features."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from streampca.core.errors import InputError
from streampca.dataset.coordinates import CellBounds, Coordinate, labels_as, sliced
from streampca.dataset.source import Source, chained
from streampca.dataset.stored_array import StoredArray
from streampca.dataset.times import in_units_of


def all_coordinates(source: Source) -> list[Coordinate]:
    """Return `source.coordinates`, and those that span both samples and features."""
    known = {each.name for each in source.coordinates}
    by_array = [_multidimensional(array, known) for array in source.arrays]
    names = dict.fromkeys(chain.from_iterable(by_array))

    spanning = []
    for name in names:
        own = [found.get(name) for found in by_array]
        first = next(filter(None, own))
        if source.layout.sample_axis in first.axes:
            spanning.append(_joined(source, own))
    return [*source.coordinates, *spanning]


def _multidimensional(array: StoredArray, known: set[str | None]) -> dict[str | None, Coordinate]:
    """Return the array's coordinates along several axes, by name, except for the `known` ones."""
    return {each.name: each for each in array.coordinates if len(each.axes) > 1 and each.name not in known}


def cell_bounds(source: Source, coordinates: Sequence[Coordinate]) -> list[CellBounds]:
    """Return the cell bounds of the source's `coordinates`, across all of its arrays."""
    found = []
    for coordinate in coordinates:
        own = [_bounds_of(array, coordinate) for array in source.arrays]
        first = next(filter(None, own), None)
        if first and source.layout.sample_axis in coordinate.axes:
            parts = [
                _by_row(each, coordinate, len(rows)) if each else None
                for each, rows in zip(own, source.rows, strict=True)
            ]
            values = _joined(source, parts, coordinate)
            found.append(replace(first, values=replace(values, attributes=first.values.attributes)))
        elif first and first.owner.axes == coordinate.axes:
            found.append(first)
    return found


def _bounds_of(array: StoredArray, coordinate: Coordinate) -> CellBounds | None:
    return next((each for each in array.cell_bounds if each.belong_to(coordinate)), None)


def _by_row(bounds: CellBounds, coordinate: Coordinate, n_rows: int) -> Coordinate:
    """Return one array's bounds with the units of their owner, which may be a scalar that labels each row."""
    values = replace(bounds.values, attributes=bounds.owner.attributes)
    if bounds.owner.axes:
        return values
    repeated = np.broadcast_to(values.read(), (n_rows, *values.shape))
    return replace(values, axes=coordinate.axes, shape=repeated.shape, pieces=partial(sliced, repeated))


def _joined(
    source: Source, own: Sequence[Coordinate | None], units_of: Coordinate | None = None
) -> Coordinate:
    """Join one array of labels from each input. They are NaN for an input that has none."""
    first = next(filter(None, own))
    if len(own) == 1:
        return first
    attributes = (units_of or first).attributes
    parts = []
    for array, rows, labels in zip(source.arrays, source.rows, own, strict=True):
        shape = (len(rows), *first.shape[1:])
        if labels is None:
            labels = Coordinate.of(first.name, first.axes, np.broadcast_to(np.nan, shape), attributes)
        part = in_units_of(labels, attributes)
        is_aligned = labels.axes == first.axes and first.axes[0] == source.layout.sample_axis
        is_reordered = array.selection is not None and len(first.axes) > 1
        if part is None or part.shape != shape or not is_aligned or is_reordered:
            raise InputError(
                f"{first.name} of {array.label} can't be joined with that of the other inputs. Compress them "
                "apart, or give it the same calendar, units and dimensions in all, with the samples first."
            )
        parts.append(part)

    dtype = np.result_type(*{part.dtype for part in parts})
    pieces = [labels_as(dtype, part) for part in parts]
    runs = tuple(zip(pieces, source.rows, strict=True))
    shape = (source.n_samples, *first.shape[1:])
    return replace(first, shape=shape, dtype=dtype, pieces=partial(chained, runs))
