"""Sources of packages, and their links to files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from envbuild.common.files import sha256_of
from envbuild.common.urls import file_name
from envbuild.lock.model import SourceKind
from envbuild.store.downloads import Store, local_path


@dataclass(frozen=True)
class Source:
    """A place that has packages, named as a lock names it.

    One of the site's extra sources also has a `site_url`, which a lock never holds, and `is_flat` if it is a
    find-links page.
    """

    name: SourceKind
    location: str = ""
    site_url: str = field(default="", repr=False)
    is_flat: bool = field(default=False, compare=False)

    @property
    def is_one_page(self) -> bool:
        """Whether one page lists all its files. An index has a page for each project instead."""
        return self.is_flat or self.name in (SourceKind.FIND_LINKS, SourceKind.MAKERS)


@dataclass(frozen=True, slots=True)  # a page may list 15,000 files
class Link:
    """A file that a source lists. With `has_metadata`, the server also offers its METADATA alone (PEP 658)."""

    source: Source
    url: str
    sha256: str = ""
    size: int | None = None
    has_metadata: bool = False
    yanked: bool = False
    uploaded: date | None = None  # only an index's JSON pages say it
    requires_python: str = ""

    @property
    def filename(self) -> str:
        if "?" in self.url or "#" in self.url or "%" in self.url:
            return file_name(self.url)
        return self.url.rpartition("/")[2]  # the same, in a tenth of the time

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


def share_a_file(links: Sequence[Link], public: Sequence[Link], store: Store) -> bool:
    """Whether both list the very same file. A file's name proves nothing, since anyone can choose it."""
    by_hash = {link.sha256: link for link in public if link.sha256}
    if any(link.sha256 in by_hash and link.filename == by_hash[link.sha256].filename for link in links):
        return True
    by_name = {link.filename: link for link in public}
    pairs = [(link, by_name[link.filename]) for link in links if link.filename in by_name]
    unknown = [(link, twin) for link, twin in pairs if not (link.sha256 and twin.sha256)]
    if not unknown:
        return False
    link, twin = min(unknown, key=lambda pair: pair[1].size or 0)  # only one, since it may have to be downloaded
    return _sha256(link, store) == _sha256(twin, store)


def _sha256(link: Link, store: Store) -> str:
    if link.sha256:
        return link.sha256
    path = local_path(link.url)
    return sha256_of(path) if path else store.download(link.url)
