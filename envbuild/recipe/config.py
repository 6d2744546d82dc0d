"""An image's configuration: its variables, its labels, and how it starts.

`make_config` works it out, once. The Dockerfile prints it, and `ImageConfig.on_top_of` writes it as an image holds it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from envbuild.catalog import COMPANIONS
from envbuild.common import layout
from envbuild.common.versions import numbers
from envbuild.lock.model import Lock, SourceKind
from envbuild.oci.reference import Reference
from envbuild.plan.model import Plan
from envbuild.probe.architectures import needs_numa_calls
from envbuild.recipe import driver
from envbuild.recipe.labels import labels_for
from envbuild.recipe.metadata import CONSTRAINTS
from envbuild.settings.parts import TORCH_INDEX

DEFAULT_COMMAND = ("python",)
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_WHEELS_WITH_LIBRARIES = ("nvidia-", "cutensor", "tensorrt")
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # Docker's, for a base that sets none
_INHERITED = ("Volumes", "WorkingDir", "StopSignal", "Healthcheck", "Shell")


def joined_folders(*paths: str) -> str:
    """These search paths as one. An empty part would mean the current folder, so there is none."""
    return ":".join(filter(None, paths))


@dataclass(frozen=True)
class SearchPath:
    """The base's value of a variable, with folders before it and after it."""

    first: str
    last: str


@dataclass(frozen=True)
class Variables:
    """`first` and `last` have folders to put before or after those that the base has in a variable. `env` wins."""

    first: Mapping[str, str] = field(default_factory=dict)
    last: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def search_paths(self) -> dict[str, SearchPath]:
        names = [*self.first, *self.last]
        return {name: SearchPath(self.first.get(name, ""), self.last.get(name, "")) for name in names}

    @property
    def values(self) -> dict[str, str | SearchPath]:
        return {**self.search_paths, **self.env}

    def with_activation(self, activation: "Variables") -> "Variables":
        """A value of the profile's or of envbuild's wins. A search path that the profile spells out is added to."""
        first, last, env = dict(self.first), dict(self.last), {**activation.env, **self.env}
        for name, folders in activation.first.items():
            first[name] = joined_folders(first.get(name, ""), folders)
        for name, folders in activation.last.items():
            last[name] = joined_folders(last.get(name, ""), folders)
        for name, path in activation.search_paths.items():
            if name in self.env:
                env[name] = joined_folders(env[name], path.first, path.last)
        return Variables(first, last, env)


@dataclass(frozen=True)
class ImageConfig:
    """`visible_devices` is NVIDIA_VISIBLE_DEVICES. Unlike the `variables`, it does not hold during the build."""

    variables: Variables
    visible_devices: str
    labels: Mapping[str, str]
    entrypoint: tuple[str, ...]
    command: tuple[str, ...]
    workdir: str
    user: str
    ports: tuple[str, ...]

    def on_top_of(self, base: Mapping[str, Any]) -> dict[str, Any]:
        """The `config` field of an image whose base has this one. As in an engine, what is empty is left out."""
        env = variables_in(base)
        env.setdefault("PATH", _DEFAULT_PATH)
        for name, value in self.variables.values.items():
            env[name] = value if isinstance(value, str) else joined_folders(value.first, env.get(name, ""), value.last)
        env[VISIBLE_DEVICES] = self.visible_devices
        own = {
            "Env": [f"{name}={value}" for name, value in env.items()],
            "Labels": {**(base.get("Labels") or {}), **self.labels},
            "Entrypoint": list(self.entrypoint),
            "Cmd": list(self.command),
            "WorkingDir": self.workdir,
            "User": self.user,
            "ExposedPorts": {**(base.get("ExposedPorts") or {}), **{port: {} for port in self.ports}},
        }
        inherited = {name: base[name] for name in _INHERITED if base.get(name)}
        return inherited | {name: value for name, value in own.items() if value}


def variables_in(config: Mapping[str, Any]) -> dict[str, str]:
    """The variables in an image's `config` field."""
    return {name: value for name, _, value in (entry.partition("=") for entry in config.get("Env") or ())}


def make_config(plan: Plan, lock: Lock) -> ImageConfig:
    profile = plan.profile
    return ImageConfig(
        variables=_variables(plan, lock),
        visible_devices=profile.env.get(VISIBLE_DEVICES, "all"),
        labels=labels_for(plan, lock) | dict(profile.labels),
        entrypoint=profile.entrypoint or (),
        command=profile.command or (() if profile.entrypoint else DEFAULT_COMMAND),
        workdir=profile.workdir,
        user=profile.user or "root",
        ports=profile.ports,
    )


def _variables(plan: Plan, lock: Lock) -> Variables:
    first = {} if lock.parent else {"PATH": layout.ENV_BIN}
    # torch finds NVIDIA's libraries by their paths. Other packages, such as CuPy, ask the loader for them by name.
    if any(package.name.startswith(_WHEELS_WITH_LIBRARIES) for package in lock.own_packages):
        first["LD_LIBRARY_PATH"] = layout.NVIDIA_LIBRARIES
    if lock.rdma:  # NCCL opens libibverbs by its name
        first["LD_LIBRARY_PATH"] = joined_folders(first.get("LD_LIBRARY_PATH", ""), f"{layout.RDMA}/lib")
    last = {} if driver.is_settled_by_parent(lock) else dict(driver.MOUNTED_DRIVER)
    if plan.compiler and lock.compiler:  # last, so that a gcc which the base or apt brings is the one that is used
        last["PATH"] = joined_folders(last.get("PATH", ""), f"{layout.COMPILER}/bin")
    own = {} if lock.parent else own_variables(plan, lock)
    return Variables(first, last, own | driver.driver_variables(plan.profile, lock) | _users_variables(plan, lock))


def own_variables(plan: Plan, lock: Lock) -> dict[str, str]:
    variables = {
        "PYTHONNOUSERSITE": "1",
        "PYTORCH_VERSION": lock.torch,
        "PIP_CONSTRAINT": f"{layout.HOME}/{CONSTRAINTS}",
        "UV_CONSTRAINT": f"{layout.HOME}/{CONSTRAINTS}",
        "LANG": "C.UTF-8",
    }
    if not Reference.parse(lock.base.name).is_nvidias:  # Enroot's GPU hook looks for it
        variables["NVIDIA_DRIVER_CAPABILITIES"] = "compute,utility"
    if not plan.compiler and numbers(lock.torch) >= (2, 13):  # or some eager operators go to Triton, which needs gcc
        variables["TORCH_DISABLE_NATIVE_JIT"] = "1"
    for wheel in lock.wheels:
        if wheel.name.startswith("nvidia-nccl") and needs_numa_calls(numbers(wheel.version)):
            variables["NCCL_CUMEM_HOST_ENABLE"] = "0"
        if wheel.name == "torch" and wheel.source == SourceKind.TORCH:
            # So that a later `pip install torchvision` finds the matching CUDA build.
            variables["PIP_FIND_LINKS"] = " ".join(f"{TORCH_INDEX}/{lock.variant}/{name}/" for name in COMPANIONS)
    return variables


def _users_variables(plan: Plan, lock: Lock) -> dict[str, str]:
    """The profile's `env`. A search path in it replaces the image's, so what the image needs is added at its end."""
    needed = {name: [folder] for name, folder in driver.MOUNTED_DRIVER.items()}
    if plan.compiler and (lock.compiler or lock.parent):
        needed["PATH"].append(f"{layout.COMPILER}/bin")
    if any(package.name.startswith(_WHEELS_WITH_LIBRARIES) for package in lock.packages):
        needed["LD_LIBRARY_PATH"].append(layout.NVIDIA_LIBRARIES)
    if lock.all_rdma:
        needed["LD_LIBRARY_PATH"].append(f"{layout.RDMA}/lib")
    users = {name: value for name, value in plan.profile.env.items() if name != VISIBLE_DEVICES}
    return {name: joined_folders(value, *needed.get(name, ())) for name, value in users.items()}
