"""The frozen result of training an autoencoder. Applying it takes only NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.tiles import SINGLE_DEVIATIONS, Array, float_type
from streampca.models.base import BaseModel
from streampca.models.projection import Decoder, Encoder, Layers


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Autoencoder(BaseModel):
    """A trained autoencoder, as `streampca.autoencoder` and `streampca.load` return it.

    Half of the layers encode and half decode, with a ReLU after each but the last of its half. They take
    and give the unmasked features, less their mean, and divided by `spread` and by any `scale`.
    Its arrays are read-only. Training needs PyTorch, but applying the result needs only NumPy.

    Attributes
    ----------
    layers : tuple of (array, array)
        Each layer's weights, of shape (inputs, outputs), and its biases.
    widths : list of int
        The number of unmasked features, followed by the number of each layer's outputs.
    mean : array of the feature shape
        The mean of each feature. It is NaN for masked features.
    scale : array of the feature shape, or None
        The standard deviation of each feature, if the features were standardised.
    spread : float
        One number by which all centred features are divided.
    held_out_error : float
        The mean squared error of the rows that were held out of training, in the data's units.
    epochs : float
        The number of epochs of training.
    seed : int
        The seed of the random numbers of training.
    n_samples, n_features, n_components : int
        The numbers of samples, of features in a sample, and of scores for a sample.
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
    >>> X = np.random.default_rng(0).normal(size=(200, 5))
    >>> model = streampca.autoencoder(X, 2, hidden=8, epochs=1)
    >>> model.widths
    [5, 8, 2, 8, 5]
    >>> model.transform(X).shape
    (200, 2)
    """

    kind = "autoencoder"

    layers: Layers
    spread: float
    held_out_error: float
    epochs: float
    seed: int

    @classmethod
    def _fields_from(cls, arrays: dict[str, Array]) -> dict[str, Any]:
        """Return the fields behind the result of `arrays`, with the weights and biases paired as layers."""
        others = dict(arrays)
        n_layers = sum(name.startswith("biases_") for name in arrays)
        layers = []
        for number in range(n_layers):
            weights = others.pop(f"weights_{number}")
            biases = others.pop(f"biases_{number}")
            layers.append((weights, biases))
        return {**others, "layers": tuple(layers)}

    def __repr__(self) -> str:
        widths = "→".join(map(str, self.widths))
        return f"Autoencoder({widths}, trained on {self.n_samples} samples)"

    @property
    def widths(self) -> list[int]:
        """The number of unmasked features, followed by the number of each layer's outputs."""
        first_weights, _ = self.layers[0]
        return [len(first_weights), *(len(biases) for _, biases in self.layers)]

    @property
    def n_components(self) -> int:
        """The number of scores for each sample."""
        return self.widths[len(self.layers) // 2]

    def arrays(self) -> dict[str, Array]:
        """Return the model's arrays by name, with `weights_N` and `biases_N` for layer N."""
        arrays = super().arrays()
        for number, (weights, biases) in enumerate(self.layers):
            arrays[f"weights_{number}"] = weights
            arrays[f"biases_{number}"] = biases
        return arrays

    def encoder(self, dtype: DTypeLike, sparse: bool = False) -> Encoder:
        """Return the encoder for data of `dtype`. The scaling is folded into its first layer."""
        precision = np.dtype(np.float64) if sparse else self._precision(dtype)
        (weights, biases), *later_layers = self.layers[: len(self.layers) // 2]
        weights = weights / self._divisors[:, None]

        mean = self.gaps.compact(self.mean.reshape(-1))
        shift = mean.astype(precision)
        correction = (mean - shift) @ weights - biases
        return Encoder(
            shift=shift,
            weights=weights.astype(precision),
            correction=correction.astype(precision),
            gaps=self.gaps,
            dtype=float_type(dtype),
            layers=_cast_layers(later_layers, precision),
        )

    def decoder(self, dtype: DTypeLike) -> Decoder:
        """Return the decoder for scores of `dtype`. The scaling is folded into its last layer."""
        precision = self._precision(dtype)
        *earlier_layers, (weights, biases) = self.layers[len(self.layers) // 2 :]
        weights = self.gaps.expand(weights * self._divisors)
        biases = self.gaps.expand(biases * self._divisors)

        mean = (self.mean.reshape(-1) + biases).astype(precision)
        return Decoder(
            weights=weights.astype(precision),
            mean=mean,
            dtype=float_type(dtype),
            layers=_cast_layers(earlier_layers, precision),
        )

    @property
    def _divisors(self) -> Array:
        """The number by which each unmasked feature is divided after it is centred."""
        scale = np.ones(self.n_features) if self.scale is None else self.scale.reshape(-1)
        return self.spread * self.gaps.compact(scale)

    def _precision(self, dtype: DTypeLike) -> np.dtype[Any]:
        """Return the type to compute in, which is float64 if the data's scale is extreme for float32."""
        lowest, highest = SINGLE_DEVIATIONS
        is_in_range = lowest < self._divisors.min() and self._divisors.max() < highest
        return float_type(dtype) if is_in_range else np.dtype(np.float64)


def _cast_layers(layers: list[tuple[Array, Array]], precision: np.dtype[Any]) -> Layers:
    return tuple((weights.astype(precision), biases.astype(precision)) for weights, biases in layers)
