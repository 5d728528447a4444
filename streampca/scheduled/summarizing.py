"""Summarising many short sources, such as the partitions of a table."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from streampca.core.blas import blas_threads
from streampca.core.resources import WorkDirs
from streampca.dataset.source import Source
from streampca.models.summary import Summary
from streampca.passes.cluster import connect
from streampca.passes.geometry import Geometry
from streampca.passes.options import RunOptions
from streampca.passes.planner import choose_sizes
from streampca.solvers.options import FitOptions
from streampca.solvers.qr import QR
from streampca.solvers.summarizing import summarize_source


def summarize_each(
    sources: Sequence[Source], fit_options: FitOptions, work_dirs: WorkDirs, run_options: RunOptions
) -> Generator[Summary, None, None]:
    """Yield the summary of each source, in order. Close the generator, since it holds threads.

    A file is often one part, which one thread reads. So where sources are many, each gets one thread.
    """
    lanes = _count_lanes(sources, run_options)
    if lanes == 1:
        for source in sources:
            yield summarize_source(source, fit_options, None, work_dirs, run_options)
        return

    memory = run_options.local_resources().memory // lanes
    one_lane = replace(run_options, memory=memory, workers=1, scheduler="threads", progress=None)

    def summarize(source: Source) -> Summary:
        return summarize_source(source, fit_options, None, work_dirs, one_lane)

    progress = run_options.progress or (lambda label, done, total: None)
    total = sum(source.n_samples for source in sources)
    done = 0
    progress("Summarizing", done, total)
    with blas_threads(1), ThreadPoolExecutor(lanes, "streampca") as pool:
        # Only one summary for each lane waits for its turn, since each is a square matrix.
        running = deque(pool.submit(summarize, source) for source in sources[:lanes])
        for position, source in enumerate(sources):
            summary = running.popleft().result()
            if position + lanes < len(sources):
                running.append(pool.submit(summarize, sources[position + lanes]))
            done += source.n_samples
            progress("Summarizing", done, total)
            yield summary


def _count_lanes(sources: Sequence[Source], run_options: RunOptions) -> int:
    """Return how many sources to summarise at once, such that each has room for a whole job."""
    resources = run_options.local_resources()
    if len(sources) < 2 * resources.threads:
        return 1
    with connect(run_options.scheduler) as client:
        if client is not None:
            return 1
    one_thread = replace(resources, threads=1)
    needed = 0
    for source in sources:
        geometry = Geometry.of(source)
        (cost,) = QR().costs(FitOptions(), geometry)
        needed = max(needed, choose_sizes(geometry, cost, one_thread).memory)
    # Twice that leaves room for the hashes and masks of a summary's pass, and for the merges between them.
    return max(1, min(resources.threads, resources.memory // (2 * needed)))
