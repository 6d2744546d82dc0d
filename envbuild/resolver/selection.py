"""Which of a project's files suits the image's Python and glibc, which are not the host's."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from packaging import tags
from packaging.markers import Marker
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from envbuild.common.versions import major_minor, numbers
from envbuild.lock.model import Package
from envbuild.sources.indexes import Link, Sources

_MANYLINUX_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_UV_GLIBC_LEVELS = (17, 28, *range(31, 41))


@dataclass(frozen=True)
class WheelPlatform:
    """The Python and the glibc that wheels must suit."""

    python: str
    glibc: str

    @property
    def for_uv(self) -> str:
        level = max((known for known in _UV_GLIBC_LEVELS if known <= numbers(self.glibc)[1]), default=17)
        return f"x86_64-manylinux_2_{level}"

    @cached_property
    def _ranks(self) -> dict[tags.Tag, int]:
        platforms = []
        for level in range(numbers(self.glibc)[1], 4, -1):
            names = (f"manylinux_2_{level}", _MANYLINUX_ALIASES.get(level))
            platforms += [f"{name}_x86_64" for name in names if name]
        platforms.append("linux_x86_64")
        version = numbers(self.python)[:2]
        cpython = f"cp{version[0]}{version[1]}"
        abi = cpython + "m" * (version < (3, 8))
        ordered = [*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, cpython, platforms)]
        return {tag: rank for rank, tag in reversed(list(enumerate(ordered)))}

    def rank(self, filename: str) -> int | None:
        """Lower is better; None does not install."""
        if not filename.endswith(".whl"):
            return None
        return min((self._ranks[tag] for tag in parse_wheel_filename(filename)[3] if tag in self._ranks), default=None)

    def best_wheel(self, links: Iterable[Link]) -> Link | None:
        fitting = [link for link in links if self.rank(link.filename) is not None]
        fitting.sort(key=lambda link: parse_wheel_filename(link.filename)[2], reverse=True)
        return min(fitting, key=lambda link: (link.yanked, self.rank(link.filename)), default=None)

    def satisfies(self, marker: str, extras: Iterable[str] = ()) -> bool:
        environment = {
            "implementation_name": "cpython",
            "implementation_version": self.python,
            "os_name": "posix",
            "platform_machine": "x86_64",
            "platform_python_implementation": "CPython",
            "platform_release": "",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": self.python,
            "python_version": major_minor(self.python),
            "sys_platform": "linux",
        }
        return not marker or any(Marker(marker).evaluate(environment | {"extra": extra}) for extra in ("", *extras))


def by_version(links: Iterable[Link], project: str) -> dict[Version, list[Link]]:
    """The project's files, newest version first."""
    found: dict[Version, list[Link]] = {}
    for link in links:
        name = link.filename
        try:
            parsed = (
                parse_wheel_filename(name)
                if name.endswith(".whl")
                else parse_sdist_filename(name.replace(".bz2", ".gz"))
            )
        except ValueError:
            continue
        if parsed[0] == canonicalize_name(project):
            found.setdefault(parsed[1], []).append(link)
    return dict(sorted(found.items(), reverse=True))


def pin(name: str, version: str, link: Link, sources: Sources) -> Package:
    """The file is downloaded only if its index does not give its hash and size."""
    store = sources.store
    sha256, size = link.sha256, link.size or (store.size_of(link.url) if link.sha256 else None)
    if not (sha256 and size):
        sha256 = store.download(link.url, sha256)
        size = store.path(sha256).stat().st_size
    source = sources.most_public(link, name, sha256).source
    return Package(name, version, link.filename, size, sha256, source.name, source.location)
