"""Runs a project's build backend on the host: on a copy of the tree, in an environment that uv fills with its tools."""

import json
import shutil
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from envbuild.common.errors import EnvbuildError
from envbuild.common.local_files import Local
from envbuild.lock.model import GitAnswer, SourceBuild
from envbuild.payload.git_answers import noted_answers, write_git
from envbuild.plan.model import Plan
from envbuild.resolve.wheels.metadata import Metadata, parse_metadata, write_empty_stubs
from envbuild.resolve.wheels.uv import explain, run_uv
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder

DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"
_FIX = (
    "if its setup imports a package, add that to `build_packages`; if it misses a file that is left out of the folder, "
    "add `!PATH` under `ignore`"
)


@dataclass(frozen=True)
class Backend:
    """`build_system` is that table of pyproject.toml. If the project is `locked`, git's answers stay as they were."""

    root: Path
    files: Mapping[str, Local]
    label: str
    build_system: Mapping[str, Any]
    config_settings: Sequence[str]
    extension: bool
    plan: Plan
    sources: Sources
    locked: SourceBuild | None = None

    def requirements(self, tools: Sequence[str], hooks: Sequence[str]) -> list[str]:
        """What these `get_requires_for_` hooks ask for, besides the tools."""
        answer, _ = self._ask(tools, hooks, f"cannot ask what building {self.label} requires")
        return answer.splitlines()

    def metadata(self, tools: Sequence[str]) -> Metadata:
        answer, git_answers = self._ask(tools, (), f"cannot read the metadata of {self.label}")
        return replace(parse_metadata(answer, self.label), git_answers=git_answers)

    def _ask(self, tools: Sequence[str], hooks: Sequence[str], failure: str) -> tuple[str, tuple[GitAnswer, ...]]:
        """The output of backend_metadata.py, and what git was asked on the way."""
        plan, locked = self.plan, self.locked
        tools = [*tools, "wheel", "packaging"]
        tools += [requirement.pep508 for requirement in plan.profile.build_packages if not requirement.location]
        with scratch_folder(self.sources.store.cache_dir) as folder:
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
                "hooks": hooks,
                "programs": str(programs),
                "backend": self.build_system.get("build-backend", DEFAULT_BACKEND),
                "backend_path": self.build_system.get("backend-path", []),
                "config_settings": _as_the_hooks_take_them(self.config_settings),
                "original": str(self.root),
                "torch": str(plan.build) if self.extension else "",
                "cuda": plan.build.cuda,
                "output": str(folder),
                "scm_version": locked.package.version if locked else "",
            }
            script = Path(__file__).with_name("backend_metadata.py")
            arguments = ["run", "--isolated", "--no-project", "--python", sys.executable]
            arguments += [f"--with={line}" for line in (*tools, *write_empty_stubs(plan.build, folder))]
            done = run_uv(self.sources, [*arguments, "python", str(script), json.dumps(request)], tree)
            if done.returncode:
                error = explain(done.stderr)
                cause_is_unknown = type(error) is EnvbuildError
                raise type(error)(f"{failure}: {error.message}", _FIX if cause_is_unknown else error.fix)
            return (folder / "answer").read_text("utf-8", "replace"), _answers_of_git(programs)


def _as_the_hooks_take_them(settings: Sequence[str]) -> dict[str, str | list[str]]:
    """As with pip and uv, a key that is given several times has a list."""
    values = defaultdict(list)
    for setting in settings:
        key, _, value = setting.partition("=")
        values[key].append(value)
    return {key: found[0] if len(found) == 1 else found for key, found in values.items()}


def _answers_of_git(programs: Path) -> tuple[GitAnswer, ...]:
    """There are none for a tree that is in no repository, where git only fails."""
    answers = [GitAnswer(tuple(one["arguments"]), one["status"], one["output"]) for one in noted_answers(str(programs))]
    return tuple(answers) if any(answer.status == 0 for answer in answers) else ()
