"""What a report says and shows."""

import math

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
from streampca.reporting.reconstructions import reconstructions

MOST_LABEL_COLUMNS = 2  # in the table of the worst samples

Fact = tuple[str, object]  # a name and its value


def compose(
    models: list[BaseModel], source: Source | None, glance: Glance | None, colours: Coordinate | None
) -> Page:
    """Return the report on one or two models, and on how they do on `source` if there is one.

    `colours` holds a label for each sample, by which the scores are coloured.
    """
    first = models[0]
    subject = first.layout.name or describe_features(first.layout.feature_shape)
    page = Page(f"{_title(first)}: {subject}")
    _show_model(page, first)

    if source and glance:
        models_by_title = dict(zip(_distinct_titles(models), models, strict=True))
        _show_errors(page, list(models_by_title), source, glance)
        _show_scores(page, models_by_title, glance, colours)
        _show_samples(page, models_by_title, source, glance)

    for other in models[1:]:
        page.heading(f"The other model: {_title(other)}")
        _show_model(page, other)
    return page


def _title(model: BaseModel) -> str:
    kind = "PCA" if isinstance(model, Model) else "Autoencoder"
    return f"{kind}, k = {model.n_components}"


def _distinct_titles(models: list[BaseModel]) -> list[str]:
    """Return the titles of one or two models, marked as first and other if they are the same."""
    titles = [_title(model) for model in models]
    if len(set(titles)) == len(titles):
        return titles
    return [f"{title} ({which})" for title, which in zip(titles, ("first", "other"), strict=True)]


def _show_model(page: Page, model: BaseModel) -> None:
    """Add a table of facts about `model`, and for a PCA its variances and components."""
    facts = _data_facts(model)
    if isinstance(model, Autoencoder):
        facts.append(("Layers", " → ".join(map(str, model.widths))))
        facts.append(("Held-out mean squared error", f"{model.held_out_error:.6g}"))
    if isinstance(model, Model):
        facts += _pca_facts(model)
    page.table([*facts, ("Model", model.id)])
    if not isinstance(model, Model):
        return

    page.heading("Variance")
    page.figure(
        figures.spectrum(model), "The singular values, and the share of the variance that k components keep."
    )
    page.heading("Components")
    page.figure(
        figures.components(model), "The mean and the leading components, each with its share of the variance."
    )


def _data_facts(model: BaseModel) -> list[Fact]:
    """Return what a model knows of the data that it was fitted on."""
    size = f"{model.n_samples} samples of {describe_features(model.layout.feature_shape)}"
    n_masked = int(np.isnan(model.mean).sum())
    if n_masked:
        size += f", {n_masked} of them masked"

    facts: list[Fact] = [("Fitted on", size)]
    attributes = model.annotations.attributes
    for key, name in (("long_name", "Variable"), ("units", "Units")):
        if key in attributes:
            facts.append((name, attributes[key]))
    return facts


def _pca_facts(model: Model) -> list[Fact]:
    """Return how a PCA prepares its rows, and how much of the variance it keeps."""
    steps = {
        "centred": model.center,
        "standardised": model.scale is not None,
        "weighted": model.weights is not None,
        "whitened": model.whiten,
    }
    needed = []
    for share in figures.SHARES:
        count = figures.components_for(model, share) or f"over {model.n_components}"
        needed.append(f"{share:.0%}: {count}")
    return [
        ("Steps", ", ".join(name for name, is_on in steps.items() if is_on) or "none"),
        ("Variance kept", f"{model.explained_variance_ratio.sum():.2%} of {model.total_variance:.6g}"),
        ("Components for", ";  ".join(needed)),
    ]


def _show_errors(page: Page, titles: list[str], source: Source, glance: Glance) -> None:
    """Add a table of each model's errors on `source`."""
    table: list[list[object]] = [
        ["Model", "Samples", "Mean squared error", "Largest error", "Variance kept, in the data's units"]
    ]
    for title, sums in zip(titles, glance.sums, strict=True):
        mean_square = sums.residual / sums.values
        share_kept = 1 - sums.residual / sums.total if sums.total else 0
        table.append([title, sums.rows, f"{mean_square:.6g}", f"{sums.worst:.6g}", f"{share_kept:.2%}"])
    page.heading(f"Errors on {source.label}")
    page.table(table, has_header=True)


def _show_scores(
    page: Page, models: dict[str, BaseModel], glance: Glance, colours: Coordinate | None
) -> None:
    """Add a scatter plot of each model's first two scores."""
    order = np.argsort(glance.points.rows)
    points = {}
    for number, (title, model) in enumerate(models.items()):
        first_column = 2 * number
        points[title] = glance.points.values[order, first_column : first_column + min(2, model.n_components)]
    labels = _labels_at(colours, glance.points.rows[order]) if colours else None

    page.heading("Scores")
    caption = f"The first two scores of {len(order)} of the {glance.sums[0].rows} samples."
    page.figure(figures.scores(points, labels), caption)


def _show_samples(page: Page, models: dict[str, BaseModel], source: Source, glance: Glance) -> None:
    """Add the reconstructions of some random samples, and of the worst ones."""
    # A model that is passed alone, if it is a PCA, is drawn at several k.
    shown = models if len(models) > 1 else next(iter(models.values()))

    def add_figure(samples: Kept) -> None:
        titles = [f"Row {row}" for row in samples.rows]
        caption = "Each sample, its reconstructions, and their residuals: the sample less each of them."
        page.figure(reconstructions(shown, samples.values, titles), caption)

    page.heading("Reconstructions")
    add_figure(glance.examples)
    page.heading("The worst-reconstructed samples")
    page.table(_list_worst(source, glance.worst), has_header=True)
    add_figure(glance.worst)


def _list_worst(source: Source, worst: Kept) -> list[list[object]]:
    """Return a table, with a header, of where the worst samples are and how large their errors are."""
    coordinates = [each for each in source.sample_coordinates if each.is_text or each.name is None]
    coordinates = coordinates[:MOST_LABEL_COLUMNS]
    headings = [str(each.attributes.get("units") or each.name or "Name") for each in coordinates]
    columns = [_labels_at(coordinate, worst.rows) for coordinate in coordinates]

    table: list[list[object]] = [["Row", "Place", *headings, "RMS error"]]
    for row, mean_square, *labels in zip(worst.rows.tolist(), worst.keys, *columns, strict=True):
        array, row_in_array = source.locate(row)
        table.append([row, f"{array.label}, row {row_in_array}", *labels, f"{math.sqrt(mean_square):.6g}"])
    return table


def _labels_at(coordinate: Coordinate, rows: Array) -> Array:
    """Return the values of `coordinate` at `rows`, in their order, reading it piece by piece."""
    sorted_rows = np.sort(rows)
    start = int(sorted_rows[0])
    picked = []
    for piece in coordinate.pieces(start, int(sorted_rows[-1]) + 1):
        first, stop = np.searchsorted(sorted_rows, (start, start + len(piece)))
        picked.append(piece[sorted_rows[first:stop] - start])
        start += len(piece)

    ranks = np.argsort(np.argsort(rows))
    return np.concatenate(picked)[ranks]
