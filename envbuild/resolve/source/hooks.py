"""Runs a project's build backend on the host: on a copy of the tree, in an environment that uv fills with its tools."""

import json
import shutil
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib.metadata import Distribution
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, BuildBackendWarning

from envbuild.common.errors import EnvbuildError
from envbuild.common.local_files import Local
from envbuild.lock.model import GitAnswer, SourceBuild
from envbuild.payload.git_answers import noted_answers, write_git
from envbuild.plan.model import Plan
from envbuild.project.project import Project
from envbuild.resolve.wheels.metadata import Metadata, parse_metadata, write_empty_stubs
from envbuild.resolve.wheels.uv import explain, run_uv
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder

_FIX = (
    "if its setup imports a package, add that to `build_packages`; if it misses a file that is left out of the folder, "
    "add `!PATH` under `ignore`"
)


@dataclass(frozen=True)
class BuildHooks:
    """The hooks of one project's backend. If the project is `locked`, git's answers stay as they were."""

    project: Project
    files: Mapping[str, Local]
    label: str
    config_settings: Sequence[str]
    extension: bool
    plan: Plan
    sources: Sources
    locked: SourceBuild | None = None

    def requirements(self, tools: Sequence[str], *, editable: bool) -> list[str]:
        """What building a wheel takes besides the tools, and with `editable` what an editable install takes too."""
        failure = f"cannot ask what building {self.label} requires"
        is_setuptools = self.project.build_system.is_setuptools
        # Other backends ask for cmake or ninja only where they find none, and the image has none of this host's.
        with (
            self._workplace() as folder,
            self._caller(folder, tools, failure, hide_programs=not is_setuptools) as hooks,
        ):
            lines = list(hooks.get_requires_for_build_wheel(self._settings))
            if editable and not is_setuptools:  # which would run its setup.py again, for the same answer
                lines += hooks.get_requires_for_build_editable(self._settings)
        return [str(line) for line in lines]

    def metadata(self, tools: Sequence[str]) -> Metadata:
        failure = f"cannot read the metadata of {self.label}"
        with self._workplace() as folder, self._caller(folder, tools, failure, hide_programs=False) as hooks:
            dist_info = folder / hooks.prepare_metadata_for_build_wheel(str(folder), self._settings)
            metadata = parse_metadata(Distribution.at(dist_info).read_text("METADATA") or "", self.label)
            return replace(metadata, git_answers=_answers_of_git(folder / "programs"))

    @property
    def _settings(self) -> dict[str, str | list[str]] | None:
        """As with pip and uv, a key that is given several times has a list."""
        values = defaultdict(list)
        for setting in self.config_settings:
            key, _, value = setting.partition("=")
            values[key].append(value)
        return {key: found[0] if len(found) == 1 else found for key, found in values.items()} or None

    @contextmanager
    def _workplace(self) -> Iterator[Path]:
        """A scratch folder with a copy of the `tree`, since backends write into it, and a git in `programs`."""
        original = self.project.folder
        with scratch_folder(self.sources.store.cache_dir) as folder:
            tree, programs = folder / "tree", folder / "programs"
            tree.mkdir()
            for name, local in self.files.items():
                local.copy_to(tree / name)
            if (original / ".git").exists():  # for versions that come from git
                (tree / ".git").symlink_to(original / ".git")
            programs.mkdir()
            answers = [asdict(answer) for answer in self.locked.git_answers] if self.locked else []
            write_git(str(programs), answers, shutil.which("git") or "", str(original))
            yield folder

    @contextmanager
    def _caller(
        self, folder: Path, tools: Sequence[str], failure: str, *, hide_programs: bool
    ) -> Iterator[BuildBackendHookCaller]:
        """Each hook runs under hook_process.py, which uv starts. `failure` opens the message of any error."""
        plan, build_system = self.plan, self.project.build_system
        tools = [*tools, "wheel", "packaging", *write_empty_stubs(plan.build, folder)]
        tools += [requirement.pep508 for requirement in plan.profile.build_packages if not requirement.location]
        uv_run = ["run", "--isolated", "--no-project", "--python", sys.executable]
        uv_run += [f"--with={line}" for line in tools]
        surroundings = {
            "folder": str(folder),
            "hide_programs": hide_programs,
            "backend_path": build_system.backend_path,
            "torch": str(plan.build) if self.extension else "",
            "cuda": plan.build.cuda,
            "scm_version": self.locked.package.version if self.locked else "",
        }

        def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
            request = json.dumps({**surroundings, "variables": extra_environ or {}})
            script = Path(__file__).with_name("hook_process.py")
            done = run_uv(self.sources, [*uv_run, "python", str(script), request, *cmd[1:]], folder / "tree")
            if done.returncode:
                raise _explained(failure, done.stderr)

        # What a backend deprecates is for the package's author.
        warnings.filterwarnings("ignore", category=BuildBackendWarning)
        try:
            yield BuildBackendHookCaller(str(folder / "tree"), build_system.backend, runner=run)
        except BackendUnavailable as error:
            raise _explained(failure, error.traceback) from error


def _explained(failure: str, output: str) -> EnvbuildError:
    error = explain(output)
    cause_is_unknown = type(error) is EnvbuildError
    return type(error)(f"{failure}: {error.message}", _FIX if cause_is_unknown else error.fix)


def _answers_of_git(programs: Path) -> tuple[GitAnswer, ...]:
    """There are none for a tree that is in no repository, where git only fails."""
    answers = [GitAnswer(tuple(one["arguments"]), one["status"], one["output"]) for one in noted_answers(str(programs))]
    return tuple(answers) if any(answer.status == 0 for answer in answers) else ()
