"""Drawing one value for each of a model's features: as an image, a map, bars or a curve."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from streampca.core.regions import without_item
from streampca.core.tiles import Array
from streampca.dataset.layout import is_numbered
from streampca.models.base import BaseModel

WIDTH = 11  # inches
MOST_BARS, MOST_PIXELS, LONGEST_NAME = 16, 400, 28
MISSING_COLOUR = "#b8b0a0"


def shorten(name: Any) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= LONGEST_NAME else text[: LONGEST_NAME - 1] + "…"


def keep_literal(texts: Any) -> None:
    """matplotlib would take what stands between dollar signs for a formula."""
    for text in texts:
        text.set_parse_math(False)


def value_range(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if len(finite) else (0, 1)


def largest_size(values: Array) -> float:
    return max(map(abs, value_range(values))) or 1


class Painter:
    def __init__(self, model: BaseModel) -> None:
        shape, axis = model.layout.feature_shape, model.layout.sample_axis
        self._shape, names = shape, model.feature_names
        self._names = None if not names or is_numbered(names) else names
        self._is_colour = len(shape) == 3 and shape[2] == 3 and min(shape[:2]) > 3
        long = [at for at, size in enumerate(shape[: 2 if self._is_colour else None]) if size > 1]
        # Of more axes, the two longest are shown, at the first position of the others.
        self._axes = sorted(sorted(long, key=lambda at: -shape[at])[:2])
        self.is_image = len(self._axes) == 2
        indexes = {
            each.axes[0]: each
            for each in model.annotations.coordinates
            if each.name is None and not each.is_text
        }
        found = [indexes.get(at + (at >= axis)) for at in self._axes]
        self._ticks = [each.read() for each in found if each] if all(found) else []
        dimensions = [model.layout.dimension_names()[at + (at >= axis)].lower() for at in self._axes]
        self._is_turned = (
            self.is_image
            and dimensions[0].startswith(("lon", "x"))
            and dimensions[1].startswith(("lat", "y"))
        )

        own = without_item(model.layout.dimension_names(), axis)
        self._slice = ", ".join(f"first {own[at]}" for at in long if at not in self._axes)

    def shown(self, values: Array) -> Array:
        key = (
            self._step(at) if at in self._axes else slice(None) if self._is_colour else 0
            for at in range(len(self._shape))
        )
        return values.reshape(self._shape)[tuple(key)]

    def grid(
        self, count: int, columns: int | None = None, is_compact: bool = False
    ) -> tuple[Figure, list[Any]]:
        height = 0.7 if self._names and not columns else 0.4
        if self.is_image:
            height, width = (self._shape[at] for at in self._axes[:: -1 if self._is_turned else 1])
            height = float(np.clip(height / width, 0.3, 1.5))
        columns = columns or min(count, 3 if not self.is_image or height < 0.6 else 4 if self._ticks else 7)
        rows, side = math.ceil(count / columns), min(WIDTH / columns, 5.5)
        figure = Figure(
            (side * columns, rows * (side * height + (0.15 if is_compact else 0.3)) + 0.2),
            layout="constrained",
        )
        grid = list(figure.subplots(rows, columns, squeeze=False).flat)
        for axes in grid[count:]:
            axes.remove()
        if self._slice:
            figure.suptitle(f"At the {self._slice}", fontsize=9, parse_math=False)
        self._is_compact = is_compact
        return figure, grid

    def draw(
        self,
        axes: Any,
        values: Array,
        title: str,
        is_signed: bool = False,
        limits: Any = None,
        has_bar: bool = False,
    ) -> None:
        axes.set_title(title, fontsize=8, parse_math=False)
        axes.tick_params(labelsize=7)
        if self.is_image:
            shown = self.shown(values)
            limits = limits or (
                (-largest_size(shown), largest_size(shown)) if is_signed else value_range(shown)
            )
            drawn = self._image(axes, shown, is_signed, limits)
            if has_bar and self._ticks:
                axes.figure.colorbar(drawn).ax.tick_params(labelsize=7)
        elif self._names:
            values = values.reshape(-1)
            shown = np.argsort(-np.nan_to_num(np.abs(values)), kind="stable")[:MOST_BARS]
            shown = np.sort(shown) if len(values) <= MOST_BARS else shown
            axes.barh(
                -np.arange(len(shown)),
                values[shown],
                color=np.where(values[shown] < 0, "C0", "C3") if is_signed else "grey",
            )
            axes.set_yticks(
                -np.arange(len(shown)), [shorten(self._names[at]) for at in shown], parse_math=False
            )
        else:
            self.lines(axes, {"": values.reshape(-1)}, title)

    def lines(
        self, axes: Any, curves: dict[str, Array], title: str, has_legend: bool = False, first_colour: int = 0
    ) -> None:
        length = len(next(iter(curves.values())))
        every, is_named = 1 + length // (8 * MOST_PIXELS), self._names and length <= 2 * MOST_BARS
        places = (self._ticks[0] if self._ticks else np.arange(length))[::every]
        for at, (name, values) in enumerate(curves.items(), first_colour):
            axes.plot(
                places,
                values[::every],
                "o" if is_named else "-",
                ms=4,
                lw=0.8,
                alpha=0.8,
                color=f"C{at}",
                label=name,
            )
        if is_named:
            axes.set_xticks(
                places, list(map(shorten, self._names or ())), rotation=45, ha="right", parse_math=False
            )
        axes.set_title(title, fontsize=8, parse_math=False)
        axes.tick_params(labelsize=7)
        if has_legend:
            keep_literal(axes.legend(fontsize=7).get_texts())

    def _step(self, axis: int) -> slice:
        return slice(None, None, 1 + self._shape[axis] // MOST_PIXELS)

    def _image(self, axes: Any, picture: Array, is_signed: bool, limits: tuple[float, float]) -> Any:
        ticks = [each[self._step(at)] for each, at in zip(self._ticks, self._axes, strict=False)]
        if self._is_turned:
            picture, ticks = picture.swapaxes(0, 1), ticks[::-1]
        colours = colormaps["RdBu_r" if is_signed else "viridis" if ticks else "gray_r"].with_extremes(
            bad=MISSING_COLOUR
        )
        if self._is_compact or not ticks:
            axes.set(xticks=[], yticks=[])
        if self._is_colour:
            return axes.imshow(np.nan_to_num((picture - limits[0]) / (limits[1] - limits[0] or 1)).clip(0, 1))
        style = {"cmap": colours, "vmin": limits[0], "vmax": limits[1]}
        if ticks and all(len(set(np.sign(np.diff(each.astype(float))))) == 1 for each in ticks):
            return axes.pcolormesh(ticks[1], ticks[0], picture, shading="nearest", **style)
        return axes.imshow(picture, aspect="auto" if ticks else "equal", interpolation="nearest", **style)
