"""Fits of NetCDF, Parquet and CSV files under a memory budget."""

import argparse
from functools import partial

from bench.harness import alternate, contestant, fit_entry, show, variance_error, warm
from bench.timing import python

GIB = 2**30
CASES = {
    "sea/plain.nc": (["--weights", "coslat"], ["xeofs on NetCDF"]),
    "sea/zlib.nc": (["--weights", "coslat"], ["xeofs on NetCDF"]),
    "embeddings/data.parquet": ([], ["pyarrow and scikit-learn", "pyarrow, reading only"]),
    "columns/data.parquet": ([], ["pyarrow and scikit-learn", "pyarrow, reading only"]),
    "text/data.csv": ([], ["DuckDB, parsing only"]),
}


def formats(settings: argparse.Namespace) -> None:
    for name, (options, peers) in CASES.items():
        if not (path := settings.folder.absolute() / name).exists():
            python("-m", "bench.file_inputs", path, GIB)
        warm(path)
        entries = [
            fit_entry("streampca fit", path, "--memory", "512MB", *options),
            *(contestant(peer, path, partial(variance_error, path.parent)) for peer in peers),
        ]
        alternate(entries, settings.repeats)
        show(f"fit under --memory 512MB, {name}", entries)
