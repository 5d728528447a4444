"""Probabilistic PCA: a normal distribution with a variance for each component, and one for all the rest."""

import math
from typing import Any

import numpy as np

from streampca.core.tiles import Array


def positive_variances(explained_variance: Array, noise_variance: float) -> tuple[Array, float]:
    """Return the variances along the components and in all other directions, none of which is 0."""
    variances = np.maximum(explained_variance, noise_variance)
    # A direction without variance gets that of float64's rounding, so that likelihoods stay finite.
    least = max(np.finfo(float).eps * variances.max(), np.finfo(float).tiny)
    return np.maximum(variances, least), max(noise_variance, least)


def spectral_matrix(components: Array, along: Array, elsewhere: float) -> Array:
    """Return the matrix with these eigenvalues `along` the components, and one in all other directions."""
    matrix = (components.T * along) @ components
    if len(along) < len(matrix):
        matrix += elsewhere * (np.eye(len(matrix)) - components.T @ components)
    return matrix


def log_likelihoods(centred: Any, components: Array, variances: Array, noise_variance: float) -> Any:
    """Return the log-likelihood of each centred row. A Dask array gives a lazy Dask array."""
    n_features = components.shape[1]
    n_noise_directions = n_features - len(variances)

    scores = centred @ components.T
    squared_distances = (scores**2 / variances).sum(axis=1)
    if n_noise_directions:
        squared_distances += ((centred - scores @ components) ** 2).sum(axis=1) / noise_variance

    log_determinant = np.log(variances).sum() + n_noise_directions * math.log(noise_variance)
    constant = log_determinant + n_features * math.log(2 * math.pi)
    return -(squared_distances + constant) / 2
