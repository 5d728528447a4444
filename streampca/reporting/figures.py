"""The report's figures, as functions that give a matplotlib Figure."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from streampca.core.tiles import Array, as_dense
from streampca.models.base import BaseModel
from streampca.models.pca import Model
from streampca.reporting.painting import WIDTH, Painter, keep_literal, largest_size, shorten, value_range

SHARES = (0.9, 0.95, 0.99)
MOST_CLASSES = 20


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
    painter, count = Painter(model), min(count, model.n_components)
    figure, grid = painter.grid(count + 1)
    painter.draw(grid[0], model.mean, "Mean", has_bar=True)
    for at in range(count):
        title = f"Component {at}, {model.explained_variance_ratio[at]:.1%}"
        painter.draw(grid[at + 1], model.components[at], title, is_signed=True)
    return figure


def reconstructions(
    models: BaseModel | Mapping[str, BaseModel],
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
    elif isinstance(models, BaseModel):
        models = {"Decoded": models}
    painter = Painter(first := next(iter(models.values())))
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
        reach = max(largest_size(painter.shown(each)) for each in residuals.values())
        painter.draw(axes[0], sample, title, limits=(limits := value_range(painter.shown(sample))))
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
        keep_literal(
            figure.legend(
                marks, [shorten(classes[at]) for at in shown], loc="outside right upper"
            ).get_texts()
        )
    return figure


def _restore(model: BaseModel, rows: Array) -> Array:
    decoded = model.inverse_transform(model.transform(rows, sample_axis=0))
    return np.moveaxis(decoded, model.layout.sample_axis, 0).reshape(rows.shape)
