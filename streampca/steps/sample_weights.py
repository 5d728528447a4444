"""One value for each sample, from an array, a file or a column of the inputs: weights and labels."""

import glob
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import InputError, reading
from streampca.core.files import AnyPath, locate
from streampca.core.serialization import digest
from streampca.core.tiles import Array, as_numpy, is_instance
from streampca.dataset.agreement import check_labels
from streampca.dataset.coordinates import Coordinate, Pieces, label_type, sliced
from streampca.dataset.source import Source, chained
from streampca.dataset.stored_array import StoredArray
from streampca.readers.listing import list_inputs
from streampca.readers.opening import open_inputs
from streampca.readers.options import ReadOptions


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
        own, key, paths = [array.sample_weights for array in source.arrays], name, list[AnyPath]()
    else:
        _check_index(weights, source)
        vector, paths = open_vector(weights, "--sample-weights", count := source.n_samples)
        own = [partial(chained, ((vector.pieces, range(start, count)),)) for start in source.starts[:-1]]
        key = "".join(digest(each.tolist() if vector.is_text else each) for each in vector.pieces(0, count))
    checked = [
        replace(array, sample_weights=partial(_checked, array.label, pieces))
        for array, pieces in zip(source.arrays, own, strict=True)
        if pieces
    ]
    return replace(source, arrays=tuple(checked), other_paths=tuple(paths)), key


def open_vector(given: Any, option: str, count: int) -> tuple[Coordinate, list[AnyPath]]:
    """One value for each of `count` samples, from an array or from files, with those files."""
    is_path = isinstance(given, str | os.PathLike)
    if is_path:
        arrays = open_inputs(list_inputs(given), ReadOptions(is_quiet=True))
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


def _read_pieces(array: StoredArray, start: int, stop: int) -> Iterator[Array]:
    for block in array.read_blocks(start, stop):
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
