"""From eigenvectors of the samples × samples matrix to components, in one more pass over the columns."""

from functools import partial

import numpy as np

from streampca.core.tiles import Array, orthonormalise
from streampca.core.tuning import tuning
from streampca.passes.geometry import Geometry
from streampca.passes.planner import Cost
from streampca.solvers.problem import Problem
from streampca.stats.centring import Centring
from streampca.stats.images import LoadingAccumulator
from streampca.stats.moments import Moments

# What each feature takes for its moments, weight and position, and in the model's own vectors.
FEATURE_BYTES = 128


def tile_costs(geometry: Geometry, vectors: int) -> tuple[int, int]:
    """Return the bytes for each row, and the rows in a tile, to multiply tiles by so many vectors."""
    if geometry.density is None:
        rows = max(32, min(512, 2 * tuning().loadings_tile_cells // geometry.n_features))
        return 8 * geometry.n_features + 24 * vectors, rows

    # Each tile's product has a value for every feature, which enough entries must pay for.
    tile_entries = max(tuning().loadings_tile_cells // 4, 64 * geometry.n_features)
    row_entries = max(vectors, geometry.row_entries)
    rows = -(-tile_entries // row_entries)  # rounded up
    return 64 * geometry.row_entries + 24 * vectors, rows


def column_tile_costs(geometry: Geometry, vectors: int) -> tuple[int, int]:
    """Return the bytes for each column, and the columns in a tile, to multiply tiles by so many vectors."""
    per_column, columns = tile_costs(geometry.turned(), vectors)
    if geometry.density is None:
        # A dense tile is wider, since each sample's share of it may take a read of its own.
        columns = min(8192, 8 * columns)
    return per_column, columns


def loadings_cost(geometry: Geometry, count: int) -> Cost:
    """Return the memory of the pass that finds the loadings of `count` components."""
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
    """Return the components of the `values` that aren't 0, in one pass over the columns."""
    rank = int(np.count_nonzero(values))
    if not rank:
        return np.empty((0, len(moments.squares)))
    single = single and problem.fit_options.scaling.suits_single(moments)
    cost = loadings_cost(problem.passes.geometry, rank)
    loadings = project(problem, "Projecting", cost, moments, vectors[:rank], single)
    return as_components(loadings, values)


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
