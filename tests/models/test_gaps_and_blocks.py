"""A model transforms data with gaps, and lazy data that come in blocks of columns."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from support import correlated, read

import streampca
from streampca import InputError

DATA = correlated(180, 6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, da.from_array])
def test_a_model_remembers_its_fill_values(form, tmp_path):
    marked, blank = DATA.copy(), DATA.copy()
    marked[[5, 90], [1, 4]] = -9999, 1e20
    blank[[5, 90], [1, 4]] = np.nan
    streampca.fit(marked, 2, tmp_path / "model", missing="mean", fill_value=[-9999, 1e20])
    expected = streampca.fit(blank, 2, missing="mean").transform(blank)
    streampca.encode(tmp_path / "model", form(marked), tmp_path / "codes")
    assert_allclose(read(tmp_path / "codes", "scores"), expected, atol=1e-10)
    assert_allclose(streampca.load(tmp_path / "model").transform(form(marked)), expected, atol=1e-10)


@pytest.mark.parametrize(("shape", "block"), [((400,), (20,)), ((20, 20), (4, 5))])
def test_a_lazy_transform_does_not_join_column_blocks(shape, block):
    model = streampca.fit(correlated(500, 400).reshape(500, *shape), 3)
    data = da.random.default_rng(0).standard_normal((20_000, *shape), chunks=(-1, *block))
    tracemalloc.start()
    scores = model.transform(data).compute(scheduler="sync")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 3
    assert_allclose(scores, model.transform(data.compute()), atol=1e-10)


@pytest.mark.parametrize("missing", ["error", "mean", "drop-rows"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_column_blocks_treat_gaps_as_whole_rows_do(missing, dtype):
    data = correlated(40, 12).astype(dtype).reshape(40, 3, 4)
    data[:, 0, :2] = data[9] = np.nan
    model = streampca.fit(data, 3, missing=missing)
    if missing != "error":
        data[20, 2, 1] = np.nan
    scores = model.transform(da.from_array(data, (15, 1, 2))).compute()
    assert scores.dtype == dtype
    assert_allclose(scores, model.transform(data), atol=1e-5)
    data[33, 1, 3] = np.nan if missing == "error" else np.inf
    with pytest.raises(InputError, match=r"row 33 is (missing|infinite)"):
        model.transform(da.from_array(data, (15, 1, 2))).compute()
