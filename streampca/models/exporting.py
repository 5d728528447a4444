"""A Model in scikit-learn's terms."""

from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.models.pca import Model


def fitted_attributes(model: Model) -> dict[str, Any]:
    """Those of `sklearn.decomposition.PCA`, as arrays of their own."""
    left_out = min(model.n_samples, model.n_features) - model.n_components
    rest = max(0.0, model.total_variance - float(model.explained_variance.sum()))
    return {
        "components_": model.components.reshape(model.n_components, -1).copy(),
        "mean_": model.mean.flatten(),
        "explained_variance_": model.explained_variance.copy(),
        "explained_variance_ratio_": model.explained_variance_ratio,
        "singular_values_": model.singular_values,
        "noise_variance_": rest / left_out if left_out else 0.0,
        "n_components_": model.n_components,
        "n_samples_": model.n_samples,
    }


def to_sklearn(model: Model) -> Any:
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if not (model.feature_factors > 0).all() or model.gaps.present is not None:
        raise InputError("scikit-learn's PCA can't leave out masked or weightless features. Use affine().")
    if model.whiten and not model.explained_variance.all():
        raise InputError("scikit-learn's PCA can't whiten a variance of 0. Use affine(), or truncated(k).")
    pca = first = PCA(model.n_components, whiten=model.whiten)
    vars(pca).update(fitted_attributes(model), n_features_in_=model.n_features)
    if model.scale is not None or model.weights is not None:
        first, scale = StandardScaler(), 1 / model.feature_factors
        vars(first).update(mean_=pca.mean_, scale_=scale, var_=scale**2, n_features_in_=model.n_features)
        pca.mean_ = np.zeros(model.n_features)
    if model.feature_names:
        first.feature_names_in_ = np.array(model.feature_names, object)
    return pca if first is pca else make_pipeline(first, pca)
