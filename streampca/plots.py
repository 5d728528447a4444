"""The report's figures, as functions that give a matplotlib Figure."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streampca.blocks import Array, as_dense
from streampca.coder import Coder
from streampca.layout import is_numbered
from streampca.model import Model
from streampca.regions import without_item

SHARES = (0.9, 0.95, 0.99)
WIDTH = 11  # inches
MOST_BARS, MOST_CLASSES, MOST_PIXELS, LONGEST_NAME = 16, 20, 400, 28
MISSING_COLOUR = "#b8b0a0"


def components_for(model: Model, share: float) -> int | None:
    """How many keep this share of the variance, if the model has so many."""
    count = 1 + int(np.searchsorted(np.cumsum(model.explained_variance_ratio), share * (1 - 1e-12)))
    return count if count <= model.n_components else None


def spectrum(model: Model) -> Figure:
    """The singular values, and the cumulative share of the variance."""
    figure = Figure((WIDTH, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    counts, marker = np.arange(1, model.n_components + 1), "o" if model.n_components <= 60 else ""
    left.plot(counts, np.where(model.singular_values > 0, model.singular_values, np.nan), marker=marker, ms=3)
    left.set(ylabel="Singular value", yscale="log" if model.singular_values.any() else "linear")
    right.plot(counts, np.cumsum(model.explained_variance_ratio), marker=marker, ms=3)
    right.set(ylabel="Cumulative variance", ylim=(0, 1.03))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    for at, share in enumerate(SHARES, 1):
        if count := components_for(model, share):
            right.plot([count, count], [0, share], ":", color=f"C{at}", label=f"{share:.0%}: k = {count}")
    if components_for(model, SHARES[0]):
        right.legend(loc="lower right")
    for axes in (left, right):
        axes.set_xlabel("Components")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


def components(model: Model, count: int = 12) -> Figure:
    """The mean and the leading components: as images or maps, or else as loadings."""
    painter, count = _Painter(model), min(count, model.n_components)
    figure, grid = painter.grid(count + 1)
    painter.draw(grid[0], model.mean, "Mean", has_bar=True)
    for at in range(count):
        title = f"Component {at}, {model.explained_variance_ratio[at]:.1%}"
        painter.draw(grid[at + 1], model.components[at], title, is_signed=True)
    return figure


def reconstructions(
    models: Coder | Mapping[str, Coder],
    samples: Any,
    titles: Sequence[str] | None = None,
    counts: Sequence[int] = (),
) -> Figure:
    """A row for each sample: itself, and each model's reconstruction and residual.

    `samples` has samples first. One PCA model is shown at each of `counts` components.
    """
    if isinstance(models, Model):
        most = models.n_components
        counts = counts or sorted({max(1, round(most**power)) for power in (0.45, 0.75, 1)})
        models = {f"k = {count}": models.truncated(count) for count in counts if count <= most}
    elif isinstance(models, Coder):
        models = {"Decoded": models}
    painter = _Painter(first := next(iter(models.values())))
    samples = as_dense(samples).reshape(samples.shape[0], first.n_features).astype(np.float64)
    restored = {name: _restore(model, samples) for name, model in models.items()}
    if painter.is_image:
        figure, grid = painter.grid(len(samples) * (columns := 1 + 2 * len(models)), columns, is_compact=True)
    else:
        figure, grid = painter.grid(2 * len(samples), columns := 2)
    for row, sample in enumerate(samples):
        axes, title = grid[row * columns : (row + 1) * columns], titles[row] if titles else f"Sample {row}"
        found = {name: each[row] for name, each in restored.items()}
        residuals = {name: sample - each for name, each in found.items()}
        if not painter.is_image:
            curves = {"Original": sample, **found}
            if first.scale is not None:  # features in unlike units would hide each other
                mean, scale, title = (
                    first.mean.ravel(),
                    first.scale.ravel(),
                    f"{title}, in standard deviations",
                )
                curves = {name: (each - mean) / scale for name, each in curves.items()}
                residuals = {name: each / scale for name, each in residuals.items()}
            painter.lines(axes[0], curves, title, has_legend=not row)
            painter.lines(axes[1], residuals, "Residual", first_colour=1)
            for each in axes:
                each.tick_params(labelbottom=row == len(samples) - 1)
            continue
        reach = max(_reach(painter.shown(each)) for each in residuals.values())
        painter.draw(axes[0], sample, title, limits=(limits := _limits(painter.shown(sample))))
        for at, name in enumerate(found):
            painter.draw(axes[1 + at], found[name], name * (not row), limits=limits)
            painter.draw(
                axes[1 + len(found) + at],
                residuals[name],
                f"Residual, {name}" * (not row),
                True,
                (-reach, reach),
            )
    return figure


def scores(found: Array | Mapping[str, Array], labels: Any = None) -> Figure:
    """The first two scores, side by side for several models."""
    found = found if isinstance(found, Mapping) else {"": found}
    figure = Figure((min(WIDTH, 6.5 * len(found)), 5), layout="constrained")
    labels = None if labels is None else np.asarray(labels)
    classes, numbers, sizes = np.unique(
        np.zeros(0) if labels is None else labels, return_inverse=True, return_counts=True
    )
    is_amount = labels is not None and labels.dtype.kind in "uif" and len(classes) > MOST_CLASSES
    shown = np.sort(np.argsort(-sizes, kind="stable")[:MOST_CLASSES])
    palette = colormaps["tab10" if len(shown) <= 10 else "tab20"]
    colours = np.tile([0.8, 0.8, 0.8, 1], (len(classes), 1))
    colours[shown] = palette(np.arange(len(shown)))
    for axes, (title, values) in zip(
        figure.subplots(1, len(found), squeeze=False)[0], found.items(), strict=True
    ):
        points = (
            (values[:, 0], values[:, 1]) if values.shape[1] > 1 else (np.arange(len(values)), values[:, 0])
        )
        colour = labels if is_amount else "C0" if labels is None else colours[numbers]
        drawn = axes.scatter(
            *points, c=colour, s=float(np.clip(2e4 / max(1, len(values)), 3, 20)), linewidths=0
        )
        axes.set(xlabel="Score 0", ylabel="Score 1") if values.shape[1] > 1 else axes.set(
            xlabel="Row", ylabel="Score 0"
        )
        axes.set_title(title, parse_math=False)
    if is_amount:
        figure.colorbar(drawn)
    elif labels is not None:
        marks = [axes.scatter([], [], color=colours[at]) for at in shown]
        _as_text(
            figure.legend(marks, [_short(classes[at]) for at in shown], loc="outside right upper").get_texts()
        )
    return figure


def _restore(model: Coder, rows: Array) -> Array:
    decoded = model.inverse_transform(model.transform(rows, sample_axis=0))
    return np.moveaxis(decoded, model.layout.sample_axis, 0).reshape(rows.shape)


def _short(name: Any) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= LONGEST_NAME else text[: LONGEST_NAME - 1] + "…"


def _as_text(texts: Any) -> None:
    """matplotlib would take what stands between dollar signs for a formula."""
    for text in texts:
        text.set_parse_math(False)


def _limits(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if len(finite) else (0, 1)


def _reach(values: Array) -> float:
    return max(map(abs, _limits(values))) or 1


class _Painter:
    """Draws one value for each of a model's features."""

    def __init__(self, model: Coder) -> None:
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
            limits = limits or ((-_reach(shown), _reach(shown)) if is_signed else _limits(shown))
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
                -np.arange(len(shown)), [_short(self._names[at]) for at in shown], parse_math=False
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
                places, list(map(_short, self._names or ())), rotation=45, ha="right", parse_math=False
            )
        axes.set_title(title, fontsize=8, parse_math=False)
        axes.tick_params(labelsize=7)
        if has_legend:
            _as_text(axes.legend(fontsize=7).get_texts())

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
