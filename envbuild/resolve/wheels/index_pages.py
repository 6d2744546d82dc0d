"""Shows uv the files that envbuild would choose from, where uv's own search would find others.

uv takes a package from the first index that has it. For a package whose files lie in several indexes, or in a later
one, envbuild writes a page into a folder, and uv searches that folder first.
"""

from collections.abc import Iterable
from html import escape
from pathlib import Path

from isal import isal_zlib
from packaging.version import Version

from envbuild.catalog import TORCH_FAMILY
from envbuild.resolve.wheels.mended_metadata import MendedMetadata
from envbuild.resolve.wheels.selection import by_version
from envbuild.sources.indexes import PYPI, Sources, ask_each
from envbuild.sources.links import Link, Source


def indexes_for_uv(sources: Sources) -> list[Source]:
    """In the order in which uv searches them."""
    early = [*sources.indexes, *sources.site_extras]
    if sources.prefers_find_links:  # as indexes they outrank the rest; as find-links they only add to them
        return [*sources.find_links, *early, *sources.late_indexes, PYPI]
    return [*early, PYPI, *sources.late_indexes]


def tries_later_indexes(sources: Sources) -> bool:
    """Whether a later index may give a version that an earlier one lacks."""
    has_flat_ones = sources.prefers_find_links and sources.find_links
    return bool(sources.site_extras or sources.extra_indexes or sources.late_indexes or has_flat_ones)


class Pages:
    """`limits` are constraints that keep uv from the default index's package where that is somebody else's.

    `mended` stands in for the metadata that uv cannot read.
    """

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.limits: list[str] = []
        self.mended = MendedMetadata(sources)
        self._seen = set(TORCH_FAMILY)
        self._compressed: dict[str, bytes] = {}  # by name; as text, those of a large lock take 50 MB

    def add(self, names: Iterable[str]) -> bool:
        """Look at these packages, and say whether uv has something new to be told."""
        new = sorted(set(names) - self._seen)
        self._seen.update(new)
        if indexes_for_uv(self.sources) == [PYPI]:
            new = [name for name in new if self.sources.is_confined(name)]
        pages = {name: page for name, page in zip(new, ask_each(self._compressed_page, new), strict=True) if page}
        limits = [limit for limit in ask_each(self._limit, new) if limit]
        self._compressed |= pages
        self.limits += limits
        return bool(pages or limits)

    def _compressed_page(self, name: str) -> bytes | None:
        links = self._page(name)
        return isal_zlib.compress("\n".join(map(_anchor, links)).encode()) if links else None

    def _page(self, name: str) -> list[Link]:
        """Empty if uv finds these files by itself."""
        sources = self.sources
        indexes = indexes_for_uv(sources)
        if not sources.is_confined(name) and not any(sources.links(one, name) for one in indexes if one != PYPI):
            return []  # and the default index's page, which may be large, is not read
        offered = sources.offered(name)
        first = next((index for index in indexes if sources.links(index, name)), None)
        beside = set() if sources.prefers_find_links else set(sources.find_links)
        return [] if {link.source for link in offered} - beside == {first} - {None} else offered

    def _limit(self, name: str) -> str:
        if not self.sources.is_confined(name):
            return ""
        if self.sources.offered(name) and not tries_later_indexes(self.sources):  # uv stops at its page
            return ""
        offered = {Version(version.public) for version in by_version(self.sources.offered(name), name)}
        others = [version for version in by_version(self.sources.links(PYPI, name), name) if version not in offered]
        return name + ",".join(f"!={version}" for version in others) if others else ""

    def write(self, folder: Path) -> Path | None:
        """Write the pages as an index, if there are any."""
        for name, page in self._compressed.items():
            (folder / name).mkdir(parents=True)
            (folder / name / "index.html").write_bytes(isal_zlib.decompress(page))
        return folder if self._compressed else None


def _anchor(link: Link) -> str:
    attributes = {
        "href": link.url + (f"#sha256={link.sha256}" if link.sha256 else ""),
        "data-requires-python": link.requires_python,
        "data-core-metadata": "true" if link.has_metadata else "",
        "data-yanked": "yanked" if link.yanked else "",
    }
    written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items() if value)
    return f"<a {written}>{escape(link.filename)}</a>"
