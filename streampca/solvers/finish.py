"""From any solver's spectrum to a Model: the one place that settles signs, rank and ratios."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.blocks import Array, orthonormalise
from streampca.coordinates import Annotations
from streampca.errors import InputError
from streampca.layout import Layout
from streampca.missing import Gaps
from streampca.model import Model
from streampca.solvers.spectrum import Request, Spectrum

# Loadings this close to the largest count as tied with it, so that rounding can't flip a sign.
SIGN_TIE = 1e-5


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


def without_masked(request: Request, gaps: Gaps) -> Request:
    """With the weights of the present features only. A missing one is an error once the mask is certain."""
    return (
        request
        if request.weights is None
        else replace(request, weights=np.nan_to_num(gaps.compact(request.weights)))
    )


def build_model(spectrum: Spectrum, request: Request, provenance: Provenance) -> Model:
    layout, gaps, mean = provenance.layout, provenance.gaps, spectrum.mean
    weights = None if request.weights is None else gaps.compact(request.weights)
    if weights is not None and np.isnan(weights).any():
        raise InputError("--weights is missing for some features that have values. Give each of them one.")
    rank = int(np.count_nonzero(spectrum.values))
    values = spectrum.values[: max(rank, 1)] if request.share else spectrum.values
    vectors = _complete_basis(spectrum.vectors[:rank], len(values))
    for start in range(0, len(vectors), step := max(1, 2**16 // vectors.shape[1])):
        sizes = np.abs(some := vectors[start : start + step])
        largest = np.argmax(sizes >= (1 - SIGN_TIE) * sizes.max(axis=1, keepdims=True), axis=1)
        some *= np.sign(some[np.arange(len(some)), largest])[:, None]
    degrees = mean.weight - request.ddof
    spread = partial(gaps.shaped, shape=layout.feature_shape)
    return Model(
        components=spread(vectors),
        mean=spread(mean.value if request.center else np.zeros_like(mean.origin)),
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
        center=bool(request.center),
        whiten=bool(request.whiten),
        ddof=int(request.ddof),
        missing=request.missing,
        tolerance=float(request.tolerance),
        solver=provenance.solver,
        passes=provenance.passes,
        absent_chunks=provenance.absent_chunks,
    )


def _complete_basis(vectors: Array, count: int) -> Array:
    """Add directions without variance. Any would do, so they are made to depend on `vectors`' span alone."""
    if len(vectors) == count:
        # A view of a larger matrix would keep all of that in memory.
        is_view = vectors.base is not None and vectors.base.size > vectors.size
        return np.array(vectors, order="C", copy=is_view or None)
    basis = np.empty((count, vectors.shape[1]))
    basis[: len(vectors)], extra = vectors, basis[len(vectors) :]
    np.random.default_rng(0).standard_normal(out=extra)
    for _ in range(2):  # the second round removes what rounding left
        extra -= (extra @ vectors.T) @ vectors
        # Random vectors that fill most of the space are close to dependent.
        extra[...] = np.linalg.qr(extra.T)[0].T if 2 * count > vectors.shape[1] else orthonormalise(extra)
    return basis
