"""Inputs on which an error bound would not mean what the user expects."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from support import correlated

import streampca
from streampca import InputError

DATA = correlated(180, 6)


@pytest.mark.parametrize("fill", [1e20, -9999, 0])
@pytest.mark.parametrize("land", [np.s_[:, :20], np.s_[777, 5]])
def test_a_share_of_a_range_that_a_fill_value_widens_is_refused(fill, land, small_parts, tmp_path):
    sea = np.random.default_rng(0).uniform(275, 295, (2000, 60)).astype("f4")
    sea[land] = fill
    with pytest.raises(InputError) as error:
        streampca.compress(sea, tmp_path / "archive", max_error="0.1%")
    assert f"--fill-value {fill:g}." in str(error.value)
    assert streampca.compress(sea, tmp_path / "archive", max_error=0.02).max_error <= 0.02


@pytest.mark.parametrize("option", ["max_error", "rmse"])
def test_a_share_holds_for_each_column_of_a_table(option, small_parts, tmp_path):
    values = correlated(500, 4) * [1, 5, 1e6, 0]
    values[7, 0] = np.nan
    streampca.compress(pd.DataFrame(values, columns=[*"abcd"]), tmp_path / "archive", **{option: "0.1%"})
    errors = np.abs(streampca.open(tmp_path / "archive").compute() - values)[:, :3]
    ranges = (np.nanmax(values, axis=0) - np.nanmin(values, axis=0))[:3]
    assert (np.nanmax(errors, axis=0) <= (0.001 if option == "max_error" else 0.004) * ranges).all()


def test_integers_that_would_be_rounded_before_compressing_are_refused(tmp_path):
    nanoseconds = 17 * 10**17 + 7 * np.arange(1000)
    pd.DataFrame({"moment": nanoseconds, "value": np.sin(np.arange(1000))}).to_parquet(
        tmp_path / "table.parquet"
    )
    filled = xr.DataArray(nanoseconds.reshape(100, 10), name="moment")
    filled.to_netcdf(tmp_path / "filled.nc", encoding={"moment": {"_FillValue": -1}})
    for source in ("table.parquet", "filled.nc"):
        with pytest.raises(InputError, match="would round 64-bit integers"):
            streampca.compress(tmp_path / source, tmp_path / "archive", max_error=0)
    streampca.compress(filled.values, tmp_path / "archive", max_error=0)
    assert_array_equal(streampca.open(tmp_path / "archive"), filled.values)


def test_only_an_exact_archive_may_be_compressed_again(tmp_path):
    for name, bound in (("lossy", 0.1), ("exact", 0)):
        streampca.compress(DATA[:100], tmp_path / name, max_error=bound)
    with pytest.raises(InputError, match="its errors would add"):
        streampca.compress([tmp_path / "lossy", DATA[100:]], tmp_path / "both", max_error=0.1)
    streampca.compress([tmp_path / "exact", DATA[100:]], tmp_path / "both", max_error=0.1)
    assert streampca.verify(tmp_path / "both", against=DATA).max_error <= 0.1
