"""A profile after `extends` and `matrix` have been applied: one image."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbuild.common.files import display_path, sha256_of_text
from envbuild.project.model import Project
from envbuild.project.requirements.model import Requirement

# What a profile may be called. Its lock file gets the same name.
NAME_PATTERN = r"\w[\w .+-]{0,99}"


def image_name(name: str) -> str:
    """A profile's name in the few characters that a repository's may have."""
    # A lone dot stays. Any other run of characters that are not letters or digits becomes one dash.
    plain = re.sub(r"[^a-z0-9]+", lambda gap: "." if gap[0] == "." else "-", name.lower()).strip("-.")
    if plain and name.isascii():
        return plain
    # Letters were lost, so a hash keeps this name apart from others.
    return f"{plain}-{sha256_of_text(name)[:6]}".lstrip("-")


@dataclass(frozen=True)
class Profile:
    """What one image holds. keys.py describes the fields that are keys of the YAML file.

    `places` has the FILE:LINE that set each key. `ignored_options` has the options in requirements files that
    envbuild does not follow. `indexes` has every index. Of those, the `extra_indexes` are searched together with each
    other and with the default one, and the `late_indexes` after it.
    """

    path: Path
    name: str
    torch: str
    cuda: str
    python: str
    packages: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    extensions: tuple[Requirement, ...] = ()
    build_packages: tuple[Requirement, ...] = ()
    find_links: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    copy: tuple[tuple[Path, str], ...] = ()
    run: tuple[str, ...] = ()
    base: str = ""
    devel_base: str = ""
    flavor: str = "base"
    os: str = ""
    compiler: bool | None = None
    nvidia_apt: bool = False
    gpus: tuple[str, ...] = ()
    driver: str = ""
    checks: tuple[Path, ...] = ()
    image: str = ""
    ignored_options: tuple[str, ...] = field(default=(), compare=False)
    places: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    ignore: tuple[str, ...] = ()
    tag_suffix: str = ""
    overrides: tuple[Requirement, ...] = ()
    imports: tuple[str, ...] = ()
    skip_imports: tuple[str, ...] = ()
    # The key `from`. With it, `torch`, `cuda` and `python` may be empty until a lock fills them in.
    parent: str = ""
    secrets: tuple[str, ...] = ()
    # None leaves these two to the parent.
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] | None = None
    workdir: str = ""
    user: str = ""
    ports: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    project: Project | None = None
    conda: tuple[str, ...] = ()
    rdma: bool | None = None
    apt_upgrade: bool = False
    # Empty leaves it to the targets.
    platform: str = ""
    # In a matrix over `platform`: the name that this image shares with the one for the other platform.
    family: str = ""
    cuda_compat: bool = False
    public_env: tuple[str, ...] = ()
    extra_indexes: tuple[str, ...] = ()
    late_indexes: tuple[str, ...] = ()
    pip_options: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def lock_path(self) -> Path:
        return self.folder / f"{self.name}.lock"

    def is_editable(self, folder: Path) -> bool:
        """Whether `run` and `job` import this local package from its folder. All that `project` brings in is."""
        entries = [entry for entry in (*self.packages, *self.extensions) if entry.local_path == folder]
        if self.project and not entries:
            return True
        return any(entry.editable or entry.from_project for entry in entries)

    def with_project(self, project: Project) -> "Profile":
        """The profile with all that the project asks for. What the profile lists under `extensions` is one."""
        names = {entry.name for entry in self.extensions if entry.name}
        locations = {entry.location for entry in self.extensions if entry.location}
        moved = [entry for entry in project.packages if entry.location in locations]
        replaced = [entry for entry in project.packages if entry.location and entry.name in names]
        packages = [entry for entry in project.packages if entry not in (*moved, *replaced)]
        overridden = {entry.name for entry in self.overrides}
        return replace(
            self,
            project=project,
            packages=(*self.packages, *packages),
            extensions=(*self.extensions, *project.extensions, *moved),
            constraints=(*self.constraints, *project.constraints),
            overrides=(*self.overrides, *(entry for entry in project.overrides if entry.name not in overridden)),
            indexes=tuple(dict.fromkeys((*self.indexes, *project.indexes))),
            find_links=tuple(dict.fromkeys((*self.find_links, *project.find_links))),
            extra_indexes=(*self.extra_indexes, *(one for one in project.extra_indexes if one not in self.indexes)),
            late_indexes=tuple(one for one in project.late_indexes if one not in self.indexes),
        )

    def place(self, key: str) -> str:
        """The FILE:LINE that sets a key, or just the file if the key is not set."""
        return self.places.get(key) or display_path(self.path)
