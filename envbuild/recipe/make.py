"""From a profile and its lock to a recipe."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from envbuild.common import layout
from envbuild.common.files import absolute
from envbuild.common.shipped import PAYLOAD
from envbuild.lock.model import Lock, Package, SourceBuild
from envbuild.plan.model import Plan
from envbuild.plan.project import list_folder
from envbuild.probe.architectures import kernels_for
from envbuild.profile.model import Profile
from envbuild.project.folders.listing import Listing, Purpose, named_file
from envbuild.recipe import driver, metadata
from envbuild.recipe.checkouts import checkout_files, is_named_with_e
from envbuild.recipe.conda import added_step, compiler_step, python_step, rdma_step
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
    Run,
    Secrets,
    joined_folders,
)

Listings = Mapping[tuple[Path, Purpose], Listing]

DEFAULT_COMMAND = ("python",)
_VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_INSTALLER_SCRIPTS = ("install.py", "compile_shard.py", "git_answers.py", "editable_layout.py", "editable_wheel.py")
_WHEELS_WITH_LIBRARIES = ("nvidia-", "cutensor", "tensorrt")


def list_folders(profile: Profile, lock: Lock, cache_dir: Path) -> Listings:
    """The user's folders that go in: those under `copy`, and the local packages."""
    folders = [(source, Purpose.COPY) for source, _ in profile.copy if source.is_dir()]
    for build in lock.builds:
        if folder := _folder_of(build, profile):
            folders.append((folder, Purpose.PACKAGE))
    return {key: list_folder(key[0], key[1], profile, cache_dir) for key in dict.fromkeys(folders)}


def make_recipe(plan: Plan, lock: Lock, listings: Listings) -> Recipe:
    profile, lock = plan.profile, lock.ordered()
    wheels = group_wheels(lock)
    has_locked_compiler = plan.compiler and bool(lock.compiler)
    conda = [] if lock.parent else [python_step(lock)]
    if has_locked_compiler:
        conda.append(compiler_step(lock))
    if lock.rdma:
        conda.append(rdma_step(lock))
    added = [added_step(lock)] if lock.conda else []
    is_inherited = lock.parent is not None and lock.parent.has_compiler
    from_apt = COMPILER if plan.compiler and not lock.compiler and not is_inherited else ()
    apt_packages = set(profile.apt)
    # Only the system's own compiler sees the headers of apt's packages.
    if plan.compiler and not from_apt and any(name.partition("=")[0].endswith("-dev") for name in profile.apt):
        apt_packages.update(COMPILER)
    compiles_c = any(build.compiles and not build.extension for build in lock.builds)
    builds = tuple(_build_step(build, plan, lock, listings) for build in lock.builds)
    return Recipe(
        platform=lock.target,
        cross_tools=lock.cross_tools,
        apt=Apt(Text((PAYLOAD / "apt-install.sh").read_bytes(), 0o755), lock.apt_snapshot),
        foundation=Foundation(
            lock.start,
            from_apt,
            profile.nvidia_apt,
            lock.apt_upgrade,
            is_parent=lock.parent is not None,
            removes_compat=driver.removes_compat(profile, lock),
        ),
        devel=Foundation(lock.devel_base, COMPILER, profile.nvidia_apt) if lock.devel_base else None,
        python=_named("python", lock.interpreter),
        stack=(*conda, *wheels.stack, *added),
        apt_packages=tuple(sorted(apt_packages)),
        build_apt_packages=COMPILER if compiles_c and not plan.compiler else (),
        packages=wheels.packages,
        installer=_installer(lock) if lock.builds else None,
        builds=builds,
        copies=_copies(profile, listings),
        scripts=tuple(Run(script) for script in profile.run),
        secrets=_secrets(profile),
        own_files=metadata.own_files(plan, lock),
        validator=metadata.VALIDATOR,
        site_files=checkout_files(builds),
        config=_config(plan, lock, has_locked_compiler=has_locked_compiler),
    )


def _named(name: str, packages: tuple[Package, ...]) -> Package:
    return next(package for package in packages if package.name == name)


def _installer(lock: Lock) -> Installer:
    scripts = {name: Text((PAYLOAD / name).read_bytes()) for name in _INSTALLER_SCRIPTS}
    return Installer(_named("uv", lock.installers), scripts)


def _config(plan: Plan, lock: Lock, *, has_locked_compiler: bool) -> ImageConfig:
    first = {} if lock.parent else {"PATH": layout.ENV_BIN}
    # torch finds NVIDIA's libraries by their paths. Other packages, such as CuPy, ask the loader for them by name.
    if any(package.name.startswith(_WHEELS_WITH_LIBRARIES) for package in lock.own_packages):
        first["LD_LIBRARY_PATH"] = layout.NVIDIA_LIBRARIES
    if lock.rdma:  # NCCL opens libibverbs by its name
        first["LD_LIBRARY_PATH"] = joined_folders(first.get("LD_LIBRARY_PATH", ""), f"{layout.RDMA}/lib")
    last = {} if driver.is_settled_by_parent(lock) else dict(driver.MOUNTED_DRIVER)
    if has_locked_compiler:  # last, so that a gcc which the base or apt brings is the one that is used
        last["PATH"] = joined_folders(last.get("PATH", ""), f"{layout.COMPILER}/bin")
    own = {} if lock.parent else metadata.own_variables(plan, lock)
    return ImageConfig(
        first=first,
        last=last,
        env=own | driver.driver_variables(plan.profile, lock) | _users_variables(plan, lock),
        visible_devices=plan.profile.env.get(_VISIBLE_DEVICES, "all"),
        labels=labels_for(plan, lock) | dict(plan.profile.labels),
        command=plan.profile.command or (() if plan.profile.entrypoint else DEFAULT_COMMAND),
        entrypoint=plan.profile.entrypoint or (),
        workdir=plan.profile.workdir,
        user=plan.profile.user,
        ports=plan.profile.ports,
    )


def _users_variables(plan: Plan, lock: Lock) -> dict[str, str]:
    """The profile's `env`. A search path in it replaces the image's, so what the image needs is added at its end."""
    needed = {name: [folder] for name, folder in driver.MOUNTED_DRIVER.items()}
    if plan.compiler and (lock.compiler or lock.parent):
        needed["PATH"].append(f"{layout.COMPILER}/bin")
    if any(package.name.startswith(_WHEELS_WITH_LIBRARIES) for package in lock.packages):
        needed["LD_LIBRARY_PATH"].append(layout.NVIDIA_LIBRARIES)
    if lock.all_rdma:
        needed["LD_LIBRARY_PATH"].append(f"{layout.RDMA}/lib")
    users = {name: value for name, value in plan.profile.env.items() if name != _VISIBLE_DEVICES}
    return {name: joined_folders(value, *needed.get(name, ())) for name, value in users.items()}


def _secrets(profile: Profile) -> Secrets | None:
    if not (profile.secrets and profile.run):
        return None
    return Secrets(profile.secrets, Text((PAYLOAD / "with_secrets.py").read_bytes()))


def _copies(profile: Profile, listings: Listings) -> tuple[Copy, ...]:
    """The `copy` entries. An empty folder makes `workdir` where they do not, so that every builder has it."""
    copies = [_copy_step(source, destination, listings) for source, destination in profile.copy]
    inside_workdir = [copy for copy in copies if f"{copy.destination}/".startswith(f"{profile.workdir}/")]
    if profile.workdir not in ("", "/") and not inside_workdir:
        copies.append(Copy(LocalFolder({}), profile.workdir))
    return tuple(copies)


def _folder_of(build: SourceBuild, profile: Profile) -> Path | None:
    """The user's folder, if the package is built from one. Any other source has a hash."""
    return None if build.package.sha256 else absolute(build.package.location, profile.folder)


def _copy_step(source: Path, destination: str, listings: Listings) -> Copy:
    if listing := listings.get((source, Purpose.COPY)):
        return Copy(LocalFolder(listing.files), destination)
    if destination.endswith(("/", "/.")):
        return Copy(named_file(source), destination.removesuffix(".") + source.name)
    return Copy(named_file(source), destination, source.name)


def _build_step(build: SourceBuild, plan: Plan, lock: Lock, listings: Listings) -> BuildWheel:
    env = {"SETUPTOOLS_SCM_PRETEND_VERSION": build.package.version}  # an archive has no .git for it to read
    if build.git_answers:
        env["ENVBUILD_GIT_ANSWERS"] = json.dumps([asdict(answer) for answer in build.git_answers])
    if build.config_settings:
        env["ENVBUILD_CONFIG_SETTINGS"] = json.dumps(build.config_settings)
    if is_named_with_e(build.package, plan.profile):
        env["ENVBUILD_IS_EDITABLE"] = "1"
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
        is_editable=folder is not None and plan.profile.is_editable(folder),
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
