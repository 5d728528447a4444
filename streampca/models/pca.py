"""The frozen result of a fit."""

import html
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.errors import InputError
from streampca.core.tiles import SINGLE_DEVIATIONS, Array, float_type
from streampca.dataset.layout import describe_features
from streampca.models.base import BaseModel
from streampca.models.exporting import build_estimator
from streampca.models.projection import Decoder, Encoder

if TYPE_CHECKING:
    from sklearn.decomposition import PCA
    from sklearn.pipeline import Pipeline

# float32 arithmetic serves float32 data while the weakest component has this share of the variance.
SINGLE_LEAST_SHARE = 1e-5
MOST_SHOWN = 5  # leading components in a notebook's table
STRIP_VALUES = 2**16  # of the weights that are scaled at a time


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model(BaseModel):
    """Principal components, as `streampca.fit` and `streampca.load` return them.

    Its arrays are float64 and read-only.

    Attributes
    ----------
    components : array of shape (n_components, *feature shape)
        The orthonormal components, with NaN for masked features. If the features were standardised, the
        components apply to the scaled features.
    mean : array of the feature shape
        The mean of each feature. It is NaN for masked features, and 0 if the data were not centred.
    scale : array of the feature shape, or None
        The standard deviation of each feature, if the features were standardised.
    explained_variance, explained_variance_ratio, singular_values : array of shape (n_components,)
        Each component's variance, share of the total variance and singular value, largest first.
    total_variance : float
        The variance in all directions together.
    n_samples, n_features, n_components : int
        The numbers of samples, of features in a sample, and of components.
    solver : str
        The solver that gave the result.
    passes : int
        The number of passes over the data.
    residuals : array of shape (n_components,), or None
        Each component's ‖Cv − λv‖ / λ, if the solver was "krylov".
    weights : array of the feature shape, or None
        The weights of the features, which are scaled by the square roots of these.
    total_weight : float or None
        The sum of the samples' weights, if they had any.
    feature_names : tuple of str, or None
        The names of the features, if the data had any.
    coordinates : dict of str to array
        The coordinates of the features, such as latitude and longitude.
    id : str
        A digest of the whole model.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> model = streampca.fit(X, 2)
    >>> model.components.shape
    (2, 5)
    >>> model.transform(X).shape
    (100, 2)
    """

    kind = "model"

    components: Array
    explained_variance: Array
    total_variance: float
    center: bool
    whiten: bool
    tolerance: float
    solver: str
    passes: int
    residuals: Array | None = None
    weights: Array | None = None
    total_weight: float | None = None

    def __repr__(self) -> str:
        return (
            f"Model({self.n_components} components of {describe_features(self.layout.feature_shape)}, "
            f"{self.explained_variance_ratio.sum():.2%} of the variance of {self.n_samples} samples)"
        )

    def _repr_html_(self) -> str:
        """Return a table of the leading components and the last one, for a notebook."""
        ratios = self.explained_variance_ratio
        leading = range(min(MOST_SHOWN, len(ratios)))
        shown = sorted({*leading, len(ratios) - 1})
        rows = "".join(
            f"<tr><td>{at}</td><td>{self.explained_variance[at]:.6g}</td><td>{ratios[at]:.2%}</td>"
            f"<td>{ratios[: at + 1].sum():.2%}</td></tr>"
            for at in shown
        )
        heading = "<tr><th>Component</th><th>Variance</th><th>Share</th><th>Cumulative</th></tr>"
        return f"<p>{html.escape(repr(self))}</p><table>{heading}{rows}</table>"

    @property
    def n_components(self) -> int:
        """The number of components."""
        return len(self.components)

    @property
    def keeps_units(self) -> bool:
        return not self.whiten and self.scale is None

    @property
    def explained_variance_ratio(self) -> Array:
        """Each component's share of the total variance."""
        return self.explained_variance / (self.total_variance or 1)

    @property
    def singular_values(self) -> Array:
        """The singular value that belongs to each component."""
        degrees_of_freedom = (self.total_weight or self.n_samples) - self.ddof
        return np.sqrt(self.explained_variance * degrees_of_freedom)

    def derived_arrays(self) -> dict[str, Array]:
        return {
            "explained_variance_ratio": self.explained_variance_ratio,
            "singular_values": self.singular_values,
        }

    def truncated(self, count: int) -> "Model":
        """Return a model that has only the leading components of this one.

        Parameters
        ----------
        count : int
            The most components to keep, 1 or more.

        Returns
        -------
        Model
            The smaller model.

        Examples
        --------
        >>> import numpy as np
        >>> import streampca
        >>> model = streampca.fit(np.random.default_rng(0).normal(size=(100, 5)), 4)
        >>> model.truncated(2).n_components
        2
        """
        if not isinstance(count, Integral) or isinstance(count, bool) or count < 1:
            raise InputError(f"A model can't keep {count!r} components. Pass a whole number, 1 or more.")
        return replace(
            self,
            components=self.components[:count],
            explained_variance=self.explained_variance[:count],
            residuals=None if self.residuals is None else self.residuals[:count],
        )

    def affine(self) -> tuple[Array, Array]:
        """Return A and b, such that the scores of a flat sample x are ``A @ x + b``.

        They cover centring, scaling, weights and whitening, but do not fill in missing values.

        Returns
        -------
        A : array of shape (n_components, n_features)
            The matrix. It is 0 for masked features, where x must still be finite.
        b : array of shape (n_components,)
            The offset.

        Examples
        --------
        >>> import numpy as np
        >>> import streampca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> model = streampca.fit(X, 2, standardize=True)
        >>> A, b = model.affine()
        >>> np.allclose(X @ A.T + b, model.transform(X))
        True
        """
        encoder = self.encoder(np.float64)
        matrix = np.nan_to_num(self.gaps.expand(encoder.weights.T))
        matrix = np.ascontiguousarray(matrix)
        offset = -encoder.shift @ encoder.weights
        return matrix, offset

    def to_sklearn(self) -> "PCA | Pipeline":
        """Return a fitted scikit-learn estimator for flat samples, which needs no streampca to unpickle.

        Returns
        -------
        sklearn.decomposition.PCA or sklearn.pipeline.Pipeline
            A PCA, after a StandardScaler if the features are scaled. It does not fill in missing values.

        Raises
        ------
        InputError
            If the model has masked features, weights of 0 or a whitened variance of 0.

        Examples
        --------
        >>> import numpy as np
        >>> import streampca
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> model = streampca.fit(X, 2)
        >>> np.allclose(model.to_sklearn().transform(X), model.transform(X))
        True
        """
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
        n_left_out = min(self.n_samples, self.n_features) - self.n_components
        unexplained = max(0.0, self.total_variance - float(self.explained_variance.sum()))
        return {
            "components_": self.components.reshape(self.n_components, -1).copy(),
            "mean_": self.mean.flatten(),
            "explained_variance_": self.explained_variance.copy(),
            "explained_variance_ratio_": self.explained_variance_ratio,
            "singular_values_": self.singular_values,
            "noise_variance_": unexplained / n_left_out if n_left_out else 0.0,
            "n_components_": self.n_components,
            "n_samples_": self.n_samples,
        }

    @property
    def feature_factors(self) -> Array:
        """The number by which each centred feature is multiplied, as a flat array."""
        roots = np.ones(self.n_features) if self.weights is None else np.sqrt(self.weights.reshape(-1))
        return roots if self.scale is None else roots / self.scale.reshape(-1)

    def encoder(self, dtype: DTypeLike, sparse: bool = False) -> Encoder:
        """Return the encoder for dense or `sparse` data of `dtype`."""
        # Sparse data are centred after the product, which takes float64's digits.
        precision = np.dtype(np.float64) if sparse else self._precision(dtype)
        features = np.arange(self.n_features) if self.gaps.present is None else self.gaps.features
        weights = self._scaled_components(
            per_component=_reciprocal(self._score_scale),
            per_feature=self.feature_factors,
            features=features,
            precision=precision,
            order="F",
        ).T

        mean = self.gaps.compact(self.mean.reshape(-1))
        shift = mean.astype(precision)
        correction = (mean - shift).astype(precision) @ weights
        return Encoder(shift, weights, correction, self.gaps, float_type(dtype))

    def decoder(self, dtype: DTypeLike) -> Decoder:
        """Return the decoder for scores of `dtype`.

        A feature of weight 0 decodes to its mean, and a masked one to NaN.
        """
        precision = self._precision(dtype)
        weights = self._scaled_components(
            per_component=self._score_scale,
            per_feature=_reciprocal(self.feature_factors),
            features=np.arange(self.n_features),
            precision=precision,
            order="C",
        )
        mean = self.mean.reshape(-1).astype(precision)
        return Decoder(weights, mean, float_type(dtype))

    def _scaled_components(
        self,
        per_component: Array,
        per_feature: Array,
        features: Array,
        precision: DTypeLike,
        order: Literal["C", "F"],
    ) -> Array:
        """Return these `features` of the components, multiplied by both sets of factors."""
        components = self.components.reshape(self.n_components, -1)
        scaled = np.empty((self.n_components, len(features)), precision, order)

        # Strips keep the temporaries small, since a model can take much of the memory.
        strip_width = max(1, STRIP_VALUES // self.n_components)
        for start in range(0, len(features), strip_width):
            columns = slice(start, start + strip_width)
            strip = features[columns]
            scaled[:, columns] = components[:, strip] * per_feature[strip] * per_component[:, None]
        return scaled

    @property
    def _score_scale(self) -> Array:
        """The number by which whitening divides each component's scores, which is 1 without whitening."""
        return np.sqrt(self.explained_variance) if self.whiten else np.ones(self.n_components)

    def _precision(self, dtype: DTypeLike) -> np.dtype[Any]:
        """Return the type to compute in, which is float64 if float32 lacks the range or the digits."""
        factors = self.feature_factors
        deviations = np.concatenate([np.sqrt(self.explained_variance), 1 / factors[factors > 0]])
        lowest, highest = SINGLE_DEVIATIONS
        is_in_range = lowest < deviations.min() and deviations.max() < highest
        is_benign = is_in_range and self.explained_variance_ratio.min() >= SINGLE_LEAST_SHARE
        return float_type(dtype) if is_benign else np.dtype(np.float64)


def _reciprocal(values: Array) -> Array:
    """Return the reciprocal of each positive value, and 0 for any other."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
