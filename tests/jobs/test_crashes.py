"""A run dies at each of its writes in turn, and the same call then gives the uninterrupted result."""

import itertools
import logging
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import anndata
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import (
    Crash,
    correlated,
    dying_at,
    files_in,
    flip_bit,
    read,
    read_anywhere,
    write_npy,
    write_zarr,
)

import streampca
from streampca.core import files

pytestmark = [pytest.mark.quick_cases(2), pytest.mark.usefixtures("small_parts")]

DATA = correlated(260, 4)
RUNNING = {"workers": 1, "checkpoint_seconds": 0}
# All of them take many minutes on S3.
S3_STEP = 1 if os.environ.get("STREAMPCA_TEST_EVERY_WRITE") else 11


def contents(store):
    """All that readers can see of a store, once it has passed `verify`."""
    streampca.verify(store)
    facts = streampca.info(store)
    array = read_anywhere(store, facts["array"]).tobytes() if "array" in facts else None
    array = streampca.open(store).compute().tobytes() if facts["kind"] == "archive" else array
    return facts.get("model_id"), array, facts.get("inputs"), facts.get("versions")


def cells(folder, name, rows):
    data = anndata.AnnData(DATA[rows])
    data.obs_names = [f"cell {row}" for row in range(len(DATA))[rows]]
    data.write_h5ad(folder / name)
    return folder / name


@pytest.fixture(
    params=[
        "fit",
        "fit again",
        "encode",
        "decode",
        "first append",
        "append",
        "first update",
        "update",
        "mirrored state",
        "mirrored codes",
        "compress",
    ]
)
def job(request, tmp_path, tune):
    """What is there before, and the call that dies."""
    tune(parts_per_thread=3, longest_scatter_tile=16, archive_chunk_values=150, archive_shard_values=300)
    old, new = cells(tmp_path, "old.h5ad", np.s_[:50]), cells(tmp_path, "new.h5ad", np.s_[50:])
    many, model = write_npy(tmp_path, np.tile(DATA, (4, 1))), streampca.fit(DATA, 1)
    codes = streampca.encode(model, DATA[:70], tmp_path / "codes.zarr").path

    def append(output, inputs=(old, new)):
        streampca.encode(model, inputs, output, append=True, **RUNNING)

    def update(output, inputs=(old, many)):
        streampca.update(output, inputs, 2, key="none", **RUNNING)

    def mirror_state(output):
        streampca.update(output, new, 2, sync=True, **RUNNING)

    def mirror_codes(output):
        streampca.encode(streampca.fit(DATA, 2), new, output, sync=True, keep_model=True, **RUNNING)

    return {
        "mirrored state": (lambda output: update(output, (old, new)), mirror_state),
        "mirrored codes": (append, mirror_codes),
        "fit": (None, lambda output: streampca.fit(many, 2, output, **RUNNING)),
        "fit again": (model.save, lambda output: streampca.fit(many, 2, output, overwrite=True, **RUNNING)),
        "encode": (None, lambda output: streampca.encode(model, [old, new], output, **RUNNING)),
        "decode": (None, lambda output: streampca.decode(codes, output, **RUNNING)),
        "compress": (None, lambda output: streampca.compress([old, new], output, max_error=0.1, **RUNNING)),
        "first append": (None, append),
        "append": (lambda output: append(output, old), append),
        "first update": (None, update),
        "update": (lambda output: update(output, old), update),
    }[request.param]


@pytest.mark.slow
def test_a_crash_at_every_write(job, outputs, request):
    prepare, run = job
    is_disk, before = isinstance(outputs, Path), None
    if prepare:
        prepare(outputs / "expected")
        before = contents(outputs / "expected")
    run(outputs / "expected")
    expected = contents(outputs / "expected")
    for last_write in itertools.count(0, 1 if is_disk else S3_STEP):
        folder = outputs / str(last_write)
        if prepare:
            prepare(folder / "store")
        with suppress(Crash), dying_at(last_write):
            run(folder / "store")
            break
        try:
            assert contents(folder / "store") in (before, expected)
        except streampca.StreamPCAError as error:
            assert any(each in str(error) for each in ("does not exist", "not a finished", "no version yet"))  # noqa: PT017
            # Only replacing a whole store leaves a moment without one.
            assert before is None or request.node.callspec.params["job"] in ("fit again", "mirrored codes")
        run(folder / "store")
        assert contents(folder / "store") == expected, last_write
        assert files_in(folder).keys() == {f"store/{name}" for name in files_in(outputs / "expected")}, (
            last_write
        )
        files.remove(folder)  # moto's listings slow down with every key
    assert last_write > 10


def interrupt(function, *arguments, at=0.6, during="", **options):
    def progress(label, done, total):
        if done >= at * total and during in label:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        function(*arguments, progress=progress, **RUNNING | options)


def skipped(function, *arguments, **options):
    """The share of each pass that a run does not repeat, and its result."""
    firsts = {}
    result = function(
        *arguments,
        progress=lambda label, done, total: firsts.setdefault(label, done / total),
        **RUNNING | options,
    )
    return list(firsts.values()), result


@pytest.fixture
def source(tmp_path):
    return write_npy(tmp_path, correlated(4000, 4))


def test_compression_carries_on_from_its_checkpoints(source, outputs, tune):
    tune(archive_chunk_values=400, archive_shard_values=800)
    interrupt(streampca.compress, source, outputs / "archive", during="Compressing", rmse=0.01)
    shares, resumed = skipped(streampca.compress, source, outputs / "archive", rmse=0.01)
    assert shares[0] == 1
    assert shares[1] > 0.3
    assert resumed.rmse == pytest.approx(streampca.verify(outputs / "archive", against=source).rmse)
    interrupt(streampca.decompress, outputs / "archive", outputs / "restored")
    assert skipped(streampca.decompress, outputs / "archive", outputs / "restored")[0][0] > 0.3
    assert_array_equal(read_anywhere(outputs / "restored", "data"), streampca.open(outputs / "archive"))


def test_each_job_carries_on_from_its_checkpoints(source, outputs):
    model, codes, restored, part = (outputs / name for name in ("model", "codes", "restored", "part"))
    for function, arguments in [
        (streampca.fit, (source, 2, model)),
        (streampca.encode, (model, source, codes)),
        (streampca.decode, (codes, restored)),
        (streampca.summarize, (source, part)),
    ]:
        interrupt(function, *arguments)
        assert skipped(function, *arguments)[0][0] > 0.3
    fitted = streampca.fit(source, 2, workers=1)
    assert streampca.load(model).id == fitted.id
    scores = read_anywhere(codes, "scores")
    np.testing.assert_allclose(scores, fitted.transform(np.load(source)), atol=1e-12)
    np.testing.assert_allclose(read_anywhere(restored, "data"), fitted.inverse_transform(scores), atol=1e-12)
    assert files.names_in(outputs) == ["codes", "model", "part", "restored"]


@pytest.mark.parametrize(("route", "during"), [("krylov", "pass 3"), ("gram", "Projecting")])
def test_finished_passes_are_not_repeated(route, during, tmp_path):
    source = write_zarr(tmp_path, correlated(200, 600), chunks=(10, 30))
    interrupt(streampca.fit, source, 2, tmp_path / "model", solver=route, during=during)
    shares, model = skipped(streampca.fit, source, 2, tmp_path / "model", solver=route)
    assert shares[0] == 1
    assert model.id == streampca.fit(source, 2, solver=route, workers=1).id


def test_other_workers_keep_the_parts_and_the_bits(source, tmp_path):
    interrupt(streampca.fit, source, 2, tmp_path / "model")
    shares, model = skipped(streampca.fit, source, 2, tmp_path / "model", workers=3)
    assert shares[0] > 0.3
    assert model.id == streampca.fit(source, 2, workers=1).id


@pytest.mark.parametrize("change", ["values", "option", "model"])
def test_checkpoints_of_another_job_are_never_used(change, source, tmp_path):
    data, status = np.load(source), source.stat()
    model = streampca.fit(data, 2)
    interrupt(streampca.encode, model, source, tmp_path / "codes")
    interrupt(streampca.fit, source, 2, tmp_path / "model")
    if change == "values":
        np.save(source, data := data[::-1] * 2)
        os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    if change != "model":
        shares, fitted = skipped(streampca.fit, source, 2, tmp_path / "model", standardize=change == "option")
        assert (shares, fitted.id) == (
            [0],
            streampca.fit(data, 2, standardize=change == "option", workers=1).id,
        )
    if change != "option":
        model = streampca.fit(data, 2, whiten=True) if change == "model" else model
        assert skipped(streampca.encode, model, source, tmp_path / "codes")[0] == [0]
        np.testing.assert_allclose(read(tmp_path / "codes", "scores"), model.transform(data), atol=1e-12)


def test_a_damaged_checkpoint_is_done_again(source, tmp_path):
    interrupt(streampca.fit, source, 2, tmp_path / "model")
    for checkpoint in (saved := list(tmp_path.glob(".model*/*/checkpoints/*"))):
        flip_bit(checkpoint, -9)
    assert saved
    assert (
        streampca.fit(source, 2, tmp_path / "model", **RUNNING).id == streampca.fit(source, 2, workers=1).id
    )


@pytest.mark.parametrize("append", [False, True])
def test_chunks_that_vanished_after_their_checkpoint_are_written_again(append, source, tmp_path):
    model, before = streampca.fit(source, 2), DATA[: 50 * append]
    if append:
        streampca.encode(model, before, tmp_path / "codes")
    interrupt(streampca.encode, model, source, tmp_path / "codes", append=append, during="Encoding")
    assert [chunk.unlink() for chunk in list(tmp_path.glob("**/scores/c/??/0"))]
    streampca.encode(model, source, tmp_path / "codes", append=append, **RUNNING)
    expected = model.transform(np.concatenate([before, np.load(source)]))
    np.testing.assert_allclose(read(tmp_path / "codes", "scores"), expected, atol=1e-12)


def test_a_full_disk_keeps_the_progress(source, tmp_path, monkeypatch, caplog):
    model, count, put = streampca.fit(source, 2), itertools.count(), files.put
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING):
        patch.setattr(
            files, "put", lambda place, *data: put(place if next(count) < 70 else Path("/dev/full"), *data)
        )
        with pytest.raises(streampca.WriteError, match="No space left"):
            streampca.encode(model, source, tmp_path / "codes", **RUNNING)
    assert "will carry on" in caplog.text
    assert skipped(streampca.encode, model, source, tmp_path / "codes")[0][0] > 0.3
    streampca.encode(model, source, tmp_path / "whole", workers=1)
    assert_array_equal(read(tmp_path / "codes", "scores"), read(tmp_path / "whole", "scores"))


def test_what_a_checkpoint_or_a_commit_vouches_for_is_flushed_first(source, tmp_path, monkeypatch):
    model, unflushed, vouched = streampca.fit(source, 2), set(), []
    put, flush, move = files.put, files._flush, files.move

    def noting_put(place, *data):
        put(place, *data)
        if "checkpoints" in place.parts and place.name.split(".")[-2:] == ["0", place.name.split(".")[2]]:
            vouched.append(set(unflushed))
        if {"store", "codes", "state"} & set(place.parts):
            unflushed.add(place)

    def noting_move(old, new):
        if new.name in ("codes", "zarr.json"):
            vouched.append(set(unflushed))
        move(old, new)

    monkeypatch.setattr(files, "put", noting_put)
    monkeypatch.setattr(files, "_flush", lambda path: (flush(path), unflushed.discard(path)))
    monkeypatch.setattr(files, "move", noting_move)
    streampca.encode(model, source, tmp_path / "codes", **RUNNING)
    streampca.encode(model, DATA, tmp_path / "codes", append=True)
    streampca.update(tmp_path / "state", source, 2)
    assert len(vouched) >= 6
    assert not any(vouched)


def test_checkpoints_take_bounded_space(source, tmp_path, tune):
    tune(parts_per_thread=30, merged_checkpoints=2)
    most = []
    streampca.fit(
        source,
        2,
        tmp_path / "model",
        **RUNNING,
        progress=lambda *_: most.append(len(list(tmp_path.glob(".model*/*/checkpoints/*")))),
    )
    assert 2 <= max(most) <= 6


@pytest.mark.slow
def test_a_few_real_kills():
    script = Path(__file__).parents[2] / "scripts" / "kill-test"
    done = subprocess.run(
        [sys.executable, script, "--kills", "4", "--rows", "60000"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "4 kills" in done.stdout
