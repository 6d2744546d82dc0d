"""The project's own files agree with the code."""

import ast
import re
import sys
from collections import defaultdict
from importlib.metadata import distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import envbuild
from envbuild.common.tomltext import tomllib
from tests.rig.site import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_library_that_is_imported_is_declared():
    # These run on another Python, beside torch or a build backend.
    elsewhere = re.compile(r"/(probe|payload)/|hook_process")
    sources = [path for path in (ROOT / "envbuild").rglob("*.py") if not elsewhere.search(str(path))]
    imported = {name for path in sources for name in imports_of(path)} - {*sys.stdlib_module_names, "envbuild"}
    declared = {canonicalize_name(Requirement(line).name) for line in PROJECT["dependencies"]}
    providers = defaultdict(list)
    for one in distributions():  # packages_distributions misses some on Python 3.10
        for top in {path.parts[0].partition(".")[0] for path in one.files or ()}:
            providers[top].append(one.name)
    imported -= {"tomllib", "backports", "compression"} - set(providers)  # each is for some Pythons only
    undeclared = [name for name in imported if not declared & set(map(canonicalize_name, providers.get(name, [name])))]
    assert undeclared == []


def lower_bound(requirement):
    return next((one.version for one in requirement.specifier if one.operator in (">=", "==")), None)


def test_every_library_has_a_lower_bound():
    assert [line for line in PROJECT["dependencies"] if not lower_bound(Requirement(line))] == []


def test_the_probe_and_the_payload_import_nothing_of_envbuilds():
    sources = [*(ROOT / "envbuild/probe").rglob("*.py"), *(ROOT / "envbuild/payload").glob("*.py")]
    assert [path.name for path in sources if "envbuild" in imports_of(path)] == []


@pytest.mark.parametrize("name", envbuild.__all__)
def test_every_public_name_can_be_imported(name):
    assert getattr(envbuild, name).__name__ == name
