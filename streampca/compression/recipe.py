"""All that an archive's chunks share: how values are predicted, and how what remains is stored."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streampca.compression.arranging import Arrangement, group_by_size
from streampca.compression.patches import Patches
from streampca.compression.sections import join, pack_integers, split, unpack_integers
from streampca.core.regions import Shape
from streampca.core.tiles import Array

# The fields that a stored recipe holds as floats in its JSON header.
NUMBERS = ("low", "high", "step", "origin", "centre_step", "unit")
# About so many values of a basis vector are enough to judge its size.
MEASURED_VALUES = 4096


@dataclass(frozen=True, kw_only=True, eq=False)
class Recipe:
    """How the integers of a chunk turn into its values.

    value = (scores @ (multipliers · basis)) · unit + centre + residual · step, clipped and rounded.

    The product is of integers, and small enough to be exact, so every BLAS gives the same bits.
    """

    dtype: np.dtype[Any]
    low: float  # this and the next are the range that values are clipped to
    high: float
    step: float  # 0 where all values are stored exactly
    residuals: Arrangement
    origin: float = 0
    centre_step: float = 0
    centre: Array | None = None  # in units of `centre_step`, from the origin
    mask: Array | None = None  # true for the features that decode to NaN
    unit: float = 0
    basis: Array | None = None
    multipliers: Array | None = None  # one for each vector of the basis
    scores: Arrangement | None = None
    basis_differences: tuple[int, ...] = ()  # the axes of the differences that store the basis and centre
    patch: Shape = ()  # what the basis covers, where that is not a whole row

    @property
    def shape(self) -> Shape:
        return self.residuals.shape

    @property
    def n_components(self) -> int:
        return 0 if self.basis is None else len(self.basis)

    @property
    def row_components(self) -> int:
        """The number of components that are as long as a row, and so take memory and time to read."""
        return 0 if self.patch else self.n_components

    @property
    def patches(self) -> Patches | None:
        return Patches(self.shape, self.patch) if self.patch else None

    @property
    def patches_per_row(self) -> int:
        """The number of rows of scores that each row of data has."""
        return self.patches.count if self.patches else 1

    @cached_property
    def centre_values(self) -> Array:
        """The centre in the data's units, with NaN for masked features."""
        steps = np.zeros(int(np.prod(self.shape))) if self.centre is None else self.centre
        values = steps * self.centre_step + self.origin
        return values if self.mask is None else np.where(self.mask, np.nan, values)

    def weights(self, dtype: DTypeLike) -> Array:
        """Return the basis times its multipliers, which is what the scores are multiplied by."""
        assert self.basis is not None
        assert self.multipliers is not None
        return np.multiply(self.basis, self.multipliers[:, None], dtype=dtype, casting="unsafe")

    def to_bytes(self) -> bytes:
        """Return the recipe as the sections that docs/archives.md lists."""
        arrangements = [self.residuals] if self.scores is None else [self.residuals, self.scores]
        header = {
            **{name: float(getattr(self, name)) for name in NUMBERS},
            "k": self.n_components,
            "patch": self.patch,
            "basis_differences": self.basis_differences,
            "arrangements": [(each.differences, each.by_columns) for each in arrangements],
        }
        sections = [json.dumps(header, separators=(",", ":")).encode()]

        if self.centre is None:
            sections.append(b"")
        else:
            sections += Arrangement(self.shape, self.basis_differences).pack(self.centre[None])
        sections.append(_pack_vector(self.mask))
        sections.append(_pack_vector(self.multipliers))
        sections += [_pack_vector(arrangement.groups) for arrangement in arrangements]
        if self.basis is not None:
            sections += _pack_basis(self.basis, Arrangement(self.patch or self.shape, self.basis_differences))
        return join(sections)

    @classmethod
    def from_bytes(cls, data: bytes | Array, dtype: np.dtype[Any], shape: Shape) -> "Recipe":
        """Return the recipe that `to_bytes` stored, for rows of this dtype and shape."""
        sections = split(data)
        header = json.loads(next(sections))
        n_components = header["k"]
        patch = tuple(header["patch"])
        basis_differences = tuple(header["basis_differences"])

        centre = Arrangement(shape, basis_differences).unpack(sections, 1)[0]
        mask = _unpack_vector(next(sections), int(np.prod(shape)))
        multipliers = _unpack_vector(next(sections), n_components)

        # The residuals' arrangement comes first. That of the scores follows only if there is a basis.
        arrangements = []
        row_shapes = (shape, (n_components,))
        for row_shape, (differences, by_columns) in zip(row_shapes, header["arrangements"], strict=False):
            groups = _unpack_vector(next(sections), int(np.prod(row_shape)))
            arrangements.append(Arrangement(row_shape, tuple(differences), groups, by_columns))

        basis = None
        if n_components:
            basis = _unpack_basis(sections, n_components, Arrangement(patch or shape, basis_differences))
        return cls(
            **{name: header[name] for name in NUMBERS},
            dtype=dtype,
            residuals=arrangements[0],
            centre=centre,
            mask=None if mask is None else mask > 0,
            basis=basis,
            patch=patch,
            multipliers=multipliers,
            scores=arrangements[1] if len(arrangements) > 1 else None,
            basis_differences=basis_differences,
        )


def _pack_vector(vector: Array | None) -> bytes:
    return b"" if vector is None else pack_integers(vector.astype(np.int32))


def _unpack_vector(section: bytes, length: int) -> Array | None:
    return unpack_integers(section, length) if section else None


def _pack_basis(basis: Array, arrangement: Arrangement) -> list[bytes]:
    """Group the vectors by size. Return a section that names each one's group, then one for each group."""
    n_components, length = basis.shape
    stride = 1 + length // MEASURED_VALUES
    symbols = np.stack([arrangement.symbols(vector[None].astype(np.int32))[0, ::stride] for vector in basis])
    groups = group_by_size(symbols.T, length)
    if groups is None:
        groups = np.zeros(n_components, np.int32)

    sections = [pack_integers(groups)]
    for group in range(groups.max() + 1):
        sections += arrangement.pack(basis[groups == group].astype(np.int32))
    return sections


def _unpack_basis(sections: Iterator[bytes], n_components: int, arrangement: Arrangement) -> Array:
    """Take what `_pack_basis` wrote from `sections`, and return the basis."""
    groups = unpack_integers(next(sections), n_components)
    basis = np.empty((n_components, int(np.prod(arrangement.shape))), np.int16)
    for group, size in enumerate(np.bincount(groups)):
        basis[groups == group] = arrangement.unpack(sections, int(size))
    return basis
