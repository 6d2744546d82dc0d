"""A conda environment.yml, in pip's terms."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.common.yamltext import Node, read_yaml
from envbuild.profile.requirements_file import RequirementsFile, read_lines

_PYPI_NAMES = {
    "pytorch": "torch",
    "pytorch-gpu": "torch",
    "opencv": "opencv-python-headless",
    "py-opencv": "opencv-python-headless",
    "matplotlib-base": "matplotlib",
    "pytables": "tables",
    "msgpack-python": "msgpack",
    "python-graphviz": "graphviz",
    "pyg": "torch-geometric",
    "pytorch-scatter": "torch-scatter",
    "pytorch-sparse": "torch-sparse",
    "pytorch-cluster": "torch-cluster",
    "brotli-python": "brotli",
}
_LONGEST_SPECIFICATION = 200
# [CHANNEL::]NAME=VERSION=BUILD, as `conda env export` writes it.
_EXPORTED = re.compile(r"(?:[\w./-]+::)?(?P<name>[\w.-]+)(?P<operator>==?)(?P<version>[\w.*]+)=(?P<build>\S+)")
# As people write it: all but the name may be missing, and a space may stand for =.
_HAND_WRITTEN = re.compile(
    r"(?:[\w./-]+::)?(?P<name>[\w.-]+)\s*"
    r"(?:(?P<operator>[=<>!~]*)\s*(?P<version>[\w.*,<>=!]*?\d[\w.*]*|\*)(?:[= ](?P<build>\S+))??)?"
)
_CUDA_PACKAGES = ("cudatoolkit", "pytorch-cuda", "cuda-version", "cuda", "cuda-toolkit")
# Native libraries and conda's own plumbing, which an exported environment lists and wheels do not need.
_NOT_PYTHON = re.compile(
    r"-.*|lib(?!rosa|cst|clang|sass).*|cuda-.*|mkl.*|intel-.*|xorg-.*|.*-impl-.*|.*-(base|mutex|linux-64)|conda.*|llvm-openmp"
    r"|blas|brotli-bin|bzip2|ca-certificates|cudnn|expat|ffmpeg|freetype|gcc|giflib|git|gmp|gnutls|gxx|icu|jpeg|lame|lcms2|lerc"
    r"|lz4-c|make|mpc|mpfr|nccl|ncurses|nettle|openh264|openjpeg|openssl|pip|python-abi|readline|setuptools|sqlite|tbb|tk"
    r"|torchtriton|tzdata|wheel|x264|xz|yaml|zlib|zstd"
)


@dataclass(frozen=True)
class Statement:
    """A file's word on which torch, CUDA or Python it needs. `key` is the profile's key, and `where` cites the line."""

    key: str
    value: str
    where: str


@dataclass
class CondaFile:
    """The packages as pip would name them, the versions that are stated, and notes for the user."""

    pip: RequirementsFile = field(default_factory=RequirementsFile)
    stated: list[Statement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Dependency:
    """One conda package, with its name as typed."""

    typed_name: str
    operator: str
    version: str
    build: str
    where: str

    @property
    def name(self) -> str:
        return canonicalize_name(self.typed_name)


def read_conda_file(path: Path) -> CondaFile:
    root = read_yaml(path)
    fields = {key.lower().strip(): node for key, node in root.mapping().items()}
    if "dependencies" not in fields:
        root.refuse("this is not a conda environment: it has no `dependencies`", "name an environment.yml")
    result = CondaFile()
    pip_lines: list[Node] = []
    unreadable: list[Node] = []
    native: list[str] = []
    for item in fields["dependencies"].items():
        if isinstance(item.value, dict):  # the `pip:` section
            for section in item.value.values():
                pip_lines += section.items()
            continue
        dependency = _parse_dependency(item)
        if dependency is None:
            unreadable.append(item)
        elif dependency.name == "cpuonly":
            result.stated.append(Statement("cuda", "cpu", dependency.where))
        elif dependency.name == "python":
            _state_release("python", dependency, result)
        elif dependency.name in _CUDA_PACKAGES:
            _state_release("cuda", dependency, result)
        elif dependency.name not in _PYPI_NAMES and _NOT_PYTHON.fullmatch(dependency.name):
            native.append(dependency.typed_name)
        else:
            _state_cuda_of_torch(dependency, result)
            name = _PYPI_NAMES.get(dependency.name, dependency.name)
            pip_lines.append(item.with_value(name + _specifier(dependency.operator, dependency.version)))
    result.pip = read_lines(pip_lines, lenient=True)
    result.pip.unreadable += unreadable
    result.notes.append("assumed: conda packages have the same names and versions on PyPI")
    if native:
        result.notes.append(f"not carried over (add any that you need under `apt`): {', '.join(native)}")
    if "variables" in fields:
        result.notes.append("not carried over: `variables`; put them under `env`")
    return result


def _parse_dependency(item: Node) -> _Dependency | None:
    text = item.text()
    if len(text) > _LONGEST_SPECIFICATION:
        return None
    found = _EXPORTED.fullmatch(text) or _HAND_WRITTEN.fullmatch(text)
    if not found:
        return None
    return _Dependency(
        typed_name=found["name"],
        operator=found["operator"] or "=",
        version=found["version"] or "",
        build=found["build"] or "",
        where=f"{item.place} ({text})",
    )


def _state_release(key: str, dependency: _Dependency, result: CondaFile) -> None:
    """Record the X.Y of Python or CUDA that a dependency pins. A range of versions only gets a note."""
    release = re.match(r"\d+\.\d+", dependency.version)
    if release and dependency.operator in ("=", "=="):
        result.stated.append(Statement(key, release[0], dependency.where))
    elif dependency.version:
        result.notes.append(f"not carried over: {dependency.where} is not one release")


def _state_cuda_of_torch(dependency: _Dependency, result: CondaFile) -> None:
    """Record the CUDA that torch's build string names, as in py3.10_cuda11.8_cudnn8.7.0_0."""
    cuda = re.search(r"cuda(\d+)\.?(\d)", dependency.build)
    if cuda and _PYPI_NAMES.get(dependency.name) == "torch":
        result.stated.append(Statement("cuda", f"{cuda[1]}.{cuda[2]}", dependency.where))


def _specifier(operator: str, version: str) -> str:
    """conda's version constraint as pip spells it."""
    if version in ("", "*"):
        return ""
    if operator != "=":
        return operator + version
    # To conda, =1.2 means any 1.2.x.
    return f"=={version}" if version.count(".") > 1 or version.endswith("*") else f"=={version}.*"
