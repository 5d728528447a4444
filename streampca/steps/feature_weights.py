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
from streampca.readers.listing import list_inputs
from streampca.readers.opening import open_inputs
from streampca.readers.options import ReadOptions

# Of the largest weight. In float32, cos(90°) is −4e-8.
WEIGHT_ROUNDING = 2.0**-22


def feature_weights(
    weights: Any, layout: Layout, names: tuple[str, ...] | None, annotations: Annotations
) -> Array | None:
    """Flat. `weights` is "coslat", a path or an array, which may be matched by its dimensions or names."""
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
    values, own = (
        np.concatenate(list(array.read_blocks(0, array.shape[0])), dtype=np.float64),
        array.dimensions or (),
    )
    dimensions, features = (
        layout.dimension_names(),
        without_item(tuple(range(len(layout.shape(0)))), layout.sample_axis),
    )
    is_named = bool(own) and set(own) <= {dimensions[axis] for axis in features}
    axes = tuple(map(dimensions.index, own)) if is_named else features
    if values.ndim == len(axes) and all(
        size in (1, layout.shape(0)[axis]) for size, axis in zip(values.shape, axes, strict=True)
    ):
        indexes = {
            each.axes[0]: each
            for each in (*annotations.coordinates, *layout.names_index(names))
            if each.name is None
        }
        for at, axis in enumerate(axes):
            if (index := array.index(at)) and axis in indexes:
                check_labels("--weights", dimensions[axis], index, "the input", indexes[axis])
        values = _spread(values, axes, layout)
    elif values.size != layout.n_features or values.size not in values.shape:
        raise InputError(
            f"--weights has shape {values.shape}, but the features have {layout.feature_shape}. "
            "Give it that shape, with 1 for each axis that it is constant along."
        )
    values = values.reshape(-1).copy()
    largest = values.max(where=np.isfinite(values), initial=0)
    values[(values < 0) & (values >= -WEIGHT_ROUNDING * largest)] = 0
    if (values < 0).any() or np.isinf(values).any() or not (values > 0).any():
        raise InputError("--weights must be finite and 0 or more, and not all 0.")
    return values


def paths_of(weights: Any) -> list[AnyPath]:
    """The files that --weights names, which no output may replace."""
    is_path = isinstance(weights, os.PathLike) or (isinstance(weights, str) and weights.lower() != "coslat")
    return [path.absolute() for path in list_inputs(weights)] if is_path else []


def _spread(values: Array, axes: tuple[int, ...], layout: Layout) -> Array:
    """From some of the data's axes to all its features."""
    shape = layout.shape(1)
    ordered = values.transpose(np.argsort(axes)).reshape(
        [values.shape[axes.index(at)] if at in axes else 1 for at in range(len(shape))]
    )
    return np.broadcast_to(ordered, shape).reshape(layout.feature_shape)


def _cos_latitude(layout: Layout, annotations: Annotations) -> Array:
    def rank(name: str, coordinate: Coordinate) -> int:
        """On a rotated grid, the cells' areas follow its own latitude."""
        if coordinate.is_text or not coordinate.axes:
            return 0
        if coordinate.attributes.get("standard_name") == "grid_latitude":
            return 2
        return int(is_latitude(name, coordinate.attributes))

    found = max(layout.name_all(annotations.coordinates).items(), key=lambda item: rank(*item), default=None)
    if not found or not rank(*found):
        raise InputError(
            "--weights coslat needs a latitude among the features' coordinates, and there is none. "
            "Check --sample-axis, or pass the weights as an array."
        )
    name, coordinate = found
    degrees = coordinate.read().astype(np.float64)
    if str(coordinate.attributes.get("units")).lower().startswith("rad"):
        degrees = np.degrees(degrees)
    if (np.abs(degrees) > 90.001).any():
        raise InputError(f"--weights coslat needs degrees of latitude, but {name} goes beyond ±90.")
    return _spread(np.where(np.abs(degrees) >= 90, 0, np.cos(np.radians(degrees))), coordinate.axes, layout)
