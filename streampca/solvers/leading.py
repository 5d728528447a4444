"""The leading eigenpairs of a symmetric matrix in memory, as exactly as LAPACK finds them."""

import numpy as np

from streampca.core.tiles import DOUBLE_ROUNDING, Array
from streampca.solvers.subspace import Subspace

# Up to this width NumPy's full decomposition takes less time than importing SciPy's partial one.
NUMPY_FEATURES = 1024
BLOCK = 16
# A search usually needs this many vectors for each pair, and some more.
VECTORS_PER_PAIR, SPARE_VECTORS = 3, 10 * BLOCK
RESIDUAL = 64 * DOUBLE_ROUNDING  # as a share of the trace
STRIP = 128


def leading_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """Largest first, with a vector in each row. `matrix` is destroyed."""
    if (found := _search(matrix, count)) and _has_no_larger(matrix, *found):
        return found
    if len(matrix) <= NUMPY_FEATURES:
        values, vectors = np.linalg.eigh(matrix)
    else:
        from scipy.linalg import eigh

        wanted = (len(matrix) - count, len(matrix) - 1)
        values, vectors = eigh(matrix.T, subset_by_index=wanted, overwrite_a=True, check_finite=False)
    return values[::-1][:count], vectors.T[::-1][:count]


def _search(matrix: Array, count: int) -> tuple[Array, Array] | None:
    """Block Lanczos, without restarts, in no more memory than LAPACK would be given."""
    usual = VECTORS_PER_PAIR * count + SPARE_VECTORS
    most = int(len(matrix) * (0.6 if len(matrix) <= NUMPY_FEATURES else 0.25))
    if 1.2 * usual > most:
        return None
    space, trace = Subspace(len(matrix), min(2 * usual, most)), matrix.trace()
    images, due = np.random.default_rng(0).standard_normal((BLOCK, len(matrix))), usual
    while len(space.basis) + BLOCK <= space.capacity:
        vectors = space.new_directions(images)
        if len(vectors) < BLOCK or not trace > 0:
            return None
        space.extend(vectors, images := vectors @ matrix / trace, DOUBLE_ROUNDING)
        if len(space.basis) >= min(due, space.capacity - BLOCK + 1):
            pairs, due = space.ritz_pairs(count, 1), due + max(3 * BLOCK, usual // 6)
            if (worst := np.linalg.norm(pairs.residuals, axis=1).max()) <= RESIDUAL:
                return pairs.values * trace, pairs.coefficients[:count] @ space.basis
            if worst > 1e-3 * pairs.values[-1]:  # the spectrum is flat
                return None
    return None


def _has_no_larger(matrix: Array, values: Array, vectors: Array) -> bool:
    """If nothing was missed, the last value less the rest of the matrix has a Cholesky factor."""
    upper = np.empty_like(matrix)
    for start in range(0, len(matrix), STRIP):  # in strips, to need no further copy
        rows, rest = slice(start, start + STRIP), slice(start, None)
        strip = (vectors[:, rows].T * values) @ vectors[:, rest] - matrix[rows, rest]
        strip -= upper[:start, rows].T @ upper[:start, rest]
        try:
            corner = np.linalg.cholesky(strip[:, :STRIP] + values[-1] * np.eye(len(strip)))
        except np.linalg.LinAlgError:
            return False
        upper[rows, start + STRIP :] = np.linalg.inv(corner) @ strip[:, STRIP:]
    return True
