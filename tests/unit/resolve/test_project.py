"""The `project` key, with locks that the real uv writes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from envbuild import InputError, check
from envbuild.catalog import load_catalog
from envbuild.common import tomltext
from envbuild.importing.importer import import_profile
from envbuild.lock.inputs import stale_keys
from envbuild.profile.model import Profile
from envbuild.profile.writer import dump_profile
from tests.rig import packages

BUILT = '[build-system]\nrequires = ["setuptools"]\n'
CHOICES = """
[project.optional-dependencies]
Plots = ["plotter"]
all = ["lab[plots]"]
[dependency-groups]
test = ["tester"]
dev = [{include-group = "test"}, "linter"]
"""


def uv(site, folder, *arguments):
    env = {"PATH": os.defpath, "UV_DEFAULT_INDEX": site.public.url, "UV_PYTHON": sys.executable}
    subprocess.run([find_uv_bin(), "--offline", "--no-cache", *arguments], cwd=folder, env=env, check=True)


def versions(lock):
    ours = ("numpy", "pip", "setuptools", "torch", "ninja")
    return {package.name: package.version for package in lock.packages if package.name not in ours}


@pytest.fixture
def lab(site):
    for name in ("tiny", "below", "plotter", "tester", "linter"):
        site.public.add(name, "1.0", ["below"] if name == "tiny" else [])
    return site.project(".", "lab", ["tiny"], CHOICES)


@pytest.mark.parametrize(
    ("key", "more"),
    [
        (".", []),
        ("pyproject.toml", []),
        ("{extras: [all]}", ["plotter"]),
        ("{path: ., groups: dev, extras: PLOTS}", ["plotter", "tester", "linter"]),
    ],
)
def test_extras_and_groups_choose_the_packages(site, lab, key, more):
    assert set(versions(site.lock(f"project: {key}"))) == {"tiny", "below", *more}


@pytest.mark.parametrize(("key", "fix"), [("{extras: [plot]}", "did you mean `plots`"), ("{groups: [x]}", "dev, test")])
def test_an_unknown_extra_or_group_is_refused_at_its_line(site, lab, key, fix):
    with pytest.raises(InputError, match=rf"(?s)p\.yaml:4: pyproject\.toml has no .*{fix}"):
        site.profile(f"project: {key}")


@pytest.mark.parametrize("kind", ["uv.lock", "pylock.toml", "poetry.lock"])
def test_the_image_holds_what_the_projects_lock_pins(site, lab, kind):
    uv(site, lab, "lock")
    if kind == "pylock.toml":
        uv(site, lab, "export", "-o", kind)
    elif kind == "poetry.lock":
        site.write(
            kind, "".join(f'[[package]]\nname = "{n}"\nversion = "1.0"\n' for n in ("tiny", "below")) + "[metadata]"
        )
    if kind != "uv.lock":
        (lab / "uv.lock").unlink()
    for name in ("tiny", "below"):
        site.public.add(name, "2.0", ["below"] if name == "tiny" else [])
    assert versions(site.lock("project: .")) == {"tiny": "1.0", "below": "1.0"}
    assert f"kept 2 pins of {kind}" in site.told.steps
    assert site.told.warnings == []


def test_a_newer_copy_in_a_sites_extra_index_does_not_move_a_pin(site, lab):
    uv(site, lab, "lock")
    site.private.add("below", "2.0")
    site.private.add("below", "1.0", tag="cp37-cp37m-linux_x86_64")  # which hides the default index's 1.0 from uv
    site.configure(extra_index_urls=(site.private.url,))
    assert versions(site.lock("project: ."))["below"] == "1.0"


def test_a_change_to_the_projects_files_makes_the_lock_stale_and_their_pins_win(site, lab):
    uv(site, lab, "lock")
    first = site.lock("project: .")
    text = (lab / "uv.lock").read_text()
    (lab / "uv.lock").write_bytes(text.replace("\n", "\r\n").encode())
    assert stale_keys(first, site.profile("project: .")) == []
    site.public.add("below", "2.0")
    uv(site, lab, "lock", "--upgrade")
    assert stale_keys(first, site.profile("project: .")) == ["project"]
    assert versions(site.lock("project: .", first))["below"] == "2.0"


def test_torch_follows_the_profile_and_each_disagreement_is_named(site):
    site.public.add("torch", "2.8.0", ["nvidia-cudnn-cu12==9.10"])
    site.public.add("nvidia-cudnn-cu12", "9.10")
    site.public.add("kernels", "1.0", ["torch==2.4.1"])
    site.public.add("kernels", "2.0", ["torch==2.8.0"])
    site.write("src/lab/__init__.py")
    uv(site, site.project(".", "lab", ["torch==2.8.0", "nvidia-cudnn-cu12", "kernels"], BUILT), "lock")
    assert versions(site.lock("project: .")) == {"lab": "1.0", "kernels": "1.0"}
    said = "\n".join(site.told.warnings)
    assert "the project asks for torch==2.8.0, but the image follows the profile: 2.4.1+cu118" in said
    assert "and not uv.lock: torch 2.8.0 -> 2.4.1+cu118" in said
    assert "kernels 2.0 -> 1.0" in said
    assert "nvidia-cudnn-cu12 (left out)" in said


def test_uvs_sources_and_indexes_are_honoured_and_a_branch_stays_at_its_commit(site):
    for name in ("secret", "forked", "vendored", "in-house"):
        site.public.add(name, "9.0")
    site.private.add("secret")
    site.private.add("in-house")
    site.project("vendor", "vendored", more=BUILT)
    commit = packages.commit_all(site.project("fork", "forked", more=BUILT))
    sources = f"""
        [tool.uv.sources]
        secret = {{index = "ours"}}
        vendored = {{path = "../vendor", editable = true}}
        forked = {{git = "{(site.root / "fork").as_uri()}", branch = "main"}}
        [[tool.uv.index]]
        name = "ours"
        url = "{site.private.url}"
    """
    folder = site.project("lab", "lab", ["secret", "forked", "vendored", "in-house"], sources)
    pin = f'name = "forked"\nvcs = {{type = "git", url = "file:///fork", commit-id = "{commit}"}}\n'
    (folder / "pylock.toml").write_text(f'lock-version = "1.0"\n[[packages]]\n{pin}')
    packages.git(site.root / "fork", "commit", "--allow-empty", "--message=later")
    locked = {package.name: package for package in site.lock("project: lab").packages}
    sources = {name: locked[name].source for name in ("secret", "in-house", "vendored", "forked")}
    assert sources == {"secret": "index", "in-house": "index", "vendored": "path", "forked": "git"}
    assert locked["forked"].commit == commit
    profile = site.profile("project: lab")
    assert profile.is_editable(site.root / "vendor")
    assert dump_profile(profile, named=False).endswith("python: '3.11'\nproject: ./lab\n")


def test_a_poetry_project(site):
    for version in ("1.2", "1.9", "2.0"):
        site.public.add("tiny", version)
    for name in ("secret", "plotter", "tester", "on-windows"):
        site.public.add(name, "9.0")
    site.private.add("secret")
    site.write(
        "pyproject.toml",
        f"""
        [tool.poetry]
        name = "lab"
        version = "1"
        [tool.poetry.dependencies]
        python = "^3.10"
        tiny = "^1.2"
        on-windows = {{version = "*", platform = "win32"}}
        plotter = {{version = "*", optional = true}}
        [tool.poetry.extras]
        plots = ["plotter"]
        [tool.poetry.group.test.dependencies]
        secret = {{version = "*", source = "ours"}}
        [[tool.poetry.source]]
        name = "ours"
        url = "{site.private.url}"
        priority = "explicit"
        """,
    )
    assert versions(site.lock("project: .")) == {"tiny": "1.9"}
    chosen = site.lock("project: {extras: [plots], groups: [test]}")
    assert versions(chosen) == {"tiny": "1.9", "plotter": "9.0", "secret": "1.0"}


def test_a_python_that_the_project_excludes_is_an_error(site):
    site.project(".", "lab", ["tiny"], 'requires-python = ">=3.12"\n')
    assert [error.code for error in check(site.profile("project: .")).errors] == ["project-python"]


@pytest.mark.parametrize(
    ("files", "more", "is_package"),
    [
        (["lab/__init__.py"], "", False),  # as with uv, only a build system makes it one
        (["lab/__init__.py"], BUILT, True),
        (["src/other/__init__.py"], BUILT, True),
        (["models/__init__.py", "utils/__init__.py"], BUILT, False),  # setuptools would refuse to choose
        (["lab/__init__.py"], BUILT + "[tool.uv]\npackage = false\n", False),
    ],
)
def test_whether_the_project_itself_is_installed(site, files, more, is_package):
    for name in files:
        site.write(name)
    site.project(".", "lab", more=more)
    assert site.profile("project: .").project.is_package == is_package


def test_a_project_that_builds_with_torch_is_an_extension(site):
    site.project(".", "lab", more='[build-system]\nrequires = ["setuptools", "torch>=2"]\n')
    site.write("setup.py")
    profile = site.profile("project: .")
    assert (profile.packages, [entry.local_path for entry in profile.extensions]) == ((), [site.root])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[project]\nname = "lab"\ndependencies = "tiny"', "`project.dependencies` is not a list"),
        ('[project]\nname = "lab"\ndependencies = [\n"tiny=1"]', r"pyproject\.toml:4: 'tiny=1' is not a requirement"),
        ("[project", "not valid TOML"),
        ("[tool.ruff]", r"has no \[project\] table"),
    ],
)
def test_a_wrong_pyproject_is_named(site, text, message):
    site.write("pyproject.toml", text)
    with pytest.raises(InputError, match=message):
        site.profile("project: .")


@pytest.fixture
def parsed(monkeypatch):
    """The text of each TOML file that is parsed, by envbuild or by a library."""
    texts = []
    loads, load = tomltext.tomllib.loads, tomltext.tomllib.load

    def noted_load(stream):
        texts.append(Path(stream.name).read_text())
        return load(stream)

    monkeypatch.setattr(tomltext.tomllib, "loads", lambda text: texts.append(text) or loads(text))
    monkeypatch.setattr(tomltext.tomllib, "load", noted_load)
    return texts


def test_each_pyproject_of_a_workspace_is_parsed_once(site, parsed):
    sources = '[tool.uv.workspace]\nmembers = ["parts/*"]\n[tool.uv.sources]\n'
    sources += "one = {workspace = true}\ntwo = {workspace = true}\n"
    site.write("src/lab/__init__.py")
    folders = [
        site.project(".", "lab", ["one"], CHOICES + BUILT + sources),
        site.project("parts/one", "one", ["two"], BUILT),
        site.project("parts/two", "two", more=BUILT),
    ]
    assert set(versions(site.lock("project: ."))) == {"lab", "one", "two"}
    assert [parsed.count((folder / "pyproject.toml").read_text()) for folder in folders] == [1, 1, 1]


def test_init_parses_a_poetry_project_once(site, parsed):
    text = """[tool.poetry]\nname = "lab"\nversion = "1"\n[tool.poetry.extras]\ngpu = ["torch"]
    [tool.poetry.dependencies]\ntorch = {version = "2.4.1", optional = true}\n"""
    path = site.write("pyproject.toml", text)
    profile, _ = import_profile(
        site.root, Profile(site.root / "p.yaml", "p", torch="", cuda="", python=""), load_catalog()
    )
    assert profile.project.extras == ("gpu",)
    assert parsed.count(path.read_text()) == 1


def test_a_second_call_sees_an_edit_that_keeps_the_files_size_and_date(site):
    path = site.project(".", "lab", ["tiny"], 'requires-python = ">=3.12"\n') / "pyproject.toml"
    before = path.stat()
    assert check(site.profile("project: .")).errors
    path.write_text(path.read_text().replace("3.12", "3.10"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not check(site.profile("project: .")).errors


def test_the_pins_are_read_again_only_after_an_edit_of_the_lock(site, lab):
    uv(site, lab, "lock")
    project = site.profile("project: .").project
    assert project.pins() is project.pins()
    site.public.add("below", "2.0")
    uv(site, lab, "lock", "--upgrade")
    assert {pin.name: pin.version for pin in project.pins()} == {"tiny": "1.0", "below": "2.0"}


def test_a_second_lock_sees_an_edit_of_a_local_package(site, lab):
    site.project("lib", "lib", ["plotter"])
    assert set(versions(site.lock("packages: [./lib]"))) == {"lib", "plotter"}
    site.project("lib", "lib", ["tester"])
    assert set(versions(site.lock("packages: [./lib]"))) == {"lib", "tester"}
