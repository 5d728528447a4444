"""`PCA` and `IncrementalPCA`: scikit-learn estimators over the same solvers as `streampca.fit`."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import assert_all_finite, check_array, check_is_fitted, validate_data

from streampca.core.errors import InputError
from streampca.core.tiles import Array, Tile, as_dense, as_tile, is_instance
from streampca.dataset.layout import Layout
from streampca.jobs.encode import encode
from streampca.jobs.fit import fit
from streampca.jobs.summarize import summarize
from streampca.models.base import apply_step
from streampca.models.pca import Model
from streampca.models.probabilistic import log_likelihoods, positive_variances, spectral_matrix
from streampca.models.summary import Summary
from streampca.passes.options import RunOptions
from streampca.readers.tables.kinds import is_arrow_table
from streampca.solvers.growing import Growing
from streampca.solvers.options import SOLVERS, FitOptions, check_choice
from streampca.solvers.summarizing import check_width
from streampca.stores.arrays import read_array

# These only trade accuracy for time, and every solver here is accurate.
OTHERS_SOLVERS = ("full", "covariance_eigh", "arpack", "randomized", "tsqr")
# The attributes that take a solve. After `partial_fit`, it waits until one of them is used.
SOLVED = (
    "model_",
    "components_",
    "mean_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
)
FITTED = (*SOLVED, "_growing", "n_samples_seen_", "feature_names_in_", "n_features_in_")
# The modules and names of the classes that are read in passes, and never loaded whole.
STREAMED = (
    ("dask.array", "Array"),
    ("dask.dataframe", "DataFrame"),
    ("zarr", "Array"),
    ("h5py", "Dataset"),
    ("anndata", "AnnData"),
)
# Up to so many values, plain NumPy is faster than setting up the model's encoder or decoder.
FEW_VALUES = 2**16


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Principal component analysis, with the parameters of scikit-learn's and dask-ml's.

    X may also be a path, a glob, a Dask array or DataFrame, AnnData, an Arrow table or stream, or a
    generator of batches.
    For standardising, weights and missing values, use `streampca.fit`.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default None
        The number of components, or a share of the variance to keep. 1.0 keeps every component with a
        variance, "mle" lets Minka's method choose, and None keeps all.
    copy : bool, default True
        It has no effect, since X is never changed.
    whiten : bool, default False
        Whether to scale the scores to a variance of 1. A component without variance then scores 0.
    svd_solver : str, default "auto"
        One of streampca's solvers. Each of scikit-learn's and dask-ml's names means "auto".
    tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state, batch_size
        They are accepted for compatibility, and have no effect.
    memory : int or str, optional
        The memory budget, in bytes or as text such as "4GB".
    workers : int, optional
        The number of threads to compute on.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features_in_)
        The principal axes, with the signs of scikit-learn's "full" solver. All attributes are float64.
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays of shape (n_components_,)
        Each component's variance, share of the total variance, and singular value.
    mean_ : array of shape (n_features_in_,)
        The mean of each feature.
    noise_variance_ : float
        The mean variance of the components that were left out.
    n_components_, n_samples_, n_samples_seen_, n_features_in_ : int
        The numbers of components, samples and features.
    feature_names_in_ : array of str
        The features' names. It exists only if X has them.
    model_ : Model
        The fit as a streampca model.

    Examples
    --------
    >>> import numpy as np
    >>> from streampca import PCA
    >>> np.save("data.npy", np.random.default_rng(0).normal(size=(100, 5)))
    >>> PCA(2).fit("data.npy").components_.shape
    (2, 5)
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
        random_state: int | np.random.RandomState | None = None,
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

    def fit(self, X: Any, y: object = None) -> Self:
        """Find the components of X, and forget any earlier fit.

        Parameters
        ----------
        X : array-like, sparse matrix, path, glob, Dask collection, AnnData or iterator of batches
            The samples, as rows.
        y : object, optional
            It is ignored.

        Returns
        -------
        PCA
            This estimator.

        Examples
        --------
        >>> import numpy as np
        >>> from streampca import PCA
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> PCA(2).fit(X).n_components_
        2
        """
        self._forget(FITTED)
        if _is_streamed(X):
            model = self._solve(X)
            self._note_features(model)
        else:
            model = self._solve_in_memory(X)
        self.__dict__.update(model.sklearn_attributes(), model_=model, n_samples_seen_=model.n_samples)
        return self

    def partial_fit(self, X: Any, y: object = None, check_input: bool = True) -> Self:
        """Add a batch, with the same result as one fit on all batches so far.

        The components are found when they are next needed, so too few rows are an error only then.
        It can follow `fit` only on an `IncrementalPCA`, or if that fit kept all components.

        Parameters
        ----------
        X : array-like, sparse matrix, path, glob, Dask collection, AnnData or iterator of batches
            Any number of samples, as rows.
        y : object, optional
            It is ignored.
        check_input : bool, default True
            It has no effect, since X is always checked.

        Returns
        -------
        PCA
            This estimator.

        Examples
        --------
        >>> import numpy as np
        >>> from streampca import PCA
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> PCA(2).partial_fit(X[:30]).partial_fit(X[30:]).n_samples_seen_
        100
        """
        self._fit_options()  # a wrong parameter is an error now, and not only at the solve
        is_first = not self.__sklearn_is_fitted__()
        if _is_streamed(X):
            summary = self._summarize_batch(X, is_first)
            growing = self._resume()
            if summary.factor:
                growing.add_factor(summary.factor)
        else:
            X = self._validate(X, reset=is_first)
            growing = self._resume()
            self._check_budget(growing, X.shape[0])
            growing.add(X)

        self._forget(SOLVED)
        self._growing = growing
        self.n_samples_seen_ = growing.n_samples
        return self

    def transform(self, X: Any) -> Any:
        """Return the scores of X.

        Parameters
        ----------
        X : array-like, sparse matrix, path, glob, Dask array, AnnData or iterator of batches
            The samples, as rows.

        Returns
        -------
        array of shape (n_samples, n_components_)
            The scores, in float32 if X is. A Dask array gives a lazy Dask array. Anything else, even a path,
            gives all scores in memory.

        Examples
        --------
        >>> import numpy as np
        >>> from streampca import PCA
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> PCA(2).fit(X).transform(X).shape
        (100, 2)
        """
        self._check_fitted()
        if _is_streamed(X):
            return self._transform_streamed(X)

        X = self._validate(X, reset=False, ensure_all_finite=False)
        if self.model_.gaps.present is not None:
            return self._current_model().transform(X)
        # A value that isn't finite shows in the result, so X is scanned only then, for scikit-learn's error.
        try:
            scores = self._transform_in_memory(X)
        except InputError:
            _check_finite(X)
            raise
        if not np.isfinite(scores[:, 0]).all():
            _check_finite(X)
        return scores

    def inverse_transform(self, X: Any) -> Any:
        """Return the samples that scores stand for.

        Parameters
        ----------
        X : array-like or Dask array of shape (n_samples, n_components_)
            The scores.

        Returns
        -------
        array of shape (n_samples, n_features_in_)
            The reconstructed samples. A Dask array gives a lazy Dask array.

        Examples
        --------
        >>> import numpy as np
        >>> from streampca import PCA
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> pca = PCA().fit(X)
        >>> np.allclose(pca.inverse_transform(pca.transform(X)), X)
        True
        """
        self._check_fitted()
        n_components = len(self.components_)
        if not (_is_plain(X, n_components) or _is_dask_array(X)):
            X = check_array(X, dtype=[np.float64, np.float32])

        if _is_plain(X, n_components) and len(X) * self.n_features_in_ <= FEW_VALUES:
            unwhitened = X * self._score_deviations(zero_variance_as=0)
            return (unwhitened @ self.components_ + self.mean_).astype(X.dtype, copy=False)
        return self._current_model().inverse_transform(X).reshape(X.shape[0], -1)

    def get_covariance(self) -> Array:
        """Return the covariance of the probabilistic model, which `whiten` doesn't change.

        Returns
        -------
        array of shape (n_features_in_, n_features_in_)
            The matrix with the components' variances along them, and `noise_variance_` in other directions.

        Examples
        --------
        >>> import numpy as np
        >>> from streampca import PCA
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> np.allclose(PCA().fit(X).get_covariance(), np.cov(X.T))
        True
        """
        self._check_fitted()
        variances = np.maximum(self.explained_variance_, self.noise_variance_)
        return spectral_matrix(self.components_, along=variances, elsewhere=self.noise_variance_)

    def get_precision(self) -> Array:
        """Return the inverse of the covariance of the probabilistic model.

        Returns
        -------
        array of shape (n_features_in_, n_features_in_)
            The precision. It is finite: a direction without variance counts as having 2e-16 of the largest.

        Examples
        --------
        >>> import numpy as np
        >>> from streampca import PCA
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> pca = PCA(2).fit(X)
        >>> np.allclose(pca.get_precision() @ pca.get_covariance(), np.eye(5))
        True
        """
        variances, noise_variance = self._positive_variances()
        return spectral_matrix(self.components_, along=1 / variances, elsewhere=1 / noise_variance)

    def score_samples(self, X: Any) -> Any:
        """Return each sample's log-likelihood under the probabilistic model.

        Parameters
        ----------
        X : array-like, sparse matrix, Dask array or AnnData
            The samples, as rows.

        Returns
        -------
        array of shape (n_samples,)
            The log-likelihoods. A Dask array gives a lazy Dask array.

        Examples
        --------
        >>> import numpy as np
        >>> from streampca import PCA
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> PCA(2).fit(X).score_samples(X).shape
        (100,)
        """
        variances, noise_variance = self._positive_variances()
        if is_instance(X, "anndata", "AnnData"):
            X = X.to_df()
        if not _is_dask_array(X):
            X = as_dense(self._validate(X, reset=False))
        return log_likelihoods(X - self.mean_, self.components_, variances, noise_variance)

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean log-likelihood of the samples under the probabilistic model.

        Parameters
        ----------
        X : array-like, sparse matrix, Dask array or AnnData
            The samples, as rows.
        y : object, optional
            It is ignored.

        Returns
        -------
        float
            The mean of `score_samples`.

        Examples
        --------
        >>> import numpy as np
        >>> from streampca import PCA
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> pca = PCA(2).fit(X)
        >>> pca.score(X) > pca.score(X + 10)
        True
        """
        return float(self.score_samples(X).mean())

    def __getattr__(self, name: str) -> Any:
        """Solve for the batches so far when one of the attributes that need it is first used."""
        if name not in SOLVED or "_growing" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        self._solve_batches()
        return vars(self)[name]

    def __sklearn_is_fitted__(self) -> bool:
        return "n_samples_seen_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        """The number of scores, from which scikit-learn makes their names."""
        return len(self.components_)

    def _fit_options(self) -> FitOptions:
        """Check the parameters, and return them as streampca's own options."""
        check_choice("svd_solver", self.svd_solver, (*SOLVERS, *OTHERS_SOLVERS))
        n_components: Any = None if self.n_components == "mle" else self.n_components
        solver = self.svd_solver if self.svd_solver in SOLVERS else "auto"
        return FitOptions(n_components, solver, whiten=self.whiten)

    def _run_keywords(self) -> dict[str, Any]:
        """Return those of `memory` and `workers` that are set, as keywords for a job."""
        keywords = {"memory": self.memory, "workers": self.workers}
        return {name: value for name, value in keywords.items() if value is not None}

    def _solve(self, data: Any) -> Model:
        """Return the model of `data`, which is any input of `streampca.fit`."""
        fit_options = self._fit_options()
        solver = "auto" if isinstance(data, Summary) else fit_options.solver
        model = fit(
            data, fit_options.n_components, solver=solver, whiten=fit_options.whiten, **self._run_keywords()
        )
        if self.n_components != "mle":
            return model

        from sklearn.decomposition._pca import _infer_dimension

        if model.n_samples < model.n_features:
            raise InputError('n_components="mle" needs at least as many samples as features.')
        return model.truncated(max(1, _infer_dimension(model.explained_variance, model.n_samples)))

    def _solve_in_memory(self, X: Any) -> Model:
        """Return the model of an array. Any value that isn't finite is scikit-learn's usual error."""
        # The fit notices such values, so X is scanned only if it fails, drops rows or masks features.
        X = self._validate(X, reset=True, ensure_min_samples=2, ensure_all_finite=False)
        try:
            model = self._solve(X)
        except InputError:
            _check_finite(X)
            raise
        if model.n_samples < X.shape[0] or model.gaps.present is not None:
            _check_finite(X)
        return model

    def _solve_batches(self) -> None:
        """Set the attributes from the batches so far, except any that the user has set since."""
        model = self._solve(self._batches_so_far())
        self.__dict__.update(model.sklearn_attributes() | {"model_": model} | vars(self))

    def _batches_so_far(self) -> Array | Summary:
        """Return all rows of the batches if they are still held, and otherwise their summary."""
        rows = self._growing.rows
        if rows is not None:
            return rows
        return Summary(
            factor=self._growing.factor(),
            layout=Layout((self.n_features_in_,)),
            feature_names=None,
            missing="error",
            tolerance=FitOptions.tolerance,
            absent_chunks=0,
            segments=(),
        )

    def _summarize_batch(self, X: Any, is_first: bool) -> Summary:
        """Return the summary of a streamed batch, which must have the features of the earlier ones."""
        summary = summarize(X, **self._run_keywords())
        expected_names = tuple(getattr(self, "feature_names_in_", ())) or summary.feature_names
        if is_first:
            self._note_features(summary)

        names = summary.feature_names or expected_names
        is_masked = summary.present is not None
        if is_masked or summary.layout.n_features != self.n_features_in_ or names != expected_names:
            raise InputError(
                "partial_fit needs the same features, unmasked, in each batch. Use streampca.update."
            )
        return summary

    def _check_budget(self, growing: Growing, n_rows: int) -> None:
        """Raise BudgetError if these rows would start a features × features matrix that doesn't fit."""
        is_early = growing.n_samples < 8 * self.n_features_in_  # later batches skip the check, to be quick
        if growing.will_fold(n_rows) and is_early:
            resources = RunOptions.parse(self.memory, self.workers).local_resources()
            check_width(self.n_features_in_, resources)

    def _resume(self) -> Growing:
        """Return the state to add a batch to: that of earlier batches, an empty one, or that of a `fit`."""
        if "_growing" in vars(self):
            return vars(self)["_growing"]
        if not self.__sklearn_is_fitted__():
            return Growing(self.n_features_in_)
        if not Growing.can_follow(self.model_):
            raise InputError(
                "fit has kept too few components or digits to go on from exactly. Use partial_fit for the "
                "first batch too, or streampca.IncrementalPCA."
            )
        return Growing.after(self.model_)

    def _transform_streamed(self, X: Any) -> Any:
        """Return lazy scores for a Dask array. Encode any other input to a temporary store, and read that."""
        if _is_dask_array(X):
            return self._current_model().transform(X)
        with tempfile.TemporaryDirectory() as folder:
            written = encode(self._current_model(), X, Path(folder, "codes"), **self._run_keywords())
            return read_array(written.path, "scores").astype(written.dtype)

    def _transform_in_memory(self, X: Tile) -> Array:
        """Return the scores of a validated matrix, without checking that they are finite."""
        dtype = np.float32 if X.dtype == np.float32 else np.float64
        is_dense = isinstance(X, np.ndarray)
        if is_dense and X.size <= FEW_VALUES:
            with np.errstate(all="ignore"):
                scores = (X - self.mean_) @ self.components_.T
                return (scores / self._score_deviations(zero_variance_as=np.inf)).astype(dtype)
        encoder = self._current_model().step("encoder", dtype, not is_dense)
        return apply_step(encoder, as_tile(X))

    def _current_model(self) -> Model:
        """Return the model with the attributes as they are now, since users flip and cut them."""
        model = self.model_
        whiten = bool(self.whiten)
        names = tuple(self.feature_names_in_) if "feature_names_in_" in vars(self) else None
        is_unchanged = (
            whiten == model.whiten
            and names == model.feature_names
            and np.array_equal(self.components_.ravel(), model.components.ravel())
            and np.array_equal(self.mean_.ravel(), model.mean.ravel())
            and np.array_equal(self.explained_variance_.ravel(), model.explained_variance.ravel())
        )
        if is_unchanged:
            return model

        shape = model.layout.feature_shape
        return replace(
            model,
            components=self.components_.reshape(-1, *shape),
            mean=self.mean_.reshape(shape),
            explained_variance=self.explained_variance_[: len(self.components_)],
            whiten=whiten,
            feature_names=names,
        )

    def _score_deviations(self, zero_variance_as: float) -> Array | int:
        """Return what whitening divides the scores by, which is 1 without whitening."""
        variances = self.explained_variance_[: len(self.components_)]
        return np.sqrt(np.where(variances > 0, variances, zero_variance_as)) if self.whiten else 1

    def _positive_variances(self) -> tuple[Array, float]:
        """Return the variances of the probabilistic model: those of the components, and of the noise."""
        self._check_fitted()
        if self.model_.gaps.present is not None:
            raise InputError("The model has masked features, which have no likelihood.")
        return positive_variances(self.explained_variance_, self.noise_variance_)

    def _validate(
        self, X: Any, reset: bool, ensure_all_finite: bool = True, ensure_min_samples: int = 1
    ) -> Tile:
        """Return X as a checked matrix. With `reset` its features are noted, and otherwise compared."""
        # scikit-learn's checks take longer than a small job, and a plain array needs few of them.
        n_features = None if reset else self.n_features_in_
        expects_names = not reset and "feature_names_in_" in vars(self)
        if _is_plain(X, n_features) and len(X) >= ensure_min_samples and not expects_names:
            if ensure_all_finite:
                _check_finite(X)
            self.n_features_in_ = X.shape[1]
            return X
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype="numeric",
            ensure_all_finite=ensure_all_finite,
            ensure_min_samples=ensure_min_samples,
        )

    def _check_fitted(self) -> None:
        """Raise scikit-learn's error before a fit. Its own check is slow, so it runs only then."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _note_features(self, fitted: Model | Summary) -> None:
        """Set the number and the names of the features, as validating an array would."""
        self.n_features_in_ = fitted.layout.n_features
        if fitted.feature_names:
            self.feature_names_in_ = np.array(fitted.feature_names, object)

    def _forget(self, attributes: tuple[str, ...]) -> None:
        for name in attributes:
            self.__dict__.pop(name, None)


class IncrementalPCA(PCA):
    """A PCA whose `fit` keeps the features × features summary that `partial_fit` goes on from.

    Its attributes and methods are those of `PCA`. Batches of any sizes give the result of one fit on all.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default None
        The number of components, or a share of the variance to keep. 1.0 keeps every component with a
        variance, "mle" lets Minka's method choose, and None keeps all.
    copy : bool, default True
        It has no effect, since X is never changed.
    whiten : bool, default False
        Whether to scale the scores to a variance of 1. A component without variance then scores 0.
    svd_solver : str, default "auto"
        One of streampca's solvers. Each of scikit-learn's and dask-ml's names means "auto".
    tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state, batch_size
        They are accepted for compatibility, and have no effect.
    memory : int or str, optional
        The memory budget, in bytes or as text such as "4GB".
    workers : int, optional
        The number of threads to compute on.

    Examples
    --------
    >>> import numpy as np
    >>> from streampca import IncrementalPCA
    >>> pca = IncrementalPCA(2)
    >>> for batch in np.random.default_rng(0).normal(size=(10, 7, 5)):
    ...     pca = pca.partial_fit(batch)
    >>> pca.components_.shape
    (2, 5)
    """

    def fit(self, X: Any, y: object = None) -> Self:
        """Forget any earlier fit, and find the components of X as a first batch.

        Parameters
        ----------
        X : array-like, sparse matrix, path, glob, Dask collection, AnnData or iterator of batches
            The samples, as rows.
        y : object, optional
            It is ignored.

        Returns
        -------
        IncrementalPCA
            This estimator.

        Examples
        --------
        >>> import numpy as np
        >>> from streampca import IncrementalPCA
        >>> X = np.random.default_rng(0).normal(size=(100, 5))
        >>> IncrementalPCA(2).fit(X[:30]).partial_fit(X[30:]).n_samples_seen_
        100
        """
        self._forget(FITTED)
        if self.partial_fit(X).n_samples_seen_ < 2:
            raise InputError("X has 1 sample, but a variance needs 2 or more.")
        self._solve_batches()
        return self


def _is_plain(data: Any, n_columns: int | None) -> bool:
    """Tell whether `data` is a non-empty NumPy matrix of floats, with `n_columns` if that is given."""
    is_matrix = type(data) is np.ndarray and data.ndim == 2 and data.dtype.char in "fd"
    return is_matrix and data.size > 0 and n_columns in (None, data.shape[1])


def _is_dask_array(data: object) -> bool:
    return is_instance(data, "dask.array", "Array")


def _is_streamed(data: Any) -> bool:
    """Tell whether `data` is read in passes, as paths, iterators, Arrow tables and lazy arrays are."""
    if isinstance(data, np.ndarray):
        return False
    first = data[0] if isinstance(data, list | tuple) and data else data
    if is_instance(data, "polars", "DataFrame") and all(dtype.is_numeric() for dtype in data.dtypes):
        return False  # a plain matrix, as a pipeline passes on, is held to scikit-learn's own rules
    if isinstance(first, str | os.PathLike) or isinstance(data, Iterator) or is_arrow_table(first):
        return True
    return any(is_instance(data, module, name) for module, name in STREAMED)


def _check_finite(data: Tile) -> None:
    """Raise scikit-learn's usual error if a value is NaN or infinite."""
    assert_all_finite(data, estimator_name="PCA", input_name="X")
