"""The frozen result of a fit."""

import html
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.errors import InputError
from streampca.core.tiles import SINGLE_DEVIATIONS, Array, float_type
from streampca.dataset.layout import describe_features
from streampca.models.base import BaseModel
from streampca.models.exporting import build_estimator
from streampca.models.projection import Decoder, Encoder

# float32 arithmetic serves float32 data while the weakest component has this share of the variance.
SINGLE_LEAST_SHARE = 1e-5
MOST_SHOWN = 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model(BaseModel):
    """Principal components, with all that is needed to apply them. Its arrays are float64."""

    kind = "model"

    components: Array  # (k, *feature shape), orthonormal; NaN for masked features
    explained_variance: Array
    total_variance: float
    center: bool
    whiten: bool
    tolerance: float
    solver: str
    passes: int
    residuals: Array | None = None  # ‖Cv − λv‖ / λ for each component, where the solver iterated
    weights: Array | None = None  # of the features, which are scaled by their roots
    total_weight: float | None = None  # of the samples, where they had weights

    def __repr__(self) -> str:
        return (
            f"Model({self.n_components} components of {describe_features(self.layout.feature_shape)}, "
            f"{self.explained_variance_ratio.sum():.2%} of the variance of {self.n_samples} samples)"
        )

    def _repr_html_(self) -> str:
        ratios = self.explained_variance_ratio
        rows = "".join(
            f"<tr><td>{at}</td><td>{self.explained_variance[at]:.6g}</td><td>{ratios[at]:.2%}</td>"
            f"<td>{ratios[: at + 1].sum():.2%}</td></tr>"
            for at in sorted({*range(min(MOST_SHOWN, len(ratios))), len(ratios) - 1})
        )
        heading = "<tr><th>Component</th><th>Variance</th><th>Share</th><th>Cumulative</th></tr>"
        return f"<p>{html.escape(repr(self))}</p><table>{heading}{rows}</table>"

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def keeps_units(self) -> bool:
        return not self.whiten and self.scale is None

    @property
    def explained_variance_ratio(self) -> Array:
        return self.explained_variance / (self.total_variance or 1)

    @property
    def singular_values(self) -> Array:
        return np.sqrt(self.explained_variance * ((self.total_weight or self.n_samples) - self.ddof))

    def derived_arrays(self) -> dict[str, Array]:
        return {
            "explained_variance_ratio": self.explained_variance_ratio,
            "singular_values": self.singular_values,
        }

    def truncated(self, count: int) -> "Model":
        """With its first `count` components."""
        if not isinstance(count, Integral) or isinstance(count, bool) or count < 1:
            raise InputError(f"A model can't keep {count!r} components. Pass a whole number, 1 or more.")
        residuals = None if self.residuals is None else self.residuals[:count]
        kept = {name: getattr(self, name)[:count] for name in ("components", "explained_variance")}
        return replace(self, **kept, residuals=residuals)

    def affine(self) -> tuple[Array, Array]:
        """A and b, such that the scores of a flat sample x are A @ x + b. A is 0 for masked features."""
        encoder = self.encoder(np.float64)
        return np.ascontiguousarray(
            np.nan_to_num(self.gaps.expand(encoder.weights.T))
        ), -encoder.shift @ encoder.weights

    def to_sklearn(self) -> Any:
        """A fitted `sklearn.decomposition.PCA` for flat samples, after a scaler where features are scaled."""
        if not (self.feature_factors > 0).all() or self.gaps.present is not None:
            raise InputError(
                "scikit-learn's PCA can't leave out masked or weightless features. Use affine()."
            )
        if self.whiten and not self.explained_variance.all():
            raise InputError(
                "scikit-learn's PCA can't whiten a variance of 0. Use affine(), or truncated(k)."
            )
        is_scaled = self.scale is not None or self.weights is not None
        scale = 1 / self.feature_factors if is_scaled else None
        return build_estimator(self.sklearn_attributes(), self.whiten, scale, self.feature_names)

    def sklearn_attributes(self) -> dict[str, Any]:
        """Return the fitted attributes of `sklearn.decomposition.PCA`, as arrays of their own."""
        left_out = min(self.n_samples, self.n_features) - self.n_components
        rest = max(0.0, self.total_variance - float(self.explained_variance.sum()))
        return {
            "components_": self.components.reshape(self.n_components, -1).copy(),
            "mean_": self.mean.flatten(),
            "explained_variance_": self.explained_variance.copy(),
            "explained_variance_ratio_": self.explained_variance_ratio,
            "singular_values_": self.singular_values,
            "noise_variance_": rest / left_out if left_out else 0.0,
            "n_components_": self.n_components,
            "n_samples_": self.n_samples,
        }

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
