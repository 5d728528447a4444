"""What encoding and decoding a tile gets wrong."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streampca.core.tiles import Array, Scratch, subtract_row, worst_cell
from streampca.models.base import BaseModel
from streampca.models.projection import Decoder, Encoder
from streampca.steps.gaps import Positions


@dataclass(frozen=True)
class Sums:
    """The totals from which the error of some rows' reconstruction follows."""

    rows: int = 0
    values: int = 0
    total: float = 0  # of the squares about the model's mean
    residual: float = 0  # the sum of the squared errors
    worst: float = 0  # the largest absolute error

    def merge(self, other: "Sums") -> "Sums":
        """Return the totals over both sets of rows."""
        return Sums(
            rows=self.rows + other.rows,
            values=self.values + other.values,
            total=self.total + other.total,
            residual=self.residual + other.residual,
            worst=max(self.worst, other.worst),
        )


@dataclass(frozen=True)
class Trip:
    """The result of encoding and decoding one tile."""

    positions: Positions  # of the rows that weren't left out
    scores: Array
    residuals: Array  # 0 where a value was missing
    sums: Sums


@dataclass(frozen=True)
class RoundTrip:
    """An encoder and a decoder in float64. The mean is never added back, so a large one costs no digits."""

    encoder: Encoder
    decoder: Decoder  # gives only the unmasked features, less their mean

    @classmethod
    def of(cls, model: BaseModel) -> "RoundTrip":
        """Return the round trip through `model`."""
        encoder = model.encoder(np.float64)
        decoder = model.decoder(np.float64)
        weights = model.gaps.compact(decoder.weights)
        offset = model.gaps.compact(decoder.mean) - encoder.shift
        return cls(encoder, replace(decoder, weights=weights, mean=offset))

    def take(self, first_row: int, tile: Array, scratch: Scratch, other: Scratch) -> Trip:
        """Encode and decode a tile. The centred rows go in `scratch`, and the residuals in `other`."""
        gaps = self.encoder.gaps
        rows, positions = gaps.mend(first_row, tile)
        centred = subtract_row(rows, self.encoder.shift, scratch.take(rows.shape, np.float64))
        scores = self.encoder.finish(centred @ self.encoder.weights)

        residuals = other.take(rows.shape, np.float64)
        np.matmul(self.decoder.begin(scores), self.decoder.weights, out=residuals)
        residuals -= centred
        if self.decoder.mean.any():
            residuals += self.decoder.mean

        # Values that were filled in count for nothing.
        n_values = rows.size
        if gaps.fill is not None and rows is not tile:
            is_filled = np.isnan(gaps.compact(tile[positions]))
            residuals[is_filled] = 0
            centred[is_filled] = 0
            n_values -= int(is_filled.sum())

        total = float(np.vdot(centred, centred))
        if not math.isfinite(total):
            raise gaps.locate(worst_cell(first_row, rows), first_row, positions)
        sums = Sums(
            rows=len(rows),
            values=n_values,
            total=total,
            residual=float(np.vdot(residuals, residuals)),
            worst=float(max(residuals.max(initial=0), -residuals.min(initial=0))),
        )
        return Trip(positions, scores, residuals, sums)
