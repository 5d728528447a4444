"""An output is a Zarr folder, and its name must not say otherwise."""

import os

import pytest
from support import correlated

import streampca
from streampca import InputError

DATA = correlated(180, 6)


@pytest.mark.parametrize("name", ["scores.parquet", "scores.CSV", "scores.nc", "scores.zarr.zip"])
@pytest.mark.parametrize("append", [False, True])
def test_an_output_named_like_another_format_is_refused(name, append, tmp_path):
    with pytest.raises(InputError, match=r"only Zarr folders\. Name it scores\.zarr\."):
        streampca.encode(streampca.fit(DATA, 2), DATA, tmp_path / name, append=append)
    assert not os.listdir(tmp_path)


def test_a_store_with_such_a_name_can_still_grow(tmp_path):
    model = streampca.fit(DATA, 2)
    streampca.encode(model, DATA[:60], tmp_path / "codes").path.rename(tmp_path / "codes.csv")
    assert streampca.encode(model, DATA[60:], tmp_path / "codes.csv", append=True).rows == 120
