"""An exact fit of rows that come in batches of any size."""

import numpy as np

from streampca.core.tiles import Array, Tile, as_dense
from streampca.models.pca import Model
from streampca.models.summary import merge_factors
from streampca.solvers.covariance import tile_rows
from streampca.solvers.options import FitOptions
from streampca.solvers.qr import QR
from streampca.stats.factor import Factor
from streampca.stats.mean import Mean

MOST_OFFSET = 1e9  # in standard deviations


class Growing:
    """Rows wait until they fill a tile, or outnumber the features, since they take less room till then."""

    def __init__(self, n_features: int, earlier: Factor | None = None) -> None:
        self.n_samples = earlier.mean.count if earlier else 0
        self._n_features, self._earlier = n_features, earlier
        self._accumulator = QR().start(FitOptions(), 0, n_features)()
        self._waiting: list[Array] = []
        self._n_waiting = 0

    @staticmethod
    def can_follow(model: Model) -> bool:
        """It must have all its components, and a mean whose rounding is small beside the least of them."""
        least = model.explained_variance[model.explained_variance > 0].min(initial=np.inf)
        is_precise = np.linalg.norm(model.mean) < MOST_OFFSET * np.sqrt(least)
        return bool(is_precise and model.n_components >= min(model.n_samples - 1, model.n_features))

    @classmethod
    def after(cls, model: Model) -> "Growing":
        rows = np.zeros((model.n_features, model.n_features))
        rows[: model.n_components] = model.singular_values[:, None] * model.components.reshape(
            model.n_components, -1
        )
        mean = Mean(model.n_samples, model.n_samples, model.mean.flatten(), np.zeros(model.n_features))
        return cls(model.n_features, Factor(mean, np.asfortranarray(np.linalg.qr(rows, mode="r"))))

    @property
    def rows(self) -> Array | None:
        """All of them, while all are waiting."""
        return np.concatenate(self._waiting) if self._n_waiting == self.n_samples else None

    def will_fold(self, count: int) -> bool:
        return self._n_waiting + count >= max(tile_rows(self._n_features), self._n_features)

    def add(self, rows: Tile) -> None:
        """They must be finite."""
        for start in range(
            0, rows.shape[0], step := max(tile_rows(self._n_features), 2**16 // self._n_features)
        ):
            tile = as_dense(rows[start : start + step])
            folds = self.will_fold(len(tile))
            self._waiting.append(tile if folds else tile.copy())  # the caller may reuse its batch
            self._n_waiting, self.n_samples = self._n_waiting + len(tile), self.n_samples + len(tile)
            if folds:
                self._fold()

    def add_factor(self, factor: Factor) -> None:
        self._earlier, self.n_samples = (
            merge_factors([self._earlier, factor]),
            self.n_samples + factor.mean.count,
        )

    def factor(self) -> Factor | None:
        self._fold()
        return merge_factors([self._earlier, self._accumulator.finish()])

    def _fold(self) -> None:
        if self._waiting:
            tile = self._waiting[0] if len(self._waiting) == 1 else np.concatenate(self._waiting)
            with np.errstate(all="ignore"):
                self._accumulator.add(self.n_samples - len(tile), tile)
            self._waiting, self._n_waiting = [], 0
