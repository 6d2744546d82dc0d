"""What the traceback of the user's own code leads to. Each case really runs, and its printed traceback is read."""

import subprocess
import sys

import pytest

from envbuild.probe.outcomes import CheckContext
from envbuild.probe.packages.audit import Audit
from envbuild.probe.packages.diagnosis import ImportDiagnosis
from envbuild.probe.packages.installed import distributions
from envbuild.probe.packages.tracebacks import errors_in

LIB = """
class Table: ...
class Trainer:
    def __init__(self, model=None): ...
def load(*, path=""): ...
def read(**options): _open(**options)
def _open(): ...
def fail(error): raise error
"""


@pytest.fixture
def diagnose(environment, tmp_path):
    environment.add("lib", LIB, requires=["pieces>=0.1; extra == 'text'"])
    environment.add("other", "def load(path): ...")

    def diagnose(source):
        (tmp_path / "train.py").write_text(f"import lib, other\n{source}\n")
        output = subprocess.run([sys.executable, "-S", "train.py"], capture_output=True, text=True).stderr
        audit = Audit(CheckContext({}, {"torch": "2.4.1", "cuda": "12.1"}), distributions())
        return ImportDiagnosis(audit).of_errors("it fails", errors_in(output), output)

    return diagnose


@pytest.mark.parametrize(
    ("source", "lacks"),
    [
        ("lib.gone", {"module": "lib", "name": "gone"}),
        ("from lib import gone", {"module": "lib", "name": "gone"}),
        ("import lib.gone", {"module": "lib.gone"}),
        ("lib.Table().append(1)", {"owner": "Table", "name": "append"}),
        ("lib.Trainer(tokenizer=1)", {"owner": "Trainer", "keyword": "tokenizer"}),
        ("lib.read(gamma=1)", {"owner": "_open", "keyword": "gamma"}),
        ("lib.load('a.wav')", {"owner": "load", "positional": "1"}),
        ("lib.fail(AttributeError('`x` was removed in the Lib 2.0 release'))", {"removed_in": "2.0"}),
        (
            "raise TypeError(\"__init__() got an unexpected keyword argument 'old'\")\nlib.Trainer(old=1)",
            {"owner": "Trainer", "keyword": "old"},
        ),
    ],
)
def test_what_a_package_lacks_is_laid_at_that_package(diagnose, source, lacks):
    assert diagnose(source).cause == {"kind": "dependency", "package": "", "dependency": "lib", "lacks": lacks}


@pytest.mark.parametrize(
    "source",
    [
        "None.shape",
        "[].push(1)",
        "def load(): ...\nload(path=1)",
        "class Table: ...\nTable().rows",
        "lib.fail(ValueError('the data has another shape'))",
        "open('git')",
        "raise ValueError('requires lib>=2')",
    ],
)
def test_the_codes_own_mistake_blames_no_package(diagnose, source):
    found = diagnose(source)
    assert (found.cause, str(found.fix)) == (None, "repair what the error names")


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        ("raise AttributeError(\"module 'numpy' has no attribute 'float'.\")", "`constraints: [numpy<1.24]`"),
        ("lib.fail(TypeError('Descriptors cannot be created directly.'))", "`constraints: [protobuf<3.21]`"),
        ("lib.fail(ImportError('Lib needs Other 1.21 or less'))", "`constraints: [other<1.22]`"),
        ("lib.fail(ImportError('other>=2,<3 is required, but found other==1.0'))", "`constraints: ['other>=2,<3']`"),
        ("lib.fail(ImportError('run `pip install pieces`.'))", "`packages: [pieces>=0.1]`"),
        ("lib.fail(ImportError('Bad git executable.'))", "`apt: [git]`"),
        ("lib.fail(RuntimeError('espeak not installed on your system'))", "`apt: [espeak-ng]`"),
        ("import subprocess; subprocess.run(['ffprobe'])", "`apt: [ffmpeg]`"),
        ("import os; os.system('sox a b')", "`apt: [sox]`"),
        (
            "try:\n import subprocess; subprocess.run('ninja')\nexcept OSError:\n raise ValueError",
            "`packages: [ninja]`",
        ),
    ],
)
def test_a_known_cause_gets_its_edit(diagnose, monkeypatch, source, fix):
    monkeypatch.setenv("PATH", "/nowhere")
    assert str(diagnose(source).fix) == f"add {fix}"


@pytest.mark.parametrize(
    ("source", "module"),
    [
        ("from google.protobuf import text_format", "google.protobuf"),
        ("from google import protobuf", "google.protobuf"),
        ("lib.fail(ImportError('pip install some-thing'))", "some_thing"),
    ],
)
def test_a_name_that_nothing_declares_is_left_to_the_catalog(diagnose, source, module):
    found = diagnose(source)
    assert (found.fix.edits, found.cause) == ((), {"kind": "module", "module": module})


def test_a_workers_error_counts_and_not_its_launchers():
    output = """[rank0]: Traceback (most recent call last):
[rank0]:   File "train.py", line 1, in <module>
[rank0]:     import cv2
[rank0]: ModuleNotFoundError: No module named 'cv2'
Traceback (most recent call last):
  File "/opt/env/bin/torchrun", line 8, in <module>
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""
    assert [(error["module"], error["files"]) for error in errors_in(output)] == [("cv2", ["train.py"])]
