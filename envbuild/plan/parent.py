"""A profile that is built on a published image, and takes its torch, CUDA and Python from that."""

from dataclasses import replace

from envbuild.catalog import Build
from envbuild.common.errors import InputError
from envbuild.common.platform import platform_named
from envbuild.common.versions import major_minor, numbers
from envbuild.plan.advice import Assessment
from envbuild.plan.model import Finding, Level, Plan
from envbuild.profile.model import Profile


def with_versions(profile: Profile, *, torch: str, cuda: str, python: str) -> Profile:
    """The profile with its parent's versions. It may repeat them, but may not ask for others."""
    for key, held in {"torch": torch, "cuda": cuda, "python": python}.items():
        wanted = numbers(getattr(profile, key))[: len(numbers(held))]
        if wanted != numbers(held)[: len(wanted)]:
            raise InputError(
                f"the profile asks for {key} {getattr(profile, key)}, but {profile.parent} has {held}, which stays",
                f"remove `{key}`; or name an image that has that {key} under `from`",
                profile.place(key),
            )
    return replace(profile, torch=torch, cuda=cuda, python=major_minor(python))


def assess_unlocked(profile: Profile) -> Assessment:
    """All that can be said with no network, before a lock has read the parent."""
    build = Build("", "", "", known=False, platform=str(platform_named(profile.platform)))
    plan = Plan(profile, build, profile.parent, "", "", "", targets=())
    message = f"nothing was judged, since torch, CUDA and Python are those of {profile.parent}"
    finding = Finding(Level.WARNING, "parent-unlocked", message, "run `envbuild lock`", profile.place("from"))
    return Assessment(plan, (finding,), ())
