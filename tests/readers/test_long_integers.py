"""Integers that float64 would round stay exact, or are refused."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse
from support import assert_promise, correlated

import streampca
from streampca import InputError

pytestmark = pytest.mark.quick_cases(6)

DATA = correlated(180, 6)


@pytest.mark.parametrize(
    ("dtype", "offset"), [("i8", 17 * 10**17), ("i8", -(2**63) + 10**5), ("u8", 2**64 - 10**5)]
)
@pytest.mark.parametrize("fit", ["dense"], indirect=True)
def test_integers_beyond_float64(fit, small_parts, dtype, offset):
    spread = np.rint(2000 * correlated(150, 5, offset=0)).astype("i8")
    spread[:, 3] = 77
    data = (spread.astype(object) + offset).astype(dtype)
    model = fit(data, 4)
    assert_promise(model, spread)
    exact = np.array(
        [
            [float(int(value) - Fraction(mean)) for value, mean in zip(row, model.mean, strict=True)]
            for row in data
        ]
    )
    assert_allclose(model.transform(data), exact @ model.components.T, atol=1e-6)


@pytest.mark.parametrize("form", ["parquet", "bare parquet", "csv", "frame", "nullable frame", "batches"])
@pytest.mark.parametrize("offset", [17 * 10**17, -(2**55)])
def test_a_column_of_integers_that_float64_would_round_is_refused(form, offset, tmp_path):
    def table(spread=2000):
        frame = pd.DataFrame({"a": DATA[:, 0], "moment": offset + (spread * DATA[:, 1]).astype("i8")})
        frame = frame.assign(b=DATA[:, 2], count=np.arange(180) % 7, mass=1e30)
        if form == "csv":
            frame.to_csv(tmp_path / "table", index=False)
        elif "parquet" in form:
            frame.to_parquet(tmp_path / "table", write_statistics=form == "parquet")
        elif form == "batches":
            return iter([frame[:90], frame[90:]])
        else:
            return frame if form == "frame" else frame.astype({"moment": "Int64"})
        return tmp_path / "table"

    for job in (
        lambda: streampca.fit(table(), 1),
        lambda: streampca.summarize(table()),
        lambda: streampca.update(tmp_path / "state", table(), 1),
    ):
        with pytest.raises(InputError, match=r"column 'moment'.*--columns, --exclude or --id-column"):
            job()
    assert_promise(streampca.fit(table(), 2, id_column="moment", columns="a,b"), DATA[:, [0, 2]])
    model = streampca.fit(table(1e10), 1, exclude="mass")
    assert model.explained_variance[0] == pytest.approx(1e20 * DATA[:, 1].var(ddof=1), rel=1e-6)


def test_other_ways_to_round_long_integers_are_refused(tmp_path):
    values = 17 * 10**17 + (2000 * DATA).astype("i8")
    pd.DataFrame({"v": list(values)}).to_parquet(tmp_path / "lists")
    xr.DataArray(values, name="v").to_netcdf(tmp_path / "filled", encoding={"v": {"_FillValue": -1}})
    for inputs in (tmp_path / "lists", tmp_path / "filled", [values, values.astype("f8")]):
        with pytest.raises(InputError, match=r"feature 0 is near 1\.7e\+18"):
            streampca.fit(inputs, 1)
    pd.DataFrame(values, columns=[*"abcdef"]).to_parquet(tmp_path / "whole")
    assert_promise(streampca.fit(tmp_path / "whole", 2), values - 17 * 10**17)


def test_sparse_integers_beyond_float64_are_refused():
    with pytest.raises(InputError, match="which float64 would round"):
        streampca.fit(sparse.csr_array(17 * 10**17 + np.arange(12).reshape(4, 3)), 1)
