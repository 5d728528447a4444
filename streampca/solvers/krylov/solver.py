"""Block Krylov: leading eigenpairs from a few passes, without a square matrix of either side."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streampca.passes.geometry import Geometry
from streampca.passes.planner import Cost
from streampca.solvers.base import Solver
from streampca.solvers.krylov.search import Search
from streampca.solvers.krylov.sizes import SearchSizes, first_count, usual_passes
from streampca.solvers.loadings import as_components, find_loadings, loadings_cost
from streampca.solvers.options import FitOptions
from streampca.solvers.problem import Problem
from streampca.solvers.spectrum import Spectrum
from streampca.solvers.timing import BASIS_UPDATE, READ_VALUE, TRANSPOSE_VALUE, pieces_time, vector_time


@dataclass(frozen=True)
class Krylov(Solver):
    """Multiplies the data by a block of vectors in each pass, until the leading eigenpairs converge."""

    by_columns: bool  # iterate on XXᵀ, whose vectors are the shorter for wide data
    single: bool  # multiply in float32, and check the result in float64
    patience: float = math.inf  # as many products with a vector as the next solver costs

    name = "krylov"
    is_iterative = True

    @property
    def description(self) -> str:
        return "block Krylov over columns" if self.by_columns else "block Krylov"

    def passes(self, geometry: Geometry) -> int:
        projecting = 1 if self.by_columns else 0
        return usual_passes(geometry) + projecting

    def costs(self, fit_options: FitOptions, geometry: Geometry) -> list[Cost]:
        count = first_count(fit_options, geometry)
        searching = SearchSizes.leanest(count, geometry).cost(geometry, self.by_columns)
        return [searching, loadings_cost(geometry, count)] if self.by_columns else [searching]

    def time(self, fit_options: FitOptions, geometry: Geometry) -> float:
        # A share usually takes a good part of the components.
        rank = min(geometry.n_samples, geometry.n_features)
        for_share = int((fit_options.share or 0) ** 4 * rank / 4)
        count = max(first_count(fit_options, geometry), for_share)
        block = SearchSizes.leanest(count, geometry).width
        length = geometry.n_samples if self.by_columns else geometry.n_features

        entries = geometry.n_samples * geometry.row_entries
        reading = entries * READ_VALUE
        if self.by_columns:
            reading += entries * TRANSPOSE_VALUE / 2 + pieces_time(geometry)
        updating = BASIS_UPDATE * length * block * (count + block)
        return self.passes(geometry) * (block * vector_time(geometry) + reading + updating)

    def giving_up_after(self, time: float, geometry: Geometry) -> Solver:
        return replace(self, patience=time / vector_time(geometry))

    def run(self, problem: Problem) -> Spectrum | None:
        with problem.solving():
            search = Search(problem, self.by_columns, self.single, self.patience)
            found = search.run()
        if found is None:
            return None
        shares, vectors, residuals = found
        operator = search.operator
        loadings = search.loadings
        del search  # frees its basis before the last pass

        values = shares * operator.total
        moments = operator.moments
        if loadings is not None:
            vectors = as_components(loadings, values)
        elif self.by_columns:
            vectors = find_loadings(operator.problem, moments, values, vectors, single=False)

        fit_options = problem.fit_options
        most = fit_options.most_components(moments.mean.count, problem.n_features)
        count = max(len(values), 1) if fit_options.share else most
        return Spectrum(
            mean=moments.mean,
            scale=fit_options.scaling.scale(moments.squares, moments.mean.weight),
            values=np.pad(values, (0, count))[:count],
            vectors=vectors,
            total=operator.total,
            residuals=np.pad(residuals, (0, count))[:count],
        )
