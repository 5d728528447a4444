"""Archives against those of SZ3, ZFP and SPERR."""

import argparse
import sys
from functools import partial

from bench.file_suites import GIB
from bench.harness import STREAMPCA, alternate, remove, show, warm
from bench.tall_suites import inputs
from bench.timing import Entry, python

PEER = [sys.executable, "-m", "bench.compressors"]


def ratios(settings: argparse.Namespace) -> None:
    if settings.data is None:
        print("ratios: skipped, since --data is not given", file=sys.stderr)
    else:
        print(python(*PEER[1:], "ratios", settings.data, settings.folder / "ratios"), end="", flush=True)


def speed(settings: argparse.Namespace) -> None:
    cube = settings.folder.absolute() / "fields" / "data.npy"
    if not cube.exists():
        python("-m", "bench.file_inputs", cube, int(2 * settings.gib * GIB))
    budget = ["--memory", "512MB", "--json"]
    for title, source in (("fields", cube), ("width 768", inputs(settings, 768, settings.gib) / "data.npy")):
        ours, theirs, restored = (source.with_name(name) for name in ("archive.zarr", "sz3.h5", "restored"))
        warm(source)
        first = Entry(
            "streampca compress",
            [STREAMPCA, "compress", source, "--max-error", "0.1%", *budget, "-o", ours],
            before=partial(remove, ours),
        )
        first.run()
        entries = [first, Entry("SZ3", [*PEER, "compress", source, first.runs[0].result["bound"], theirs])]
        alternate(entries, settings.repeats - 1)
        facts = first.runs[0].result
        sizes = f"ratios {facts['ratio']:.1f} and {source.stat().st_size / theirs.stat().st_size:.1f}"
        show(
            f"compress --max-error 0.1%, {title}: k = {facts['n_components']}, {sizes}",
            entries,
        )
        entries = [
            Entry(
                "streampca decompress",
                [STREAMPCA, "decompress", ours, *budget, "-o", restored],
                before=partial(remove, restored),
            ),
            Entry("SZ3", [*PEER, "decompress", theirs, restored], before=partial(remove, restored)),
        ]
        alternate(entries, settings.repeats)
        show(f"decompress, {title}", entries)
        remove(restored)
