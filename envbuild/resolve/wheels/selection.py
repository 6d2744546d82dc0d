"""Which of a project's files suits the image's Python and glibc, which are not the host's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging import tags
from packaging.utils import BuildTag, canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from envbuild.catalog import TORCH_FAMILY, comes_with_torch
from envbuild.common.markers import holds
from envbuild.common.platform import LINUX_AMD64
from envbuild.common.versions import numbers
from envbuild.lock.model import Lock, Package
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.project.requirements.pip_options import wheels
from envbuild.sources.indexes import Sources
from envbuild.sources.links import Link

# In this module, a level is the N of glibc 2.N.
_OLDEST_LEVEL = 5
_MANYLINUX_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_UV_GLIBC_LEVELS = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class WheelPlatform:
    """The Python, the glibc and the processor that wheels must suit."""

    python: str
    glibc: str
    machine: str = LINUX_AMD64.machine

    @classmethod
    def of(cls, lock: Lock) -> "WheelPlatform":
        return cls(lock.python, lock.base.glibc, lock.target.machine)

    @property
    def for_uv(self) -> str:
        """The nearest of the platforms that uv's --python-platform knows."""
        level = max((known for known in _UV_GLIBC_LEVELS if known <= numbers(self.glibc)[1]), default=17)
        return f"{self.machine}-manylinux_2_{level}"

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        """Each tag that installs, with its place in pip's order of preference."""
        platforms = []
        for level in reversed(range(_OLDEST_LEVEL, numbers(self.glibc)[1] + 1)):
            platforms.append(f"manylinux_2_{level}_{self.machine}")
            if level in _MANYLINUX_ALIASES:
                platforms.append(f"{_MANYLINUX_ALIASES[level]}_{self.machine}")
        platforms.append(f"linux_{self.machine}")
        version = numbers(self.python)[:2]
        cpython = f"cp{version[0]}{version[1]}"
        abi = f"{cpython}m" if version < (3, 8) else cpython
        ordered = [*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, cpython, platforms)]
        ranks: dict[tags.Tag, int] = {}
        for rank, tag in enumerate(ordered):
            ranks.setdefault(tag, rank)
        return ranks

    def rank(self, filename: str) -> int | None:
        """How well a wheel suits: lower is better. None if the file is not a wheel that installs."""
        if not filename.endswith(".whl"):
            return None
        _, _, _, wheel_tags = parse_wheel_filename(filename)
        return min((self._ranks[tag] for tag in wheel_tags if tag in self._ranks), default=None)

    def installs(self, filename: str) -> bool:
        return self.rank(filename) is not None

    def best_wheel(self, links: Iterable[Link]) -> Link | None:
        """The wheel that pip would take: one that is not yanked, then the best rank, then the highest build number."""
        fitting = [link for link in links if self.installs(link.filename)]
        fitting.sort(key=_build_number, reverse=True)
        return min(fitting, key=lambda link: (link.yanked, self.rank(link.filename)), default=None)

    def satisfies(self, marker: str, extras: Iterable[str] = ()) -> bool:
        """Whether a requirement's marker holds in the image, with no extra or with one of these."""
        return holds(marker, self.python, self.machine, extras)


def _build_number(link: Link) -> BuildTag:
    _, _, build, _ = parse_wheel_filename(link.filename)
    return build


def by_version(links: Iterable[Link], project: str) -> dict[Version, list[Link]]:
    """The project's files, newest version first."""
    found: dict[Version, list[Link]] = {}
    for link in links:
        try:
            if link.is_wheel:
                name, version, _, _ = parse_wheel_filename(link.filename)
            else:  # packaging no longer knows .tar.bz2, which old releases have
                name, version = parse_sdist_filename(link.filename.replace(".bz2", ".gz"))
        except ValueError:  # an egg, an installer, or no package at all
            continue
        if name == canonicalize_name(project):
            found.setdefault(version, []).append(link)
    return dict(sorted(found.items(), reverse=True))


def is_allowed_kind(filename: str, name: str, pip_options: Sequence[str]) -> bool:
    """Whether --only-binary and --no-binary admit the file. What every image has is compiled only if it is named."""
    switch = wheels(pip_options)
    if not filename.endswith(".whl"):
        return not switch.is_on(name)
    if name in TORCH_FAMILY or comes_with_torch(name):
        return True
    return name not in switch.off if name in ALWAYS_INSTALLED else not switch.is_off(name)


def of_allowed_kind(links: Iterable[Link], name: str, pip_options: Sequence[str]) -> list[Link]:
    return [link for link in links if is_allowed_kind(link.filename, name, pip_options)]


def pin(name: str, version: str, link: Link, sources: Sources) -> Package:
    """The lock's entry for a linked file. The file is downloaded only if its index does not give its hash and size."""
    store = sources.store
    sha256 = link.sha256
    size = link.size
    if sha256 and not size:
        size = store.size_of(link.url)
    if not sha256 or not size:
        sha256 = store.download(link.url, sha256)
        size = store.path(sha256).stat().st_size
    source = sources.source_to_lock(link, name, sha256)
    return Package(name, version, link.filename, size, sha256, source.name, source.location)
