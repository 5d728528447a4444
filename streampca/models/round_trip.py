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
    rows: int = 0
    values: int = 0
    total: float = 0  # of the squares about the model's mean
    residual: float = 0
    worst: float = 0

    def merge(self, other: "Sums") -> "Sums":
        return Sums(
            self.rows + other.rows,
            self.values + other.values,
            self.total + other.total,
            self.residual + other.residual,
            max(self.worst, other.worst),
        )


@dataclass(frozen=True)
class Trip:
    positions: Positions  # of the rows that weren't left out
    scores: Array
    residuals: Array  # 0 where a value was missing
    sums: Sums


@dataclass(frozen=True)
class RoundTrip:
    """In float64. The mean is never added back, so a large one costs no digits."""

    encoder: Encoder
    decoder: Decoder  # of the present features, from the mean

    @classmethod
    def of(cls, model: BaseModel) -> "RoundTrip":
        encoder, decoder, compact = model.encoder(np.float64), model.decoder(np.float64), model.gaps.compact
        return cls(
            encoder,
            replace(decoder, weights=compact(decoder.weights), mean=compact(decoder.mean) - encoder.shift),
        )

    def take(self, first_row: int, tile: Array, scratch: Scratch, other: Scratch) -> Trip:
        gaps = self.encoder.gaps
        rows, positions = gaps.mend(first_row, tile)
        centred = subtract_row(rows, self.encoder.shift, scratch.take(rows.shape, np.float64))
        scores, residuals = (
            self.encoder.finish(centred @ self.encoder.weights),
            other.take(rows.shape, np.float64),
        )
        np.matmul(self.decoder.begin(scores), self.decoder.weights, out=residuals)
        residuals -= centred
        if self.decoder.mean.any():
            residuals += self.decoder.mean
        values = rows.size
        if gaps.fill is not None and rows is not tile:
            filled = np.isnan(gaps.compact(tile[positions]))
            residuals[filled] = centred[filled] = 0
            values -= int(filled.sum())
        if not math.isfinite(total := float(np.vdot(centred, centred))):
            raise gaps.locate(worst_cell(first_row, rows), first_row, positions)
        worst = float(max(residuals.max(initial=0), -residuals.min(initial=0)))
        return Trip(
            positions,
            scores,
            residuals,
            Sums(len(rows), values, total, float(np.vdot(residuals, residuals)), worst),
        )
