"""The frozen result of a fit."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streampca.blocks import (
    SINGLE_DEVIATIONS,
    Array,
    Tile,
    as_numpy,
    as_tile,
    float_type,
    is_instance,
    is_sparse,
)
from streampca.errors import InputError
from streampca.layout import Layout, describe_features
from streampca.missing import Gaps
from streampca.projection import Decoder, Encoder, apply_in_tiles
from streampca.readers.annotated import is_other_matrix
from streampca.readers.objects import anndata_matrix, wrap_object
from streampca.resources import core_limit
from streampca.source import check_numbers, feature_names, find_layout, select_features
from streampca.stored import StoredArray

# float32 arithmetic serves float32 data while the weakest component has this share of the variance.
SINGLE_LEAST_SHARE = 1e-5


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
    residuals: Array | None = None  # ‖Cv − λv‖ / λ for each component, where the solver iterated
    feature_names: tuple[str, ...] | None = None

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
        if self.feature_names is not None:
            digest.update(json.dumps(self.feature_names).encode())
        return digest.hexdigest()[:16]

    def arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def settings(self) -> dict[str, Any]:
        """All but the arrays and names, as JSON values."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        scalars = {name: value for name, value in values.items() if isinstance(value, int | float | str)}
        return {**scalars, "layout": asdict(self.layout)}

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        from streampca.stores.models import save

        save(self, path, overwrite)

    def transform(self, data: Any, sample_axis: int | str | None = None, var: str | None = None) -> Any:
        """Scores, as (samples, k). A Dask array gives a lazy Dask array, and anything else a NumPy array."""
        is_anndata = is_instance(data, "anndata", "AnnData")
        has_labels = is_anndata or (hasattr(data, "attrs") and hasattr(data, "shape"))
        var = var or (self.layout.name if is_other_matrix(self.layout.name) else None)
        described = wrap_object(data, "The input", var) if has_labels else None
        data = anndata_matrix(data, "The input", var)[1] if is_anndata else data
        data = data.data if is_instance(data, "xarray", "DataArray") else data
        data = data.to_memory() if hasattr(data, "to_memory") else data
        data = data if is_instance(data, "dask.array", "Array") else as_tile(data)
        if sample_axis is None:
            sample_axis = self.layout.sample_axis if data.ndim == len(self.layout.feature_shape) + 1 else 0
        check_numbers("The input", data.dtype)
        described = described or StoredArray(label="The input", shape=data.shape, dtype=data.dtype)
        if self.feature_names and (names := feature_names(described, sample_axis)):
            described = select_features(described, names, self.feature_names, "the model")
        layout = find_layout(described, sample_axis)
        self.check_layout("The input", layout)
        if described.markers:
            data = np.where(np.isin(data, described.markers), float_type(data.dtype).type(np.nan), data)
        if layout.sample_axis:
            data = data.T.tocsr() if is_sparse(data) else np.moveaxis(data, layout.sample_axis, 0)
        data = data if described.selection is None else data[:, described.selection]
        return _apply(self.encoder(data.dtype, is_sparse(getattr(data, "_meta", data))), data)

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

    def encoder(self, dtype: DTypeLike, sparse: bool = False) -> Encoder:
        """For data of `dtype`. Sparse data are centred after the product, which takes float64's digits."""
        deviations = np.sqrt(self.explained_variance) if self.whiten else np.ones(self.n_components)
        factors = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
        precision, mean = np.dtype(np.float64) if sparse else self._precision(dtype), self.mean.reshape(-1)
        weights = self._weights(factors, 1 / self._feature_scale, precision, "F").T
        shift = mean.astype(precision)
        correction = (mean - shift).astype(precision) @ weights
        return Encoder(shift, weights, correction, Gaps(self.missing, self.fill), float_type(dtype))

    def decoder(self, dtype: DTypeLike) -> Decoder:
        """For scores of `dtype`."""
        deviations = np.sqrt(self.explained_variance) if self.whiten else np.ones(self.n_components)
        precision = self._precision(dtype)
        weights = self._weights(deviations, self._feature_scale, precision, "C")
        return Decoder(weights, self.mean.reshape(-1).astype(precision), float_type(dtype))

    def _weights(self, per_component: Array, per_feature: Array, precision: DTypeLike, order: Any) -> Array:
        """The scaled components, made in strips, since a model can take much of the memory."""
        components = self.components.reshape(self.n_components, -1)
        weights = np.empty(components.shape, precision, order)
        for start in range(0, self.n_features, step := max(1, 2**16 // self.n_components)):
            strip = slice(start, start + step)
            weights[:, strip] = components[:, strip] * per_feature[strip] * per_component[:, None]
        return weights

    @property
    def _feature_scale(self) -> Array:
        return np.ones(self.n_features) if self.scale is None else self.scale.reshape(-1)

    def _precision(self, dtype: DTypeLike) -> np.dtype[Any]:
        deviations = np.concatenate([np.sqrt(self.explained_variance), self._feature_scale])
        is_in_range = SINGLE_DEVIATIONS[0] < deviations.min() and deviations.max() < SINGLE_DEVIATIONS[1]
        is_benign = is_in_range and self.explained_variance_ratio.min() >= SINGLE_LEAST_SHARE
        return float_type(dtype) if is_benign else np.dtype(np.float64)


def _apply(step: Encoder | Decoder, rows: Any) -> Any:
    if not is_instance(rows, "dask.array", "Array"):
        return apply_in_tiles(step, rows, threads=core_limit() if rows.shape[0] > 4096 else 1)
    rows = rows.rechunk(dict.fromkeys(range(1, rows.ndim), -1))
    return rows.map_blocks(
        partial(_apply_to_block, step),
        drop_axis=list(range(2, rows.ndim)),
        chunks=(rows.chunks[0], step.weights.shape[1]),
        meta=np.empty((0, 0), step.dtype),
    )


def _apply_to_block(step: Encoder | Decoder, block: Tile, block_info: Any = None) -> Array:
    first_row = block_info[0]["array-location"][0][0]  # NaN where chunk sizes are unknown
    return apply_in_tiles(step, as_tile(block), int(np.nan_to_num(first_row)))
