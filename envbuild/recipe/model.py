"""Everything that goes into one image, and the hashes that name it and its shared stages."""

import copy
import json
import posixpath
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from envbuild.builders.dockerfile.quoting import render_dockerfile
from envbuild.common import layout, limits
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, sha256_of_text
from envbuild.common.local_files import Local
from envbuild.common.urls import redact
from envbuild.lock.model import Lock, Package, SourceBuild
from envbuild.plan.model import Plan
from envbuild.probe.architectures import kernels_for
from envbuild.profile.folders.listing import Listing, Purpose, list_folder, named_file
from envbuild.recipe.entries import Entry, LocalProject, Stored, Text, Tool
from envbuild.recipe.layers import Layer, plan_layers
from envbuild.render import metadata
from envbuild.settings import Settings

COMPILER = ["gcc", "g++", "libc6-dev"]
# Each `copy` entry and each `run` step is a layer, up to this many of each. The rest share one.
_OWN_LAYERS = 20
_OTHER_LAYERS = 12  # the compiler, Python, apt, those shared ones, and envbuild's own files
_PAYLOAD = Path(__file__).parent.parent / "payload"
_INSTALLER_SCRIPTS = ("install.py", "compile_shard.py", "install-python.sh", "envbuild_user.py", "envbuild_seed.py")


@dataclass(frozen=True)
class Context:
    dockerfile: str
    entries: Mapping[str, Entry]

    @property
    def packages(self) -> list[Package]:
        return [entry.package for entry in self.entries.values() if isinstance(entry, Stored)]

    def write(self, folder: Path, cache_dir: Path) -> None:
        for name, entry in self.entries.items():
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            for parent in Path(name).parents[:-1]:
                (folder / parent).chmod(0o755)
            entry.write(target, cache_dir / "files")
        (folder / "Dockerfile").write_bytes(self.dockerfile.encode())


class Recipe:
    """A `target` is a stage that can be built alone: foundation, devel, stack, or the whole image."""

    def __init__(self, plan: Plan, lock: Lock, settings: Settings) -> None:
        self.plan, self.lock, self.settings = plan, lock.ordered(), settings
        self.layers = plan_layers(lock)
        self.layers["packages"] += [Layer("/built", stage=f"build-{build.package.name}") for build in self.lock.builds]
        self._hashes: dict[str, str] = {}
        self._listings: dict[tuple[Path, Purpose], Listing] = {}
        self._refuse_too_many_layers()

    def _refuse_too_many_layers(self) -> None:
        profile = self.plan.profile
        steps = min(len(profile.copy), _OWN_LAYERS) + min(len(profile.run), _OWN_LAYERS)
        count = sum(map(len, self.layers.values())) + steps + _OTHER_LAYERS
        if count > limits.LAYERS:
            raise InputError(
                f"the image would have {count} layers besides its base's, and an engine holds {limits.LAYERS}",
                "each package that is built from source is a layer: build wheels of some, and name those",
                profile.place("packages"),
            )

    def snapshot(self, folder: Path) -> "Recipe":
        """The same recipe over copies of the user's files, so that what it hashes is what it builds."""
        frozen = copy.copy(self)
        frozen._hashes = {}
        frozen._image_entries = {
            name: entry.snapshot(folder) if isinstance(entry, Local | LocalProject) else entry
            for name, entry in self._image_entries.items()
        }
        return frozen

    def listings(self) -> list[Listing]:
        """The user's folders that go in."""
        folders = [(source, Purpose.COPY) for source, _ in self.plan.profile.copy if source.is_dir()]
        folders += [(self._folder_of(build), Purpose.PACKAGE) for build in self.lock.builds if not build.package.sha256]
        return [self._listing(folder, purpose) for folder, purpose in dict.fromkeys(folders)]

    def _folder_of(self, build: SourceBuild) -> Path:
        return absolute(build.package.location, self.plan.profile.folder)

    def _listing(self, folder: Path, purpose: Purpose) -> Listing:
        if (folder, purpose) not in self._listings:
            self._listings[folder, purpose] = list_folder(folder, purpose, self.plan.profile, self.settings.cache_dir)
        return self._listings[folder, purpose]

    def context(self, target: str, bases: Mapping[str, str], prebuilt: Mapping[str, str], buildkit: bool) -> Context:
        """`bases` names `base` and `devel_base` for FROM. `prebuilt` names the stages that exist as images."""
        labels = {layout.LABEL_INPUT_HASH: self.hash("image")} if target == "image" else {}
        return self._context(target, bases, prebuilt, buildkit, labels, redact(self.settings.apt_mirror))

    def hash(self, target: str) -> str:
        """Of every input, and of nothing that differs between sites or builders."""
        if target not in self._hashes:
            devel = self.lock.devel_base
            digests = {"base": self.lock.base.digest, "devel_base": devel.digest if devel else ""}
            context = self._context(target, digests, {}, buildkit=True, labels={}, apt_mirror="")
            files = {name: entry.fingerprint for name, entry in context.entries.items()}
            self._hashes[target] = sha256_of_text(
                json.dumps([context.dockerfile, files, self.settings.apt_snapshot], sort_keys=True)
            )
        return self._hashes[target]

    def stage_tag(self, target: str) -> str:
        # `localhost/` keeps a missing one from being looked for on Docker Hub.
        return f"localhost/envbuild/{target}:{self.hash(target)[:24]}"

    @property
    def tag(self) -> str:
        return metadata.local_name(self.plan)

    def _context(
        self,
        target: str,
        bases: Mapping[str, str],
        prebuilt: Mapping[str, str],
        buildkit: bool,
        labels: dict[str, str],
        apt_mirror: str,
    ) -> Context:
        profile = self.plan.profile
        whole = target == "image"
        values = {
            "target": target,
            "buildkit": buildkit,
            "prebuilt": {stage: prebuilt.get(stage, "") for stage in ("foundation", "stack", "devel")},
            "base": bases.get("base", ""),
            "devel_base": (prebuilt.get("devel") or bases.get("devel_base", "")) if self.lock.devel_base else "",
            "nvidia_apt": profile.nvidia_apt,
            "compiler": COMPILER * self.plan.compiler,
            "source_compiler": COMPILER * self.needs_source_compiler,
            "devel_compiler": COMPILER,
            "apt_packages": sorted(profile.apt),
            "apt_mirror": apt_mirror,
            "apt_snapshot": self.settings.apt_snapshot,
            "layers": self.layers,
            "builds": [self._source_stage(build) for build in self.lock.builds],
            "env": metadata.environment(self.plan, self.lock),
            "copies": [
                (_copy_name(index), _destination(*pair)) for index, pair in enumerate(profile.copy[:_OWN_LAYERS])
            ],
            "more_copies": len(profile.copy) > _OWN_LAYERS,
            "steps": profile.run[:_OWN_LAYERS],
            "more_steps": len(profile.run) > _OWN_LAYERS,
            "visible_devices": profile.env.get(metadata.VISIBLE_DEVICES, "all"),
            "labels": metadata.labels(self.plan, self.lock) | labels,
        }
        entries: dict[str, Entry] = {"apt-install": Text((_PAYLOAD / "apt-install.sh").read_bytes(), 0o755)}
        if whole or target == "stack":
            entries |= {f"installer/{name}": Text((_PAYLOAD / name).read_bytes()) for name in _INSTALLER_SCRIPTS}
            entries |= {f"installer/{tool.name}": Tool(tool) for tool in self.lock.installers}
            if "stack" not in prebuilt:
                entries |= {f"python/{package.filename}": Stored(package) for package in self.lock.interpreter}
                entries |= self._wheels("stack")
        return Context(render_dockerfile(values), entries | (self._image_entries if whole else {}))

    @property
    def needs_source_compiler(self) -> bool:
        return not self.plan.compiler and any(build.compiles and not build.extension for build in self.lock.builds)

    def _wheels(self, stage: str) -> dict[str, Entry]:
        return {
            f"{layer.folder}/{wheel.filename}": Stored(wheel) for layer in self.layers[stage] for wheel in layer.wheels
        }

    @cached_property
    def _image_entries(self) -> dict[str, Entry]:
        profile = self.plan.profile
        entries = self._wheels("essentials") | self._wheels("packages") | metadata.metadata_files(self.plan, self.lock)
        for build in self.lock.builds:
            package, folder = build.package, f"sources/{build.package.name}"
            entries |= {f"{folder}/{tool.filename}": Stored(tool) for tool in build.build_requires}
            if package.sha256:
                entries[f"{folder}/{package.filename}"] = Stored(package)
            else:
                listing = self._listing(self._folder_of(build), Purpose.PACKAGE)
                entries[f"{folder}/{package.filename}"] = LocalProject(listing.files)
        for index, (source, _) in enumerate(profile.copy):
            entries[_copy_name(index)] = named_file(source)
            if source.is_dir():
                for name, local in self._listing(source, Purpose.COPY).files.items():
                    entries[f"{_copy_name(index)}/{name}"] = local
        if len(profile.copy) > _OWN_LAYERS:
            entries["more-files/script"] = Text(_copy_script(profile.copy).encode())
        if steps := profile.run[_OWN_LAYERS:]:
            entries["more-steps/script"] = Text("".join(f"/bin/bash -ec {shlex.quote(s)}\n" for s in steps).encode())
        return entries

    def _source_stage(self, build: SourceBuild) -> dict[str, Any]:
        # An archive has no .git for setuptools-scm to read.
        env = {"SETUPTOOLS_SCM_PRETEND_VERSION": build.package.version}
        if build.extension:  # no GPU is visible during a build, so nothing can be detected
            env |= {"FORCE_CUDA": "1", "TORCH_CUDA_ARCH_LIST": ";".join(self._extension_architectures())}
        command = [f"{layout.ENV_BIN}/python", "-B", "/mnt/installer/install.py", "build", "/mnt/source"]
        command += ["--extension"] * build.extension + [f"--subdirectory={build.subdirectory}"] * bool(
            build.subdirectory
        )
        return {
            "name": f"build-{build.package.name}",
            "stage": "devel" if build.extension else "builder",
            "folder": f"sources/{build.package.name}",
            "env": env
            | {
                name: value
                for name, value in self.plan.profile.env.items()
                if name not in ("PATH", metadata.VISIBLE_DEVICES)
            },
            "command": command,
        }

    def _extension_architectures(self) -> list[str]:
        """For each target, the architecture that torch itself serves it with: its nvcc is sure to know that one."""
        own, chosen = self.lock.architectures, set()
        for gpu in self.plan.targets:
            kernels = kernels_for(own, gpu.capability, self.lock.cuda)
            chosen.add(kernels.architecture + "+PTX" * kernels.compiled_by_driver if kernels else gpu.capability)
        return sorted(chosen) or list(own)


def _copy_name(index: int) -> str:
    return f"files/{index}" if index < _OWN_LAYERS else f"more-files/{index}"


def _copy_script(copies: tuple[tuple[Path, str], ...]) -> str:
    """Does what COPY would for the entries that have no layer of their own."""
    lines = ["umask 022"]
    for index, (source, typed) in list(enumerate(copies))[_OWN_LAYERS:]:
        destination = _destination(source, typed)
        folder, contents = (destination, "/.") if source.is_dir() else (posixpath.dirname(destination), "")
        lines.append(f"mkdir -p {shlex.quote(folder)}")
        lines.append(f"cp -RP --remove-destination /mnt/{_copy_name(index)}{contents} {shlex.quote(destination)}")
    return "\n".join(lines) + "\n"


def _destination(source: Path, destination: str) -> str:
    """A file is numbered in the context, so a destination folder needs its real name."""
    return destination + source.name if destination.endswith("/") and not source.is_dir() else destination
