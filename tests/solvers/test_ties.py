"""Variances that are nearly equal."""

import numpy as np
import pytest
from scipy import sparse

import streampca


@pytest.mark.parametrize(("n_features", "lead"), [(20_000, 1e-5), (5000, 3e-6)])
def test_a_slightly_larger_variance_above_many_equal_ones(n_features, lead):
    variances = np.ones(n_features)
    variances[[17, 4000]] += lead
    half = sparse.diags_array(np.sqrt(variances * n_features))
    model = streampca.fit(sparse.vstack([half, -half], format="csr"), 1, ddof=0, solver="krylov")
    assert model.explained_variance[0] == pytest.approx(1 + lead, rel=1e-6)
