"""The named sources of a lock, at this site's addresses."""

import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import pypi_simple
import requests

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.files import absolute
from envbuild.common.urls import host_of, is_pypi, is_torch_index, is_url
from envbuild.lock.model import Package
from envbuild.profile.model import Profile, portable
from envbuild.settings.parts import TORCH_INDEX, Indexes
from envbuild.store.downloads import Store, file_name, local_path
from envbuild.store.net import Http, refused


@dataclass(frozen=True)
class Source:
    """`site_url` is the address of one of the site's extra sources. A lock never holds it."""

    name: str
    location: str = ""
    site_url: str = field(default="", repr=False)
    is_flat: bool = field(default=False, compare=False)

    @property
    def is_one_page(self) -> bool:
        return self.is_flat or self.name == "find-links"


@dataclass(frozen=True)
class Link:
    source: Source
    url: str
    sha256: str = ""
    size: int | None = None
    has_metadata: bool = False
    yanked: bool = False

    @property
    def filename(self) -> str:
        return file_name(self.url)


PYPI = Source("pypi")


def conda_url(addresses: Indexes) -> str:
    if addresses.conda_url:
        return addresses.conda_url
    from rattler import Channel

    return str(Channel("conda-forge").base_url).rstrip("/")


def index_url(addresses: Indexes) -> str:
    return (addresses.index_url or pypi_simple.PYPI_SIMPLE_ENDPOINT).rstrip("/")


def _usable(urls: tuple[str, ...]) -> list[str]:
    """As pip does, pass over a folder that is not there."""
    return [url for url in urls if not is_torch_index(url) and ((local := local_path(url)) is None or local.exists())]


class Sources:
    def __init__(self, profile: Profile, addresses: Indexes, store: Store) -> None:
        requirements = (*profile.packages, *profile.extensions, *profile.build_packages)
        self.folder = profile.folder
        self.addresses = addresses
        self.store = store
        self.http = store.http
        self.progress = store.progress
        for url in (*profile.indexes, *profile.find_links, *(r.location for r in requirements)):
            self.http.know(url)
        self.indexes = [source for source in self._named("index", profile.indexes) if not is_pypi(source.location)]
        self.find_links = self._named("find-links", profile.find_links)
        self.site_extras = [
            *(Source("site", site_url=url, is_flat=True) for url in _usable(addresses.extra_find_links)),
            *(Source("site", site_url=url) for url in _usable(addresses.extra_index_urls)),
        ]
        # Then a folder of wheels stands in for an index, and outranks the default one.
        self.prefers_find_links = addresses.no_index or any(requirement.no_index for requirement in requirements)
        self._page = cache(self._read_page)

    def _named(self, kind: str, locations: tuple[str, ...]) -> list[Source]:
        return [Source(kind, portable(place, self.folder)) for place in locations if not is_torch_index(place)]

    def address(self, source: Source) -> str:
        if source.site_url:
            return source.site_url
        if source == PYPI:
            return index_url(self.addresses)
        if source.name == "torch":
            return f"{self.addresses.torch_index_url}/{source.location}"
        if source.name == "conda-forge":
            return f"{conda_url(self.addresses)}/{source.location}"
        if is_url(source.location):
            return self.http.address(source.location)
        return absolute(source.location, self.folder).as_uri()

    def links(self, source: Source, project: str) -> list[Link]:
        if not source.is_one_page:
            root, mark, query = self.address(source).partition("?")
            return self._page(source, f"{root.rstrip('/')}/{project}/{mark}{query}")
        start = re.compile(re.escape(project).replace(r"\-", "[-_.]+") + r"-\d", re.IGNORECASE)
        return [link for link in self._page(source, self.address(source)) if start.match(link.filename)]

    def candidates(self, project: str, default_index: bool = True) -> list[Link]:
        """The files that a project may come from.

        The first of the profile's indexes that has a project is its only index, so PyPI cannot hijack a private name.
        """
        found = [link for source in self.find_links for link in self.links(source, project)]
        for source in self.indexes:
            if listed := self.links(source, project):
                return [*found, *listed]
        found += [link for source in self.site_extras for link in self.links(source, project)]
        return [*found, *self.links(PYPI, project)] if default_index else found

    def most_public(self, link: Link, project: str, sha256: str) -> Link:
        """The same file at the default index, if a site's extra source only holds a copy. Every site has that one."""
        if link.source.site_url and not self.prefers_find_links:
            for public in self.links(PYPI, project):
                if (public.filename, public.sha256) == (link.filename, sha256):
                    return public
        return link

    def url_of(self, package: Package) -> str:
        source = Source(package.source, package.location)
        if source.name == "conda-forge":
            return f"{self.address(source)}/{package.filename}"
        if source.name in ("url", "path"):
            return self.address(source).partition("#")[0]
        places = [*self.site_extras, PYPI] if source.name == "site" else [source]
        if source == PYPI and package.name not in TORCH_FAMILY:  # a copy will do, since the hash is locked
            places = [PYPI, *self.site_extras]
        for place in places:
            for link in self.links(place, package.name):
                if link.filename == package.filename:
                    return link.url
        if source.name == "site":
            raise missing_extra_source(package)
        raise EnvbuildError(
            f"{package.filename} is locked, but {self.address(source)} does not list it",
            f"use a mirror that has it, or run `envbuild lock --upgrade {package.name}`",
        )

    def _read_page(self, source: Source, url: str) -> list[Link]:
        if local := local_path(url):
            return _local_links(source, local)
        flat = source.is_one_page
        response = self.http.read(url, {"Accept": "text/html" if flat else pypi_simple.ACCEPT_JSON_PREFERRED})
        # The torch index is a storage bucket, which says 403 for what it lacks.
        if not flat and (response.status_code == 404 or (response.status_code == 403 and source.name == "torch")):
            return []
        if not response.ok:
            raise refused(url, response.status_code)
        links = page_links(source, response)
        if source.name == "torch":
            links = through_torch_mirror(links, self.addresses.torch_index_url, self.http)
        return [replace(link, url=self.http.mirrored(link.url) or link.url) for link in links]


def missing_extra_source(package: Package) -> HostError:
    return HostError(
        f"{package.filename} was locked from a site's extra index, and no index of this site lists it",
        f"set pip's extra-index-url or ENVBUILD_EXTRA_INDEX_URLS. `envbuild lock --upgrade {package.name}` takes "
        "whatever the default index has under that name",
    )


def through_torch_mirror(links: list[Link], mirror: str, http: Http) -> list[Link]:
    """The torch index links to its wheels on another host, so a proxy of it passes on links that would bypass it."""
    if mirror == TORCH_INDEX:
        return links

    def at_mirror(link: Link) -> str:
        return f"{mirror}/{link.url.partition('/whl/')[2]}"

    elsewhere = {link.url: link for link in links if "/whl/" in link.url and host_of(link.url) != host_of(mirror)}
    newest = next(reversed(elsewhere.values()), None)
    if newest and not host_of(newest.url).endswith(".pytorch.org"):  # it may be the mirror's own storage
        with http.request("HEAD", at_mirror(newest)) as response:
            if not response.ok:
                return links
    return [replace(link, url=at_mirror(link)) if link.url in elsewhere else link for link in links]


def page_links(source: Source, response: requests.Response) -> list[Link]:
    try:
        if "json" in response.headers.get("Content-Type", ""):
            return _json_links(source, response)
        return _html_links(source, response.content, response.url)
    except ValueError as error:
        raise HostError(f"{response.url} is not a package index's page", "check the index's URL") from error


def _json_links(source: Source, response: requests.Response) -> list[Link]:
    page = pypi_simple.ProjectPage.from_json_data(response.json(), response.url)
    return [
        Link(source, file.url, file.digests.get("sha256", ""), file.size, bool(file.has_metadata), file.is_yanked)
        for file in page.packages
    ]


def _html_links(source: Source, html: bytes, url: str) -> list[Link]:
    links = []
    for anchor in pypi_simple.RepositoryPage.from_html(html, url).links:
        address, _, fragment = anchor.url.partition("#")
        sha256 = re.match(r"sha256=([0-9a-f]{64})", fragment)
        metadata = anchor.attrs.get("data-core-metadata", anchor.attrs.get("data-dist-info-metadata", "false"))
        links.append(
            Link(source, address, sha256[1] if sha256 else "", None, metadata != "false", "data-yanked" in anchor.attrs)
        )
    return links


def _local_links(source: Source, path: Path) -> list[Link]:
    page = path / "index.html" if path.is_dir() and not source.is_one_page else path
    if page.is_file():
        return _html_links(source, page.read_bytes(), page.as_uri())
    return [Link(source, file.as_uri()) for file in sorted(path.iterdir())] if path.is_dir() else []
