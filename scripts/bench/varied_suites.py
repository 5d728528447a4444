"""Other dtypes, widths, codecs, options and commands, and data larger than memory."""

import argparse
import os
from functools import partial
from pathlib import Path

from bench.contestants import N_COMPONENTS
from bench.file_suites import GIB
from bench.harness import STREAMPCA, alternate, contestant, fit_entry, remove, show, variance_error, warm
from bench.timing import Entry, python

CASES = {
    "8 × float32, NPY": ("data.npy", 8, "f4", "npy"),
    "50 × float64, Zarr with Blosc": ("data.zarr", 50, "f8", "blosc"),
    "200 × float32, Zarr in chunks of 64 KiB": ("data.zarr", 200, "f4", "small"),
    "200 × float32, 2048 NPY files": ("part-*.npy", 200, "f4", "files"),
    "300 × int16, HDF5 with LZF": ("data.h5", 300, "i2", "lzf"),
    "384 × float16, NPY": ("data.npy", 384, "f2", "npy"),
    "784 × uint8, NPY": ("data.npy", 784, "u1", "npy"),
    "1,000,000 × float32, NPY": ("data.npy", 1_000_000, "f4", "npy"),
}
OPTIONS = ["--standardize --whiten", "--no-center", "-k 0.9", "--missing drop-rows", "--missing mean"]


def variety(settings: argparse.Namespace) -> None:
    for title, (name, width, *form) in CASES.items():
        path = inputs(settings, name, width, *form, size=GIB // 2)
        ours = fit_entry("streampca fit", path, k=min(width, N_COMPONENTS))
        peer = partial(contestant, path=path, error_of=partial(variance_error, path.parent))
        is_one_tall_array = width < 1000 and "*" not in name
        peers = [peer("scikit-learn"), *[peer("dask cov")] * is_one_tall_array]
        floor = [peer("floor")] * is_one_tall_array
        warm(path.parent)
        alternate([ours, *floor, *peers], 1)
        alternate([ours, *floor, min(peers, key=lambda each: each.seconds)], settings.repeats - 1)
        show(title, [ours, *floor, *peers])


def commands(settings: argparse.Namespace) -> None:
    for title, size in (("512 MiB", GIB // 2), ("1 MiB", 2**20)):
        path = inputs(settings, "data.npy", 256, "f4", "npy", size=size)
        model, output = path.with_name("plain.zarr"), path.with_name("output")
        fit = ["fit", path, "-k", N_COMPONENTS]
        jobs = {
            "fit": fit,
            **{option: [*fit, *option.split()] for option in OPTIONS if size > 2**20},
            "--sample-weights": [*fit, "--sample-weights", path.with_name("weights.npy")],
            "summarize": ["summarize", path],
            "encode": ["encode", model, path],
            "report": ["report", model, path],
            "compress": ["compress", path, "--max-error", "0.1%"],
        }
        entries = [
            Entry(name, [STREAMPCA, *each, "-o", output], before=partial(remove, output))
            for name, each in jobs.items()
        ]
        entries.append(Entry("evaluate", [STREAMPCA, "evaluate", model, path]))
        entries.append(
            Entry("update", [STREAMPCA, "update", output, *fit[1:]], before=partial(remove, output))
        )
        entries += [contestant(name, path, lambda run: None) for name in ("scikit-learn", "IncrementalPCA")]
        Entry("", [STREAMPCA, *fit, "-o", model, "--overwrite"]).run()
        alternate(entries, settings.repeats)
        show(f"fit, {title}", entries)
    path = inputs(settings, "data.npy", 256, "f4", "npy", size=GIB // 2)
    entries = [
        fit_entry("streampca fit", path),
        contestant("scikit-learn", path, lambda run: None),
        _reading(path),
    ]
    for entry in entries:
        entry.before = partial(_forget, path)
    alternate(entries, settings.repeats)
    show("fit, 512 MiB, not in the page cache", entries)


def larger_than_memory(settings: argparse.Namespace) -> None:
    path = inputs(settings, "data.npy", 256, "f4", "repeated", size=int(settings.large_gib * GIB))
    model, output, budget = path.with_name("model.zarr"), path.with_name("output"), ["--memory", "512MB"]
    entries = {
        "fit": fit_entry("", path, *budget),
        "encode": Entry("", [STREAMPCA, "encode", model, path, *budget, "-o", output]),
        "compress --max-error 1%": Entry(
            "", [STREAMPCA, "compress", path, "--max-error", "1%", *budget, "-o", output]
        ),
    }
    for entry in (reading := _reading(path), *entries.values()):
        _forget(path)
        entry.run()
        remove(output)
    for name, entry in entries.items():
        show(f"{name}, {settings.large_gib:g} GiB", [entry, reading])


def inputs(settings: argparse.Namespace, name: str, width: int, dtype: str, storage: str, size: int) -> Path:
    path = settings.folder.absolute() / f"{storage}-{width}-{dtype}-{size}" / name
    if not path.with_name("reference.npz").exists():
        python("-m", "bench.varied_inputs", path, width, dtype, storage, size)
    return path


def _reading(path: Path) -> Entry:
    return Entry("reading only", ["dd", f"if={path}", "of=/dev/null", "bs=4M"])


def _forget(path: Path) -> None:
    os.sync()
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
