"""How a model differs from the version before, and making its scores comparable with that one's."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.errors import CheckError, InputError
from streampca.core.tiles import Array
from streampca.models.pca import Model

if TYPE_CHECKING:
    from streampca.stats.factor import Factor


@dataclass(frozen=True)
class Drift:
    angle: float  # in degrees: the largest principal angle between the two subspaces
    missed_variance: float | None  # the share of the new rows' variance that the previous model misses


@dataclass(frozen=True)
class DriftLimit:
    angle: float = math.inf
    missed_variance: float = math.inf

    @classmethod
    def parse(cls, limit: float | str | None) -> "DriftLimit":
        text = str(math.inf if limit is None else limit).strip()
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            number = math.nan
        if not number >= 0:
            raise InputError(
                f"--max-drift is {limit!r}, but must be degrees such as 10, or a share such as 25%."
            )
        return cls(missed_variance=number / 100) if text.endswith("%") else cls(angle=number)

    def check(self, drift: Drift) -> None:
        if drift.angle > self.angle:
            breach = f"The subspace turned by {drift.angle:.3g} degrees, more than --max-drift {self.angle:g}"
        elif (drift.missed_variance or 0) > self.missed_variance:
            breach = (
                f"The previous model misses {drift.missed_variance:.1%} of the new rows' variance, more than "
                f"--max-drift {100 * self.missed_variance:g}%"
            )
        else:
            return
        raise CheckError(f"{breach}. Nothing was published. Check the new data, or raise the limit.")


def measure_drift(previous: Model, model: Model, new_rows: "Factor | None") -> Drift:
    smaller, larger = sorted((_basis(previous), _basis(model)), key=len)
    # From sines, since cosines can't resolve small angles.
    sine = np.linalg.norm(smaller - smaller @ larger.T @ larger, 2) if len(smaller) else 0
    angle = math.degrees(math.asin(min(1, sine)))
    if new_rows is None or len(new_rows.upper) != np.count_nonzero(~np.isnan(previous.mean)):
        return Drift(angle, None)
    # These rows have the same sums of squares about the previous mean as the new data, in every direction.
    gaps = previous.gaps
    distance = (new_rows.mean.origin - gaps.compact(previous.mean.reshape(-1))) + new_rows.mean.offset
    rows = np.vstack([new_rows.upper, math.sqrt(new_rows.mean.weight) * distance])
    rows *= gaps.compact(previous.feature_factors)
    basis = gaps.compact(_flat(previous))
    total, missed = np.sum(rows**2), np.sum((rows - rows @ basis.T @ basis) ** 2)
    return Drift(angle, float(missed / total) if total else 0.0)


def keep_signs(previous: Model, model: Model) -> Model:
    count, components = min(previous.n_components, model.n_components), _flat(model)
    components[:count][np.sum(components[:count] * _flat(previous)[:count], axis=1) < 0] *= -1
    return replace(model, components=_shaped(model, components))


def align_with(previous: Model, model: Model) -> Model:
    """The basis of the same subspace that is closest to the previous one. Its scores are correlated."""
    if previous.n_components != model.n_components:
        raise InputError(
            f"--align needs {previous.n_components} components, as in the previous version, but there are "
            f"{model.n_components}. Pass -k {previous.n_components}."
        )
    left, _, right = np.linalg.svd(_flat(previous) @ _flat(model).T)
    rotation = left @ right
    components = _shaped(model, rotation @ _flat(model))
    return replace(model, components=components, explained_variance=rotation**2 @ model.explained_variance)


def _flat(model: Model) -> Array:
    return np.nan_to_num(model.components.reshape(model.n_components, -1))


def _shaped(model: Model, components: Array) -> Array:
    return np.where(np.isnan(model.mean), np.nan, components.reshape(model.components.shape))


def _basis(model: Model) -> Array:
    """Directions without variance are arbitrary, so they don't count."""
    return _flat(model)[model.explained_variance > 0]
