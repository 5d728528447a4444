"""What an axis or a coordinate stands for, by its name and its CF attributes."""

import re

from streampca.dataset.coordinates import Attributes
from streampca.dataset.times import is_time

LATITUDE_NAMES = ("lat", "latitude", "nav_lat", "xlat")
LONGITUDE_NAMES = ("lon", "longitude", "nav_lon", "xlong")
OTHER_SPACE_NAMES = ("x", "y", "z", "rlat", "rlon", "lev", "level", "plev", "depth", "height")
TIME_NAMES = ("time", "valid_time", "time_counter")


def is_latitude(name: str, attributes: Attributes) -> bool:
    """Tell whether a coordinate is a latitude."""
    return (
        name.lower() in LATITUDE_NAMES
        or attributes.get("standard_name") == "latitude"
        or _has_units(attributes, r".*_(north|n)|degrees?n")
    )


def is_horizontal(name: str, attributes: Attributes) -> bool:
    """Tell whether a coordinate is a latitude or a longitude."""
    return (
        is_latitude(name, attributes)
        or name.lower() in LONGITUDE_NAMES
        or attributes.get("standard_name") == "longitude"
        or _has_units(attributes, r"degrees?_?(east|e)")
    )


def is_in_space(name: str, attributes: Attributes) -> bool:
    """Tell whether a coordinate is horizontal or vertical."""
    return (
        is_horizontal(name, attributes)
        or name.lower() in OTHER_SPACE_NAMES
        or attributes.get("axis") in ("X", "Y", "Z")
        or "positive" in attributes
    )


def is_in_time(name: str, attributes: Attributes) -> bool:
    """Tell whether a coordinate is a time."""
    return name.lower() in TIME_NAMES or attributes.get("axis") == "T" or is_time(attributes)


def _has_units(attributes: Attributes, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, str(attributes.get("units")), re.IGNORECASE))
