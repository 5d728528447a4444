"""The leading eigenpairs of a symmetric matrix in memory, as exactly as LAPACK finds them."""

import numpy as np

from streampca.core.tiles import DOUBLE_ROUNDING, Array
from streampca.solvers.subspace import Subspace

# Up to this width NumPy's full decomposition takes less time than importing SciPy's partial one.
NUMPY_FEATURES = 1024
BLOCK = 16
# A search usually needs this many vectors for each pair, and some more.
VECTORS_PER_PAIR = 3
SPARE_VECTORS = 10 * BLOCK
RESIDUAL = 64 * DOUBLE_ROUNDING  # as a share of the trace
# A residual above this share of the last value shows a flat spectrum, on which the search would be slow.
FLAT_RESIDUAL = 1e-3
STRIP = 128


def leading_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` largest eigenvalues, largest first, and a row for each one's vector.

    `matrix` is destroyed.
    """
    found = _search(matrix, count)
    if found and _has_no_larger(matrix, *found):
        return found
    if len(matrix) <= NUMPY_FEATURES:
        values, vectors = np.linalg.eigh(matrix)
    else:
        from scipy.linalg import eigh

        wanted = (len(matrix) - count, len(matrix) - 1)
        values, vectors = eigh(matrix.T, subset_by_index=wanted, overwrite_a=True, check_finite=False)
    return values[::-1][:count], vectors.T[::-1][:count]


def _search(matrix: Array, count: int) -> tuple[Array, Array] | None:
    """Return the leading eigenpairs by block Lanczos, or None where that would not pay.

    It has no restarts, and takes no more memory than LAPACK would be given.
    """
    side = len(matrix)
    usual_vectors = VECTORS_PER_PAIR * count + SPARE_VECTORS
    most_vectors = int(side * (0.6 if side <= NUMPY_FEATURES else 0.25))
    if 1.2 * usual_vectors > most_vectors:
        return None

    space = Subspace(side, capacity=min(2 * usual_vectors, most_vectors))
    trace = matrix.trace()
    images = np.random.default_rng(0).standard_normal((BLOCK, side))
    next_check = usual_vectors
    while len(space.basis) + BLOCK <= space.capacity:
        vectors = space.new_directions(images)
        if len(vectors) < BLOCK or not trace > 0:
            return None
        images = vectors @ matrix / trace
        space.extend(vectors, images, DOUBLE_ROUNDING)

        is_full = len(space.basis) + BLOCK > space.capacity
        if is_full or len(space.basis) >= next_check:
            pairs = space.ritz_pairs(count, tolerance=1)
            next_check += max(3 * BLOCK, usual_vectors // 6)
            worst = np.linalg.norm(pairs.residuals, axis=1).max()
            if worst <= RESIDUAL:
                return pairs.values * trace, pairs.coefficients[:count] @ space.basis
            if worst > FLAT_RESIDUAL * pairs.values[-1]:
                return None
    return None


def _has_no_larger(matrix: Array, values: Array, vectors: Array) -> bool:
    """Tell whether the search missed no eigenvalue above the last of `values`.

    If it missed none, that value less the rest of the matrix has a Cholesky factor.
    """
    upper = np.empty_like(matrix)
    for start in range(0, len(matrix), STRIP):  # in strips, to need no further copy
        rows = slice(start, start + STRIP)
        rest = slice(start, None)
        strip = (vectors[:, rows].T * values) @ vectors[:, rest] - matrix[rows, rest]
        strip -= upper[:start, rows].T @ upper[:start, rest]
        try:
            corner = np.linalg.cholesky(strip[:, :STRIP] + values[-1] * np.eye(len(strip)))
        except np.linalg.LinAlgError:
            return False
        upper[rows, start + STRIP :] = np.linalg.inv(corner) @ strip[:, STRIP:]
    return True
