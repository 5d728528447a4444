"""What a listing on S3 costs, and what it may vouch for."""

import io

import numpy as np
import pandas as pd
import pytest
from aiobotocore.endpoint import AioEndpoint
from support import correlated, upload, write_zarr

import streampca
from streampca.core import files
from streampca.readers.listing import list_inputs
from streampca.readers.stamps import Watch, stamps_of_items

pytestmark = pytest.mark.slow


def put_day(lake, day, seed=None):
    rows = correlated(20, 4, seed=day if seed is None else seed)
    buffer = io.BytesIO()
    pd.DataFrame(rows, columns=list("abcd")).to_parquet(buffer)
    files.put(lake / f"day={day}/part.parquet", buffer.getvalue())


@pytest.fixture
def requests(monkeypatch):
    """The URLs of all requests that are sent from here on."""
    sent = []
    send = AioEndpoint._send

    def counted(self, request):
        sent.append(request.url)
        return send(self, request)

    monkeypatch.setattr(AioEndpoint, "_send", counted)
    return sent


def test_a_night_with_nothing_new_costs_no_request_for_each_file(bucket, requests):
    lake = bucket / "lake"
    model = streampca.fit(pd.DataFrame(correlated(20, 4), columns=list("abcd")), 2)
    steps = [
        lambda inputs: streampca.update(bucket / "state", inputs, 2),
        lambda inputs: streampca.update(bucket / "state", inputs, 2, sync=True),
        lambda inputs: streampca.encode(model, inputs, bucket / "codes", append=True),
        lambda inputs: streampca.encode(model, inputs, bucket / "codes", sync=True),
    ]
    forms = [str(lake), f"{lake}/*/*.parquet", f"{lake}/**/*.parquet", f"{lake}/day=*"]

    def costs_with(days):
        for day in days:
            put_day(lake, day)
        assert steps[0](str(lake)).rows == steps[2](str(lake)).rows == 20 * len(days)
        costs = []
        for step, form in zip(steps, forms, strict=True):
            requests.clear()
            assert step(form).rows == 0
            # A lock is renewed by the clock, so the number of those requests varies.
            costs.append(sum("streampca-partial" not in url for url in requests))
        return costs

    few = costs_with(range(2))
    assert min(few) > 0
    assert costs_with(range(2, 7)) == few

    put_day(lake, 3, seed=99)
    assert steps[1](forms[1]).taken == [str(lake / "day=3/part.parquet")]


@pytest.mark.parametrize(
    "pattern", ["*.npy", "*", "*/*.npy", "a*/*", "a[12]/?.npy", "*/*/*", "**/*.npy", "*/.*", "b/*", "*/no*"]
)
def test_a_glob_finds_what_it_would_on_disk_with_the_stamps_of_single_files(
    pattern, bucket, tmp_path, requests
):
    names = ["0.npy", "1.npy", "a1/0.npy", "a1/.h.npy", "a2/1.npy", "a2/deep/2.npy", "a10/0.npy", ".h/0.npy"]
    for name in [*names, "b/t/0.parquet", "b/t/_SUCCESS", "b/u/0.parquet", "b/3.npy"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"the file {name}")
        files.put(bucket / name, (tmp_path / name).read_bytes())
    for marker in ("", "a1/", "b/t/"):  # as the consoles make for folders
        bucket.system.call_s3("put_object", Bucket="bucket", Key=f"{bucket.name}/{marker}")
    if pattern == "*/no*":
        with pytest.raises(streampca.InputError, match="matches no file"):
            list_inputs(f"{bucket}/{pattern}")
        return

    found = list_inputs(f"{bucket}/{pattern}")
    on_disk = list_inputs(f"{tmp_path}/{pattern}")
    assert found == [bucket / str(path.relative_to(tmp_path)) for path in on_disk]
    stamps = [files.stamp([path]) for path in found]
    requests.clear()
    assert stamps_of_items(found, stamps) == stamps
    assert not requests


def test_the_chunks_of_zarr_stores_are_not_listed(bucket, tmp_path):
    store = write_zarr(tmp_path, correlated(20, 4))
    stores = [upload(store, bucket / folder) for folder in "ab"]
    for pattern, expected in ((f"{bucket}/*/*", stores), (f"{bucket}/a/*", stores[:1])):
        assert [(path, path.listed) for path in list_inputs(pattern)] == [(each, None) for each in expected]


def test_only_vouching_trusts_a_listing(bucket):
    put_day(bucket, 0)
    [listed] = list_inputs(str(bucket))
    watch = Watch.of_paths([listed])
    put_day(bucket, 0, seed=1)
    with pytest.raises(streampca.InputError, match="changed while it was read"):
        watch.check_unchanged()
    now = [files.stamp([listed])]
    assert now != watch.stamps
    assert stamps_of_items([listed], now) == now
    assert stamps_of_items(list_inputs(listed), watch.stamps) == now


def test_a_listed_file_that_changes_during_an_update_is_refused(bucket):
    def put(seed):
        buffer = io.BytesIO()
        np.save(buffer, correlated(20, 4, seed=seed))
        files.put(bucket / "in/0.npy", buffer.getvalue())

    put(0)
    with pytest.raises(streampca.InputError, match="changed while it was read"):
        streampca.update(bucket / "state", f"{bucket}/in/*.npy", 2, progress=lambda *_: put(1))
