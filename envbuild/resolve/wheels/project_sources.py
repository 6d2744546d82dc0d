from pathlib import Path

from envbuild.project.choice import ProjectChoice
from envbuild.project.declared import Redirect as Redirect
from envbuild.project.project import Project
from envbuild.resolve.wheels.selection import WheelPlatform


def redirects(root: Path, platform: WheelPlatform, chosen: ProjectChoice | None = None) -> dict[str, Redirect]:
    return Project(root).redirects(platform.satisfies, chosen)
