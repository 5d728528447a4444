"""Checking that arrays form one data set, and putting their samples and features in order."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from streampca.agreement import Described
from streampca.errors import InputError
from streampca.layout import Layout, describe_features, is_numbered, match_names
from streampca.regions import without_item
from streampca.source import Source
from streampca.stored import StoredArray
from streampca.times import in_units_of, is_time

log = logging.getLogger("streampca")


def stack(
    arrays: list[StoredArray], sample_axis: int | str, model_names: tuple[str, ...] | None = None
) -> Source:
    """Named features are put in the model's order, or the first array's."""
    for array in arrays:
        check_numbers(array.label, array.dtype)
        array.check_size()
    # An empty file often has no meaningful width.
    arrays = [array for array in arrays if 0 not in array.shape] or arrays[:1]
    find_axis(arrays[0], sample_axis)
    if 0 in arrays[0].shape:
        raise InputError(f"{arrays[0].label} has shape {arrays[0].shape}: it holds 0 values.")
    arrays = _in_coordinate_order(arrays, sample_axis)
    first, wanted, owner = arrays[0], model_names, "the model"
    unnamed = []
    for position, array in enumerate(arrays):
        if not (names := feature_names(array, sample_axis)) or is_numbered(names):
            unnamed.append(array)
        if names:
            # Real names take over from mere numbers.
            if wanted is None or (not model_names and is_numbered(wanted) and not "".join(names).isdecimal()):
                wanted, owner = names, array.label
            if model_names is None:  # a fit drops no feature
                match_names(owner, wanted, names, array.label, array.is_table)
            arrays[position] = select_features(array, names, wanted, owner)
    source = Source(tuple(arrays), layout := find_layout(arrays[0], sample_axis), wanted)
    odd_variable = None
    for array in arrays[1:]:
        other = find_layout(array, sample_axis)
        if array.is_table and first.is_table and array.name and first.name and array.name != first.name:
            raise InputError(f"{array.label} and {first.label} are different columns. Choose one with --var.")
        if array.dimensions and first.dimensions and array.name != first.name:
            odd_variable = odd_variable or array
        if other.feature_shape != layout.feature_shape:
            raise InputError(
                f"{array.label} has {describe_features(other.feature_shape)}, but {first.label} has "
                f"{describe_features(layout.feature_shape)}. All inputs must have the same features."
            )
        coordinates = array.feature_coordinates(other.sample_axis)
        Described(array.label, other, coordinates, array.attributes).check_against(
            Described(first.label, layout, source.annotations.coordinates, first.attributes)
        )
    if odd_variable:
        log.warning("%s and %s are stacked, though their variables differ", first.label, odd_variable.label)
    if wanted and not is_numbered(wanted) and unnamed:
        log.warning(
            "%s has no names of features, so they are matched with %s by position", unnamed[0].label, owner
        )
    return source


def feature_names(array: StoredArray, sample_axis: int | str) -> tuple[str, ...] | None:
    if len(array.shape) != 2 or not (index := array.index(1 - find_axis(array, sample_axis))):
        return None
    return tuple(index.read()) if index.is_text else None


def select_features(
    array: StoredArray, names: Sequence[str], wanted: Sequence[str], owner: str
) -> StoredArray:
    selection = match_names(array.label, names, wanted, owner, array.is_table)
    return array if selection is None else replace(array, selection=selection)


def find_layout(array: StoredArray, sample_axis: int | str) -> Layout:
    axis = find_axis(array, sample_axis)
    shape = without_item(array.shape, axis) if array.selection is None else array.selection.shape
    return Layout(shape, axis, array.name, array.dimensions)


def find_axis(array: StoredArray, wanted: int | str) -> int:
    label, shape, names = array.label, array.shape, array.dimensions
    rank = len(shape)
    if rank < 2:
        raise InputError(
            f"{label} has shape {shape}, but samples and features need two axes or more. "
            "One feature is (samples, 1), and one sample is (1, features)."
        )
    axis = names.index(wanted) if names and isinstance(wanted, str) and wanted in names else wanted
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        choices = f"0 to {rank - 1}" + (f", or one of {', '.join(names)}" if names else "")
        raise InputError(f"{label} has no axis {wanted!r}. Set --sample-axis to {choices}.")
    return int(axis) % rank


def check_numbers(label: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "buif":
        raise InputError(f"{label} has dtype {dtype}, but PCA needs real numbers (bool, integer or float).")


def _in_coordinate_order(arrays: list[StoredArray], sample_axis: int | str) -> list[StoredArray]:
    """As given, unless each has a numeric index along its samples."""
    indexes = [array.index(find_axis(array, sample_axis)) for array in arrays]
    numeric = [index for index in indexes if index and not index.is_text]
    if len(arrays) == 1 or len(numeric) < len(arrays):
        return arrays
    ends = []
    for array, index in zip(arrays, numeric, strict=True):
        if (converted := in_units_of(index, numeric[0].attributes)) is None:
            log.warning(
                "The sample coordinates of %s and %s can't be compared, so the order given holds",
                *(arrays[0].label, array.label),
            )
            return arrays
        ends.append([converted.read(row, row + 1)[0].item() for row in (0, index.shape[0] - 1)])
    falls = any(first > last for first, last in ends) and not any(first < last for first, last in ends)
    ends = [[-first, -last] for first, last in ends] if falls else ends
    order = sorted(range(len(arrays)), key=lambda position: ends[position][0])
    overlap = next(((one, other) for one, other in pairwise(order) if ends[other][0] <= ends[one][1]), None)
    if overlap and is_time(numeric[0].attributes):
        log.warning(
            "%s and %s overlap in time, and all their rows count", *(arrays[at].label for at in overlap)
        )
    return [arrays[position] for position in order]
