"""No modules or subpackages import each other in a circle, at any depth.

Imports inside functions and under TYPE_CHECKING count. import-linter's contract for this sees only siblings, and so
misses a circle through a package's `__init__.py`.
"""

import graphlib
from collections import defaultdict
from itertools import pairwise

import grimp
import pytest


def siblings(importer, imported):
    """The two parts of one package that an import joins. A package's own code is the part `__init__`."""
    ours, theirs = [*importer.split("."), "__init__"], [*imported.split("."), "__init__"]
    depth = next(index for index, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other)
    return ".".join(ours[: depth + 1]), ".".join(theirs[: depth + 1])


def circle_in(package):
    """The imports that make one circle, in their order. Empty if there is none."""
    graph = grimp.build_graph(package, cache_dir=None)
    importers, examples = defaultdict(set), {}
    for importer in sorted(graph.modules):
        for imported in sorted(graph.find_modules_directly_imported_by(importer) - {importer}):
            ours, theirs = siblings(importer, imported)
            importers[theirs].add(ours)
            examples.setdefault((ours, theirs), f"{importer} imports {imported}")
    try:
        graphlib.TopologicalSorter(importers).prepare()
    except graphlib.CycleError as error:
        return [examples[pair] for pair in pairwise(error.args[1])]
    return []


def test_no_imports_run_in_a_circle():
    circle = circle_in("envbuild")
    assert not circle, "these imports make a circle:\n  " + "\n  ".join(circle)


@pytest.mark.parametrize(
    "imports",
    [
        pytest.param({"a": "b", "b": "c", "c": "a"}, id="modules"),
        pytest.param({"x.a": "y.a", "y.b": "x.b"}, id="subpackages"),
        pytest.param({"x.y.a": "x.y.b", "x.y.b": "x.y.a"}, id="deep"),
        pytest.param({"x": "x.a", "x.a": "x"}, id="a package and its module"),
    ],
)
@pytest.mark.parametrize("before", ["", "def later():\n    ", "if TYPE_CHECKING:\n    "])
def test_a_circle_is_named(write, monkeypatch, tmp_path, imports, before):
    for module in ("", "a", "b", "c", "x", "x.a", "x.b", "x.y", "x.y.a", "x.y.b", "y", "y.a", "y.b"):
        source = f"{before}import sample.{imports[module]}\n" if module in imports else ""
        write(f"sample/{module.replace('.', '/')}/__init__.py", source)
    monkeypatch.syspath_prepend(tmp_path)
    assert set(circle_in("sample")) == {f"sample.{one} imports sample.{other}" for one, other in imports.items()}
