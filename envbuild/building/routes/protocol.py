"""What a route does, what it gives, and what it works with."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from envbuild.building.compiled_wheels import CompiledWheels, TeamWheels
from envbuild.common.platform import Platform
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine
from envbuild.oci.image import Image, Layer
from envbuild.oci.layer_store import LayerStore
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.uploads import Uploads
from envbuild.profile.model import Profile
from envbuild.recipe.locked import LockedProfile
from envbuild.recipe.model import Recipe
from envbuild.settings import Settings
from envbuild.sources.base import Bases
from envbuild.sources.indexes import Sources
from envbuild.store.downloads import Store
from envbuild.validation.options import ProbeOptions
from envbuild.validation.report import Report

OnLayer = Callable[[Layer], None]


@dataclass(frozen=True)
class Order:
    """What a route will be asked for. `names` are those that the image must get on this host."""

    profile: Profile
    platform: Platform
    names: Sequence[str] = ()
    will_probe: bool = False


class LocalImage(Protocol):
    """An image on this host, wherever its route keeps it."""

    @property
    def image(self) -> Image: ...

    @property
    def name(self) -> str:
        """What to call it by."""

    @property
    def lasting_name(self) -> str:
        """A name that leads to it even if it is given none."""

    @property
    def size(self) -> int:
        """The bytes that it takes on this host."""

    @property
    def diff_ids(self) -> Sequence[str]:
        """Its layers, from the bottom up."""

    @property
    def host(self) -> str:
        """What would run its probe, in words that change when that does."""

    def called(self, name: str) -> "LocalImage":
        """The same image, to be called by another name."""

    def probe(self, options: ProbeOptions) -> Report:
        """Run the probe in it."""

    def give_names(self, names: Sequence[str]) -> None:
        """Let its own names, and these, lead to it."""

    def is_built_here(self) -> bool:
        """Whether envbuild built it on this host. An image that is built FROM one of ours has our labels too."""

    def upload(self, reference: Reference, uploads: Uploads) -> str:
        """Put it under that tag, and return its digest there. `uploads` may have sent some layers already."""

    def note_push(self, destination: Reference) -> None:
        """Remember that this repository has it."""

    def places(self) -> tuple[str, ...]:
        """Each REPOSITORY@DIGEST under which it is published, or would be."""

    def read_file(self, path: str) -> bytes | None:
        """One of envbuild's own files in it, from where that is read fastest. None if there is none."""

    def to_read(self) -> Image:
        """The same image, from where all its layers are read fastest."""


class Route(Protocol):
    """One way to make images. An image's layers can be read only until the `with` block that gave it ends."""

    # Whether one lock always gives one digest. Such an image can be made whenever a command needs it.
    has_one_digest: bool

    def require_host(self, platform: Platform) -> None:
        """Raise a HostError unless this host can take the route."""

    def accept(self, order: Order) -> None:
        """Raise if the route cannot fill the order. This is asked before any long work."""

    def find(self, locked: LockedProfile, *, before_edits: bool = False) -> AbstractContextManager[LocalImage | None]:
        """Today's image, if it was built. With `before_edits`, one with older editable code will do.

        Raises a HostError if the place where the route keeps its images cannot be reached.
        """

    def build(
        self, locked: LockedProfile, *, offline: bool = False, on_layer: OnLayer | None = None
    ) -> AbstractContextManager[LocalImage]:
        """Make what is missing of the image. `on_layer` hears of each blob that a push needs, once it is ready."""

    def build_anew(self, locked: LockedProfile, layers: LayerStore) -> AbstractContextManager[Image]:
        """Make the image with nothing of an earlier build. `layers` is an empty store."""


class Resources(Protocol):
    """The parts of a command's context that routes use."""

    settings: Settings
    progress: Progress

    @property
    def cache_dir(self) -> Path: ...

    @property
    def engine(self) -> Engine: ...

    @property
    def store(self) -> Store: ...

    @property
    def layers(self) -> LayerStore: ...

    @property
    def bases(self) -> Bases: ...

    @property
    def team_wheels(self) -> TeamWheels | None: ...

    def sources(self, profile: Profile) -> Sources: ...

    def repository(self, reference: Reference) -> Repository: ...


def compiled_wheels(resources: Resources, recipe: Recipe, *, offline: bool) -> CompiledWheels:
    return CompiledWheels(
        recipe, resources.store, resources.team_wheels if recipe.extensions else None, offline=offline
    )
