"""How many vectors a Krylov search multiplies, follows and keeps, and the memory that takes."""

import math
from dataclasses import dataclass

from streampca.core.tuning import tuning
from streampca.passes.geometry import Geometry
from streampca.passes.planner import Cost
from streampca.solvers.loadings import FEATURE_BYTES, column_tile_costs, tile_costs
from streampca.solvers.options import FitOptions

FIRST_GUESS = 32  # of the components that a share takes
SPARE = 16  # vectors beyond those that are wanted


@dataclass(frozen=True)
class SearchSizes:
    """The numbers of vectors in a Krylov search."""

    count: int  # of the eigenpairs wanted
    width: int  # of the block that one pass multiplies
    tracked: int  # Ritz pairs with residuals; those past `count` show the gaps
    capacity: int  # of the basis

    @classmethod
    def of(cls, count: int, geometry: Geometry, depth: int, is_wide: bool = False) -> "SearchSizes":
        """Return the sizes to find `count` pairs, with a basis of `depth` blocks beside the tracked vectors.

        Narrow blocks take fewer products in all, and wide ones fewer passes. BLAS gains from width.
        """
        width = count + SPARE
        if not is_wide:
            is_dense = geometry.density is None
            narrow = 32 + 2 * count // 3 if is_dense else max(24, count // 4)
            width = min(width, narrow)
        width = 8 * math.ceil(width / 8)

        beyond = 3 * width // 4 if depth > tuning().krylov_depths[-1] else SPARE
        tracked = max(width, count + beyond)
        return cls(count, width, tracked, capacity=tracked + depth * width)

    @classmethod
    def leanest(cls, count: int, geometry: Geometry, is_wide: bool = False) -> "SearchSizes":
        """Return the sizes that take the least memory."""
        return cls.of(count, geometry, tuning().krylov_depths[-1], is_wide)

    def cost(self, geometry: Geometry, by_columns: bool) -> Cost:
        """Return the memory of the search's passes, with all that it keeps between them."""
        length = geometry.n_samples if by_columns else geometry.n_features
        width = min(length, self.width)
        tracked = min(length, self.tracked)
        capacity = min(length, self.capacity)
        per_row, rows = column_tile_costs(geometry, width) if by_columns else tile_costs(geometry, width)

        block = 8 * length * width
        basis = 16 * capacity * (length + capacity)  # with its images, and the operator in it
        return Cost(
            per_row=per_row,
            per_thread=4 * block + 64 * length,
            per_result=block,
            shared=basis + 8 * length * tracked + 4 * block + FEATURE_BYTES * geometry.n_features,
            finish=16 * length * tracked + 2 * block + 48 * capacity**2,
            tile_rows=rows,
            part_rows=8 * rows,
            by_columns=by_columns,
            takes_sparse=True,
            repeats=True,
        )


def usual_passes(geometry: Geometry) -> int:
    """Return how many passes a search usually takes. Sparse data have narrower blocks, and take more."""
    return 8 if geometry.density is None else 14


def first_count(fit_options: FitOptions, geometry: Geometry) -> int:
    """Return how many eigenpairs to search for at first. For a share, that is a guess."""
    most = fit_options.most_components(geometry.n_samples, geometry.n_features)
    return most if fit_options.share in (None, 1) else min(most, FIRST_GUESS)
