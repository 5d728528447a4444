"""Summarising rows, and merging summaries into a model."""

import re
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from streampca.core.blas import blas_threads
from streampca.core.errors import BudgetError, InputError
from streampca.core.files import AnyPath, Location
from streampca.core.resources import Resources, WorkDirs
from streampca.core.serialization import digest
from streampca.core.tiles import Array
from streampca.dataset.source import Source
from streampca.jobs.options import JobKeywords, take_read_options, take_running
from streampca.jobs.run import Job, run_job
from streampca.models.pca import Model
from streampca.models.summary import ShardSet, Summary, combine, merge_factors
from streampca.passes.masks import around_gaps
from streampca.passes.options import RunKeywords, local_resources, open_passes
from streampca.passes.planner import Geometry, choose_sizes, refusal
from streampca.readers.listing import list_inputs
from streampca.readers.opening import open_source
from streampca.solvers.finish import Provenance, build_model, without_masked
from streampca.solvers.qr import QR
from streampca.solvers.spectrum import DEFAULT_TOLERANCE, FitOptions, unreachable
from streampca.stats.digests import Digests, Hasher
from streampca.steps.feature_weights import feature_weights, paths_of
from streampca.steps.gaps import Gaps
from streampca.steps.preparation import Preparation, Preparer
from streampca.steps.sample_weights import with_sample_weights
from streampca.stores.ledger import Cuts, describe_segments
from streampca.stores.models import write_model
from streampca.stores.publishing import publish
from streampca.stores.summaries import load_outline, load_summary, write_summary


def summarize(
    inputs: Any,
    output: Location | None = None,
    *,
    shard: str | tuple[int, int] | None = None,
    sample_weights: Any = None,
    missing: str = FitOptions.missing,
    tolerance: float = FitOptions.tolerance,
    overwrite: bool = False,
    **options: Unpack[JobKeywords],
) -> Summary:
    """Read `inputs` once, or only the share `shard`, such as "3/10", counted from 0."""
    fit_options = FitOptions(tolerance=tolerance, missing=missing)
    position = None if shard is None else _parse_shard(shard)
    read_options = take_read_options(options, sample_weights)
    source, weighing = with_sample_weights(open_source(inputs, read_options), sample_weights)
    job = Job(
        "summarize",
        source,
        read_options,
        (fit_options, position, weighing),
        output,
        overwrite,
        running=options,
    )
    with run_job(job) as run:
        if run.is_published:
            return load_summary(run.final)
        stamps = dict(zip(source.arrays, run.stamps, strict=True))
        own = source
        shard_sets: tuple[ShardSet, ...] = ()
        if position:
            index, count = position
            described = [(array.member, array.shape, stamp) for array, stamp in stamps.items()]
            shard_sets = (ShardSet(digest(described, *[weighing] * bool(weighing)), count, (index,)),)
            own = source.shard(index, count)
        summary = summarize_source(
            own, fit_options, [stamps[array] for array in own.arrays], run.work_dirs, options
        )
        summary = replace(summary, shard_sets=shard_sets, annotations=source.annotations)
        if output is not None:
            write_summary(summary, run.store)
    return summary


def merge(
    parts: Any,
    n_components: int | float | None = None,
    output: Location | None = None,
    *,
    weights: Any = None,
    overwrite: bool = False,
    **options: Any,
) -> Model:
    """Fit on the rows behind `parts`: Summaries, their paths or a glob. The options are those of `fit`."""
    running = take_running(options)
    items = list_inputs(parts)
    names = [f"summary {at}" if isinstance(item, Summary) else str(item) for at, item in enumerate(items)]
    outlines = [item if isinstance(item, Summary) else load_outline(item) for item in items]
    combined = combine(list(zip(names, outlines, strict=True)))
    combined.check_complete()
    defaults: dict[str, Any] = {
        "missing": combined.missing,
        "tolerance": max(DEFAULT_TOLERANCE, combined.tolerance),
    }
    fit_options = weigh(FitOptions(n_components, **defaults | options), weights, combined)
    resources = local_resources(running.get("memory"), running.get("workers"))
    check_width(combined.layout.n_features, resources)
    # In the order of the rows, so that the order of the arguments changes no bit.
    order = sorted(
        range(len(items)),
        key=lambda at: [(each.label, each.start, each.head) for each in outlines[at].segments[:1]],
    )
    paths = [item.absolute() for item in items if isinstance(item, AnyPath)] + paths_of(weights)
    with nullcontext() if output is None else publish(output, overwrite, paths) as draft:
        loaded = (item if isinstance(item := items[at], Summary) else load_summary(item) for at in order)
        model = solve_summary(combined.with_rows_of(loaded), fit_options, resources)
        if draft:
            write_model(model, draft.store)
    return model


def summarize_source(
    source: Source,
    fit_options: FitOptions,
    stamps: list[str | None] | None,
    work_dirs: WorkDirs | None,
    running: RunKeywords,
) -> Summary:
    """With `stamps`, the same pass takes the digests for a ledger."""
    if fit_options.missing == "mean":
        raise InputError(
            "A summary can't use --missing mean, which needs every row first. Use drop-rows, or fit."
        )
    tolerance = min(fit_options.tolerance, DEFAULT_TOLERANCE)
    summary = Summary(
        factor=None,
        layout=source.layout,
        feature_names=source.feature_names,
        missing=fit_options.missing,
        tolerance=tolerance,
        absent_chunks=0,
        segments=(),
        present=np.zeros(source.layout.n_features, bool),
    )
    if not source.arrays:
        return summary
    with open_passes(source, work_dirs, running) as passes:
        check_width(n_features := source.layout.n_features, passes.executor.resources)
        (cost,) = QR().costs(FitOptions(), passes.geometry)
        cost = replace(cost, per_row=cost.per_row + 128 + 8 * n_features)
        hashers = None if stamps is None else Cuts.of(source).hasher

        def run(gaps: Gaps, _: bool) -> tuple[Gaps, Any]:
            width = n_features if gaps.present is None else len(gaps.features)
            factors = QR().start(FitOptions(tolerance=tolerance), source.n_samples, width)
            return gaps, passes.reduce(
                "Summarizing", cost, partial(_Summariser, factors, passes.preparation(gaps), hashers)
            )

        gaps, found = around_gaps(passes, fit_options.missing, run)
    return replace(
        summary,
        factor=found.factor,
        present=summary.present if found.factor is None and fit_options.missing == "error" else gaps.present,
        annotations=source.annotations,
        absent_chunks=passes.absent_chunks,
        segments=() if stamps is None else describe_segments(source, stamps, found.digests),
    )


def weigh(fit_options: FitOptions, weights: Any, summary: Summary) -> FitOptions:
    found = feature_weights(weights, summary.layout, summary.feature_names, summary.annotations)
    return replace(fit_options, weights=found)


def solve_summary(summary: Summary, fit_options: FitOptions, resources: Resources) -> Model:
    if fit_options.solver not in ("auto", "qr"):
        raise InputError(f"A summary is always solved by QR. Leave out --solver {fit_options.solver}.")
    if fit_options.missing != summary.missing:
        raise InputError(f"These rows were summarized with --missing {summary.missing}. Pass the same.")
    if fit_options.tolerance < summary.tolerance:
        raise InputError(
            f"--tolerance is {fit_options.tolerance:g}, but the rows were summarized for {summary.tolerance:g}. "
            "Raise it, or summarize them again with it."
        )
    gaps = Gaps(summary.missing, summary.present)
    n_features = summary.layout.n_features if summary.present is None else len(gaps.features)
    fit_options.check_shape("The data set", summary.n_samples, n_features)
    fit_options.check_weight(summary.total_weight)
    assert summary.factor is not None
    with blas_threads(resources.threads):
        if not (spectrum := QR().solve(summary.factor, without_masked(fit_options, gaps))):
            raise unreachable(fit_options)
    provenance = Provenance(
        summary.layout, summary.feature_names, summary.annotations, "qr", 1, summary.absent_chunks, gaps
    )
    return build_model(spectrum, fit_options, provenance)


def check_width(n_features: int, resources: Resources) -> None:
    geometry = Geometry(n_features, n_features, 8)
    try:
        choose_sizes(geometry, QR().costs(FitOptions(), geometry)[0], resources)
    except BudgetError as error:
        reason = refusal(f"{n_features} features", error.needed, resources)
        raise BudgetError(
            f"A summary is a features × features matrix. {reason} Or use fit, on a cluster if need be: "
            "its gram and krylov solvers need no such matrix.",
            error.needed,
        ) from None


def _parse_shard(shard: str | Iterable[int]) -> tuple[int, int]:
    text = shard if isinstance(shard, str) else "/".join(map(str, shard))
    if not (match := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)) or int(match[1]) >= int(match[2]):
        raise InputError(f"--shard is {text!r}, but must be I/N with I from 0 to N − 1, such as 0/10.")
    return int(match[1]), int(match[2])


@dataclass(frozen=True)
class _Found:
    factor: Any
    digests: Digests

    def merge(self, other: "_Found") -> "_Found":
        return _Found(merge_factors([self.factor, other.factor]), self.digests.merge(other.digests))


class _Summariser:
    """Digests are of rows as they are stored, so it screens them itself."""

    def __init__(self, factors: Any, preparation: Preparation, hashers: Any) -> None:
        self._factor = factors()
        self._preparer = Preparer(preparation, self._factor, takes_sparse=False)
        self._hasher: Hasher | None = hashers and hashers()

    def add(self, first_row: int, tile: Array) -> None:
        if self._hasher:
            self._hasher.add(first_row, tile)
        self._preparer.add_rows(first_row, tile)

    def finish(self) -> _Found:
        return _Found(self._factor.finish(), self._hasher.finish() if self._hasher else Digests({}))
