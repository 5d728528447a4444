"""How a model differs from the version before, and making its scores comparable with that one's."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array
from streampca.models.pca import Model

if TYPE_CHECKING:
    from streampca.stats.factor import Factor


@dataclass(frozen=True)
class Drift:
    """How far a version's model lies from the one before."""

    angle: float  # in degrees: the largest principal angle between the two subspaces
    missed_variance: float | None  # the share of the new rows' variance that the previous model misses


def subspace_angle(previous: Model, model: Model) -> float:
    """Return the largest principal angle between the two models' subspaces, in degrees."""
    smaller, larger = sorted((_basis(previous), _basis(model)), key=len)
    # From sines, since cosines can't resolve small angles.
    sine = np.linalg.norm(smaller - smaller @ larger.T @ larger, 2) if len(smaller) else 0
    return math.degrees(math.asin(min(1, sine)))


def missed_variance(model: Model, new_rows: "Factor | None") -> float | None:
    """Return the share of the rows' sum of squares about the model's mean that it doesn't reconstruct."""
    if new_rows is None or len(new_rows.upper) != np.count_nonzero(~np.isnan(model.mean)):
        return None

    # These rows have the same sums of squares about that mean as the new data, in every direction.
    gaps = model.gaps
    distance = (new_rows.mean.origin - gaps.compact(model.mean.reshape(-1))) + new_rows.mean.offset
    rows = np.vstack([new_rows.upper, math.sqrt(new_rows.mean.weight) * distance])
    rows *= gaps.compact(model.feature_factors)

    basis = gaps.compact(_flat(model))
    total = np.sum(rows**2)
    missed = np.sum((rows - rows @ basis.T @ basis) ** 2)
    return float(missed / total) if total else 0.0


def keep_signs(previous: Model, model: Model) -> Model:
    """Return `model` with each component's sign chosen to agree with the previous one's."""
    count = min(previous.n_components, model.n_components)
    components = _flat(model)
    is_flipped = np.sum(components[:count] * _flat(previous)[:count], axis=1) < 0
    components[:count][is_flipped] *= -1
    return replace(model, components=_shaped(model, components))


def align_with(previous: Model, model: Model) -> Model:
    """Return `model` in the basis of its subspace that is closest to the previous one's.

    Its scores are then correlated.
    """
    if previous.n_components != model.n_components:
        raise InputError(
            f"--align needs {previous.n_components} components, as in the previous version, but there are "
            f"{model.n_components}. Pass -k {previous.n_components}."
        )

    # This solves the orthogonal Procrustes problem.
    left, _, right = np.linalg.svd(_flat(previous) @ _flat(model).T)
    rotation = left @ right
    components = _shaped(model, rotation @ _flat(model))
    return replace(model, components=components, explained_variance=rotation**2 @ model.explained_variance)


def _flat(model: Model) -> Array:
    """Return a copy of the components as a matrix, with zeros for masked features."""
    return np.nan_to_num(model.components.reshape(model.n_components, -1))


def _shaped(model: Model, components: Array) -> Array:
    """Return flat components in the model's shape, with NaN for masked features."""
    return np.where(np.isnan(model.mean), np.nan, components.reshape(model.components.shape))


def _basis(model: Model) -> Array:
    """Return the components that have variance. The other directions are arbitrary."""
    return _flat(model)[model.explained_variance > 0]
