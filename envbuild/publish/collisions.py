"""Several images that would take one tag, so that the last would win."""

from collections.abc import Iterable

from envbuild.common.errors import InputError
from envbuild.oci.reference import Reference
from envbuild.plan.model import Plan
from envbuild.profile.model import Profile
from envbuild.recipe.labels import local_name, readable_tag


def refuse_shared_tags(plans: Iterable[Plan], to: str | None = None) -> None:
    """`to` is where all of them are pushed, if not each to its own `image`."""
    owners: dict[tuple[str, str], Profile] = {}
    for plan in plans:
        profile = plan.profile
        if not plan.build.torch:  # its parent is not locked yet, so its tag is unknown
            continue
        for name in _names_of(plan, to):
            owner = owners.setdefault((name, plan.build.platform), profile)  # a tag holds one for each
            if owner is not profile:
                raise InputError(
                    f"{owner.name} and {profile.name} would be given one readable tag, {name}",
                    "give each an `image` or a `tag_suffix` of its own, or push them with --candidate",
                    profile.place("image"),
                )


def _names_of(plan: Plan, to: str | None) -> list[str]:
    names = [local_name(plan)]
    if to:
        destination = Reference.parse(to)
        names.append(f"{destination.repository}:{readable_tag(plan)}")
        if destination.tag:
            names.append(to)
    return names
