"""The keys of a profile: how each is read, and how the JSON Schema describes it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.platform import PLATFORMS, find_platform
from envbuild.common.versions import cuda_of_variant
from envbuild.common.yamltext import Node
from envbuild.oci.reference import REFERENCE, REPOSITORY
from envbuild.profile import serving
from envbuild.profile.conda import read_conda_entry
from envbuild.profile.model import NAME_PATTERN
from envbuild.profile.values import lines_of, names_of, one_line, pairs_of
from envbuild.project.model import Project
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.parsing import parse_location, parse_requirement
from envbuild.project.requirements.pip_options import read_pip_options
from envbuild.project.requirements.requirements_file import RequirementsFile, read_requirements

FLAVORS = ("base", "runtime", "devel", "cudnn-runtime", "cudnn-devel")
ALIASES = {"flavour": "flavor", "pytorch": "torch"}


def read_version(node: Node, pattern: str, what: str, example: str) -> str:
    """The part of the text that matches the pattern. People may put ==, v or the thing's name before it."""
    text = node.text().lower().strip("\u201c\u201d\u2018\u2019")  # a word processor's quotes
    found = re.fullmatch(rf"(?:==|=|v|{what.lower()}-?)?\s*({pattern})", text, re.ASCII)
    if not found:
        node.refuse(f"{node.text()!r} is not a {what} version", f"write one version, as {example}")
    return found[1]


def read_torch(node: Node) -> str:
    return read_version(node, r"\d{1,3}\.\d{1,3}(?:\.\d{1,3})?(?:\+cu\d{2,3})?", "torch", "2.4.1, 2.4 or 2.4.1+cu121")


def read_cuda(node: Node) -> str:
    if node.text().lower() in ("cpu", "none"):
        node.refuse("envbuild makes CUDA images only", "name a CUDA version; the image also runs on a CPU")
    text = read_version(node, r"\d{1,2}\.\d(?:\.\d{1,2})?|cu\d{2,3}", "CUDA", "12.1, 12.1.1 or cu121")
    return cuda_of_variant(text) if text.startswith("cu") else text


def read_python(node: Node) -> str:
    return read_version(node, r"\d\.\d{1,2}(?:\.\d{1,2})?", "Python", "3.11 or 3.11.9")


def read_driver(node: Node) -> str:
    return read_version(node, r"\d{3}(?:\.\d+){0,2}", "driver", "535.104.05, as nvidia-smi prints it")


def read_platform(node: Node) -> str:
    platform = find_platform(node.text())
    if platform is None:
        node.refuse(f"envbuild does not build for {node.text()!r}", f"write {' or '.join(map(str, PLATFORMS))}")
    return str(platform)


def _requirements(node: Node) -> tuple[Requirement, ...]:
    # A comma separates entries only in one line of bare names and pins; in `numpy>=1,<2` it joins bounds.
    commas_separate = isinstance(node.value, str) and not re.search(r"[\[/;]", node.value)
    separator = r"\n|,\s*(?=[A-Za-z])" if commas_separate else r"\n"
    return tuple(parse_requirement(entry) for entry in node.split(separator))


def _locations(node: Node) -> tuple[str, ...]:
    return tuple(map(parse_location, lines_of(node)))


def _requirements_files(node: Node) -> tuple[RequirementsFile, ...]:
    by_path = {item.raw().strip(): item for item in node.few_items()}
    files: list[RequirementsFile] = []
    for item in by_path.values():
        files.append(read_requirements(item))
        if sum(len(file.packages) + len(file.constraints) for file in files) > limits.REQUIREMENTS:
            item.refuse(f"there are over {limits.REQUIREMENTS:,} requirements", "name fewer files")
    return tuple(files)


def _project(node: Node) -> Project:
    from envbuild.profile.project_key import read_project_key  # slow to import, and many profiles have no project

    return read_project_key(node)


def _conda(node: Node) -> tuple[str, ...]:
    entries = Node(node.split(r"\n|,\s*(?=[A-Za-z_])"), node.file, node.line).few_items()
    return tuple(read_conda_entry(entry) for entry in entries)


def _ignore(node: Node) -> tuple[str, ...]:
    return tuple(item.text() for item in lines_of(node))


def _modules(node: Node) -> tuple[str, ...]:
    fix = "write what follows `import`, such as cv2 or mpi4py.MPI"
    return tuple(item.matching(r"[^\W\d]\w*(\.\w+)*", "a module's name", fix) for item in names_of(node))


def _modules_or_packages(node: Node) -> tuple[str, ...]:
    fix = "write only the name, such as cv2 or opencv-python"
    return tuple(item.matching(r"\w[\w.-]*", "the name of a module or a package", fix) for item in names_of(node))


def _overrides(node: Node) -> tuple[Requirement, ...]:
    overrides = _requirements(node)
    for override in overrides:
        if not override.name:
            raise InputError("an override must name its package", "write it as `name @ LOCATION`", override.place)
    return overrides


def _apt(node: Node) -> tuple[str, ...]:
    pattern = r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?(=[\w.+:~*-]+)?"
    fix = "write NAME or NAME=VERSION, in lower case"
    return tuple(item.matching(pattern, "an apt package", fix) for item in node.split(r"[,\s]+"))


def _env(node: Node) -> dict[str, str]:
    variables: dict[str, str] = {}
    for key, value in pairs_of(node, "="):
        name = key.matching(r"[A-Za-z_]\w*", "a variable's name", "use letters, digits and _")
        if name in variables:
            key.refuse(f"`{name}` is repeated", "keep one of them")
        variables[name] = one_line(value)
    return variables


def _variable_names(node: Node) -> tuple[str, ...]:
    fix = "write only the name, such as MAPS_API_KEY"
    return tuple(item.matching(r"[A-Za-z_]\w*", "a variable's name", fix) for item in names_of(node))


def _copy(node: Node) -> tuple[tuple[Path, str], ...]:
    pairs = pairs_of(node, ":")
    if len(pairs) > limits.LIST_ENTRIES:
        node.refuse(f"`copy` has {len(pairs):,} entries", f"keep it to {limits.LIST_ENTRIES:,}, and copy whole folders")
    for _, target in pairs:
        if not one_line(target).strip().startswith("/"):
            target.refuse(f"the destination {target.text()!r} is not absolute", "start it with /, as in /opt/app")
    return tuple((source.path(), target.raw().strip()) for source, target in pairs)


def _run(node: Node) -> tuple[str, ...]:
    for step in node.few_items():
        if len(step.raw().encode()) > limits.VALUE_CHARACTERS:
            step.refuse("the step is over 10 kB", "put it in a script, and `copy` that")
    return tuple(step.raw().strip() for step in node.items())


def _secrets(node: Node) -> tuple[str, ...]:
    names = []
    for item in names_of(node):
        # What is typed here in place of a name may be the secret itself, so the error does not repeat it.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", item.text()):
            item.refuse("this is not a variable's name in capitals", "write only the name, such as HF_TOKEN")
        names.append(item.text())
    return tuple(names)


def _reference(node: Node) -> str:
    return node.matching(REFERENCE, "an image name", "write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], in lower case")


def _flavor(node: Node) -> str:
    return node.with_value(re.sub(r"^cudnn\d", "cudnn", node.text().lower())).one_of(FLAVORS)


def _os(node: Node) -> str:
    text = re.sub(r"^(ubuntu)?[ :-]?(?=\d)", "ubuntu", node.text().lower())
    return node.with_value(text).matching(r"[a-z]+[\d.]+", "an operating system", "write it as ubuntu22.04")


def _targets(node: Node) -> dict[str, Any]:
    given = {key: item for key, item in node.fields(("gpus", "driver"), {"gpu": "gpus"}).items() if not item.empty}
    targets: dict[str, Any] = {}
    if "gpus" in given:
        targets["gpus"] = tuple(item.text() for item in names_of(given["gpus"]))
    if "driver" in given:
        targets["driver"] = read_driver(given["driver"])
    return targets


def _name(node: Node) -> str:
    if not re.fullmatch(NAME_PATTERN, node.text()):
        node.refuse(f"{node.text()!r} cannot name a lock file", "use up to 100 letters, digits, spaces and . _ + -")
    return node.text()


def _checks(node: Node) -> tuple[Path, ...]:
    return tuple(item.path() for item in node.few_items())


def _repository(node: Node) -> str:
    return node.matching(REPOSITORY, "a repository", "write REGISTRY/NAME in lower case, with no tag")


def _tag_suffix(node: Node) -> str:
    return node.matching(r"\w[\w.-]{0,59}", "part of a tag", "use up to 60 letters, digits and . _ -")


@dataclass(frozen=True)
class Key:
    """How one key is read. `shape` names one of the JSON Schema's shapes in schema.py.

    A list that `is_one_value` replaces a parent's list, also if it is empty. Any other is added to it.
    """

    read: Callable[[Node], Any]
    shape: str
    description: str
    is_one_value: bool = False


KEYS = {
    "name": Key(_name, "text", "Names the lock file and the local image. Default: the file's stem."),
    "from": Key(_reference, "text", "A published envbuild image to build on. It gives torch, cuda and python."),
    "torch": Key(read_torch, "text", "2.4.1; 2.4 for its newest patch; 2.4.1+cu121 also sets cuda."),
    "cuda": Key(read_cuda, "text", "12.1 or cu121; 12.1.1 also chooses the base's patch release."),
    "python": Key(read_python, "text", "3.11, or 3.11.9 for one patch release."),
    "platform": Key(read_platform, "text", "linux/amd64 or linux/arm64. Default: what the targets need, else amd64."),
    "packages": Key(_requirements, "list", "PEP 508 requirements, URLs, git URLs and folders."),
    "project": Key(_project, "project", "A folder with a pyproject.toml, or {path, extras, groups}."),
    "conda": Key(_conda, "list", "conda-forge packages, such as ffmpeg or openmpi=5."),
    "requirements": Key(_requirements_files, "list", "pip requirements files."),
    "constraints": Key(_requirements, "list", "Version limits that do not install anything."),
    "overrides": Key(_overrides, "list", "Requirements that replace what packages declare, as uv's do."),
    "extensions": Key(_requirements, "list", "Packages, folders or git URLs to compile with nvcc against this torch."),
    "build_packages": Key(_requirements, "list", "Packages that source builds need but do not declare."),
    "find_links": Key(_locations, "list", "Pages or folders of wheels."),
    "indexes": Key(_locations, "list", "Package indexes, searched before the default one."),
    "extra_indexes": Key(_locations, "list", "Package indexes, searched together with the default one, as pip does."),
    "pip_options": Key(read_pip_options, "list", "--pre, --all-releases, --only-final, --only-binary and --no-binary."),
    "apt": Key(_apt, "list", "System packages."),
    "env": Key(_env, "map", "Environment variables. Values are literal: $NAME is not expanded."),
    "public_env": Key(_variable_names, "list", "Variables whose values look like secrets, but are meant to be public."),
    "copy": Key(_copy, "map", "Files and folders, as source: /destination."),
    "ignore": Key(_ignore, "list", "Patterns, as in .dockerignore, to leave out of copied folders and local packages."),
    "run": Key(_run, "list", "Steps for bash -e, run last."),
    "secrets": Key(_secrets, "list", "The host's variables that `run` steps may read, and that the image never holds."),
    "entrypoint": Key(serving.read_command, "list", "The program that the image starts.", is_one_value=True),
    "command": Key(serving.read_command, "list", "The default command, or its arguments.", is_one_value=True),
    "workdir": Key(serving.read_workdir, "text", "The folder that `run` steps and the image start in."),
    "user": Key(serving.read_user, "text", "Whom the image runs as: NAME, UID or UID:GID. Default: root."),
    "ports": Key(serving.read_ports, "list", "The ports that the image listens on, such as 8080 or 5000/udp."),
    "labels": Key(serving.read_labels, "map", "The image's labels."),
    "base": Key(_reference, "text", "Any image to build on, in place of the chosen nvidia/cuda one."),
    "devel_base": Key(_reference, "text", "An image with nvcc, to compile extensions in."),
    "flavor": Key(_flavor, "text", "The nvidia/cuda flavor: " + ", ".join(FLAVORS) + "."),
    "os": Key(_os, "text", "The base's system, such as ubuntu22.04."),
    "compiler": Key(Node.boolean, "boolean", "Keep gcc and g++ for torch.compile. Default: true from torch 2.0."),
    "rdma": Key(Node.boolean, "boolean", "Keep the InfiniBand and RoCE libraries. Default: true for a new lock."),
    "apt_upgrade": Key(Node.boolean, "boolean", "Apply the distribution's updates to the base. Default: false."),
    "nvidia_apt": Key(Node.boolean, "boolean", "Keep NVIDIA's apt source. Default: false."),
    "cuda_compat": Key(Node.boolean, "boolean", "Use the base's forward-compatibility libraries. Default: false."),
    "targets": Key(_targets, "targets", "Where the image must run: gpus and driver."),
    "checks": Key(_checks, "list", "Python scripts that must exit 0."),
    "imports": Key(_modules, "list", "More modules that validation must import."),
    "skip_imports": Key(_modules_or_packages, "list", "Modules or packages that validation must leave alone."),
    "image": Key(_repository, "text", "The repository to publish to."),
    "tag_suffix": Key(
        _tag_suffix,
        "text",
        "Added to the readable tag, to tell apart images that share a repository, torch, CUDA and Python.",
    ),
}
MATRIX_AXES = ("torch", "cuda", "python", "os", "flavor", "platform")
