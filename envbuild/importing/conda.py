"""Reads conda's packages: from an environment.yml, from `conda list --export`, or for pixi."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.common.versions import numbers
from envbuild.common.yamltext import Node, read_yaml
from envbuild.importing import conda_names
from envbuild.importing.found import Found
from envbuild.project.requirements.requirements_file import logical_lines, read_lines

_LONGEST_SPECIFICATION = 200
_NAME = r"(?:(?P<channel>[\w./:-]+)::)?(?P<name>\w[\w.+-]*)"
# [CHANNEL::]NAME=VERSION=BUILD, as `conda env export` writes it.
EXPORTED = re.compile(rf"{_NAME}(?P<operator>==?)(?P<version>[\w.*+!]+)=(?P<build>[\w.*+]+)")
# As people write it: all but the name may be missing, and a space may stand for =.
_HAND_WRITTEN = re.compile(
    rf"{_NAME}\s*(?:(?P<operator>[=<>!~]*)\s*(?P<version>[\w.*,<>=!]*?\d[\w.*+]*|\*)(?:[= ](?P<build>\S+))??)?"
)


@dataclass(frozen=True)
class _Dependency:
    """One conda package, with its name as typed."""

    typed_name: str
    operator: str
    version: str
    build: str
    channel: str
    line: Node

    @property
    def name(self) -> str:
        return canonicalize_name(self.typed_name)

    @property
    def where(self) -> str:
        return f"{self.line.place} ({self.line.text()})"

    @property
    def release(self) -> str:
        """The X.Y that it pins, or ""."""
        is_pin = self.operator in ("=", "==", "~=") and "," not in self.version
        found = re.match(r"\d+\.\d+", self.version)
        return found[0] if found and is_pin else ""

    @property
    def specifier(self) -> str:
        """Its versions as pip spells them."""
        if self.version in ("", "*"):
            return ""
        if self.operator != "=":
            return self.operator + self.version
        if self.build and "*" not in self.version:  # with a build, it is one release
            return f"=={self.version}"
        # To conda, =1.2 means any 1.2.x.
        if self.version.endswith("*"):
            return f"=={self.version.rstrip('.*')}.*"
        return f"=={self.version}" if self.version.count(".") > 1 else f"=={self.version}.*"


def read_environment(path: Path, found: Found) -> None:
    root = read_yaml(path)
    fields = {key.lower().strip(): node for key, node in root.mapping().items()}
    if "dependencies" not in fields:
        fix = "name an environment.yml, or the project's folder"
        root.refuse("this is not a conda environment: it has no `dependencies`", fix)
    items = fields["dependencies"].items()
    read_conda_lines([item for item in items if not isinstance(item.value, dict)], found)
    sections = [section for item in items if isinstance(item.value, dict) for section in item.value.values()]
    found.add_file(read_lines([line for section in sections for line in section.items()], lenient=True))
    if "variables" in fields:
        found.notes.append("not carried over: `variables`; put them under `env`")


def read_conda_list(path: Path, found: Found) -> None:
    read_conda_lines(logical_lines(path, ""), found)


def read_conda_lines(lines: Iterable[Node], found: Found) -> None:
    dependencies = []
    for line in lines:
        if dependency := _parse(line):
            dependencies.append(dependency)
        else:
            found.leave_out(line)
    # An export lists all that was installed, and most of that only because something else needed it.
    is_export = any(one.name in conda_names.ONLY_IN_EXPORTS for one in dependencies)
    pip_lines, left_out = [], []
    for dependency in dependencies:
        if _read_as_version(dependency, found):
            continue
        role = conda_names.role_of(dependency.name, dependency.build, is_export=is_export)
        if role is conda_names.Role.COMPILER:
            found.needs_compiler = True
        elif role is conda_names.Role.PLUMBING:
            left_out.append(dependency.typed_name)
        elif role is conda_names.Role.NATIVE:
            found.conda.append(_entry(dependency, with_version=not is_export and not dependency.build))
        else:
            name = conda_names.PYPI_NAMES.get(dependency.name, dependency.name)
            pip_lines.append(dependency.line.with_value(name + dependency.specifier))
            if name == "torch-geometric" and dependency.release and numbers(dependency.release) < (2, 3):
                pip_lines += map(dependency.line.with_value, conda_names.WITH_OLD_PYG)
            if dependency.build != "pypi_0":
                found.conda_entries[name] = _entry(dependency, with_version=not is_export)
    found.add_file(read_lines(pip_lines, lenient=True))
    if pip_lines:
        found.notes.append("assumed: conda's Python packages have the same names and versions on PyPI")
    if left_out:
        found.notes.append(f"not carried over (add any that you need under `conda`): {', '.join(left_out)}")


def _parse(line: Node) -> _Dependency | None:
    if len(line.text()) > _LONGEST_SPECIFICATION:
        return None
    text = re.sub(r"\s*,\s*", ",", re.sub(r"([=<>])\s+", r"\1", line.text()))
    parts = EXPORTED.fullmatch(text) or _HAND_WRITTEN.fullmatch(text)
    if not parts:
        return None
    operator, version, build = parts["operator"] or "=", parts["version"] or "", parts["build"] or ""
    return _Dependency(parts["name"], operator, version, build, parts["channel"] or "", line)


def _entry(dependency: _Dependency, *, with_version: bool) -> str:
    """For the key `conda`. The exact release of another channel seldom fits conda-forge's other packages."""
    has_version = with_version and dependency.version not in ("", "*")
    return dependency.typed_name.lower() + (dependency.operator + dependency.version if has_version else "")


def _read_as_version(dependency: _Dependency, found: Found) -> bool:
    """Record what a package says of Python or CUDA. Return whether that is all that it is for."""
    name, where = dependency.name, dependency.where
    if name == "cpuonly":
        found.state("cuda", "cpu", where)
    elif name == "python" and dependency.release:
        found.state("python", dependency.release, where)
    elif name == "python":
        found.python_limits.append(dependency.specifier)
    elif name in conda_names.CUDA_OF_TORCH and dependency.release:
        found.state("cuda", dependency.release, where)
    elif name in conda_names.CUDA_OF_TORCH or name in conda_names.WITH_NVCC:
        _read_toolkit(dependency, found)
    else:
        # torch's build is such as py3.10_cuda11.8_cudnn8.7.0_0.
        cuda = re.search(r"cuda(\d+)\.?(\d)", dependency.build)
        if cuda and conda_names.PYPI_NAMES.get(name) == "torch":
            found.state("cuda", f"{cuda[1]}.{cuda[2]}", where)
        return False
    return True


def _read_toolkit(dependency: _Dependency, found: Found) -> None:
    """A toolkit that is there for nvcc need not be torch's own, so its version is only a hint."""
    label = re.search(r"cuda-(\d+\.\d+)", dependency.channel)
    if release := dependency.release or (label[1] if label else ""):
        found.hint("cuda", release, dependency.where)
    elif dependency.version not in ("", "*"):
        found.notes.append(f"not carried over: {dependency.where} is not one release")
    if dependency.name in conda_names.WITH_NVCC and not found.needs_nvcc:
        found.needs_nvcc = True
        found.notes.append(f"assumed: `flavor: devel`, since {dependency.where} brings nvcc")
