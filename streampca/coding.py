"""From stored numbers to physical values, by the CF attributes of NetCDF and xarray."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.blocks import Tile, float_type

CODING_ATTRIBUTES = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


@dataclass(frozen=True)
class Coding:
    dtype: np.dtype[Any]  # of the physical values
    markers: tuple[float, ...] = ()  # stored values that stand for "missing"
    scale: float = 1
    offset: float = 0
    integers: np.dtype[Any] | None = None  # what the stored ones really are, as NetCDF-3 has no unsigned

    @classmethod
    def of(cls, attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> "Coding | None":
        """None where the stored values are the physical ones."""
        if dtype.kind not in "uif":
            return None
        markers = [
            marker
            for name in ("_FillValue", "missing_value")
            for marker in np.ravel(attributes.get(name, ()))
            if np.asarray(marker).dtype.kind in "uif" and not np.isnan(marker)
        ]
        unsigned = str(np.ravel(attributes.get("_Unsigned", ""))[0].astype(str)).lower()
        kind = {"true": "u", "false": "i"}.get(unsigned, dtype.kind) if dtype.kind != "f" else "f"
        stored = np.dtype(f"{kind}{dtype.itemsize}")
        # A float32 array holds its markers rounded to float32, and unsigned ones are declared as signed.
        if kind == "f" or kind != dtype.kind:
            with np.errstate(all="ignore"):
                markers = [marker.astype(stored) for marker in markers]
        scale, offset = (
            np.ravel(attributes[name])[0] if name in attributes else None
            for name in ("scale_factor", "add_offset")
        )
        physical = float_type(stored) if markers and kind != "f" else stored
        if factors := [each for each in (scale, offset) if each is not None]:
            # As in xarray, float32 serves only where the attributes ask for it.
            is_single = scale is not None and all(each.dtype.str[1:] == "f4" for each in factors)
            physical = float_type(stored) if is_single else np.dtype(np.float64)
        elif not markers and kind == dtype.kind:
            return None
        return cls(
            physical,
            tuple(dict.fromkeys(marker.item() for marker in markers)),
            1 if scale is None else float(scale),
            0 if offset is None else float(offset),
            stored if kind != dtype.kind else None,
        )

    def decode(self, stored: Tile) -> Tile:
        """It may be `stored` itself."""
        stored = stored if self.integers is None else stored.astype(self.integers)
        marked = [mask for marker in self.markers if (mask := stored == marker).any()]
        is_packed = (self.scale, self.offset) != (1, 0)
        values = stored.astype(self.dtype, copy=is_packed or bool(marked))
        if is_packed:
            values *= self.scale
            values += self.offset
        for mask in marked:
            np.copyto(values, np.nan, where=mask)
        return values
