"""Mean and R factor: the summary of the tall-skinny QR solver. Q is never formed."""

from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import DOUBLE_ROUNDING, Array, copy_into, worst_cell
from streampca.stats.lapack import append_rows
from streampca.stats.mean import Mean, total_weight
from streampca.stats.products import Multiplier, Products
from streampca.stats.scatter import Scatter, ScatterSum

# How far the sums of squares may grow before the conditioning is checked again.
GROWTH = 16


@dataclass(frozen=True)
class Factor:
    """The mean of some rows, and the R factor of their deviations from it."""

    mean: Mean
    upper: Array  # R, in Fortran order, with RᵀR = Σ (x − mean)(x − mean)ᵀ

    def merge(self, other: "Factor") -> "Factor":
        mean, between = self.mean.merge(other.mean)
        n_features = len(between)
        rows = np.empty((n_features + 1, n_features), order="F")
        rows[0] = between
        rows[1:] = other.upper
        upper = self.upper.copy(order="F")
        append_rows(upper, rows, triangular_rows=n_features)
        return Factor(mean, upper)


class FactorAccumulator:
    """Summarises a part, by Cholesky QR while that is accurate enough and by Householder QR otherwise.

    Cholesky QR sums the scatter matrix and factors it at the end, at half the cost or less.
    It is used while the scatter's rounding is below `error` times the variance in every direction.
    More rows only add variance, so what holds for these rows holds for the whole data set.
    """

    def __init__(self, n_features: int, error: float) -> None:
        self._n_features = n_features
        self._least_eigenvalue = 8 * DOUBLE_ROUNDING * n_features * GROWTH / error
        self._multiplier = Multiplier()
        # The rows so far are in one of these two.
        self._scatter: ScatterSum | None = None
        self._factor: Factor | None = None
        self._checked_magnitude = np.zeros(n_features)  # when the conditioning was last checked
        self._count = 0
        self._next_try = n_features  # Cholesky QR is tried once there are more rows than this

    def add(self, first_row: int, tile: Array, weights: Array | None = None) -> None:
        self._count += len(tile)
        if self._count > self._next_try:
            if self._try_cholesky(self._multiplier.in_double(first_row, tile, weights)):
                return
            self._next_try = 4 * self._count  # a failed try is wasted work, so tries get ever rarer
            self._factor = self.finish()
            self._scatter = None
        self._reflect(first_row, tile, weights)

    def finish(self) -> Factor | None:
        scatter = self._current_scatter()
        if scatter is None:
            return self._factor
        varying = scatter.magnitude > 0
        # A constant feature has a zero row and column, which a 1 on the diagonal keeps apart.
        upper = np.linalg.cholesky(scatter.matrix + np.diag(~varying)).T
        upper[~varying] = 0
        return Factor(scatter.mean, upper)

    def _current_scatter(self) -> Scatter | None:
        return None if self._scatter is None else self._scatter.value()

    def _try_cholesky(self, products: Products) -> bool:
        """Add `products` to the scatter matrix if it stays well conditioned, and tell whether it did."""
        current = self._scatter
        if current and current.mean:
            distance = (products.shift - current.mean.origin) - current.mean.offset
            magnitude = current.magnitude + products.squares + products.weight * distance**2
            if (magnitude <= GROWTH * self._checked_magnitude).all():
                current.include(products)
                return True

        trial = self._copy_as_scatter()
        trial.include(products)
        trial.value()  # applies the pending centring to its matrix

        # The eigenvalues are large enough if the matrix stays positive definite without this margin.
        margin = np.where(trial.magnitude > 0, self._least_eigenvalue * trial.magnitude, -1)
        diagonal = trial.matrix.diagonal().copy()
        np.fill_diagonal(trial.matrix, diagonal - margin)
        try:
            np.linalg.cholesky(trial.matrix)
        except np.linalg.LinAlgError:
            return False
        np.fill_diagonal(trial.matrix, diagonal)

        self._scatter = trial
        self._factor = None
        self._checked_magnitude = trial.magnitude.copy()
        return True

    def _copy_as_scatter(self) -> ScatterSum:
        """Return a new ScatterSum of the rows so far, whichever form they are in."""
        copy = ScatterSum(self._n_features)
        if scatter := self._current_scatter():
            copy.mean = scatter.mean
            copy.matrix[:] = scatter.matrix
            copy.magnitude[:] = scatter.magnitude
        elif self._factor:
            np.matmul(self._factor.upper.T, self._factor.upper, out=copy.matrix)
            copy.mean = self._factor.mean
            copy.magnitude[:] = copy.matrix.diagonal()
        return copy

    def _reflect(self, first_row: int, tile: Array, weights: Array | None) -> None:
        """Add `tile` to the R factor by Householder reflections."""
        shift, shifted = self._multiplier.shift(tile, weights)
        total = total_weight(tile, weights)
        row_weights = np.ones(len(tile)) if weights is None else weights
        mean = Mean(len(tile), total, shift, row_weights @ shifted / total)

        # The first row is for the distance between the tile's mean and that of the earlier rows.
        rows = self._multiplier.cross.take((self._n_features, len(tile) + 1), np.float64).T
        copy_into(rows[1:], shifted)
        rows[1:] -= mean.offset
        if weights is not None:
            rows[1:] *= np.sqrt(weights[:, None])
        if self._factor:
            upper = self._factor.upper
            mean, rows[0] = self._factor.mean.merge(mean)
        else:
            upper = np.zeros((self._n_features, self._n_features), order="F")
            rows[0] = 0

        append_rows(upper, rows)
        if not np.isfinite(mean.offset.sum() + np.vdot(upper.T, upper.T)):
            raise worst_cell(first_row, tile)
        self._factor = Factor(mean, upper)
