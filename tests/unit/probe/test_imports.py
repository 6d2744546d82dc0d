import pytest

from tests.rig.binaries import binary

LOADS_ITS_BINARY = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libcore.so'))"


def test_each_public_module_is_imported_and_stray_ones_are_not(environment):
    files = {"first/__init__.py": "", "second.py": "", "tests/__init__.py": "1/0", "_private.py": "1/0"}
    environment.add("my-lib", files)
    environment.add("cloud-part", {"cloud/part/__init__.py": ""})
    environment.add("not-asked-for", "1/0", requested=False)
    checks = environment.judge()
    assert checks["import:my-lib"] == "pass: 1.0; imported first, second"
    assert checks["import:cloud-part"] == "pass: 1.0; imported cloud.part"
    assert "import:not-asked-for" not in checks


def test_a_side_module_may_want_a_package_that_is_not_there(environment):
    environment.add("kernels", {"kernels/ops/__init__.py": "", "kernels/adapter/__init__.py": "import absent"})
    assert environment.judge()["import:kernels"].endswith("imported kernels.ops; kernels.adapter also needs absent")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("raise ValueError('no')", "fails with ValueError: no"),
        ("import sys; sys.exit(0)", "fails with SystemExit"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("import ctypes; ctypes.string_at(0)", "crashed with SIGSEGV"),
        ("import time; time.sleep(600)", "no answer after 3 s"),
    ],
)
def test_a_bad_import_is_one_finding(environment, source, said):
    environment.add("bad", source)
    environment.add("good", "import threading, time; threading.Thread(target=time.sleep, args=[600]).start()")
    ((name, line),) = environment.alarms(timeout=3).items()
    assert name == "import:bad"
    assert line.startswith("fail")
    assert said in line
    assert line.endswith("add `skip_imports: [bad]`")


def test_imports_adds_modules_and_skip_imports_leaves_some_out(environment):
    environment.add("lazy", {"lazy/__init__.py": "", "lazy/deep.py": "1/0"})
    environment.add("broken-lib", {"broken.py": "1/0"})
    assert list(environment.alarms(imports=["lazy.deep"], skip_imports=["broken"])) == ["import:lazy.deep"]
    assert environment.alarms(skip_imports=["Broken_Lib"]) == {}
    assert "is called brokn" in environment.alarms(skip_imports=["brokn"])["skip-imports"]


@pytest.mark.parametrize(
    "source",
    [
        "raise RuntimeError('Found no NVIDIA driver on your system')",
        "raise ImportError('libcuda.so.1: cannot open shared object file: No such file or directory')",
        "raise RuntimeError('0 active drivers ([]). There should only be one.')",
    ],
)
def test_an_import_that_needs_a_card_waits_for_one_and_fails_on_one(environment, source):
    environment.add("kernels", source)
    assert environment.judge()["import:kernels"].startswith("skip: waiting for a GPU")
    assert environment.judge(cards="0")["import:kernels"].startswith("fail")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def is_torch_available(): return False", "turns torch 2.4.1 off: it wants torch>=2.6"),
        ("print('Disabling PyTorch because PyTorch >= 2.6 is required')", "turns torch 2.4.1 off"),
        ("import os; os.environ['CUDA_VISIBLE_DEVICES'] = '-1'", "hides every GPU"),
    ],
)
def test_a_library_that_turns_torch_or_cuda_off_fails(environment, source, said):
    environment.add("models", source, requires=["torch>=2.6; extra == 'torch'"])
    assert said in environment.alarms()["import:models"]


def test_a_fall_back_to_the_cpu_counts_only_where_there_is_a_gpu(environment):
    environment.add("quantise", "print('This version was compiled without GPU support.')")
    assert environment.alarms() == {}
    assert "turns CUDA off" in environment.alarms(cards="0")["import:quantise"]


def test_the_fix_for_a_missing_library_names_all_that_are_missing(environment):
    core = binary(["libOSMesa.so.99", "libmadeup2.so.7"])
    environment.add("vision", {"vision/__init__.py": LOADS_ITS_BINARY, "vision/libcore.so": core})
    alarms = environment.alarms()
    assert list(alarms) == ["import:vision"]
    assert "add `apt: [libmadeup2-7, libosmesa99]`" in alarms["import:vision"]


@pytest.mark.parametrize(
    "source", ["from hub import gone", "import hub.gone", "import hub; hub.gone", "import hub; hub.call()"]
)
def test_the_dependency_that_broke_a_package_is_found_from_the_traceback(environment, source):
    environment.add("the-hub", {"hub/__init__.py": "def call(): raise TypeError('new')"}, "2.0", requested=False)
    environment.add("old", source)
    assert "old 1.0 does not work with the-hub 2.0" in environment.alarms()["import:old"]
    assert [(cause["package"], cause["dependency"]) for cause in environment.causes] == [("old", "the-hub")]


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        ("import skimage", "add the package that has skimage"),
        ("raise ModuleNotFoundError('gone', name='pkg_resources')", "`packages: [setuptools<81]`"),
        ("raise ModuleNotFoundError('gone', name='imp')", "`python: 3.11`"),
        ("raise ValueError('numpy.dtype size changed')", "`constraints: [numpy<2]`"),
        ("raise OSError('PortAudio library not found')", "`apt: [libportaudio2]`"),
    ],
)
def test_a_known_cause_gets_its_line_for_the_profile(environment, source, fix):
    environment.add("numpy", version="2.1.0", requested=False)
    environment.add("old", source)
    assert fix in environment.alarms()["import:old"]


def test_in_an_image_of_others_a_bad_import_only_warns(environment):
    environment.add("bad", "1/0")
    assert environment.judge(ours=False)["import:bad"].startswith("warn: import bad fails")


def test_a_program_that_the_catalog_lists_is_looked_for(environment):
    environment.add("trainer")
    need = {"package": "trainer", "problem": "it needs one", "fix": "add it"}
    for program in ("sh", "no-such-cc|sh", "no-such-cc|libm.so"):
        assert environment.alarms(needs=[{**need, "program": program}]) == {}
    assert environment.alarms(needs=[{**need, "program": "no-such-cc"}])["program:trainer"].startswith("fail")


@pytest.mark.parametrize(
    "side",
    [
        "try: import server\nexcept ImportError: raise ImportError('use the extra') from None",
        "import sys; sys.exit('run: pip install fmt[d]')",
    ],
)
def test_a_side_module_may_word_its_need_itself(environment, side):
    environment.add("fmt", {"fmt/__init__.py": "", "fmtd/__init__.py": side})
    assert environment.alarms() == {}


def test_where_no_module_has_the_packages_name_its_extras_tell_a_side_module(environment):
    files = {"core.py": "", "web.py": "import server"}
    environment.add("with-extra", files, requires=["server; extra == 'web'"])
    environment.add("without", {"other_core.py": "", "other_web.py": "import server"})
    assert list(environment.alarms()) == ["import:without"]


def test_a_side_module_that_is_broken_still_fails(environment):
    environment.add("fmt", {"fmt/__init__.py": "", "fmtd/__init__.py": "from fmt import gone"})
    assert list(environment.alarms()) == ["import:fmt"]


LAZY = """
import importlib
__all__ = ["Trainer"]
def __getattr__(name):
    if name not in __all__: raise AttributeError(name)
    return importlib.import_module(".trainer", __name__).Trainer
"""


@pytest.mark.parametrize(
    ("trainer", "alarms"), [("Trainer = 1", []), ("import optional", []), ("from hub import gone", ["import:models"])]
)
def test_a_main_class_that_is_loaded_late_is_loaded(environment, trainer, alarms):
    environment.add("hub", requested=False)
    environment.add("models", {"models/__init__.py": LAZY, "models/trainer.py": trainer})
    assert list(environment.alarms()) == alarms


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("import os; raise OSError(f\"Could not find it in {os.path.expanduser('~/.hub')}\")", "skip"),
        ("print('You must authenticate first'); raise SystemExit(1)", "skip"),
        ("import os; os.environ['HUB_API_KEY']", "skip"),
        ("from os import Credentials", "fail"),
        ("import os; open(os.path.expanduser('~/.cache/hub/built.so'))", "fail"),
    ],
)
def test_a_package_that_wants_its_users_login_is_not_broken(environment, code, status):
    environment.add("hub", code)
    assert environment.judge()["import:hub"].startswith(status)
