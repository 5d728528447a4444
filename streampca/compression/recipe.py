"""All that an archive's chunks share: how values are predicted, and how what remains is stored."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.compression.arranging import Arrangement, group_by_size
from streampca.compression.patches import Patches
from streampca.compression.sections import join, pack_integers, split, unpack_integers
from streampca.core.regions import Shape
from streampca.core.tiles import Array

NUMBERS = ("low", "high", "step", "origin", "centre_step", "unit")


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """value = (scores @ (multipliers · basis)) · unit + centre + residual · step, clipped and rounded.

    The product is of integers, and small enough to be exact, so every BLAS gives the same bits.
    """

    dtype: np.dtype[Any]
    low: float
    high: float
    step: float  # 0 where all values are stored exactly
    residuals: Arrangement
    origin: float = 0
    centre_step: float = 0
    centre: Array | None = None  # in those steps, from the origin
    mask: Array | None = None  # the features that decode to NaN
    unit: float = 0
    basis: Array | None = None
    multipliers: Array | None = None
    scores: Arrangement | None = None
    basis_differences: tuple[int, ...] = ()
    patch: Shape = ()  # what the basis covers, where that is not a whole row

    @property
    def shape(self) -> Shape:
        return self.residuals.shape

    @property
    def n_components(self) -> int:
        return 0 if self.basis is None else len(self.basis)

    @property
    def row_components(self) -> int:
        """Those that are as long as a row, and so take memory and time to read."""
        return 0 if self.patch else self.n_components

    @property
    def patches(self) -> Patches | None:
        return Patches(self.shape, self.patch) if self.patch else None

    @cached_property
    def centre_values(self) -> Array:
        steps = np.zeros(int(np.prod(self.shape))) if self.centre is None else self.centre
        values = steps * self.centre_step + self.origin
        return values if self.mask is None else np.where(self.mask, np.nan, values)

    def weights(self, dtype: Any) -> Array:
        assert self.basis is not None
        assert self.multipliers is not None
        return np.multiply(self.basis, self.multipliers[:, None], dtype=dtype, casting="unsafe")

    def to_bytes(self) -> bytes:
        head: dict[str, Any] = {name: float(getattr(self, name)) for name in NUMBERS}
        head |= {"k": self.n_components, "patch": self.patch, "basis_differences": self.basis_differences}
        arrangements = [each for each in (self.residuals, self.scores) if each]
        head["arrangements"] = [(each.differences, each.by_columns) for each in arrangements]
        smooth = Arrangement(self.shape, self.basis_differences)
        vectors = [self.mask, self.multipliers, *(each.groups for each in arrangements)]
        sections = [json.dumps(head, separators=(",", ":")).encode()]
        sections += [b""] if self.centre is None else smooth.pack(self.centre[None])
        sections += [b"" if each is None else pack_integers(each.astype(np.int32)) for each in vectors]
        return join(
            [
                *sections,
                *(
                    []
                    if self.basis is None
                    else pack_basis(self.basis, replace(smooth, shape=self.patch or self.shape))
                ),
            ]
        )

    @classmethod
    def from_bytes(cls, data: Any, dtype: np.dtype[Any], shape: Shape) -> "Recipe":
        sections = split(data)
        head, width = json.loads(next(sections)), int(np.prod(shape))
        count, smooth = head["k"], Arrangement(shape, tuple(head["basis_differences"]))

        def vector(length: int) -> Any:
            return unpack_integers(section, length) if (section := next(sections)) else None

        centre, mask, multipliers = smooth.unpack(sections, 1)[0], vector(width), vector(count)
        residuals, *scores = (
            Arrangement(own, tuple(differences), vector(int(np.prod(own))), by_columns)
            for own, (differences, by_columns) in zip((shape, (count,)), head["arrangements"], strict=False)
        )
        basis = None
        if count:
            groups = unpack_integers(next(sections), count)
            smooth = replace(smooth, shape=tuple(head["patch"]) or shape)
            basis = np.empty((count, int(np.prod(smooth.shape))), np.int16)
            for group, size in enumerate(np.bincount(groups)):
                basis[groups == group] = smooth.unpack(sections, int(size))
        return cls(
            **{name: head[name] for name in NUMBERS},
            dtype=dtype,
            residuals=residuals,
            centre=centre,
            mask=None if mask is None else mask > 0,
            basis=basis,
            patch=tuple(head["patch"]),
            multipliers=multipliers,
            scores=scores[0] if scores else None,
            basis_differences=smooth.differences,
        )


def pack_basis(basis: Array, smooth: Arrangement) -> list[bytes]:
    """Its vectors in groups of about one size."""
    sample = np.stack(
        [smooth.symbols(row[None].astype(np.int32))[0, :: 1 + len(row) // 4096] for row in basis]
    )
    if (groups := group_by_size(sample.T, basis.shape[1])) is None:
        groups = np.zeros(len(basis), np.int32)
    pieces = (basis[groups == group].astype(np.int32) for group in range(groups.max() + 1))
    return [pack_integers(groups), *(smooth.pack(piece)[0] for piece in pieces)]
