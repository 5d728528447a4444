"""A growing orthonormal basis with its images under a symmetric operator. All vectors are rows."""

from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import DOUBLE_ROUNDING, Array, multiply_in_place

# In each round of orthogonalisation, a direction whose squared length is no more than this is dropped.
# The second round removes what rounding left.
NEGLIGIBLE_SQUARES = (1e-12, 1e-2)


@dataclass(frozen=True)
class RitzPairs:
    """The best estimates of the leading eigenpairs within a subspace. Their values are lower bounds."""

    values: Array
    coefficients: Array  # of all Ritz vectors in the basis, not only the leading ones
    residuals: Array  # the part of each leading vector's image that lies outside the subspace
    rounding: Array  # times the data's norm, the scale of each value's rounding error


class Subspace:
    """An orthonormal basis of up to `capacity` vectors, their images, and the operator in that basis."""

    def __init__(self, dimension: int, capacity: int) -> None:
        self.capacity = capacity
        self._basis = np.empty((capacity, dimension))
        self._images = np.empty((capacity, dimension))
        self._projected = np.empty((0, 0))  # the operator, in this basis
        self._rounding = np.empty(0)

    @property
    def basis(self) -> Array:
        return self._basis[: len(self._rounding)]

    def extend(self, vectors: Array, images: Array, rounding: float) -> None:
        """Add orthonormal vectors from outside the subspace."""
        size = len(self._rounding)
        self._basis[size : size + len(vectors)] = vectors
        self._projected = np.pad(self._projected, (0, len(vectors)))
        self._rounding = np.pad(self._rounding, (0, len(vectors)))
        self.set_images(size, images, rounding)

    def set_images(self, first: int, images: Array, rounding: float) -> None:
        """Record the images of the basis vectors from `first` on, computed with this relative rounding."""
        rows = slice(first, first + len(images))
        self._images[rows] = images
        products = self._images[rows] @ self.basis.T
        products[:, rows] = (products[:, rows] + products[:, rows].T) / 2
        self._projected[rows] = products
        self._projected[:, rows] = products.T
        # Xᵀ(Xv) errs in proportion to the length of Xv, so vectors with little variance have exact images.
        self._rounding[rows] = rounding * np.sqrt(np.abs(products[:, rows].diagonal()))

    def rotate(self, coefficients: Array) -> None:
        """Keep these orthonormal combinations of the basis."""
        for rows in (self._basis, self._images):
            multiply_in_place(coefficients, rows)
        self._projected = coefficients @ self._projected @ coefficients.T
        self._rounding = np.sqrt(coefficients**2 @ self._rounding**2)

    def ritz_pairs(self, count: int, tolerance: float) -> RitzPairs:
        """Return the `count` leading Ritz pairs."""
        values, coefficients = graded_eigenpairs(self._projected, count, tolerance)
        leading = coefficients[:count]
        residuals = self.outside(leading @ self._images[: len(values)])
        rounding = np.sqrt(leading**2 @ self._rounding**2)
        return RitzPairs(values[:count], coefficients, residuals, rounding)

    def outside(self, vectors: Array) -> Array:
        """Remove from `vectors` what lies in the subspace."""
        vectors -= (vectors @ self.basis.T) @ self.basis
        return vectors

    def new_directions(self, vectors: Array) -> Array:
        """Return an orthonormal basis of what `vectors` add to the subspace, strongest first."""
        for least in NEGLIGIBLE_SQUARES:
            lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
            vectors = self.outside(vectors / np.where(lengths > 0, lengths, 1)[:, None])
            values, axes = np.linalg.eigh(vectors @ vectors.T)
            kept = values > least
            vectors = (axes[:, kept] / np.sqrt(values[kept])).T[::-1] @ vectors
        return vectors


def graded_eigenpairs(matrix: Array, count: int, tolerance: float) -> tuple[Array, Array]:
    """Return all eigenvalues, largest first, and a row for each one's vector.

    `eigh` errs relative to the largest, so the small ones among the first `count` are solved again.
    """
    values, vectors = np.linalg.eigh(matrix)
    values = values[::-1].copy()
    vectors = vectors.T[::-1].copy()

    least_accurate = values[0] * 1000 * DOUBLE_ROUNDING / min(tolerance, 1e-6)
    n_strong = int(np.count_nonzero(values > least_accurate))
    if 0 < n_strong < min(count, len(values)):
        weak = vectors[n_strong:]
        weak_values, mixing = graded_eigenpairs(weak @ matrix @ weak.T, count - n_strong, tolerance)
        values[n_strong:] = weak_values
        vectors[n_strong:] = mixing @ weak
    return values, vectors
