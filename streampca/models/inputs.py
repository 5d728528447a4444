"""Opening the inputs that a model is applied to."""

from typing import Any

from streampca.dataset.ordering import check_times_come_once
from streampca.dataset.source import Source
from streampca.dataset.stacking import stack
from streampca.dataset.stored_array import StoredArray
from streampca.models.base import BaseModel
from streampca.readers.listing import list_inputs
from streampca.readers.opening import open_inputs
from streampca.readers.options import ReadOptions


def open_source_for(model: BaseModel, inputs: Any, read_options: ReadOptions) -> Source:
    """Open `inputs` as one source whose features are the model's, and in which no time repeats."""
    arrays = open_inputs(list_inputs(inputs), read_options)
    source = stack_for(model, read_options, arrays)
    check_times_come_once(source)
    return source


def stack_for(model: BaseModel, read_options: ReadOptions, arrays: list[StoredArray]) -> Source:
    """Stack `arrays`, check them against the model, and put their features in its order."""
    source = stack(arrays, read_options.axis, model.feature_names, may_repeat=True)
    model.check_input(source.arrays[0], source.layout, read_options.var)
    return source
