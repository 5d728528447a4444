"""The frozen result of a fit."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field, fields, replace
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
from streampca.coordinates import Annotations, Attributes, check_grid
from streampca.errors import InputError
from streampca.layout import Layout, describe_features
from streampca.missing import Gaps
from streampca.packing import digest
from streampca.projection import Decoder, Encoder, apply_in_tiles
from streampca.readers.objects import describe_in_memory
from streampca.readers.wanted import Wanted
from streampca.resources import core_limit
from streampca.stacking import check_numbers, feature_names, find_layout, select_features
from streampca.stored import StoredArray

# float32 arithmetic serves float32 data while the weakest component has this share of the variance.
SINGLE_LEAST_SHARE = 1e-5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """Principal components, with all that is needed to apply them. Its arrays are float64 and read-only."""

    components: Array  # (k, *feature shape), orthonormal; NaN for masked features, as in `mean`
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
    weights: Array | None = None  # of the features, which are scaled by their roots
    total_weight: float | None = None  # of the samples, where they had weights
    annotations: Annotations = field(default_factory=Annotations)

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
        return np.sqrt(self.explained_variance * ((self.total_weight or self.n_samples) - self.ddof))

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
        wanted = Wanted(var, usual_var=self.layout.name, usual_columns=self.feature_names)
        described, data = describe_in_memory(data, "The input", wanted)
        if sample_axis is None:
            sample_axis = self.layout.sample_axis if data.ndim == len(self.layout.feature_shape) + 1 else 0
        check_numbers("The input", data.dtype)
        if self.feature_names and (names := feature_names(described, sample_axis)):
            described = select_features(described, names, self.feature_names, "the model")
        layout = find_layout(described, sample_axis)
        self.check_input(described, layout)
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

    def check_input(self, array: StoredArray, layout: Layout) -> None:
        """Samples must have the model's shape, though either may be flat."""
        label, shape, own = array.label, layout.feature_shape, self.layout.feature_shape
        if shape != own and not (np.prod(shape) == self.n_features and 1 in (len(shape), len(own))):
            raise InputError(
                f"{label} has {describe_features(shape)}, but the model has {describe_features(own)}. "
                "Check the input and --sample-axis."
            )
        layout.check_order(label, self.layout, "the model")
        if array.coordinates and self.annotations.coordinates:
            grid = layout.name_all(array.feature_coordinates(layout.sample_axis))
            check_grid(label, grid.items(), "the model", self.layout.name_all(self.annotations.coordinates))

    def describe_derived(self, title: str, has_units: bool) -> Attributes:
        """The attributes of an array that is made from the data, such as the scores."""
        own = self.annotations.attributes
        subject = own.get("long_name") or own.get("standard_name")
        units = {"units": own["units"]} if has_units and "units" in own else {}
        return ({"long_name": f"{title} of {subject}"} if subject else {}) | units

    @cached_property
    def gaps(self) -> Gaps:
        is_masked = np.isnan(self.mean.reshape(-1))
        mask = Gaps(self.missing, ~is_masked if is_masked.any() else None)
        return mask if self.fill is None else replace(mask, fill=mask.compact(self.fill.reshape(-1)))

    @property
    def feature_factors(self) -> Array:
        """What each centred feature is multiplied by, flat."""
        roots = np.ones(self.n_features) if self.weights is None else np.sqrt(self.weights.reshape(-1))
        return roots if self.scale is None else roots / self.scale.reshape(-1)

    def encoder(self, dtype: DTypeLike, sparse: bool = False) -> Encoder:
        """For data of `dtype`. Sparse data are centred after the product, which takes float64's digits."""
        precision = np.dtype(np.float64) if sparse else self._precision(dtype)
        features = np.arange(self.n_features) if self.gaps.present is None else self.gaps.features
        factors, mean = _inverse(self._score_scale), self.gaps.compact(self.mean.reshape(-1))
        weights = self._weights(factors, self.feature_factors, features, precision, "F").T
        shift = mean.astype(precision)
        correction = (mean - shift).astype(precision) @ weights
        return Encoder(shift, weights, correction, self.gaps, float_type(dtype))

    def decoder(self, dtype: DTypeLike) -> Decoder:
        """For scores of `dtype`. A feature of weight 0 decodes to its mean, and a masked one to NaN."""
        precision, features = self._precision(dtype), np.arange(self.n_features)
        weights = self._weights(self._score_scale, _inverse(self.feature_factors), features, precision, "C")
        return Decoder(weights, self.mean.reshape(-1).astype(precision), float_type(dtype))

    def _weights(
        self, per_component: Array, per_feature: Array, features: Array, precision: DTypeLike, order: Any
    ) -> Array:
        """The scaled components, made in strips, since a model can take much of the memory."""
        components = self.components.reshape(self.n_components, -1)
        weights = np.empty((self.n_components, len(features)), precision, order)
        for start in range(0, len(features), step := max(1, 2**16 // self.n_components)):
            strip = features[start : start + step]
            weights[:, start : start + step] = (
                components[:, strip] * per_feature[strip] * per_component[:, None]
            )
        return weights

    @property
    def _score_scale(self) -> Array:
        return np.sqrt(self.explained_variance) if self.whiten else np.ones(self.n_components)

    def _precision(self, dtype: DTypeLike) -> np.dtype[Any]:
        factors = self.feature_factors
        deviations = np.concatenate([np.sqrt(self.explained_variance), 1 / factors[factors > 0]])
        is_in_range = SINGLE_DEVIATIONS[0] < deviations.min() and deviations.max() < SINGLE_DEVIATIONS[1]
        is_benign = is_in_range and self.explained_variance_ratio.min() >= SINGLE_LEAST_SHARE
        return float_type(dtype) if is_benign else np.dtype(np.float64)


def _inverse(values: Array) -> Array:
    """0 for 0."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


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
