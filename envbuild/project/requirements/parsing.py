"""One requirement, as pip reads it."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.utils import canonicalize_name

from envbuild.common.errors import InputError
from envbuild.common.masking import remember_credentials
from envbuild.common.urls import VARIABLE, encode_login, is_url, is_well_formed
from envbuild.common.variables import expand_url, value_of
from envbuild.common.yamltext import Node
from envbuild.project.requirements.model import HASH_BY_LENGTH, Requirement
from envbuild.project.requirements.options import Option, split_line

ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
_OF_ONE_ENTRY = ("--editable", "--hash", "--config-settings", "--no-index", "--require-hashes")


def parse_requirement(node: Node) -> Requirement:
    """An entry of a profile. Of pip's options, it may have those that concern this one requirement."""
    text, options = split_line(node)
    requirement = requirement_on_line(node.with_value(text), options)
    names = {option.name for option in options}
    if requirement is None or not names.issubset(_OF_ONE_ENTRY):
        node.refuse(f"{node.text()!r} is not one requirement", "pip's options go in a file named under `requirements`")
    return replace(requirement, no_index="--no-index" in names, needs_hashes="--require-hashes" in names)


def requirement_on_line(node: Node, options: list[Option]) -> Requirement | None:
    """The requirement that stands before the options, or after -e. None if the line has only options."""
    editable = [option.value for option in options if option.name == "--editable"]
    named = [node, *editable] if node.text() else editable
    if len(named) > 1 or "\n" in node.text():
        node.refuse("there are several requirements here", "write one requirement a line")
    hashes = _hashes(option.value for option in options if option.name == "--hash")
    settings = tuple(_config_setting(option.value) for option in options if option.name == "--config-settings")
    if not named:
        if hashes or settings:
            option = "--hash" if hashes else "--config-settings"
            node.refuse(f"{option} has no requirement before it", "end the line above with a backslash")
        return None
    requirement = _parse(named[0], editable=bool(editable))
    is_editable = bool(editable and (requirement.local_path or requirement.location.startswith("git+")))
    return replace(requirement, hashes=hashes, config_settings=settings, editable=is_editable)


def _config_setting(value: Node) -> str:
    return value.matching(r"[^=]+=.*", "a setting of a build backend", "write --config-settings KEY=VALUE")


def _hashes(values: Iterable[Node]) -> tuple[str, ...]:
    """The digests of --hash options, sorted, without their algorithms."""
    digests = set()
    for value in values:
        algorithm, _, digest = value.text().lower().partition(":")
        if HASH_BY_LENGTH.get(len(digest)) != algorithm or not re.fullmatch("[0-9a-f]+", digest):
            value.refuse(f"{value.text()!r} is not a hash", "write --hash=sha256:DIGEST, or sha384 or sha512")
        digests.add(digest)
    return tuple(sorted(digests))


def _parse(node: Node, *, editable: bool) -> Requirement:
    """Read any of the three forms: `name @ location`, a location alone, and a name with versions."""
    text = _expand_outside_urls(node)
    named = re.fullmatch(r"([\w.-]+(?:\s*\[[^\]]*\])?)\s*@\s*(.+)", text)
    if named and not text.startswith("git@"):
        return _with_location(node, text, name=named[1], rest=named[2])
    if editable or _is_location(text):  # after -e, a bare word is a folder
        return _with_location(node, text, name="", rest=text)
    return _pep508(text, node)


def _with_location(node: Node, text: str, *, name: str, rest: str) -> Requirement:
    """A requirement on a URL or a path. `name` may have extras or be empty, and `rest` is the text after it."""
    # A URL may hold a semicolon, so there a marker begins only where a space follows one.
    location, _, marker = rest.partition("; " if is_url(rest) else ";")
    location = location.strip()
    extras = ""
    if not name and (suffix := re.search(r"\[[\w ,.-]*\]$", location)):
        location, extras = location[: suffix.start()], suffix[0]
    if not location:
        node.refuse(f"{text!r} names no folder or URL", "add the package's folder or URL")
    if not is_url(location) or location.startswith("file:"):
        location, _, egg = location.partition("#egg=")
        name = name or egg
    location = parse_location(node.with_value(location))
    name = name or _name_in(location)
    # PEP 508 needs a name, so the extras and the marker are read with a stand-in if there is none.
    without_location = (name or "unnamed") + extras
    if marker:
        without_location += f"; {marker}"
    parsed = _pep508(without_location, node)
    return replace(parsed, name=parsed.name if name else "", location=location)


def _expand_outside_urls(node: Node) -> str:
    """The text with its variables filled in. Those in a URL stay until it is fetched: they may be credentials."""
    before, separator, url = node.text().partition("://")
    expanded = VARIABLE.sub(lambda variable: value_of(variable[1], node.place), before)
    return expanded + separator + url


def _is_location(text: str) -> bool:
    head = text.partition(";")[0].strip()
    return is_url(head) or head.startswith((".", "~")) or "/" in head or "\\" in head or head.endswith(ARCHIVE_SUFFIXES)


def _name_in(location: str) -> str:
    """The package's name, if a wheel's file name or a URL's #egg= gives it away."""
    if not is_url(location):
        return os.path.basename(location).partition("-")[0] if location.endswith(".whl") else ""
    parts = urlsplit(VARIABLE.sub("1", location))
    if parts.path.endswith(".whl"):
        return parts.path.replace("\\", "/").rpartition("/")[2].partition("-")[0]
    return parse_qs(parts.fragment).get("egg", [""])[0]


def _pep508(text: str, node: Node) -> Requirement:
    if re.fullmatch(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", text):  # most are bare names, and packaging is slow to import
        return Requirement(canonicalize_name(text), place=node.place)
    from packaging.requirements import InvalidRequirement
    from packaging.requirements import Requirement as Pep508

    try:
        parsed = Pep508(text)
    except (InvalidRequirement, RecursionError) as error:
        cause = str(error).splitlines()[0]
        node.refuse(
            f"{text!r} is not a requirement: {cause}", "write one requirement an entry, as `name` or `name==1.2`"
        )
    if parsed.url:
        node.refuse(f"{text!r} is not a requirement", "write it as `name @ URL`")
    return Requirement(
        name=canonicalize_name(parsed.name),
        specifier=str(parsed.specifier),
        extras=tuple(sorted(canonicalize_name(extra) for extra in parsed.extras)),
        marker=str(parsed.marker or ""),
        place=node.place,
    )


def parse_location(node: Node) -> str:
    """Read where something comes from, as a URL or as an absolute path."""
    text = node.text()
    if variable := VARIABLE.match(text):
        # A variable that holds an index's address stays in the profile and the lock, so it may hold a login too.
        value = os.environ.get(variable[1])
        if value is None or (is_url(value) and not value.startswith("file:")):
            return _with_known_secrets(text)
        text = _expand_outside_urls(node)
    if text.startswith("file:") and is_well_formed(text):
        path = VARIABLE.sub(lambda found: value_of(found[1], node.place), text.removeprefix("file:"))
        return str(node.with_value(unquote(urlsplit("file:" + path).path)).path())
    if text.startswith("git@"):
        node.refuse(f"{text!r} is git's short form", "write it as git+ssh://git@HOST/PATH")
    if not is_url(text):
        expanded = node.with_value(text) if variable else node
        return str(expanded.path())
    url = _with_known_secrets(encode_login(text))
    pattern = r"(git\+(https?|ssh|file|git)|https?)://\S+"
    node.with_value(url).matching(pattern, "a URL that envbuild can fetch", "use https://, git+https:// or git+ssh://")
    if not is_well_formed(url):
        node.refuse(f"{url!r} has no valid host and port", "write it as https://HOST[:PORT]/PATH")
    return url


def git_location(url: str, reference: str, subdirectory: str) -> str:
    """A repository as pip writes it, from the parts that other tools keep apart."""
    if short := re.fullmatch(r"([\w.-]+@[\w.-]+):(.+)", url):  # as in git@host:path
        url = f"ssh://{short[1]}/{short[2]}"
    location = "git+" + url.removeprefix("git+")
    return in_subdirectory(f"{location}@{reference}" if reference else location, subdirectory)


def in_subdirectory(location: str, subdirectory: str) -> str:
    return f"{location}#subdirectory={subdirectory}" if subdirectory and is_url(location) else location


def _with_known_secrets(url: str) -> str:
    """Return the URL, once its credentials are known to `mask`."""
    remember_credentials(url)
    with suppress(InputError):  # a variable is needed only when the URL is fetched
        expand_url(url)
    return url
