"""Comparing CF time coordinates whose units differ, as in files that each count from their own first day."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

from streampca.core.errors import import_extra
from streampca.core.tiles import Array
from streampca.dataset.coordinates import TEXT, Attributes, Coordinate, Pieces, as_text, mapped
from streampca.dataset.physical_units import normalised

CALENDAR_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
# These count the same days, and name them differently before the reform of 1582.
GREGORIAN = {"standard", "proleptic_gregorian"}
REFORM_YEAR = 1582
# The length of each unit of time, by a pattern for its spellings.
NANOSECONDS = {
    "nanosec(ond)?s?|ns": 1,
    "microsec(ond)?s?|us": 10**3,
    "millisec(ond)?s?|msecs?|ms": 10**6,
    "sec(ond)?s?|s": 10**9,
    "min(ute)?s?": 60 * 10**9,
    "hours?|hrs?|h": 3600 * 10**9,
    "days?|d": 86400 * 10**9,
}
FRACTION_NOISE = 8  # last places by which converting a time may have changed it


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


def in_nanoseconds(coordinate: Coordinate, attributes: Attributes) -> Coordinate | None:
    """Return times as text: the nanoseconds since the origin of `attributes`. None if they can't be compared.

    One time gives one text in any units, since no step goes through float64's 16 digits.
    """
    own = coordinate.attributes
    if coordinate.is_text or not is_time(own) or in_units_of(coordinate, attributes) is None:
        return None
    step = _nanoseconds_in_unit(own)
    is_same = own["units"] == attributes["units"] and _calendar(own) == _calendar(attributes)
    if step is None or _nanoseconds_in_unit(attributes) is None:  # such as months, whose length varies
        return coordinate if is_same else None
    shift = 0
    if not is_same:
        own_start, _ = _start_and_step(own)
        start, _ = _start_and_step(attributes)
        if own_start.calendar != start.calendar:
            own_start = own_start.change_calendar(start.calendar, has_year_zero=start.has_year_zero)
        shift = (own_start - start) // timedelta(microseconds=1) * 1000
    pieces = mapped(partial(_count_nanoseconds, step, shift), coordinate.pieces)
    return replace(coordinate, dtype=TEXT, pieces=pieces, attributes={})


def _nanoseconds_in_unit(attributes: Attributes) -> int | None:
    unit = attributes["units"].partition(" since ")[0].strip().lower()
    return next((length for names, length in NANOSECONDS.items() if re.fullmatch(names, unit)), None)


def _count_nanoseconds(step: int, shift: int, times: Array) -> Array:
    """Return times in units of `step` nanoseconds as text. A missing one is empty."""
    texts = np.full(len(times), "", TEXT)
    for position, time in enumerate(times):
        if not np.isfinite(time):
            continue
        whole = math.floor(time) if times.dtype.kind == "f" else int(time)
        rest = 0
        if time != whole:
            # A fraction such as 1/24 is inexact, so it is rounded to the digits that its dtype holds.
            noise = FRACTION_NOISE * abs(float(np.spacing(time))) * step
            tick = 10 ** min(9, max(0, math.ceil(math.log10(noise))))
            rest = round((float(time) - whole) * step / tick) * tick
        texts[position] = str(whole * step + rest + shift)
    return texts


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
