"""Adds to an editable package's wheel where its code lies, and what only an editable install would import.

Projects that are only ever installed with -e often name too little in their setup.py, and nobody notices.
It runs on the image's Python.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import posixpath
import re
import shutil
import zipfile

from editable_layout import Layout, ProjectFolder, parents_of, place_by_content  # type: ignore[import-not-found]

# envbuild_checkouts.py reads both.
LAYOUT_FILE = "envbuild-checkout.txt"
UNLISTED = "envbuild-editable"

# An editable install by one of these would compile everything again.
_ALWAYS_COMPILE = ("maturin", "scikit-build-core", "meson")
_IN_DATA_FOLDER = re.compile(r"^[^/]+\.data/(purelib|platlib)/")
_BUILT_FOR_THE_HOST = re.compile(r"\.(cpython-[\w-]+|abi3)\.so$")
_DATE = (1980, 1, 2, 0, 0, 0)


class Wheel:
    """`paths` are those of its files below site-packages, and `code` has the content of the Python files."""

    def __init__(self, path: str) -> None:
        self.path = path
        with zipfile.ZipFile(path) as archive:
            members = {_IN_DATA_FOLDER.sub("", name): name for name in archive.namelist() if not name.endswith("/")}
            self.dist_info = next(name for name in members if re.fullmatch(r"[^/]+\.dist-info/WHEEL", name))[:-6]
            self.generator = " ".join(re.findall("Generator: (.*)", archive.read(f"{self.dist_info}/WHEEL").decode()))
            listing = f"{self.dist_info}/top_level.txt"
            declared = archive.read(listing).decode().split() if listing in members else []
            self.paths = set(members)
            self.code = {name: archive.read(members[name]) for name in members if _is_module(name)}
        self.name = re.sub(r"[_.]+", "-", self.dist_info.partition("-")[0]).lower()
        self.top_level = {re.split("[/.]", name)[0] for name in self.paths}
        # setuptools also lists the names that it found no file for.
        self.declared = {name for name in declared if name.isidentifier()}

    @property
    def is_from_setuptools(self) -> bool:
        return self.generator.startswith(("setuptools", "bdist_wheel"))

    @property
    def backend_can_be_asked(self) -> bool:
        return not self.generator.startswith(_ALWAYS_COMPILE)

    @property
    def module_names(self) -> set[str]:
        places = {place for path in self.code for place in (*parents_of(path), path[:-3])}
        return {place.replace("/", ".") for place in places if not place.endswith("/__init__")} | self.declared


def _is_module(path: str) -> bool:
    return path.endswith(".py") and all(part.isidentifier() for part in path[:-3].split("/"))


def complete(wheel: Wheel, tree: ProjectFolder, layout: Layout) -> None:
    """Rewrite the wheel. `layout` is what the backend has said, which may be nothing."""
    _fill_in(layout, wheel, tree)
    # Other backends take a package's whole folder, so what they leave out is meant to stay out.
    lacking = _lacking_files(wheel, tree, layout) if wheel.is_from_setuptools else {}
    lines = [f"{name}\t{place}\n" for name, place in sorted(layout.modules.items())]
    lines += [f"\t{place}\n" for place in layout.search_path]
    texts = {f"{wheel.dist_info}/{LAYOUT_FILE}": os.fsencode("".join(lines))}
    if any(path.startswith(f"{UNLISTED}/") for path in lacking):
        texts[f"{UNLISTED}-{wheel.name}.pth"] = f"{UNLISTED}/{wheel.name}\n".encode()
    _rewrite(wheel, texts, lacking, tree)


def _fill_in(layout: Layout, wheel: Wheel, tree: ProjectFolder) -> None:
    """Place the modules that the backend has not placed."""
    placed = {name.partition(".")[0] for name in layout.modules}
    for top in sorted({name.partition(".")[0] for name in wheel.module_names} - placed):
        if top in wheel.top_level:
            place = place_by_content(top, wheel.code, tree)
        else:
            places = [posixpath.normpath(f"{folder}/{top}") for folder in layout.search_path or ["."]]
            place = next(filter(tree.has, places), "")
        if place:
            layout.modules[top] = place
    if not wheel.module_names and _relies_on_develop(tree):
        layout.search_path = ["."]
        tops = {module.partition("/")[0] for module in tree.modules if "/" in module}
        layout.modules = {top: top for top in sorted(tops) if top.isidentifier()}


def _relies_on_develop(tree: ProjectFolder) -> bool:
    """`find_packages` passes over folders with no __init__.py, but `setup.py develop` made them importable."""
    return "setup.py" in tree.files and "pyproject.toml" not in tree.files and b"find_packages" in tree.read("setup.py")


def _lacking_files(wheel: Wheel, tree: ProjectFolder, layout: Layout) -> dict[str, str]:
    """The files in the modules' places that the wheel lacks: the name of each in the tree, by its path in the wheel."""
    shares_a_namespace = any(path.endswith("-nspkg.pth") for path in wheel.paths)
    folders_of_the_wheel = {folder for path in wheel.paths for folder in parents_of(path)}
    lacking = {}
    for name, place in sorted(layout.modules.items()):  # a package before its modules, which then win
        target = name.replace(".", "/")
        if name.partition(".")[0] not in wheel.top_level:
            # Behind site-packages, as with pip, so that a folder such as datasets/ replaces no other package.
            target = f"{UNLISTED}/{wheel.name}/{target}"
        is_one_file = place in tree.modules and f"{place}/__init__" not in tree.modules
        if is_one_file:
            lacking[f"{target}.py"] = f"{place}.py"
            continue
        inside = "" if place == "." else f"{place}/"
        lacking.update({f"{target}/{file[len(inside) :]}": file for file in tree.files if file.startswith(inside)})

    def belongs_in(path: str) -> bool:
        folder, file = posixpath.split(path)
        is_the_namespaces = shares_a_namespace and file == "__init__.py" and folder in folders_of_the_wheel
        return path not in wheel.paths and not is_the_namespaces and not _BUILT_FOR_THE_HOST.search(path)

    return {path: file for path, file in sorted(lacking.items()) if belongs_in(path)}


def _rewrite(wheel: Wheel, texts: dict[str, bytes], files: dict[str, str], tree: ProjectFolder) -> None:
    record = f"{wheel.dist_info}/RECORD"
    rows = io.StringIO()
    with zipfile.ZipFile(wheel.path) as old, zipfile.ZipFile(wheel.path + ".new", "w") as new:

        def add(path: str, content: bytes, mode: int = 0o644) -> None:
            member = zipfile.ZipInfo(path, _DATE)
            member.external_attr = (0o100000 | mode) << 16
            new.writestr(member, content, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            csv.writer(rows, lineterminator="\n").writerow([path, f"sha256={digest}", len(content)])

        for member in old.infolist():
            if member.filename != record and not member.is_dir():
                add(member.filename, old.read(member), _mode(member.external_attr >> 16))
        for path, file in files.items():
            add(path, tree.read(file), _mode(os.stat(os.path.join(tree.root, file)).st_mode))
        for path, content in texts.items():
            add(path, content)
        add(record, f"{rows.getvalue()}{record},,\n".encode())
    shutil.move(wheel.path + ".new", wheel.path)


def _mode(mode: int) -> int:
    return 0o755 if mode & 0o100 else 0o644
