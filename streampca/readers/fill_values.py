"""Numbers that stand for "missing" because the user says so, though the file doesn't."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.errors import InputError
from streampca.core.tiles import Tile, float_type, is_sparse, with_entries
from streampca.dataset.coordinates import Attributes
from streampca.dataset.packing import Packing
from streampca.dataset.stored_array import StoredArray
from streampca.readers.options import ReadOptions
from streampca.readers.storage.sparse import SparseArray

# The attribute that records the fill values. A model keeps it, so that it reads new data the same way.
FILL_ATTRIBUTE = "streampca_fill_values"


def remembered_fill_values(attributes: Attributes) -> tuple[float, ...]:
    """Return the fill values that data with these attributes were read with."""
    texts = attributes.get(FILL_ATTRIBUTE, "").split()
    return ReadOptions.parse({"fill_value": texts}).fill_value


def blank_fill_values(values: tuple[float, ...], tile: Tile) -> Tile:
    """Return a tile in memory as floats, with NaN in place of these values."""
    markers = tuple(form for value in values for form in _as_stored(value, tile.dtype))
    decode = Packing(float_type(tile.dtype), markers).decode
    return with_entries(tile, decode(tile.data)) if is_sparse(tile) else decode(tile)


def with_fill_values(array: StoredArray, values: tuple[float, ...]) -> StoredArray:
    """Return the array with NaN in place of these stored values, beside those that it declares."""
    if not values or array.dtype.kind not in "buif":
        return array

    attributes = {**array.attributes, FILL_ATTRIBUTE: " ".join(map(str, values))}
    array = replace(array, attributes=attributes)
    packing = array.packing or Packing(array.dtype.newbyteorder("="))
    markers = _markers(array, packing, values)
    if not markers:
        return array

    if array.n_stored is None:
        all_markers = tuple(dict.fromkeys((*packing.markers, *markers)))
        physical_dtype = packing.dtype if packing.dtype.kind == "f" else float_type(packing.dtype)
        return replace(array, packing=replace(packing, dtype=physical_dtype, markers=all_markers))

    if 0 in markers or not isinstance(array, SparseArray):
        raise InputError(
            f"{array.label} is sparse, so --fill-value can't be 0, nor apply to Dask's blocks. "
            "Store NaN for its missing values."
        )
    return replace(array, dtype=float_type(array.dtype), markers=tuple(markers))


def _markers(array: StoredArray, packing: Packing, values: tuple[float, ...]) -> list[float]:
    """Return every form that the fill values may have among the array's stored values."""
    stored_dtype = array.dtype if packing.integers is None else packing.integers
    is_packed = packing.scale != 1 or packing.offset != 0
    markers: list[float] = []
    for value in values:
        forms = _as_stored(value, stored_dtype)
        if is_packed and not forms:
            raise InputError(
                f"{array.label} is packed as {stored_dtype}, which can't hold {value}. "
                "Give --fill-value as it is stored, before the scale and offset."
            )
        markers += forms
    return markers


def _as_stored(value: float, dtype: np.dtype[Any]) -> list[float]:
    """Return the forms that `value` may have in an array of `dtype`. There are none if it doesn't fit."""
    if dtype.kind != "f":
        least = 0 if dtype.kind == "b" else np.iinfo(dtype).min
        most = 1 if dtype.kind == "b" else np.iinfo(dtype).max
        fits = least <= value <= most and value == int(value)
        return [int(value)] if fits else []

    with np.errstate(over="ignore"):
        forms = [float(dtype.type(value))]
        # Values in float64 have often been float32 before, where 1e20 is 100000002004087734272.
        if dtype.itemsize > 4 and not isinstance(value, int):
            forms.append(float(np.float32(value)))
    # A form that underflowed or overflowed is another number altogether.
    return [form for form in forms if form == value or (form != 0 and np.isfinite(form))]
