"""Each job on an input and on ten times as much, for time or memory that grows faster than the job."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import file_suites, shape_suites, varied_suites
from bench.contestants import N_COMPONENTS
from bench.file_suites import GIB
from bench.harness import STREAMPCA, remove, warm
from bench.timing import measure, python

FACTOR = 10
BUDGET = ["--memory", "512MB"]


def growth(settings: argparse.Namespace) -> None:
    print("| Case | Seconds | With a tenth | Peak MB | With a tenth |\n|---|---|---|---|---|")
    outputs = [settings.folder.absolute() / f"growth-{divisor}" for divisor in (1, FACTOR)]
    jobs = (_jobs(settings, divisor, output) for divisor, output in zip((1, FACTOR), outputs, strict=True))
    for output in outputs:
        remove(output)
    for (title, whole), (_, tenth) in zip(*jobs, strict=True):
        runs = [measure([STREAMPCA, *arguments, *BUDGET]) for arguments in (whole, tenth)]
        cells = [*(f"{run.seconds:.3g}" for run in runs), *(f"{run.peak_bytes / 1e6:.0f}" for run in runs)]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
    for output in outputs:
        remove(output)


def _jobs(settings: argparse.Namespace, divisor: int, output: Path) -> Iterator[tuple[str, list[Any]]]:
    model, codes, archive = (output / name for name in ("model", "codes", "archive"))
    k, replacing = ["-k", N_COMPONENTS], ["--overwrite", "-o"]

    def usual(title: str, path: Path, *options: str) -> Iterator[tuple[str, list[Any]]]:
        warm(path.parent if "*" in path.name else path)
        yield f"fit, {title}", ["fit", path, *k, *options, *replacing, model]
        yield f"encode, {title}", ["encode", model, path, *replacing, codes]

    rows = varied_suites.inputs(settings, "data.npy", 256, "f4", "npy", size=GIB // 2 // divisor)
    yield from usual("512 MiB of NPY", rows)
    for arguments in (
        ["decode", codes, "-o", output / "restored"],
        ["evaluate", model, rows],
        ["report", model, rows, "-o", output / "report.html"],
        ["summarize", rows, "-o", output / "summary"],
        ["compress", rows, "--max-error", "0.1%", "-o", archive],
        ["verify", archive, "--against", rows],
        ["decompress", archive, *replacing, output / "restored"],
    ):
        yield f"{arguments[0]}, the same", arguments
    many = varied_suites.inputs(settings, "part-*.npy", 200, "f4", "files", size=GIB // 2 // divisor)
    yield from usual("2048 NPY files", many)
    yield "update, the same", ["update", output / "state", many, *k]
    yield "encode --append, the same", ["encode", model, many, "--append", "-o", output / "appended"]
    python("-m", "bench.job_steps", "parts", output / "parts", 500 // divisor)
    yield "merge, 500 summaries", ["merge", output / "parts" / "*", *k, *replacing, model]
    for title, name, *options in (
        ("1 GiB of NetCDF", "sea/plain.nc"),
        ("1 GiB of Parquet with ids", "embeddings/data.parquet", "--id-column", "id"),
        ("1 GiB of CSV", "text/data.csv"),
    ):
        yield from usual(title, file_suites.inputs(settings, name, GIB // divisor), *options)
    cells = shape_suites.inputs(settings, "0.08", 500_000 // divisor, 2000) / "data.h5ad"
    yield from usual("500,000 × 2000 sparse counts", cells)
