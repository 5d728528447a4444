"""Stores that other runs and other programs use at the same time."""

import fcntl
import json
import os

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from support import assert_promise, correlated, once, read, write_npy

import streampca
from streampca import BusyError, InputError
from streampca.core import files
from streampca.jobs import verify
from streampca.scheduled import versions
from streampca.stores import locks

DATA = correlated(180, 6)


@pytest.mark.parametrize("kind", ["codes", "archive"])
def test_a_store_that_was_replaced_after_it_was_opened_is_an_error(kind, outputs):
    def write(rows):
        if kind == "codes":
            streampca.encode(streampca.fit(rows, 2), rows, outputs / "store", overwrite=True)
        else:
            streampca.compress(rows, outputs / "store", max_error=0.01, overwrite=True)

    write(DATA)
    lazy = streampca.open(outputs / "store")
    write(3 * DATA)
    with pytest.raises(InputError, match="was replaced or removed after it was opened"):
        lazy.compute()


def test_codes_may_grow_while_they_are_decoded_but_not_be_replaced(tmp_path):
    model, codes = streampca.fit(DATA), tmp_path / "codes"
    streampca.encode(model, DATA[:100], codes, append=True)
    lazy = streampca.open(codes)
    append = once(lambda: streampca.encode(model, DATA[100:], codes, append=True))
    streampca.decode(codes, tmp_path / "restored", progress=append)
    assert_allclose(read(tmp_path / "restored", "data"), DATA[:100])
    assert_allclose(lazy.compute(), DATA[:100])
    replace = once(lambda: streampca.encode(model, 2 * DATA, codes, overwrite=True))
    with pytest.raises(InputError, match="was replaced"):
        streampca.decode(codes, tmp_path / "blend", progress=replace)


def test_two_updates_on_nodes_that_do_not_share_flocks(monkeypatch, tmp_path):
    state = tmp_path / "state"
    streampca.update(state, DATA[:60], 2)
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)

    def on_another_node():
        monkeypatch.setattr(locks, "_node", lambda: "another node")
        with pytest.raises(BusyError):
            streampca.update(state, DATA[120:], 2)

    streampca.update(state, DATA[60:120], 2, progress=once(on_another_node))
    streampca.update(state, DATA[120:], 2)
    assert_promise(streampca.load(state), DATA)


def test_two_appends_on_nodes_that_do_not_share_flocks(monkeypatch, tmp_path):
    model, codes = streampca.fit(DATA, 2), tmp_path / "codes"
    streampca.encode(model, DATA[:60], codes, append=True)
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)

    def on_another_node():
        monkeypatch.setattr(locks, "_node", lambda: "another node")
        with pytest.raises(BusyError):
            streampca.encode(model, DATA[120:], codes, append=True)

    streampca.encode(model, DATA[60:120], codes, append=True, progress=once(on_another_node))
    streampca.encode(model, DATA[120:], codes, append=True)
    assert_allclose(read(codes, "scores"), model.transform(DATA))


@pytest.mark.parametrize("moment", ["prepare_version", "publish_version"])
def test_a_version_is_not_replaced_even_where_no_lock_holds(moment, outputs, monkeypatch):
    """The other run works on a copy, and its version appears just before this step."""
    for state in (outputs / "state", outputs / "copy"):
        streampca.update(state, DATA[:60], 2)
    other = streampca.update(outputs / "copy", DATA[120:], 2)
    step = getattr(versions, moment)

    def overtaken(*arguments):
        for name, *_ in files.survey(outputs / "copy"):
            target = outputs / "state" / name
            if name.startswith("versions/2/") or not target.exists():
                files.make_folder(target.parent, parents=True)
                files.put(target, (outputs / "copy" / name).read_bytes())
        return step(*arguments)

    monkeypatch.setattr(versions, moment, overtaken)
    with pytest.raises(BusyError, match="Another run has added a version"):
        streampca.update(outputs / "state", DATA[60:120], 2)
    assert streampca.verify(outputs / "state").model_id == other.model_id


@pytest.mark.parametrize("number", [524, 22])
def test_any_failure_of_flock_leaves_a_lease(number, monkeypatch, tmp_path):
    def fail(*_):
        raise OSError(number, "no locks")

    def second_run():
        with pytest.raises(BusyError):
            streampca.fit(DATA, 2, tmp_path / "model")

    monkeypatch.setattr(fcntl, "flock", fail)
    streampca.fit(DATA, 2, tmp_path / "model", progress=once(second_run))
    assert os.listdir(tmp_path) == ["model"]


def test_a_run_that_died_in_another_container_holds_nothing(tmp_path):
    (workshop := tmp_path / ".model.streampca-partial").mkdir()
    (workshop / "lock.1").write_text(json.dumps(["token", "another container", 1, locks._node()]))
    assert_promise(streampca.fit(DATA, 2, tmp_path / "model"), DATA)


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Object at")
@pytest.mark.parametrize("kind", ["codes", "state"])
def test_a_users_attributes_and_consolidated_metadata_survive(kind, tmp_path):
    store, model = tmp_path / "store", streampca.fit(DATA, 2)

    def take_in(rows, name):
        write_npy(tmp_path, rows, name)
        if kind == "codes":
            streampca.encode(model, tmp_path / "*.npy", store, append=True)
        else:
            streampca.update(store, tmp_path / "*.npy", 2)

    take_in(DATA[:60], "0.npy")
    zarr.open_group(store).attrs["owner"] = "analytics"
    zarr.consolidate_metadata(store)
    take_in(DATA[60:], "1.npy")
    take_in(DATA[60:], "1.npy")  # which only touches it
    group = zarr.open_consolidated(store, mode="r")
    assert group.attrs["owner"] == "analytics"
    if kind == "codes":
        assert_allclose(group["scores"][...], model.transform(DATA))
        assert xr.open_zarr(store, consolidated=True)["scores"].shape == (180, 2)
    else:
        assert_allclose(group["versions/2/components"][...], model.components, atol=1e-9)
        streampca.prune(store, 1)
        assert list(zarr.open_consolidated(store, mode="r")["versions"]) == ["2"]


@pytest.mark.parametrize("keep", [1, 3])
def test_verify_passes_while_a_state_is_updated_and_pruned(keep, monkeypatch, tmp_path):
    state, inputs = tmp_path / "state", np.split(DATA, 4)
    for rows in inputs[:3]:
        streampca.update(state, rows, 2)
    meanwhile = once(lambda: (streampca.update(state, inputs[3], 2), streampca.prune(state, keep)))
    monkeypatch.setattr(verify, "load", lambda path: (meanwhile(), streampca.load(path))[1])
    assert streampca.verify(state).rows == (180 if keep == 1 else 135)
