"""How the text of a profile's keys is checked and converted. serving.py and conda.py have more readers."""

import re
from datetime import date, timedelta
from pathlib import Path

from envbuild.catalog.model import plain_flavor
from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.platform import PLATFORMS, find_platform
from envbuild.common.versions import cuda_of_variant
from envbuild.common.yamltext import Node
from envbuild.oci.reference import REFERENCE, REPOSITORY
from envbuild.profile.values import lines_of, names_of, one_line, pairs_of
from envbuild.project.choice import ProjectChoice
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.parsing import parse_location, parse_requirement
from envbuild.project.requirements.requirements_file import RequirementsFile, read_requirements

FLAVORS = ("base", "runtime", "devel", "cudnn-runtime", "cudnn-devel")
# What a profile may be called. Its lock file gets the same name.
NAME_PATTERN = r"\w[\w .+-]{0,99}"
NOW = "now"  # as a value of `as_of`


def _read_version(node: Node, pattern: str, what: str, example: str) -> str:
    """The part of the text that matches the pattern. People may put ==, v or the thing's name before it."""
    text = node.text().lower().strip("\u201c\u201d\u2018\u2019")  # a word processor's quotes
    found = re.fullmatch(rf"(?:==|=|v|{what.lower()}-?)?\s*({pattern})", text, re.ASCII)
    if not found:
        node.refuse(f"{node.text()!r} is not a {what} version", f"write one version, as {example}")
    return found[1]


def read_torch(node: Node) -> str:
    return _read_version(node, r"\d{1,3}\.\d{1,3}(?:\.\d{1,3})?(?:\+cu\d{2,3})?", "torch", "2.4.1, 2.4 or 2.4.1+cu121")


def read_cuda(node: Node) -> str:
    if node.text().lower() in ("cpu", "none"):
        node.refuse("envbuild makes CUDA images only", "name a CUDA version; the image also runs on a CPU")
    text = _read_version(node, r"\d{1,2}\.\d(?:\.\d{1,2})?|cu\d{2,3}", "CUDA", "12.1, 12.1.1 or cu121")
    return cuda_of_variant(text) if text.startswith("cu") else text


def read_python(node: Node) -> str:
    return _read_version(node, r"\d\.\d{1,2}(?:\.\d{1,2})?", "Python", "3.11 or 3.11.9")


def read_driver(node: Node) -> str:
    return _read_version(node, r"\d{3}(?:\.\d+){0,2}", "driver", "535.104.05, as nvidia-smi prints it")


def read_as_of(node: Node) -> str:
    """`now`, or a date as YYYY-MM-DD. The year must come first, since 03/04/2023 is another day in each country."""
    text = node.text().lower().strip("\u201c\u201d\u2018\u2019")
    if text == NOW:
        return NOW
    fix = "write the year, the month and the day, as 2023-04-14; or write `now`"
    found = re.fullmatch(r"(20\d\d)[-/.](\d\d?)[-/.](\d\d?)", text, re.ASCII)
    if not found:
        node.refuse(f"{node.text()!r} is not a date", fix)
    try:
        day = date(*map(int, found.groups()))
    except ValueError:
        node.refuse(f"there is no such day as {text}", fix)
    if day > date.today() + timedelta(days=1):  # it may be tomorrow where the profile was written
        node.refuse(f"{day} is yet to come", "write a day that has been, or `now`")
    return day.isoformat()


def read_platform(node: Node) -> str:
    platform = find_platform(node.text())
    if platform is None:
        node.refuse(f"envbuild does not build for {node.text()!r}", f"write {' or '.join(map(str, PLATFORMS))}")
    return str(platform)


def read_packages(node: Node) -> tuple[Requirement, ...]:
    # A comma separates entries only in one line of bare names and pins; in `numpy>=1,<2` it joins bounds.
    commas_separate = isinstance(node.value, str) and not re.search(r"[\[/;]", node.value)
    separator = r"\n|,\s*(?=[A-Za-z])" if commas_separate else r"\n"
    return tuple(parse_requirement(entry) for entry in node.split(separator))


def read_locations(node: Node) -> tuple[str, ...]:
    return tuple(map(parse_location, lines_of(node)))


def read_requirements_files(node: Node) -> tuple[RequirementsFile, ...]:
    by_path = {item.raw().strip(): item for item in node.few_items()}
    files: list[RequirementsFile] = []
    for item in by_path.values():
        files.append(read_requirements(item))
        if sum(len(file.packages) + len(file.constraints) for file in files) > limits.REQUIREMENTS:
            item.refuse(f"there are over {limits.REQUIREMENTS:,} requirements", "name fewer files")
    return tuple(files)


def read_project(node: Node) -> ProjectChoice:
    from envbuild.profile.project_key import read_project_key  # slow to import, and many profiles have no project

    return read_project_key(node)


def read_patterns(node: Node) -> tuple[str, ...]:
    return tuple(item.text() for item in lines_of(node))


def read_modules(node: Node) -> tuple[str, ...]:
    fix = "write what follows `import`, such as cv2 or mpi4py.MPI"
    return tuple(item.matching(r"[^\W\d]\w*(\.\w+)*", "a module's name", fix) for item in names_of(node))


def read_modules_or_packages(node: Node) -> tuple[str, ...]:
    fix = "write only the name, such as cv2 or opencv-python"
    return tuple(item.matching(r"\w[\w.-]*", "the name of a module or a package", fix) for item in names_of(node))


def read_overrides(node: Node) -> tuple[Requirement, ...]:
    overrides = read_packages(node)
    for override in overrides:
        if not override.name:
            raise InputError("an override must name its package", "write it as `name @ LOCATION`", override.place)
    return overrides


def read_apt(node: Node) -> tuple[str, ...]:
    pattern = r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?(=[\w.+:~*-]+)?"
    fix = "write NAME or NAME=VERSION, in lower case"
    return tuple(item.matching(pattern, "an apt package", fix) for item in node.split(r"[,\s]+"))


def read_env(node: Node) -> dict[str, str]:
    variables: dict[str, str] = {}
    for key, value in pairs_of(node, "="):
        name = key.matching(r"[A-Za-z_]\w*", "a variable's name", "use letters, digits and _")
        if name in variables:
            key.refuse(f"`{name}` is repeated", "keep one of them")
        variables[name] = one_line(value)
    return variables


def read_variable_names(node: Node) -> tuple[str, ...]:
    fix = "write only the name, such as MAPS_API_KEY"
    return tuple(item.matching(r"[A-Za-z_]\w*", "a variable's name", fix) for item in names_of(node))


def read_copies(node: Node) -> tuple[tuple[Path, str], ...]:
    pairs = pairs_of(node, ":")
    if len(pairs) > limits.LIST_ENTRIES:
        node.refuse(f"`copy` has {len(pairs):,} entries", f"keep it to {limits.LIST_ENTRIES:,}, and copy whole folders")
    for _, target in pairs:
        if not one_line(target).strip().startswith("/"):
            target.refuse(f"the destination {target.text()!r} is not absolute", "start it with /, as in /opt/app")
    return tuple((source.path(), target.raw().strip()) for source, target in pairs)


def read_steps(node: Node) -> tuple[str, ...]:
    for step in node.few_items():
        if len(step.raw().encode()) > limits.VALUE_CHARACTERS:
            step.refuse("the step is over 10 kB", "put it in a script, and `copy` that")
    return tuple(step.raw().strip() for step in node.items())


def read_secrets(node: Node) -> tuple[str, ...]:
    names = []
    for item in names_of(node):
        # What is typed here in place of a name may be the secret itself, so the error does not repeat it.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", item.text()):
            item.refuse("this is not a variable's name in capitals", "write only the name, such as HF_TOKEN")
        names.append(item.text())
    return tuple(names)


def read_reference(node: Node) -> str:
    return node.matching(REFERENCE, "an image name", "write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], in lower case")


def read_flavor(node: Node) -> str:
    return node.with_value(plain_flavor(node.text().lower())).one_of(FLAVORS)


def read_os(node: Node) -> str:
    text = re.sub(r"^(ubuntu)?[ :-]?(?=\d)", "ubuntu", node.text().lower())
    return node.with_value(text).matching(r"[a-z]+[\d.]+", "an operating system", "write it as ubuntu22.04")


def read_gpus(node: Node) -> tuple[str, ...]:
    return tuple(item.text() for item in names_of(node))


def read_name(node: Node) -> str:
    if not re.fullmatch(NAME_PATTERN, node.text()):
        node.refuse(f"{node.text()!r} cannot name a lock file", "use up to 100 letters, digits, spaces and . _ + -")
    return node.text()


def read_repository(node: Node) -> str:
    return node.matching(REPOSITORY, "a repository", "write REGISTRY/NAME in lower case, with no tag")


def read_tag_suffix(node: Node) -> str:
    return node.matching(r"\w[\w.-]{0,59}", "part of a tag", "use up to 60 letters, digits and . _ -")
