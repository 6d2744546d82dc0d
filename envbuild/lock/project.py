"""What a source tree says about itself: its requirements, and what building it takes."""

import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbuild.archives import project_files
from envbuild.errors import InputError
from envbuild.lock.metadata import Metadata, parse_metadata
from envbuild.lock.sources import Sources
from envbuild.lock.uv import MOVE_TO_EXTENSIONS, explain, run_uv
from envbuild.plan.model import Plan
from envbuild.profile.requirements import canonical
from envbuild.workspace import scratch_folder

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".cu")
# An extension builds against the image's own, whatever it asks for.
_FROM_THE_IMAGE = ("torch", "torchvision", "torchaudio", "numpy", "oldest-supported-numpy")


def requirement_name(line: str) -> str:
    return canonical(re.split(r"[^\w.-]", line.strip())[0])


class Project:
    def __init__(self, root: Path, label: str, extension: bool, place: str) -> None:
        self.root, self.label, self.extension = root, label, extension
        setup, pyproject = root / "setup.py", root / "pyproject.toml"
        if not setup.is_file() and not pyproject.is_file():
            raise InputError(f"{label} has no pyproject.toml or setup.py", "name the project's own folder", place)
        try:
            self.toml: dict[str, Any] = tomllib.loads(pyproject.read_text("utf-8-sig")) if pyproject.is_file() else {}
        except ValueError as error:
            raise InputError(f"the pyproject.toml of {label} is not valid: {error}", "repair it", place) from error
        self.declared: list[str] = self.toml.get("build-system", {}).get("requires", ["setuptools"])
        uses_torch = setup.is_file() and re.search(
            r"^(import|from) torch\b|torch\.utils\.cpp_extension", setup.read_text("latin-1"), re.M
        )
        if not extension and (uses_torch or "torch" in map(requirement_name, self.declared)):
            raise InputError(f"{label} imports torch while it is being built", MOVE_TO_EXTENSIONS, place)

    @property
    def compiles(self) -> bool:
        return any(path.suffix in _COMPILED for path in project_files(self.root))

    @property
    def build_requires(self) -> list[str]:
        if not self.extension:
            return [*self.declared, "wheel"]
        own = [line for line in self.declared if requirement_name(line) not in _FROM_THE_IMAGE]
        return [*own, "wheel", "ninja", "packaging", "psutil"]  # which extensions commonly import undeclared

    def metadata(self, plan: Plan, sources: Sources, released: bool) -> Metadata:
        """From static files where they can be trusted. A working copy's PKG-INFO may be old; a release's is not."""
        return (
            (self._from_release() if released else None) or self._from_pyproject() or self._from_backend(plan, sources)
        )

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
        return replace(parse_metadata(header, self.label), requires=tuple(requires))

    def _from_backend(self, plan: Plan, sources: Sources) -> Metadata:
        system = self.toml.get("build-system", {})
        tools = [line for line in self.declared if not (self.extension and requirement_name(line) in _FROM_THE_IMAGE)]
        tools += ["wheel", "packaging", *(r.text(self.root) for r in plan.profile.build_packages if not r.location)]
        with scratch_folder(sources.settings.cache_dir) as folder:
            # Backends write into the tree, and the user's folder is not ours to write in.
            tree = folder / "tree"
            junk = shutil.ignore_patterns(".git", ".venv", "*.sif", "__pycache__")
            shutil.copytree(self.root, tree, symlinks=True, ignore=junk)
            request = {
                "backend": system.get("build-backend", "setuptools.build_meta:__legacy__"),
                "backend_path": system.get("backend-path", []),
                "original": str(self.root),
                "torch": str(plan.build) if self.extension else "",
                "cuda": plan.build.cuda,
                "output": str(folder),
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
                fix = error.fix if error.status != 1 else "if its setup imports a package, add that to `build_packages`"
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
