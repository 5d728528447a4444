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
BATCH_CELLS = 2**16  # narrow rows are taken in tiles of about this many values


class Growing:
    """The R factor of all the rows so far.

    Rows wait until they fill a tile and outnumber the features, since they take less room till then.
    """

    def __init__(self, n_features: int, earlier: Factor | None = None) -> None:
        self.n_samples = earlier.mean.count if earlier else 0
        self._n_features = n_features
        self._earlier = earlier
        start = QR().start(FitOptions(), n_samples=0, n_features=n_features)
        self._accumulator = start()
        self._waiting: list[Array] = []
        self._n_waiting = 0

    @staticmethod
    def can_follow(model: Model) -> bool:
        """Tell whether a fit can go on exactly from `model`.

        It must have all its components, and a mean whose rounding is small beside the least of them.
        """
        least = model.explained_variance[model.explained_variance > 0].min(initial=np.inf)
        is_precise = np.linalg.norm(model.mean) < MOST_OFFSET * np.sqrt(least)
        return bool(is_precise and model.n_components >= min(model.n_samples - 1, model.n_features))

    @classmethod
    def after(cls, model: Model) -> "Growing":
        """Return a fit that goes on from the rows that `model` has seen."""
        n_features = model.n_features
        rows = np.zeros((n_features, n_features))
        components = model.components.reshape(model.n_components, -1)
        rows[: model.n_components] = model.singular_values[:, None] * components
        upper = np.asfortranarray(np.linalg.qr(rows, mode="r"))
        mean = Mean(
            model.n_samples, model.n_samples, origin=model.mean.flatten(), offset=np.zeros(n_features)
        )
        return cls(n_features, Factor(mean, upper))

    @property
    def rows(self) -> Array | None:
        """Return all the rows, or None once some of them are in the factor."""
        return np.concatenate(self._waiting) if self._n_waiting == self.n_samples else None

    def will_fold(self, count: int) -> bool:
        """Tell whether `count` more rows would have the waiting ones folded into the factor."""
        return self._n_waiting + count >= max(tile_rows(self._n_features), self._n_features)

    def add(self, rows: Tile) -> None:
        """Add a batch of rows, which must be finite."""
        step = max(tile_rows(self._n_features), BATCH_CELLS // self._n_features)
        for start in range(0, rows.shape[0], step):
            tile = as_dense(rows[start : start + step])
            folds = self.will_fold(len(tile))
            self._waiting.append(tile if folds else tile.copy())  # the caller may reuse its batch
            self._n_waiting += len(tile)
            self.n_samples += len(tile)
            if folds:
                self._fold()

    def add_factor(self, factor: Factor) -> None:
        """Add rows that were summarised elsewhere."""
        self._earlier = merge_factors([self._earlier, factor])
        self.n_samples += factor.mean.count

    def factor(self) -> Factor | None:
        """Return the factor of all the rows, or None if there are none."""
        self._fold()
        return merge_factors([self._earlier, self._accumulator.finish()])

    def _fold(self) -> None:
        """Move the waiting rows into the accumulator."""
        if self._waiting:
            tile = self._waiting[0] if len(self._waiting) == 1 else np.concatenate(self._waiting)
            with np.errstate(all="ignore"):
                self._accumulator.add(self.n_samples - len(tile), tile)
            self._waiting = []
            self._n_waiting = 0
