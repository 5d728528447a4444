"""From any solver's spectrum to a Model: the one place that settles signs, rank and ratios."""

from dataclasses import dataclass

import numpy as np

from streampca.blocks import Array, orthonormalise
from streampca.layout import Layout
from streampca.model import Model
from streampca.solvers.spectrum import Request, Spectrum

# Loadings this close to the largest count as tied with it, so that rounding can't flip a sign.
SIGN_TIE = 1e-5


@dataclass(frozen=True)
class Provenance:
    """What a model records of its data, and of how they were read."""

    layout: Layout
    feature_names: tuple[str, ...] | None
    solver: str
    passes: int
    absent_chunks: int
    fill: Array | None = None


def build_model(spectrum: Spectrum, request: Request, provenance: Provenance) -> Model:
    layout, fill = provenance.layout, provenance.fill
    rank = int(np.count_nonzero(spectrum.values))
    values = spectrum.values[: max(rank, 1)] if request.share else spectrum.values
    vectors = _complete_basis(spectrum.vectors[:rank], len(values))
    for vector in vectors:
        sizes = np.abs(vector)
        vector *= np.sign(vector[np.argmax(sizes >= (1 - SIGN_TIE) * sizes.max())])
    degrees = spectrum.mean.count - request.ddof
    shape = layout.feature_shape
    return Model(
        components=vectors.reshape(-1, *shape),
        mean=spectrum.mean.value.reshape(shape) if request.center else np.zeros(shape),
        scale=None if spectrum.scale is None else spectrum.scale.reshape(shape),
        fill=None if fill is None else fill.reshape(shape),
        explained_variance=values / degrees,
        residuals=None if spectrum.residuals is None else spectrum.residuals[: len(values)],
        total_variance=spectrum.total / degrees,
        n_samples=spectrum.mean.count,
        layout=layout,
        feature_names=provenance.feature_names,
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
