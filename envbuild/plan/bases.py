"""Which nvidia/cuda images a profile is built on."""

from envbuild.catalog import Base, Catalog
from envbuild.common.versions import major_minor, numbers
from envbuild.plan.model import Finding, Level
from envbuild.profile.model import Profile
from envbuild.profile.readers import FLAVORS

_OTHER_BASE = "set `base` to build on another image"


def base_row(profile: Profile, catalog: Catalog, findings: list[Finding]) -> Base | None:
    """The newest nvidia/cuda images that fit the profile. Those that are known to exist come first."""
    cuda = major_minor(profile.cuda)
    surviving = [row for row in catalog.bases if row.status != "deleted"]
    series = [row for row in catalog.bases if major_minor(row.cuda) == cuda]
    if surviving and numbers(cuda) < numbers(major_minor(surviving[0].cuda)):
        oldest = [row for row in surviving if major_minor(row.cuda) == major_minor(surviving[0].cuda)]
        return _substitute(profile, oldest, f"NVIDIA has deleted every CUDA {cuda} image", catalog, findings)
    if not series:
        older = _stand_ins(cuda, profile.flavor, catalog)
        return _substitute(profile, older, f"no image of CUDA {cuda} is known", catalog, findings)

    named = [row for row in series if profile.os in ("", row.os) and profile.cuda in (cuda, row.cuda)]
    if fitting := [row for row in named if row.status != "deleted" and row.tag(profile.flavor)]:
        row = _best(fitting, catalog)
        if row.status != "listed":
            findings.append(_unconfirmed(profile, row, catalog))
        return row
    left = [row for row in series if row.status != "deleted"]
    if not left or (named and all(row.status == "deleted" for row in named)):
        findings.append(_no_base(profile, left))
        return None
    row = _unlisted(profile, left, catalog)
    message = f"{row.tag(profile.flavor)} is not in the catalog, so `envbuild lock` looks for it in the registry"
    findings.append(Finding(Level.WARNING, "base-unconfirmed", message, place=_place(profile)))
    return row


def _best(rows: list[Base], catalog: Catalog) -> Base:
    # On a system that has listed images, there is a stand-in if an unconfirmed one turns out not to exist.
    proven = {row.os for row in catalog.bases if row.status == "listed"}
    return max(rows, key=lambda row: (row.status == "listed", row.os in proven, numbers(row.cuda), numbers(row.os)))


def _stand_ins(cuda: str, flavor: str, catalog: Catalog) -> list[Base]:
    """The listed images that can serve a later CUDA, since the wheel brings its own.

    The other flavors are wanted for their libraries or their nvcc, which must be of the wheel's major release.
    """
    wanted = numbers(cuda)[:2]
    rows = [row for row in catalog.bases if row.status == "listed" and numbers(row.cuda)[:2] <= wanted]
    return [row for row in rows if flavor == "base" or numbers(row.cuda)[0] == wanted[0]]


def stand_in_for(image: str, catalog: Catalog) -> str:
    """The listed image to take if the registry lacks this unconfirmed one. Empty for any other image."""
    for row in catalog.bases:
        for flavor in FLAVORS:
            if row.status == "unconfirmed" and row.tag(flavor) == image:
                tags = [other.tag(flavor) for other in _stand_ins(row.cuda, flavor, catalog) if other.os == row.os]
                return next((tag for tag in reversed(tags) if tag), "")
    return ""


def _substitute(
    profile: Profile, rows: list[Base], cause: str, catalog: Catalog, findings: list[Finding]
) -> Base | None:
    fitting = [row for row in rows if profile.os in ("", row.os) and row.tag(profile.flavor)]
    if not fitting:
        findings.append(_no_base(profile, rows))
        return None
    row = _best(fitting, catalog)
    message = (
        f"{cause}, so the base is {row.tag(profile.flavor)}; the wheel brings its own CUDA {major_minor(profile.cuda)}"
    )
    findings.append(Finding(Level.WARNING, "base-substituted", message, _OTHER_BASE, profile.place("cuda")))
    return row


def _unconfirmed(profile: Profile, row: Base, catalog: Catalog) -> Finding:
    image = row.tag(profile.flavor) or ""
    message = f"{image} has not been confirmed to exist"
    if stand_in := stand_in_for(image, catalog):
        message += f"; if the registry lacks it, `envbuild lock` takes {stand_in}, since the wheel brings its own CUDA"
    return Finding(Level.WARNING, "base-unconfirmed", message, _OTHER_BASE, profile.place("cuda"))


def _unlisted(profile: Profile, series: list[Base], catalog: Catalog) -> Base:
    """The image with the profile's patch release, system and flavor, named as the others of its series are."""
    like = _best([row for row in series if row.tag(profile.flavor)] or series, catalog)
    cuda = like.cuda if profile.cuda == major_minor(profile.cuda) else profile.cuda
    flavors = like.flavors if like.tag(profile.flavor) else (profile.flavor,)
    return Base(cuda, profile.os or like.os, flavors, "unconfirmed")


def _no_base(profile: Profile, others: list[Base]) -> Finding:
    """The error for a profile that no base fits. It names a few of the other images."""
    wanted = f"CUDA {profile.cuda}, flavor {profile.flavor}"
    if profile.os:
        wanted += f", {profile.os}"
    offered = sorted({tag for row in others if (tag := row.tag(profile.flavor))})[-4:]
    hint = f"there are {', '.join(offered)}" if offered else "`base` can name any image"
    message = f"no surviving nvidia/cuda image is known for {wanted} ({hint})"
    return Finding(Level.ERROR, "no-base", message, place=_place(profile))


def _place(profile: Profile) -> str:
    return profile.place("os" if profile.os else "cuda")


def devel_base(profile: Profile, system: str, catalog: Catalog, findings: list[Finding]) -> str:
    """The image with nvcc in which extensions are compiled.

    It has the final image's system, so that what it compiles links there. An unknown system gets the oldest.
    torch accepts the nvcc of any release of its major CUDA, so an older one serves where its own has no image.
    """
    surviving = [row for row in catalog.bases if row.status != "deleted"]
    own = [row for row in surviving if profile.cuda in (row.cuda, major_minor(row.cuda))]
    for candidates in (own, _stand_ins(profile.cuda, "devel", catalog)):
        rows = [row for row in candidates if system in ("", row.os)]
        # The newest CUDA first, and within it the oldest system.
        rows.sort(key=lambda row: numbers(row.os))
        rows.sort(key=lambda row: numbers(row.cuda), reverse=True)
        for row in rows:
            if tag := row.tag("devel") or row.tag("cudnn-devel"):
                return tag
    message = f"`extensions` need nvcc {profile.cuda}, and no such nvidia/cuda devel image is known (see `devel_base`)"
    findings.append(Finding(Level.ERROR, "no-devel-base", message, place=profile.place("extensions")))
    return ""
