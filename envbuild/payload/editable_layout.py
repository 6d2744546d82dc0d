"""Finds where an editable package's code lies in its folder. It runs on the image's Python, after the wheel's build.

The build backend knows. So the project is installed as `pip install -e` would do it, and a Python that sees only that
install is asked where each module is. As a script, this file is that Python.
"""

from __future__ import annotations

import json
import os
import posixpath
import site
import subprocess
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

# As sitecustomize.py, it keeps setuptools from compiling for a second time what only the wheel needs.
WITHOUT_COMPILING = """
try:
    from setuptools import Distribution
except ImportError:
    pass
else:
    def run_command(self, name, run=Distribution.run_command):
        if name not in ("build_ext", "build_clib", "build_rust"):
            run(self, name)

    Distribution.run_command = run_command
    Distribution.has_ext_modules = Distribution.has_c_libraries = lambda self: False
"""


class Ambiguous(Exception):
    """Several places in the folder hold the same code, and the backend did not say which it takes."""


@dataclass
class Layout:
    """`modules` has the place of each top-level module, and of each other one that is not inside its parent's folder.

    A place is a path below the project's folder, with no `.py`. `search_path` has those that go on sys.path.
    """

    modules: dict[str, str] = field(default_factory=dict)
    search_path: list[str] = field(default_factory=list)


class ProjectFolder:
    """A project's folder, with the files that it had before a backend ran in it."""

    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self.files = [os.path.relpath(path, self.root) for path in _files_below(self.root, self.root)]
        self.modules = {name[:-3] for name in self.files if name.endswith(".py")}
        self.folders = {".", *(folder for name in self.files for folder in parents_of(name))}

    def read(self, name: str) -> bytes:
        with open(os.path.join(self.root, name), "rb") as stream:
            return stream.read()

    def has(self, place: str) -> bool:
        return place in self.folders or place in self.modules

    def place_of(self, path: str) -> str:
        """The place that this whole path means. Empty if it lies outside, or if the backend has made it."""
        place = os.path.relpath(path, self.root) if os.path.isabs(path) else ""
        place = place[:-3] if place.endswith(".py") and place not in self.folders else place
        return place if self.has(place) else ""


def _files_below(folder: str, top: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Links are followed, but neither out of the top folder, nor back into a folder that leads here."""
    real = os.path.realpath(folder)
    for name in [] if real in above else sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        is_inside = os.path.realpath(path).startswith(top + "/")
        if is_inside and os.path.isfile(path):
            yield path
        elif is_inside and os.path.isdir(path):
            yield from _files_below(path, top, (*above, real))


def parents_of(path: str) -> list[str]:
    """a and a/b, for a/b/c."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def layout_of_install(folder: str, tools: str, tree: ProjectFolder, names: Iterable[str]) -> Layout:
    """Where the editable install in this folder finds the modules of these names. `tools` has those that built it."""
    command = [sys.executable, "-I", "-S", "-B", os.path.abspath(__file__), folder, tools]
    done = subprocess.run(command, input=json.dumps(sorted(names)).encode(), stdout=subprocess.PIPE)
    if done.returncode:
        return Layout()
    answer = json.loads(done.stdout.splitlines()[-1])  # a .pth file may print
    places: dict[str, str] = {}
    layout = Layout(search_path=list(filter(None, map(tree.place_of, answer["search_path"]))))
    for name, paths in sorted(answer["modules"].items()):
        places[name] = next(filter(None, map(tree.place_of, paths)), "")
        parent, _, last = name.rpartition(".")
        is_in_parent = places.get(parent) and places[name] == posixpath.normpath(f"{places[parent]}/{last}")
        if places[name] and not is_in_parent:
            layout.modules[name] = places[name]
    return layout


def place_by_content(top: str, built: Mapping[str, bytes], tree: ProjectFolder) -> str:
    """The place that most of a top-level module's Python files came from. Empty if the build has made them all."""
    votes: dict[str, int] = {}
    for path, content in built.items():
        if path != f"{top}.py" and not path.startswith(f"{top}/"):
            continue
        ending = path[len(top) :]
        for source in tree.files:
            place = source[: -len(ending)]
            # Empty files are all alike, so they count only in a place of the same name.
            is_candidate = source.endswith(ending) and (bool(content) or posixpath.basename(place) == top)
            if is_candidate and tree.read(source) == content:
                votes[place] = votes.get(place, 0) + 1
    best = sorted(place for place, count in votes.items() if count == max(votes.values()))
    best = [place for place in best if posixpath.basename(place) == top] or best
    if len(best) > 1:
        raise Ambiguous(f"{' and '.join(best)} hold the same code, and its backend does not say which is `{top}`")
    return best[0] if best else ""


def _locations(name: str) -> list[str]:
    """Where Python would find this module, whose parent has been looked for. None of its code runs."""
    parent = name.rpartition(".")[0]
    path = getattr(sys.modules.get(parent), "__path__", []) if parent else None
    spec = next(filter(None, (finder.find_spec(name, path) for finder in sys.meta_path)), None)
    if spec is None:
        return []
    if spec.submodule_search_locations is None:
        return [spec.origin or ""]
    package = sys.modules.setdefault(name, types.ModuleType(name))
    package.__path__ = list(spec.submodule_search_locations)
    return list(package.__path__)


def main() -> None:
    folder, tools = sys.argv[1:]
    sys.path.append(tools)  # an install's .pth file may import one of them
    site.addsitedir(folder)
    sys.path.remove(tools)
    modules = {name: _locations(name) for name in json.load(sys.stdin)}
    print("\n" + json.dumps({"modules": modules, "search_path": sys.path}))


if __name__ == "__main__":
    main()
