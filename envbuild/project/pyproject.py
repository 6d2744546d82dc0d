"""What a folder's pyproject.toml says of the project itself: its workspace, and whether and how it is built."""

import re
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.common.files import absolute
from envbuild.common.tomltext import Table, read_toml
from envbuild.project.setup_script import setup_imports

PYPROJECT = "pyproject.toml"
# The tables, and the keys in them, that tell a build backend which code to install.
_NAMES_THE_CODE = {
    "setuptools": ("packages", "py-modules", "package-dir", "ext-modules"),
    "hatch": ("build",),
    "flit": ("module",),
    "poetry": ("packages", "build"),
    "pdm": ("build",),
    "uv": ("build-backend",),
}
_NATIVE_BACKENDS = ("scikit_build_core", "maturin", "mesonpy")
_NEVER_THE_PACKAGE = ("test", "tests", "docs", "examples", "scripts", "tools", "benchmarks")


def read_pyproject(folder: Path, place: str = "") -> Table:
    """The folder's pyproject.toml, which is empty if there is none."""
    path = folder / PYPROJECT
    return read_toml(path, place) if path.is_file() else Table({}, path, {})


def project_name(toml: Table) -> str:
    return canonicalize_name(toml.table("project").text("name") or toml.table("tool", "poetry").text("name"))


def workspace_of(root: Path, top: Path | None = None) -> Path | None:
    """The root of the uv workspace that the project belongs to, if any. None is looked for above `top`."""
    for folder in (root, *root.parents):
        if top and not folder.is_relative_to(top):
            break
        if "workspace" in read_pyproject(folder).table("tool", "uv") and root in members_of(folder):
            return folder
    return None


def members_of(workspace: Path) -> list[Path]:
    table = read_pyproject(workspace).table("tool", "uv", "workspace")

    def matching(key: str) -> set[Path]:
        patterns = [pattern for pattern in table.texts(key) if pattern.strip("./")]
        return {absolute(path) for pattern in patterns for path in workspace.glob(pattern)}

    return [workspace, *sorted(matching("members") - matching("exclude"))]


def is_package(toml: Table) -> bool:
    """Whether the project is installed itself. Many are only a list of dependencies, beside some scripts."""
    folder, tool = toml.path.parent, toml.table("tool")
    said = tool.table("uv").values.get("package", tool.table("poetry").values.get("package-mode"))
    if said is not None:
        return bool(said)
    if (folder / "setup.py").is_file() or "dependencies" in toml.table("project").texts("dynamic"):
        return True
    return ("build-system" in toml or "poetry" in tool) and _has_code_to_install(toml)


def _has_code_to_install(toml: Table) -> bool:
    folder, tool = toml.path.parent, toml.table("tool")
    backend = toml.table("build-system").text("build-backend")
    if backend.startswith(_NATIVE_BACKENDS) or (folder / "src").is_dir():
        return True
    if any(key in tool.table(name) for name, keys in _NAMES_THE_CODE.items() for key in keys):
        return True
    module = project_name(toml).replace("-", "_")
    if any(path.stem.lower() == module for path in folder.iterdir() if path.is_dir() or path.suffix == ".py"):
        return True
    # setuptools also takes a package of another name, if there is only one.
    packages = [path for path in folder.glob("*/__init__.py") if path.parent.name not in _NEVER_THE_PACKAGE]
    return backend.startswith("setuptools") and len(packages) == 1


def builds_with_torch(folder: Path) -> bool:
    """Whether the project's build imports torch, so that it belongs under `extensions`."""
    setup = folder / "setup.py"
    if setup.is_file() and "torch" in setup_imports(setup.read_bytes()):
        return True
    tools = read_pyproject(folder).table("build-system").texts("requires")
    return any(re.match(r"\s*torch(?![\w.-])", line, re.IGNORECASE) for line in tools)
