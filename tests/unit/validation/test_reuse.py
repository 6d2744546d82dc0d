"""Reused imports give the report of a whole run, whatever way a new package has to break an old one."""

import json
import shutil
import sys
import venv
import zipfile
from pathlib import Path

import pydantic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envbuild.probe.checks.every_package import PackageChecks
from envbuild.probe.outcomes import CheckContext
from envbuild.probe.packages.survey import Survey
from envbuild.validation.earlier import is_unread
from envbuild.validation.footprints import footprint, marks_of_change, out_of_reach
from tests.rig import packages

BOOM = "raise RuntimeError('boom')\n"
IF_THERE = "try:\n    import guest\nexcept ImportError:\n    pass\n"
COMMAND = "[console_scripts]\ntool = tool.cli:main\n"
METADATA = "import importlib.metadata, csv\nm = importlib.metadata\n"
EVERY_GROUP = METADATA + "import colorsys\nfound = m.entry_points()\n"
# How a package may come upon another, which it does not require.
HOSTS = {
    "alone": "",
    "optional": IF_THERE,
    "spec": "import importlib.util\nassert not importlib.util.find_spec('guest')\n",
    "version": METADATA + "try:\n    assert not m.version('Guest')\nexcept m.PackageNotFoundError:\n    pass\n",
    "plugins": METADATA + "[one.load() for one in m.entry_points(group='host.plugins')]\n",
    "groups": METADATA + "assert 'host.plugins' not in m.entry_points().groups\n",
    "selects": EVERY_GROUP + "[one.load() for one in found.select(group='host.plugins')]\n",
    "named": EVERY_GROUP + "[one.load() for one in found.select(name='one')]\n",
    "counts": EVERY_GROUP + "assert 'host.plugins' not in repr(found)\n",
    "walks": EVERY_GROUP + "assert not [one for one in found if 'host.plugins' in str(one)]\n",
    "models": f"import sys\nsys.path.append({str(Path(pydantic.__file__).parents[1])!r})\n"
    + "import pydantic\nclass Model(pydantic.BaseModel):\n    field: int\n",
    "manual": METADATA + "[e.load() for d in m.distributions() for e in d.entry_points if e.group == 'host.plugins']\n",
    "listing": METADATA
    + "list(m.entry_points(group='x'))\nassert 'guest' not in [d.name for d in m.distributions()]\n",
    "mapped": METADATA + "import colorsys\nassert not m.packages_distributions().get('guest')\n",
    "keys": METADATA + "import colorsys\nassert not [n for n in m.packages_distributions() if n.startswith('gue')]\n",
    "prefix": "import pkgutil\n[__import__(m.name) for m in pkgutil.iter_modules() if m.name.startswith('gue')]\n",
    "beside": "import pathlib\nassert not (pathlib.Path(__file__).parent / '../guest').exists()\n",
    "globbing": "import glob, os\nassert not glob.glob(os.path.dirname(__file__) + '/../gue*')\n",
    "program": "import shutil\nassert not shutil.which('guest-tool')\n",
    "child": "import subprocess, sys\nassert subprocess.run([sys.executable, '-c', 'import guest']).returncode != 7\n",
    "shared": "import shared_file\n",
    "namespace": "import space\nimport pkgutil\nassert len(list(pkgutil.iter_modules(space.__path__))) == 1\n",
    "hooked": "",
    "tool": "",
}
MORE_FILES = {
    "shared": {"shared_file.py": ""},
    # Its command needs an optional package, which is no fault.
    "tool": {"tool/cli.py": "import guest\n", "tool-1.0.dist-info/entry_points.txt": COMMAND},
    "namespace": {"space/first.py": ""},
    "hooked": {"hooked.pth": "import hooked.start\n", "hooked/start.py": IF_THERE},
}
# What the other package brings.
GUESTS = {
    "harmless": {"guest/__init__.py": ""},
    "broken": {"guest/__init__.py": BOOM},
    "exits": {"guest.py": "import os\nos._exit(7)\n"},
    "plugin": {"elsewhere.py": BOOM, "ENTRY": "[host.plugins]\none = elsewhere\n"},
    "validator": {"elsewhere.py": BOOM, "ENTRY": "[pydantic]\none = elsewhere\n"},
    "unreadable": {"elsewhere.py": "", "ENTRY": "[other]\nno equals sign\n"},
    "command": {"elsewhere.py": "def main(): pass", "ENTRY": "[console_scripts]\nguest-tool = elsewhere:main\n"},
    "hook": {"elsewhere.pth": "import os; os._exit(3)\n"},
    "customize": {"sitecustomize.py": "import os\nos._exit(3)\n"},
    "overwrites": {"shared_file.py": BOOM},
    "joins": {"space/second.py": ""},
}


class Image:
    """A real environment, whose packages are installed anew for each run."""

    def __init__(self, root):
        self.root = root
        venv.create(root / "env", symlinks=True)
        (self.site,) = root.glob("env/lib/python*/site-packages")

    def host(self, name):
        files = {f"{name}/__init__.py": HOSTS[name], **MORE_FILES.get(name, {})}
        return packages.wheel(self.root / "wheels", name, "1.0", files=files)

    def guest(self, kind):
        files = {
            name.replace("ENTRY", "guest-1.0.dist-info/entry_points.txt"): text for name, text in GUESTS[kind].items()
        }
        return packages.wheel(self.root / kind, "guest", "1.0", files=files)

    def judge(self, wheels, earlier=None):
        shutil.rmtree(self.site)
        self.site.mkdir()
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(self.site)
        tool = self.root / "env/bin/guest-tool"
        tool.unlink(missing_ok=True)
        if self.root / "command" in [wheel.parent for wheel in wheels]:
            tool.touch(0o755)
        requested = [wheel.name.partition("-")[0] for wheel in wheels if not wheel.name.startswith("guest")]
        context = CheckContext({"packages": {}, "requested": requested}, {"torch": "2.4.1", "cuda": "12.1"})
        lines = []
        checks = PackageChecks(Survey(context), "", 30, lambda *line: lines.append(line), earlier)
        checks.run()
        return lines, checks

    def after_a_change(self, before, after):
        """The lines of a run that reuses what it may, and the names of what it has reused."""
        results = json.loads(json.dumps(self.judge(before, {})[1].importer.results()))
        lines, checks = self.judge(after, out_of_reach(results, marks_of_change(before, after)))
        return lines, {name.partition(":")[2] for name in checks.reused}


@pytest.fixture
def image(tmp_path, monkeypatch):
    image = Image(tmp_path)
    standard = [entry for entry in sys.path if entry.startswith(sys.base_prefix) and "-packages" not in entry]
    monkeypatch.setattr(sys, "path", [str(image.site), *standard])
    monkeypatch.setattr(sys, "executable", str(tmp_path / "env/bin/python"))
    monkeypatch.setenv("PATH", f"{tmp_path}/env/bin:/usr/bin:/bin")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return image


@pytest.mark.parametrize(
    ("host", "guest"),
    [
        *((host, "broken") for host in ("optional", "spec", "version", "listing", "mapped", "keys", "prefix")),
        *((host, "harmless") for host in ("beside", "globbing")),
        *((host, "plugin") for host in ("plugins", "groups", "manual", "selects", "named", "counts", "walks")),
        *(("models", "validator"), ("models", "unreadable"), ("selects", "unreadable")),
        *(("plugins", "unreadable"), ("program", "command")),
        *(("child", "exits"), ("hooked", "exits"), ("alone", "hook"), ("alone", "customize")),
        *(("shared", "overwrites"), ("namespace", "joins")),
    ],
)
def test_a_new_package_that_breaks_an_old_one_is_seen(image, host, guest):
    before = [image.host(host)]
    assert image.judge(before)[0][0][:2] == (f"import:{host}", "pass")
    lines, reused = image.after_a_change(before, [*before, image.guest(guest)])
    assert lines[0][:2] == (f"import:{host}", "fail") and not reused


def test_only_what_can_meet_a_new_package_runs_again(image):
    before = [image.host(name) for name in HOSTS if name != "hooked"]
    stranger = packages.wheel(image.root / "wheels", "stranger", "1.0")
    _, reused = image.after_a_change(before, [*before, stranger])
    assert {*HOSTS, "stranger"} - reused == {"listing", "keys", "prefix", "globbing", "child", "hooked", "stranger"}


def test_a_new_command_does_not_reach_what_reads_another_group_of_entry_points(image):
    before = [image.host(name) for name in ("plugins", "selects", "models", "manual", "named")]
    assert image.after_a_change(before, [*before, image.guest("command")])[1] == {"plugins", "selects", "models"}


def test_an_excused_error_is_reused_until_what_it_lacked_has_come(image):
    def command_after(wheel):
        results = image.judge(before, {})[1].importer.results()
        lines, checks = image.judge([*before, wheel], out_of_reach(results, marks_of_change(before, [*before, wheel])))
        return lines[-3][:2], "command:tool" in checks.reused

    before = [image.host("tool")]
    assert command_after(packages.wheel(image.root / "wheels", "stranger", "1.0")) == (("command:tool", "skip"), True)
    assert command_after(image.guest("broken")) == (("command:tool", "fail"), False)


@settings(max_examples=15, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(sorted(HOSTS)), min_size=1, max_size=4, unique=True),
    st.lists(st.sampled_from([None, *GUESTS]), min_size=2, max_size=2),
    st.lists(st.booleans(), min_size=2, max_size=2),
)
def test_the_report_equals_that_of_a_whole_run(image, hosts, guests, on_top):
    def wheels(guest, is_on_top):
        own, other = [image.host(name) for name in hosts], [image.guest(guest)] if guest else []
        return [*own, *other] if is_on_top else [*other, *own]

    before, after = map(wheels, guests, on_top)
    assert image.after_a_change(before, after)[0] == image.judge(after)[0]


@pytest.mark.parametrize("name", ["a/lib/libcudnn.so.9", "a-1.0.data/data/etc/a.conf", "a.pth", "a/../b.py"])
def test_what_nothing_can_watch_reaches_every_import(tmp_path, name):
    assert "*" in footprint(packages.wheel(tmp_path, "a", "1.0", files={name: ""}))
    assert "*" not in footprint(packages.wheel(tmp_path, "a", "1.0", files={"a.libs/libz-1f.so": "", "a/_c.so": ""}))
    assert footprint(Path(tmp_path, "pruned")) == {"*"}


@pytest.mark.parametrize(
    ("folder", "variables", "expected"),
    [
        ("/app", ["PATH=/opt/env/bin:/bin", "LANG=C.UTF-8"], True),
        ("/usr/src/app/train.py", [], True),
        ("/", [], False),
        ("/opt", [], False),
        ("/etc/ld.so.conf.d/a.conf", [], False),
        ("/app", ["PYTHONPATH=/app/src"], False),
        ("/app/src", ["CONFIG=/app"], False),
        ("/app", ["FLAGS=--config=/app/a.yaml"], False),
        ("/app", ["PYTHONPATH=."], False),
        ("/app", ["LD_LIBRARY_PATH=/lib:"], False),
    ],
)
def test_copied_files_count_if_anything_leads_to_them(folder, variables, expected):
    assert is_unread(folder, variables) == expected
