"""From any solver's spectrum to a Model: the one place that settles signs, rank and ratios."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array, orthonormalise
from streampca.dataset.coordinates import Annotations
from streampca.dataset.layout import Layout
from streampca.models.pca import Model
from streampca.solvers.options import FitOptions
from streampca.solvers.spectrum import Spectrum
from streampca.steps.gaps import Gaps

# Loadings this close to the largest count as tied with it, so that rounding can't flip a sign.
SIGN_TIE = 1e-5
SIGN_CELLS = 2**16  # signs are settled for this many loadings at a time, to need no copy of them all


@dataclass(frozen=True)
class Provenance:
    """What a model records of its data, and of how they were read."""

    layout: Layout
    feature_names: tuple[str, ...] | None
    annotations: Annotations
    solver: str
    passes: int
    absent_chunks: int
    gaps: Gaps


def without_masked(fit_options: FitOptions, gaps: Gaps) -> FitOptions:
    """Return the options with the weights of the present features only.

    A missing weight counts as 0 here. `build_model` refuses it, once the mask is certain.
    """
    if fit_options.weights is None:
        return fit_options
    return replace(fit_options, weights=np.nan_to_num(gaps.compact(fit_options.weights)))


def build_model(spectrum: Spectrum, fit_options: FitOptions, provenance: Provenance) -> Model:
    """Return the model of a spectrum, whose vectors may be changed in place."""
    layout = provenance.layout
    gaps = provenance.gaps
    mean = spectrum.mean
    weights = None if fit_options.weights is None else gaps.compact(fit_options.weights)
    if weights is not None and np.isnan(weights).any():
        raise InputError("--weights is missing for some features that have values. Give each of them one.")

    rank = int(np.count_nonzero(spectrum.values))
    values = spectrum.values[: max(rank, 1)] if fit_options.share else spectrum.values
    vectors = _complete_basis(spectrum.vectors[:rank], len(values))
    _settle_signs(vectors)
    degrees = mean.weight - fit_options.ddof
    spread = partial(gaps.shaped, shape=layout.feature_shape)
    return Model(
        components=spread(vectors),
        mean=spread(mean.value if fit_options.center else np.zeros_like(mean.origin)),
        scale=spread(spectrum.scale),
        fill=spread(gaps.fill),
        weights=spread(weights),
        explained_variance=values / degrees,
        residuals=None if spectrum.residuals is None else spectrum.residuals[: len(values)],
        total_variance=spectrum.total / degrees,
        n_samples=mean.count,
        total_weight=None if mean.weight == mean.count else float(mean.weight),
        layout=layout,
        feature_names=provenance.feature_names,
        annotations=provenance.annotations,
        center=bool(fit_options.center),
        whiten=bool(fit_options.whiten),
        ddof=int(fit_options.ddof),
        missing=fit_options.missing,
        tolerance=float(fit_options.tolerance),
        solver=provenance.solver,
        passes=provenance.passes,
        absent_chunks=provenance.absent_chunks,
    )


def _settle_signs(vectors: Array) -> None:
    """Flip vectors in place, so that the first of each one's largest loadings is positive."""
    step = max(1, SIGN_CELLS // vectors.shape[1])
    for start in range(0, len(vectors), step):
        block = vectors[start : start + step]
        sizes = np.abs(block)
        is_largest = sizes >= (1 - SIGN_TIE) * sizes.max(axis=1, keepdims=True)
        deciding = block[np.arange(len(block)), np.argmax(is_largest, axis=1)]
        block *= np.sign(deciding)[:, None]


def _complete_basis(vectors: Array, count: int) -> Array:
    """Return `count` orthonormal vectors: these, and then directions without variance.

    Any such directions would do, so they are made to depend on the span of `vectors` alone.
    """
    if len(vectors) == count:
        # A view of a larger matrix would keep all of that in memory.
        is_view = vectors.base is not None and vectors.base.size > vectors.size
        return np.array(vectors, order="C", copy=is_view or None)

    basis = np.empty((count, vectors.shape[1]))
    basis[: len(vectors)] = vectors
    extra = basis[len(vectors) :]
    np.random.default_rng(0).standard_normal(out=extra)
    for _ in range(2):  # the second round removes what rounding left
        extra -= (extra @ vectors.T) @ vectors
        if 2 * count > vectors.shape[1]:
            # Random vectors that fill most of the space are close to dependent.
            extra[...] = np.linalg.qr(extra.T)[0].T
        else:
            extra[...] = orthonormalise(extra)
    return basis
