"""`init --from`: a requirements file, `pip freeze` output or a conda environment as a profile."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from envbuild.catalog import TORCH_FAMILY, Catalog
from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.masking import mask
from envbuild.common.urls import is_torch_index, is_url, redact
from envbuild.common.versions import cuda_of_variant, major_minor, numbers
from envbuild.common.yamltext import Node
from envbuild.plan.choose import matching_builds, newest_profile
from envbuild.profile.conda import read_conda_file
from envbuild.profile.model import Profile, Requirement
from envbuild.profile.requirements_file import RequirementsFile, read_requirements

# torch pins these itself. Other nvidia-* packages (nvidia-ml-py, nvidia-dali) are the user's own.
_TORCHS_OWN = re.compile(
    r"nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl|nvjitlink"
    r"|nvshmem|nvtx)(-cu\d+)?|(pytorch-)?triton|cuda-toolkit"
)
_COMPILED_AGAINST_TORCH = ("flash-attn", "mmcv-full", "detectron2", "pcdet", "pytorch3d", "mamba-ssm", "causal-conv1d")


@dataclass
class Clues:
    """What a file states about each of torch, cuda and python, and where."""

    stated: dict[str, tuple[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def state(self, key: str, value: str, where: str) -> None:
        earlier, earlier_where = self.stated.get(key, (value, where))
        shared = min(len(numbers(value)), len(numbers(earlier)))
        if numbers(value)[:shared] != numbers(earlier)[:shared] or (value == "cpu") != (earlier == "cpu"):
            message = f"a contradiction: {earlier_where} means {key} {earlier}, but {where} means {key} {value}"
            raise InputError(message, "correct one of the two")
        self.stated[key] = max((earlier, earlier_where), (value, where), key=lambda pair: len(pair[0]))

    def value(self, key: str) -> str:
        return self.stated.get(key, ("", ""))[0]


def import_profile(path: Path, wishes: Profile, catalog: Catalog) -> tuple[Profile, list[str]]:
    """The profile, and notes on what was assumed and what was left out. `wishes` come from flags, and win."""
    clues = Clues()
    if path.suffix.lower() in (".yml", ".yaml"):
        conda = read_conda_file(path)
        file, clues.notes = conda.pip, conda.notes
        for key, value, where in conda.stated:
            clues.state(key, value, where)
    else:
        file = read_requirements(Node(str(path), path, 0), lenient=True)
        if not file.packages:
            raise InputError(
                f"{display_path(path)} lists no requirement", "name a requirements.txt or an environment.yml"
            )
    packages = _sort_packages(file, clues)
    for location in filter(is_torch_index, (*file.indexes, *file.find_links)):
        _read_cuda(location, f"the index {location}", clues)
    clues.notes += [
        f"not carried over: {line.place}: {mask(line.raw())[:200]}" for line in (*file.unreadable, *file.ignored)
    ]
    if clues.value("cuda") == "cpu":
        clues.notes.append(f"assumed: a CUDA build, although {clues.stated.pop('cuda')[1]} asks for the CPU one")
    extensions = [r for r in packages if r.name in _COMPILED_AGAINST_TORCH and not r.location.endswith(".whl")]
    clues.notes += [f"assumed: {r.name} is compiled against torch, so it is under `extensions`" for r in extensions]
    wanted = replace(
        wishes,
        packages=tuple(requirement for requirement in packages if requirement not in extensions),
        extensions=tuple(extensions),
        constraints=tuple(r for r in file.constraints if not _TORCHS_OWN.fullmatch(r.name)),
        indexes=tuple(place for place in file.indexes if not is_torch_index(place)),
        find_links=tuple(place for place in file.find_links if not is_torch_index(place)),
    )
    if any(redact(place) != place for place in (*wanted.indexes, *wanted.find_links, *(r.location for r in packages))):
        clues.notes.append("not carried over: the logins inside URLs; put them in ~/.netrc")
    return _choose(wanted, clues, catalog, path), clues.notes


def _read_cuda(text: str, where: str, clues: Clues) -> None:
    if found := re.search(r"(?:[+/]|\d)(cu\d{2,3}|cpu)(?:\b|(?=[a-z_]))", unquote(text)):
        clues.state("cuda", "cpu" if found[1] == "cpu" else cuda_of_variant(found[1]), where)


def _sort_packages(file: RequirementsFile, clues: Clues) -> list[Requirement]:
    """Take what the requirements say about the stack, and return those that belong in `packages`."""
    kept, dropped = [], []
    for requirement in file.packages:
        name, specifier, location = requirement.name, requirement.specifier, requirement.location
        where = f"{requirement.place} ({requirement.text(Path.cwd())[-90:]})"
        if re.search(
            r"""(sys_platform|platform_system) == "(darwin|win32|windows)"$|!= "linux"$""", requirement.marker.lower()
        ):
            continue
        if wheel := re.search(r"-(\d[^-]*)-cp(\d)(\d+)-cp\w+-[^/]+\.whl", unquote(location)):
            clues.state("python", f"{wheel[2]}.{wheel[3]}", where)
        if name in TORCH_FAMILY:
            specifier = f"=={wheel[1]}" if wheel else specifier
            _read_cuda(specifier + (location if is_url(location) else ""), where, clues)
            specifier = re.sub(r"\+[\w.]+", "", specifier)
            exact = re.fullmatch(r"===?(\d+\.\d+)(\.\d+|\.\*)?", specifier)
            if name == "torch" and exact:
                clues.state("torch", exact[1] + (exact[2] or ".0").removesuffix(".*"), where)
            elif name != "torch" or specifier:
                kept.append(Requirement(name, specifier, place=requirement.place))
        elif _TORCHS_OWN.fullmatch(name):
            dropped.append(name)
            if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", name) and (
                runtime := re.match(r"==(\d+\.\d+)", specifier)
            ):
                clues.state("cuda", runtime[1], where)
        elif location and not is_url(location) and not Path(location).exists():
            # `pip freeze` in a conda environment names the folder that conda built the package in.
            kept += [Requirement(name)] if name else []
            clues.notes.append(
                f"not carried over: {requirement.place}: {location} is not here" + f"; {name} is unpinned" * bool(name)
            )
        else:
            kept.append(replace(requirement, hashes=()))
    if dropped:
        clues.notes.append(f"dropped, since torch brings its own: {', '.join(dropped)}")
    if any(requirement.hashes for requirement in file.packages):
        clues.notes.append("dropped: the --hash options; the lock holds a hash for every file")
    return list(dict.fromkeys(kept))


def _choose(wanted: Profile, clues: Clues, catalog: Catalog, path: Path) -> Profile:
    stated = {key: getattr(wanted, key) or clues.value(key) for key in ("torch", "cuda", "python")}
    wanted = replace(wanted, torch=stated["torch"], cuda=stated["cuda"], python=stated["python"])
    choices = matching_builds(wanted, catalog)
    if not choices:
        pins = [
            f"{r.name}{r.specifier} ({r.place})"
            for r in wanted.packages
            if r.specifier and r.name in (*TORCH_FAMILY, "numpy")
        ]
        facts = [
            f"{key} {value} ({clues.stated.get(key, ('', 'a flag'))[1]})" for key, value in stated.items() if value
        ]
        raise InputError(
            f"no torch build has all of: {'; '.join([*facts, *pins, *wanted.gpus])}",
            "correct the file, or override it with --torch, --cuda or --python; `envbuild list` shows the builds",
            display_path(path),
        )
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
    clues.notes += [f"assumed: {key} {getattr(profile, key)}, {reasons[key]}" for key in reasons if not stated[key]]
    packages = tuple(
        replace(r, specifier="") if r.name in TORCH_FAMILY else r for r in profile.packages if r.name != "torch"
    )
    return replace(profile, packages=packages, python=major_minor(profile.python))
