"""An environment of made-up packages, which the probe judges as it would an image's."""

import sys
import zipfile

import pytest

from envbuild.probe.checks.every_package import PackageChecks
from envbuild.probe.outcomes import CheckContext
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

    def judge(self, *, ours=True, cards="", timeout=30, **expected):
        """Each check's status and detail as one string, by its name."""
        expected = {"packages": {}, "requested": self.names, **expected} if ours else {}
        context = CheckContext(expected, {"torch": "2.4.1", "cuda": "12.1"})
        lines = []
        PackageChecks(context, cards, timeout, lambda *line: lines.append(line)).run()
        self.findings = [finding for line in lines for findings in line[3:] for finding in findings]
        self.causes = [finding.cause for finding in self.findings if finding.cause]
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
