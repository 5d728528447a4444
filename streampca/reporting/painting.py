"""Drawing one value for each of a model's features: as an image, a map, bars or a curve."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.text import Text

from streampca.core.regions import without_item
from streampca.core.tiles import Array
from streampca.dataset.layout import is_numbered
from streampca.models.base import BaseModel

WIDTH = 11  # inches
WIDEST_PANEL = 5.5  # inches
MOST_BARS = 16
MOST_PIXELS = 400  # along each axis of an image
LONGEST_NAME = 28
MISSING_COLOUR = "#b8b0a0"

Limits = tuple[float, float]  # the values at the two ends of a colour scale


def shorten(name: object) -> str:
    """Return `name` on one line, cut short if it is long."""
    text = " ".join(str(name).split())
    return text if len(text) <= LONGEST_NAME else text[: LONGEST_NAME - 1] + "…"


def keep_literal(texts: Iterable[Text]) -> None:
    """Stop matplotlib from taking what stands between dollar signs for a formula."""
    for text in texts:
        text.set_parse_math(False)


def value_range(values: Array) -> Limits:
    """Return the lowest and the highest finite value, or 0 and 1 without any."""
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if len(finite) else (0, 1)


def largest_size(values: Array) -> float:
    """Return the largest finite magnitude, or 1 if there is none above 0."""
    low, high = value_range(values)
    return max(abs(low), abs(high)) or 1


class Painter:
    """A drawer of panels, in the form that suits the shape, names and coordinates of a model's features."""

    def __init__(self, model: BaseModel) -> None:
        shape = model.layout.feature_shape
        names = model.feature_names
        self._shape = shape
        self._names = None if not names or is_numbered(names) else names
        self._is_colour = len(shape) == 3 and shape[2] == 3 and min(shape[:2]) > 3
        self._is_compact = False

        # Of more than two axes, the two longest are shown, at the first position of the others.
        spatial_shape = shape[:2] if self._is_colour else shape
        long_axes = [axis for axis, size in enumerate(spatial_shape) if size > 1]
        longest_first = sorted(long_axes, key=lambda axis: -shape[axis])
        self._shown_axes = sorted(longest_first[:2])
        self.is_image = len(self._shown_axes) == 2
        self._ticks = _read_ticks(model, self._shown_axes)

        dimensions = without_item(model.layout.dimension_names(), model.layout.sample_axis)
        shown_dimensions = [dimensions[axis] for axis in self._shown_axes]
        self._is_transposed = self.is_image and _is_x_before_y(*shown_dimensions)
        hidden_axes = [axis for axis in long_axes if axis not in self._shown_axes]
        self._slice_name = ", ".join(f"first {dimensions[axis]}" for axis in hidden_axes)

    def picture(self, values: Array) -> Array:
        """Return the part of the features' `values` that an image shows, thinned if it is large."""
        other_axes = slice(None) if self._is_colour else 0
        key = tuple(
            self._thinning(axis) if axis in self._shown_axes else other_axes
            for axis in range(len(self._shape))
        )
        return values.reshape(self._shape)[key]

    def grid(
        self, count: int, n_columns: int | None = None, is_compact: bool = False
    ) -> tuple[Figure, list[Axes]]:
        """Return a figure for `count` panels, and its panels. Images in a compact grid get no ticks."""
        if self.is_image:
            aspect = self._image_aspect()
        else:
            has_bars = self._names and not n_columns
            aspect = 0.7 if has_bars else 0.4
        n_columns = n_columns or min(count, self._most_columns(aspect))
        n_rows = math.ceil(count / n_columns)

        panel_width = min(WIDTH / n_columns, WIDEST_PANEL)
        text_height = 0.15 if is_compact else 0.3
        panel_height = panel_width * aspect + text_height
        figure = Figure((panel_width * n_columns, n_rows * panel_height + 0.2), layout="constrained")
        panels = list(figure.subplots(n_rows, n_columns, squeeze=False).flat)
        for axes in panels[count:]:
            axes.remove()
        if self._slice_name:
            figure.suptitle(f"At the {self._slice_name}", fontsize=9, parse_math=False)
        self._is_compact = is_compact
        return figure, panels

    def draw(
        self,
        axes: Axes,
        values: Array,
        title: str,
        is_signed: bool = False,
        limits: Limits | None = None,
        has_colour_bar: bool = False,
    ) -> None:
        """Draw one value for each feature. Signed values get one colour for each sign."""
        _set_title(axes, title)
        if self.is_image:
            picture = self.picture(values)
            limits = limits or _colour_limits(picture, is_signed)
            image = self._draw_image(axes, picture, is_signed, limits)
            if has_colour_bar and self._ticks:
                axes.figure.colorbar(image).ax.tick_params(labelsize=7)
        elif self._names:
            _draw_bars(axes, values.reshape(-1), self._names, is_signed)
        else:
            self.lines(axes, {"": values.reshape(-1)}, title)

    def lines(
        self,
        axes: Axes,
        curves: dict[str, Array],
        title: str,
        has_legend: bool = False,
        first_colour: int = 0,
    ) -> None:
        """Draw curves over the features, or dots if the features are few and have names."""
        length = len(next(iter(curves.values())))
        stride = 1 + length // (8 * MOST_PIXELS)
        names = self._names if length <= 2 * MOST_BARS else None
        positions = (self._ticks[0] if self._ticks else np.arange(length))[::stride]

        style = "o" if names else "-"
        for colour, (name, values) in enumerate(curves.items(), first_colour):
            axes.plot(
                positions, values[::stride], style, ms=4, lw=0.8, alpha=0.8, color=f"C{colour}", label=name
            )
        if names:
            axes.set_xticks(positions, list(map(shorten, names)), rotation=45, ha="right", parse_math=False)
        _set_title(axes, title)
        if has_legend:
            keep_literal(axes.legend(fontsize=7).get_texts())

    def _image_aspect(self) -> float:
        """Return an image's height over its width, within limits that keep a panel readable."""
        height, width = (self._shape[axis] for axis in self._shown_axes)
        aspect = width / height if self._is_transposed else height / width
        return float(np.clip(aspect, 0.3, 1.5))

    def _most_columns(self, aspect: float) -> int:
        """Return how many panels fit side by side: few if they are wide, and most if they have no ticks."""
        if not self.is_image or aspect < 0.6:
            return 3
        return 4 if self._ticks else 7

    def _thinning(self, axis: int) -> slice:
        return slice(None, None, 1 + self._shape[axis] // MOST_PIXELS)

    def _draw_image(self, axes: Axes, picture: Array, is_signed: bool, limits: Limits) -> ScalarMappable:
        """Draw `picture` in its own colours, as a map on its coordinates, or as plain pixels."""
        ticks = [
            values[self._thinning(axis)] for values, axis in zip(self._ticks, self._shown_axes, strict=False)
        ]
        if self._is_transposed:
            picture = picture.swapaxes(0, 1)
            ticks.reverse()
        if self._is_compact or not ticks:
            axes.set(xticks=[], yticks=[])

        low, high = limits
        if self._is_colour:
            intensities = (picture - low) / (high - low or 1)
            return axes.imshow(np.nan_to_num(intensities).clip(0, 1))

        unsigned_palette = "viridis" if ticks else "gray_r"
        palette = colormaps["RdBu_r" if is_signed else unsigned_palette].with_extremes(bad=MISSING_COLOUR)
        style: dict[str, Any] = {"cmap": palette, "vmin": low, "vmax": high}
        if ticks and all(map(_is_monotonic, ticks)):
            return axes.pcolormesh(ticks[1], ticks[0], picture, shading="nearest", **style)
        return axes.imshow(picture, aspect="auto" if ticks else "equal", interpolation="nearest", **style)


def _read_ticks(model: BaseModel, feature_axes: list[int]) -> list[Array]:
    """Return the numeric coordinates along these axes of the features, or none unless each axis has one."""
    coordinates_by_axis = {
        coordinate.axes[0]: coordinate
        for coordinate in model.annotations.coordinates
        if coordinate.name is None and not coordinate.is_text
    }
    # Coordinates count the sample axis too.
    data_axes = [axis if axis < model.layout.sample_axis else axis + 1 for axis in feature_axes]
    if not all(coordinates_by_axis.get(axis) for axis in data_axes):
        return []
    return [coordinates_by_axis[axis].read() for axis in data_axes]


def _is_x_before_y(first: str, second: str) -> bool:
    """Tell by the names of two dimensions whether the first runs across a map and the second up."""
    return first.lower().startswith(("lon", "x")) and second.lower().startswith(("lat", "y"))


def _is_monotonic(ticks: Array) -> bool:
    directions = np.sign(np.diff(ticks.astype(float)))
    return len(set(directions)) == 1


def _colour_limits(picture: Array, is_signed: bool) -> Limits:
    """Return limits that cover `picture`, and that have 0 in the middle if it is signed."""
    if not is_signed:
        return value_range(picture)
    size = largest_size(picture)
    return -size, size


def _set_title(axes: Axes, title: str) -> None:
    """Give a panel its title, and small labels on its ticks."""
    axes.set_title(title, fontsize=8, parse_math=False)
    axes.tick_params(labelsize=7)


def _draw_bars(axes: Axes, values: Array, names: tuple[str, ...], is_signed: bool) -> None:
    """Draw a bar for each feature, in their order. Of many features, draw the largest, by size."""
    shown = np.argsort(-np.nan_to_num(np.abs(values)), kind="stable")[:MOST_BARS]
    if len(values) <= MOST_BARS:
        shown = np.sort(shown)
    positions = -np.arange(len(shown))
    colours = np.where(values[shown] < 0, "C0", "C3") if is_signed else "grey"
    axes.barh(positions, values[shown], color=colours)
    axes.set_yticks(positions, [shorten(names[feature]) for feature in shown], parse_math=False)
