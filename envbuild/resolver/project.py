"""What a source tree says about itself: its requirements, and what building it takes."""

import json
import shutil
import sys
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.local_files import Local
from envbuild.lock.model import GitAnswer, SourceBuild
from envbuild.payload.git_answers import noted_answers, write_git
from envbuild.plan.model import Plan
from envbuild.profile.projects.pyproject import read_pyproject
from envbuild.profile.projects.setup_script import setup_imports
from envbuild.resolver.dependencies import parse_dependencies
from envbuild.resolver.metadata import Metadata, checked_metadata, parse_metadata, write_empty_stubs
from envbuild.resolver.uv import BUILDS_WITH_TORCH, MOVE_TO_EXTENSIONS, SETUPTOOLS_WITH_PKG_RESOURCES, explain, run_uv
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder

_BACKEND_FIX = (
    "if its setup imports a package, add that to `build_packages`; if it misses a file that is left out of the folder, "
    "add `!PATH` under `ignore`"
)
_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".pyx", ".cu")
# An extension builds against the image's own, whatever it asks for.
_FROM_THE_IMAGE = ("torch", "torchvision", "torchaudio", "numpy", "oldest-supported-numpy")
# Extensions commonly import these without declaring them.
_EXTENSION_TOOLS = ("ninja", "packaging", "psutil")


class Project:
    """A source tree with a pyproject.toml or a setup.py.

    `files` are those that count in the folder `root`, by their paths below it. `label` and `place` are for errors.
    """

    def __init__(self, root: Path, files: Mapping[str, Local], *, label: str, extension: bool, place: str) -> None:
        self.root = root
        self.files = files
        self.label = label
        self.extension = extension
        if "setup.py" not in files and "pyproject.toml" not in files:
            fix = "name the project's own folder, and keep those files out of .dockerignore and `ignore`"
            raise InputError(f"{label} has no pyproject.toml or setup.py", fix, place)
        self.toml = read_pyproject(root, place).values
        self.build_system = self.toml.get("build-system", {})
        self.declared_tools = parse_dependencies(self.build_system.get("requires", ["setuptools"]))
        setup = root / "setup.py"
        self.setup_imports = setup_imports(setup.read_bytes()) if setup.is_file() else set()
        if not extension and self._builds_with_torch():
            raise InputError(f"{label} {BUILDS_WITH_TORCH}", MOVE_TO_EXTENSIONS, place)

    def _builds_with_torch(self) -> bool:
        return "torch" in self.setup_imports or any(tool.name == "torch" for tool in self.declared_tools)

    @property
    def compiles(self) -> bool:
        """Whether it has files that need a compiler."""
        return any(name.endswith(_COMPILED) for name in self.files)

    @property
    def build_requires(self) -> list[str]:
        """The requirements of the tools that build it in the image."""
        if self.extension:
            return [*self._tools_to_install, "wheel", *_EXTENSION_TOOLS]
        return [*self._tools_to_install, "wheel"]

    @property
    def _tools_to_install(self) -> list[str]:
        from_image = _FROM_THE_IMAGE if self.extension else ()
        tools = [tool.line for tool in self.declared_tools if tool.name not in from_image]
        if "pkg_resources" in self.setup_imports:
            tools.append(SETUPTOOLS_WITH_PKG_RESOURCES)
        return tools

    def metadata(self, plan: Plan, sources: Sources, *, released: bool, locked: SourceBuild | None = None) -> Metadata:
        """The project's metadata: from static files where they can be trusted, and else from its build backend.

        PKG-INFO counts only if the tree is `released`, since a working copy's may be old.
        What git said when it was `locked` stands in for what git says now, which every commit would change.
        """
        if released and (metadata := self._from_release()):
            return metadata
        return self._from_pyproject() or self._from_backend(plan, sources, locked)

    def _from_release(self) -> Metadata | None:
        if not (self.root / "PKG-INFO").is_file():
            return None
        found = parse_metadata((self.root / "PKG-INFO").read_text("utf-8", "replace"), self.label)
        if found.requires:
            return found
        # Older releases of setuptools list the requirements only in the egg-info folder.
        listings = [*self.root.glob("*.egg-info/requires.txt"), *self.root.glob("*/*.egg-info/requires.txt")]
        if listings:
            return replace(found, requires=tuple(_egg_requirements(listings[0].read_text("utf-8"))))
        has_no_requirements = any(self.root.glob("*.egg-info"))
        return found if has_no_requirements else None

    def _from_pyproject(self) -> Metadata | None:
        project = self.toml.get("project", {})
        if "version" not in project or {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
            return None
        requires = list(project.get("dependencies", ()))
        for extra, lines in project.get("optional-dependencies", {}).items():
            requires += [_only_if(line, f'extra == "{extra}"') for line in lines]
        metadata = Metadata(
            name=str(project.get("name", "")),
            version=str(project["version"]),
            requires=tuple(requires),
            requires_python=project.get("requires-python", ""),
        )
        return checked_metadata(metadata, self.label)

    def _from_backend(self, plan: Plan, sources: Sources, locked: SourceBuild | None) -> Metadata:
        """Run backend_metadata.py on a copy of the tree, in an environment that uv fills with the build tools."""
        tools = [*self._tools_to_install, "wheel", "packaging"]
        tools += [requirement.pep508 for requirement in plan.profile.build_packages if not requirement.location]
        with scratch_folder(sources.store.cache_dir) as folder:
            # Backends write into the tree, and the user's folder is not ours to write in.
            tree = folder / "tree"
            tree.mkdir()
            for name, local in self.files.items():
                local.copy_to(tree / name)
            programs = folder / "programs"
            programs.mkdir()
            answers = [asdict(answer) for answer in locked.git_answers] if locked else []
            write_git(str(programs), answers, shutil.which("git") or "", str(self.root))
            request = {
                "programs": str(programs),
                "backend": self.build_system.get("build-backend", "setuptools.build_meta:__legacy__"),
                "backend_path": self.build_system.get("backend-path", []),
                "original": str(self.root),
                "torch": str(plan.build) if self.extension else "",
                "cuda": plan.build.cuda,
                "output": str(folder),
                "scm_version": locked.package.version if locked else "",
            }
            script = Path(__file__).with_name("backend_metadata.py")
            arguments = ["run", "--isolated", "--no-project", "--python", sys.executable]
            arguments += [f"--with={line}" for line in (*tools, *write_empty_stubs(plan.build, folder))]
            done = run_uv(sources, [*arguments, "python", str(script), json.dumps(request)], tree)
            if done.returncode:
                error = explain(done.stderr)
                cause_is_unknown = type(error) is EnvbuildError
                fix = _BACKEND_FIX if cause_is_unknown else error.fix
                raise type(error)(f"cannot read the metadata of {self.label}: {error.message}", fix)
            metadata = parse_metadata((folder / "METADATA").read_text("utf-8", "replace"), self.label)
            return replace(metadata, git_answers=_answers_of_git(programs))


def _answers_of_git(programs: Path) -> tuple[GitAnswer, ...]:
    """There are none for a tree that is in no repository, where git only fails."""
    answers = [GitAnswer(tuple(one["arguments"]), one["status"], one["output"]) for one in noted_answers(str(programs))]
    return tuple(answers) if any(answer.status == 0 for answer in answers) else ()


def _only_if(line: str, condition: str) -> str:
    """The requirement with one more condition in its marker."""
    requirement, _, marker = line.partition(";")
    if marker:
        condition = f"({marker.strip()}) and {condition}"
    return f"{requirement.strip()} ; {condition}"


def _egg_requirements(text: str) -> list[str]:
    """The lines of an egg-info's requires.txt, whose sections are headed `[extra:marker]`, as Requires-Dist lines."""
    requires = []
    condition = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            condition = _section_condition(line)
        elif line:
            requires.append(_only_if(line, condition) if condition else line)
    return requires


def _section_condition(heading: str) -> str:
    extra, _, marker = heading.strip("[]").partition(":")
    conditions = []
    if marker:
        conditions.append(f"({marker})")
    if extra:
        conditions.append(f'extra == "{extra}"')
    return " and ".join(conditions)
