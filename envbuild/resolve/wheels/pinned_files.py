"""Finds the very files that a pin of the project's lock names, and the sources that have its package."""

from dataclasses import replace

from packaging.version import Version

from envbuild.common.errors import InputError
from envbuild.common.files import hash_of_stream
from envbuild.common.urls import is_pypi, is_torch_index, redact
from envbuild.lock.model import SourceKind
from envbuild.project.locks import LockedFile, LockedPin
from envbuild.project.requirements.model import portable
from envbuild.resolve.wheels.selection import WheelPlatform, by_version
from envbuild.sources.indexes import PYPI, Sources
from envbuild.sources.links import Link, Source
from envbuild.store.downloads import local_path


def usable_files(pin: LockedPin, platform: WheelPlatform) -> list[LockedFile]:
    """The files of which the image should hold one, the best first. None if the pin's wheels are for other systems."""
    if not any(file.name.endswith(".whl") for file in pin.files):
        return list(pin.files)
    fitting = [file for file in pin.files if platform.installs(file.name)]
    return sorted(fitting, key=lambda file: platform.rank(file.name) or 0)


class PinnedFiles:
    """A source has the pin's package if it lists one of the pin's files, or if the pin names it."""

    def __init__(self, pin: LockedPin, platform: WheelPlatform, sources: Sources, place: str) -> None:
        self.pin = pin
        self.sources = sources
        self.place = place
        self.by_name = {file.name: file for file in pin.files}
        self.wanted = usable_files(pin, platform)
        self.usual = [*sources.find_links, *sources.indexes, *sources.site_extras, PYPI, *sources.late_indexes]
        self.own = self._own_source()

    def links(self) -> list[Link]:
        """All that the package may come from. Empty if no source lists it."""
        homes = [source for source in self.usual if any(map(self._is_locked, self._listed(source)))]
        own = self.own
        # The lock's index may be a laptop's mirror, which is out of reach here. So it is asked last.
        if own and own not in homes and not self._has_wanted(homes):
            homes.append(own)
        listed = [link for source in homes for link in self._listed(source)]
        if self.wanted and any(file.hashes for file in self.wanted) and not self._has_wanted(homes):
            self._refuse_other_content(listed)
            return []
        release = by_version(listed, self.pin.name).get(Version(self.pin.version), [])
        others = {link for link in release if not self._may_stand_for_the_pin(link)}
        return [link for link in listed if link not in others]

    def by_url(self) -> LockedFile | None:
        """The file to take if no source lists it. One of PyPI's is not taken behind the back of the site's mirror."""
        return next((file for file in self.wanted if file.location and file.hashes and self.own != PYPI), None)

    def other_releases(self, sources: list[Source]) -> list[Link]:
        releases = by_version([link for source in sources for link in self._listed(source)], self.pin.name)
        return [link for version, links in releases.items() if version != Version(self.pin.version) for link in links]

    def missing(self) -> InputError:
        pin = self.pin
        where = f", nor does {redact(pin.index)}" if pin.index else ""
        return InputError(
            f"no source of the profile has the files that are locked for {pin.name} {pin.version}{where}",
            "add the index that has them under `indexes`; or make that lock anew"
            + ("; or name another version under `overrides`" if self.own else ""),
            self.place,
        )

    def _listed(self, source: Source) -> list[Link]:
        return self.sources.links(source, self.pin.name)

    def _has_wanted(self, homes: list[Source]) -> bool:
        names = {file.name for file in self.wanted}
        locked = [link for source in homes for link in self._listed(source) if self._is_locked(link)]
        return any(link.filename in names or not names for link in locked)

    def _may_stand_for_the_pin(self, link: Link) -> bool:
        file = self.by_name.get(link.filename)
        if file is None:
            return not self.wanted
        return not file.hashes or self._is_locked(link) or (not link.sha256 and not self.wanted)

    def _is_locked(self, link: Link) -> bool:
        """A file whose hash is not listed is downloaded, but only if the image could hold it."""
        file = self.by_name.get(link.filename)
        if file is None or not file.hashes:
            return False
        if link.sha256 and file.sha256:
            return link.sha256 == file.sha256
        could_be_held = file in self.wanted or not (self.wanted or link.is_wheel)
        return could_be_held and self._has_its_hash(link, file)

    def _has_its_hash(self, link: Link, file: LockedFile) -> bool:
        store = self.sources.store
        algorithm, digest = ("sha256", file.sha256) if file.sha256 else file.hashes[0]
        path = local_path(link.url) or store.path(store.download(link.url, link.sha256))
        with path.open("rb") as stream:
            return hash_of_stream(stream, algorithm) == digest

    def _own_source(self) -> Source | None:
        """The index that the pin names."""
        index = self.pin.index
        if not index:
            return None
        if is_torch_index(index):
            # It holds copies of many of PyPI's files, and gives no hashes for some.
            unhashed = {file.name for file in self.wanted if not file.hashes}
            if any(link.filename in unhashed for link in self._listed(PYPI)):
                return PYPI
            return Source(SourceKind.TORCH, index.rstrip("/").rpartition("/whl/")[2])
        if is_pypi(index):
            return PYPI
        for source in self.usual:
            if redact(self.sources.address(source)).rstrip("/") == redact(index).rstrip("/"):
                return source
        self.sources.http.know(index)
        folder = local_path(index)
        source = Source(SourceKind.INDEX, portable(str(folder or index), self.sources.folder))
        if folder and not (folder / self.pin.name).is_dir():
            return replace(source, name=SourceKind.FIND_LINKS)
        return source

    def _refuse_other_content(self, listed: list[Link]) -> None:
        names = {file.name for file in self.wanted}
        for link in listed:
            if link.filename in names:
                raise InputError(
                    f"{redact(link.url)} has another hash than is locked for it",
                    "find out why it changed; if you trust it, make that lock anew",
                    self.place,
                )
