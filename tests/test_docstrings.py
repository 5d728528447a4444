"""The examples in the package's docstrings run as they stand."""

import doctest
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import require

import streampca

PACKAGE = Path(streampca.__file__).parent


def docstrings_with_examples():
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>>" in path.read_text():
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            module = import_module(".".join(parts).removesuffix(".__init__"))
            yield from (found for found in doctest.DocTestFinder().find(module) if found.examples)


@pytest.mark.parametrize("docstring", list(docstrings_with_examples()), ids=lambda found: found.name)
def test_examples_in_a_docstring(docstring, tmp_path, monkeypatch):
    if any("autoencoder(" in example.source for example in docstring.examples):
        require(find_spec("torch"), "PyTorch")
    monkeypatch.chdir(tmp_path)
    report = []
    results = doctest.DocTestRunner(verbose=False).run(docstring, out=report.append)
    assert not results.failed, "".join(report)
