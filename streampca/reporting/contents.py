"""What a report says and shows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.dataset.coordinates import Coordinate
from streampca.dataset.layout import describe_features
from streampca.dataset.source import Source
from streampca.models.autoencoder import Autoencoder
from streampca.models.base import BaseModel
from streampca.models.pca import Model
from streampca.reporting import figures
from streampca.reporting.glance import Glance, Kept
from streampca.reporting.page import Page


def compose(
    models: list[BaseModel], source: Source | None, glance: Glance | None, colours: Coordinate | None
) -> Page:
    first, layout = models[0], models[0].layout
    page = Page(f"{_title(first)}: {layout.name or describe_features(layout.feature_shape)}")
    _describe(page, first)
    if source and glance:
        _show_data(page, models, source, glance, colours)
    for other in models[1:]:
        page.heading(f"The other model: {_title(other)}")
        _describe(page, other)
    return page


def _title(model: BaseModel) -> str:
    return f"{'PCA' if isinstance(model, Model) else 'Autoencoder'}, k = {model.n_components}"


def _describe(page: Page, model: BaseModel) -> None:
    masked = int(np.isnan(model.mean).sum())
    rows = [
        (
            "Fitted on",
            f"{model.n_samples} samples of {describe_features(model.layout.feature_shape)}"
            + f", {masked} of them masked" * bool(masked),
        )
    ]
    rows += [
        (name, model.annotations.attributes[key])
        for key, name in (("long_name", "Variable"), ("units", "Units"))
        if key in model.annotations.attributes
    ]
    if isinstance(model, Autoencoder):
        rows += [
            ("Layers", " → ".join(map(str, model.widths))),
            ("Held-out mean squared error", f"{model.held_out_error:.6g}"),
        ]
    if not isinstance(model, Model):
        page.table([*rows, ("Model", model.id)])
        return
    steps = {
        "centred": model.center,
        "standardised": model.scale is not None,
        "weighted": model.weights is not None,
        "whitened": model.whiten,
    }
    needed = (
        f"{share:.0%}: {figures.components_for(model, share) or f'over {model.n_components}'}"
        for share in figures.SHARES
    )
    rows += [
        ("Steps", ", ".join(name for name, is_on in steps.items() if is_on) or "none"),
        ("Variance kept", f"{model.explained_variance_ratio.sum():.2%} of {model.total_variance:.6g}"),
        ("Components for", ";  ".join(needed)),
    ]
    page.table([*rows, ("Model", model.id)])
    page.heading("Variance")
    page.figure(
        figures.spectrum(model), "The singular values, and the share of the variance that k components keep."
    )
    page.heading("Components")
    page.figure(
        figures.components(model), "The mean and the leading components, each with its share of the variance."
    )


def _show_data(
    page: Page, models: list[BaseModel], source: Source, glance: Glance, colours: Coordinate | None
) -> None:
    titles = list(map(_title, models))
    titles = (
        titles
        if len(set(titles)) == len(titles)
        else [f"{title} ({which})" for title, which in zip(titles, ("first", "other"), strict=True)]
    )
    page.heading(f"Errors on {source.label}")
    rows = [
        (
            title,
            each.rows,
            f"{each.residual / each.values:.6g}",
            f"{each.worst:.6g}",
            f"{1 - each.residual / each.total if each.total else 0:.2%}",
        )
        for title, each in zip(titles, glance.sums, strict=True)
    ]
    page.table(
        [
            ("Model", "Samples", "Mean squared error", "Largest error", "Variance kept, in the data's units"),
            *rows,
        ],
        has_header=True,
    )
    page.heading("Scores")
    order = np.argsort(glance.points.rows)
    points = {
        title: glance.points.values[order, 2 * at : 2 * at + min(2, model.n_components)]
        for at, (title, model) in enumerate(zip(titles, models, strict=True))
    }
    figure = figures.scores(points, _pick(colours, glance.points.rows[order]) if colours else None)
    page.figure(figure, f"The first two scores of {len(order)} of the {glance.sums[0].rows} samples.")
    shown: Any = dict(zip(titles, models, strict=True)) if len(models) > 1 else models[0]
    caption = "Each sample, its reconstructions, and their residuals: the sample less each of them."
    for heading, kept in (
        ("Reconstructions", glance.examples),
        ("The worst-reconstructed samples", glance.worst),
    ):
        page.heading(heading)
        if kept is glance.worst:
            page.table(_list_worst(source, kept), has_header=True)
        page.figure(figures.reconstructions(shown, kept.values, [f"Row {row}" for row in kept.rows]), caption)


def _list_worst(source: Source, worst: Kept) -> list[list[Any]]:
    labels = [each for each in source.sample_coordinates if each.is_text or each.name is None][:2]
    columns = [_pick(each, worst.rows) for each in labels]
    table: list[list[Any]] = [
        [
            "Row",
            "Place",
            *(str(each.attributes.get("units") or each.name or "Name") for each in labels),
            "RMS error",
        ]
    ]
    for row, key, *names in zip(worst.rows.tolist(), worst.keys, *columns, strict=True):
        array, inner = source.locate(row)
        table.append([row, f"{array.label}, row {inner}", *names, f"{math.sqrt(key):.6g}"])
    return table


def _pick(coordinate: Coordinate, rows: Array) -> Array:
    def found(wanted: Array) -> Iterator[Array]:
        start = int(wanted[0])
        for piece in coordinate.pieces(start, int(wanted[-1]) + 1):
            yield piece[wanted[slice(*np.searchsorted(wanted, (start, start + len(piece))))] - start]
            start += len(piece)

    return np.concatenate(list(found(np.sort(rows))))[np.argsort(np.argsort(rows))]
