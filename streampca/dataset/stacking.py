"""Checking that arrays form one data set, and putting their samples and features in order."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import without_item
from streampca.dataset.agreement import FeatureDescription
from streampca.dataset.coordinates import as_text
from streampca.dataset.description import ArrayDescription
from streampca.dataset.layout import Layout, describe_features, is_numbered, match_names
from streampca.dataset.ordering import check_times_come_once, in_coordinate_order, varying_scalars
from streampca.dataset.source import Source
from streampca.dataset.stored_array import StoredArray

log = logging.getLogger("streampca")

AnyArray = TypeVar("AnyArray", bound=ArrayDescription)


def stack(
    arrays: list[StoredArray],
    sample_axis: int | str,
    model_names: tuple[str, ...] | None = None,
    may_repeat: bool = False,
) -> Source:
    """Join the arrays along their samples. Named features are put in the model's order, or the first array's.

    `may_repeat` lets arrays share times, for a job that itself finds the rows that it has seen.
    """
    for array in arrays:
        check_numbers(array.label, array.dtype)
        array.check_size()
    # An empty file often has no meaningful width.
    arrays = [array for array in arrays if 0 not in array.shape] or arrays[:1]
    axis = _common_axis(arrays, sample_axis)
    if 0 in arrays[0].shape:
        raise InputError(f"{arrays[0].label} has shape {arrays[0].shape}: it holds 0 values.")

    arrays = in_coordinate_order(arrays, axis)
    arrays, names = _with_features_in_order(arrays, axis, model_names)
    _check_agreement(arrays, axis)
    source = Source(tuple(arrays), find_layout(arrays[0], axis), names, row_scalars=varying_scalars(arrays))
    if not may_repeat:
        check_times_come_once(source)
    return source


def _common_axis(arrays: list[StoredArray], wanted: int | str) -> int:
    """Return the sample axis, which must be the same in all arrays."""
    first = arrays[0]
    axis = find_axis(first, wanted)
    for array in arrays[1:]:
        other = find_axis(array, wanted)
        if other != axis:
            raise InputError(
                f"{array.label} has its samples along axis {other}, but {first.label} has them along axis "
                f"{axis}. Check --sample-axis, or put the dimensions of both in the same order."
            )
    return axis


def _with_features_in_order(
    arrays: list[StoredArray], axis: int, model_names: tuple[str, ...] | None
) -> tuple[list[StoredArray], tuple[str, ...] | None]:
    """Return the arrays, each with its selection of features, and the names of those."""
    wanted = model_names
    owner = "the model"
    unnamed = None
    ordered = []
    for array in arrays:
        names = feature_names(array, axis)
        if not names or is_numbered(names):
            unnamed = unnamed or array
        if names:
            if wanted is None or (not model_names and _takes_over(names, wanted)):
                wanted = names
                owner = array.label
            if model_names is None:  # a fit drops no feature
                match_names(owner, wanted, names, array.label, array.is_table)
            array = select_features(array, names, wanted, owner)
        ordered.append(array)

    if wanted and not is_numbered(wanted) and unnamed:
        if other := next((array for array in ordered if array.selection is not None), None):
            raise InputError(
                f"{unnamed.label} has no names of features, and could follow the order of {owner} or that "
                f"of {other.label}. Name its features, or put all in the same order."
            )
        log.warning(
            "%s has no names of features, so they are matched with %s by position", unnamed.label, owner
        )
    return ordered, wanted


def _takes_over(names: Sequence[str], earlier: Sequence[str]) -> bool:
    """Tell whether `names` are real names, which take over from `earlier` ones that are mere numbers."""
    return is_numbered(earlier) and not "".join(names).isdecimal()


def _check_agreement(arrays: list[StoredArray], axis: int) -> None:
    """Refuse any array whose features differ from those of the first."""
    if len(arrays) == 1:
        return
    first = arrays[0]
    layout = find_layout(first, axis)
    grid = [each.loaded() for each in first.feature_coordinates(axis)]
    expected = FeatureDescription(first.label, layout, grid, first.attributes)
    for array in arrays[1:]:
        other = find_layout(array, axis)
        are_columns = array.is_table and first.is_table and array.name and first.name
        if are_columns and array.name != first.name:
            raise InputError(f"{array.label} and {first.label} are different columns. Choose one with --var.")
        if other.feature_shape != layout.feature_shape:
            raise InputError(
                f"{array.label} has {describe_features(other.feature_shape)}, but {first.label} has "
                f"{describe_features(layout.feature_shape)}. All inputs must have the same features."
            )
        found = FeatureDescription(array.label, other, array.feature_coordinates(axis), array.attributes)
        found.check_against(expected)
        found.check_same_variable(expected)


def feature_names(array: ArrayDescription, sample_axis: int | str) -> tuple[str, ...] | None:
    """Return the names of an array's features, or None if it has none."""
    labels = array.feature_labels(find_axis(array, sample_axis))
    if labels is None:
        return None
    return tuple(labels.read() if labels.is_text else map(as_text, labels.read()))


def select_features(array: AnyArray, names: Sequence[str], wanted: Sequence[str], owner: str) -> AnyArray:
    """Return the array, set to give the `wanted` features of `owner` from among its own `names`."""
    selection = match_names(array.label, names, wanted, owner, array.is_table)
    return array if selection is None else replace(array, selection=selection)


def find_layout(array: ArrayDescription, sample_axis: int | str) -> Layout:
    """Return the layout of an array's selected features."""
    axis = find_axis(array, sample_axis)
    shape = without_item(array.shape, axis) if array.selection is None else array.selection.shape
    return Layout(shape, axis, array.name, array.dimensions)


def find_axis(array: ArrayDescription, wanted: int | str) -> int:
    """Return the position of the sample axis, which `wanted` gives by number or by name."""
    label = array.label
    shape = array.shape
    names = array.dimensions
    rank = len(shape)
    if rank < 2:
        raise InputError(
            f"{label} has shape {shape}, but samples and features need two axes or more. "
            "One feature is (samples, 1), and one sample is (1, features)."
        )
    if array.sample_axis is not None:
        return array.sample_axis

    axis = wanted
    if names and isinstance(wanted, str) and wanted in names:
        axis = names.index(wanted)
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        choices = f"0 to {rank - 1}"
        if names:
            choices += f", or one of {', '.join(names)}"
        raise InputError(f"{label} has no axis {wanted!r}. Set --sample-axis to {choices}.")
    return int(axis) % rank


def check_numbers(label: str, dtype: np.dtype[Any]) -> None:
    """Refuse a dtype that holds no real numbers."""
    if dtype.kind not in "buif":
        raise InputError(f"{label} has dtype {dtype}, but PCA needs real numbers (bool, integer or float).")
