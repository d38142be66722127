"""Tests of the manual's snippets, the API page and the public docstrings."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from numpydoc.docscrape import NumpyDocString

import skactive
from skactive import datasets, metrics, plot

ROOT = Path(__file__).parent.parent
SNIPPET_PATTERN = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_SNIPPETS = [page for page in PAGES if SNIPPET_PATTERN.search(page.read_text("utf-8"))]

# Users read instances of these classes, but neither construct nor update them.
RESULT_TYPES = {
    "Band",
    "Candidate",
    "Cone",
    "Ellipsoid",
    "Estimate",
    "FiniteSpace",
    "LabeledPool",
    "QueryLog",
    "Report",
}


def is_defined_in_package(value):
    return getattr(value, "__module__", "").startswith("skactive")


def collect_public_objects():
    """Return the public classes and functions by import path."""
    objects = {f"skactive.{name}": getattr(skactive, name) for name in skactive.__all__}
    for module in (datasets, metrics, plot):
        for name, value in vars(module).items():
            if not name.startswith("_") and getattr(value, "__module__", "") == module.__name__:
                objects[f"{module.__name__}.{name}"] = value
    return objects


def collect_public_callables():
    """Return the constructors, methods and functions that users call, by import path."""
    callables = {}
    for path, value in collect_public_objects().items():
        is_class = inspect.isclass(value)
        if value.__name__ in RESULT_TYPES or (is_class and issubclass(value, BaseException)):
            continue
        callables[path] = value
        if is_class:
            for name, method in inspect.getmembers(value, inspect.isroutine):
                is_generated = name.endswith("_request")  # scikit-learn's metadata routing
                if not name.startswith("_") and not is_generated and is_defined_in_package(method):
                    callables[f"{path}.{name}"] = method
    return callables


PUBLIC_CALLABLES = collect_public_callables()


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_SNIPPETS, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}

    for snippet in SNIPPET_PATTERN.findall(page.read_text("utf-8")):
        exec(snippet, namespace)
    plt.close("all")

    assert len(namespace) > 1


def test_api_page_lists_every_public_object():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")

    assert set(re.findall(r"^::: (\S+)$", page, re.MULTILINE)) == set(collect_public_objects())


def test_docs_cite_existing_source_files():
    text = "".join(page.read_text("utf-8") for page in [*PAGES, ROOT / "CONTRIBUTING.md"])
    paths = re.findall(r"`((?:skactive|tests|benchmarks|version_space|_\w+)/[\w/]+\.py)`", text)

    missing = [p for p in paths if not (ROOT / p).exists() and not (ROOT / "skactive" / p).exists()]

    assert paths
    assert missing == []


@pytest.mark.parametrize("path", PUBLIC_CALLABLES)
def test_docstring_documents_parameters_and_result(path):
    function = PUBLIC_CALLABLES[path]
    signature = inspect.signature(function)
    docstring = NumpyDocString(inspect.getdoc(function))

    documented_names = [
        name.strip(" *") for entry in docstring["Parameters"] for name in entry.name.split(",")
    ]

    assert docstring["Summary"]
    assert documented_names == [name for name in signature.parameters if name != "self"]
    if not inspect.isclass(function) and signature.return_annotation is not None:
        assert docstring["Returns"] or docstring["Yields"]
