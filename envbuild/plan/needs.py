"""Programs that packages start at run time, such as nvcc. The catalog's `needs` table lists them."""

from collections.abc import Iterable, Iterator, Mapping

from envbuild.catalog import Catalog, Need
from envbuild.plan.model import Finding, Level
from envbuild.profile.conda import conda_name
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import admits

_NVCC = "nvcc"


def needs_of(versions: Mapping[str, str], catalog: Catalog) -> tuple[Need, ...]:
    """The needs of these packages. A version is empty if it is not yet known, and then only a need of all counts."""
    return tuple(need for need in catalog.needs if need.package in versions and _applies(need, versions[need.package]))


def _applies(need: Need, version: str) -> bool:
    if not need.versions:
        return True
    return bool(version) and admits(",".join(need.versions.split()), version)


def _programs(need: Need) -> list[str]:
    return need.program.split("|")


def describe(need: Need) -> str:
    return f"{need.package} needs {_programs(need)[0]} {need.reason or 'at run time'}, and the image does not have it"


def fix_for(need: Need, profile: Profile) -> str:
    if need.apt:
        return f"add `apt: [{need.apt}]`"
    if need.program != _NVCC:
        return f"install {_programs(need)[0]} under `apt` or in a `run` step"
    if profile.parent:
        return "name an image that has `flavor: devel` under `from`"
    return "set `base` to an image that has nvcc" if profile.base else "set `flavor: devel`"


def need_findings(needs: Iterable[Need], profile: Profile) -> Iterator[Finding]:
    """A warning for each need that nothing in the profile can meet. Validation looks for the program itself."""
    for need in needs:
        if not profile.skips(need.package) and not _may_be_met(need, profile):
            entries = (*profile.packages, *profile.extensions)
            place = next((entry.place for entry in entries if entry.name == need.package), profile.place("packages"))
            yield Finding(Level.WARNING, "missing-program", describe(need), fix_for(need, profile), place)


def _may_be_met(need: Need, profile: Profile) -> bool:
    if profile.base or profile.parent or profile.run or profile.copy:  # these may bring any program
        return True
    if {*_programs(need), need.apt} & set(map(conda_name, profile.conda)):
        return True
    apt_names = [entry.partition("=")[0] for entry in profile.apt]
    if need.program == _NVCC:
        return profile.flavor.endswith("devel") or any("nvcc" in name or "cuda-toolkit" in name for name in apt_names)
    # A library's system package is named after it, as libespeak-ng1 is.
    others = tuple(name.removesuffix(".so") for name in _programs(need)[1:])
    return (
        need.apt in apt_names or any(name.startswith(others) for name in apt_names) or bool(apt_names and not need.apt)
    )
