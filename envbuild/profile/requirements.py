"""Requirements and requirements files, as pip reads them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from envbuild.errors import InputError
from envbuild.files import read_text
from envbuild.profile.model import Requirement
from envbuild.urls import is_url
from envbuild.yamltext import Node

ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_HASH = re.compile(r"\s+--hash[= ]sha256:([0-9a-f]{64})")
_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
}
_WITHOUT_EFFECT = ("--trusted-host", "--prefer-binary", "--require-hashes", "--no-cache-dir", "--use-feature")
_NOT_FOLLOWED = ("--pre", "--no-index", "--no-binary", "--only-binary", "--no-deps", "--no-build-isolation")


@dataclass
class RequirementsFile:
    packages: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    ignored: list[Node] = field(default_factory=list)
    unreadable: list[Node] = field(default_factory=list)


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def parse_requirement(node: Node) -> Requirement:
    text = re.sub(r"^(-e|--editable)[ =]*", "", node.text())
    hashes = tuple(sorted(_HASH.findall(text)))
    text = _HASH.sub("", text)
    if "\n" in text or text.startswith("-"):
        node.refuse(f"{text!r} is not one requirement", "pip's options go in a file named under `requirements`")
    named = re.fullmatch(r"([\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*(.+)", text)
    if named and not text.startswith("git@"):
        head, rest = named.groups()
    elif _is_location(text):
        head, rest = "", text
    else:
        return replace(_pep508(text, node), hashes=hashes)
    location, _, marker = rest.partition("; ") if is_url(rest) else rest.partition(";")
    location, extras = location.strip(), ""
    if not head and (suffix := re.search(r"\[[\w ,.-]*\]$", location)):
        location, extras = location[: suffix.start()], suffix[0]
    head = head or _name_in(location)
    parsed = _pep508(f"{head or 'unnamed'}{extras}" + (f"; {marker}" if marker else ""), node)
    where = parse_location(Node(location, node.file, node.line))
    return replace(parsed, name=parsed.name if head else "", location=where, hashes=hashes)


def _is_location(text: str) -> bool:
    head = text.partition(";")[0].strip()
    return is_url(head) or head.startswith((".", "~")) or "/" in head or "\\" in head or head.endswith(ARCHIVE_SUFFIXES)


def _name_in(location: str) -> str:
    parts = urlsplit(location)
    if parts.path.endswith(".whl"):
        return parts.path.replace("\\", "/").rpartition("/")[2].partition("-")[0]
    return parse_qs(parts.fragment).get("egg", [""])[0]


def _pep508(text: str, node: Node) -> Requirement:
    if re.fullmatch(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", text):  # most are bare names, and packaging is slow to import
        return Requirement(canonical(text), place=node.place)
    from packaging.requirements import InvalidRequirement
    from packaging.requirements import Requirement as Pep508

    try:
        parsed = Pep508(text)
    except InvalidRequirement as error:
        cause = str(error).splitlines()[0]
        node.refuse(f"{text!r} is not a requirement: {cause}", "write one an entry, as `name` or `name==1.2`")
    extras = tuple(sorted(canonical(extra) for extra in parsed.extras))
    return Requirement(
        canonical(parsed.name), str(parsed.specifier), extras, str(parsed.marker or ""), place=node.place
    )


def parse_location(node: Node) -> str:
    """A URL, or an absolute path."""
    text = node.text()
    if text.startswith("file:"):
        return str(Node(unquote(urlsplit(text).path), node.file, node.line).path())
    if text.startswith("git@"):
        node.refuse(f"{text!r} is git's short form", "write it as git+ssh://git@HOST/PATH")
    if not is_url(text):
        return str(node.path())
    pattern = r"(git\+(https?|ssh|file|git)|https?)://\S+"
    return node.matching(pattern, "a URL that envbuild can fetch", "use https://, git+https:// or git+ssh://")


def read_requirements(node: Node, lenient: bool = False) -> RequirementsFile:
    """Read the file that the node names. If lenient, lines that cannot be read are listed instead of refused."""
    result = RequirementsFile()
    read_lines(logical_lines(node.path(), node.place), result, lenient, parents=(node.path(),))
    return result


def logical_lines(path: Path, named_at: str) -> Iterator[Node]:
    pending, start = "", 1
    for number, line in enumerate([*read_text(path, named_at).split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).rstrip()
        start = start if pending else number
        if line.endswith("\\"):
            pending += line[:-1]
            continue
        node, pending = Node(pending + line, path, start), ""
        if node.text():
            yield node


def read_lines(
    lines: Iterator[Node],
    result: RequirementsFile,
    lenient: bool,
    parents: tuple[Path, ...] = (),
    constraints: bool = False,
) -> None:
    for line in lines:
        found = re.fullmatch(r"(--[\w-]+|-\w)[ =]*(.*)", line.text())
        option = _SHORT_OPTIONS.get(found[1], found[1]) if found else ""
        value = Node(found[2].strip("\"'") if found else line.text(), line.file, line.line)
        if option in ("--requirement", "--constraint"):
            if is_url(value.text()):
                line.refuse("a requirements file at a URL cannot be locked", "download it, and name the file")
            if value.path() in parents or len(parents) > 20:
                line.refuse(f"{value.text()} includes itself", "remove this line")
            inner = logical_lines(value.path(), line.place)
            read_lines(inner, result, lenient, (*parents, value.path()), constraints or option == "--constraint")
        elif option == "--find-links":
            result.find_links.append(parse_location(value))
        elif option in ("--index-url", "--extra-index-url"):
            result.indexes.append(parse_location(value))
        elif option in _NOT_FOLLOWED:
            result.ignored.append(line)
        elif option not in _WITHOUT_EFFECT:
            try:
                if option not in ("", "--editable"):
                    line.refuse(f"unknown option {option}", "remove it")
                (result.constraints if constraints else result.packages).append(parse_requirement(value))
            except InputError:
                if not lenient:
                    raise
                result.unreadable.append(line)
