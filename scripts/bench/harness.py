"""What every suite uses to set up its contestants, run them and show the result."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.contestants import N_COMPONENTS
from bench.timing import Entry, Run, python, table_row

STREAMPCA = Path(sys.executable).with_name("streampca")
# A peer that trails by this factor after one run can't change a ranking, so it runs no more.
CONTENDER = 1.5

_heading: list[str] = []  # of the current table, until its first row


def fit_entry(name: str, path: Path, *options: str, k: int = N_COMPONENTS) -> Entry:
    model = path.with_name("model.zarr")
    command = [STREAMPCA, "fit", path, "-k", k, "-o", model, "--overwrite", "--json", *options]
    return Entry(name, command, partial(variance_error, path.parent))


def peer_command(name: str, path: Path) -> list[object]:
    return [sys.executable, "-m", "bench.contestants", name, path]


def contestant(name: str, path: Path, error_of: Callable[[Run], float | None]) -> Entry:
    return Entry(name, [*peer_command(name, path), os.devnull], error_of)


def writer(name: str, kind: str, command: list[object], output: Path) -> Entry:
    def error_of(run: Run) -> float:
        return float(python("-m", "bench.errors", kind, output.parent, output))

    return Entry(name, [*command, output], error_of, before=partial(remove, output))


def variance_error(folder: Path, run: Run) -> float | None:
    code = "import sys, numpy; print(numpy.load(sys.argv[1])['variances'].tolist())"
    exact = json.loads(python("-c", code, folder / "reference.npz"))
    found = run.result["explained_variance"]
    return max(abs(value / true - 1) for value, true in zip(found, exact, strict=False)) if found else None


def warm(path: Path) -> None:
    """Every contestant reads from the page cache."""
    os.sync()
    buffer = bytearray(2**20)
    # Not rglob, whose paths of 100,000 chunks would count in the peak memory of every later child.
    files = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in files if path.is_dir() else [path]:
        with open(file, "rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def remove(store: Path) -> None:
    store.unlink() if store.is_file() else shutil.rmtree(store, ignore_errors=True)
    os.sync()  # so that no run pays for the writes of the one before


def alternate(entries: list[Entry], rounds: int) -> None:
    for _ in range(rounds):
        for entry in entries:
            entry.run()


def begin_table(suite: str) -> None:
    print(f"\n### {suite}\n", flush=True)
    _heading[:] = ["| Case | Seconds | Peak MB | Error | Others |", "|---|---|---|---|---|"]


def show(title: str, entries: list[Entry]) -> None:
    """One row, for the first entry against the others."""
    heading = table_row("", "seconds", "no imports", "ratio", "peak MB", "error", "passes", "runs")
    details = (entry.describe(entries[0]) for entry in entries)
    print(title, heading, *details, "", sep="\n", file=sys.stderr, flush=True)
    first, *others = entries
    error = "" if first.error is None else f"{first.error:.0e}"
    ratios = ", ".join(each.compare(first) for each in sorted(others, key=lambda each: each.seconds))
    print(
        *_heading,
        f"| {title} | {first.seconds:.3g} | {first.peak_bytes / 1e6:.0f} | {error} | {ratios} |",
        sep="\n",
        flush=True,
    )
    _heading.clear()
