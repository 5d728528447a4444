"""The contract that every reader passes, and each format's own traps."""

import json
import shutil

import dask
import dask.array as da
import h5py
import numpy as np
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    FILES,
    INPUTS,
    OBJECTS,
    assert_promise,
    correlated,
    fitting,
    flip_bit,
    read,
    snapshot,
    write_hdf5,
    write_npy,
    write_npz,
    write_zarr,
)

import streampca
from streampca import InputError
from streampca.readers.zarr import chunks as zarr_chunks

pytestmark = [
    pytest.mark.quick_cases(20),
    pytest.mark.usefixtures("small_parts"),
    pytest.mark.filterwarnings("ignore:Numcodecs codecs"),
]


def round_trip(source, folder, **options):
    model = streampca.fit(source, workers=3, **options)
    streampca.encode(model, source, folder / "codes.zarr", workers=3, var=options.get("var"))
    written = streampca.decode(folder / "codes.zarr", folder / "restored.zarr", workers=3)
    return model, read(written.path, written.array)


@pytest.mark.parametrize("form", INPUTS)
@pytest.mark.parametrize(("dtype", "shape"), [("f4", (200, 7)), ("u1", (101, 4, 5)), (">i2", (50, 3))])
def test_every_form_round_trips(form, dtype, shape, tmp_path):
    data = (np.random.default_rng(0).random(shape := fitting(form, shape)) * 200).astype(dtype)
    model, restored = round_trip(INPUTS[form](tmp_path, data), tmp_path)
    assert_promise(model, data)
    assert model.components.shape[1:] == model.mean.shape == shape[1:]
    assert_allclose(restored, data, atol=1e-3)


@pytest.mark.parametrize("form", FILES | OBJECTS)
@pytest.mark.parametrize(("axis", "shape"), [(1, (6, 150)), (1, (3, 90, 4)), (-1, (3, 4, 90))])
def test_samples_along_another_axis(form, axis, shape, tmp_path):
    data = np.random.default_rng(0).random(fitting(form, shape))
    model, restored = round_trip(INPUTS[form](tmp_path, data), tmp_path, sample_axis=axis)
    assert_promise(model, np.moveaxis(data, axis, 0))
    assert_allclose(restored, data)


@pytest.mark.parametrize("form", INPUTS)
@pytest.mark.parametrize(("axis", "shape"), [(0, (13, 10, 22)), (1, (40, 13, 5))])
def test_every_form_reads_by_columns(form, axis, shape, tmp_path):
    data = np.random.default_rng(0).random(fitting(form, shape))
    source = INPUTS[form](tmp_path, data)
    if form == "glob":
        axis = 0
    assert_promise(streampca.fit(source, 4, solver="gram", sample_axis=axis), np.moveaxis(data, axis, 0))


@pytest.mark.quick_cases(len(INPUTS))
@pytest.mark.parametrize("form", INPUTS)
def test_nan_is_named_by_file_row_and_feature(form, tmp_path):
    data = correlated(120, 6).reshape(120, 2, 3)
    data[77, 1, 2] = np.nan
    data = data.reshape(fitting(form, data.shape))
    place = r"part-7.npy: row 7" if form == "glob" else "data|virtual" if form in FILES else ""
    with pytest.raises(
        InputError, match=rf"({place}).*feature (\(1, 2\)|5|'f5') is missing.*only gap.*mean.*drop-rows"
    ) as caught:
        streampca.fit(INPUTS[form](tmp_path, data), 2)
    assert form == "glob" or "row 77," in str(caught.value)


@pytest.mark.parametrize("form", FILES)
def test_inputs_are_not_changed(form, tmp_path):
    (tmp_path / "in").mkdir()
    source = FILES[form](tmp_path / "in", correlated(40, 4))
    before = snapshot(tmp_path / "in")
    round_trip(source, tmp_path)
    assert snapshot(tmp_path / "in") == before


@pytest.mark.parametrize(
    "form", [form for form in FILES if form != "hdf5 virtual" and not form.startswith("csv")]
)
def test_a_truncated_file_is_named(form, tmp_path):
    source = FILES[form](tmp_path, correlated(400, 8))
    files = [source] if source.is_file() else [path for path in source.rglob("*0*") if path.is_file()]
    victim = max(files, key=lambda path: path.stat().st_size)
    victim.write_bytes(victim.read_bytes()[: victim.stat().st_size // 2])
    with pytest.raises(InputError, match=source.name):
        streampca.fit(source, 2)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_large_npz_members(save, order, tmp_path, tune):
    tune(small_member_bytes=100)
    data = np.asarray(correlated(300, 5), order=order)
    assert_allclose(round_trip(write_npz(tmp_path, data, save), tmp_path)[1], data)
    assert {path.name for path in tmp_path.iterdir()} == {"data.npz", "codes.zarr", "restored.zarr"}


def test_formats_and_dtypes_mix_and_empty_files_are_skipped(tmp_path):
    data = np.random.default_rng(0).integers(0, 100, (300, 5))
    sources = [
        write_npy(tmp_path, np.empty(0), "empty.npy"),
        write_npy(tmp_path, data[:1].astype("u1")),
        write_zarr(tmp_path, data[1:200].astype("f4")),
        np.empty((0, 5)),
        write_hdf5(tmp_path, data[200:299]),
        da.from_array(data[299:]),
    ]
    model, restored = round_trip(sources, tmp_path)
    assert_promise(model, data)
    assert_allclose(restored, data, atol=1e-9)


def test_a_file_given_twice_counts_once(tmp_path, caplog):
    path = write_npy(tmp_path, correlated(50, 3))
    (tmp_path / "link.npy").symlink_to(path)
    assert streampca.fit([path, tmp_path / "*.npy"], 2).n_samples == 50
    assert "more than once" in caplog.text


@pytest.mark.parametrize("chunks", [(7, 6), (130, 4), (1000, 1)])
def test_no_chunk_is_decoded_twice(chunks, tmp_path, monkeypatch):
    sources = [
        write_zarr(tmp_path, correlated(rows, 6), f"{rows}.zarr", chunks=chunks) for rows in (1000, 333)
    ]
    decoded, decode = [], zarr_chunks.Encoding.decode
    monkeypatch.setattr(
        zarr_chunks.Encoding, "decode", lambda self, data: decoded.append(1) or decode(self, data)
    )
    streampca.encode(streampca.fit(sources, 2, workers=4), sources, tmp_path / "codes.zarr", workers=4)
    assert len(decoded) == 2 * sum(zarr.open_array(source).nchunks for source in sources)


def test_a_dask_graph_is_computed_once_and_may_have_empty_chunks():
    data, calls = correlated(900, 4), []

    def load(rows):
        calls.append(len(rows))
        return rows

    pieces = np.split(data, [0, 1, 400, 400, 650, 900])
    array = da.concatenate([da.from_delayed(dask.delayed(load)(rows), rows.shape, float) for rows in pieces])
    array = array.rechunk(((0, 1, 399, 0, 250, 250, 0), 4))
    assert_promise(streampca.fit(array - array.mean(), 3), data)
    assert sum(calls) == 900


@pytest.mark.parametrize("form", ["zarr", "zarr sharded", "hdf5 gzip", "hdf5 lzf"])
def test_absent_chunks_are_the_fill_value_and_are_counted(form, tmp_path, caplog):
    data = correlated(60, 4)
    data[10:30] = 7
    if form.startswith("zarr"):
        shards = (20, 4) if "sharded" in form else None
        source = write_zarr(tmp_path, data, chunks=(10, 4), shards=shards, fill_value=7)
    else:
        with h5py.File(source := tmp_path / "data.h5", "w") as file:
            dataset = file.create_dataset(
                "x", data.shape, "f8", chunks=(10, 4), fillvalue=7, compression=form[5:]
            )
            dataset[:10], dataset[30:] = data[:10], data[30:]
    model = streampca.fit(source, 2)
    assert_promise(model, data)
    assert model.absent_chunks == 2
    assert "2 absent chunks" in caplog.text


def test_a_virtual_data_set_with_a_missing_source(tmp_path):
    source = FILES["hdf5 virtual"](tmp_path, correlated(20, 3))
    (tmp_path / "data.h5").unlink()
    with pytest.raises(InputError, match=r"source data.h5 \(group/x\) is missing"):
        streampca.fit(source, 2)


def test_a_damaged_hdf5_chunk_is_named(tmp_path):
    source = write_hdf5(tmp_path, correlated(60, 4), chunks=(20, 4), compression="gzip")
    with h5py.File(source) as file:
        position = file["group/x"].id.get_chunk_info(1).byte_offset + 50
    flip_bit(source, position)
    with pytest.raises(InputError, match=r"chunk \(1, 0\)"):
        streampca.fit(source, 2)


def test_hdf5_integers_that_numpy_does_not_have(tmp_path):
    data = np.random.default_rng(0).integers(-2000, 2000, (50, 3))
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        h5py.Dataset(h5py.h5d.create(file.id, b"x", twelve_bits, h5py.h5s.create_simple(data.shape)))[...] = (
            data
        )
    assert_promise(streampca.fit(tmp_path / "data.h5"), data)


@pytest.mark.parametrize("container", ["npz", "hdf5", "zarr"])
def test_var_chooses_among_candidates(container, tmp_path):
    arrays, path = {"train": correlated(30, 3), "test": correlated(9, 3)}, tmp_path / f"data.{container}"
    if container == "npz":
        np.savez(path, **arrays)
    elif container == "hdf5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        for name, data in arrays.items():
            zarr.open_group(path).create_array(name, data=data)
    with pytest.raises(InputError, match=r"several arrays.*--var: test \(9, 3\), train \(30, 3\)"):
        streampca.fit(path, 2)
    with pytest.raises(InputError, match=r"no array named 'tain'.*train"):
        streampca.fit(path, 2, var="tain")
    assert_promise(round_trip(path, tmp_path, var="train")[0], arrays["train"])
    assert (tmp_path / "restored.zarr" / "train").is_dir()


@pytest.mark.parametrize("dtype", ["complex128", "<U3", "datetime64[s]", "object"])
def test_other_dtypes_are_refused_by_name(dtype, tmp_path):
    data = np.ones((5, 2), int).astype(dtype)
    for source in (data, write_npy(tmp_path, data)):
        with pytest.raises(InputError) as caught:
            streampca.fit(source, 1)
        assert f"dtype {dtype}" in str(caught.value)


def test_unusable_inputs_name_the_cause(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"\0\1 notes")
    (tmp_path / "empty.npy").touch()
    wide, narrow = (
        write_npy(tmp_path, np.ones((5, 4)), "a.npy"),
        write_npy(tmp_path, np.ones((5, 3)), "b.npy"),
    )
    before = snapshot(tmp_path)
    for source, message in [
        (tmp_path / "typo.zarr", "typo.zarr does not exist"),
        (tmp_path / "*.h5", "matches no file"),
        (tmp_path, "folder, but not a finished Zarr store"),
        (tmp_path / "notes.txt", "unknown format"),
        (tmp_path / "empty.npy", "is empty"),
        (pa.table({"a": ["x", "y"]}), "no column of numbers"),
        ([], "no input"),
        ([wide, narrow], "b.npy has 3 features, but .*a.npy has 4"),
    ]:
        with pytest.raises(InputError, match=message):
            streampca.fit(source, 1)
    assert snapshot(tmp_path) == before


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_from_xarray_is_never_read_raw(zarr_format, tmp_path):
    data = xr.DataArray(correlated(30, 4).T, dims=("station", "time"), name="rain").to_dataset()

    def stored(**encoding):
        shutil.rmtree(tmp_path / "data.zarr", ignore_errors=True)
        data.to_zarr(tmp_path / "data.zarr", zarr_format=zarr_format, encoding={"rain": encoding})
        return tmp_path / "data.zarr"

    round_trip(stored(), tmp_path, sample_axis="time")
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "restored.zarr", consolidated=False), data)
    packed = stored(scale_factor=0.01, dtype="i2", _FillValue=-9999)
    assert_promise(streampca.fit(packed, 2, sample_axis=0), xr.open_zarr(packed)["rain"].values)
    data["rain"][1, 20] = np.nan
    with pytest.raises(InputError, match="row 20, feature 1 is missing"):
        streampca.fit(stored(_FillValue=1e20, dtype="f4"), 2, sample_axis="time")


def test_dimensions_in_another_order_are_refused(tmp_path):
    images = xr.DataArray(correlated(20, 9).reshape(20, 3, 3), dims=("time", "y", "x"))
    turned = images.transpose("time", "x", "y")
    with pytest.raises(InputError, match="same order"):
        streampca.fit([images, turned], 2)
    with pytest.raises(InputError, match=r"along \('x', 'y'\)"):
        streampca.encode(streampca.fit(images, 2), turned, tmp_path / "codes.zarr")


def test_masked_values_are_missing():
    data = np.ma.masked_equal(np.arange(12).reshape(4, 3), 7)
    with pytest.raises(InputError, match="row 2, feature 1 is missing"):
        streampca.fit(data, 1)


def test_nested_lists_are_one_array():
    assert_array_equal(streampca.fit([[1, 2], [3, 6]], 1).mean, [2, 4])


def test_numeric_labels_in_another_order_are_refused(tmp_path):
    data = xr.DataArray(correlated(20, 3), dims=("time", "station"), coords={"station": [10, 20, 30]})
    flipped = data.isel(station=[2, 1, 0])
    streampca.fit(data.to_dataset(name="rain"), 2, tmp_path / "model.zarr")
    model = streampca.load(tmp_path / "model.zarr")
    assert_allclose(model.transform(data), model.transform(data.values))
    for job in (
        lambda: streampca.fit([data, flipped]),
        lambda: model.transform(flipped),
        lambda: streampca.evaluate(model, flipped),
    ):
        with pytest.raises(InputError, match="station labels in another order"):
            job()


def test_transform_knows_declared_fill_values():
    data = correlated(20, 3)
    data[4, 1] = np.nan
    marked = xr.DataArray(np.nan_to_num(data, nan=-9999), attrs={"_FillValue": -9999})
    model = streampca.fit(marked, 2, missing="mean")
    for each in (marked, marked.chunk(7)):
        assert_allclose(model.transform(each), model.transform(data))


@pytest.mark.parametrize("form", ["memory map", "h5py, open for reading"])
def test_an_open_object_is_read_and_not_the_file_that_took_its_name(form, tmp_path):
    data = correlated(50, 3)
    (tmp_path / "other").mkdir()
    opened, _ = OBJECTS[form](tmp_path, data), OBJECTS[form](tmp_path / "other", 10 * data)
    for path in (tmp_path / "other").iterdir():
        path.replace(tmp_path / path.name)
    assert_promise(streampca.fit(opened), data)


def test_an_open_group_with_locking_off(tmp_path):
    data = correlated(50, 3)
    with h5py.File(write_hdf5(tmp_path, data, compression="gzip"), locking=False) as file:
        assert_promise(streampca.fit(file), data)


def test_holes_in_a_virtual_data_set_are_counted(tmp_path):
    layout = h5py.VirtualLayout((60, 3), "f8")
    with h5py.File(tmp_path / "data.h5", "w") as file:
        inner = file.create_dataset("inner", (50, 3), "f8", chunks=(10, 3))
        inner[:30] = correlated(30, 3)
        layout[:50] = h5py.VirtualSource(inner)
        file.create_virtual_dataset("x", layout)
    assert streampca.fit(tmp_path / "data.h5", 2, var="x").absent_chunks == 3


def test_one_array_by_two_routes_counts_once(tmp_path):
    group = FILES["zarr 3 group"](tmp_path, correlated(50, 3))
    assert streampca.fit(iter([group, group / "inner/x"]), 2).n_samples == 50


@pytest.mark.parametrize(
    "change",
    [
        {"attributes": None},
        {"codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, "crc32c"]},
        {"chunk_key_encoding": {"name": "default", "configuration": None}},
        {"chunk_key_encoding": {"name": "default"}},
        {"extension": {"name": "unknown", "must_understand": True}},
        {"fill_value": "NaN"},
    ],
)
def test_unusual_zarr_metadata_is_read_or_refused_as_zarr_does(change, tmp_path):
    data, path = correlated(20, 4), tmp_path / "data.zarr"
    zarr.create_array(path, data=data, chunks=(7, 4), compressors=zarr.codecs.Crc32cCodec())
    (path / "zarr.json").write_text(json.dumps(json.loads((path / "zarr.json").read_text()) | change))
    try:
        expected = zarr.open_array(path, mode="r")[...]
    except Exception:
        with pytest.raises(streampca.InputError):
            streampca.fit(path, 2)
    else:
        assert_promise(streampca.fit(path, 2), expected)
