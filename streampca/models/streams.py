"""Applying a model to a table or to a stream of batches, a block of rows at a time."""

from collections.abc import Iterator
from typing import Any, Literal, Protocol

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array, as_tile, is_instance
from streampca.dataset.description import ArrayDescription
from streampca.dataset.layout import Layout
from streampca.dataset.stacking import stack
from streampca.models.projection import apply_in_tiles
from streampca.readers.defaults import Precedent, with_defaults_from
from streampca.readers.listing import list_inputs
from streampca.readers.opening import open_inputs
from streampca.readers.options import ReadOptions
from streampca.readers.tables.kinds import is_arrow_table


class Encoding(Precedent, Protocol):
    """What it takes of a model to give scores."""

    def check_input(self, array: ArrayDescription, layout: Layout, var: str | None) -> None: ...

    def step(self, kind: Literal["encoder"], *arguments: Any) -> Any: ...


def is_stream(data: object) -> bool:
    """Tell whether `data` is an Arrow table, a Dask DataFrame or an iterator."""
    return (
        is_arrow_table(data) or is_instance(data, "dask.dataframe", "DataFrame") or isinstance(data, Iterator)
    )


def transform_stream(model: Encoding, data: Any, sample_axis: int | str | None, var: str | None) -> Array:
    """Return the scores of all rows. Only they, and one block of the rows, are in memory at once."""
    read_options = with_defaults_from(model, ReadOptions(var, sample_axis, is_quiet=True))
    arrays = open_inputs(list_inputs(data), read_options)
    source = stack(arrays, read_options.axis, model.feature_names, may_repeat=True)
    if source.layout.sample_axis:
        raise InputError(
            "transform takes a table or batches only with samples as rows. Use streampca.encode."
        )
    model.check_input(source.arrays[0], source.layout, var)

    encoder = model.step("encoder", source.dtype, source.is_sparse)
    scores = np.empty((source.n_samples, encoder.width), encoder.dtype)
    row = 0
    for array in source.arrays:
        for block in array.read_blocks(0, array.shape[0]):
            selected = block if array.selection is None else block[:, array.selection]
            stop = row + block.shape[0]
            scores[row:stop] = apply_in_tiles(encoder, as_tile(selected), row)
            row = stop
    return scores
