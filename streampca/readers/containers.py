"""What formats with several arrays and attributes have in common."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streampca.errors import InputError

MOST_LISTED = 8


def choose_array(path: str, shapes: Mapping[str, tuple[int, ...]], var: str | None) -> str:
    """The array named `var`, or else the only one that could hold samples and features."""
    if var is not None and var.strip("/") in shapes:
        return var.strip("/")
    candidates = [name for name, shape in shapes.items() if len(shape) >= 2] or list(shapes)
    if var is None and len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise InputError(f"{path} holds no array of numbers.")
    candidates.sort(key=lambda name: (name.count("/"), name))
    listing = ", ".join(f"{name} {shapes[name]}" for name in candidates[:MOST_LISTED])
    if len(candidates) > MOST_LISTED:
        listing += f" and {len(candidates) - MOST_LISTED} more"
    problem = "holds several arrays" if var is None else f"has no array named {var!r}"
    raise InputError(f"{path} {problem}. Choose one with --var: {listing}.")


def missing_markers(label: str, attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> tuple[float, ...]:
    """The values that CF attributes declare as missing. Packed values are refused, not read raw."""
    for name, neutral in (("scale_factor", 1), ("add_offset", 0), ("_Unsigned", "false")):
        if name in attributes and not _equals(attributes[name], neutral):
            raise InputError(
                f"{label} holds packed values ({name} is set), which streampca does not unpack. Open it "
                "with xarray.open_dataset(..., chunks={}) and pass the variable to streampca in Python."
            )
    if dtype.kind not in "uif":
        return ()
    declared: Iterable[Any] = (attributes.get(name) for name in ("_FillValue", "missing_value"))
    values = [value for each in declared if each is not None for value in np.ravel(each)]
    numbers = [value for value in values if value.dtype.kind in "uif" and not np.isnan(value)]
    # A float32 array holds its markers rounded to float32.
    return tuple((dtype.type(number) if dtype.kind == "f" else number).item() for number in numbers)


def _equals(value: Any, neutral: Any) -> bool:
    return all((item.decode() if isinstance(item, bytes) else item) == neutral for item in np.ravel(value))
