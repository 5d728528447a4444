import json
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_promise, correlated, flip_bit, format_2_cube, read, snapshot, write_npy, write_zarr

import streampca
from streampca import InputError
from streampca.stores.arrays import OutputArray, RowWriter
from streampca.stores.publishing import publish

pytestmark = pytest.mark.usefixtures("small_parts")

DATA = correlated(300, 6).reshape(300, 2, 3)


@pytest.fixture
def model(tmp_path):
    return streampca.fit(DATA, 3, tmp_path / "model.zarr", standardize=True)


@pytest.fixture
def codes(model, tmp_path):
    return streampca.encode(model, DATA, tmp_path / "codes.zarr").path


def test_stores_open_in_zarr_and_xarray(model, codes, tmp_path):
    streampca.decode(codes, tmp_path / "restored.zarr")
    for path, group in ((tmp_path / "model.zarr", None), (codes, "model")):
        dataset = xr.open_zarr(path, group=group, consolidated=False)
        assert dataset["components"].dims == ("component", "feature_0", "feature_1")
        for name in (
            "components",
            "mean",
            "scale",
            "explained_variance",
            "explained_variance_ratio",
            "singular_values",
        ):
            assert_array_equal(dataset[name], getattr(model, name))
    scores = xr.open_zarr(codes, consolidated=False)["scores"]
    assert_allclose(scores, model.transform(DATA))
    restored = xr.open_zarr(tmp_path / "restored.zarr", consolidated=False)["data"]
    assert_allclose(restored, model.inverse_transform(scores.values))
    assert zarr.open_group(codes, mode="r").metadata.zarr_format == 3


def test_a_saved_model_is_whole_and_needs_no_training_data(tmp_path):
    source = write_zarr(tmp_path, DATA, dimension_names=["time", "y", "x"])
    model = streampca.fit(source, 0.9, whiten=True, missing="mean")
    shutil.rmtree(source)
    model.save(tmp_path / "new" / "model.zarr")
    loaded = streampca.load(tmp_path / "new" / "model.zarr")
    assert (loaded.id, loaded.layout) == (model.id, model.layout)
    assert_array_equal(loaded.transform(DATA), model.transform(DATA))


@given(n_rows=st.integers(1, 200), cuts=st.sets(st.integers(1, 199), max_size=12), axis=st.integers(0, 2))
def test_every_row_is_written_however_parts_cut_the_chunks(n_rows, cuts, axis):
    rows, edges = DATA[:n_rows].reshape(n_rows, 6), sorted({0, n_rows} | {cut % n_rows for cut in cuts})
    with tempfile.TemporaryDirectory() as folder:
        target = OutputArray.of(Path(folder, "x"), n_rows, (2, 3), rows.dtype, ("a", "b", "c"), axis)
        target.create()

        def write(edges):
            if len(edges) > 2:
                return target.join(write(edges[: len(edges) // 2 + 1]), write(edges[len(edges) // 2 :]))
            writer = RowWriter(target)
            for start in range(*edges, 5):
                writer.write(start, rows[start : min(start + 5, edges[1])])
            return writer.finish()

        assert not write(edges).pieces
        target.finish()
        assert_array_equal(read(folder, "x"), np.moveaxis(DATA[:n_rows], 0, axis))


def test_output_chunks_larger_than_parts_with_many_workers(model, tmp_path, tune):
    tune(store_chunk_bytes=3000)
    streampca.encode(model, write_zarr(tmp_path, DATA, chunks=(7, 2, 3)), tmp_path / "codes.zarr", workers=16)
    assert_allclose(read(tmp_path / "codes.zarr", "scores"), model.transform(DATA))


@pytest.mark.parametrize("damage", [Path.unlink, flip_bit, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("chunk", ["scores/c/3/0", "model/components/c/0/0/0"])
def test_a_lost_or_damaged_chunk_is_named(codes, tmp_path, damage, chunk):
    damage(codes / chunk)
    with pytest.raises(InputError, match=f"chunk {chunk[chunk.index('c/') :]}"):
        streampca.decode(codes, tmp_path / "restored.zarr")
    assert {path.name for path in tmp_path.iterdir()} == {"model.zarr", "codes.zarr"}


@pytest.mark.parametrize("damage", [Path.unlink, partial(flip_bit, position=-2)])
def test_verify_notices_damage_to_any_file(damage, tmp_path):
    data = xr.DataArray(
        DATA.reshape(300, 6)[:40], {"cell": [f"c{at}" for at in range(40)], "gene": list("abcdef")}
    )
    streampca.update(tmp_path / "state", data, 2)
    streampca.encode(tmp_path / "state", data, tmp_path / "codes")
    streampca.decode(tmp_path / "codes", tmp_path / "restored")
    streampca.summarize(data, tmp_path / "summary")
    for store in list(tmp_path.iterdir()):
        assert streampca.verify(store).rows == 40
        for file in [path for path in store.rglob("*") if path.is_file() and path.parent != store]:
            if file.name != "written-by-streampca":
                saved = file.read_bytes()
                damage(file)
                with pytest.raises(streampca.CheckError, match=store.name):
                    streampca.verify(store)
                file.write_bytes(saved)


def test_codes_as_an_input_are_checked_too(codes):
    assert streampca.fit(codes, 2).n_features == 3
    (codes / "scores/c/1/0").unlink()
    for source in (codes, codes / "scores", zarr.open_group(codes, mode="r")["scores"]):
        with pytest.raises(InputError, match="chunk c/1/0 is missing"):
            streampca.fit(source, 2)


@pytest.mark.parametrize(
    ("document", "old", "new", "message"),
    [
        ("zarr.json", '"streampca_format":3', '"streampca_format":4', "version 4.*Upgrade"),
        ("model/zarr.json", '"whiten":false', '"whiten":true', "changed after"),
        ("scores/zarr.json", "300", "200", "changed after"),
        ("zarr.json", "{", "", "zarr.json can't be read"),
    ],
)
def test_changed_metadata(codes, tmp_path, document, old, new, message):
    (codes / document).write_text((codes / document).read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        streampca.decode(codes, tmp_path / "restored.zarr")


def test_format_1_still_opens(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "data" / "format-1.zip", tmp_path)
    data = np.arange(24.0).reshape(2, 6, 2) ** 1.5  # fitted along axis 1, with every option on
    model = streampca.load(tmp_path / "model.zarr")
    assert_allclose(model.transform(data), read(tmp_path / "codes.zarr", "scores"), atol=1e-7)
    streampca.decode(tmp_path / "codes.zarr", tmp_path / "restored.zarr", overwrite=True)
    assert_allclose(read(tmp_path / "restored.zarr", "data"), data, atol=1e-9)
    assert streampca.verify(tmp_path / "codes.zarr").rows == 6
    with pytest.raises(InputError, match="Encode it again"):
        streampca.encode(model, data, tmp_path / "codes.zarr", append=True)


def test_format_2_still_opens_and_grows(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "data" / "format-2.zip", tmp_path)
    labels = {"cell": [f"c{at}" for at in range(60)], "gene": list("abc")}
    data = xr.DataArray((np.arange(180.0).reshape(60, 3) ** 2 % 97) / 8, labels)  # the stores hold 40 rows
    for store in ("model", "codes", "restored", "summary", "state"):
        assert streampca.verify(tmp_path / store).rows == 40
    model = streampca.load(tmp_path / "model")
    assert (model.feature_names, len(model.residuals)) == (("a", "b", "c"), 3)
    assert streampca.encode(model, data, tmp_path / "codes", append=True).rows == 20
    streampca.decode(tmp_path / "codes", tmp_path / "restored", overwrite=True)
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "restored", consolidated=False)["data"], data)
    assert streampca.update(tmp_path / "state", data, 3).rows == 20
    for whole in (
        streampca.load(tmp_path / "state"),
        streampca.merge([tmp_path / "summary", streampca.summarize(data[40:])]),
    ):
        assert_promise(whole, data)


def test_format_2_keeps_its_archives_masks_and_networks(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "data" / "format-2.zip", tmp_path)
    cube = format_2_cube()
    for name, data in (("archive", cube), ("rmse archive", cube), ("exact archive", cube[:2])):
        streampca.verify(tmp_path / name, against=data)
        xr.testing.assert_allclose(
            xr.open_dataset(tmp_path / name, engine="streampca")["sst"], data, atol=0.5
        )
    cube = cube[:, 2:8, 3:9]
    expected = streampca.fit(cube, 2, weights="coslat", sample_weights=np.arange(30) % 3 + 1).transform(cube)
    for model in (
        streampca.load(tmp_path / "sea model"),
        streampca.merge(tmp_path / "sea summary", 2, weights="coslat"),
    ):
        assert_allclose(model.transform(cube), expected, atol=1e-6)
    error = streampca.evaluate(
        tmp_path / "network", (np.arange(120.0).reshape(40, 3) ** 2 % 97) / 8
    ).mean_squared_error
    assert error == pytest.approx(4.76053, rel=1e-5)


def test_the_wrong_kind_of_store(model, tmp_path):
    with pytest.raises(InputError, match=r"holds a model\. Pass codes"):
        streampca.decode(tmp_path / "model.zarr", tmp_path / "restored.zarr")
    with pytest.raises(InputError, match="not a finished store that streampca wrote"):
        streampca.load(write_zarr(tmp_path, DATA))


def test_overwrite_is_needed_and_enough(model, tmp_path):
    with pytest.raises(FileExistsError, match="--overwrite"):
        streampca.fit(DATA, 2, tmp_path / "model.zarr")
    assert streampca.load(tmp_path / "model.zarr").id == model.id
    streampca.fit(DATA, 2, tmp_path / "model.zarr", overwrite=True)
    assert streampca.load(tmp_path / "model.zarr").n_components == 2
    assert os.listdir(tmp_path) == ["model.zarr"]


@pytest.mark.parametrize("output", ["folder", "folder/notes.txt", "data.zarr", "model.zarr", "codes.zarr"])
def test_overwrite_spares_what_others_wrote(model, codes, tmp_path, output):
    (tmp_path / "folder").mkdir()
    for folder in ("folder", "model.zarr", "codes.zarr/model"):
        (tmp_path / folder / "notes.txt").write_text("precious")
    write_zarr(tmp_path, DATA)
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError):
        model.save(tmp_path / output, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("codes.zarr", "codes.zarr"),
        ("codes.zarr", "codes.zarr/inner"),
        ("codes.zarr/scores", "codes.zarr"),
        ("codes.zarr", "."),
        ("codes.zarr", "link"),
        ("link", "codes.zarr"),
        ("link/scores", "codes.zarr"),
        ("codes.zarr", "link/inner"),
        ("codes.zarr", "other/../codes.zarr"),
    ],
)
def test_the_output_may_not_touch_an_input(codes, tmp_path, source, output):
    (tmp_path / "link").symlink_to(codes)
    before = snapshot(tmp_path)
    for given_as in (tmp_path / source, zarr.open(tmp_path / source, mode="r")):
        with pytest.raises(InputError, match="the input"):
            streampca.fit(given_as, 2, tmp_path / output, overwrite=True)
    assert snapshot(tmp_path) == before


def test_the_output_may_not_be_the_model_or_the_codes(codes, tmp_path):
    with pytest.raises(InputError, match="the input"):
        streampca.encode(tmp_path / "model.zarr", DATA, tmp_path / "model.zarr", overwrite=True)
    with pytest.raises(InputError, match="the input"):
        streampca.decode(codes, codes, overwrite=True)


def test_a_failed_run_leaves_the_earlier_output(model, codes, tmp_path):
    bad = DATA.copy()
    bad[-1, 0] = np.nan
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="row 299"):
        streampca.encode(model, bad, codes, overwrite=True)
    assert snapshot(tmp_path) == before


def test_an_unfinished_store_is_invisible(model, tmp_path):
    seen = []

    def look(label, done, total):
        seen.append(done)
        assert not (tmp_path / "codes.zarr").exists()
        assert not list(tmp_path.glob(".codes*/**/zarr.json"))

    streampca.encode(model, DATA, tmp_path / "codes.zarr", progress=look, workers=1)
    assert len(seen) > 3
    assert seen[-1] == 300


def test_a_second_run_on_one_output_is_turned_away(model, tmp_path):
    with publish(tmp_path / "other.zarr", overwrite=False) as draft:
        with pytest.raises(streampca.BusyError):
            model.save(tmp_path / "other.zarr")
        assert draft.store.is_dir()


def test_a_store_that_version_0_1_had_moved_aside_comes_back(model, tmp_path):
    (tmp_path / ".model.zarr.streampca-partial").mkdir()
    (tmp_path / "model.zarr").rename(tmp_path / ".model.zarr.streampca-partial" / "previous")
    with pytest.raises(FileExistsError):
        streampca.fit(DATA, 1, tmp_path / "model.zarr")
    assert streampca.load(tmp_path / "model.zarr").id == model.id


@pytest.mark.parametrize("name", ["../outside", "..", "zarr.json"])
def test_an_inputs_name_is_never_a_path(model, tmp_path, name):
    streampca.encode(model, xr.DataArray(DATA, name=name), tmp_path / "codes.zarr")
    assert streampca.decode(tmp_path / "codes.zarr", tmp_path / "restored.zarr").array == "data"


def test_codes_record_which_rows_came_from_where(model, tmp_path):
    paths = [write_npy(tmp_path, DATA[:rows], f"{rows}.npy") for rows in (9, 10)]
    streampca.encode(model, tmp_path / "*.npy", tmp_path / "codes.zarr")
    facts = json.loads(json.dumps(streampca.info(tmp_path / "codes.zarr")))
    assert facts["inputs"] == [{"input": str(paths[0]), "rows": 9}, {"input": str(paths[1]), "rows": 10}]
    assert (facts["shape"], facts["model"]["model_id"]) == ([19, 3], model.id)


@pytest.mark.parametrize(
    "lazily",
    [
        lambda path: da.from_zarr(path, component="scores") + 1,
        lambda path: xr.open_zarr(path, consolidated=False)["scores"] + 1,
        lambda path: xr.open_zarr(path, consolidated=False, chunks=None)["scores"][:50],
    ],
)
def test_the_store_behind_a_lazy_array_is_an_input_too(codes, lazily):
    with pytest.raises(InputError, match="the input"):
        streampca.fit(lazily(codes), 2, codes, overwrite=True)


def test_a_users_copy_with_the_same_attributes_is_their_own(codes, tmp_path):
    copy = xr.open_zarr(codes, consolidated=False).load()
    copy["scores"][:100] = np.nan  # zarr leaves these chunks out
    copy.to_zarr(tmp_path / "mine.zarr", consolidated=False)
    assert streampca.fit(tmp_path / "mine.zarr", 2, missing="drop-rows").n_samples == 200
    with pytest.raises(FileExistsError, match="did not write"):
        streampca.fit(DATA, 2, tmp_path / "mine.zarr", overwrite=True)


def test_a_glob_never_takes_the_model_for_data(model, tmp_path):
    write_zarr(tmp_path, DATA)
    with pytest.raises(InputError, match="is a model, not data"):
        streampca.evaluate(model, tmp_path / "*.zarr")
