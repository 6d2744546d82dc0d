"""Lets a package that was built from a local folder be imported from a checkout of that folder.

Imported at start-up by envbuild_checkouts.pth, in images that have such a package. It does two things:

- If ENVBUILD_EDITABLE_<NAME> names the checkout, the package's modules come from there, and not from the image.
- A checkout lacks what the build made: compiled modules, and files such as version.py. Those come from the image.
  That also holds for a checkout that Python finds by itself, as in the current folder.
"""

from __future__ import annotations

import os
import sys
from importlib import machinery

TYPE_CHECKING = False  # importing typing would slow every start of Python
if TYPE_CHECKING:
    from typing import Any

SITE = os.path.dirname(os.path.abspath(__file__))
# It has a file for each project, which lists the Python files that its folder had.
SOURCES = os.path.join(SITE, "envbuild-sources")

_SOURCE = (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES)
_COMPILED = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)


def _lines(path: str) -> list[str]:
    with open(path, encoding="utf-8", errors="surrogateescape") as stream:
        return stream.read().splitlines()


class Project:
    """`installed` has its files by their paths below site-packages, and `sources` by those below its folder."""

    def __init__(self, name: str, record: str) -> None:
        self.name = name
        self.checkout = os.environ.get("ENVBUILD_EDITABLE_" + name.upper().replace("-", "_"), "")
        self.installed = [line.rsplit(",", 2)[0].strip('"') for line in _lines(record)]
        self.sources = set(_lines(os.path.join(SOURCES, name)))
        self._origins: dict[str, str] = {}

    def top_level_names(self) -> set[str]:
        code = [path for path in self.installed if path.endswith((".py", ".so")) and not path.startswith("..")]
        return {path.split("/")[0].split(".")[0] for path in code}

    def origin(self, top: str) -> str:
        """The path in the checkout of a top-level package or module, such as src/pkg. Empty if it was generated."""
        if top not in self._origins:
            self._origins[top] = self._origin_by_name(top) or self._origin_by_content(top)
        return self._origins[top]

    def _modules_of(self, top: str) -> set[str]:
        return {path[len(top) + 1 :] for path in self.installed if path.startswith(top + "/") and path.endswith(".py")}

    def _origin_by_name(self, top: str) -> str:
        if top + ".py" in self.installed:
            return min((path for path in self.sources if os.path.basename(path) == top + ".py"), key=len, default="")
        candidates: set[str] = set()
        for path in self.sources:
            folders = path.split("/")[:-1]
            candidates.update("/".join(folders[: index + 1]) for index, name in enumerate(folders) if name == top)
        return self._best_match(top, candidates)

    def _origin_by_content(self, top: str) -> str:
        """For a folder that setup.py installs under another name. Every module directly in it must be installed."""
        modules = self._modules_of(top)
        folders = {os.path.dirname(path) for path in self.sources}
        others = {os.path.dirname(path) for path in self.sources if os.path.basename(path) not in modules}
        taken = self.top_level_names() | {"", "test", "tests"}
        return self._best_match(top, {folder for folder in folders - others if os.path.basename(folder) not in taken})

    def _best_match(self, top: str, folders: set[str]) -> str:
        modules = self._modules_of(top)

        def missing(folder: str) -> tuple[int, int, str]:
            return sum(f"{folder}/{module}" not in self.sources for module in modules), len(folder), folder

        return min(folders, key=missing, default="")

    def is_generated(self, installed_file: str) -> bool:
        """Whether the build made this file. Any other that the checkout lacks has been deleted, and stays so."""
        top, _, rest = os.path.relpath(installed_file, SITE).partition("/")
        return f"{self.origin(top)}/{rest}" not in self.sources

    def spec_in_checkout(self, top: str) -> machinery.ModuleSpec | None:
        from importlib.util import spec_from_file_location

        path = os.path.join(self.checkout, self.origin(top))
        if not self.checkout or not self.origin(top) or not os.path.exists(path):
            return None
        if os.path.isfile(path):
            return spec_from_file_location(top, path)
        for folder in (path, os.path.join(SITE, top)):
            first_file = os.path.join(folder, "__init__.py")
            if os.path.isfile(first_file):
                return spec_from_file_location(top, first_file, submodule_search_locations=[path])
        namespace = machinery.ModuleSpec(top, None, is_package=True)  # other projects may have parts of it
        namespace.submodule_search_locations = [path, os.path.join(SITE, top)]
        return namespace


class FolderFinder(machinery.FileFinder):
    """Finds modules in one folder of a checkout, and in the installed folder that was built from it."""

    def __init__(self, folder: str, installed_folder: str, project: Project) -> None:
        super().__init__(folder, _SOURCE, _COMPILED)
        self.installed = machinery.FileFinder(installed_folder, _COMPILED, _SOURCE)
        self.project = project

    def find_spec(self, fullname: str, target: Any = None) -> machinery.ModuleSpec | None:
        own = super().find_spec(fullname, target)
        if own and isinstance(own.loader, machinery.SourceFileLoader):
            return own
        # A compiled module in the checkout was made for the host's torch, so the image's comes first.
        built = self.installed.find_spec(fullname, target)
        if built is None or not built.origin:
            return own or built
        if not self.project.is_generated(built.origin):
            return own
        if own and own.submodule_search_locations and built.submodule_search_locations:
            built.submodule_search_locations = list(own.submodule_search_locations)
        return built


class TopLevelFinder:
    """Finds the projects' top-level packages, and has a FolderFinder serve each that is in a checkout."""

    def __init__(self, projects: list[Project]) -> None:
        self.owners = [(top, project) for project in projects for top in project.top_level_names()]
        self.names = {top for top, _ in self.owners}
        self.checked_out: dict[str, tuple[str, Project]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> machinery.ModuleSpec | None:
        if name not in self.names:
            return None
        owners = [project for top, project in self.owners if top == name]
        usual = machinery.PathFinder.find_spec(name)
        is_elsewhere = usual is not None and bool(usual.origin) and not str(usual.origin).startswith(SITE + "/")
        # What stands before site-packages on sys.path wins, as it does with pip's editable installs.
        editable = [] if is_elsewhere else [(project.spec_in_checkout(name), project) for project in owners]
        specs, folders = [], []
        for spec, project in editable:
            if spec:
                specs.append(spec)
                folders += self._serve(spec, project)
        if not specs:
            if usual:
                self._serve(usual, owners[0])
            return usual
        if len(specs) > 1 and not specs[0].origin:  # a namespace that several checkouts share
            specs[0].submodule_search_locations = [*folders, os.path.join(SITE, name)]
        return specs[0]

    def _serve(self, spec: machinery.ModuleSpec, project: Project) -> list[str]:
        """Take over those of a package's folders that are in a checkout, and return them."""
        folders = [folder for folder in spec.submodule_search_locations or () if not folder.startswith(SITE + "/")]
        for folder in folders:
            self.checked_out[folder] = (spec.name, project)
            sys.path_importer_cache.pop(folder, None)
        return folders

    def finder_for(self, folder: str) -> FolderFinder:
        for root, (top, project) in self.checked_out.items():
            if folder == root or folder.startswith(root + "/"):
                return FolderFinder(folder, os.path.join(SITE, top) + folder[len(root) :], project)
        raise ImportError("this folder is in no checkout")


def _projects() -> list[Project]:
    wanted = os.listdir(SOURCES)
    projects = []
    for entry in os.listdir(SITE):
        name = entry.partition("-")[0].lower().replace("_", "-").replace(".", "-")
        record = os.path.join(SITE, entry, "RECORD")
        if name in wanted and os.path.isfile(record):
            projects.append(Project(name, record))
    return projects


def _start() -> None:
    projects = _projects()
    finder = TopLevelFinder(projects)
    sys.meta_path.insert(0, finder)
    sys.path_hooks.insert(0, finder.finder_for)
    for project in projects:
        if not project.checkout:
            continue
        for top in sorted(project.top_level_names()):
            # So that a new module in src/ is found too. The checkout's top has too much that is no module.
            above = os.path.dirname(project.origin(top))
            if above and os.path.join(project.checkout, above) not in sys.path:
                sys.path.append(os.path.join(project.checkout, above))


_start()
