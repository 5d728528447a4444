"""The frozen result of a fit."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streampca.blocks import Array, as_numpy, float_type, is_instance
from streampca.errors import InputError
from streampca.missing import Gaps
from streampca.projection import Decoder, Encoder, apply_in_tiles
from streampca.readers.objects import wrap_object
from streampca.resources import core_limit
from streampca.source import Layout, StoredArray, check_numbers, describe_features, find_layout

# float32 arithmetic serves float32 data while the weakest component has this share of the variance.
SINGLE_LEAST_SHARE = 1e-5
SINGLE_RANGE = (1e-12, 1e12)  # of standard deviations


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """Principal components, with all that is needed to apply them. Its arrays are float64 and read-only."""

    components: Array  # (k, *feature shape), orthonormal
    mean: Array  # zeros where the data weren't centred
    scale: Array | None  # the features' standard deviations, where they were standardised
    fill: Array | None  # what stands in for NaN, with missing="mean"
    explained_variance: Array
    total_variance: float
    n_samples: int
    layout: Layout
    center: bool
    whiten: bool
    ddof: int
    missing: str
    tolerance: float
    solver: str
    passes: int
    absent_chunks: int

    def __post_init__(self) -> None:
        for array in self.arrays().values():
            array.flags.writeable = False

    def __repr__(self) -> str:
        return (
            f"Model({self.n_components} components of {describe_features(self.layout.feature_shape)}, "
            f"{self.explained_variance_ratio.sum():.2%} of the variance of {self.n_samples} samples)"
        )

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def n_features(self) -> int:
        return self.layout.n_features

    @property
    def explained_variance_ratio(self) -> Array:
        return self.explained_variance / (self.total_variance or 1)

    @property
    def singular_values(self) -> Array:
        return np.sqrt(self.explained_variance * (self.n_samples - self.ddof))

    @cached_property
    def id(self) -> str:
        """A digest of everything in the model."""
        digest = hashlib.sha256(json.dumps(self.settings(), sort_keys=True).encode())
        for name, array in sorted(self.arrays().items()):
            digest.update(name.encode())
            digest.update(np.ascontiguousarray(array, "<f8").data)
        return digest.hexdigest()[:16]

    def arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def settings(self) -> dict[str, Any]:
        """All but the arrays, as JSON values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        scalars = {name: value for name, value in values.items() if isinstance(value, int | float | str)}
        return {**scalars, "layout": asdict(self.layout)}

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        from streampca.stores.models import save

        save(self, path, overwrite)

    def transform(self, data: Any, sample_axis: int | str | None = None) -> Any:
        """Scores, as (samples, k). A Dask array gives a lazy Dask array, and anything else a NumPy array."""
        described = (
            wrap_object(data, "The input", None)
            if hasattr(data, "attrs") and hasattr(data, "shape")
            else None
        )
        data = data.data if is_instance(data, "xarray", "DataArray") else data
        data = data if is_instance(data, "dask.array", "Array") else as_numpy(data)
        check_numbers("The input", data.dtype)
        if sample_axis is None:
            sample_axis = self.layout.sample_axis if data.ndim == len(self.layout.feature_shape) + 1 else 0
        described = described or StoredArray(label="The input", shape=data.shape, dtype=data.dtype)
        layout = find_layout(described, sample_axis)
        self.check_layout("The input", layout)
        if described.markers:
            data = np.where(np.isin(data, described.markers), float_type(data.dtype).type(np.nan), data)
        return _apply(self.encoder(data.dtype), np.moveaxis(data, layout.sample_axis, 0))

    def inverse_transform(self, scores: Any) -> Any:
        """The data that `scores` stand for, in the shape and axis order of the training data."""
        scores = scores if is_instance(scores, "dask.array", "Array") else as_numpy(scores)
        check_numbers("The scores", scores.dtype)
        if scores.shape[1:] != (self.n_components,):
            raise InputError(
                f"The scores have shape {scores.shape}, but must be (samples, {self.n_components})."
            )
        rows = _apply(self.decoder(scores.dtype), scores)
        if len(self.layout.feature_shape) > 1:
            rows = rows.reshape(len(rows), *self.layout.feature_shape)
        return np.moveaxis(rows, 0, self.layout.sample_axis)

    def check_layout(self, label: str, layout: Layout) -> None:
        """Samples must have the model's shape, though either may be flat."""
        shape, own = layout.feature_shape, self.layout.feature_shape
        if shape != own and not (np.prod(shape) == self.n_features and 1 in (len(shape), len(own))):
            raise InputError(
                f"{label} has {describe_features(shape)}, but the model has {describe_features(own)}. "
                "Check the input and --sample-axis."
            )
        layout.check_order(label, self.layout, "the model")

    def encoder(self, dtype: DTypeLike) -> Encoder:
        """For data of `dtype`."""
        weights = self.components.reshape(self.n_components, -1).T / self._feature_scale[:, None]
        if self.whiten:
            deviations = np.sqrt(self.explained_variance)
            weights *= np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
        precision, mean = self._precision(dtype), self.mean.reshape(-1)
        shift = mean.astype(precision)
        correction = ((mean - shift) @ weights).astype(precision)
        weights = np.ascontiguousarray(weights, precision)
        return Encoder(shift, weights, correction, Gaps(self.missing, self.fill), float_type(dtype))

    def decoder(self, dtype: DTypeLike) -> Decoder:
        """For scores of `dtype`."""
        weights = self.components.reshape(self.n_components, -1) * self._feature_scale
        if self.whiten:
            weights *= np.sqrt(self.explained_variance)[:, None]
        precision = self._precision(dtype)
        return Decoder(
            weights.astype(precision, copy=False), self.mean.reshape(-1).astype(precision), float_type(dtype)
        )

    @property
    def _feature_scale(self) -> Array:
        return np.ones(self.n_features) if self.scale is None else self.scale.reshape(-1)

    def _precision(self, dtype: DTypeLike) -> np.dtype[Any]:
        deviations = np.concatenate([np.sqrt(self.explained_variance), self._feature_scale])
        is_in_range = SINGLE_RANGE[0] < deviations.min() and deviations.max() < SINGLE_RANGE[1]
        is_benign = is_in_range and self.explained_variance_ratio[-1] >= SINGLE_LEAST_SHARE
        return float_type(dtype) if is_benign else np.dtype(np.float64)


def _apply(step: Encoder | Decoder, rows: Any) -> Any:
    if isinstance(rows, np.ndarray):
        return apply_in_tiles(step, rows, threads=core_limit() if len(rows) > 4096 else 1)
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
    return rows.map_blocks(
        partial(_apply_to_block, step),
        drop_axis=list(range(2, rows.ndim)),
        chunks=(rows.chunks[0], step.weights.shape[1]),
        meta=np.empty((0, 0), step.dtype),
    )


def _apply_to_block(step: Encoder | Decoder, block: Array, block_info: Any = None) -> Array:
    first_row = block_info[0]["array-location"][0][0]  # NaN where chunk sizes are unknown
    return apply_in_tiles(step, as_numpy(block), int(np.nan_to_num(first_row)))
