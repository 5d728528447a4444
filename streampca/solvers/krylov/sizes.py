"""How many vectors a Krylov search multiplies, follows and keeps, and the memory that takes."""

import math
from dataclasses import dataclass

from streampca.passes.planner import Cost, Geometry
from streampca.solvers.loadings import FEATURE_BYTES, column_tile_costs, tile_costs
from streampca.solvers.options import FitOptions

FIRST_GUESS = 32  # of the components that a share takes
SPARE = 16
# The blocks that the basis holds beside the tracked vectors, from most memory to least.
DEPTHS = (16, 8, 4, 2)


@dataclass(frozen=True)
class SearchSizes:
    count: int  # of the eigenpairs wanted
    width: int  # of the block that one pass multiplies
    tracked: int  # Ritz pairs with residuals; those past `count` show the gaps
    capacity: int  # of the basis

    @classmethod
    def of(cls, count: int, geometry: Geometry, depth: int, is_wide: bool = False) -> "SearchSizes":
        """Narrow blocks take fewer products in all, and wide ones fewer passes. BLAS gains from width."""
        width = count + SPARE
        if not is_wide:
            width = min(width, 32 + 2 * count // 3 if geometry.density is None else max(24, count // 4))
        width = 8 * math.ceil(width / 8)
        tracked = max(width, count + (3 * width // 4 if depth > DEPTHS[-1] else SPARE))
        return cls(count, width, tracked, tracked + depth * width)

    @classmethod
    def leanest(cls, count: int, geometry: Geometry, is_wide: bool = False) -> "SearchSizes":
        return cls.of(count, geometry, DEPTHS[-1], is_wide)

    def cost(self, geometry: Geometry, by_columns: bool) -> Cost:
        length = geometry.n_samples if by_columns else geometry.n_features
        width, tracked, capacity = (min(length, each) for each in (self.width, self.tracked, self.capacity))
        per_row, rows = (column_tile_costs if by_columns else tile_costs)(geometry, width)
        block, basis = 8 * length * width, 16 * capacity * (length + capacity)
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
    return 8 if geometry.density is None else 14


def first_count(fit_options: FitOptions, geometry: Geometry) -> int:
    most = fit_options.most_components(geometry.n_samples, geometry.n_features)
    return min(most, FIRST_GUESS) if (fit_options.share or 1) < 1 else most
