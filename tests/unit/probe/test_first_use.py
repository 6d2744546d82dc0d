"""How the calls into torch's family are judged. The scenarios make them with real torch."""

import re

import pytest

from envbuild.probe.checks.steps import static_steps
from envbuild.probe.runner.supervisor import Supervisor

WRITER = """
import six
class SummaryWriter:
    def __init__(self, folder): self.file = open(folder + "/events", "w")
    def __enter__(self): return self
    def __exit__(self, *error): self.file.close()
    def add_scalar(self, *values): print(values, file=self.file)
"""


@pytest.fixture
def check(environment):
    parts = {"__init__.py": "", "utils/__init__.py": "", "utils/cpp_extension.py": "", "utils/tensorboard.py": WRITER}
    environment.add("torch", {f"torch/{name}": text for name, text in parts.items()})

    def check(name, after=None, **expected):
        supervisor = Supervisor({"packages": {}, **expected}, timeout=60)
        supervisor.facts.update(torch="2.4.1", cuda="12.1", torchaudio="2.4.1")
        supervisor.run([step for step in static_steps({}) if step.name in (after, name)], visible="")
        return "{status}: {detail}".format(**supervisor.checks[-1])

    return check


@pytest.mark.parametrize(
    ("version", "expected", "said"),
    [
        ("2.4.1", {"requested": ["torchaudio"]}, "fail: .* Fix: add `packages: .soundfile.`"),
        ("2.9.1", {"requested": ["torchaudio"]}, r"fail: .* Fix: add `packages: .torchcodec==0\.9"),
        ("2.4.1", {}, "skip: .* no back end"),
        ("2.4.1", {"requested": ["torchaudio"], "not_offered": ["soundfile"]}, "skip: .* no back end"),
        ("2.4.1", {"requested": ["torchaudio"], "skip_imports": ["torchaudio"]}, "skip: left out"),
    ],
)
def test_torchaudio_with_no_back_end(environment, check, version, expected, said):
    environment.add("torchaudio", f"__version__ = {version!r}\nload = None\nlist_audio_backends = list")
    assert re.match(said, check("audio", **expected))


def test_a_summary_writer_that_cannot_be_imported_is_diagnosed(environment, check):
    environment.add("tensorboard")
    environment.add("six", "raise ImportError('libGL.so.1: cannot open shared object file')")
    assert re.match("fail: .* add `apt: .libgl1", check("tensorboard", requested=["tensorboard"]))
    assert check("tensorboard").startswith("warn")
    environment.add("six")
    assert check("tensorboard").startswith("pass")


def test_a_missing_ninja_warns_unless_the_index_had_none(check, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert check("extension-loader", compiler=True).endswith("Fix: add `packages: [ninja]`")
    assert check("extension-loader", compiler=True, not_offered=["ninja"]).startswith("skip")
    assert check("extension-loader", compiler=False).startswith("skip")


def test_the_check_of_requirements_does_not_spoil_setuptools_for_later_checks(environment, check, monkeypatch):
    """As setuptools does, this one breaks in a process that has looked for pip."""
    hook = """
import sys
class Hook:
    saw_pip = False
    def find_spec(self, name, *more): Hook.saw_pip |= name == "pip"
sys.meta_path.insert(0, Hook())
"""
    environment.add("setuptools", {"sitecustomize.py": hook})
    loader = "import sitecustomize\nassert not sitecustomize.Hook.saw_pip\ndef load(*given, **named): pass"
    (environment.site / "torch/utils/cpp_extension.py").write_text(loader)
    (environment.root / "ninja").touch(0o755)
    monkeypatch.setenv("PATH", str(environment.root))
    assert check("extension-loader", after="requirements", compiler=True).startswith("pass")
