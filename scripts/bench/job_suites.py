"""Checkpoints, scheduled updates, clusters and object storage."""

import argparse
import itertools
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.contestants import N_COMPONENTS
from bench.harness import STREAMPCA, alternate, contestant, fit_entry, remove, show, variance_error, warm
from bench.s3 import BUCKET, s3_server
from bench.tall_suites import inputs
from bench.timing import ENVIRONMENT, Entry, python

HISTORIES = (1, 1000)  # files
PARTITIONS = 100
LAKES = {128: 2, 768: 4}  # for each width, its GiB for each of --gib
S3_DELAY = 0.03


def checkpoints(settings: argparse.Namespace) -> None:
    """The runs differ by less than the machine's noise, so the time spent on checkpoints is shown too."""
    for width, job in ((128, "encode"), (2048, "fit")):
        folder = inputs(settings, width, settings.gib)
        path, output = folder / "data.h5", folder / "output.zarr"
        entries = [
            Entry(
                f"--checkpoint-seconds {seconds}",
                [sys.executable, "-m", "bench.job_steps", "checkpointed", job, path, output, seconds],
                before=partial(remove, output),
            )
            for seconds in ("inf", "2")
        ]
        warm(path)
        alternate(entries, settings.repeats)
        share = max(run.result["share"] for run in entries[1].runs)
        show(
            f"{job}, width {width}, {path.name}; checkpoints take {share:.2%} of the threads' time",
            entries[::-1],
        )
        remove(output)


def updates(settings: argparse.Namespace) -> None:
    entries = []
    for count in HISTORIES:
        folder = settings.folder.absolute() / f"history-{count}"
        remove(folder)
        python("-m", "bench.job_steps", "history", folder, count)
        command = [STREAMPCA, "update", folder / "state", folder / "*.npy", "-k", N_COMPONENTS, "--json"]
        undo = partial(shutil.rmtree, folder / "state" / "versions" / "2", ignore_errors=True)
        entries.append(Entry(f"after {count} file{'s' if count > 1 else ''}", command, before=undo))
    alternate(entries, 2 * settings.repeats - 1)
    show("update with one new file of 128 MiB, after 1 file", entries)


def mirror(settings: argparse.Namespace) -> None:
    """update --sync on Parquet embeddings with ids, against a plain fit of them. Imports are left out."""
    print("| Input | `fit` | First `update` | Night with one corrected partition |\n|---|---|---|---|")
    for width, share in LAKES.items():
        gib = share * settings.gib
        rows = int(gib * 2**30 / (4 * width * PARTITIONS))
        folder = settings.folder.absolute() / f"lake-{width}-{gib:g}GiB"
        data, model, state = (folder / name for name in ("data", "model", "state"))
        if not data.exists():
            python("-m", "bench.job_steps", "lake", data, PARTITIONS, rows, width)
        seeds = itertools.count(1)

        def correct(
            data: Path = data, rows: int = rows, width: int = width, seeds: Iterator[int] = seeds
        ) -> None:
            seed = next(seeds)
            python("-m", "bench.job_steps", "partition", data, 37 * seed % PARTITIONS, rows, width, seed)

        command = [sys.executable, "-m", "bench.job_steps", "on_lake"]
        fit = Entry("fit", [*command, "fit", data, model], before=partial(remove, model))
        first = Entry("first update", [*command, "update", data, state], before=partial(remove, state))
        night = Entry("night", [*command, "update", data, state], before=correct)
        warm(data)
        alternate([fit, first], settings.repeats)
        replace(night, runs=[]).run()  # the first removal bundles the groups
        alternate([night], settings.repeats)
        whole, taking, nightly = (
            statistics.median(run.result["work_seconds"] for run in entry.runs)
            for entry in (fit, first, night)
        )
        print(
            f"| {PARTITIONS} partitions, width {width}, {gib:g} GiB | {whole:.3g} s | "
            f"{taking:.3g} s ({taking / whole:.2f}× as long) | "
            f"{nightly:.3g} s ({whole / nightly:.1f}× as fast) |"
        )


def cluster(settings: argparse.Namespace) -> None:
    with _cluster(1) as one, _cluster(2) as two:
        for width in (128, 2048):
            folder = inputs(settings, width, settings.gib)
            path = folder / "data.zarr"

            def on(address: str, name: str, label: str = "", path: Path = path) -> Entry:
                entry = contestant(name, path, partial(variance_error, path.parent))
                return Entry(label or name, [*entry.command, address], entry.error_of)

            ours = [on(two, "streampca.fit()", "two workers"), on(one, "streampca.fit()", "one worker")]
            peers = [on(two, "dask cov"), on(two, "dask-ml")]
            warm(path)
            alternate(ours + peers, 1)
            alternate([*ours, min(peers, key=lambda peer: peer.seconds)], settings.repeats - 1)
            show(f"fit on two single-thread workers, width {width}, {path.name}", ours + peers)


def object_storage(settings: argparse.Namespace) -> None:
    folder = inputs(settings, 768, 0.25)
    path, url = folder / "small-chunks.zarr", f"s3://{BUCKET}/data.zarr"
    if not path.exists():
        python("-m", "bench.shaped_inputs", "rechunk", folder / "data.npy", path, 342, 768)
    entries = [fit_entry("from disk", path)]
    with s3_server() as quick, s3_server(S3_DELAY) as slow:
        for name, environment in (("from S3", quick), (f"from S3, {1000 * S3_DELAY:g} ms a request", slow)):
            prefix = ["env", *(f"{key}={value}" for key, value in environment.items())]
            subprocess.run(
                [*prefix, sys.executable, "-m", "bench.job_steps", "upload", path, url],
                env=ENVIRONMENT,
                check=True,
            )
            command = [url if each == path else each for each in entries[0].command]
            entries.append(Entry(name, [*prefix, *command], entries[0].error_of))
        alternate(entries, settings.repeats)
    chunks = sum(file.is_file() for file in (path / "c").rglob("*"))
    show(
        f"fit from disk, width 768, {chunks} chunks, whose delays add up to {chunks * S3_DELAY:.1f} s",
        entries,
    )


@contextmanager
def _cluster(workers: int) -> Iterator[str]:
    command = [sys.executable, "-m", "bench.job_steps", "cluster", str(workers)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=ENVIRONMENT, text=True
    ) as process:
        assert process.stdout is not None
        yield process.stdout.readline().strip()
