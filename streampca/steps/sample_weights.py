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
    """Return `weights` if it names a column or variable of each input, and not a file."""
    if not isinstance(weights, str) or glob.has_magic(weights):
        return None
    path = locate(weights)
    with reading(str(path)):
        return None if path.exists() else weights


def with_sample_weights(source: Source, weights: Any) -> tuple[Source, str | None]:
    """Return the source with these weights, and what tells them from others in a job's key.

    `source` must have all the rows of its arrays.
    """
    if weights is None:
        return source, None

    paths: list[AnyPath] = []
    if name := column_name(weights):
        for array in source.arrays:
            if not array.sample_weights:
                raise InputError(f"--sample-weights {name} is neither a file nor a column of {array.label}.")
        by_array = [array.sample_weights for array in source.arrays]
        key = name
    else:
        _check_index(weights, source)
        count = source.n_samples
        vector, paths = open_vector(weights, "--sample-weights", count)
        by_array = [_from_row(vector, start) for start in source.starts[:-1]]
        key = "".join(
            digest(piece.tolist() if vector.is_text else piece) for piece in vector.pieces(0, count)
        )

    checked = [
        replace(array, sample_weights=partial(_checked, array.label, pieces))
        for array, pieces in zip(source.arrays, by_array, strict=True)
        if pieces
    ]
    return replace(source, arrays=tuple(checked), other_paths=tuple(paths)), key


def _from_row(vector: Coordinate, start: int) -> Pieces:
    """Return the pieces of a vector, counted from the row `start`."""
    run = (vector.pieces, range(start, vector.shape[0]))
    return partial(chained, (run,))


def open_vector(given: Any, option: str, count: int) -> tuple[Coordinate, list[AnyPath]]:
    """Return one value for each of `count` samples, from an array or from files, and those files."""
    paths: list[AnyPath] = []
    if isinstance(given, str | os.PathLike):
        arrays = open_inputs(list_inputs(given), ReadOptions(is_quiet=True))
        with_rows = [array for array in arrays if array.shape]
        n_rows = sum(array.shape[0] for array in with_rows)
        shape = (n_rows, *arrays[0].shape[1:])
        runs = tuple((partial(_read_pieces, array), range(array.shape[0])) for array in with_rows)
        dtype = label_type(arrays[0].value_dtype)
        vector = Coordinate(name=None, axes=(0,), shape=(count,), dtype=dtype, pieces=partial(chained, runs))
        for array in arrays:
            paths.extend(array.paths)
    else:
        values = as_numpy(given)
        shape = values.shape
        vector = Coordinate.of(None, (0,), values.reshape(-1))

    if shape not in ((count,), (count, 1)):
        raise InputError(
            f"{option} has shape {shape}, but the inputs have {count} samples. Give one for each."
        )
    return vector, paths


def _check_index(weights: Any, source: Source) -> None:
    """Refuse a pandas Series whose index holds the samples' labels in another order."""
    if not is_instance(weights, "pandas", "Series") or len(weights) != source.n_samples:
        return
    index = Coordinate.of(None, (0,), weights.index.to_flat_index())
    index_names = (None, "index", weights.index.name)
    labels = [each for each in source.sample_coordinates if each.name in index_names]
    own = labels[0] if labels else Coordinate.of(None, (0,), np.arange(source.n_samples))
    if own.dtype == index.dtype and np.array_equal(np.sort(own.read()), np.sort(index.read())):
        check_labels("--sample-weights", "sample", index, "the input", own)


def _read_pieces(array: StoredArray, start: int, stop: int) -> Iterator[Array]:
    for block in array.read_blocks(start, stop):
        yield from sliced(block.reshape(-1), 0, block.size)


def _checked(label: str, pieces: Pieces, start: int, stop: int) -> Iterator[Array]:
    """Yield weights in float64, and refuse any that is text, missing, infinite or negative."""
    for piece in pieces(start, stop):
        try:
            if piece.dtype == object:
                piece = np.where(piece == "", "nan", piece)
            piece = piece.astype(np.float64)
        except (ValueError, TypeError):
            raise InputError(f"{label}: --sample-weights names text, not numbers.") from None

        is_valid = np.isfinite(piece) & (piece >= 0)
        bad = np.flatnonzero(~is_valid)
        if len(bad):
            raise InputError(
                f"{label}: row {start + bad[0]} has the weight {piece[bad[0]]:g}. "
                "--sample-weights must be finite and 0 or more."
            )
        yield piece
        start += len(piece)
