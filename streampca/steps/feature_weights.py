"""From what users pass as weights to one for each feature."""

import os
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.files import AnyPath
from streampca.core.regions import without_item
from streampca.core.tiles import Array, is_instance
from streampca.dataset.agreement import check_labels
from streampca.dataset.axes import is_latitude
from streampca.dataset.coordinates import Annotations, Coordinate
from streampca.dataset.layout import Layout, match_names
from streampca.dataset.stacking import check_numbers
from streampca.dataset.stored_array import StoredArray
from streampca.readers.listing import list_inputs
from streampca.readers.opening import open_inputs
from streampca.readers.options import ReadOptions

# A negative weight within this share of the largest counts as 0. In float32, cos(90°) is −4e-8.
WEIGHT_ROUNDING = 2.0**-22


def feature_weights(
    weights: Any, layout: Layout, names: tuple[str, ...] | None, annotations: Annotations
) -> Array | None:
    """Return one weight for each feature, as a flat array.

    `weights` is "coslat", a path or an array, which may be matched by its dimensions or its names.
    """
    if weights is None:
        return None
    if isinstance(weights, str) and weights.lower() == "coslat":
        return _cos_latitude(layout, annotations).reshape(-1)
    if names and (isinstance(weights, dict) or is_instance(weights, "pandas", "Series")):
        order = match_names("--weights", tuple(map(str, weights.keys())), names, "the input")
        values = np.array([value for _, value in weights.items()])
        weights = values if order is None else values[order]

    array, *others = open_inputs(list_inputs(weights), ReadOptions(is_quiet=True))
    check_numbers("--weights", array.dtype)
    if others or not array.shape:
        raise InputError("--weights must be coslat, or one array.")
    values = _read_aligned(array, layout, names, annotations).reshape(-1).copy()

    largest = values.max(where=np.isfinite(values), initial=0)
    values[(values < 0) & (values >= -WEIGHT_ROUNDING * largest)] = 0
    if (values < 0).any() or np.isinf(values).any() or not (values > 0).any():
        raise InputError("--weights must be finite and 0 or more, and not all 0.")
    return values


def _read_aligned(
    array: StoredArray, layout: Layout, names: tuple[str, ...] | None, annotations: Annotations
) -> Array:
    """Return an array's weights with one for each feature, in the features' order."""
    values = np.concatenate(list(array.read_blocks(0, array.shape[0])), dtype=np.float64)
    axes = _data_axes(array, layout)
    data_shape = layout.shape(0)
    can_broadcast = values.ndim == len(axes) and all(
        size in (1, data_shape[axis]) for size, axis in zip(values.shape, axes, strict=True)
    )
    if can_broadcast:
        _check_indexes(array, axes, layout, [*annotations.coordinates, *layout.names_index(names)])
        return _spread(values, axes, layout)

    is_flat = values.size == layout.n_features and values.size in values.shape
    if not is_flat:
        raise InputError(
            f"--weights has shape {values.shape}, but the features have {layout.feature_shape}. "
            "Give it that shape, with 1 for each axis that it is constant along."
        )
    return values


def _data_axes(array: StoredArray, layout: Layout) -> tuple[int, ...]:
    """Return the data's axes that the weights lie along: those that they name, or all the features'."""
    dimensions = layout.dimension_names()
    rank = len(layout.feature_shape) + 1
    feature_axes = without_item(tuple(range(rank)), layout.sample_axis)
    feature_dimensions = {dimensions[axis] for axis in feature_axes}
    if array.dimensions and set(array.dimensions) <= feature_dimensions:
        return tuple(dimensions.index(name) for name in array.dimensions)
    return feature_axes


def _check_indexes(
    array: StoredArray, axes: tuple[int, ...], layout: Layout, coordinates: list[Coordinate]
) -> None:
    """Refuse weights whose labels differ from the data's `coordinates` along these axes."""
    dimensions = layout.dimension_names()
    indexes = {each.axes[0]: each for each in coordinates if each.name is None}
    for own_axis, axis in enumerate(axes):
        index = array.index(own_axis)
        if index and axis in indexes:
            check_labels("--weights", dimensions[axis], index, "the input", indexes[axis])


def paths_of(weights: Any) -> list[AnyPath]:
    """Return the files that --weights names, which no output may replace."""
    is_path = isinstance(weights, os.PathLike) or (isinstance(weights, str) and weights.lower() != "coslat")
    return [path.absolute() for path in list_inputs(weights)] if is_path else []


def _spread(values: Array, axes: tuple[int, ...], layout: Layout) -> Array:
    """Broadcast values along some of the data's axes to all of its features."""
    shape = layout.shape(1)
    sizes = [values.shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(shape))]
    ordered = values.transpose(np.argsort(axes)).reshape(sizes)
    return np.broadcast_to(ordered, shape).reshape(layout.feature_shape)


def _cos_latitude(layout: Layout, annotations: Annotations) -> Array:
    """Return the cosine of each feature's latitude."""
    name, coordinate = _find_latitude(layout, annotations)
    degrees = coordinate.read().astype(np.float64)
    if str(coordinate.attributes.get("units")).lower().startswith("rad"):
        degrees = np.degrees(degrees)
    if (np.abs(degrees) > 90.001).any():  # with some room for rounding
        raise InputError(f"--weights coslat needs degrees of latitude, but {name} goes beyond ±90.")
    cosines = np.where(np.abs(degrees) >= 90, 0, np.cos(np.radians(degrees)))
    return _spread(cosines, coordinate.axes, layout)


def _find_latitude(layout: Layout, annotations: Annotations) -> tuple[str, Coordinate]:
    """Return the features' latitude and its name."""
    named = layout.name_all(annotations.coordinates)
    numeric = {name: each for name, each in named.items() if each.axes and not each.is_text}

    # On a rotated grid, the cells' areas follow its own latitude.
    for name, coordinate in numeric.items():
        if coordinate.attributes.get("standard_name") == "grid_latitude":
            return name, coordinate
    for name, coordinate in numeric.items():
        if is_latitude(name, coordinate.attributes):
            return name, coordinate
    raise InputError(
        "--weights coslat needs a latitude among the features' coordinates, and there is none. "
        "Check --sample-axis, or pass the weights as an array."
    )
