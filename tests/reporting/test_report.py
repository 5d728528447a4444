"""The report, in a real browser too."""

import re
import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from playwright.sync_api import sync_playwright
from support import command, correlated, require, write_npy, write_npz

import streampca
from streampca import InputError, plots
from streampca.reporting import figures

pytestmark = pytest.mark.quick_cases(1)

HOSTILE = [
    '<img src="http://127.0.0.1:9/x" onerror="document.title=1">',
    "$\\frac{$",
    "</table><script>document.title=1</script>",
    "降雨",
]


@pytest.mark.slow
def test_a_browser_shows_the_figures_and_asks_for_nothing(tmp_path):
    require(chromium := shutil.which("chromium"), "Chromium")
    frame = pd.DataFrame(correlated(200, 4), columns=HOSTILE).assign(kind=HOSTILE * 50)
    frame.to_parquet(source := tmp_path / "<b>data")
    command("fit", source, "-k", 3, "-o", tmp_path / "model")
    command("report", tmp_path / "model", source, "--labels", "kind", "-o", path := tmp_path / "report.html")
    with sync_playwright() as playwright:
        arguments = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page, requests = playwright.chromium.launch(executable_path=chromium, args=arguments).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri(), wait_until="networkidle")
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert (len(widths), min(widths) > 500) == (5, True)
        assert page.title() == "PCA, k = 3: 4 features"
        assert "<b>data" in (text := page.inner_text("body"))
        assert any(name in text for name in HOSTILE)
        assert page.locator("script, b").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_it_finds_the_worst_rows_however_they_are_cut(small_parts, tmp_path):
    data = correlated(400, 12).reshape(400, 3, 4)
    model = streampca.fit(data, 2)
    data[17], data[333, 1, 1] = np.nan, 50
    errors = np.sqrt(np.mean((model.inverse_transform(model.transform(data)) - data) ** 2, axis=(1, 2)))
    pages = [
        streampca.report(model, data, tmp_path / f"{each}.html", workers=each).path.read_text()
        for each in (1, 3)
    ]
    found = np.array(re.findall(r"the input, row (\d+)</td><td>([\d.]+)", pages[0]), float)
    assert list(found[:, 0]) == list(np.argsort(-errors)[:5])
    assert_allclose(found[:, 1], -np.sort(-errors)[:5], rtol=1e-5)
    assert pages[0] == pages[1]


@pytest.mark.slow
def test_its_size_does_not_follow_the_data(tmp_path):
    model = streampca.fit(data := correlated(1_000_000, 4), 2)
    sizes = [
        streampca.report(model, data[:rows], tmp_path / str(rows)).path.stat().st_size
        for rows in (20_000, 10**6)
    ]
    assert sizes[1] < 1.2 * sizes[0]


@pytest.mark.parametrize("shape", [(1,), (300,), (6, 5, 3), (2, 9, 8), (1, 7)])
def test_any_shape_of_features(shape, tmp_path):
    model = streampca.fit(data := np.random.default_rng(0).random((30, *shape)), 1)
    assert streampca.report(model, data, tmp_path / "a.html", labels=data.reshape(30, -1)[:, 0]).figures == 5
    assert streampca.report(model, None, tmp_path / "b.html").figures == 2


@pytest.mark.slow
def test_labels_stay_with_their_rows(tmp_path, monkeypatch):
    data, seen, scores = correlated(30_000, 3), [], plots.scores
    monkeypatch.setattr(figures, "scores", lambda *arguments: seen.append(arguments) or scores(*arguments))
    model = streampca.fit(data, 2)
    signs = np.where(model.transform(data)[:, 0] > 0, "up", "down")
    np.savez(tmp_path / "data.npz", x=data, sign=signs)
    cells = anndata.AnnData(data)
    cells.obs["sign"] = pd.Categorical(signs)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    for source, labels in [
        (data, list(signs)),
        (data, write_npy(tmp_path, signs)),
        *((each, "sign") for each in (tmp_path / "data.npz", tmp_path / "cells.h5ad", cells)),
    ]:
        streampca.report(model, source, tmp_path / "page.html", labels=labels, overwrite=True)
        (points,), found = seen[-1][0].values(), seen[-1][1]
        assert len(found) == 10_000
        assert list(found) == list(np.where(points[:, 0] > 0, "up", "down"))
    for labels, message in ((signs[1:], "30000 samples"), ("typo", "typo")):
        with pytest.raises(InputError, match=message):
            streampca.report(model, tmp_path / "data.npz", tmp_path / "other.html", labels=labels)


def test_the_curves_mark_each_share():
    model = streampca.fit(correlated(500, 30))
    texts = [each.get_text() for each in plots.spectrum(model).axes[1].get_legend().get_texts()]
    counts = [streampca.fit(correlated(500, 30), share).n_components for share in (0.9, 0.95, 0.99)]
    assert texts == [f"{share}%: k = {count}" for share, count in zip((90, 95, 99), counts, strict=True)]


def test_it_replaces_only_a_report(tmp_path):
    model = streampca.fit(source := write_npz(tmp_path, correlated(30, 4)), 2)
    (tmp_path / "notes.html").write_text("<!DOCTYPE html>")
    streampca.report(model, output=tmp_path / "page.html")
    for output, overwrite in (
        (source, True),
        (tmp_path / "notes.html", True),
        (tmp_path / "page.html", False),
    ):
        before = output.read_bytes()
        with pytest.raises(InputError, match=r"output|exists"):
            streampca.report(model, source, output, overwrite=overwrite)
        assert output.read_bytes() == before


@pytest.mark.slow
def test_the_demo_writes_one(tmp_path):
    streampca.demo(tmp_path)
    assert (tmp_path / "report.html").read_text().count("<figure>") == 5
