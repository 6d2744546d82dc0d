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
# editable_wheel.py writes these: a file in the .dist-info folder, and a folder for what only -e would import.
LAYOUT_FILE = "envbuild-checkout.txt"
UNLISTED = "envbuild-editable"

_SOURCE = (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES)
_COMPILED = (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES)


def _lines(path: str) -> list[str]:
    with open(path, encoding="utf-8", errors="surrogateescape") as stream:
        return stream.read().splitlines()


class LocalPackage:
    """`installed` has its files by their paths below site-packages, and `sources` by those below its folder.

    For an editable one, `places` says where in the checkout its modules are, as its build backend has told.
    """

    def __init__(self, name: str, dist_info: str) -> None:
        self.name = name
        self.checkout = os.environ.get("ENVBUILD_EDITABLE_" + name.upper().replace("-", "_"), "")
        self.installed = [line.rsplit(",", 2)[0].strip('"') for line in _lines(os.path.join(dist_info, "RECORD"))]
        self.sources = set(_lines(os.path.join(SOURCES, name)))
        code = [path for path in self.installed if path.endswith((".py", ".so")) and not path.startswith("..")]
        self.in_site = {path.split("/")[0].split(".")[0] for path in code} - {UNLISTED}
        self.places: dict[str, str] = {}
        self.search_path: list[str] = []
        layout = os.path.join(dist_info, LAYOUT_FILE)
        for line in _lines(layout) if self.checkout and os.path.isfile(layout) else ():
            module, _, place = line.partition("\t")
            path = os.path.abspath(os.path.join(self.checkout, place))
            if module:
                self.places[module] = path
            else:
                self.search_path.append(path)

    def installed_path(self, module: str) -> str:
        """Where the image's copy of this package or module is, with no suffix."""
        parts = module.split(".")
        return (
            os.path.join(SITE, *parts) if parts[0] in self.in_site else os.path.join(SITE, UNLISTED, self.name, *parts)
        )

    def had(self, file: str, package_folder: str) -> bool:
        """Whether this file, in a package of a checkout, was there when the image was built."""
        top = os.path.abspath(self.checkout)
        if self.checkout and file.startswith(top + "/"):
            return file[len(top) + 1 :] in self.sources
        # Python has found this checkout by itself, so any folder above the package may be its top.
        parts = file.split("/")
        return any("/".join(parts[start:]) in self.sources for start in range(package_folder.count("/") + 1))

    def spec_in_checkout(self, name: str) -> machinery.ModuleSpec | None:
        from importlib.util import spec_from_file_location

        if name not in self.places:
            return None
        path, installed = self.places[name], self.installed_path(name)
        is_package = os.path.isfile(os.path.join(path, "__init__.py"))
        if not is_package and os.path.isfile(path + ".py"):
            return spec_from_file_location(name, path + ".py")
        if not os.path.isdir(path):
            return None
        for folder in (path, installed):
            first_file = os.path.join(folder, "__init__.py")
            if os.path.isfile(first_file):
                return spec_from_file_location(name, first_file, submodule_search_locations=[path])
        namespace = machinery.ModuleSpec(name, None, is_package=True)  # other projects may have parts of it
        namespace.submodule_search_locations = [path, installed]
        return namespace


class FolderFinder(machinery.FileFinder):
    """Finds modules in one folder of a checkout, and in the installed folder that was built from it."""

    def __init__(self, folder: str, installed_folder: str, package_folder: str, project: LocalPackage) -> None:
        super().__init__(folder, _SOURCE, _COMPILED)
        self.installed = machinery.FileFinder(installed_folder, _COMPILED, _SOURCE)
        self.package_folder = package_folder
        self.project = project

    def find_spec(self, fullname: str, target: Any = None) -> machinery.ModuleSpec | None:
        own = super().find_spec(fullname, target)
        if own and isinstance(own.loader, machinery.SourceFileLoader):
            return own
        # A compiled module in the checkout was made for the host's torch, so the image's comes first.
        built = self.installed.find_spec(fullname, target)
        if built is None or not built.origin:
            return own or built
        in_checkout = os.path.join(self.path, os.path.relpath(built.origin, self.installed.path))
        if self.project.had(in_checkout, self.package_folder):  # it has been deleted, and stays so
            return own
        if own and own.submodule_search_locations and built.submodule_search_locations:
            built.submodule_search_locations = list(own.submodule_search_locations)
        return built


class TopLevelFinder:
    """Finds the projects' top-level packages, and has a FolderFinder serve each that is in a checkout."""

    def __init__(self, projects: list[LocalPackage]) -> None:
        self.owners = [(top, project) for project in projects for top in {*project.in_site, *project.places}]
        self.names = {top for top, _ in self.owners}
        self.checked_out: dict[str, tuple[str, LocalPackage]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> machinery.ModuleSpec | None:
        if name not in self.names:
            return None
        owners = [project for top, project in self.owners if top == name]
        usual = machinery.PathFinder.find_spec(name, path)
        # What stands earlier on sys.path wins, as it does with pip's editable installs.
        copies = tuple(project.installed_path(name) for project in owners)
        is_elsewhere = usual is not None and bool(usual.origin) and not str(usual.origin).startswith(copies)
        editable = [] if is_elsewhere else [(project.spec_in_checkout(name), project) for project in owners]
        specs, folders = [], []
        for spec, project in editable:
            if spec:
                specs.append(spec)
                folders += self._serve(spec, project)
        if not specs:
            if not is_elsewhere and len(owners) == 1 and name in owners[0].places:
                message = f"{name} is no longer at {owners[0].places[name]}; if it has moved, run `envbuild build`"
                raise ModuleNotFoundError(message, name=name)  # the image's copy would be old code
            if usual:
                self._serve(usual, owners[0])
            return usual
        if len(specs) > 1 and not specs[0].origin:  # a namespace that several checkouts share
            specs[0].submodule_search_locations = [*folders, *dict.fromkeys(copies)]
        return specs[0]

    def _serve(self, spec: machinery.ModuleSpec, project: LocalPackage) -> list[str]:
        """Take over those of a package's folders that are in a checkout, and return them."""
        folders = [folder for folder in spec.submodule_search_locations or () if not folder.startswith(SITE + "/")]
        for folder in folders:
            self.checked_out[folder] = (spec.name, project)
            sys.path_importer_cache.pop(folder, None)
        return folders

    def finder_for(self, folder: str) -> FolderFinder:
        for root in sorted(self.checked_out, reverse=True):  # the innermost first
            name, project = self.checked_out[root]
            if folder == root or folder.startswith(root + "/"):
                return FolderFinder(folder, project.installed_path(name) + folder[len(root) :], root, project)
        raise ImportError("this folder is in no checkout")


def _projects() -> list[LocalPackage]:
    wanted = os.listdir(SOURCES)
    projects = []
    for entry in os.listdir(SITE):
        name = entry.partition("-")[0].lower().replace("_", "-").replace(".", "-")
        if name in wanted and os.path.isfile(os.path.join(SITE, entry, "RECORD")):
            projects.append(LocalPackage(name, os.path.join(SITE, entry)))
    return projects


def _start() -> None:
    projects = _projects()
    finder = TopLevelFinder(projects)
    sys.meta_path.insert(0, finder)
    sys.path_hooks.insert(0, finder.finder_for)
    for project in projects:
        sys.path += [folder for folder in project.search_path if folder not in sys.path]


_start()
