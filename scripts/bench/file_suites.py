"""Fits of NetCDF, Parquet and CSV files under a memory budget."""

import argparse
from functools import partial
from pathlib import Path

from bench.harness import alternate, contestant, fit_entry, show, variance_error, warm
from bench.timing import python

GIB = 2**30
BUDGET = ["--memory", "512MB"]
TABLE_PEERS = ["pyarrow and scikit-learn", "pyarrow, reading only"]
CASES = [
    ("NetCDF", "sea/plain.nc", [*BUDGET, "--weights", "coslat"], ["xeofs on NetCDF"]),
    ("NetCDF with zlib", "sea/zlib.nc", [*BUDGET, "--weights", "coslat"], ["xeofs on NetCDF"]),
    ("Parquet, lists of 384", "embeddings/data.parquet", BUDGET, TABLE_PEERS),
    ("Parquet, 128 columns", "columns/data.parquet", BUDGET, TABLE_PEERS),
    ("The same, with the default memory", "columns/data.parquet", [], TABLE_PEERS),
    ("CSV, 64 columns", "text/data.csv", BUDGET, ["DuckDB, parsing only"]),
]


def formats(settings: argparse.Namespace) -> None:
    for title, name, options, peers in CASES:
        warm(path := inputs(settings, name, GIB))
        entries = [
            fit_entry("streampca fit", path, *options),
            *(contestant(peer, path, partial(variance_error, path.parent)) for peer in peers),
        ]
        alternate(entries, settings.repeats)
        show(title, entries)


def inputs(settings: argparse.Namespace, name: str, size: int) -> Path:
    if not (path := settings.folder.absolute() / f"files-{size}" / name).exists():
        python("-m", "bench.file_inputs", path, size)
    return path
