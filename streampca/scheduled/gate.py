"""The gate, which judges each new input by itself against a state's newest model."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from streampca.core.errors import CheckError, InputError
from streampca.models.pca import Model
from streampca.models.summary import Summary
from streampca.scheduled.drift import missed_variance, subspace_angle
from streampca.scheduled.options import accept_option
from streampca.stores.ledger import LedgerEntry

DEFAULT_MAX_SHIFT = 1.0
DEFAULT_MAX_SCALE = 3.0
# The mean of n good rows strays by 1/√n standard deviations. It may stray by this many times that more.
STANDARD_ERRORS = 3
# Fewer rows than this, such as the hours of one day, often vary far less than all rows do.
LEAST_ROWS_FOR_SHRINKING = 100


@dataclass(frozen=True)
class Limits:
    """How far one input may lie from the model."""

    angle: float  # in degrees
    missed_variance: float  # a share
    shift: float  # in standard deviations
    scale: float  # a factor, either way

    @classmethod
    def parse(
        cls, max_drift: float | str | None, max_shift: float | None, max_scale: float | None
    ) -> "Limits | None":
        """Return the limits, or None if none is given. With any, the mean and the scale are judged too."""
        if max_drift is None and max_shift is None and max_scale is None:
            return None
        angle, missed_share = _parse_drift(max_drift)
        shift = DEFAULT_MAX_SHIFT if max_shift is None else max_shift
        scale = DEFAULT_MAX_SCALE if max_scale is None else max_scale
        if not (shift >= 0 and scale >= 1):
            raise InputError("--max-shift must be 0 or more, and --max-scale 1 or more.")
        return cls(angle, missed_share, shift, scale)

    def angle_breach(self, angle: float) -> str | None:
        """Return the reason why `angle` is too large, or None if it isn't."""
        if angle <= self.angle:
            return None
        return f"the subspace turns by {angle:.3g} degrees, more than --max-drift {self.angle:g}"


def _parse_drift(max_drift: float | str | None) -> tuple[float, float]:
    """Return the limits on the angle and on the missed variance. --max-drift sets at most one of them."""
    text = str(math.inf if max_drift is None else max_drift).strip()
    try:
        drift = float(text.removesuffix("%"))
    except ValueError:
        drift = math.nan
    if not drift >= 0:  # NaN fails too
        raise InputError(
            f"--max-drift is {max_drift!r}, but must be degrees such as 10, or a share such as 25%."
        )
    if text.endswith("%"):
        return math.inf, drift / 100
    return drift, math.inf


@dataclass(frozen=True)
class Rejection:
    """An input that the gate keeps out, with its figures."""

    entry: LedgerEntry
    reason: str
    figures: dict[str, float | None]


@dataclass
class Gate:
    """Collects the inputs of one run that breach the limits."""

    limits: Limits
    model: Model
    old: Summary  # the summary that `model` was solved from
    solve_with: Callable[[Summary], Model]  # gives the model of the old rows and these
    rejections: list[Rejection] = field(default_factory=list)

    def judge(self, entry: LedgerEntry, rows: Summary) -> None:
        """Note a rejection if the `rows` that `entry` would add breach a limit."""
        if rows.factor is None or self.old.factor is None or not np.array_equal(rows.mask, self.old.mask):
            return  # none of them will count

        factors = self.model.gaps.compact(self.model.feature_factors)
        deviation = _deviation(self.old, factors) or np.finfo(float).tiny
        mean = rows.factor.mean
        old_mean = self.old.factor.mean
        distance = (mean.origin - old_mean.origin) + (mean.offset - old_mean.offset)
        shift = float(np.linalg.norm(distance * factors)) / deviation
        scale = _deviation(rows, factors) / deviation
        missed = missed_variance(self.model, rows.factor)
        angle = None
        if self.limits.angle < math.inf:  # it costs a solve for each input
            angle = subspace_angle(self.model, self.solve_with(rows))

        reason = self._breach(rows.n_samples, shift, scale, missed) or self.limits.angle_breach(angle or 0)
        if reason:
            figures = {"shift": shift, "scale": scale, "missed_variance": missed, "drift_angle": angle}
            self.rejections.append(Rejection(entry, reason, figures))

    def refusal(self, is_recorded: bool) -> CheckError:
        """Return the error that reports the rejections."""
        first = self.rejections[0]
        others = len(self.rejections) - 1
        also = f" It rejects {others} more." if others else ""
        sequel = "Later runs go on" if is_recorded else "After a real run, later ones would go on"
        return CheckError(
            f"The gate rejects {first.entry.label}: {first.reason}.{also} Nothing was published. {sequel} "
            f"without it, until you correct it or "
            f"pass {accept_option(first.entry.label, first.entry.member)}.",
            rejected=[{"input": each.entry.label, **each.figures} for each in self.rejections],
        )

    def _breach(self, n_rows: int, shift: float, scale: float, missed: float | None) -> str | None:
        """Return the reason why these figures breach a limit, or None if they don't."""
        limits = self.limits
        if missed is not None and missed > limits.missed_variance:
            return (
                f"the previous model misses {missed:.1%} of the new rows' variance, more than "
                f"--max-drift {100 * limits.missed_variance:g}%"
            )
        has_shrunk = n_rows >= LEAST_ROWS_FOR_SHRINKING and scale < 1 / limits.scale
        if scale > limits.scale or has_shrunk:
            return (
                f"its rows spread {scale:.3g} times as far as the others, beyond --max-scale {limits.scale:g}"
            )
        if shift > limits.shift + STANDARD_ERRORS / math.sqrt(n_rows):
            return f"its mean lies {shift:.3g} standard deviations off, beyond --max-shift {limits.shift:g}"
        return None


def _deviation(summary: Summary, factors: np.ndarray) -> float:
    """Return the root-mean-square distance of the scaled rows from their own mean."""
    assert summary.factor is not None
    return float(np.linalg.norm(summary.factor.upper * factors)) / math.sqrt(summary.total_weight)
