"""A profile and the user's folders: which of their files count, and where its `project` disagrees with it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild.common.markers import holds
from envbuild.common.versions import cuda_named_in
from envbuild.plan.model import Finding, Level, Plan
from envbuild.plan.pins import conflicting_pins
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import admits_python

if TYPE_CHECKING:
    from envbuild.project.folders.listing import Listing, Purpose


def list_folder(folder: Path, purpose: "Purpose", profile: Profile, cache_dir: Path) -> "Listing":
    """The files of a folder that go into the profile's image."""
    # These are slow to import, and `check` lists no folder.
    from envbuild.project.folders.listing import Purpose, Rules, list_by_rules
    from envbuild.project.folders.patterns import IgnoreKey
    from envbuild.project.project import Project

    is_editable = purpose is Purpose.PACKAGE and profile.is_editable(folder)
    rules = Rules(
        purpose,
        package_parts=Project(folder).package_parts if is_editable else None,
        ignore=IgnoreKey(profile.ignore, profile.folder, profile.place("ignore")),
        own_files=(profile.path, profile.lock_path),
        cache_dir=cache_dir,
    )
    return list_by_rules(folder, rules)


def project_findings(plan: Plan) -> Iterator[Finding]:
    """Where the profile and its `project` disagree. The profile's torch, CUDA and Python stand."""
    profile, project = plan.profile, plan.profile.project
    if project is None:
        return
    fix = "make the two agree, unless you mean them to differ"
    asked = [entry for entry in project.set_aside if holds(entry.marker, plan.python, plan.platform.machine)]
    as_packages = tuple(dict.fromkeys(replace(entry, marker="") for entry in asked))
    for conflict in conflicting_pins(replace(profile, packages=as_packages, constraints=(), overrides=()), plan.build):
        pin = conflict.requirement
        message = f"the project asks for {pin.name}{pin.specifier}, but the image follows the profile: {plan.build}"
        yield Finding(Level.WARNING, "project-torch", message, fix, pin.place)
    cuda = cuda_named_in(project.torch_index)
    if cuda not in ("", "cpu", plan.build.cuda):
        message = f"the project takes torch for CUDA {cuda}, but the image follows the profile: {plan.build}"
        yield Finding(Level.WARNING, "project-cuda", message, fix, profile.place("project"))
    if not admits_python(project.requires_python, profile.python):
        message = f"the project needs Python {project.requires_python}, and the profile has {profile.python}"
        yield Finding(Level.ERROR, "project-python", message, "change `python`", profile.place("python"))
