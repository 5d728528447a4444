"""From eigenvectors of the samples × samples matrix to components, in one more pass over the columns."""

from functools import partial

import numpy as np

from streampca.core.tiles import Array, orthonormalise
from streampca.passes.planner import Cost, Geometry
from streampca.solvers.problem import Problem
from streampca.stats.centring import Centring
from streampca.stats.images import LoadingAccumulator
from streampca.stats.moments import Moments

# Moments, weights, positions and the model's own vectors.
FEATURE_BYTES = 128
TILE_CELLS = 4_000_000  # twice this, in float32, is as much as the allocator reuses


def tile_costs(geometry: Geometry, vectors: int) -> tuple[int, int]:
    """For products of row tiles with so many vectors: the bytes for each row, and the rows in a tile."""
    if geometry.density is None:
        rows = max(32, min(512, 2 * TILE_CELLS // geometry.n_features))
        return 8 * geometry.n_features + 24 * vectors, rows
    # Each tile's product has a value for every feature, which enough entries must pay for.
    rows = -(-max(TILE_CELLS // 4, 64 * geometry.n_features) // max(vectors, geometry.row_entries))
    return 64 * geometry.row_entries + 24 * vectors, rows


def column_tile_costs(geometry: Geometry, vectors: int) -> tuple[int, int]:
    """Wider, since each sample's share of a dense tile may take a read of its own."""
    per_column, columns = tile_costs(geometry.turned(), vectors)
    return per_column, columns if geometry.density is not None else min(8192, 8 * columns)


def loadings_cost(geometry: Geometry, count: int) -> Cost:
    per_column, columns = column_tile_costs(geometry, count)
    components = 8 * count * geometry.n_features
    return Cost(
        per_row=per_column,
        shared=components + FEATURE_BYTES * geometry.n_features + 24 * count * geometry.n_samples,
        finish=2 * components,
        tile_rows=columns,
        by_columns=True,
        takes_sparse=True,
    )


def find_loadings(problem: Problem, moments: Moments, values: Array, vectors: Array, single: bool) -> Array:
    """The components of the `values` that aren't 0."""
    rank, fit_options = int(np.count_nonzero(values)), problem.fit_options
    if not rank:
        return np.empty((0, len(moments.squares)))
    single = single and fit_options.scaling.suits_single(moments)
    cost = loadings_cost(problem.passes.geometry, rank)
    return as_components(project(problem, "Projecting", cost, moments, vectors[:rank], single), values)


def project(
    problem: Problem, label: str, cost: Cost, moments: Moments, vectors: Array, single: bool
) -> Array:
    """Return the loadings Xᵀv, in a row for each of the vectors."""
    block = np.ascontiguousarray(vectors.T, np.float32 if single else np.float64)
    start = partial(LoadingAccumulator, block, Centring.of(moments, problem.fit_options.center))
    loadings = problem.reduce(label, cost, start).assemble()
    loadings *= problem.fit_options.scaling.multipliers(moments)
    return loadings


def as_components(loadings: Array, values: Array) -> Array:
    """Return the loadings of the `values` that aren't 0, made orthonormal in place."""
    rank = int(np.count_nonzero(values))
    components = loadings[:rank]
    components /= np.sqrt(values[:rank, None])
    return orthonormalise(components)
