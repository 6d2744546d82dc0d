"""The named sources of a lock, at this site's addresses."""

import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TypeVar

import pypi_simple
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.files import absolute
from envbuild.common.urls import is_pypi, is_torch_index, is_url
from envbuild.lock.model import Package, SourceKind
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import portable
from envbuild.settings.parts import Indexes
from envbuild.sources.kept_pages import KeptPages
from envbuild.sources.links import Link, Source, share_a_file
from envbuild.sources.makers import at_this_site, read_place
from envbuild.sources.pages import read_page
from envbuild.store.downloads import Store, local_path
from envbuild.store.net import Http

PYPI = Source(SourceKind.PYPI)
_PARALLEL_REQUESTS = 6

T = TypeVar("T")
R = TypeVar("R")


def ask_each(question: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The answer for each item, in their order. Several are asked at once, since each waits for an index."""
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(question, items))


def conda_url(addresses: Indexes) -> str:
    """The address of conda-forge at this site."""
    if addresses.conda_url:
        return addresses.conda_url
    from rattler import Channel  # slow to import

    return str(Channel("conda-forge").base_url).rstrip("/")


def index_url(addresses: Indexes) -> str:
    """The address of the default index at this site."""
    return (addresses.index_url or pypi_simple.PYPI_SIMPLE_ENDPOINT).rstrip("/")


def torch_wheel_url(addresses: Indexes, http: Http) -> str | None:
    """The URL from which this site would download the newest torch wheel for cu118, or None if none is listed."""
    page = _project_page(f"{addresses.torch_index_url}/cu118", "torch")
    urls = {}
    for link in read_page(Source(SourceKind.TORCH, "cu118"), page, addresses, http):
        try:
            _, version, _, _ = parse_wheel_filename(link.filename)
        except InvalidWheelFilename:
            continue
        urls[version] = link.url
    return urls[max(urls)] if urls else None


class Sources:
    """Finds a project's files in the sources that a profile names and in those that the site adds."""

    def __init__(self, profile: Profile, addresses: Indexes, store: Store) -> None:
        self.folder = profile.folder
        self.addresses = addresses
        self.store = store
        self.http = store.http
        self.progress = store.progress

        requirements = (*profile.packages, *profile.overrides, *profile.extensions, *profile.build_packages)
        locations = [requirement.location for requirement in requirements]
        for url in (*profile.indexes, *profile.find_links, *locations):
            self.http.know(url)

        indexes = self._profile_sources(SourceKind.INDEX, profile.indexes)
        indexes = [index for index in indexes if not is_pypi(index.location)]
        extra = self._profile_sources(SourceKind.INDEX, profile.extra_indexes)
        late = self._profile_sources(SourceKind.INDEX, profile.late_indexes)
        self.indexes = [index for index in indexes if index not in late]
        self.extra_indexes = [index for index in self.indexes if index in extra]
        self.late_indexes = [index for index in indexes if index in late]
        self._rules = {
            Source(SourceKind.INDEX, portable(rule.location, self.folder)) if rule.location else PYPI: rule
            for rule in (profile.project.index_rules if profile.project else ())
        }
        self._flat = self._profile_sources(
            SourceKind.FIND_LINKS, profile.project.flat_indexes if profile.project else ()
        )
        self.pinned: Mapping[str, list[Link]] = {}
        self.find_links = self._profile_sources(SourceKind.FIND_LINKS, profile.find_links)
        self.site_extras = [
            *_site_sources(addresses.extra_find_links, is_flat=True),
            *_site_sources(addresses.extra_index_urls, is_flat=False),
        ]
        # Under --no-index, a folder of wheels stands in for an index, and outranks the default one.
        self.prefers_find_links = addresses.no_index or any(requirement.no_index for requirement in requirements)
        self._pages = KeptPages()
        self._is_public = cache(self._has_the_public_package)

    def _page(self, source: Source, url: str, *, keep: bool = True) -> list[Link]:
        if (source, url) in self._pages:
            return self._pages.links((source, url))
        links = self._read(source, url)
        if keep:
            self._pages.keep((source, url), links)
        return links

    def _read(self, source: Source, url: str) -> list[Link]:
        if source.name == SourceKind.MAKERS:
            return read_place(source, self.addresses, self.http)
        return read_page(source, url, self.addresses, self.http)

    def with_pinned(self, links: Mapping[str, list[Link]]) -> "Sources":
        """The same sources, in which these projects have only these files. A project's own lock decides them."""
        narrowed = copy(self)
        narrowed.pinned = links
        return narrowed

    def _profile_sources(self, kind: SourceKind, locations: tuple[str, ...]) -> list[Source]:
        """The torch index is left out: only the torch family may come from it."""
        return [Source(kind, portable(location, self.folder)) for location in locations if not is_torch_index(location)]

    def named_index(self, location: str) -> Source:
        """The index that a project names for one of its dependencies. Its login is remembered."""
        self.http.know(location)
        return Source(SourceKind.INDEX, portable(location, self.folder))

    def address(self, source: Source) -> str:
        """The source's URL at this site, with its credentials."""
        if source.site_url:
            return source.site_url
        if source == PYPI:
            return index_url(self.addresses)
        if source.name == SourceKind.TORCH:
            return f"{self.addresses.torch_index_url}/{source.location}"
        if source.name == SourceKind.CONDA_FORGE:
            return f"{conda_url(self.addresses)}/{source.location}"
        if source.name == SourceKind.MAKERS:
            return at_this_site(source.location, self.addresses, self.http)
        if is_url(source.location):
            return self.http.address(source.location)
        return absolute(source.location, self.folder).as_uri()

    def links(self, source: Source, project: str, *, keep: bool = True) -> list[Link]:
        """The project's files in one source. Each page is read only once, if it is to `keep` it."""
        if not source.is_one_page:
            return self._page(source, _project_page(self.address(source), project), keep=keep)
        name_and_version = re.compile(re.escape(project).replace(r"\-", "[-_.]+") + r"-\d", re.IGNORECASE)
        return [link for link in self._page(source, self.address(source)) if name_and_version.match(link.filename)]

    def candidates(self, project: str, *, default_index: bool = True) -> list[Link]:
        """The files that a project may come from."""
        if project in self.pinned:
            return [link for link in self.pinned[project] if default_index or link.source != PYPI]
        searched = [source for source in self._searched(project) if default_index or source != PYPI]
        return [link for source in searched for link in self.links(source, project)]

    def _searched(self, project: str) -> list[Source]:
        """The first of the profile's indexes that has a project is its only one, so PyPI cannot hijack a private name.

        Only if that is an extra index are the others searched too, as pip does.
        """
        reserved = [source for source, rule in self._rules.items() if _matches(project, rule.only_here)]
        if reserved:
            return [*self.find_links, *reserved]
        barred = [source for source, rule in self._rules.items() if _matches(project, rule.never_here)]
        first = next((index for index in self.indexes if index not in barred and self.links(index, project)), None)
        if first is None and self._is_in_a_flat_index(project):
            indexes = []
        elif first is None:
            indexes = [*self.site_extras, PYPI, *self.late_indexes]
        elif first not in self.extra_indexes:
            indexes = [first]
        elif self.prefers_find_links:
            indexes = [*self.extra_indexes, *self.late_indexes]
        else:
            indexes = [*self.extra_indexes, *self.site_extras, PYPI, *self.late_indexes]
        return [*self.find_links, *(index for index in indexes if index not in barred)]

    def is_confined(self, project: str) -> bool:
        """Whether a lock or a rule of the profile's `project` says where this one comes from."""
        has_rule = any(_matches(project, (*rule.only_here, *rule.never_here)) for rule in self._rules.values())
        return has_rule or project in self.pinned or self._is_in_a_flat_index(project)

    def _is_in_a_flat_index(self, project: str) -> bool:
        return any(self.links(source, project) for source in self._flat)

    def own_and_public(self, project: str) -> tuple[list[Link], list[Link]]:
        """The indexes' candidates: those of some other package of that name, and those of the default index's."""
        candidates = self.candidates(project, default_index=not self.prefers_find_links)
        links = [link for link in candidates if link.source not in self.find_links]
        sources = {link.source for link in links}
        if len(sources) < 2 or project in self.pinned:
            return links, []
        public = {source for source in sources if self._is_public(source, project)}
        return [link for link in links if link.source not in public], [link for link in links if link.source in public]

    def own_files(self, project: str) -> list[Link]:
        """The candidates in the named sources, but for those that only mirror the default index."""
        links = self.candidates(project, default_index=False)
        is_alone = self.prefers_find_links  # then the default index is not even asked
        return [link for link in links if is_alone or not self._is_public(link.source, project)]

    def _has_the_public_package(self, source: Source, project: str) -> bool:
        return source == PYPI or share_a_file(self.links(source, project), self.links(PYPI, project), self.store)

    def offered(self, project: str) -> list[Link]:
        """The candidates among which the newest release wins. The rest count only if none of these fits."""
        if project in self.pinned:
            return self.pinned[project]
        own, public = self.own_and_public(project)
        beside = [link for source in self.find_links for link in self.links(source, project)]
        for links in (own, public):
            if early := [link for link in links if link.source not in self.late_indexes]:
                return [*beside, *early]
        return [*beside, *own, *public]

    def source_to_lock(self, link: Link, project: str, sha256: str) -> Source:
        """The link's source; or the default index, which every site has, if a site's extra source only holds a copy."""
        if link.source.site_url and not self.prefers_find_links:
            for public in self.links(PYPI, project):
                if public.filename == link.filename and public.sha256 == sha256:
                    return PYPI
        return link.source

    def url_of(self, package: Package) -> str:
        """Where this site downloads a locked file."""
        source = Source(package.source, package.location)
        if source.name == SourceKind.CONDA_FORGE:
            return f"{self.address(source)}/{package.filename}"
        if source.name in (SourceKind.URL, SourceKind.PATH):
            return self.address(source).partition("#")[0]
        for place in self._places_to_look(source, package.name):
            for link in self.links(place, package.name, keep=False):  # a build needs each page once
                if link.filename == package.filename:
                    return link.url
        if source.name == SourceKind.SITE:
            raise missing_extra_source(package)
        raise EnvbuildError(
            f"{package.filename} is locked, but {self.address(source)} does not list it",
            f"use a mirror that has it, or run `envbuild lock --upgrade {package.name}`",
        )

    def file_of(self, package: Package) -> Path:
        """The package's file in the store. Its source is asked only if the store lacks it."""
        if not self.store.has(package.sha256):
            self.store.download(self.url_of(package), package.sha256)
        return self.store.path(package.sha256)

    def _places_to_look(self, locked: Source, project: str) -> list[Source]:
        """The sources that may have a locked file. A copy in another one will do, since the hash is locked."""
        if locked.name == SourceKind.SITE:
            return [*self.site_extras, PYPI]
        if locked == PYPI and project not in TORCH_FAMILY:
            return [PYPI, *self.site_extras]
        return [locked]


def missing_extra_source(package: Package) -> HostError:
    """The error for a package that was locked at a site with an extra index that this site lacks."""
    return HostError(
        f"{package.filename} was locked from a site's extra index, and no index of this site lists it",
        f"set pip's extra-index-url or ENVBUILD_EXTRA_INDEX_URLS. `envbuild lock --upgrade {package.name}` takes "
        "whatever the default index has under that name",
    )


def _matches(project: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(project, pattern) for pattern in patterns)


def _site_sources(urls: tuple[str, ...], *, is_flat: bool) -> list[Source]:
    sources = []
    for url in urls:
        folder = local_path(url)
        is_missing = folder is not None and not folder.exists()  # pip passes over such a folder too
        if not is_missing and not is_torch_index(url):
            sources.append(Source(SourceKind.SITE, site_url=url, is_flat=is_flat))
    return sources


def _project_page(index: str, project: str) -> str:
    root, question_mark, query = index.partition("?")
    return f"{root.rstrip('/')}/{project}/{question_mark}{query}"
