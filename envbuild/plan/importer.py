"""`init --from`: a requirements file, `pip freeze` output or a conda environment as a profile."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from envbuild.catalog import COMPANIONS, TORCH_FAMILY, Catalog
from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.masking import mask
from envbuild.common.urls import is_torch_index, is_url, redact
from envbuild.common.versions import cuda_of_variant, major_minor, numbers
from envbuild.common.yamltext import Node
from envbuild.plan.choose import matching_builds, newest_profile
from envbuild.profile.conda import Statement, read_conda_file
from envbuild.profile.model import Profile, Requirement
from envbuild.profile.requirements_file import RequirementsFile, read_requirements

# torch pins these itself. Other nvidia-* packages (nvidia-ml-py, nvidia-dali) are the user's own.
_PINNED_BY_TORCH = re.compile(
    r"nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl|nvjitlink"
    r"|nvshmem|nvtx)(-cu\d+)?|(pytorch-)?triton|cuda-toolkit"
)
_NOT_FOR_LINUX = re.compile(r"""(sys_platform|platform_system) == "(darwin|win32|windows)"$|!= "linux"$""")
_WHEEL_FOR_ONE_PYTHON = re.compile(r"-(?P<version>\d[^-]*)-cp(?P<major>\d)(?P<minor>\d+)-cp\w+-[^/]+\.whl")
_COMPILED_AGAINST_TORCH = ("flash-attn", "mmcv-full", "detectron2", "pcdet", "pytorch3d", "mamba-ssm", "causal-conv1d")


@dataclass
class Clues:
    """What a file states about each of torch, cuda and python, and the notes for the user so far."""

    stated: dict[str, Statement] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, new: Statement) -> None:
        """Record a statement. Of two that agree, such as 2.4 and 2.4.1, the more exact one counts."""
        earlier = self.stated.setdefault(new.key, new)
        if not _agree(earlier.value, new.value):
            message = (
                f"a contradiction: {earlier.where} means {new.key} {earlier.value}, "
                f"but {new.where} means {new.key} {new.value}"
            )
            raise InputError(message, "correct one of the two")
        if len(new.value) > len(earlier.value):
            self.stated[new.key] = new

    def value(self, key: str) -> str:
        return self.stated[key].value if key in self.stated else ""


def _agree(one: str, other: str) -> bool:
    """Whether two versions are the same as far as both go."""
    if "cpu" in (one, other):
        return one == other
    return all(left == right for left, right in zip(numbers(one), numbers(other), strict=False))


def import_profile(path: Path, wishes: Profile, catalog: Catalog) -> tuple[Profile, list[str]]:
    """The profile, and notes on what was assumed and what was left out. `wishes` come from flags, and win."""
    clues = Clues()
    file = _read_file(path, clues)
    packages = _packages_to_keep(file, clues)
    for location in (*file.indexes, *file.find_links):
        if is_torch_index(location):
            _read_cuda(location, f"the index {location}", clues)
    for line in (*file.unreadable, *file.ignored):
        clues.notes.append(f"not carried over: {line.place}: {mask(line.raw())[:200]}")
    if clues.value("cuda") == "cpu":
        asks_for_cpu = clues.stated.pop("cuda")
        clues.notes.append(f"assumed: a CUDA build, although {asks_for_cpu.where} asks for the CPU one")
    extensions = [package for package in packages if _is_extension(package)]
    for extension in extensions:
        clues.notes.append(f"assumed: {extension.name} is compiled against torch, so it is under `extensions`")
    wanted = replace(
        wishes,
        packages=tuple(package for package in packages if package not in extensions),
        extensions=tuple(extensions),
        constraints=tuple(limit for limit in file.constraints if not _PINNED_BY_TORCH.fullmatch(limit.name)),
        indexes=tuple(location for location in file.indexes if not is_torch_index(location)),
        find_links=tuple(location for location in file.find_links if not is_torch_index(location)),
    )
    locations = [*wanted.indexes, *wanted.find_links, *(package.location for package in packages)]
    if any(redact(location) != location for location in locations):
        clues.notes.append("not carried over: the logins inside URLs; put them in ~/.netrc")
    return _choose_build(wanted, clues, catalog, path), clues.notes


def _read_file(path: Path, clues: Clues) -> RequirementsFile:
    if path.suffix.lower() in (".yml", ".yaml"):
        conda = read_conda_file(path)
        clues.notes += conda.notes
        for statement in conda.stated:
            clues.add(statement)
        return conda.pip
    file = read_requirements(Node(str(path), path, line=0), lenient=True)
    if not file.packages:
        raise InputError(f"{display_path(path)} lists no requirement", "name a requirements.txt or an environment.yml")
    return file


def _is_extension(package: Requirement) -> bool:
    return package.name in _COMPILED_AGAINST_TORCH and not package.location.endswith(".whl")


def _read_cuda(text: str, where: str, clues: Clues) -> None:
    """Record the CUDA that a version or a URL names, as in 2.4.1+cu121 or /whl/cpu."""
    if found := re.search(r"(?:[+/]|\d)(cu\d{2,3}|cpu)(?:\b|(?=[a-z_]))", unquote(text)):
        cuda = "cpu" if found[1] == "cpu" else cuda_of_variant(found[1])
        clues.add(Statement("cuda", cuda, where))


def _packages_to_keep(file: RequirementsFile, clues: Clues) -> list[Requirement]:
    """Record what the requirements say of torch, CUDA and Python, and return those that belong in a profile."""
    packages, dropped = [], []
    for requirement in file.packages:
        if _NOT_FOR_LINUX.search(requirement.marker.lower()):
            continue
        where = f"{requirement.place} ({requirement.text(Path.cwd())[-90:]})"
        if wheel := _WHEEL_FOR_ONE_PYTHON.search(unquote(requirement.location)):
            clues.add(Statement("python", f"{wheel['major']}.{wheel['minor']}", where))
        if requirement.name in TORCH_FAMILY:
            pinned = replace(requirement, specifier=f"=={wheel['version']}") if wheel else requirement
            if remainder := _read_torch_family(pinned, where, clues):
                packages.append(remainder)
        elif _PINNED_BY_TORCH.fullmatch(requirement.name):
            dropped.append(requirement.name)
            _read_cuda_runtime(requirement, where, clues)
        elif requirement.local_path and not requirement.local_path.exists():
            # `pip freeze` in a conda environment names the folder that conda built the package in.
            note = f"not carried over: {requirement.place}: {requirement.location} is not here"
            if requirement.name:
                packages.append(Requirement(requirement.name))
                note += f"; {requirement.name} is unpinned"
            clues.notes.append(note)
        else:
            packages.append(replace(requirement, hashes=()))
    if dropped:
        clues.notes.append(f"dropped, since torch brings its own: {', '.join(dropped)}")
    if any(requirement.hashes for requirement in file.packages):
        clues.notes.append("dropped: the --hash options; the lock holds a hash for every file")
    return list(dict.fromkeys(packages))


def _read_torch_family(requirement: Requirement, where: str, clues: Clues) -> Requirement | None:
    """Record the versions that torch or a companion states. Return what is left to require, if anything."""
    url = requirement.location if is_url(requirement.location) else ""
    _read_cuda(requirement.specifier + url, where, clues)
    specifier = re.sub(r"\+[\w.]+", "", requirement.specifier)  # without +cu121
    if requirement.name == "torch":
        if exact := re.fullmatch(r"===?(\d+\.\d+)(\.\d+|\.\*)?", specifier):
            series, patch = exact[1], exact[2] or ".0"  # to pip, ==2.4 means 2.4.0
            clues.add(Statement("torch", series if patch == ".*" else series + patch, where))
        if exact or not specifier:
            return None
    return Requirement(requirement.name, specifier, place=requirement.place)


def _read_cuda_runtime(requirement: Requirement, where: str, clues: Clues) -> None:
    """Record the CUDA that a pin such as nvidia-cuda-runtime-cu12==12.1.105 gives away."""
    pinned = re.match(r"==(\d+\.\d+)", requirement.specifier)
    if pinned and re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", requirement.name):
        clues.add(Statement("cuda", pinned[1], where))


def _choose_build(wanted: Profile, clues: Clues, catalog: Catalog, path: Path) -> Profile:
    """Fill in torch, cuda and python: from the flags, then from the file, then from the catalog."""
    stated = {key: getattr(wanted, key) or clues.value(key) for key in ("torch", "cuda", "python")}
    wanted = replace(wanted, torch=stated["torch"], cuda=stated["cuda"], python=stated["python"])
    choices = matching_builds(wanted, catalog)
    if not choices:
        raise _no_such_build(wanted, stated, clues, path)
    # With no CUDA stated, pip installed PyPI's own build.
    from_pypi = [choice.plan.build for choice in choices if choice.plan.build.on_pypi and choice.plan.base]
    if from_pypi and not wanted.cuda:
        wanted = replace(wanted, torch=from_pypi[-1].torch, cuda=from_pypi[-1].cuda)
    profile, _ = newest_profile(wanted, catalog)
    reasons = {
        "torch": "the newest that fits",
        "cuda": "as PyPI's wheel has" if from_pypi else "the newest that fits",
        "python": "which this torch supports",
    }
    for key, reason in reasons.items():
        if not stated[key]:
            clues.notes.append(f"assumed: {key} {getattr(profile, key)}, {reason}")
    return replace(profile, packages=_without_torch_pins(profile.packages), python=major_minor(profile.python))


def _without_torch_pins(packages: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
    """The packages without torch, and with its companions unpinned: the chosen build decides their versions."""
    remaining = []
    for package in packages:
        if package.name in COMPANIONS:
            remaining.append(replace(package, specifier=""))
        elif package.name != "torch":
            remaining.append(package)
    return tuple(remaining)


def _no_such_build(wanted: Profile, stated: dict[str, str], clues: Clues, path: Path) -> InputError:
    """The error that lists every demand on the build, each with its source."""
    demands = []
    for key, value in stated.items():
        if value:
            source = clues.stated[key].where if value == clues.value(key) else "a flag"
            demands.append(f"{key} {value} ({source})")
    for package in wanted.packages:
        if package.specifier and package.name in (*TORCH_FAMILY, "numpy"):
            demands.append(f"{package.name}{package.specifier} ({package.place})")
    return InputError(
        f"no torch build has all of: {'; '.join([*demands, *wanted.gpus])}",
        "correct the file, or override it with --torch, --cuda or --python; `envbuild list` shows the builds",
        display_path(path),
    )
