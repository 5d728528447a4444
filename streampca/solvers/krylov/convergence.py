"""What residuals tell about Ritz pairs. docs/accuracy.md explains the tests."""

from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array
from streampca.solvers.spectrum import RESOLUTION
from streampca.solvers.subspace import RitzPairs, graded_eigenpairs

# The promise: variances down to this share of the largest, and components whose gaps are this wide.
SMALLEST_PROMISED = 1e-16
PROMISED_GAP = 0.01
LARGEST_SINE = 1e-3
ROUNDING_MARGIN = 16
# A direction that the basis barely touches shows in a residual at a fraction of its variance.
NULL_MARGIN = 100
# Values this many residuals apart or less may belong to one cluster.
CROWD_MARGIN = 10
TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class Verdict:
    """What is known of the wanted Ritz pairs. Each array has one value for each pair."""

    residuals: Array  # their lengths
    is_null: Array  # its variance is shown to be too small to resolve
    excess: Array  # the error that more passes would remove, over what is allowed
    is_noisy: Array  # rounding alone may be too large
    is_stuck: Array  # its residual is no larger than the rounding
    is_quiet: bool  # rounding is too small to distort any residual
    is_crowded: bool  # nearly a block of values coincide, so there may be more that the block can't hold

    @property
    def is_settled(self) -> bool:
        """Tell whether more passes in this precision would gain nothing."""
        return bool(((self.excess <= 1) | (self.is_noisy & self.is_stuck)).all())

    @property
    def is_converged(self) -> bool:
        return bool((self.excess <= 1).all())


def judge(pairs: RitzPairs, wanted: int, width: int, norm: float, tolerance: float) -> Verdict:
    """Return the verdict on the `wanted` leading pairs, found with blocks of this `width`.

    `norm` is that of the data as they are multiplied. Half the tolerance is for rounding.
    """
    overlaps = pairs.residuals @ pairs.residuals.T
    values = pairs.values
    lengths = np.sqrt(overlaps.diagonal())
    noise = ROUNDING_MARGIN * norm * pairs.rounding
    is_null = (values + noise + NULL_MARGIN * lengths < RESOLUTION * values[0])[:wanted]

    # A block can tell apart at most its width of close values, so pairs further down show nothing.
    crowd_size = 3 * width // 4
    crowds = _find_crowds(values, lengths + noise, is_null, wanted, crowd_size)
    trusted = max(wanted + 1, crowds[0] + crowd_size) if len(crowds) else wanted + crowd_size
    errors, gaps = _errors_and_gaps(values, lengths, overlaps, wanted, trusted, tolerance)

    # Above a crowd of equal values a larger one may hide. A random vector has only 1 / √dimension of its
    # direction, so only that share of its lead shows in a residual.
    hidden = np.sqrt(pairs.residuals.shape[1]) * lengths[crowds]
    errors[crowds] = np.maximum(errors[crowds], hidden)

    lengths = lengths[:wanted]
    noise = noise[:wanted]
    sizes = np.maximum(values[:wanted], max(SMALLEST_PROMISED * values[0], TINY))
    # The largest residuals that keep a component's angle, and that keep its variance.
    for_angle = LARGEST_SINE * np.maximum(gaps, PROMISED_GAP * sizes)
    for_variance = np.sqrt(tolerance * sizes * np.maximum(gaps, tolerance * sizes))
    excess = np.maximum(2 * errors / sizes / tolerance, (lengths / for_angle) ** 2)
    return Verdict(
        residuals=lengths,
        is_null=is_null,
        excess=np.where(is_null, 0, excess),
        is_noisy=~is_null & (2 * noise > min(tolerance, PROMISED_GAP * LARGEST_SINE) * sizes),
        is_stuck=lengths <= noise,
        is_quiet=bool((noise <= np.minimum(for_angle, for_variance)).all()),
        is_crowded=bool(len(crowds)),
    )


def _find_crowds(values: Array, uncertainties: Array, is_null: Array, wanted: int, size: int) -> Array:
    """Return the positions of the wanted pairs that each start a run of `size` nearly equal values."""
    n_runs = max(0, min(wanted, len(values) - size + 1))
    firsts = np.arange(n_runs)
    spreads = values[firsts] - values[firsts + size - 1]
    is_tight = spreads <= CROWD_MARGIN * uncertainties[firsts]
    return firsts[is_tight & ~is_null[firsts]]


def _errors_and_gaps(
    values: Array, lengths: Array, overlaps: Array, wanted: int, trusted: int, tolerance: float
) -> tuple[Array, Array]:
    """Return how far each wanted value may still rise, and its gap to all that the basis has yet to find.

    `lengths` and `overlaps` are those of the residuals. Only the first `trusted` pairs are used.
    """
    # Some later pair bounds all that lies beyond it. The further down that is, the wider the gaps.
    bounds = (values + lengths)[wanted:trusted]
    if len(bounds):
        known = wanted + int(np.argmin(bounds))
        ceiling = bounds.min()
    else:
        known = wanted
        ceiling = 0
    gaps = values[:known] - ceiling

    # A value rises by about residual² / gap, and by the residual itself where there is no gap.
    reach = np.maximum(gaps, 0) / 2
    scales = 1 / np.sqrt(np.maximum(reach + np.hypot(reach, lengths[:known]), TINY))
    raised = np.diag(values[:known]) + scales[:, None] * overlaps[:known, :known] * scales
    raised_values, _ = graded_eigenpairs(raised, wanted, tolerance)
    return raised_values[:wanted] - values[:wanted], gaps[:wanted]
