"""The hashes that a requirement states: pip's --hash options, and a URL's fragment."""

import re
from collections.abc import Collection, Iterable

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.common.files import hash_of_stream
from envbuild.lock.model import Package, SourceKind, with_dependencies
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.project.requirements.model import HASH_BY_LENGTH, Requirement
from envbuild.sources.indexes import Sources
from envbuild.sources.links import Link

_FRAGMENT = re.compile(r"[#&](md5|sha1|sha224|sha256|sha384|sha512)=([0-9a-fA-F]+)")


def allowed_links(links: list[Link], requirements: Iterable[Requirement]) -> list[Link]:
    """The links whose hashes the requirements state, or all if there are none. pip too prefers them to a better fit."""
    stated = {digest for requirement in requirements for digest in requirement.hashes}
    return [link for link in links if link.sha256 in stated] or links


def require_hashes(requirement: Requirement, package: Package, sources: Sources) -> None:
    """Raise unless the package's file has one of the hashes that the requirement states, if it states any."""
    in_fragment = _FRAGMENT.findall(requirement.location)
    if not requirement.hashes and not in_fragment:
        return
    if package.source == SourceKind.GIT or not package.sha256:
        raise InputError(
            f"{package.location} is a folder or a repository, which has no hash to check",
            "remove the hash; the lock pins a repository's commit",
            requirement.place,
        )
    options = [(HASH_BY_LENGTH[len(digest)], digest) for digest in requirement.hashes]
    for stated, where in ((options, "its --hash options"), (in_fragment, "the hashes in its URL")):
        if stated and not _matches(package, stated, sources):
            message = f"{package.filename} has sha256 {package.sha256}, and matches none of {where}"
            raise InputError(message, "add that hash if you trust the file", requirement.place)


def unhashed(entries: Collection[tuple[str, Requirement]], packages: Collection[Package]) -> dict[str, Requirement]:
    """The packages that lack the hashes which --require-hashes asks for, each with an entry that has that option.

    `entries` are all that the profile says, each with its package's name. What every image has needs no hash.
    """
    needed_by = {package.name: package.needed_by for package in packages}
    files = {package.name for package in packages if package.sha256 and package.source != SourceKind.GIT}
    hashed = {name for name, entry in entries if entry.hashes or _FRAGMENT.search(entry.location)}
    lacking = files - hashed - with_dependencies([*TORCH_FAMILY, *ALWAYS_INSTALLED], needed_by)
    found: dict[str, Requirement] = {}
    for root, entry in entries:
        if entry.needs_hashes and lacking:
            for name in sorted(with_dependencies([root], needed_by) & lacking):
                found.setdefault(name, entry)
    return found


def _matches(package: Package, stated: Collection[tuple[str, str]], sources: Sources) -> bool:
    """Whether the file has one of these (algorithm, digest) pairs. A sha256 is checked without the file."""
    wanted = {(algorithm, digest.lower()) for algorithm, digest in stated}
    if ("sha256", package.sha256) in wanted:
        return True
    others = {algorithm for algorithm, _ in wanted if algorithm != "sha256"}
    return any((algorithm, _digest(package, algorithm, sources)) in wanted for algorithm in others)


def _digest(package: Package, algorithm: str, sources: Sources) -> str:
    with sources.file_of(package).open("rb") as stream:
        return hash_of_stream(stream, algorithm)
