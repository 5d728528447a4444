"""Features are matched by position, so two data sets must agree on what their positions and values mean."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streampca.core.errors import InputError
from streampca.core.regions import without_item
from streampca.core.tiles import Array
from streampca.dataset.coordinates import TEXT, Attributes, Coordinate, as_text
from streampca.dataset.layout import Layout
from streampca.dataset.physical_units import PASCALS, normalised
from streampca.dataset.times import in_units_of, is_time

# Two grids are the same where they differ by no more than float32's rounding.
GRID_ROUNDING = 2.0**-22


@dataclass(frozen=True)
class FeatureDescription:
    """What one input or model says about its features, for comparison with another."""

    label: str
    layout: Layout
    coordinates: Iterable[Coordinate]  # of the features
    attributes: Attributes

    def check_against(self, other: "FeatureDescription") -> None:
        """Refuse features whose dimensions, grid, quantity or units differ from those of `other`."""
        self._check_dimensions(other)
        other_grid = other._grid()
        for key, (name, coordinate) in self._grid().items():
            if key in other_grid:
                _, other_coordinate = other_grid[key]
                check_labels(self.label, name, coordinate, other.label, other_coordinate)
        self._check_quantity(other)

    def is_same_variable(self, other: "FeatureDescription") -> bool:
        """Tell whether both have the same name or standard name. An unlabelled array matches any."""
        if not all(each.layout.dimensions and each.layout.name for each in (self, other)):
            return True
        standard_name = self.attributes.get("standard_name")
        is_one_quantity = standard_name and standard_name == other.attributes.get("standard_name")
        return self.layout.name == other.layout.name or bool(is_one_quantity)

    def check_same_variable(self, other: "FeatureDescription") -> None:
        """Refuse to pool the rows of different variables."""
        if not self.is_same_variable(other):
            raise InputError(
                f"{self.label} holds the variable {self.layout.name}, but {other.label} holds "
                f"{other.layout.name}. Choose one with --var or, if they are the same quantity, give them "
                "the same name or standard_name attribute."
            )

    def _check_quantity(self, other: "FeatureDescription") -> None:
        """Refuse different standard names or units, where both sides state them."""
        names = [str(each.attributes.get("standard_name", "")).strip() for each in (self, other)]
        if all(names) and names[0] != names[1]:
            raise InputError(
                f"{self.label} holds {names[0]}, but {other.label} holds {names[1]}. Check --var or, if both "
                "are meant, give them the same standard_name attribute."
            )
        units = [each.attributes.get("units") for each in (self, other)]
        if all(units) and normalised(units[0]) != normalised(units[1]):
            raise InputError(
                f"{self.label} is in {units[0]}, but {other.label} is in {units[1]}. Convert one of them or, "
                "if both mean the same, give them the same units attribute."
            )

    def _check_dimensions(self, other: "FeatureDescription") -> None:
        """Refuse the same dimensions in another order, or with the samples along another of them."""
        dimensions = self.layout.dimensions or ()
        other_dimensions = other.layout.dimensions or ()
        names = without_item(dimensions, self.layout.sample_axis)
        others = without_item(other_dimensions, other.layout.sample_axis)
        has_same_names = sorted(names) == sorted(others) or sorted(dimensions) == sorted(other_dimensions)
        if names != others and has_same_names:
            raise InputError(
                f"{self.label} has features along {names}, but {other.label} has them along {others}. "
                "Check --sample-axis, or put both in the same order."
            )

    def _grid(self) -> dict[str | int, tuple[str, Coordinate]]:
        """Return the named coordinates, under keys by which two grids can be matched.

        An index goes by its place among the features' axes, since files call it lat or latitude.
        """
        grid: dict[str | int, tuple[str, Coordinate]] = {}
        for name, coordinate in self.layout.name_all(self.coordinates).items():
            if coordinate.name:
                grid[coordinate.name] = (name, coordinate)
            else:
                axis = coordinate.axes[0]
                feature_axis = axis - 1 if axis > self.layout.sample_axis else axis
                grid[feature_axis] = (name, coordinate)
        return grid


def check_labels(label: str, name: str, coordinate: Coordinate, other_label: str, other: Coordinate) -> None:
    """Refuse two coordinates of one shape whose labels differ. Of scalars, only levels are compared."""
    is_scalar = not coordinate.shape
    if other.shape != coordinate.shape or (is_scalar and not _are_levels(coordinate, other)):
        return
    if is_time(coordinate.attributes):  # files may each count from their own first day
        coordinate = in_units_of(coordinate, other.attributes) or coordinate
    own = coordinate.read().ravel()
    theirs = other.read().ravel()
    if is_scalar:
        factor = _pascals(coordinate) / _pascals(other)
        if factor != 1:
            own = own * factor

    differs = _differs(own, theirs)
    if not differs.any():
        return
    if coordinate.is_text == other.is_text and not _differs(np.sort(own), np.sort(theirs)).any():
        raise InputError(
            f"{label} has its {name} labels in another order than {other_label}. Put both in the same order."
        )
    at = int(np.argmax(differs))
    raise InputError(
        f"{label} is on another grid than {other_label}: {name} {at} is {own[at]} in one and "
        f"{theirs[at]} in the other. Regrid one of them, or check --sample-axis."
    )


def differing_scalars(coordinates: Iterable[Coordinate], others: Iterable[Coordinate]) -> set[str]:
    """Return the names of the scalar coordinates that only one side has, or that have other values."""
    own = {each.name: each for each in coordinates if each.name and not each.axes}
    theirs = {each.name: each for each in others if each.name and not each.axes}
    names = own.keys() ^ theirs.keys()
    for name in own.keys() & theirs.keys():
        if _are_levels(own[name], theirs[name]):
            continue  # `check_labels` refuses those that differ
        converted = in_units_of(own[name], theirs[name].attributes)
        if converted is None or as_text(converted.read().item()) != as_text(theirs[name].read().item()):
            names.add(name)
    return names


def _are_levels(*scalars: Coordinate) -> bool:
    """Tell whether the scalars are vertical by CF's rules, and comparable.

    Other scalars, such as an ensemble's member, may well differ between inputs.
    """
    units = {normalised(each.attributes.get("units")) for each in scalars}
    first = scalars[0].attributes
    is_pressure = units <= PASCALS.keys()
    is_vertical = "positive" in first or first.get("axis") == "Z"
    is_numeric = not any(each.is_text for each in scalars)
    return is_numeric and (is_pressure or (is_vertical and len(units) == 1))


def _pascals(level: Coordinate) -> float:
    """Return the pascals in one unit of a pressure level, or 1 for any other level."""
    return PASCALS.get(normalised(level.attributes.get("units")), 1)


def _differs(own: Array, theirs: Array) -> Array:
    """Return a mask of the labels that differ, for floats by more than rounding."""
    if TEXT in (own.dtype, theirs.dtype) or "f" not in (own.dtype.kind, theirs.dtype.kind):
        return own != theirs
    allowed = GRID_ROUNDING * np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max()
    return ~np.isclose(own, theirs, rtol=0, atol=allowed, equal_nan=True)
