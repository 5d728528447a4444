"""The figures of a model's variances, components and scores, as functions that give a matplotlib Figure."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from streampca.core.tiles import Array
from streampca.models.pca import Model
from streampca.reporting.painting import WIDTH, Painter, keep_literal, shorten

SHARES = (0.9, 0.95, 0.99)
MOST_CLASSES = 20
MOST_MARKERS = 60  # on a curve
RARE_CLASS_COLOUR = (0.8, 0.8, 0.8, 1)


def components_for(model: Model, share: float) -> int | None:
    """Return how many components keep a share of the variance.

    Parameters
    ----------
    model : Model
        A fitted PCA.
    share : float
        The share of the total variance to keep, from 0 to 1.

    Returns
    -------
    int or None
        The least number of components that keep it, or None if all of the model's keep less.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> X = np.random.default_rng(0).normal(size=(200, 3)) * [10, 1, 1]
    >>> streampca.plots.components_for(streampca.fit(X, 2), 0.9)
    1
    """
    cumulative = np.cumsum(model.explained_variance_ratio)
    # The margin lets all components reach a share of 1 despite rounding.
    count = 1 + int(np.searchsorted(cumulative, share * (1 - 1e-12)))
    return count if count <= model.n_components else None


def spectrum(model: Model) -> Figure:
    """Plot the singular values, and the cumulative share of the variance.

    Parameters
    ----------
    model : Model
        A fitted PCA.

    Returns
    -------
    matplotlib.figure.Figure
        Two plots side by side. The second marks the k that keep 90, 95 and 99% of the variance.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> model = streampca.fit(np.random.default_rng(0).normal(size=(200, 8)), 8)
    >>> streampca.plots.spectrum(model).savefig("spectrum.png")
    """
    figure = Figure((WIDTH, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    counts = np.arange(1, model.n_components + 1)
    marker = "o" if model.n_components <= MOST_MARKERS else ""

    positive_values = np.where(model.singular_values > 0, model.singular_values, np.nan)
    left.plot(counts, positive_values, marker=marker, ms=3)
    left.set(ylabel="Singular value", yscale="log" if model.singular_values.any() else "linear")

    right.plot(counts, np.cumsum(model.explained_variance_ratio), marker=marker, ms=3)
    right.set(ylabel="Cumulative variance", ylim=(0, 1.03))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    for colour, share in enumerate(SHARES, 1):
        if count := components_for(model, share):
            right.plot([count, count], [0, share], ":", color=f"C{colour}", label=f"{share:.0%}: k = {count}")
    if components_for(model, SHARES[0]):
        right.legend(loc="lower right")

    for axes in (left, right):
        axes.set_xlabel("Components")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


def components(model: Model, count: int = 12) -> Figure:
    """Plot the mean and the leading components.

    Features with two or more axes are drawn as images or maps. Of named features, the 16 largest loadings
    are drawn as bars. Any others are drawn as curves.

    Parameters
    ----------
    model : Model
        A fitted PCA.
    count : int, default 12
        The most components to show.

    Returns
    -------
    matplotlib.figure.Figure
        A grid of the mean and then each component, with its share of the variance.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> images = np.random.default_rng(0).normal(size=(200, 8, 8))
    >>> model = streampca.fit(images, 10)
    >>> streampca.plots.components(model, count=6).savefig("components.png")
    """
    count = min(count, model.n_components)
    painter = Painter(model)
    figure, grid = painter.grid(count + 1)
    painter.draw(grid[0], model.mean, "Mean", has_colour_bar=True)
    for number in range(count):
        title = f"Component {number}, {model.explained_variance_ratio[number]:.1%}"
        painter.draw(grid[number + 1], model.components[number], title, is_signed=True)
    return figure


def scores(found: Array | Mapping[str, Array], labels: ArrayLike | None = None) -> Figure:
    """Plot the first two scores of each sample against each other.

    Parameters
    ----------
    found : array of shape (n_samples, k), or dict of such arrays
        The scores, as `transform` gives them. Those of several models, by title, are drawn side by side.
        If k is 1, the score is plotted against the row.
    labels : array-like of shape (n_samples,), optional
        What to colour the samples by. The 20 most frequent labels get colours, and the others are grey.
        More than 20 different numbers get a colour scale instead.

    Returns
    -------
    matplotlib.figure.Figure
        A scatter plot for each array of scores.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> X = np.random.default_rng(0).normal(size=(200, 8))
    >>> model = streampca.fit(X, 2)
    >>> streampca.plots.scores(model.transform(X), labels=X[:, 0] > 0).savefig("scores.png")
    """
    scores_by_title = found if isinstance(found, Mapping) else {"": found}
    figure = Figure((min(WIDTH, 6.5 * len(scores_by_title)), 5), layout="constrained")

    point_colours: Array | str = "C0"
    legend: list[tuple[str, Array]] = []
    has_colour_scale = False
    if labels is not None:
        labels = np.asarray(labels)
        has_colour_scale = labels.dtype.kind in "uif" and len(np.unique(labels)) > MOST_CLASSES
        if has_colour_scale:
            point_colours = labels
        else:
            point_colours, legend = _colour_classes(labels)

    grid = figure.subplots(1, len(scores_by_title), squeeze=False)[0]
    for axes, (title, values) in zip(grid, scores_by_title.items(), strict=True):
        points = _scatter(axes, values, point_colours)
        axes.set_title(title, parse_math=False)

    if has_colour_scale:
        figure.colorbar(points)
    elif labels is not None:
        names = [name for name, _ in legend]
        marks = [axes.scatter([], [], color=colour) for _, colour in legend]
        keep_literal(figure.legend(marks, names, loc="outside right upper").get_texts())
    return figure


def _colour_classes(labels: Array) -> tuple[Array, list[tuple[str, Array]]]:
    """Return a colour for each of `labels`, and the name and colour of each of the most frequent classes."""
    classes, class_numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    frequent = np.sort(np.argsort(-sizes, kind="stable")[:MOST_CLASSES])
    palette = colormaps["tab10" if len(frequent) <= 10 else "tab20"]
    colours = np.tile(RARE_CLASS_COLOUR, (len(classes), 1))
    colours[frequent] = palette(np.arange(len(frequent)))
    legend = [(shorten(classes[number]), colours[number]) for number in frequent]
    return colours[class_numbers], legend


def _scatter(axes: Axes, values: Array, colours: Array | str) -> PathCollection:
    """Draw the first two columns of `values` against each other, or a single one against the row."""
    if values.shape[1] > 1:
        x = values[:, 0]
        y = values[:, 1]
        axes.set(xlabel="Score 0", ylabel="Score 1")
    else:
        x = np.arange(len(values))
        y = values[:, 0]
        axes.set(xlabel="Row", ylabel="Score 0")
    size = float(np.clip(2e4 / max(1, len(values)), 3, 20))  # the more points, the smaller
    return axes.scatter(x, y, c=colours, s=size, linewidths=0)
