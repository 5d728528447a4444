"""Start-up, and jobs on many rows of up to a few thousand features."""

import argparse
import sys
from functools import partial
from pathlib import Path

from bench.harness import (
    CONTENDER,
    STREAMPCA,
    alternate,
    contestant,
    fit_entry,
    peer_command,
    remove,
    show,
    variance_error,
    warm,
    writer,
)
from bench.timing import ENVIRONMENT, Entry, python


def startup(settings: argparse.Namespace) -> None:
    entries = [
        Entry("streampca --help", [STREAMPCA, "--help"]),
        Entry("import numpy", [sys.executable, "-c", "import numpy"]),
    ]
    alternate(entries, 5 * settings.repeats)
    show("streampca --help", entries)


def fit(settings: argparse.Namespace) -> None:
    for width in settings.widths:
        folder = inputs(settings, width, settings.gib)
        for path in (folder / f"data.{suffix}" for suffix in settings.formats):
            ours, exact = (
                fit_entry("streampca fit", path),
                fit_entry("--solver qr", path, "--solver", "qr"),
            )
            peer = partial(contestant, path=path, error_of=partial(variance_error, folder))
            floor, loop = peer("floor"), peer("NumPy loop")
            first = [ours, exact, floor, loop]
            # Up to 1000 features, scikit-learn's default is its eigh solver.
            names = ["scikit-learn", *["scikit-learn eigh"] * (width > 1000), "dask cov", "dask-ml"]
            peers = [peer(name) for name in names]
            slow = (
                [peer("IncrementalPCA"), peer("dask-ml full")]
                if settings.patience and path.suffix == ".zarr"
                else []
            )
            warm(path)
            alternate(first + peers, 1)
            fastest = min(entry.seconds for entry in peers)
            close = [each for each in peers if each.seconds < CONTENDER * fastest]
            close += [loop] * (loop.seconds < CONTENDER * ours.seconds)
            alternate([ours, floor, *close], settings.repeats - 1)
            for entry in slow:
                # The goals are 10 times the default fit and, for dask-ml, 6 times the QR solver.
                scaled_qr = exact.seconds * 6 / 10 if entry.name == "dask-ml full" else 0
                entry.run(limit=settings.patience * max(ours.seconds, scaled_qr))
            show(f"width {width}, {path.name}", first + peers + slow)


def encode_and_decode(settings: argparse.Namespace) -> None:
    for width in settings.widths:
        folder = inputs(settings, width, settings.gib)
        ENVIRONMENT["BENCH_REFERENCE"] = str(folder / "reference.npz")
        fit_entry("", folder / "data.npy").run()
        codes, plain_codes = folder / "codes.zarr", folder / "dask-codes.zarr"
        cases = [("encode", folder / f"data.{suffix}") for suffix in settings.formats] + [("decode", codes)]
        for kind, path in cases:
            if kind == "encode":
                ours = writer(
                    "streampca encode", kind, [STREAMPCA, kind, folder / "model.zarr", path, "-o"], codes
                )
                theirs = writer(
                    "dask-ml transform", kind, peer_command("dask-ml transform", path), plain_codes
                )
            else:
                restored = folder / "restored.zarr"
                ours = writer("streampca decode", kind, [STREAMPCA, kind, codes, "-o"], restored)
                theirs = writer(
                    "dask-ml inverse", kind, peer_command("dask-ml inverse", plain_codes), restored
                )
                warm(plain_codes)
            warm(path)
            alternate([ours, theirs], settings.repeats)
            show(f"{kind}, width {width}, {path.name}", [ours, theirs])
        for store in (codes, plain_codes, folder / "restored.zarr"):
            remove(store)


def inputs(settings: argparse.Namespace, width: int, gib: float) -> Path:
    folder = settings.folder.absolute() / f"{width}-{gib:g}GiB"
    if not (folder / "reference.npz").exists():
        python("-m", "bench.inputs", folder, width, int(gib * 2**30))
    return folder
