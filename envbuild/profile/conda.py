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
_CUDA_PACKAGES = ("cudatoolkit", "pytorch-cuda", "cuda-version", "cuda", "cuda-toolkit")
# Native libraries and conda's own plumbing, which an exported environment lists and wheels do not need.
_NOT_PYTHON = re.compile(
    r"-.*|lib(?!rosa|cst|clang|sass).*|cuda-.*|mkl.*|intel-.*|xorg-.*|.*-impl-.*|.*-(base|mutex|linux-64)|conda.*|llvm-openmp"
    r"|blas|brotli-bin|bzip2|ca-certificates|cudnn|expat|ffmpeg|freetype|gcc|giflib|git|gmp|gnutls|gxx|icu|jpeg|lame|lcms2|lerc"
    r"|lz4-c|make|mpc|mpfr|nccl|ncurses|nettle|openh264|openjpeg|openssl|pip|python-abi|readline|setuptools|sqlite|tbb|tk"
    r"|torchtriton|tzdata|wheel|x264|xz|yaml|zlib|zstd"
)


@dataclass
class CondaFile:
    pip: RequirementsFile = field(default_factory=RequirementsFile)
    stated: list[tuple[str, str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_conda_file(path: Path) -> CondaFile:
    root = read_yaml(path)
    fields = {key.lower().strip(): node for key, node in root.mapping().items()}
    if "dependencies" not in fields:
        root.refuse("this is not a conda environment: it has no `dependencies`", "name an environment.yml")
    result, lines, native = CondaFile(), [], []
    for item in fields["dependencies"].items():
        if isinstance(item.value, dict):
            lines += [line for section in item.value.values() for line in section.items()]
            continue
        if len(item.text()) > _LONGEST_SPECIFICATION:
            result.pip.unreadable.append(item)
            continue
        found = re.fullmatch(
            r"(?:[\w./-]+::)?([\w.-]+)\s*(?:([=<>!~]*)\s*([\w.*,<>=!]*?\d[\w.*]*|\*)(?:[= ](\S+))??)?", item.text()
        )
        exported = re.fullmatch(r"(?:[\w./-]+::)?([\w.-]+)(==?)([\w.*]+)=(\S+)", item.text())
        if not (match := exported or found):
            result.pip.unreadable.append(item)
            continue
        name, operator, version, build = canonicalize_name(match[1]), match[2] or "=", match[3] or "", match[4] or ""
        where, exact = (
            f"{item.place} ({item.text()})",
            operator in ("=", "==") and re.match(r"\d+\.\d+(\.\d+)?", version),
        )
        if _PYPI_NAMES.get(name) == "torch" and (cuda := re.search(r"cuda(\d+)\.?(\d)", build)):
            result.stated.append(("cuda", f"{cuda[1]}.{cuda[2]}", where))
        if name == "cpuonly":
            result.stated.append(("cuda", "cpu", where))
        elif name == "python" or name in _CUDA_PACKAGES:
            if exact:
                result.stated.append(
                    ("python" if name == "python" else "cuda", ".".join(exact[0].split(".")[:2]), where)
                )
            elif version:
                result.notes.append(f"not carried over: {where} is not one release")
        elif name not in _PYPI_NAMES and _NOT_PYTHON.fullmatch(name):
            native.append(match[1])
        else:
            lines.append(Node(_PYPI_NAMES.get(name, name) + _specifier(operator, version), item.file, item.line))
    unreadable = result.pip.unreadable
    result.pip = read_lines(lines, lenient=True)
    result.pip.unreadable += unreadable
    result.notes.append("assumed: conda packages have the same names and versions on PyPI")
    if native:
        result.notes.append(f"not carried over (add any that you need under `apt`): {', '.join(native)}")
    if "variables" in fields:
        result.notes.append("not carried over: `variables`; put them under `env`")
    return result


def _specifier(operator: str, version: str) -> str:
    if version in ("", "*"):
        return ""
    if operator != "=":
        return operator + version
    # To conda, =1.2 means any 1.2.x.
    return f"=={version}" if version.count(".") > 1 or version.endswith("*") else f"=={version}.*"
