"""A store with absurd or newer metadata gets a quick refusal."""

import json

import pytest
from support import correlated

import streampca
from streampca import InputError

DATA = correlated(40, 4)


@pytest.mark.parametrize("kind", ["model", "codes", "archive", "decoded"])
def test_a_store_from_a_newer_version(kind, tmp_path):
    streampca.encode(streampca.fit(DATA, 2, tmp_path / "model"), DATA, tmp_path / "codes")
    streampca.decode(tmp_path / "codes", tmp_path / "decoded")
    streampca.compress(DATA, tmp_path / "archive", max_error=0.1)
    document = json.loads((path := tmp_path / kind / "zarr.json").read_text())
    document["attributes"]["streampca_format"] = 99
    path.write_text(json.dumps(document))
    for job in (streampca.info, streampca.verify, streampca.open, streampca.load, streampca.fit):
        with pytest.raises(InputError, match=r"version 99.*Upgrade"):
            job(path.parent)


@pytest.mark.parametrize(("kind", "array"), [("model", "components"), ("codes", "scores"), ("summary", "r")])
def test_an_absurd_shape_in_a_store(kind, array, tmp_path):
    streampca.encode(streampca.fit(DATA, 2, tmp_path / "model"), DATA, tmp_path / "codes")
    streampca.summarize(DATA, tmp_path / "summary")
    document = json.loads((path := tmp_path / kind / array / "zarr.json").read_text())
    for rows in (10**18, 10**10):
        path.write_text(json.dumps(document | {"shape": [rows, *document["shape"][1:]]}))
        with pytest.raises(streampca.StreamPCAError, match=kind):
            streampca.verify(tmp_path / kind)
