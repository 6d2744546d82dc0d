"""From a profile and its lock to a recipe."""

from collections.abc import Mapping
from pathlib import Path

from envbuild.common import layout
from envbuild.common.files import absolute
from envbuild.common.shipped import PAYLOAD
from envbuild.common.versions import major_minor
from envbuild.lock.model import Lock, SourceBuild
from envbuild.oci.platform import LINUX_AMD64
from envbuild.plan.model import Plan
from envbuild.probe.architectures import kernels_for
from envbuild.profile.folders.listing import Listing, Purpose, list_folder, named_file
from envbuild.profile.model import Profile
from envbuild.recipe import metadata
from envbuild.recipe.entries import LocalFolder, Text
from envbuild.recipe.labels import labels_for
from envbuild.recipe.layers import group_wheels
from envbuild.recipe.model import Recipe
from envbuild.recipe.steps import (
    COMPILER,
    Apt,
    BuildWheel,
    Copy,
    Foundation,
    ImageConfig,
    Installer,
    RegisterLibraries,
    Run,
)

Listings = Mapping[tuple[Path, Purpose], Listing]

_VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_INSTALLER_SCRIPTS = ("install.py", "compile_shard.py", "install-python.sh", "envbuild_user.py", "envbuild_seed.py")
# Where NVIDIA's wheels keep their libraries, by how the wheels' names begin.
_LIBRARY_FOLDERS = {
    "nvidia-": "nvidia/*/lib",
    "nvidia-cusparselt": "cusparselt/lib",
    "cutensor": "cutensor/lib",
    "tensorrt": "tensorrt_libs",
}


def list_folders(profile: Profile, lock: Lock, cache_dir: Path) -> Listings:
    """The user's folders that go in: those under `copy`, and the local packages."""
    folders = [(source, Purpose.COPY) for source, _ in profile.copy if source.is_dir()]
    for build in lock.builds:
        if folder := _folder_of(build, profile):
            folders.append((folder, Purpose.PACKAGE))
    return {key: list_folder(key[0], key[1], profile, cache_dir) for key in dict.fromkeys(folders)}


def make_recipe(plan: Plan, lock: Lock, listings: Listings, apt_snapshot: str = "") -> Recipe:
    profile, lock = plan.profile, lock.ordered()
    wheels = group_wheels(lock)
    compiles_c = any(build.compiles and not build.extension for build in lock.builds)
    users_variables = {name: value for name, value in profile.env.items() if name != _VISIBLE_DEVICES}
    return Recipe(
        platform=LINUX_AMD64,
        apt=Apt(Text((PAYLOAD / "apt-install.sh").read_bytes(), 0o755), apt_snapshot),
        foundation=Foundation(lock.base, COMPILER if plan.compiler else (), profile.nvidia_apt),
        devel=Foundation(lock.devel_base, COMPILER, profile.nvidia_apt) if lock.devel_base else None,
        installer=Installer(
            lock.installers, {name: Text((PAYLOAD / name).read_bytes()) for name in _INSTALLER_SCRIPTS}
        ),
        interpreter=lock.interpreter,
        stack=wheels.stack,
        essentials=wheels.essentials,
        apt_packages=tuple(sorted(profile.apt)),
        build_apt_packages=COMPILER if compiles_c and not plan.compiler else (),
        packages=wheels.packages,
        builds=tuple(_build_step(build, plan, lock, listings) for build in lock.builds),
        libraries=_libraries_step(lock),
        copies=tuple(_copy_step(source, destination, listings) for source, destination in profile.copy),
        scripts=tuple(Run(script) for script in profile.run),
        own_files=metadata.own_files(plan, lock),
        validator=metadata.VALIDATOR,
        config=ImageConfig(
            env=metadata.own_variables(plan, lock) | users_variables,
            visible_devices=profile.env.get(_VISIBLE_DEVICES, "all"),
            labels=labels_for(plan, lock),
            command=("python",),
        ),
    )


def _folder_of(build: SourceBuild, profile: Profile) -> Path | None:
    """The user's folder, if the package is built from one. Any other source has a hash."""
    return None if build.package.sha256 else absolute(build.package.location, profile.folder)


def _libraries_step(lock: Lock) -> RegisterLibraries | None:
    """torch finds NVIDIA's libraries by their paths. Other packages, such as CuPy, ask the loader for them by name."""
    site = f"{layout.ENV}/lib/python{major_minor(lock.python)}/site-packages"
    folders = tuple(
        f"{site}/{folder}"
        for prefix, folder in _LIBRARY_FOLDERS.items()
        if any(package.name.startswith(prefix) for package in lock.packages)
    )
    return RegisterLibraries(folders) if folders else None


def _copy_step(source: Path, destination: str, listings: Listings) -> Copy:
    if listing := listings.get((source, Purpose.COPY)):
        return Copy(LocalFolder(listing.files), destination)
    if destination.endswith("/"):
        destination += source.name
    return Copy(named_file(source), destination)


def _build_step(build: SourceBuild, plan: Plan, lock: Lock, listings: Listings) -> BuildWheel:
    env = {"SETUPTOOLS_SCM_PRETEND_VERSION": build.package.version}  # an archive has no .git for it to read
    if build.extension:  # no GPU is visible during a build, so nothing can be detected
        env["FORCE_CUDA"] = "1"
        env["TORCH_CUDA_ARCH_LIST"] = ";".join(_extension_architectures(plan, lock))
    env |= {name: value for name, value in plan.profile.env.items() if name not in ("PATH", _VISIBLE_DEVICES)}
    folder = _folder_of(build, plan.profile)
    return BuildWheel(
        package=build.package,
        folder=LocalFolder(listings[folder, Purpose.PACKAGE].files) if folder else None,
        subdirectory=build.subdirectory,
        tools=build.build_requires,
        is_extension=build.extension,
        env=env,
    )


def _extension_architectures(plan: Plan, lock: Lock) -> list[str]:
    """For each target, the architecture that torch itself runs on it: its nvcc is sure to know that one."""
    chosen = set()
    for gpu in plan.targets:
        kernels = kernels_for(lock.architectures, gpu.capability, lock.cuda)
        if kernels is None:
            chosen.add(gpu.capability)
        elif kernels.compiled_by_driver:
            chosen.add(f"{kernels.architecture}+PTX")
        else:
            chosen.add(kernels.architecture)
    return sorted(chosen) or list(lock.architectures)
