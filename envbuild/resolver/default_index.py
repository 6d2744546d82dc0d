"""Which packages are barred from the default index, where a stranger may own the name of a private package.

`--no-index` or `--index-url` in a requirements file bars that file's packages and all that only they need.
The site's `no_index` bars every package.
"""

from collections.abc import Container, Iterable, Mapping

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.lock.model import Package, SourceKind, with_dependencies
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.profile.model import Requirement, admits
from envbuild.resolver.requested import Requested
from envbuild.resolver.resolved import Entry
from envbuild.resolver.selection import by_version
from envbuild.resolver.uv import Pin
from envbuild.sources.indexes import PYPI, Sources, missing_extra_source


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


def not_in_named_sources(what: str, barred_by: Requirement) -> InputError:
    return InputError(
        f"{what} is in none of the named sources, and --no-index or --index-url turns the default index off",
        "add it to one of them. To take it from the default index, use --extra-index-url or list it under `packages`",
        barred_by.place,
    )
