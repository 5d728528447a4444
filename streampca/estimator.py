"""`PCA`: a scikit-learn estimator over the same solvers."""

import math
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import assert_all_finite, check_array, check_is_fitted, validate_data

from streampca.core.errors import InputError
from streampca.core.tiles import Array, as_dense, as_tile, is_instance
from streampca.dataset.layout import Layout
from streampca.jobs.encode import encode
from streampca.jobs.fit import fit
from streampca.jobs.summarize import summarize
from streampca.models.base import apply_step
from streampca.models.pca import Model
from streampca.models.summary import Summary
from streampca.passes.options import RunOptions
from streampca.solvers.growing import Growing
from streampca.solvers.options import SOLVERS, FitOptions, check_choice
from streampca.solvers.summarizing import check_width
from streampca.stores.arrays import read_array

# These only trade accuracy for time, and every solver here is accurate.
OTHERS_SOLVERS = ("full", "covariance_eigh", "arpack", "randomized", "tsqr")
SOLVED = (
    *("model_", "components_", "mean_", "explained_variance_", "explained_variance_ratio_"),
    *("singular_values_", "noise_variance_", "n_components_", "n_samples_"),
)
STREAMED = (
    ("dask.array", "Array"),
    ("dask.dataframe", "DataFrame"),
    ("zarr", "Array"),
    ("h5py", "Dataset"),
    ("anndata", "AnnData"),
)
FEW_VALUES = 2**16


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Principal component analysis, with the parameters of scikit-learn's and dask-ml's.

    X may also be a path, a glob, a Dask array or DataFrame, or a generator of batches.
    docs/estimator.md lists the differences.
    """

    n_features_in_: int

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        batch_size: int | None = None,
        memory: int | str | None = None,
        workers: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.batch_size = batch_size
        self.memory = memory
        self.workers = workers

    def fit(self, X: Any, y: Any = None) -> Self:
        self._forget(*SOLVED, "_growing", "n_samples_seen_", "feature_names_in_", "n_features_in_")
        if _is_streamed(X):
            self._note_features(model := self._solve(X))
        else:
            X = self._validate(X, reset=True, ensure_min_samples=2, ensure_all_finite=False)
            try:
                model = self._solve(X)
            except InputError:
                _check_finite(X)
                raise
            if model.n_samples < X.shape[0] or model.gaps.present is not None:
                _check_finite(X)
        self.__dict__.update(model.sklearn_attributes(), model_=model, n_samples_seen_=model.n_samples)
        return self

    def partial_fit(self, X: Any, y: Any = None, check_input: bool = True) -> Self:
        """Exactly as one fit on all batches. The components are found when they are next needed."""
        self._fit_options()
        is_first, summary = not self.__sklearn_is_fitted__(), None
        if _is_streamed(X):
            summary = summarize(X, **self._running())
            names = tuple(getattr(self, "feature_names_in_", ())) or summary.feature_names
            if is_first:
                self._note_features(summary)
            if summary.present is not None or (summary.layout.n_features, summary.feature_names or names) != (
                self.n_features_in_,
                names,
            ):
                raise InputError(
                    "partial_fit needs the same features, unmasked, in each batch. Use streampca.update."
                )
        else:
            X = self._validate(X, reset=is_first)
        growing = self._resume()
        if summary is None:
            if growing.will_fold(X.shape[0]) and growing.n_samples < 8 * self.n_features_in_:
                check_width(
                    self.n_features_in_, RunOptions.parse(self.memory, self.workers).local_resources()
                )
            growing.add(X)
        elif summary.factor:
            growing.add_factor(summary.factor)
        self._forget(*SOLVED)
        self._growing, self.n_samples_seen_ = growing, growing.n_samples
        return self

    def transform(self, X: Any) -> Any:
        """A Dask array gives a lazy Dask array."""
        self._check_fitted()
        if _is_streamed(X):
            if is_instance(X, "dask.array", "Array"):
                return self._current().transform(X)
            with tempfile.TemporaryDirectory() as folder:
                written = encode(self._current(), X, Path(folder, "codes"), **self._running())
                return read_array(written.path, "scores").astype(written.dtype)
        X = self._validate(X, reset=False, ensure_all_finite=False)
        if self.model_.gaps.present is not None:
            return self._current().transform(X)
        dtype, is_dense = np.float32 if X.dtype == np.float32 else np.float64, isinstance(X, np.ndarray)
        try:
            if is_dense and X.size <= FEW_VALUES:
                with np.errstate(all="ignore"):
                    scores = ((X - self.mean_) @ self.components_.T / self._deviations(np.inf)).astype(dtype)
            else:
                scores = apply_step(self._current().step("encoder", dtype, not is_dense), as_tile(X))
        except InputError:
            _check_finite(X)
            raise
        if not np.isfinite(scores[:, 0]).all():
            _check_finite(X)
        return scores

    def inverse_transform(self, X: Any) -> Any:
        self._check_fitted()
        if not (_is_plain(X, len(self.components_)) or is_instance(X, "dask.array", "Array")):
            X = check_array(X, dtype=[np.float64, np.float32])
        if _is_plain(X, len(self.components_)) and len(X) * self.n_features_in_ <= FEW_VALUES:
            return ((X * self._deviations(0)) @ self.components_ + self.mean_).astype(X.dtype, copy=False)
        return self._current().inverse_transform(X).reshape(X.shape[0], -1)

    def get_covariance(self) -> Array:
        """That of the probabilistic model: the components' variances, and noise in every other direction."""
        self._check_fitted()
        return self._spectral(
            np.maximum(self.explained_variance_, self.noise_variance_), self.noise_variance_
        )

    def get_precision(self) -> Array:
        variances, noise = self._full_rank_variances()
        return self._spectral(1 / variances, 1 / noise)

    def score_samples(self, X: Any) -> Any:
        """Each sample's log-likelihood under the probabilistic model."""
        variances, noise = self._full_rank_variances()
        X = X.to_df() if is_instance(X, "anndata", "AnnData") else X
        X = X if is_instance(X, "dask.array", "Array") else as_dense(self._validate(X, reset=False))
        scores = (centred := X - self.mean_) @ self.components_.T
        distances = (scores**2 / variances).sum(axis=1)
        if others := self.n_features_in_ - len(variances):
            distances += ((centred - scores @ self.components_) ** 2).sum(axis=1) / noise
        constant = (
            np.log(variances).sum() + others * math.log(noise) + self.n_features_in_ * math.log(2 * math.pi)
        )
        return -(distances + constant) / 2

    def score(self, X: Any, y: Any = None) -> float:
        return float(self.score_samples(X).mean())

    def __getattr__(self, name: str) -> Any:
        if name not in SOLVED or "_growing" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self._finish()
        return vars(self)[name]

    def __sklearn_is_fitted__(self) -> bool:
        return "n_samples_seen_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.transformer_tags.preserves_dtype = True, ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _fit_options(self) -> FitOptions:
        check_choice("svd_solver", self.svd_solver, (*SOLVERS, *OTHERS_SOLVERS))
        count: Any = None if self.n_components == "mle" else self.n_components
        return FitOptions(
            count, self.svd_solver if self.svd_solver in SOLVERS else "auto", whiten=self.whiten
        )

    def _running(self) -> Any:
        return {name: value for name in ("memory", "workers") if (value := getattr(self, name)) is not None}

    def _solve(self, data: Any) -> Model:
        fit_options = self._fit_options()
        solver = "auto" if isinstance(data, Summary) else fit_options.solver
        model = fit(
            data, fit_options.n_components, solver=solver, whiten=fit_options.whiten, **self._running()
        )
        if self.n_components != "mle":
            return model
        from sklearn.decomposition._pca import _infer_dimension

        if model.n_samples < model.n_features:
            raise InputError('n_components="mle" needs at least as many samples as features.')
        return model.truncated(max(1, _infer_dimension(model.explained_variance, model.n_samples)))

    def _finish(self) -> None:
        model = self._solve(self._seen())
        self.__dict__.update(model.sklearn_attributes() | {"model_": model} | vars(self))

    def _seen(self) -> Any:
        """The batches so far, or their summary."""
        if (rows := self._growing.rows) is not None:
            return rows
        known: Any = {"feature_names": None, "missing": "error", "absent_chunks": 0, "segments": ()}
        return Summary(
            factor=self._growing.factor(),
            layout=Layout((self.n_features_in_,)),
            tolerance=FitOptions.tolerance,
            **known,
        )

    def _resume(self) -> Growing:
        if "_growing" in vars(self) or not self.__sklearn_is_fitted__():
            return vars(self).get("_growing") or Growing(self.n_features_in_)
        if not Growing.can_follow(self.model_):
            raise InputError(
                "fit has kept too few components or digits to go on from exactly. Use partial_fit for the "
                "first batch too, or streampca.IncrementalPCA."
            )
        return Growing.after(self.model_)

    def _current(self) -> Model:
        """From the attributes as they now are: users flip and cut them."""
        model, shape = self.model_, self.model_.layout.feature_shape
        names = tuple(self.feature_names_in_) if "feature_names_in_" in vars(self) else None
        if (bool(self.whiten), names) == (model.whiten, model.feature_names) and all(
            np.array_equal(getattr(self, f"{name}_").ravel(), getattr(model, name).ravel())
            for name in ("components", "mean", "explained_variance")
        ):
            return model
        return replace(
            model,
            components=self.components_.reshape(-1, *shape),
            mean=self.mean_.reshape(shape),
            explained_variance=self.explained_variance_[: len(self.components_)],
            whiten=bool(self.whiten),
            feature_names=names,
        )

    def _deviations(self, for_zero: float) -> Any:
        """What whitening divides the scores by."""
        variances = self.explained_variance_[: len(self.components_)]
        return np.sqrt(np.where(variances > 0, variances, for_zero)) if self.whiten else 1

    def _validate(
        self, X: Any, reset: bool, ensure_all_finite: bool = True, ensure_min_samples: int = 1
    ) -> Any:
        """scikit-learn's checks take longer than a small job, and a plain array needs few of them."""
        width = None if reset else self.n_features_in_
        if (
            _is_plain(X, width)
            and len(X) >= ensure_min_samples
            and (reset or "feature_names_in_" not in vars(self))
        ):
            if ensure_all_finite:
                _check_finite(X)
            self.n_features_in_ = X.shape[1]
            return X
        options = {"ensure_all_finite": ensure_all_finite, "ensure_min_samples": ensure_min_samples}
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype="numeric", **options)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _note_features(self, found: Model | Summary) -> None:
        self.n_features_in_ = found.layout.n_features
        if found.feature_names:
            self.feature_names_in_ = np.array(found.feature_names, object)

    def _forget(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _full_rank_variances(self) -> tuple[Array, float]:
        self._check_fitted()
        if self.model_.gaps.present is not None:
            raise InputError("The model has masked features, which have no likelihood.")
        variances = np.maximum(self.explained_variance_, self.noise_variance_)
        # A direction without variance gets that of float64's rounding, so that likelihoods stay finite.
        least = max(np.finfo(float).eps * variances.max(), np.finfo(float).tiny)
        return np.maximum(variances, least), max(self.noise_variance_, least)

    def _spectral(self, along: Array, elsewhere: float) -> Array:
        """The matrix with these eigenvalues along the components, and one value in all other directions."""
        matrix = (self.components_.T * along) @ self.components_
        if len(along) < len(matrix):
            matrix += elsewhere * (np.eye(len(matrix)) - self.components_.T @ self.components_)
        return matrix


class IncrementalPCA(PCA):
    """A PCA whose `fit` keeps the features × features summary that `partial_fit` goes on from."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self._forget(*SOLVED, "_growing", "n_samples_seen_", "feature_names_in_", "n_features_in_")
        if self.partial_fit(X).n_samples_seen_ < 2:
            raise InputError("X has 1 sample, but a variance needs 2 or more.")
        self._finish()
        return self


def _is_plain(data: Any, width: int | None) -> bool:
    is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.dtype.char in "fd"
    return is_matrix and data.size > 0 and width in (None, data.shape[1])


def _check_finite(data: Any) -> None:
    assert_all_finite(data, estimator_name="PCA", input_name="X")


def _is_streamed(data: Any) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    if isinstance(first, str | os.PathLike) or isinstance(data, np.ndarray):
        return not isinstance(data, np.ndarray)
    return isinstance(data, Iterator) or any(is_instance(data, *kind) for kind in STREAMED)
