"""What a PCA model and an autoencoder share: the data that they take, and applying them in memory."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.errors import InputError
from streampca.core.resources import machine_limits
from streampca.core.serialization import digest
from streampca.core.tiles import Array, Tile, as_numpy, as_tile, is_instance, is_sparse
from streampca.dataset.agreement import FeatureDescription
from streampca.dataset.coordinates import Annotations
from streampca.dataset.description import ArrayDescription
from streampca.dataset.layout import Layout, describe_features
from streampca.dataset.stacking import check_numbers, feature_names, find_layout, select_features
from streampca.models.lazy_scores import encode_column_blocks
from streampca.models.projection import Decoder, Encoder, apply_in_tiles
from streampca.models.streams import is_stream, transform_stream
from streampca.readers.fill_values import blank_fill_values, remembered_fill_values
from streampca.readers.objects.reader import describe_in_memory
from streampca.readers.options import ReadOptions
from streampca.steps.gaps import Gaps
from streampca.stores.models import ModelRecord, write_model
from streampca.stores.publishing import publish

MOST_KEPT_BYTES = 2**23

# Not on the models themselves, so that no pickle or copy carries them.
_steps: WeakKeyDictionary["BaseModel", dict[Any, Encoder | Decoder]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BaseModel:
    """Its arrays are read-only."""

    kind: ClassVar[str]  # as its store names it

    mean: Array  # NaN for masked features, and zeros where the data weren't centred
    scale: Array | None  # the features' standard deviations, where they were standardised
    fill: Array | None  # what stands in for NaN, with missing="mean"
    n_samples: int
    layout: Layout
    ddof: int
    missing: str
    absent_chunks: int
    feature_names: tuple[str, ...] | None = None
    annotations: Annotations = field(default_factory=Annotations)

    def __post_init__(self) -> None:
        for array in self.arrays().values():
            array.flags.writeable = False

    @property
    def n_components(self) -> int:
        raise NotImplementedError

    @property
    def n_features(self) -> int:
        return self.layout.n_features

    @property
    def keeps_units(self) -> bool:
        """Whether the scores are in the data's units."""
        return False

    @property
    def coordinates(self) -> dict[str, Array]:
        """Those of the features, such as latitude and longitude."""
        return {
            name: each.read() for name, each in self.layout.name_all(self.annotations.coordinates).items()
        }

    @cached_property
    def id(self) -> str:
        """A digest of everything in the model."""
        result = hashlib.sha256(json.dumps(self.settings(), sort_keys=True).encode())
        for name, array in sorted(self.arrays().items()):
            result.update(name.encode())
            result.update(np.ascontiguousarray(array, "<f8").data)
        if self.feature_names is not None:
            result.update(json.dumps(self.feature_names).encode())
        if contents := self.annotations.contents():
            result.update(digest(contents).encode())
        return result.hexdigest()[:16]

    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def derived_arrays(self) -> dict[str, Array]:
        """Return the arrays that follow from the others, and that a store holds for other programs."""
        return {}

    def settings(self) -> dict[str, Any]:
        """All but the arrays and names, as JSON values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        scalars = {name: value for name, value in values.items() if isinstance(value, int | float | str)}
        return {**scalars, "layout": asdict(self.layout)}

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        with publish(path, overwrite) as draft:
            write_model(self.to_record(), draft.store)

    def to_record(self) -> ModelRecord:
        """Return what a store holds of the model."""
        return ModelRecord(
            kind=self.kind,
            id=self.id,
            settings=self.settings(),
            layout=self.layout,
            feature_names=self.feature_names,
            annotations=self.annotations,
            arrays=self.arrays(),
            derived_arrays=self.derived_arrays(),
        )

    @classmethod
    def from_record(cls, record: ModelRecord) -> Self:
        """Return the model that `to_record` described."""
        absent: dict[str, Any] = {"scale": None, "fill": None}
        labels: dict[str, Any] = {
            "layout": record.layout,
            "feature_names": record.feature_names,
            "annotations": record.annotations,
        }
        return cls(**absent | cls._fields_from(record.arrays) | record.settings | labels)

    @classmethod
    def _fields_from(cls, arrays: dict[str, Array]) -> dict[str, Any]:
        """Undo `arrays`."""
        return arrays

    def transform(self, data: Any, sample_axis: int | str | None = None, var: str | None = None) -> Any:
        """Scores, as (samples, k). A Dask array gives a lazy Dask array, and anything else a NumPy array."""
        if is_stream(data):
            return transform_stream(self, data, sample_axis, var)
        read_options = ReadOptions(var, usual_var=self.layout.name, usual_columns=self.feature_names)
        described, data = describe_in_memory(data, "The input", read_options)
        dimension = self.layout.dimensions[self.layout.sample_axis] if self.layout.dimensions else None
        if sample_axis is None and dimension in (described.dimensions or ()):
            sample_axis = dimension
        if sample_axis is None:
            sample_axis = self.layout.sample_axis if data.ndim == len(self.layout.feature_shape) + 1 else 0
        check_numbers("The input", data.dtype)
        if self.feature_names and (names := feature_names(described, sample_axis)):
            described = select_features(described, names, self.feature_names, "the model")
        layout = find_layout(described, sample_axis)
        self.check_input(described, layout, var)
        if layout.sample_axis:
            data = data.T.tocsr() if is_sparse(data) else np.moveaxis(data, layout.sample_axis, 0)
        data = data if described.selection is None else data[:, described.selection]
        if fill_values := remembered_fill_values(self.annotations.attributes):
            blank = partial(blank_fill_values, fill_values)
            is_lazy = is_instance(data, "dask.array", "Array")
            data = data.map_blocks(blank, meta=blank(data._meta)) if is_lazy else blank(data)
        return apply_step(self.step("encoder", data.dtype, is_sparse(getattr(data, "_meta", data))), data)

    def inverse_transform(self, scores: Any) -> Any:
        """The data that `scores` stand for, in the shape and axis order of the training data."""
        scores = scores if is_instance(scores, "dask.array", "Array") else as_numpy(scores)
        check_numbers("The scores", scores.dtype)
        if scores.shape[1:] != (self.n_components,):
            raise InputError(
                f"The scores have shape {scores.shape}, but must be (samples, {self.n_components})."
            )
        rows = apply_step(self.step("decoder", scores.dtype), scores)
        if len(self.layout.feature_shape) > 1:
            rows = rows.reshape(len(rows), *self.layout.feature_shape)
        return np.moveaxis(rows, 0, self.layout.sample_axis) if self.layout.sample_axis else rows

    def step(self, kind: str, *arguments: Any) -> Any:
        """The encoder or the decoder. A small one is kept, since making it outlasts a small batch."""
        steps = _steps.setdefault(self, {})
        step = steps.get(key := (kind, *arguments)) or getattr(self, kind)(*arguments)
        if step.weights.nbytes <= MOST_KEPT_BYTES:
            steps[key] = step
        return step

    def check_input(self, array: ArrayDescription, layout: Layout, var: str | None) -> None:
        """Samples must have the model's shape, though either may be flat. Another variable takes `var`."""
        label, shape, own = array.label, layout.feature_shape, self.layout.feature_shape
        if shape != own and not (np.prod(shape) == self.n_features and 1 in (len(shape), len(own))):
            raise InputError(
                f"{label} has {describe_features(shape)}, but the model has {describe_features(own)}. "
                "Check the input and --sample-axis."
            )
        if array.dimensions or array.attributes:
            found = FeatureDescription(
                label, layout, array.feature_coordinates(layout.sample_axis), array.attributes
            )
            annotations = self.annotations
            expected = FeatureDescription(
                "the model", self.layout, annotations.coordinates, annotations.attributes
            )
            found.check_against(expected)
            if var is None and not found.is_same_variable(expected):
                raise InputError(
                    f"{label} holds the variable {layout.name}, but the model was fitted on "
                    f"{self.layout.name}. If that is meant, pass --var {layout.name}."
                )

    @cached_property
    def gaps(self) -> Gaps:
        is_masked = np.isnan(self.mean.reshape(-1))
        mask = Gaps(self.missing, ~is_masked if is_masked.any() else None)
        return mask if self.fill is None else replace(mask, fill=mask.compact(self.fill.reshape(-1)))

    def encoder(self, dtype: DTypeLike, sparse: bool = False) -> Encoder:
        """For data of `dtype`."""
        raise NotImplementedError

    def decoder(self, dtype: DTypeLike) -> Decoder:
        """For scores of `dtype`."""
        raise NotImplementedError


def apply_step(step: Encoder | Decoder, rows: Any) -> Any:
    if not is_instance(rows, "dask.array", "Array"):
        return apply_in_tiles(step, rows, threads=machine_limits()[1] if rows.shape[0] > 4096 else 1)
    is_dense = not is_sparse(rows._meta)
    if isinstance(step, Encoder) and is_dense and rows.npartitions > rows.numblocks[0]:
        return encode_column_blocks(step, rows)
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
    return rows.map_blocks(
        partial(_apply_to_block, step),
        drop_axis=list(range(2, rows.ndim)),
        chunks=(rows.chunks[0], step.width),
        meta=np.empty((0, 0), step.dtype),
    )


def _apply_to_block(step: Encoder | Decoder, block: Tile, block_info: Any = None) -> Array:
    first_row = block_info[0]["array-location"][0][0]  # NaN where chunk sizes are unknown
    return apply_in_tiles(step, as_tile(block), int(np.nan_to_num(first_row)))
