"""Jobs on square, wide, sparse and awkwardly chunked data."""

import argparse
import re
from functools import partial
from pathlib import Path

from bench.harness import (
    CONTENDER,
    STREAMPCA,
    alternate,
    contestant,
    fit_entry,
    remove,
    show,
    variance_error,
    warm,
)
from bench.timing import Entry, python

# Chunk shapes for a tall and a wide array. Those in the second group are timed against reading them.
LAYOUTS = {
    (1_000_000, 200): (
        {
            "rows": (20_000, 200),
            "tiles": (100_000, 40),
            "whole columns": (1_000_000, 1),
            "one chunk": (1_000_000, 200),
        },
        {},
    ),
    (500, 400_000): (
        {"rows": (10, 400_000), "tiles": (100, 40_000), "columns": (500, 8000), "one chunk": (500, 400_000)},
        {"single rows": (1, 400_000)},
    ),
    (100_000, 200): ({}, {"single rows": (1, 200), "tiny chunks": (20, 10)}),
}


def shapes(settings: argparse.Namespace) -> None:
    path = inputs(settings, "dense", 20_000, 20_000) / "data.npy"
    race(settings, path, ["scikit-learn randomized", "scikit-learn ARPACK"])
    race(
        settings,
        inputs(settings, "dense", 500, 400_000) / "data.npy",
        ["dask svd", "xeofs", "dask svd_compressed"],
    )
    peers = ["scikit-learn sparse ARPACK", "scanpy"]
    # These two form a features × features matrix.
    narrow_peers = ["scikit-learn sparse eigh", "scanpy on Dask"]
    race(settings, inputs(settings, "0.08", 500_000, 2000) / "data.h5ad", peers + narrow_peers)
    race(settings, inputs(settings, "0.02", 200_000, 20_000) / "data.h5ad", [*peers, "scanpy on Dask"])


def layouts(settings: argparse.Namespace) -> None:
    for shape, (usual, tiny) in LAYOUTS.items():
        folder = inputs(settings, "dense", *shape)
        if entries := [fit_entry(name, rechunked(folder, chunks)) for name, chunks in usual.items()]:
            alternate(entries, settings.repeats)
            entries.sort(key=lambda entry: entry.seconds)
            show(f"{shape[0]:,} × {shape[1]:,} by {entries[0].name}", entries)
        for name, chunks in tiny.items():
            path = rechunked(folder, chunks)
            entries = [
                fit_entry("streampca fit", path),
                contestant("zarr, reading only", path, lambda run: None),
            ]
            alternate(entries, 1)
            show(f"{shape[0]:,} × {shape[1]:,} by {name} {chunks}", entries)


def wide_memory(settings: argparse.Namespace) -> None:
    folder, budget = inputs(settings, "dense", 1000, 1_000_000), ["--memory", "1GB"]
    codes, restored = folder / "codes.zarr", folder / "restored.zarr"
    for chunks in ((4, 1_000_000), (1000, 4000)):
        path = rechunked(folder, chunks)
        entries = [
            fit_entry("fit", path, *budget, k=20),
            Entry("encode", [STREAMPCA, "encode", folder / "model.zarr", path, *budget, "-o", codes]),
            Entry("decode", [STREAMPCA, "decode", codes, *budget, "-o", restored]),
        ]
        alternate(entries, 1)
        for entry in entries:
            show(f"{entry.name}, in chunks of {chunks}", [entry])
        remove(codes)
        remove(restored)


def race(settings: argparse.Namespace, path: Path, names: list[str]) -> None:
    """A peer is stopped once it is well behind the fastest before it."""
    ours = fit_entry("streampca fit", path)
    peers = [contestant(name, path, partial(variance_error, path.parent)) for name in names]
    warm(path)
    ours.run()
    for position, peer in enumerate(peers):
        peer.run(limit=min((1.1 * CONTENDER * each.seconds for each in peers[:position]), default=None))
    fastest = min(peer.seconds for peer in peers)
    alternate([ours, *(peer for peer in peers if peer.seconds < 1.2 * fastest)], settings.repeats - 1)
    kind, *shape = re.split("[-x]", path.parent.name)
    title = " × ".join(f"{int(size):,}" for size in shape) + (
        "" if kind == "dense" else f" at {float(kind):.0%}"
    )
    show(f"{title}: {ours.runs[0].result['solver']}, {ours.runs[0].result['passes']} passes", [ours, *peers])


def inputs(settings: argparse.Namespace, kind: str, n_samples: int, n_features: int) -> Path:
    """`kind` is "dense", or the density of sparse counts."""
    folder = settings.folder.absolute() / f"{kind}-{n_samples}x{n_features}"
    if not (folder / "reference.npz").exists():
        python("-m", "bench.shaped_inputs", kind, folder, n_samples, n_features)
    return folder


def rechunked(folder: Path, chunks: tuple[int, int]) -> Path:
    path = folder / f"{chunks[0]}x{chunks[1]}.zarr"
    if not path.exists():
        python("-m", "bench.shaped_inputs", "rechunk", folder / "data.npy", path, *chunks)
    warm(path)
    return path
