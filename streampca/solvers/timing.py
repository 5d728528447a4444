"""What the solvers' operations take, in nanoseconds of one core, roughly as measured.

Only the ratios matter: they decide which solver is tried first.
"""

from streampca.core.tuning import tuning
from streampca.passes.geometry import Geometry

# For one value of the data, and one feature or one vector of a block.
SYRK_PRODUCT = 1 / 80
DENSE_PRODUCT = 4 / 65
SPARSE_PRODUCT = 0.55
# For one value of the data.
READ_VALUE = 1.5
TRANSPOSE_VALUE = 5
# For one array's share in a tile of columns, which holds about TILE_ENTRIES values.
PIECE = 2e5
TILE_ENTRIES = 1e6
# For each coordinate, vector of a block and tracked vector.
BASIS_UPDATE = 2


def square_time(geometry: Geometry, side: int) -> float:
    """Return the time to read the data, sum their products in a square matrix, and solve that."""
    cells = geometry.n_samples * geometry.n_features
    return cells * (side * SYRK_PRODUCT + READ_VALUE) + side**3 * tuning().eigenvector_time


def pieces_time(geometry: Geometry) -> float:
    """Return what a pass over columns loses, since each of its tiles takes a piece of every array."""
    entries = geometry.n_samples * geometry.row_entries
    return geometry.n_arrays * PIECE * max(1, entries / TILE_ENTRIES)


def vector_time(geometry: Geometry) -> float:
    """Return the time to multiply one vector of a block by X and by Xᵀ."""
    per_entry = DENSE_PRODUCT if geometry.density is None else SPARSE_PRODUCT
    return max(1, geometry.n_samples * geometry.row_entries * per_entry)
