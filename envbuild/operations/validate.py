"""Finds the image in a registry that a report belongs to."""

from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.progress import Progress
from envbuild.operations.export_sif import identify
from envbuild.operations.push import find_published
from envbuild.operations.render import locked_recipe
from envbuild.operations.targets import is_sif
from envbuild.profile.model import Profile
from envbuild.publish.evidence import PublishedImage
from envbuild.settings import Settings


def published_image_of(target: Profile | str, settings: Settings, progress: Progress) -> PublishedImage:
    """`target` is a profile, a SIF or an image's name."""
    if isinstance(target, Profile):
        if published := find_published(locked_recipe(target, settings, progress), None):
            return published
        raise InputError(f"{target.name} has not been pushed", "run `envbuild push --candidate` first")
    reference = identify(Path(target), verify=False).reference if is_sif(target) else target
    if not reference:
        raise InputError(f"{target} was not exported from a registry", "use --reports, and then `promote --report`")
    return PublishedImage.find(reference, settings)
