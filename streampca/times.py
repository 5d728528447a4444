"""Comparing CF time coordinates whose units differ, as in files that each count from their own first day."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.blocks import Array
from streampca.coordinates import Attributes, Coordinate, Pieces
from streampca.errors import import_extra

CALENDAR_SYNONYMS = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",  # the same since 1582
    "365_day": "noleap",
    "366_day": "all_leap",
}


def is_time(attributes: Attributes) -> bool:
    return " since " in str(attributes.get("units"))


def in_units_of(coordinate: Coordinate, attributes: Attributes) -> Coordinate | None:
    """None where its values can't be put in the units of these attributes."""
    both = (coordinate.attributes, attributes)
    units = [each.get("units") for each in both]
    calendars = [str(each.get("calendar", "standard")).lower() for each in both]
    if len({CALENDAR_SYNONYMS.get(name, name) for name in calendars}) > 1:
        return None
    if units[0] == units[1] or coordinate.is_text:
        return coordinate
    if not all(map(is_time, both)):
        return None
    cftime = import_extra("cftime", "netcdf", "Times in different units")
    try:
        own, theirs = (cftime.num2date([0, 1], *each) for each in zip(units, calendars, strict=True))
        step = theirs[1] - theirs[0]
        is_alike = own[0].calendar == theirs[0].calendar
        shift = own[0] if is_alike else own[0].change_calendar(theirs[0].calendar)
        linear = (own[1] - own[0]).total_seconds(), (shift - theirs[0]).total_seconds(), step.total_seconds()
    except (ValueError, TypeError, OverflowError):
        return None
    pieces = partial(_converted, coordinate.pieces, *linear)
    return replace(coordinate, dtype=np.dtype(np.float64), pieces=pieces, attributes=attributes)


def _converted(
    pieces: Pieces, own_step: float, shift: float, step: float, start: int, stop: int
) -> Iterator[Array]:
    return ((piece.astype(np.float64) * own_step + shift) / step for piece in pieces(start, stop))
