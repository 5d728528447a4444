"""From stored numbers to physical values, by the CF attributes of NetCDF and xarray.

A value is missing where netCDF4 or xarray takes it for missing.
`tests/readers/test_libraries.py` holds this to both.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Array, Tile, float_type

CODING_ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
# What NetCDF stores where a variable without a _FillValue has no value. In bytes it counts as a value.
DEFAULT_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Packing:
    """How stored values are masked, scaled and shifted to give the physical ones."""

    dtype: np.dtype[Any]  # of the physical values
    markers: tuple[float, ...] = ()  # stored values that stand for "missing"
    scale: float = 1
    offset: float = 0
    integers: np.dtype[Any] | None = None  # what the stored ones really are, as NetCDF-3 has no unsigned
    valid: tuple[float, float] = UNBOUNDED  # stored values outside this range are missing too

    @classmethod
    def of(
        cls, attributes: Mapping[str, Any], dtype: np.dtype[Any], is_netcdf: bool = False
    ) -> "Packing | None":
        """Return the packing that the attributes declare, or None if stored values are the physical ones.

        Only a NetCDF variable has a default fill value and a valid range.
        """
        if dtype.kind not in "uif":
            return None
        if _word(attributes, "dtype") == "bool":  # as xarray stores them, in bytes
            return cls(np.dtype(bool))
        stored = _true_type(attributes, dtype)
        changes_sign = stored.kind != dtype.kind

        markers = [*_numbers(attributes, "_FillValue"), *_numbers(attributes, "missing_value")]
        # Floats would round 64-bit integers, which only a declared marker is worth.
        may_have_gaps = bool(markers) or stored.itemsize < 8
        if is_netcdf and "_FillValue" not in attributes and dtype.str[1:] in DEFAULT_FILLS:
            markers.append(dtype.type(DEFAULT_FILLS[dtype.str[1:]]))
        # A float32 array holds its markers rounded to float32, and unsigned ones are declared as signed.
        if stored.kind == "f" or changes_sign:
            with np.errstate(all="ignore"):
                markers = [marker.astype(stored) for marker in markers]
        valid = _valid_range(attributes, dtype, stored) if is_netcdf else UNBOUNDED

        scale = _numbers(attributes, "scale_factor")[:1]
        offset = _numbers(attributes, "add_offset")[:1]
        if scale or offset:
            # As in xarray, float32 serves only where the attributes ask for it.
            is_single = scale and all(each.dtype == np.float32 for each in scale + offset)
            physical = float_type(stored) if is_single else np.dtype(np.float64)
        elif markers or valid != UNBOUNDED:
            needs_nan = stored.kind != "f" and (may_have_gaps or valid != UNBOUNDED)
            physical = float_type(stored) if needs_nan else stored
        elif changes_sign:
            physical = stored
        else:
            return None

        return cls(
            dtype=physical,
            markers=tuple(dict.fromkeys(marker.item() for marker in markers)),
            scale=float(scale[0]) if scale else 1,
            offset=float(offset[0]) if offset else 0,
            integers=stored if changes_sign else None,
            valid=valid,
        )

    @property
    def is_packed(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def as_declared(self, stored: Tile) -> Tile:
        """Return the stored values with the sign that the file declares."""
        return stored if self.integers is None else stored.astype(self.integers, copy=False)

    def gaps(self, stored: Array) -> list[Array]:
        """Return masks that together cover the missing values. The list is empty if there are none."""
        stored = self.as_declared(stored)
        masks = [stored == marker for marker in self.markers]
        if self.valid != UNBOUNDED:
            masks += [stored < self.valid[0], stored > self.valid[1]]
        return [mask for mask in masks if mask.any()]

    def decode(self, stored: Tile) -> Tile:
        """Return the physical values, which may be `stored` itself."""
        stored = self.as_declared(stored)
        gaps = self.gaps(stored)
        if gaps and self.dtype.kind != "f":
            raise InputError(
                f"An input of {self.dtype} holds NetCDF's default fill value, so some of it was never "
                f"written. To read those values as missing, pass --fill-value={self.markers[0]}."
            )
        values = stored.astype(self.dtype, copy=self.is_packed or bool(gaps))
        if self.is_packed:
            values *= self.scale
            values += self.offset
        for mask in gaps:
            np.copyto(values, np.nan, where=mask)
        return values


def unwritten_value(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> Any:
    """Return what NetCDF reads past the end of a variable of numbers."""
    declared = np.ravel(attributes.get("_FillValue", ()))
    defaults = {**DEFAULT_FILLS, "i1": -127, "u1": 255}
    return declared[0] if declared.size else defaults.get(dtype.str[1:], 0)


def _word(attributes: Mapping[str, Any], name: str) -> str:
    """Return a text attribute in lower case, or an empty text if it is absent."""
    values = np.ravel(attributes.get(name, ""))
    return str(values.astype(str)[0]).lower() if values.size else ""


def _numbers(attributes: Mapping[str, Any], name: str) -> list[Any]:
    """Return the values of a numeric attribute as NumPy scalars, without any NaN."""
    values = np.ravel(attributes.get(name, ()))
    return list(values[~np.isnan(values)]) if values.dtype.kind in "uif" else []


def _true_type(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the stored dtype in native byte order, with the sign that `_Unsigned` declares."""
    kind: str = dtype.kind
    if kind != "f":
        kind = {"true": "u", "false": "i"}.get(_word(attributes, "_Unsigned"), kind)
    return np.dtype(f"{kind}{dtype.itemsize}")


def _valid_range(
    attributes: Mapping[str, Any], dtype: np.dtype[Any], stored: np.dtype[Any]
) -> tuple[float, float]:
    """Return the least and the greatest stored value that count as present."""
    is_packed = "scale_factor" in attributes or "add_offset" in attributes

    def bounds(name: str) -> list[float]:
        given = np.array(_numbers(attributes, name))
        if is_packed and given.dtype.kind == "f" and dtype.kind != "f":
            return []  # reanalyses give these in physical units, where they say nothing of stored values
        with np.errstate(all="ignore"):
            cast = given.astype(dtype)
        # netCDF4 ignores bounds that the variable's own type can't hold.
        return cast.astype(stored).tolist() if (cast == given).all() else []

    both = bounds("valid_range")
    if len(both) == 2:
        return both[0], both[1]
    return max(bounds("valid_min"), default=-math.inf), min(bounds("valid_max"), default=math.inf)
