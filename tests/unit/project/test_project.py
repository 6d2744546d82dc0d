"""What `Project` says of a folder."""

import pytest

from envbuild import InputError
from envbuild.project.locks import read_pins
from envbuild.project.project import Project

LAB = '[project]\nname = "Lab"\nversion = "1"\n'
SETUP = "from setuptools import setup\nsetup(name='lab', install_requires=['tiny'])\n"
NAMED = "[metadata]\nname = lab\n"


def always(marker):
    return "win32" not in marker


@pytest.mark.parametrize(
    ("source", "imports_torch"),
    [
        ("import torch", True),
        ("def main():\n    from torch.utils.cpp_extension import CUDAExtension", True),
        ("import os\nif os.getenv('EXT') == '1':\n    from torch.utils.cpp_extension import CUDAExtension", False),
        ("try:\n    import torch\nexcept ImportError:\n    pass", False),
        ("text = 'import torch'", False),
    ],
)
def test_whether_a_setup_script_needs_torch(write, source, imports_torch):
    assert Project(write("setup.py", source).parent).builds_with_torch == imports_torch


def test_a_setup_script_may_name_its_encoding(tmp_path):
    (tmp_path / "setup.py").write_bytes(f"# coding: latin-1\n# by Zo\xeb\n{SETUP}".encode("latin-1"))
    assert [entry.name for entry in Project(tmp_path).package_needs().requirements] == ["tiny"]


@pytest.mark.parametrize(
    ("files", "is_package"),
    [
        ({"setup.py": SETUP}, True),
        ({"setup.py": SETUP, "pyproject.toml": "[tool.uv]\npackage = false"}, False),
        ({"setup.cfg": NAMED, "pyproject.toml": "[tool.ruff]"}, True),
        ({"setup.cfg": NAMED}, False),  # nothing could build it
        ({"setup.cfg": "[flake8]", "pyproject.toml": "[tool.ruff]"}, False),
    ],
)
def test_whether_a_folder_with_setup_files_is_a_package(write, tmp_path, files, is_package):
    for name, text in files.items():
        write(name, text)
    assert Project(tmp_path).is_package == is_package


def test_poetry_reads_the_text_that_everything_else_reads(tmp_path):
    text = '[tool.poetry]\nname = "lab"\nversion = "1"\n[tool.poetry.dependencies]\ntiny = "^1.2"\n'
    (tmp_path / "pyproject.toml").write_text(text, "utf-8-sig")
    assert [entry.pep508 for entry in Project(tmp_path).declared((), ()).packages] == ["tiny<2.0,>=1.2"]


def test_what_poetry_refuses_is_named(write):
    project = Project(write("pyproject.toml", '[tool.poetry]\nversion = "1"').parent)
    with pytest.raises(InputError, match=r"pyproject\.toml: Poetry cannot read it: .* invalid: - .*name"):
        project.declared((), ())


@pytest.mark.parametrize(
    "text",
    [
        LAB + '[tool.uv]\ndev-dependencies = ["tester"]',
        '[tool.poetry]\nname = "lab"\nversion = "1"\n[tool.poetry.dev-dependencies]\ntester = "*"',
    ],
)
def test_a_group_that_can_be_chosen_is_listed(write, text):
    project = Project(write("pyproject.toml", text).parent)
    assert project.groups == ["dev"]
    assert [entry.name for entry in project.declared((), ("dev",)).packages] == ["tester"]


@pytest.fixture
def member(write):
    write(
        "pyproject.toml",
        """
        [tool.uv.workspace]
        members = ["packages/*"]
        [tool.uv.sources]
        tiny = {index = "ours"}
        lib = {workspace = true}
        Torch = {index = "cuda"}
        [[tool.uv.index]]
        name = "ours"
        url = "https://ours.invalid/simple"
        explicit = true
        [[tool.uv.index]]
        name = "cuda"
        url = "https://download.pytorch.org/whl/cu118"
        explicit = true
        """,
    )
    write("packages/library/pyproject.toml", '[project]\nname = "Lib"')
    return lambda more="": Project(write("packages/lab/pyproject.toml", LAB + more).parent)


def test_a_member_has_the_sources_of_its_workspace(member, tmp_path):
    project = member()
    redirects = project.redirects(always)
    assert project.workspace.folder == tmp_path
    assert redirects["tiny"].index == "https://ours.invalid/simple"
    assert redirects["lib"].requirement.local_path == tmp_path / "packages/library"
    assert project.declared((), ()).torch_index.endswith("/cu118")


def test_a_members_source_replaces_its_roots_even_where_it_does_not_apply(member):
    source = """{index = "ours", marker = "sys_platform == 'win32'"}"""
    project = member(f"[tool.uv.sources]\ntiny = {source}\ntorch = {source}")
    assert list(project.redirects(always)) == ["lib"]
    assert project.declared((), ()).torch_index == ""


def test_no_workspace_is_looked_for_above_a_checkout(member):
    folder = member().folder
    assert Project(folder, top=folder.parent).workspace is None


def test_a_source_may_name_an_index_of_uv_toml(write):
    write("uv.toml", '[[index]]\nname = "ours"\nurl = "https://ours.invalid/simple"')
    project = Project(write("pyproject.toml", LAB + '[tool.uv.sources]\ntiny = {index = "ours"}').parent)
    assert project.redirects(always)["tiny"].index == "https://ours.invalid/simple"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('{index = "other"}', "the index `other`, which is not listed"),
        ("{editable = true}", "`tool.uv.sources.tiny` has no path, url, git or index"),
        ("{workspace = true}", "has no such member"),
    ],
)
def test_a_wrong_source_is_named(write, source, message):
    project = Project(write("pyproject.toml", f"{LAB}[tool.uv.sources]\ntiny = {source}").parent)
    with pytest.raises(InputError, match=rf"pyproject\.toml: .*{message}"):
        project.redirects(always)


def test_the_fingerprint_follows_the_declarations_and_needs_no_valid_file(write, tmp_path):
    write("pyproject.toml", "[project")
    first = Project(tmp_path).fingerprint
    write("lab.py", "print()")
    assert Project(tmp_path).fingerprint == first
    write("requirements/more.txt", "tiny")
    assert Project(tmp_path).fingerprint != first


def test_a_pylock_may_have_files_with_no_hash_or_an_old_style_name(write):
    sdist = 'sdist = {url = "https://x.invalid/python-tiny-1.0.tar.bz2", hashes = {}}'
    text = f'lock-version = "1.0"\ncreated-by = "uv"\n[[packages]]\nname = "tiny"\nversion = "1.0"\n{sdist}'
    project = Project(write("pylock.toml", text).parent)
    (pin,) = read_pins(project.lock_file, project.folder)
    assert [file.name for file in pin.files] == ["python-tiny-1.0.tar.bz2"]
