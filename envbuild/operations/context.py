"""What one operation works with. Each part is made when it is first used, and only once.

The parts are imported then too, so that `check` and `--help` do not pay for the Docker SDK or for HTTP.
"""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild.catalog import Catalog, load_catalog
from envbuild.common.progress import SILENT, Progress
from envbuild.oci.reference import Reference
from envbuild.profile.model import Profile
from envbuild.settings import Settings, load_settings

if TYPE_CHECKING:
    from envbuild.engine.client import Engine
    from envbuild.oci.layer_store import LayerStore
    from envbuild.oci.registry import Repository
    from envbuild.oci.remote import RemoteImage
    from envbuild.operations.locked import LockedProfile
    from envbuild.publish.signing import Signer
    from envbuild.sources.base import Bases
    from envbuild.sources.indexes import Sources
    from envbuild.store.downloads import Store


class Context:
    """With no settings, it reads the site's."""

    def __init__(self, settings: Settings | None = None, progress: Progress = SILENT) -> None:
        self.settings = settings or load_settings()
        self.progress = progress
        self._repositories: dict[str, Repository] = {}
        self._signers: dict[str, Signer] = {}
        self._sources: dict[Path, Sources] = {}
        self._locked: dict[Path, LockedProfile] = {}

    @property
    def cache_dir(self) -> Path:
        return self.settings.cache_dir

    @property
    def catalog(self) -> Catalog:
        return load_catalog(self.settings.catalog_dir)

    @cached_property
    def engine(self) -> "Engine":
        from envbuild.engine.client import connect

        return connect(self.settings.network_timeout)

    @cached_property
    def store(self) -> "Store":
        from envbuild.store.downloads import Store
        from envbuild.store.net import Http

        return Store(self.cache_dir, Http(self.settings.network), self.progress)

    @cached_property
    def bases(self) -> "Bases":
        from envbuild.sources.base import Bases

        return Bases(lambda: self.engine, self.settings.network, self.catalog, self.progress, self.layers)

    @cached_property
    def layers(self) -> "LayerStore":
        from envbuild.oci.layer_store import LayerStore

        return LayerStore(self.cache_dir, self.progress)

    def repository(self, reference: Reference) -> "Repository":
        from envbuild.oci.registry import Repository

        if reference.repository not in self._repositories:
            self._repositories[reference.repository] = Repository(reference, self.settings.network)
        return self._repositories[reference.repository]

    def signer(self, key: str | None) -> "Signer | None":
        from envbuild.publish.signing import Cosign, Signer

        if key is None:
            return None
        if key not in self._signers:
            self._signers[key] = Signer(Cosign(self.settings.network, self.settings.rekor_url), key)
        return self._signers[key]

    def remote_image(self, reference: Reference) -> "RemoteImage":
        """The image in its registry, which must have it."""
        from envbuild.oci.remote import RemoteImage

        repository = self.repository(reference)
        return RemoteImage(repository, repository.existing(reference.version))

    def sources(self, profile: Profile) -> "Sources":
        from envbuild.sources.indexes import Sources

        if profile.lock_path not in self._sources:
            self._sources[profile.lock_path] = Sources(profile, self.settings.indexes, self.store)
        return self._sources[profile.lock_path]

    def locked(self, profile: Profile) -> "LockedProfile":
        """The profile with its lock, which must be up to date, and its recipe."""
        from envbuild.operations.locked import read_locked

        if profile.lock_path not in self._locked:
            self._locked[profile.lock_path] = read_locked(self, profile)
        return self._locked[profile.lock_path]
