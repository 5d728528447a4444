"""The figure of samples beside their reconstructions and residuals."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streampca.core.tiles import Array, Tile, as_dense
from streampca.models.base import BaseModel
from streampca.models.pca import Model
from streampca.reporting.painting import Painter, largest_size, value_range

# By default, a PCA is shown at these powers of its number of components.
COUNT_POWERS = (0.45, 0.75, 1)


def reconstructions(
    models: BaseModel | Mapping[str, BaseModel],
    samples: Tile,
    titles: Sequence[str] | None = None,
    counts: Sequence[int] = (),
) -> Figure:
    """Plot samples beside each model's reconstruction of them, and the residuals.

    Parameters
    ----------
    models : Model, Autoencoder, or dict of them
        One model, or several by title.
    samples : array or sparse matrix
        A few samples, along the first axis.
    titles : sequence of str, optional
        A title for each sample. By default they are numbered.
    counts : sequence of int, optional
        If `models` is a single PCA, the numbers of components to reconstruct from. Those above its k are left
        out. By default there are up to three, which end with its k.

    Returns
    -------
    matplotlib.figure.Figure
        A row for each sample: of images if the features have two or more axes, and otherwise of curves.

    Examples
    --------
    >>> import numpy as np
    >>> import streampca
    >>> images = np.random.default_rng(0).normal(size=(200, 8, 8))
    >>> model = streampca.fit(images, 10)
    >>> figure = streampca.plots.reconstructions(model, images[:3], counts=[2, 10])
    >>> figure.savefig("reconstructions.png")
    """
    models = _models_by_name(models, counts)
    first = next(iter(models.values()))
    painter = Painter(first)
    samples = as_dense(samples).reshape(samples.shape[0], first.n_features).astype(np.float64)
    all_restored = {name: _reconstruct(model, samples) for name, model in models.items()}

    n_columns = 1 + 2 * len(models) if painter.is_image else 2
    figure, grid = painter.grid(len(samples) * n_columns, n_columns, is_compact=painter.is_image)
    for row, sample in enumerate(samples):
        panels = grid[row * n_columns : (row + 1) * n_columns]
        title = titles[row] if titles else f"Sample {row}"
        restored = {name: values[row] for name, values in all_restored.items()}
        if painter.is_image:
            _draw_images(painter, panels, sample, restored, title, is_first_row=row == 0)
        else:
            _draw_curves(painter, panels, sample, restored, title, model=first, is_first_row=row == 0)
            for axes in panels:
                axes.tick_params(labelbottom=row == len(samples) - 1)
    return figure


def _models_by_name(
    models: BaseModel | Mapping[str, BaseModel], counts: Sequence[int]
) -> Mapping[str, BaseModel]:
    """Return the models to draw. A single PCA becomes one model for each of `counts`."""
    if isinstance(models, Model):
        k = models.n_components
        counts = counts or sorted({max(1, round(k**power)) for power in COUNT_POWERS})
        return {f"k = {count}": models.truncated(count) for count in counts if count <= k}
    if isinstance(models, BaseModel):
        return {"Decoded": models}
    return models


def _reconstruct(model: BaseModel, rows: Array) -> Array:
    """Return flat rows after encoding and decoding them."""
    decoded = model.inverse_transform(model.transform(rows, sample_axis=0))
    return np.moveaxis(decoded, model.layout.sample_axis, 0).reshape(rows.shape)


def _draw_images(
    painter: Painter,
    panels: list[Axes],
    sample: Array,
    restored: dict[str, Array],
    title: str,
    is_first_row: bool,
) -> None:
    """Draw a sample and its reconstructions on one colour scale, and then the residuals on another."""
    residuals = {name: sample - values for name, values in restored.items()}
    largest_residual = max(largest_size(painter.picture(values)) for values in residuals.values())
    limits = value_range(painter.picture(sample))

    painter.draw(panels[0], sample, title, limits=limits)
    for column, name in enumerate(restored, 1):
        painter.draw(panels[column], restored[name], name if is_first_row else "", limits=limits)
        painter.draw(
            panels[column + len(restored)],
            residuals[name],
            f"Residual, {name}" if is_first_row else "",
            is_signed=True,
            limits=(-largest_residual, largest_residual),
        )


def _draw_curves(
    painter: Painter,
    panels: list[Axes],
    sample: Array,
    restored: dict[str, Array],
    title: str,
    model: BaseModel,
    is_first_row: bool,
) -> None:
    """Draw a sample and its reconstructions in one panel, and the residuals in the other."""
    curves = {"Original": sample, **restored}
    residuals = {name: sample - values for name, values in restored.items()}
    if model.scale is not None:  # features in unlike units would hide each other
        mean = model.mean.ravel()
        scale = model.scale.ravel()
        curves = {name: (values - mean) / scale for name, values in curves.items()}
        residuals = {name: values / scale for name, values in residuals.items()}
        title = f"{title}, in standard deviations"

    painter.lines(panels[0], curves, title, has_legend=is_first_row)
    painter.lines(panels[1], residuals, "Residual", first_colour=1)
