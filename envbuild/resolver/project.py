"""What a source tree says about itself: its requirements, and what building it takes."""

import json
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.common.errors import InputError
from envbuild.common.local_files import Local
from envbuild.plan.model import Plan
from envbuild.resolver.metadata import Metadata, parse_metadata
from envbuild.resolver.project_sources import read_pyproject
from envbuild.resolver.uv import MOVE_TO_EXTENSIONS, explain, run_uv
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder

_BACKEND_FIX = (
    "if its setup imports a package, add that to `build_packages`; if it misses a file that is left out of the folder, "
    "add `!PATH` under `ignore`"
)
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".cu")
# An extension builds against the image's own, whatever it asks for.
_FROM_THE_IMAGE = ("torch", "torchvision", "torchaudio", "numpy", "oldest-supported-numpy")


def requirement_name(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])


class Project:
    """`files` are those that count in the folder `root`, by their paths below it."""

    def __init__(self, root: Path, files: Mapping[str, Local], label: str, extension: bool, place: str) -> None:
        self.root, self.files, self.label, self.extension = root, files, label, extension
        setup = root / "setup.py"
        if not {"setup.py", "pyproject.toml"} & set(files):
            fix = "name the project's own folder, and keep those files out of .dockerignore and `ignore`"
            raise InputError(f"{label} has no pyproject.toml or setup.py", fix, place)
        self.toml = read_pyproject(root, place)
        self.declared: list[str] = self.toml.get("build-system", {}).get("requires", ["setuptools"])
        uses_torch = setup.is_file() and re.search(
            r"^(import|from) torch\b|torch\.utils\.cpp_extension", setup.read_text("latin-1"), re.M
        )
        if not extension and (uses_torch or "torch" in map(requirement_name, self.declared)):
            raise InputError(f"{label} imports torch while it is being built", MOVE_TO_EXTENSIONS, place)

    @property
    def compiles(self) -> bool:
        return any(name.endswith(_COMPILED) for name in self.files)

    @property
    def build_requires(self) -> list[str]:
        if not self.extension:
            return [*self.declared, "wheel"]
        own = [line for line in self.declared if requirement_name(line) not in _FROM_THE_IMAGE]
        return [*own, "wheel", "ninja", "packaging", "psutil"]  # which extensions commonly import undeclared

    def metadata(self, plan: Plan, sources: Sources, released: bool, scm_version: str = "") -> Metadata:
        """From static files where they can be trusted. A working copy's PKG-INFO may be old; a release's is not.

        `scm_version` stands in for a version that comes from git, which every commit would change.
        """
        static = (self._from_release() if released else None) or self._from_pyproject()
        return static or self._from_backend(plan, sources, scm_version)

    def _from_release(self) -> Metadata | None:
        if not (self.root / "PKG-INFO").is_file():
            return None
        found = parse_metadata((self.root / "PKG-INFO").read_text("utf-8", "replace"), self.label)
        if found.requires:
            return found
        for listing in (*self.root.glob("*.egg-info/requires.txt"), *self.root.glob("*/*.egg-info/requires.txt")):
            return replace(found, requires=tuple(_egg_requirements(listing.read_text("utf-8"))))
        return found if any(self.root.glob("*.egg-info")) else None

    def _from_pyproject(self) -> Metadata | None:
        project = self.toml.get("project", {})
        if "version" not in project or {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
            return None
        requires = list(project.get("dependencies", ()))
        for extra, lines in project.get("optional-dependencies", {}).items():
            requires += [_only_if(line, f'extra == "{extra}"') for line in lines]
        header = f"Name: {project.get('name', '')}\nVersion: {project['version']}\n"
        found = parse_metadata(header, self.label)
        return replace(found, requires=tuple(requires), requires_python=project.get("requires-python", ""))

    def _from_backend(self, plan: Plan, sources: Sources, scm_version: str) -> Metadata:
        system = self.toml.get("build-system", {})
        tools = [line for line in self.declared if not (self.extension and requirement_name(line) in _FROM_THE_IMAGE)]
        tools += ["wheel", "packaging", *(r.pep508 for r in plan.profile.build_packages if not r.location)]
        with scratch_folder(sources.store.cache_dir) as folder:
            # Backends write into the tree, and the user's folder is not ours to write in.
            tree = folder / "tree"
            tree.mkdir()
            for name, local in self.files.items():
                local.copy_to(tree / name)
            request = {
                "backend": system.get("build-backend", "setuptools.build_meta:__legacy__"),
                "backend_path": system.get("backend-path", []),
                "original": str(self.root),
                "torch": str(plan.build) if self.extension else "",
                "cuda": plan.build.cuda,
                "output": str(folder),
                "scm_version": scm_version,
            }
            script = Path(__file__).with_name("backend_metadata.py")
            arguments = [
                "run",
                "--isolated",
                "--no-project",
                "--python",
                sys.executable,
                *(f"--with={line}" for line in tools),
            ]
            done = run_uv(sources, [*arguments, "python", str(script), json.dumps(request)], tree)
            if done.returncode:
                error = explain(done.stderr)
                fix = error.fix if error.status != 1 else _BACKEND_FIX
                raise type(error)(f"cannot read the metadata of {self.label}: {error.message}", fix)
            return parse_metadata((folder / "METADATA").read_text("utf-8", "replace"), self.label)


def _only_if(line: str, condition: str) -> str:
    requirement, _, marker = line.partition(";")
    return f"{requirement.strip()} ; " + (f"({marker.strip()}) and {condition}" if marker else condition)


def _egg_requirements(text: str) -> list[str]:
    requires, conditions = [], []
    for line in filter(None, map(str.strip, text.splitlines())):
        if line.startswith("["):
            extra, _, marker = line.strip("[]").partition(":")
            conditions = [f"({marker})"] * bool(marker) + [f'extra == "{extra}"'] * bool(extra)
        else:
            requires.append(_only_if(line, " and ".join(conditions)) if conditions else line)
    return requires
