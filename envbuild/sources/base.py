"""Gets a locked base image: into the engine, or from its registry."""

from collections.abc import Callable
from dataclasses import dataclass

from envbuild.catalog import Catalog
from envbuild.catalog.model import plain_flavor
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.platform import Platform
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine
from envbuild.engine.images import find_image
from envbuild.engine.transfers import ImageMissing, pull
from envbuild.lock.model import LockedBase
from envbuild.oci.assembled import AssembledImage, base_image
from envbuild.oci.layer_store import LayerStore
from envbuild.oci.reference import Reference
from envbuild.settings.parts import Network

_SUGGESTIONS = 3


def pinned_name(base: LockedBase, registry_mirror: str) -> str:
    """The name that a Dockerfile's FROM gives it at this site."""
    if not base.portable:
        return base.name
    reference = Reference.parse(base.name)
    return str(Reference(reference.repository, reference.tag, base.digest).through(registry_mirror))


@dataclass(frozen=True)
class Bases:
    """Where base images come from. `engine` connects when it is first called, since locking seldom needs one."""

    engine: Callable[[], Engine]
    network: Network
    catalog: Catalog
    progress: Progress
    layers: LayerStore

    def in_registry(self, base: LockedBase) -> AssembledImage:
        """The locked image, as its registry has it. No layer is read until it is opened."""
        reference = Reference.parse(base.name)
        try:
            return base_image(
                reference.through(self.network.registry_mirror).at(base.digest), self.layers, self.network
            )
        except InputError as error:
            raise self._gone(base) from error

    def _gone(self, base: LockedBase) -> EnvbuildError:
        message = gone_message(f"{base.name} with the locked digest {base.digest[:19]}")
        return EnvbuildError(message, self.fix_for_gone(Reference.parse(base.name)))

    def ensure(self, base: LockedBase, platform: Platform, *, offline: bool = False) -> str:
        """Make sure that the engine has exactly the locked image. Return a name for FROM."""
        if base.portable:
            self._pull(base, platform, offline=offline)
        else:
            found = find_image(self.engine(), base.name)
            if not found or found.id != base.digest:
                raise InputError(
                    f"the lock is for {base.name} with ID {base.digest[7:19]}, which this engine does not have",
                    "load that image, or run `envbuild lock --upgrade base`",
                )
        return pinned_name(base, self.network.registry_mirror)

    def _pull(self, base: LockedBase, platform: Platform, *, offline: bool) -> None:
        reference = Reference.parse(base.name)
        wanted = reference.through(self.network.registry_mirror).at(base.digest)
        if find_image(self.engine(), str(wanted)):
            return
        if offline:
            fix = "build from a bundle (`envbuild export bundle`), or go online"
            raise HostError(f"the engine lacks {wanted}", fix)
        try:
            pull(self.engine(), wanted, platform, self.progress)
        except ImageMissing as error:
            raise self._gone(base) from error

    def fix_for_gone(self, reference: Reference) -> str:
        fix = (
            "set `base` to an image that you keep, or mirror it (ENVBUILD_REGISTRY_MIRROR); "
            "then run `envbuild lock --upgrade`"
        )
        surviving = self._surviving_tags(reference)
        if not surviving:
            return fix
        return f"NVIDIA deletes old tags; the catalog lists {', '.join(surviving)}. Choose one, or {fix}"

    def _surviving_tags(self, reference: Reference) -> list[str]:
        """nvidia/cuda tags of the same flavor and major release, and best of the same minor one."""
        if not reference.is_nvidias:
            return []
        major, _, rest = reference.tag.partition(".")
        minor = f"{major}.{rest.partition('.')[0]}."
        rows = [row for row in self.catalog.bases if row.status == "listed" and row.cuda.startswith(f"{major}.")]
        rows.sort(key=lambda row: row.cuda.startswith(minor))
        # A tag is CUDA-FLAVOR-SYSTEM, and a flavor may hold a hyphen.
        flavor = plain_flavor(reference.tag.partition("-")[2].rpartition("-")[0])
        tags = [row.tag(flavor) for row in rows]
        return [tag for tag in tags if tag and tag != f"nvidia/cuda:{reference.tag}"][-_SUGGESTIONS:]


def gone_message(base: str) -> str:
    return f"the base {base} is gone from its registry, or was never there"
