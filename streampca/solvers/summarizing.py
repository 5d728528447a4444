"""Summarising a source in one pass, and solving a summary."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.blas import blas_threads
from streampca.core.errors import BudgetError, InputError
from streampca.core.resources import Resources, WorkDirs
from streampca.core.tiles import Array
from streampca.dataset.source import Source
from streampca.models.pca import Model
from streampca.models.summary import Summary, merge_factors
from streampca.passes.geometry import Geometry
from streampca.passes.masks import Mask, with_mask
from streampca.passes.options import RunOptions, open_passes
from streampca.passes.passes import Passes
from streampca.passes.planner import choose_sizes, refusal
from streampca.solvers.finish import Provenance, build_model, without_masked
from streampca.solvers.options import DEFAULT_TOLERANCE, FitOptions
from streampca.solvers.qr import QR
from streampca.solvers.spectrum import unreachable
from streampca.stats.digests import Digests, Hasher
from streampca.steps.feature_weights import feature_weights
from streampca.steps.gaps import Gaps
from streampca.steps.preparation import Preparation, Preparer
from streampca.stores.segments import Cuts, describe_segments

if TYPE_CHECKING:
    from streampca.stats.factor import Factor, FactorAccumulator


def summarize_source(
    source: Source,
    fit_options: FitOptions,
    stamps: list[str | None] | None,
    work_dirs: WorkDirs,
    run_options: RunOptions,
) -> Summary:
    """Return the summary of a source. With `stamps`, the same pass takes the digests for a ledger."""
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

    with open_passes(source, work_dirs, run_options) as passes:
        check_width(source.layout.n_features, passes.resources)
        start_hasher = None if stamps is None else Cuts.of(source).hasher
        run = partial(_summarize, passes, tolerance, start_hasher)
        gaps, found = with_mask(passes, fit_options.missing, run)

    shows_no_feature = found.factor is None and fit_options.missing == "error"
    return replace(
        summary,
        factor=found.factor,
        present=summary.present if shows_no_feature else gaps.present,
        annotations=source.annotations,
        absent_chunks=passes.absent_chunks,
        segments=() if stamps is None else describe_segments(source, stamps, found.digests),
    )


def _summarize(
    passes: Passes, tolerance: float, start_hasher: Callable[[], Hasher] | None, mask: Mask
) -> tuple[Gaps, "_Found"]:
    """Run the pass under one mask, and return that mask's gaps with what the pass found."""
    source = passes.source
    n_features = source.layout.n_features
    (cost,) = QR().costs(FitOptions(), passes.geometry)
    cost = replace(cost, per_row=cost.per_row + 128 + 8 * n_features)  # with room for the digests

    gaps = mask.gaps
    n_present = n_features if gaps.present is None else len(gaps.features)
    start_factor = QR().start(FitOptions(tolerance=tolerance), source.n_samples, n_present)
    start = partial(_Summariser, start_factor, passes.preparation(gaps), start_hasher)
    found = passes.reduce("Summarizing", cost, start)
    assert found is not None
    return gaps, found


def weigh(fit_options: FitOptions, weights: Any, summary: Summary) -> FitOptions:
    """Return the options with the user's `weights` matched to the summary's features."""
    found = feature_weights(weights, summary.layout, summary.feature_names, summary.annotations)
    return replace(fit_options, weights=found)


def solve_summary(summary: Summary, fit_options: FitOptions, resources: Resources) -> Model:
    """Return the model of the rows that a summary stands for."""
    if fit_options.solver not in ("auto", "qr"):
        raise InputError(f"A summary is always solved by QR. Leave out --solver {fit_options.solver}.")
    if fit_options.missing != summary.missing:
        raise InputError(f"These rows were summarized with --missing {summary.missing}. Pass the same.")
    if fit_options.tolerance < summary.tolerance:
        raise InputError(
            f"--tolerance is {fit_options.tolerance:g}, but the rows were summarized for "
            f"{summary.tolerance:g}. Raise it, or summarize them again with it."
        )

    gaps = Gaps(summary.missing, summary.present)
    n_features = summary.layout.n_features if summary.present is None else len(gaps.features)
    fit_options.check_shape("The data set", summary.n_samples, n_features)
    fit_options.check_weight(summary.total_weight)
    assert summary.factor is not None
    with blas_threads(resources.threads):
        spectrum = QR().solve(summary.factor, without_masked(fit_options, gaps))
    if spectrum is None:
        raise unreachable(fit_options)

    provenance = Provenance(
        layout=summary.layout,
        feature_names=summary.feature_names,
        annotations=summary.annotations,
        solver="qr",
        passes=1,
        absent_chunks=summary.absent_chunks,
        gaps=gaps,
    )
    return build_model(spectrum, fit_options, provenance)


def check_width(n_features: int, resources: Resources) -> None:
    """Raise BudgetError unless a summary of so many features fits in memory."""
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


@dataclass(frozen=True)
class _Found:
    """The factor and the digests of some rows."""

    factor: "Factor | None"
    digests: Digests

    def merge(self, other: "_Found") -> "_Found":
        return _Found(merge_factors([self.factor, other.factor]), self.digests.merge(other.digests))


class _Summariser:
    """Accumulates a factor and digests. It prepares the rows itself, since digests are of rows as stored."""

    def __init__(
        self,
        start_factor: Callable[[], "FactorAccumulator"],
        preparation: Preparation,
        start_hasher: Callable[[], Hasher] | None,
    ) -> None:
        self._factor = start_factor()
        self._preparer = Preparer(preparation, self._factor, takes_sparse=False)
        self._hasher = start_hasher() if start_hasher else None

    def add(self, first_row: int, tile: Array) -> None:
        if self._hasher:
            self._hasher.add(first_row, tile)
        self._preparer.add_rows(first_row, tile)

    def finish(self) -> _Found:
        factor = self._factor.finish()
        digests = self._hasher.finish() if self._hasher else Digests({})
        return _Found(factor, digests)
