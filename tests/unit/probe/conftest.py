"""An environment of made-up packages, which the probe judges as it would an image's."""

import sys
import tempfile
import textwrap
import zipfile
from pathlib import Path

import pytest

from envbuild import load_profiles
from envbuild.probe.checks.every_package import PackageChecks
from envbuild.probe.checks.own_code import OwnCodeChecks
from envbuild.probe.outcomes import CheckContext
from envbuild.probe.packages.survey import Survey
from envbuild.probe.scripts.project import ARCHIVE_VARIABLE
from envbuild.profile.own_code import script_name
from envbuild.validation.project import project_files
from tests.rig import packages


class Environment:
    def __init__(self, root):
        self.root = root
        self.site = root / "site"
        self.names = []
        self.findings = []
        self.causes = []

    def add(self, name, files=None, version="1.0", requires=(), *, requested=True):
        """Install a package. `files` may be just the text of its one module."""
        if isinstance(files, str):
            files = {f"{name.replace('-', '_')}/__init__.py": files}
        with zipfile.ZipFile(packages.wheel(self.root / "wheels", name, version, requires, files)) as wheel:
            wheel.extractall(self.site)
        if requested:
            self.names.append(name)

    def add_binaries(self, name, binaries, **options):
        """Install a package that imports without loading its binaries."""
        files = {f"{name}/{file}": content for file, content in binaries.items()}
        self.add(name, {f"{name}/__init__.py": "", **files}, **options)

    def judge(self, *, ours=True, cards="", timeout=30, cudnn=90100, **expected):
        """Each check's status and detail as one string, by its name."""
        expected = {"packages": {}, "requested": self.names, **expected} if ours else {}
        context = CheckContext(expected, {"torch": "2.4.1", "cuda": "12.1", "cudnn": cudnn})
        lines = []
        PackageChecks(Survey(context), cards, timeout, lambda *line: lines.append(line)).run()
        self.findings = [finding for line in lines for findings in line[3:] for finding in findings]
        self.causes = [finding.cause for finding in self.findings if finding.cause]
        return {name: f"{status}: {detail}" for name, status, detail, *_ in lines}

    def own_code(self, files, profile, *, cards="", timeout=30, with_project=True):
        """The checks of a project with these files and these lines of a profile, by name. `findings` has theirs."""
        folder = self.root / "project"
        for name, text in {**files, "p.yaml": f"torch: 2.4.1\ncuda: 12.1\npython: 3.11\n{profile}"}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        (loaded,) = load_profiles(folder / "p.yaml")
        expected = {
            "packages": {},
            "scripts": [script_name(script, folder) for script in loaded.scripts],
            "commands": loaded.check_commands,
            "checks": list(map(str, loaded.check_files)),
            "skip_imports": loaded.skip_imports,
        }
        project = project_files(loaded, {}) if with_project else None
        lines = []
        with tempfile.TemporaryDirectory(dir=self.root) as exchange, pytest.MonkeyPatch.context() as patch:
            if project:
                Path(exchange, "project.tar").write_bytes(project.archive)
                patch.setenv(ARCHIVE_VARIABLE, f"{exchange}/project.tar")
            context = CheckContext(expected, {"torch": "2.4.1", "cuda": "12.1"})
            OwnCodeChecks(context, cards, timeout, lambda *line: lines.append(line)).run()
        self.findings = [finding for line in lines for findings in line[3:] for finding in findings]
        return {name: f"{status}: {detail}" for name, status, detail, *_ in lines}

    def alarms(self, **options):
        return {name: line for name, line in self.judge(**options).items() if line.startswith(("warn", "fail"))}


@pytest.fixture
def environment(tmp_path, monkeypatch):
    environment = Environment(tmp_path)
    environment.site.mkdir()
    standard = [entry for entry in sys.path if entry.startswith(sys.base_prefix) and "-packages" not in entry]
    monkeypatch.setattr(sys, "path", [str(environment.site), *standard])
    monkeypatch.setenv("PYTHONPATH", str(environment.site))
    return environment
