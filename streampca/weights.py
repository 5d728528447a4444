"""From what users pass as weights to one for each feature, or for each sample."""

import glob
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.agreement import check_labels
from streampca.blocks import Array, as_numpy, is_instance
from streampca.coordinates import PIECE_ROWS, Annotations, Coordinate, Pieces, label_type, sliced
from streampca.errors import InputError, reading
from streampca.files import Place, locate
from streampca.layout import Layout, match_names
from streampca.packing import digest
from streampca.readers import list_inputs, open_inputs
from streampca.readers.wanted import Wanted
from streampca.regions import narrowed, whole, without_item
from streampca.source import Source, chained
from streampca.stacking import check_numbers
from streampca.stored import StoredArray

LATITUDE_NAMES = ("lat", "latitude", "nav_lat", "xlat")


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
    array, *others = open_inputs(list_inputs(weights), Wanted(is_quiet=True))
    check_numbers("--weights", array.dtype)
    if others or not array.shape:
        raise InputError("--weights must be coslat, or one array.")
    values, own = (
        np.concatenate(list(_read_blocks(array, 0, array.shape[0])), dtype=np.float64),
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
    if (values < 0).any() or np.isinf(values).any() or not (values > 0).any():
        raise InputError("--weights must be finite and 0 or more, and not all 0.")
    return values


def column_name(weights: Any) -> str | None:
    """`weights`, if it names a column or variable of each input and not a file."""
    if not isinstance(weights, str) or glob.has_magic(weights):
        return None
    with reading(str(path := locate(weights))):
        return None if path.exists() else weights


def with_sample_weights(source: Source, weights: Any) -> tuple[Source, Any]:
    """With what tells these weights from others, for a job's key. `source` must have all its arrays' rows."""
    if weights is None:
        return source, None
    if name := column_name(weights):
        if bare := next((array for array in source.arrays if not array.sample_weights), None):
            raise InputError(f"--sample-weights {name} is neither a file nor a column of {bare.label}.")
        own, key, paths = [array.sample_weights for array in source.arrays], name, list[Place]()
    else:
        _check_index(weights, source)
        vector, paths = open_vector(weights, "--sample-weights", count := source.n_samples)
        own = [partial(chained, ((vector.pieces, range(start, count)),)) for start in source.starts[:-1]]
        key = "" if vector.is_text else "".join(map(digest, vector.pieces(0, count)))
    checked = [
        replace(array, sample_weights=partial(_checked, array.label, pieces))
        for array, pieces in zip(source.arrays, own, strict=True)
        if pieces
    ]
    return replace(source, arrays=tuple(checked), other_paths=tuple(paths)), key


def open_vector(given: Any, option: str, count: int) -> tuple[Coordinate, list[Place]]:
    """One value for each of `count` samples, from an array or from files, with those files."""
    is_path = isinstance(given, str | os.PathLike)
    if is_path:
        arrays = open_inputs(list_inputs(given), Wanted(is_quiet=True))
        shape = (sum(array.shape[0] for array in arrays if array.shape), *arrays[0].shape[1:])
        runs = tuple((partial(_read_pieces, array), range(array.shape[0])) for array in arrays if array.shape)
        vector = Coordinate(None, (0,), (count,), label_type(arrays[0].value_dtype), partial(chained, runs))
    else:
        shape, vector = np.shape(values := as_numpy(given)), Coordinate.of(None, (0,), values.reshape(-1))
    if shape not in ((count,), (count, 1)):
        raise InputError(
            f"{option} has shape {shape}, but the inputs have {count} samples. Give one for each."
        )
    return vector, [path for array in arrays for path in array.paths] if is_path else []


def _check_index(weights: Any, source: Source) -> None:
    """A Series whose index is the samples' labels must have them in the samples' order."""
    if is_instance(weights, "pandas", "Series") and len(weights) == source.n_samples:
        index = Coordinate.of(None, (0,), weights.index.to_flat_index())
        labels = [
            each for each in source.sample_coordinates if each.name in (None, "index", weights.index.name)
        ]
        own = labels[0] if labels else Coordinate.of(None, (0,), np.arange(source.n_samples))
        if own.dtype == index.dtype and np.array_equal(np.sort(own.read()), np.sort(index.read())):
            check_labels("--sample-weights", "sample", index, "the input", own)


def paths_of(weights: Any) -> list[Place]:
    """The files that --weights names, which no output may replace."""
    is_path = isinstance(weights, os.PathLike) or (isinstance(weights, str) and weights.lower() != "coslat")
    return [path.absolute() for path in list_inputs(weights)] if is_path else []


def _read_blocks(array: StoredArray, start: int, stop: int) -> Iterator[Array]:
    with array.computed().open() as read:
        for first in range(start, stop, PIECE_ROWS):
            values, _ = read(narrowed(whole(array.shape), 0, first, min(stop, first + PIECE_ROWS)))
            yield array.coding.decode(values) if array.coding else values


def _read_pieces(array: StoredArray, start: int, stop: int) -> Iterator[Array]:
    for block in _read_blocks(array, start, stop):
        yield from sliced(block.reshape(-1), 0, block.size)


def _checked(label: str, pieces: Pieces, start: int, stop: int) -> Iterator[Array]:
    for piece in pieces(start, stop):
        try:
            piece = (np.where(piece == "", "nan", piece) if piece.dtype == object else piece).astype(
                np.float64
            )
        except (ValueError, TypeError):
            raise InputError(f"{label}: --sample-weights names text, not numbers.") from None
        if len(bad := np.flatnonzero(~(np.isfinite(piece) & (piece >= 0)))):
            raise InputError(
                f"{label}: row {start + bad[0]} has the weight {piece[bad[0]]:g}. "
                "--sample-weights must be finite and 0 or more."
            )
        yield piece
        start += len(piece)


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
        standard, units = (
            str(coordinate.attributes.get(key, "")).lower() for key in ("standard_name", "units")
        )
        is_latitude = (
            standard == "latitude" or name.lower() in LATITUDE_NAMES or units.endswith(("_north", "_n"))
        )
        return (
            0
            if coordinate.is_text or not coordinate.axes
            else 2
            if standard == "grid_latitude"
            else is_latitude
        )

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
