"""Comparing CF time coordinates whose units differ, as in files that each count from their own first day."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import import_extra
from streampca.core.tiles import Array
from streampca.dataset.coordinates import TEXT, Attributes, Coordinate, Pieces, as_text
from streampca.dataset.physical_units import normalised

CALENDAR_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
# These count the same days, and name them differently before the reform of 1582.
GREGORIAN = {"standard", "proleptic_gregorian"}
REFORM_YEAR = 1582


def is_time(attributes: Attributes) -> bool:
    """Tell whether the attributes have CF's units of time, such as "days since 2000-01-01"."""
    return " since " in str(attributes.get("units"))


def in_units_of(coordinate: Coordinate, attributes: Attributes) -> Coordinate | None:
    """Return the coordinate in the units and calendar of `attributes`, or None if that is impossible."""
    own = coordinate.attributes
    calendars = {_calendar(own), _calendar(attributes)}
    if len(calendars) > 1 and calendars != GREGORIAN:
        return None
    if coordinate.is_text:
        return coordinate
    if not (is_time(own) and is_time(attributes)):
        return coordinate if normalised(own.get("units")) == normalised(attributes.get("units")) else None
    if own["units"] == attributes["units"] and (len(calendars) == 1 or _starts_after_reform(own)):
        return coordinate

    try:
        own_start, own_step = _start_and_step(own)
        start, step = _start_and_step(attributes)
        if len(calendars) > 1:
            own_start = own_start.change_calendar(start.calendar, has_year_zero=start.has_year_zero)
        shift = (own_start - start).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return None
    pieces = partial(_converted, coordinate.pieces, own_step, shift, step)
    return replace(coordinate, dtype=np.dtype(np.float64), pieces=pieces, attributes=attributes)


def spelled_out(coordinate: Coordinate) -> Coordinate:
    """Return the coordinate as text that needs no attributes: dates, or else numbers with their units."""
    if coordinate.is_text:
        return coordinate
    pieces = partial(_spelled, coordinate.pieces, coordinate.attributes)
    return replace(coordinate, dtype=TEXT, pieces=pieces, attributes={})


def _calendar(attributes: Attributes) -> str:
    name = str(attributes.get("calendar", "standard")).lower()
    return CALENDAR_SYNONYMS.get(name, name)


def _starts_after_reform(attributes: Attributes) -> bool:
    year = re.search(r" since +(\d+)-", attributes["units"])
    return year is not None and int(year[1]) > REFORM_YEAR


def _dates(values: Array | list[int], attributes: Attributes) -> Any:
    """Return the cftime dates that these numbers stand for."""
    cftime = import_extra("cftime", "netcdf", "Times in different units or calendars")
    units = attributes["units"]
    if units.startswith("nano"):  # xarray writes these, but cftime stops at microseconds
        values = np.divide(values, 1000)
        units = units.replace("nano", "micro", 1)
    return cftime.num2date(values, units, _calendar(attributes))


def _start_and_step(attributes: Attributes) -> tuple[Any, float]:
    """Return the date of time 0, and the seconds in one unit."""
    start, later = _dates([0, 1000], attributes)
    return start, (later - start).total_seconds() / 1000


def _converted(
    pieces: Pieces, own_step: float, shift: float, step: float, start: int, stop: int
) -> Iterator[Array]:
    """Yield times in another unit. Both steps and the shift between the two origins are in seconds."""
    return ((piece.astype(np.float64) * own_step + shift) / step for piece in pieces(start, stop))


def _spelled(pieces: Pieces, attributes: Attributes, start: int, stop: int) -> Iterator[Array]:
    for piece in pieces(start, stop):
        is_known = ~np.isnan(piece)
        labels = np.full(len(piece), "", TEXT)
        labels[is_known] = _spell(piece[is_known], attributes)
        yield labels


def _spell(values: Array, attributes: Attributes) -> list[str]:
    """Return the values as ISO dates where that is possible, and else as numbers with their units."""
    if is_time(attributes):
        try:
            return [date.isoformat() for date in _dates(values, attributes)]
        except (ValueError, TypeError, OverflowError):
            pass  # such as years, or a calendar of another planet
    return [f"{as_text(value)} {attributes.get('units', '')}".strip() for value in values]
