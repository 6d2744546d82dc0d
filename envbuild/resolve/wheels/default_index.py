"""Which packages are barred from the default index, where a stranger may own the name of a private package.

`--no-index` or `--index-url` in a requirements file bars that file's packages and all that only they need.
The site's `no_index` bars every package. A package that has a namesake in an extra index is in doubt.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from packaging.version import Version

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.lock.model import Package, SourceKind, with_dependencies
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.project.requirements.model import Requirement, admits
from envbuild.resolve.wheels.requested import Requested
from envbuild.resolve.wheels.resolved import Entry
from envbuild.resolve.wheels.selection import by_version
from envbuild.resolve.wheels.uv import Pin
from envbuild.sources.indexes import PYPI, Sources, missing_extra_source
from envbuild.sources.links import Link, Source


def bars_default_index(requirement: Requirement, sources: Sources) -> bool:
    return requirement.no_index or sources.addresses.no_index


def require_private_sources(
    requested: Requested, previous: Iterable[Package], direct: Container[str], sources: Sources
) -> None:
    """Make sure that each private package is in a source of its own. `direct` are the names that need no index.

    This comes before uv runs, since uv would take a stranger's package of the same name, and may run its setup.py.
    """
    for package in previous:
        is_wanted = requested.about(package.name) or package.needed_by
        if package.source == SourceKind.SITE and is_wanted and package.name not in direct:
            links = sources.candidates(package.name)
            if not any(link.source != PYPI or link.filename == package.filename for link in links):
                raise missing_extra_source(package)
    for requirement in requested.from_indexes:
        name = requirement.name
        if bars_default_index(requirement, sources) and name not in TORCH_FAMILY and name not in direct:
            releases = by_version(sources.candidates(name, default_index=False), name)
            if not any(admits(requirement.specifier, str(version)) for version in releases):
                raise not_in_named_sources(name + requirement.specifier, requirement)


def barred_packages(
    requested: Requested, direct: Iterable[Entry], pins: Mapping[str, Pin], sources: Sources
) -> dict[str, Requirement]:
    """The pinned packages that must not come from the default index, each with the requirement that says so."""
    needed_by = {name: pin.needed_by for name, pin in pins.items()}
    entries = [*(Entry(requirement.name, requirement) for requirement in requested.from_indexes), *direct]
    barred = {
        entry.name: entry.requirement
        for entry in entries
        if bars_default_index(entry.requirement, sources) and entry.name not in TORCH_FAMILY
    }
    in_profile = {*requested.packages, *requested.extensions}
    public = [entry.name for entry in entries if entry.name not in barred and entry.requirement in in_profile]
    allowed = with_dependencies([*public, *TORCH_FAMILY, *ALWAYS_INSTALLED], needed_by)
    for root, requirement in list(barred.items()):
        for name in with_dependencies([root], needed_by) - allowed:
            barred.setdefault(name, requirement)
    return barred


@dataclass(frozen=True)
class Namesakes:
    """A `source` has one package of this name, and the default index perhaps another. Each has this version."""

    name: str
    source: Source
    ours: Version
    public: Version

    def refuse_or_warn(self, sources: Sources, place: str, *, taken: Version) -> None:
        """A site's source is no fault of the profile's, and a late index comes after the default one by design."""
        name, is_the_sites = self.name, self.source.name == SourceKind.SITE
        where = "an extra source of this site" if is_the_sites else self.source.location
        message = (
            f"{where} has {name} {self.ours}, and the default index has {self.public}. "
            "They share no file, so they may be two packages of one name"
        )
        fix = (
            f"for the first, list its index under `indexes`, or pin `{name}=={self.ours}`; "
            f"for the second, pin `{name}=={self.public}`. A dependency is pinned under `constraints`"
        )
        if not is_the_sites and self.source not in sources.late_indexes:
            raise InputError(message, fix, place)
        sources.progress.warn(f"{message}. The lock has {taken}", fix)


def is_exact(requirement: Requirement) -> bool:
    return bool(requirement.hashes) or ("==" in requirement.specifier and "*" not in requirement.specifier)


def links_of_an_extension(requirement: Requirement, sources: Sources, *, is_locked: bool) -> list[Link]:
    """The files that it may come from. Its setup.py is run to read it, so a doubt is settled before that."""
    name = requirement.name
    links = sources.candidates(name, default_index=not bars_default_index(requirement, sources))

    def admitted(listed: Iterable[Link]) -> list[Version]:
        return [version for version in by_version(listed, name) if requirement.admits(str(version))]

    own, public = sources.own_and_public(name)
    offered = set(sources.offered(name))
    if own and public and admitted(offered):
        links = [link for link in links if link in offered]
    if is_locked or is_exact(requirement) or not by_version(own, name) or not admitted(public):
        return links
    ours, theirs = (admitted(own) or list(by_version(own, name)))[0], admitted(public)[0]
    if theirs > ours or not admitted(own):
        doubt = Namesakes(name, own[0].source, ours, theirs)
        doubt.refuse_or_warn(sources, requirement.place, taken=next(iter(admitted(links)), ours))
    return links


def not_in_named_sources(what: str, barred_by: Requirement) -> InputError:
    return InputError(
        f"{what} is in none of the named sources, and --no-index or --index-url turns the default index off",
        "add it to one of them. To take it from the default index, use --extra-index-url or list it under `packages`",
        barred_by.place,
    )
