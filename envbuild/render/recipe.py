"""Everything that goes into one image, and the hashes that name it and its shared stages."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from envbuild import layout
from envbuild.archives import walk
from envbuild.files import absolute, sha256_of_text
from envbuild.lock.model import Lock, Package, SourceBuild
from envbuild.plan.model import Plan
from envbuild.probe.architectures import serving
from envbuild.profile.model import image_name
from envbuild.render import metadata
from envbuild.render.dockerfile import render_dockerfile
from envbuild.render.entries import Entry, Local, LocalProject, Stored, Text, Tool
from envbuild.render.layers import Layer, plan_layers
from envbuild.settings import SETTINGS_FILE, Settings

COMPILER = ["gcc", "g++", "libc6-dev"]
CONTEXT_MARK = ".envbuild-context"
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
        self.plan, self.lock, self.settings = plan, lock, settings
        self.layers = plan_layers(lock)
        self.layers["packages"] += [Layer("/built", stage=f"build-{build.package.name}") for build in lock.builds]
        self._hashes: dict[str, str] = {}

    def context(self, target: str, bases: Mapping[str, str], prebuilt: Mapping[str, str], buildkit: bool) -> Context:
        """`bases` names `base` and `devel_base` for FROM. `prebuilt` names the stages that exist as images."""
        labels = {layout.LABEL_INPUT_HASH: self.hash("image")} if target == "image" else {}
        return self._context(target, bases, prebuilt, buildkit, labels)

    def hash(self, target: str) -> str:
        """Of every input, and of nothing that differs between sites or builders."""
        if target not in self._hashes:
            devel = self.lock.devel_base
            digests = {"base": self.lock.base.digest, "devel_base": devel.digest if devel else ""}
            context = self._context(target, digests, {}, True, {})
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
        profile = self.plan.profile
        return f"{profile.image or f'envbuild/{image_name(profile.name)}'}:{metadata.readable_tag(self.lock)}"

    def _context(
        self, target: str, bases: Mapping[str, str], prebuilt: Mapping[str, str], buildkit: bool, labels: dict[str, str]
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
            "layers": self.layers,
            "builds": [self._source_stage(build) for build in self.lock.builds],
            "env": metadata.environment(self.plan, self.lock),
            "copies": [(f"files/{index}", _destination(*pair)) for index, pair in enumerate(profile.copy)],
            "steps": profile.run,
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
            local = absolute(package.location, profile.folder)
            entries[f"{folder}/{package.filename}"] = (
                Stored(package) if package.sha256 else LocalProject(local, self._not_content(local))
            )
        for index, (source, _) in enumerate(profile.copy):
            entries[f"files/{index}"] = Local(source, follow=True)
            for path in walk(source, leave_out=self._not_content(source)) if source.is_dir() else ():
                entries[f"files/{index}/{path.relative_to(source).as_posix()}"] = Local(path)
        return entries

    def _not_content(self, folder: Path) -> frozenset[Path]:
        """envbuild's own files, when they lie in a folder that goes in: they change, or may hold credentials."""
        profile = self.plan.profile
        contexts = [mark.parent for mark in folder.glob(f"*/{CONTEXT_MARK}")]
        settings = [place / SETTINGS_FILE for place in (folder, profile.folder, Path.cwd())]
        return frozenset([self.settings.cache_dir, profile.path, profile.lock_path, *contexts, *settings])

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
            "env": env | {name: value for name, value in self.plan.profile.env.items() if name != "PATH"},
            "command": command,
        }

    def _extension_architectures(self) -> list[str]:
        """For each target, the architecture that torch itself serves it with: its nvcc is sure to know that one."""
        own, chosen = self.lock.architectures, set()
        for gpu in self.plan.targets:
            kernels = serving(own, gpu.capability, self.lock.cuda)
            chosen.add(kernels.architecture + "+PTX" * kernels.compiled_by_driver if kernels else gpu.capability)
        return sorted(chosen) or list(own)


def _destination(source: Path, destination: str) -> str:
    """A file is numbered in the context, so a destination folder needs its real name."""
    return destination + source.name if destination.endswith("/") and not source.is_dir() else destination
