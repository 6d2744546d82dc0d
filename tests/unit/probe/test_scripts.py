"""The imports of `scripts` count as they would at run time, and nothing else of the user's code runs."""

import re

import pytest

from envbuild.probe.fixes import add


@pytest.fixture
def judge(environment):
    """The line for one script. The package `lib` is installed, and has `there` but no `gone`."""
    environment.add("lib", {"lib/__init__.py": "__version__ = '2.1'\nthere = 1", "lib/part.py": ""})

    def judge(source, others=(), script="train.py", more="", **options):
        files = {script: source} if source is not None else {}
        (line,) = environment.own_code({**files, **dict(others)}, f"scripts: [{script}]\n{more}", **options).values()
        return line

    return judge


def missing(line):
    assert line.startswith(("pass", "fail")), line
    return re.findall(r"No module named '([\w.]+)'", line)


def test_every_missing_import_is_named_at_once_with_its_place(environment, judge):
    source = "import first\nfrom lib import there, gone\nimport models.net\nimport first.more"
    judge(
        source,
        {"models/__init__.py": "", "models/net.py": "from . import layers", "models/layers.py": "\nimport second"},
    )
    assert [finding.problem.partition(" fails")[0] for finding in environment.findings] == [
        "train.py:1: import first",
        "train.py:2: from lib import gone",
        "models/layers.py:2: import second",
    ]
    assert environment.findings[0].problem.endswith("(also train.py:4)")
    assert environment.findings[0].cause == {"kind": "module", "module": "first"}
    assert environment.findings[1].cause["dependency"] == "lib"


def test_no_body_runs(environment, judge):
    mark = environment.root / "mark"
    body = f"""
        import os, pathlib, subprocess
        open({str(mark)!r}, 'w')
        pathlib.Path({str(mark)!r}).touch()
        os.makedirs({str(mark)!r})
        class Net:
            made = os.system('touch {mark}')
        def work(log=subprocess.run(['touch', {str(mark)!r}])):
            os.mkdir({str(mark)!r})
        work()
        list(map(os.mkdir, [{str(mark)!r}]))
        sorted([{str(mark)!r}], key=os.mkdir)
        [{str(mark)!r}].sort(key=os.mkdir)
        while True: pass
        import helper
    """
    assert judge(body, {"helper.py": body}).startswith("pass")
    assert not mark.exists()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("try: import a\nexcept ImportError: pass", []),
        ("try: import a\nexcept ImportError: import b", ["b"]),
        ("try: import lib\nexcept ImportError: import b", []),
        ("try: import a\nexcept KeyError: pass", ["a"]),
        ("try: import a, b\nexcept ImportError: raise RuntimeError('install them')", ["a", "b"]),
        ("import sys\ntry: import a\nexcept Exception:\n    print('no')\n    sys.exit(1)", ["a"]),
        ("try: import a\nexcept ImportError: a = None\nif a is None: raise ImportError('install it')", ["a"]),
        ("try:\n    import a\n    HAS = True\nexcept: HAS = False\nif HAS: import a.more\nelse: import b", ["b"]),
        ("try: import lib\nexcept (OSError, ImportError): pass\nelse: import a", ["a"]),
        ("import contextlib\nwith contextlib.suppress(ImportError): import a\nimport b", ["b"]),
        ("try: import needs_a\nexcept ImportError: pass", []),
        ("try: import needs_a\nexcept ImportError: pass\nimport needs_a", ["a"]),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING: import a", []),
        ("import sys\nif sys.version_info[:2] < (3, 5): import a\nelse: import b", ["b"]),
        ("import sys, os\nif sys.platform == 'win32' or os.name == 'nt': import a", []),
        ("import lib\nif int(lib.__version__.split('.')[0]) >= 2: import a\nelse: import b", ["a"]),
        ("from importlib.util import find_spec\nif find_spec('a'): import a\nif find_spec('lib'): import b", ["b"]),
        (
            "import os\nif os.environ.get('NOT_SET'): import a\nos.environ['X'] = '1'\nif os.getenv('X'): import b",
            ["b"],
        ),
        ("import sys\nif len(sys.argv) < 2: import a\nif not sys.argv[1:]: import b", []),
        ("if __name__ == '__main__': import a\nimport guarded", ["a"]),
        ("def later(): import a", []),
        ("def main(): import a\nif __name__ == '__main__': main()", ["a"]),
        ("def main(log=False):\n    if log: import a\n    import b\nmain()", ["b"]),
        ("def main(args):\n    if args.quick: return\n    import a\nmain(parse())", []),
        ("def main(args):\n    if args.bad: raise ValueError\n    import a\nmain(parse())", ["a"]),
        ("def train(): import a\nFire(train)", ["a"]),
        ("def again(): again()\nagain()\nimport a", ["a"]),
        ("ON = True\ndef off():\n    global ON\n    ON = False\nif ON: import a", []),
        ("ON = True\nif parse().quiet: ON = False\nif ON: import a", []),
        ("seen = []\nfill(seen)\nif not seen: import a", []),
        ("class Net:\n    import a", ["a"]),
        ("import importlib\nfor name in ('a', 'b'): importlib.import_module(name)", ["a", "b"]),
        ("import sys, lib\nsys.modules['a'] = lib\nimport a", []),
    ],
)
def test_an_import_counts_as_at_run_time(judge, source, expected):
    others = {"needs_a.py": "import a", "guarded.py": "if __name__ == '__main__': import b"}
    assert missing(judge(source, others)) == expected


def test_an_import_error_that_the_code_surely_raises_fails(judge):
    source = "import importlib.util\nif not importlib.util.find_spec('a'): raise ImportError('install a')"
    assert judge(source).startswith("fail: train.py:2: this line fails with ImportError: install a")


def test_what_only_some_runs_need_is_said_and_passes(judge):
    line = judge("import lib\nif parse().log:\n    import tracker, lib")
    assert (
        line == "pass: 1 imports in 1 of the project's files work; only some runs need tracker (train.py:3), "
        "which the image lacks"
    )


@pytest.mark.parametrize(
    "change",
    [
        "sys.path.append('vendor/deep')",
        "sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), '..', 'vendor', 'deep'))",
        "ROOT = Path(__file__).resolve().parents[1]\nif str(ROOT) not in sys.path: sys.path += [f'{ROOT}/vendor/deep']",
        "sys.path = [str(Path.cwd() / 'vendor/deep')] + sys.path",
        "sys.path[:0] = ['vendor/deep']",
        "import _init_paths",
        "sys.path.append(parse().code)",
        "import lib\nlib.there(__file__, pythonpath=True)",
    ],
)
def test_a_change_of_the_search_path_is_followed(judge, change):
    init_paths = "import sys\ndef add(path):\n    if path not in sys.path: sys.path.insert(0, path)\nadd('vendor/deep')"
    others = {"vendor/deep/helper.py": "import a", "tools/_init_paths.py": init_paths}
    source = f"import os, sys\nfrom pathlib import Path\n{change}\nimport helper"
    assert missing(judge(source, others, script="tools/train.py")) == ["a"]


def test_a_script_that_cannot_see_its_project_gets_a_fix_that_works(environment, judge, monkeypatch):
    others = {"core/__init__.py": "", "src/more/__init__.py": ""}
    value = f"{environment.site}:.:src"  # what was on it stays
    line = judge("import core, more", others, script="tools/train.py")
    assert {edit.value for finding in environment.findings for edit in finding.fix.edits} == {value}
    assert missing(line) == ["core", "more"]
    monkeypatch.setenv("PYTHONPATH", value)
    assert judge("import core, more", others, script="tools/train.py").startswith("pass")


def test_a_package_that_lies_in_the_project_is_not_looked_for_on_an_index(environment, judge):
    others = {f"sub/{name}/{file}": "" for name in ("fast", "plain") for file in ("setup.py", f"{name}/__init__.py")}
    judge("import fast, plain", {**others, "sub/fast/kernel.cu": ""})
    fixes = [finding.fix for finding in environment.findings]
    assert fixes == [add("extensions", "./sub/fast"), add("packages", "-e ./sub/plain")]


@pytest.mark.parametrize("script", ["-m app.train", "python -m app", "app/train.py", "app/__main__.py"])
def test_a_module_is_started_in_its_package(environment, script):
    files = {"app/__init__.py": "import a", "app/train.py": "from .data import x", "app/data.py": "import b\nx = 1"}
    (line,) = environment.own_code({**files, "app/__main__.py": "from . import train"}, f"scripts: [{script}]").values()
    assert missing(line) == ["a", "b"]


def test_a_module_that_is_not_there_fails(judge):
    assert missing(judge(None, {"app/__init__.py": ""}, script="-m app.trian")) == ["app.trian"]


def test_a_package_that_imports_all_its_files_is_followed(judge):
    listing = """
        from os.path import basename, dirname, isfile, join
        import glob
        files = glob.glob(join(dirname(__file__), '*.py'))
        __all__ = [basename(f)[:-3] for f in files if isfile(f) and '__' not in basename(f)]
    """
    others = {"parts/__init__.py": listing, "parts/one.py": "import a", "parts/two.py": "import b"}
    assert sorted(missing(judge("from parts import *", others))) == ["a", "b"]


@pytest.mark.parametrize(
    ("helper", "status"),
    [
        ("other = 1", "fail"),
        ("def broken(:", "fail"),
        ("for name in range(3): pass", "pass"),
        ("with open('x') as name: pass", "pass"),
        ("if parse(): name = 1", "pass"),
        ("if parse():\n    def name(): pass", "pass"),
        ("try: name = load()\nexcept OSError: pass", "pass"),
        ("globals().update(load())", "pass"),
        ("def __getattr__(name): pass", "pass"),
        ("def set_up():\n    global name\n    name = 1", "pass"),
    ],
)
def test_a_name_of_the_projects_own_must_exist(environment, judge, helper, status):
    assert judge("from helper import name", {"helper.py": helper}).startswith(status)
    assert not any(finding.cause or finding.fix.edits for finding in environment.findings)


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import lib\nclass Net(lib.gone): pass", "fail"),
        ("import lib\ndef load(kind=lib.gone): pass", "fail"),
        ("import lib\nx = lib.gone if hasattr(lib, 'gone') else lib.there", "pass"),
        ("import lib\ntry: lib.gone\nexcept AttributeError: pass", "pass"),
        ("import lib\nlib.gone = int\nx = lib.gone", "pass"),
        ("import lib\nx = lib.part.anything", "pass"),
        ("import lib\ndef never_called(): lib.gone", "pass"),
    ],
)
def test_a_name_that_a_package_has_dropped_fails_where_the_import_would(judge, source, status):
    assert judge(source).startswith(status)


def test_a_folder_of_logs_does_not_stand_in_for_a_package(environment):
    files = {"train.py": "import tracker", "tracker/run/log.txt": ""}
    assert missing(environment.own_code(files, "scripts: [train.py]\nchecks: [{run: 'true'}]")["script:train.py"]) == [
        "tracker"
    ]


def test_an_import_that_crashes_hides_no_other(environment, judge):
    environment.add("crasher", "import ctypes; ctypes.string_at(0)")
    line = judge("import a\nimport crasher\nimport b")
    assert "train.py:2: import crasher crashed with SIGSEGV" in line
    assert missing(line) == ["a", "b"]


def test_an_import_that_hangs_is_named(environment, judge):
    environment.add("sleeper", "import time; time.sleep(600)")
    assert "train.py:1: import sleeper gave no answer" in judge("import sleeper", timeout=3)


def test_an_import_that_needs_a_card_waits_for_one(environment, judge):
    environment.add("kernels", "raise RuntimeError('Found no NVIDIA driver on your system')")
    assert judge("import kernels").startswith("skip: waiting for a GPU")
    assert judge("import kernels", cards="0").startswith("fail")


def test_skip_imports_accepts_a_module(judge):
    assert missing(judge("import a.part, b", more="skip_imports: [a]")) == ["b"]


def test_what_cannot_be_told_is_said(environment, judge):
    environment.add("plugin", "import mine\nclass Plugin(mine.Base): pass")
    assert judge("import plugin", {"mine.py": "class Base: pass"}).startswith("warn: could not check train.py:1")
    (environment.root / "project/shared").symlink_to(environment.site / "lib")
    assert "outside the project's folder" in judge("import shared")


def test_a_file_is_read_as_python_reads_it(judge):
    assert missing(judge(b"\xef\xbb\xbfimport helper\r\n", {"helper.py": b"# coding: latin-1\n'\xe9'\nimport a"})) == [
        "a"
    ]


def test_a_librarys_setting_is_left_alone(environment, judge):
    """As with `torch.backends.cudnn.deterministic = args.flag`, where a setter checks the value."""
    backend = """
import sys, types
class Backend(types.ModuleType):
    exact = property(lambda self: False, lambda self, value: 1 / 0)
sys.modules[__name__].__class__ = Backend
"""
    environment.add("backend", backend)
    line = judge(
        "import backend\nbackend.exact = parse().flag\nbackend.new = 1\nfrom backend import new\nimport absent"
    )
    assert missing(line) == ["absent"]
    assert len(environment.findings) == 1
