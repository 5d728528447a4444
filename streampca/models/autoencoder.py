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
    """Half of the layers encode and half decode, with a ReLU after each but the last of its half.

    They take and give the present features, less their mean, and over `spread` and any `scale`.
    """

    kind = "autoencoder"

    layers: Layers
    spread: float
    held_out_error: float  # the mean squared error, in the data's units
    epochs: float
    seed: int

    @classmethod
    def _fields_from(cls, arrays: dict[str, Array]) -> dict[str, Any]:
        others = dict(arrays)
        count = sum(name.startswith("biases_") for name in arrays)
        layers = tuple((others.pop(f"weights_{at}"), others.pop(f"biases_{at}")) for at in range(count))
        return {**others, "layers": layers}

    def __repr__(self) -> str:
        return f"Autoencoder({'→'.join(map(str, self.widths))}, trained on {self.n_samples} samples)"

    @property
    def widths(self) -> list[int]:
        return [len(self.layers[0][0]), *(len(biases) for _, biases in self.layers)]

    @property
    def n_components(self) -> int:
        return self.widths[len(self.layers) // 2]

    def arrays(self) -> dict[str, Array]:
        return super().arrays() | {
            f"{name}_{at}": values
            for at, layer in enumerate(self.layers)
            for name, values in zip(("weights", "biases"), layer, strict=True)
        }

    def encoder(self, dtype: DTypeLike, sparse: bool = False) -> Encoder:
        precision = np.dtype(np.float64) if sparse else self._precision(dtype)
        (weights, biases), *others = self.layers[: len(self.layers) // 2]
        weights, mean = weights / self._divisors[:, None], self.gaps.compact(self.mean.reshape(-1))
        shift = mean.astype(precision)
        first = (each.astype(precision) for each in (weights, (mean - shift) @ weights - biases))
        return Encoder(shift, next(first), next(first), self.gaps, float_type(dtype), _in(precision, others))

    def decoder(self, dtype: DTypeLike) -> Decoder:
        precision, (*others, last) = self._precision(dtype), self.layers[len(self.layers) // 2 :]
        weights, biases = (self.gaps.expand(each * self._divisors) for each in last)
        mean = (self.mean.reshape(-1) + biases).astype(precision)
        return Decoder(weights.astype(precision), mean, float_type(dtype), _in(precision, others))

    @property
    def _divisors(self) -> Array:
        scale = np.ones(self.n_features) if self.scale is None else self.scale.reshape(-1)
        return self.spread * self.gaps.compact(scale)

    def _precision(self, dtype: DTypeLike) -> np.dtype[Any]:
        is_in_range = (
            SINGLE_DEVIATIONS[0] < self._divisors.min() and self._divisors.max() < SINGLE_DEVIATIONS[1]
        )
        return float_type(dtype) if is_in_range else np.dtype(np.float64)


def _in(precision: np.dtype[Any], layers: list[tuple[Array, Array]]) -> Layers:
    return tuple((weights.astype(precision), biases.astype(precision)) for weights, biases in layers)
