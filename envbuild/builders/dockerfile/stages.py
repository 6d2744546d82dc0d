"""From a recipe to an image in the engine, building only the stages that are not there yet."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

from requests.utils import get_netrc_auth

from envbuild.builders.dockerfile.backend import BuildRequest, build_image, uses_buildkit
from envbuild.common.errors import HostError, InputError
from envbuild.common.masking import remember
from envbuild.common.progress import Progress
from envbuild.common.urls import host_of, login_of, redact, without_login
from envbuild.engine.client import Engine, Image
from envbuild.recipe.model import Context, Recipe
from envbuild.resolver.base import base_image
from envbuild.resolver.local_projects import require_current_projects
from envbuild.sources.fetch import fetch, fetching
from envbuild.sources.indexes import Sources
from envbuild.store.downloads import require_space
from envbuild.store.net import certificates
from envbuild.store.workspace import exclusive, scratch_folder

_DOWNLOADS = re.compile(
    r"\b(curl|wget|git (clone|fetch)|(apt|apt-get|conda|mamba|npm) .*\b(install|update))\b"
    r"|\bpip3? (install|download)\b(?!.*--no-index)"
)
_STAGE_NAMES = {
    "foundation": "the base",
    "devel": "the devel base",
    "stack": "the stack (Python and torch)",
    "image": "the image",
}
# The engine holds the wheels as a context, and then their contents, which are about twice as large.
_ENGINE_BYTES_PER_WHEEL_BYTE = 3


class Assembler:
    def __init__(self, recipe: Recipe, engine: Engine, progress: Progress, offline: bool = False) -> None:
        self.recipe, self.engine, self.progress, self.offline = recipe, engine, progress, offline
        self.settings = engine.settings
        self.sources = Sources(recipe.plan.profile, self.settings, progress)

    def existing(self, target: str) -> Image | None:
        return self.engine.image(self.recipe.stage_tag(target))

    def assemble(self, target: str = "image") -> Image:
        if image := self.existing(target):
            self.progress.step(f"{_STAGE_NAMES[target]} is up to date")
            return image
        if self.offline:
            self._refuse_what_needs_a_network()
        self._apt_login()
        if target == "image" and not self.offline:
            require_current_projects(self.recipe.plan, self.recipe.lock, self.sources)
        self._require_space(self._context(target, self._prebuilt(), bases={}))
        with self._frozen() if target == "image" else nullcontext():
            return self._assemble(target)

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        """From here on, the recipe and its hash are those of the user's files as they are now."""
        with scratch_folder(self.settings.cache_dir) as folder:
            self.recipe = self.recipe.snapshot(folder)
            self.recipe.hash("image")  # while the copies exist
            yield

    def _assemble(self, target: str) -> Image:
        # The stack is an image of its own, so that later builds need not even send its 3 GB of wheels.
        if target == "image" and not self.existing("stack"):
            with fetching(self._context("image", {}, bases={}).packages, self.sources, self.offline):
                self._ensure("foundation")
            self._ensure("stack")
        self._ensure(target)
        return self._found(self.recipe.stage_tag(target))

    def _ensure(self, stage: str) -> None:
        with exclusive(self.settings.cache_dir, self.recipe.hash(stage), self.progress):
            if not self.existing(stage):
                self._build(stage, self.recipe.stage_tag(stage), self._prebuilt())

    def from_scratch(self, tag: str) -> Image:
        """With no layer and no stage of an earlier build."""
        with self._frozen():
            self._build("image", tag, {}, no_cache=True)
        return self._found(tag)

    def _found(self, tag: str) -> Image:
        image = self.engine.image(tag)
        if image is None:
            raise HostError(f"the build ended, but the engine has no {tag}", "run `envbuild doctor`")
        return image

    def _prebuilt(self) -> dict[str, str]:
        stages = ["foundation", "stack", *(["devel"] if self.recipe.lock.devel_base else [])]
        return {stage: self.recipe.stage_tag(stage) for stage in stages if self.existing(stage)}

    def _context(self, target: str, prebuilt: dict[str, str], bases: dict[str, str]) -> Context:
        return self.recipe.context(target, bases, prebuilt, uses_buildkit(self.engine))

    def _build(self, target: str, tag: str, prebuilt: dict[str, str], no_cache: bool = False) -> None:
        lock, bases = self.recipe.lock, {}
        if target != "devel" and not {"foundation", "stack"} & set(prebuilt):
            bases["base"] = base_image(lock.base, self.engine, self.progress, self.offline)
        if target in ("devel", "image") and lock.devel_base and "devel" not in prebuilt:
            bases["devel_base"] = base_image(lock.devel_base, self.engine, self.progress, self.offline)
        context = self._context(target, prebuilt, bases)
        fetch(context.packages, self.sources, self.offline)
        self.progress.step(f"building {_STAGE_NAMES[target]}")
        with scratch_folder(self.settings.cache_dir) as folder:
            context.write(folder, self.settings.cache_dir)
            request = BuildRequest(
                context=folder,
                tag=tag,
                network="none" if self.offline else self.settings.build_network,
                arguments=self._apt_arguments(),
                secrets=self._secrets(folder.parent),
                no_cache=no_cache,
            )
            build_image(self.engine, request, self.progress)

    def _apt_arguments(self) -> dict[str, str]:
        """The Dockerfile has the mirror's address, but not a token in its path."""
        mirror = without_login(self.settings.apt_mirror)
        if mirror == redact(mirror):
            return {}
        self.progress.warn("the token in `apt_mirror` stays in the image's history; give it as a login instead")
        return {"ENVBUILD_APT_MIRROR": mirror}

    def _apt_login(self) -> tuple[str, str] | None:
        mirror = self.settings.apt_mirror
        login = (login_of(mirror) or get_netrc_auth(mirror)) if mirror else None
        if login and not uses_buildkit(self.engine):
            raise HostError(
                "the apt mirror has a login, which only BuildKit can keep out of the image", "install `docker buildx`"
            )
        return login

    def _secrets(self, folder: Path) -> dict[str, Path]:
        secrets = {}
        if login := self._apt_login():
            mirror = self.settings.apt_mirror
            remember(login[1])
            secrets["apt_auth"] = folder / "apt_auth"
            secrets["apt_auth"].write_text(
                f"machine {urlsplit(mirror).scheme}://{host_of(mirror)} login {login[0]} password {login[1]}\n"
            )
        if (self.settings.apt_mirror or self.settings.apt_snapshot) and (bundle := certificates(self.settings)):
            secrets["ca"] = Path(bundle)
        return secrets

    def _require_space(self, context: Context) -> None:
        store, root = self.sources.store, self.engine.data_root
        missing = sum(package.size for package in context.packages if not store.path(package.sha256).exists())
        store.require_space(missing)
        if root:
            same_disk = root.stat().st_dev == self.settings.cache_dir.stat().st_dev
            needed = (
                _ENGINE_BYTES_PER_WHEEL_BYTE * sum(package.size for package in context.packages) + missing * same_disk
            )
            require_space(
                root, needed, "the build", "free some: `docker builder prune`, `envbuild cache prune --images`"
            )

    def _refuse_what_needs_a_network(self) -> None:
        plan, prebuilt = self.recipe.plan, self._prebuilt()
        problems = offline_problems(self.recipe)
        # A custom base may well have the compiler already.
        if plan.compiler and not plan.profile.base and not {"foundation", "stack"} & set(prebuilt):
            problems.append("the compiler comes from apt; `envbuild export bundle` carries a base that has it")
        if problems:
            raise InputError("this cannot be built offline:\n  " + "\n  ".join(problems), OFFLINE_REMEDY)


OFFLINE_REMEDY = (
    "put system packages in an image of your own and name it as `base`, and bring files in with `copy`; "
    "or build online, and carry the image (`docker save`, `envbuild export sif`)"
)


def offline_problems(recipe: Recipe) -> list[str]:
    """What needs a network even with a bundle."""
    profile = recipe.plan.profile
    problems = [f"{profile.place('apt')}: `apt` downloads {', '.join(profile.apt)}"] if profile.apt else []
    problems += [
        f"{profile.place('run')}: `run` downloads: {step[:80]}" for step in profile.run if _DOWNLOADS.search(step)
    ]
    if recipe.needs_source_compiler and not profile.base:
        problems.append(
            "a package is compiled from source, with a compiler from apt; `compiler: true` puts one in the bundle"
        )
    return problems
