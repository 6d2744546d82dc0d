"""The named sources of a lock, at this site's addresses."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pypi_simple
import requests

from envbuild.errors import EnvbuildError, HostError
from envbuild.files import absolute
from envbuild.lock.model import Package
from envbuild.net import Http, refused
from envbuild.plan.contents import is_torch_index
from envbuild.profile.model import Profile, portable
from envbuild.progress import Progress
from envbuild.settings import Settings
from envbuild.store import Store, file_name, local_path
from envbuild.urls import is_url


@dataclass(frozen=True)
class Source:
    name: str
    location: str = ""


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


def conda_url(settings: Settings) -> str:
    if settings.conda_url:
        return settings.conda_url
    from rattler import Channel

    return str(Channel("conda-forge").base_url).rstrip("/")


def index_url(settings: Settings) -> str:
    return (settings.index_url or pypi_simple.PYPI_SIMPLE_ENDPOINT).rstrip("/")


class Sources:
    def __init__(self, profile: Profile, settings: Settings, progress: Progress) -> None:
        requirements = (*profile.packages, *profile.extensions, *profile.build_packages)
        self.folder = profile.folder
        self.settings = settings
        self.progress = progress
        self.http = Http(settings, [*profile.indexes, *profile.find_links, *(r.location for r in requirements)])
        self.store = Store(settings.cache_dir, self.http, progress)
        self.indexes = [
            *(source for source in self._named("index", profile.indexes) if not self._is_pypi(source)),
            PYPI,
        ]
        self.find_links = self._named("find-links", profile.find_links)
        self._page = cache(self._read_page)

    def _named(self, kind: str, locations: tuple[str, ...]) -> list[Source]:
        return [Source(kind, portable(place, self.folder)) for place in locations if not is_torch_index(place)]

    def _is_pypi(self, source: Source) -> bool:
        return source.location.rstrip("/") == pypi_simple.PYPI_SIMPLE_ENDPOINT.rstrip("/")

    def address(self, source: Source) -> str:
        if source == PYPI:
            return index_url(self.settings)
        if source.name == "torch":
            return f"{self.settings.torch_index_url}/{source.location}"
        if source.name == "conda-forge":
            return f"{conda_url(self.settings)}/{source.location}"
        if is_url(source.location):
            return self.http.address(source.location)
        return absolute(source.location, self.folder).as_uri()

    def links(self, source: Source, project: str) -> list[Link]:
        if source.name == "find-links":
            return self._page(source, self.address(source))
        return self._page(source, f"{self.address(source).rstrip('/')}/{project}/")

    def candidates(self, project: str) -> list[Link]:
        """As uv chooses: the first index that has a project is its only index, so PyPI cannot hijack a private name."""
        listed = next(filter(None, (self.links(source, project) for source in self.indexes)), [])
        return [*(link for source in self.find_links for link in self.links(source, project)), *listed]

    def url_of(self, package: Package) -> str:
        source = Source(package.source, package.location)
        if source.name == "conda-forge":
            return f"{self.address(source)}/{package.filename}"
        if source.name in ("url", "path"):
            return self.address(source).partition("#")[0]
        for link in self.links(source, package.name):
            if link.filename == package.filename:
                return link.url
        raise EnvbuildError(
            f"{package.filename} is locked, but {self.address(source)} does not list it",
            f"use a mirror that has it, or run `envbuild lock --upgrade {package.name}`",
        )

    def _read_page(self, source: Source, url: str) -> list[Link]:
        if local := local_path(url):
            return _local_links(source, local)
        flat = source.name == "find-links"
        response = self.http.read(url, {"Accept": "text/html" if flat else pypi_simple.ACCEPT_JSON_PREFERRED})
        # The torch index is a storage bucket, which says 403 for what it lacks.
        if not flat and (response.status_code == 404 or (response.status_code == 403 and source.name == "torch")):
            return []
        if not response.ok:
            raise refused(url, response.status_code)
        if "json" in response.headers.get("Content-Type", ""):
            return _json_links(source, response)
        return _html_links(source, response.content, response.url)


def _json_links(source: Source, response: requests.Response) -> list[Link]:
    try:
        page = pypi_simple.ProjectPage.from_json_data(response.json(), response.url)
    except ValueError as error:
        raise HostError(f"{response.url} is not a package index's page", "check the index's URL") from error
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
    page = path / "index.html" if path.is_dir() and source.name != "find-links" else path
    if page.is_file():
        return _html_links(source, page.read_bytes(), page.as_uri())
    return [Link(source, file.as_uri()) for file in sorted(path.iterdir())] if path.is_dir() else []
