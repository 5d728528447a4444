"""Building a fitted scikit-learn estimator, which needs no streampca."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.tiles import Array

if TYPE_CHECKING:
    from sklearn.decomposition import PCA
    from sklearn.pipeline import Pipeline


def build_estimator(
    attributes: dict[str, Any], whiten: bool, scale: Array | None, feature_names: tuple[str, ...] | None
) -> "PCA | Pipeline":
    """Return a PCA with these fitted attributes, after a scaler that divides by `scale` if there is one."""
    from sklearn.decomposition import PCA
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    n_features = len(attributes["mean_"])
    inputs: dict[str, Any] = {"n_features_in_": n_features}
    if feature_names:
        inputs["feature_names_in_"] = np.array(feature_names, object)

    pca = PCA(attributes["n_components_"], whiten=whiten)
    if scale is None:
        vars(pca).update(attributes | inputs)
        return pca

    scaler = StandardScaler()
    vars(scaler).update(inputs, mean_=attributes["mean_"], scale_=scale, var_=scale**2)
    vars(pca).update(attributes, mean_=np.zeros(n_features), n_features_in_=n_features)
    return make_pipeline(scaler, pca)
